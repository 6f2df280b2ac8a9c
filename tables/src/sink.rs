//! The files that a streaming query of Spark has committed to its sink. Those of tasks that it retried lie beside them.
//!
//! `_spark_metadata/<n>` lists the files of batch n, and `<n>.compact` those of every batch up to n. Each has the
//! line `v1`, and then a line of JSON for each file.

use std::collections::{BTreeMap, BTreeSet};

use mayflow_io::fs::Table;
use mayflow_protocol::{Error, Location, Result, file::FileStatus, plan::FileRange};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::{
    listing::in_parallel,
    logged::Logged,
    reader::{Reader, parse_json},
};

const FORMAT_VERSION: &str = "v1";
const COMPACT: &str = ".compact";

#[derive(Deserialize)]
struct Entry {
    /// A URI.
    path: String,
    action: Action,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Add,
    Delete,
}

/// The latest version of `table`, whose log has these files.
pub(crate) async fn open(reader: Reader<'_>, table: Table, log: Vec<FileStatus>) -> Result<Logged> {
    let batches = current_batches(log)?;
    let version = batches.keys().last().copied();
    let read = |batch: Location| async move { read_entries(reader, &batch).await };
    let mut files = BTreeSet::new();
    for entry in in_parallel(batches.into_values().collect(), read).await?.into_iter().flatten() {
        let file = locate_in(&table.root, &entry.path);
        match entry.action {
            Action::Add => files.insert(file),
            Action::Delete => files.remove(&file),
        };
    }
    let files = files.into_iter().map(|file| FileRange::whole(FileStatus::new(file, 0, String::new()))).collect();
    Ok(Logged { table, version: version.map(|it| it.to_string()), files, shared: None })
}

/// The last compaction and the batches after it, by number.
fn current_batches(log: Vec<FileStatus>) -> Result<BTreeMap<u64, Location>> {
    let numbered =
        |file: FileStatus| Some((file.location.name().trim_end_matches(COMPACT).parse().ok()?, file.location));
    let mut batches: BTreeMap<u64, Location> = log.into_iter().filter_map(numbered).collect();
    let compaction = batches.iter().rfind(|(_, file)| file.name().ends_with(COMPACT));
    let first = compaction.map_or(0, |(number, _)| *number);
    let batches = batches.split_off(&first);
    match (first..=u64::MAX).zip(batches.keys()).find(|(expected, found)| expected != *found) {
        Some((missing, _)) => Err(Error::invalid(format!(
            "its _spark_metadata lacks batch {missing}. Restore that, or delete the log to read every file"
        ))),
        None => Ok(batches),
    }
}

async fn read_entries(reader: Reader<'_>, batch: &Location) -> Result<Vec<Entry>> {
    let lines = reader.lines(batch).await?;
    let entries = match lines.split_first() {
        Some((version, entries)) if version == FORMAT_VERSION => entries.iter().map(|line| parse_json(line)).collect(),
        _ => Err(Error::invalid(format!("it does not start with {FORMAT_VERSION}. Export the table to Parquet"))),
    };
    entries.map_err(|error| error.context(batch))
}

/// A URI says where the sink was when it was written, under a scheme that may mean nothing here. Below the sink there
/// are only partitions, so those and the file's name are enough, even in a copy.
fn locate_in(root: &Location, uri: &str) -> Location {
    let path = percent_decode_str(uri).decode_utf8_lossy();
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
    let partitions = last_partitions(folder);
    let below_root = partitions.strip_prefix(&last_partitions(root.as_str())[..]).unwrap_or(&partitions);
    below_root.iter().chain([&name]).fold(root.clone(), |folder, name| folder.join(name))
}

/// The `key=value` names with which the path of `folder` ends.
fn last_partitions(folder: &str) -> Vec<&str> {
    let mut names: Vec<_> = folder.rsplit('/').take_while(|name| name.contains('=')).collect();
    names.reverse();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_below_the_sink_wherever_that_was_written() {
        for (root, uri, name) in [
            ("b/copy", "dbfs:/sink/part-0", "part-0"),
            ("b/sink", "s3a://b/sink/at=10%253A00/k=a%20b/part-0", "at=10%3A00/k=a b/part-0"),
            ("b/v=1", "s3a://b/v=1/k=a/part-0", "k=a/part-0"),
        ] {
            let root = Location::on_s3(root).unwrap();
            assert_eq!(locate_in(&root, uri), root.join(name));
        }
    }
}
