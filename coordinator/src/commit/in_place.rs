//! Committing to an output that already has files.
//!
//! The job's files have names of their own, so completing them harms nothing. `_SUCCESS` is then swapped for one that
//! names the new table, and only then are the replaced files deleted. The marker is never deleted: a JobTracker that
//! lags behind could otherwise delete the new one.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use mayflow_io::{
    fs::{has_hidden_name, without_markers},
    store::{Created, Mark, PARALLEL_REQUESTS, Store, check_replaceable},
};
use mayflow_protocol::{
    Error, ErrorKind, Location, OutputMode, Result,
    file::{FileStatus, PendingUpload},
    output::{
        Append, BAD_RECORDS_FOLDER, LOCK_FILE, STAGING_FOLDER, SUCCESS_FILE, SuccessMarker, TAKEN_FOLDER, tag_in,
    },
    settings::OUTPUT_PARTITIONS,
    spec::JobSpec,
    status::{JobState, ReplacedPartition},
    table::Notes,
};
use mayflow_tables::{Filter, TAKEN_NOTE, partition_in};
use percent_encoding::percent_decode_str;

use super::{
    Committer, KnownUploads, Remains, Writer,
    bad_records::tag_or_none,
    conflict,
    marker::{self, Inheritance, folder_of},
    take_back::{TakeBack, describe, or_maybe_left, rolled_forward},
};

pub(super) struct InPlace<'a>(pub(super) Writer<'a>);

#[async_trait]
impl Committer for InPlace<'_> {
    async fn check(&self, uploads: &[PendingUpload]) -> Result<()> {
        self.0.store.check_folders(self.0.spec, uploads).await
    }

    async fn commit(&self, uploads: &[PendingUpload]) -> Result<()> {
        let writer @ Writer { store, job, spec } = self.0;
        if store.is_finished(job).await? {
            return Ok(());
        }
        if spec.replaces_files() {
            check_may_delete(store, spec).await?;
        }
        writer.take_over_lock().await?;
        let ((), above, notes) = tokio::try_join!(biased; check_not_appended(store, spec), store.markers_above(&spec.output), notes_after(writer))?;
        let enclosing: Vec<_> = above.iter().map(|(table, _)| table.clone()).collect();
        writer.complete_all(uploads).await?;
        let Some(contents) = Contents::list(writer).await? else { return Ok(()) };
        check_replaceable(spec, &contents.listing)?;
        let old = store.success_marker(&spec.output).await?;
        if old.as_ref().is_none_or(|old| old.write_id != spec.write_id) {
            writer.check_unlocked(&[&enclosing[..], &contents.locked_inside(spec)].concat()).await?;
            swap_marker(writer, uploads, &contents, old, &above, notes).await?;
        }
        writer.update(&enclosing).await?;
        contents.delete_replaced(writer).await
    }

    async fn abort(&self, known: &KnownUploads, is_sole_committer: bool) -> Result<Remains> {
        let writer = self.0;
        let abort = async {
            let take_back = TakeBack::begin(writer, known).await?;
            if take_back.mark == Mark::Ours {
                return roll_forward(writer).await;
            }
            let complete = take_back.complete().await?;
            // It may have succeeded, under a marker that a later job has replaced.
            if writer.store.is_finished(writer.job).await? {
                return Ok(Remains::Nothing);
            }
            take_back.delete(complete, is_sole_committer).await
        };
        or_maybe_left(abort.await, writer.spec, known)
    }

    async fn conclude(&self, state: JobState) -> Result<Vec<ReplacedPartition>> {
        let Writer { store, spec, .. } = self.0;
        if state != JobState::Succeeded || !spec.replaces_rows() {
            return Ok(Vec::new());
        }
        let marker = store.success_marker(&spec.output).await?.filter(|marker| marker.write_id == spec.write_id);
        Ok(marker.map(|marker| marker.replaced).unwrap_or_default())
    }
}

/// Once its marker is there, the new table stands. The job has succeeded only when the old files are gone too.
async fn roll_forward(writer: Writer<'_>) -> Result<Remains> {
    let spec = writer.spec;
    let updated = async { writer.update(&writer.enclosing_tables().await?).await }.await;
    if updated.is_err() || !spec.replaces_files() {
        return rolled_forward(updated);
    }
    let Some(contents) = Contents::list(writer).await? else { return Ok(Remains::Nothing) };
    rolled_forward(contents.delete_replaced(writer).await.map_err(|obstacle| {
        Error::new(obstacle.kind(), describe("that it replaces are left", &contents.replaced, &spec.output, &obstacle))
    }))
}

