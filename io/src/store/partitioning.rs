//! Whether a job's new files can stand among the folders of its output.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use mayflow_protocol::{Error, Location, Result, file::PendingUpload, keeps_files, spec::JobSpec};
use unicode_normalization::UnicodeNormalization;

use super::Store;
use crate::fs::has_hidden_name;

/// For each named output, or "" for the output itself, each series of `key=value` folders that its rows are in.
type Layouts<'a> = BTreeMap<&'a str, BTreeSet<Vec<&'a str>>>;

impl Store {
    /// Fails if the job adds to a table that is partitioned by other columns than `keys`.
    pub async fn check_partitioning(&self, spec: &JobSpec, keys: &[String]) -> Result<()> {
        let new = [("", [keys.iter().map(String::as_str).collect()].into())].into();
        check_layouts(spec, &new, &layouts_of(&self.names_to_keep(spec).await?))
    }

    /// Fails if completing `uploads` would mix two layouts, or would merge two partitions.
    pub async fn check_folders(&self, spec: &JobSpec, uploads: &[PendingUpload]) -> Result<()> {
        let old = self.names_to_keep(spec).await?;
        let new = names_of_rows(&spec.output, uploads.iter().map(|upload| (&upload.location, upload.size)));
        check_layouts(spec, &layouts_of(&new), &layouts_of(&old))?;
        let Some((one, other)) = spec.output.as_path().and_then(|_| spelt_alike(&old, &new)) else { return Ok(()) };
        // Only the disk knows which names it tells apart.
        let probe = |path: &str| spec.staging_folder().join("probe").join(path);
        self.fs.put(&probe(one), Bytes::new()).await?;
        if self.fs.head(&probe(other)).await?.is_none() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the disk of {} takes {one} and {other} for one name. Make those values the same, or write to S3 or to a disk that tells upper case from lower",
            spec.output
        )))
    }

    async fn names_to_keep(&self, spec: &JobSpec) -> Result<Vec<String>> {
        let files = if keeps_files(spec.mode()) { self.fs.list(&spec.output, None).await? } else { Vec::new() };
        Ok(names_of_rows(&spec.output, files.iter().map(|file| (&file.location, file.size))))
    }
}

fn names_of_rows<'a>(output: &Location, files: impl Iterator<Item = (&'a Location, u64)>) -> Vec<String> {
    let names = files.filter(|(_, size)| *size > 0).filter_map(|(file, _)| file.below(output));
    names.filter(|name| !has_hidden_name(name)).map(str::to_owned).collect()
}

fn layouts_of(names: &[String]) -> Layouts<'_> {
    let mut layouts = Layouts::new();
    for name in names {
        let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
        let named = folder.split_once('=').map_or(folder, |(start, _)| start.rsplit_once('/').map_or("", |it| it.0));
        let keys = folder.split('/').filter_map(|name| Some(name.split_once('=')?.0));
        layouts.entry(named).or_default().insert(keys.collect());
    }
    // A part with only a header may stand beside the partitions.
    for all in layouts.values_mut().filter(|all| all.len() > 1) {
        all.remove(&Vec::new());
    }
    layouts
}

fn check_layouts(spec: &JobSpec, new: &Layouts<'_>, old: &Layouts<'_>) -> Result<()> {
    let mut both = new.iter().filter_map(|(named, new)| Some((named, new, old.get(named)?)));
    let Some((named, new, old)) = both.find(|(_, new, old)| new != old) else { return Ok(()) };
    let describe = |layouts: &BTreeSet<Vec<&str>>| {
        let each = layouts.iter().map(|keys| if keys.is_empty() { "nothing".to_owned() } else { keys.join(", ") });
        each.collect::<Vec<_>>().join(" and also by ")
    };
    Err(Error::invalid(format!(
        "the table {} is partitioned by {}, and the job's rows by {}, so old and new rows would stand side by side. Partition them as the table is, in the same order, or overwrite it",
        spec.output.join(named).as_str().trim_end_matches('/'),
        describe(old),
        describe(new)
    )))
}

/// Two paths of folders or files that differ only in case, or in how a letter is composed. The second is of `new`.
pub fn spelt_alike<'a>(old: &'a [String], new: &'a [String]) -> Option<(&'a str, &'a str)> {
    let paths = |names: &'a [String]| -> BTreeSet<&'a str> {
        let with_folders = |name: &'a String| name.match_indices('/').map(|(end, _)| &name[..end]).chain([&**name]);
        names.iter().flat_map(with_folders).collect()
    };
    let folded = |path: &str| path.to_uppercase().to_lowercase().nfc().collect::<String>();
    let mut seen: BTreeMap<_, _> = paths(old).into_iter().map(|path| (folded(path), path)).collect();
    paths(new).into_iter().find_map(|path| {
        let first = *seen.entry(folded(path)).or_insert(path);
        (first != path).then_some((first, path))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn only_the_tables_own_layout_is_taken() {
        let spec = JobSpec::new("job", Location::on_s3("bucket/table").unwrap());
        let old = names("part-0 day=1/hour=2/part-0 errors/kind=a/part-0");
        let check = |new| check_layouts(&spec, &layouts_of(&names(new)), &layouts_of(&old));
        for new in ["", "day=2/hour=1/x", "errors/kind=b/x", "others/x"] {
            check(new).unwrap();
        }
        for new in ["x", "day=1/x", "hour=2/day=1/x", "day=1/hour=2/minute=3/x", "errors/x"] {
            assert!(check(new).is_err(), "{new}");
        }
    }

    #[test]
    fn names_that_a_disk_may_confuse_are_found() {
        let old = names("c=US/x c=\u{e9}/x");
        assert_eq!(spelt_alike(&old, &names("c=US/y c=UK/x")), None);
        assert_eq!(spelt_alike(&old, &names("c=us/y")), Some(("c=US", "c=us")));
        assert_eq!(spelt_alike(&old, &names("c=e\u{301}/y")), Some(("c=\u{e9}", "c=e\u{301}")));
        assert_eq!(spelt_alike(&[], &names("a=1/b=X/x a=1/b=x/x")), Some(("a=1/b=X", "a=1/b=x")));
    }
}