/// A commit that could not finish must not begin. S3 checks the permission even if there is no such file.
async fn check_may_delete(store: &Store, spec: &JobSpec) -> Result<()> {
    let absent = spec.output.join(format_args!("_probe{}", spec.tag().unwrap_or_default()));
    store.fs.delete(&absent).await.map_err(|error| match error.kind() {
        ErrorKind::Denied => error.context(format_args!(
            "the mode {} needs the JobTracker to delete in {}, which the templates allow only in ReplaceableFolders",
            spec.mode(),
            spec.output
        )),
        _ => error,
    })
}

/// Jobs of two stores, which do not see each other's keys, may have run side by side.
async fn check_not_appended(store: &Store, spec: &JobSpec) -> Result<()> {
    match store.append_with_key_of(spec).await? {
        Some(earlier) if Some(&earlier.tag) != spec.tag().as_ref() => Err(conflict(format!(
            "{} has appended to {} with the same key meanwhile, so this job adds nothing",
            earlier.job, spec.output
        ))),
        _ => Ok(()),
    }
}

/// Those of the output once the job has committed. They are worked out first, since they may show a conflict.
async fn notes_after(writer: Writer<'_>) -> Result<Notes> {
    let marker = writer.store.success_marker(&writer.spec.output).await?;
    let is_own = marker.as_ref().is_some_and(|marker| marker.write_id == writer.spec.write_id);
    let mut notes = marker.map(|marker| marker.notes).unwrap_or_default();
    if !is_own {
        notes.extend(writer.changes_to(&notes).await?);
    }
    Ok(notes)
}

async fn swap_marker(
    Writer { store, job, spec }: Writer<'_>,
    uploads: &[PendingUpload],
    contents: &Contents,
    old: Option<SuccessMarker>,
    above: &[(Location, SuccessMarker)],
    notes: Notes,
) -> Result<()> {
    let file = spec.output.join(SUCCESS_FILE);
    let mut kept = Inheritance { notes, ..contents.inheritance(old, &named_above(above, &spec.output), spec) };
    kept.appends.extend(contents.appends_inside(store, spec).await?);
    let content = marker::content(job, spec, uploads, kept)?;
    marker::sync_names(store, spec, uploads).await?;
    // On a condition, so that a JobTracker which was frozen cannot undo a later job's marker.
    let is_swapped = match contents.listing.iter().find(|listed| listed.location == file) {
        None => store.create(&file, content).await? == Created::Ours,
        Some(old) => match store.fs.replace(&file, content, &old.etag).await {
            Err(error) if error.kind() == ErrorKind::Changed => false,
            replaced => replaced.map(|()| true)?,
        },
    };
    if !is_swapped && store.mark_on_output(spec).await? != Mark::Ours {
        return Err(Error::new(ErrorKind::Unavailable, format!("{file} changed while it was being replaced")));
    }
    marker::sync(store, spec).await
}

/// The files of `output` that the markers `above` it name, with any size. A job that wrote to such a table added them.
fn named_above<'a>(above: &'a [(Location, SuccessMarker)], output: &Location) -> BTreeMap<&'a str, Option<u64>> {
    let mut named = BTreeMap::new();
    for (table, marker) in above {
        let folder = format!("{}/", output.below(table).unwrap_or_default());
        let inside = |name: &'a String| Some((name.strip_prefix(&folder)?, marker.sizes.get(name).copied()));
        named.extend(marker.parts.iter().filter_map(inside));
    }
    named
}

/// What an output holds while its job commits.
struct Contents {
    listing: Vec<FileStatus>,
    /// The files that the job replaces, if its own are all complete.
    replaced: BTreeSet<Location>,
    /// The partitions that it replaces, if it has named them.
    chosen: Filter,
}

impl Contents {
    /// None if the job has ended, since the listing may then show the files of a later one.
    async fn list(Writer { store, job, spec }: Writer<'_>) -> Result<Option<Self>> {
        let listing = without_markers(store.fs.list(&spec.output, None).await?);
        if store.is_finished(job).await? {
            return Ok(None);
        }
        let names: Vec<_> = listing.iter().filter_map(|file| file.location.below(&spec.output)).collect();
        let chosen = Filter::parse_exact(spec.settings.get(&OUTPUT_PARTITIONS))?;
        let replaced = replaced_among(&names, spec, &chosen).map(|name| spec.output.join(name)).collect();
        Ok(Some(Self { listing, replaced, chosen }))
    }

    async fn delete_replaced(&self, writer @ Writer { store, spec, .. }: Writer<'_>) -> Result<()> {
        let bad_records = spec.output.join(BAD_RECORDS_FOLDER);
        if spec.mode() == OutputMode::ReplacePartitions
            && self.listing.iter().any(|it| it.location.is_within(&bad_records))
        {
            let tags = |goes: bool| -> BTreeSet<_> {
                let files = self.listing.iter().filter(|file| self.replaced.contains(&file.location) == goes);
                let names = files.filter_map(|file| file.location.below(&spec.output));
                names.filter(|name| !has_hidden_name(name)).map(tag_or_none).collect()
            };
            writer.replace_bad_records(&(&tags(true) - &tags(false))).await?;
        }
        if self.replaced.is_empty() {
            return Ok(());
        }
        store.fs.delete_files(&spec.output, self.replaced.iter().cloned().collect()).await?;
        marker::sync_folders(store, spec, self.replaced.iter()).await
    }

    /// The outputs inside the job's own that have a lock.
    fn locked_inside(&self, spec: &JobSpec) -> Vec<Location> {
        let locks = self.listing.iter().filter(|file| file.location.name() == LOCK_FILE);
        locks.filter_map(|lock| lock.location.parent()).filter(|folder| *folder != spec.output).collect()
    }

    /// Those of the outputs inside the job's own whose markers it replaces.
    async fn appends_inside(&self, store: &Store, spec: &JobSpec) -> Result<Vec<(String, Append)>> {
        let markers = self.replaced.iter().filter(|file| file.name() == SUCCESS_FILE);
        let outputs: Vec<_> = markers.filter_map(Location::parent).collect();
        let read = |output: Location| async move {
            let folder = output.below(&spec.output).unwrap_or_default();
            let marker = store.success_marker(&output).await?;
            if marker.as_ref().is_some_and(|marker| marker.notes.contains_key(TAKEN_NOTE)) {
                return Err(conflict(format!(
                    "{output} lists the files that it has taken in, and would forget them. Replace it by its own name"
                )));
            }
            let appends = marker.into_iter().flat_map(|marker| marker.appends);
            Ok(Vec::from_iter(appends.map(|(key, append)| (format!("{folder}/{key}"), Append { files: 0, ..append }))))
        };
        futures::stream::iter(outputs).map(read).buffered(PARALLEL_REQUESTS).try_concat().await
    }

    /// What stays of the table that the `old` marker names. Files that other tools have added stay too.
    fn inheritance(
        &self,
        old: Option<SuccessMarker>,
        above: &BTreeMap<&str, Option<u64>>,
        spec: &JobSpec,
    ) -> Inheritance {
        // Any other empty file may be S3's marker of a folder.
        let is_part = |file: &&FileStatus| file.size > 0 || file.location.name().starts_with("part-");
        let listed = self.listing.iter().filter(is_part).filter_map(|file| file.location.below(&spec.output));
        let (own, others): (Vec<_>, Vec<_>) =
            listed.filter(|name| !has_hidden_name(name)).partition(|name| spec.has_written(name));
        let has_marker = old.is_some();
        let (marked, sizes, mut rows, mut appends) =
            old.map(|old| (old.parts, old.sizes, old.rows, old.appends)).unwrap_or_default();

        // A part that is lost stays named, so that readers still miss it. A whole folder may be deleted, though.
        let folders: BTreeSet<_> = others.iter().map(|name| folder_of(name)).collect();
        let still_marked = marked.iter().map(String::as_str).filter(|name| folders.contains(folder_of(name)));
        let kept_above: BTreeSet<_> =
            others.iter().filter(|name| above.contains_key(*name)).map(|it| folder_of(it)).collect();
        let still_marked =
            still_marked.chain(above.keys().copied().filter(|name| kept_above.contains(folder_of(name))));
        // A job's file that no marker names is of a commit that never happened.
        let adopted =
            others.iter().copied().filter(|name| !has_marker || tag_in(name).is_none() || above.contains_key(name));
        let mut parts: BTreeSet<_> = still_marked.chain(adopted).collect();

        let replaced: Vec<_> =
            replaced_among(&[own, Vec::from_iter(parts.clone())].concat(), spec, &self.chosen).collect();
        replaced.iter().for_each(|name| _ = parts.remove(name));
        marker::discount(&mut appends, replaced.iter().copied());
        if spec.mode() == OutputMode::Overwrite {
            appends.values_mut().for_each(|append| append.files = 0);
        }
        let size_of = |name: &str| sizes.get(name).copied().or_else(|| *above.get(name)?);
        let sizes = parts.iter().filter_map(|name| Some(((*name).to_owned(), size_of(name)?))).collect();
        let replaced = replaced.into_iter().map(|name| (name.to_owned(), rows.get(name).copied())).collect();
        rows.retain(|name, _| parts.contains(name.as_str()));
        let parts = parts.into_iter().map(str::to_owned).collect();
        Inheritance { parts, sizes, rows, appends, notes: Notes::new(), replaced }
    }
}

fn replaced_among<'a>(names: &[&'a str], spec: &JobSpec, chosen: &Filter) -> impl Iterator<Item = &'a str> + use<'a> {
    let (ours, mut others): (Vec<&str>, Vec<&str>) = names.iter().partition(|name| spec.has_written(name));
    others.retain(|name| ![SUCCESS_FILE, LOCK_FILE].contains(name) && !name.split('/').any(|it| it == STAGING_FOLDER));
    match spec.mode() {
        OutputMode::Overwrite => others.retain(|name| name.split('/').next() != Some(TAKEN_FOLDER)),
        OutputMode::ReplacePartitions if !chosen.is_empty() => {
            others.retain(|name| chosen.holds_in(&partition_in(folder_of(name))) == Some(true));
        }
        OutputMode::ReplacePartitions => {
            let data = ours.into_iter().filter(|name| !name.starts_with(BAD_RECORDS_FOLDER));
            let written: BTreeSet<_> = data.map(folders_of).collect();
            others.retain(|name| is_in_any(&folders_of(name), &written));
        }
        _ => others.clear(),
    }
    others.into_iter()
}

/// The names of the folders that lead to a file. They are unescaped, because tools differ in what they escape.
fn folders_of(name: &str) -> Vec<Vec<u8>> {
    let mut folders: Vec<_> = name.split('/').map(|folder| percent_decode_str(folder).collect()).collect();
    folders.pop();
    folders
}

/// A partition is replaced with all that is below it. Of any other folder, only its own files are.
fn is_in_any(folders: &[Vec<u8>], written: &BTreeSet<Vec<Vec<u8>>>) -> bool {
    let is_written_partition = |depth: usize| folders[depth].contains(&b'=') && written.contains(&folders[..=depth]);
    written.contains(folders) || (0..folders.len()).any(is_written_partition)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: [&str; 8] = [
        "_SUCCESS",
        "_bad_records/part-m-00000.jsonl",
        "_temporary/1/staged",
        "dt=a%20b/.part-0.crc",
        "dt=a%20b/hour=1/part-0",
        "dt=a%20b/part-0",
        "dt=a/part-0",
        "part-0",
    ];

    fn replaced(mode: &str, new: &[&'static str]) -> Vec<&'static str> {
        let mut spec = JobSpec { write_id: 0xAB, ..JobSpec::new("job", Location::on_s3("bucket/out").unwrap()) };
        spec.settings.set("mayflow.output.mode", mode).unwrap();
        replaced_among(&[&OLD, new].concat(), &spec, &Filter::default()).collect()
    }

    #[test]
    fn each_mode_replaces_only_what_it_should() {
        let new = ["dt=a b/part-0-00000000000000ab", "_bad_records/part-m-00000-00000000000000ab.jsonl"];
        assert_eq!(replaced("append", &new), [""; 0]);
        assert_eq!(replaced("replace-partitions", &new), OLD[3..6]);
        assert_eq!(replaced("replace-partitions", &["part-0-00000000000000ab"]), ["part-0"]);
        assert_eq!(replaced("replace-partitions", &[]), [""; 0]);
        assert_eq!(replaced("overwrite", &new), [&OLD[1..2], &OLD[3..]].concat());
    }
}
