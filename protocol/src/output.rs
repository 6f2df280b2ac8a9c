//! The names in an output that are Mayflow's own, and what those files hold.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{Error, JobId, Location, Result, is_default, status::ReplacedPartition, table::Notes};

/// The folder of an output that holds the records which were set aside.
pub const BAD_RECORDS_FOLDER: &str = "_bad_records";
/// The folder of an output that lists the input files which it has taken in.
pub const TAKEN_FOLDER: &str = "_taken";
/// The name of the file that marks an output as whole.
pub const SUCCESS_FILE: &str = "_SUCCESS";
/// Claims keep apart the jobs of one store. This file in the output keeps apart those of different stores.
pub const LOCK_FILE: &str = "_COMMITTING";
/// The folder below a local output in which attempts stage their files.
pub const STAGING_FOLDER: &str = "_temporary";

/// The [tag](crate::spec::JobSpec::tag) of a job with this write ID, if it writes in place.
pub fn tag_of(write_id: u64) -> String {
    format!("-{write_id:016x}")
}

/// The [tag](crate::spec::JobSpec::tag) in the name of a file, if it has one.
pub fn tag_in(name: &str) -> Option<&str> {
    let name = name.rsplit('/').next()?;
    // A dot at the start of a name begins no extension.
    let stem = &name[..name.match_indices('.').map(|(at, _)| at).find(|at| *at > 0).unwrap_or(name.len())];
    let tag = &stem[stem.rfind('-')?..];
    u64::from_str_radix(&tag[1..], 16).is_ok_and(|write_id| tag_of(write_id) == tag).then_some(tag)
}

/// `name`, with any [tag](crate::spec::JobSpec::tag) before its extensions.
pub fn with_tag(name: &str, tag: Option<&str>) -> String {
    let start = name.rfind('/').map_or(0, |slash| slash + 1);
    // A dot at the start of a name begins no extension.
    let dot = name[start..].match_indices('.').map(|(at, _)| start + at).find(|at| *at > start);
    let (stem, extensions) = name.split_at(dot.unwrap_or(name.len()));
    [stem, tag.unwrap_or_default(), extensions].concat()
}

/// Refuses the name, below `output`, of a file that would stand where the commit has its own.
pub fn check_file_name(output: &Location, name: &str) -> Result<()> {
    let first = name.split('/').next().unwrap_or_default();
    let is_staging = first == STAGING_FOLDER && output.as_path().is_some();
    if [SUCCESS_FILE, LOCK_FILE, TAKEN_FOLDER].contains(&first) || is_staging {
        return Err(Error::invalid(format!("a task wrote {name}, but {first} is Mayflow's own name. Choose another")));
    }
    Ok(())
}

/// What [`LOCK_FILE`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommitLock {
    /// The job that is committing.
    pub job: JobId,
    /// Its spec's write ID.
    pub write_id: u64,
}

impl CommitLock {
    /// None if no job wrote `content`.
    pub fn parse(content: &[u8]) -> Option<Self> {
        let (job, write_id) = str::from_utf8(content).ok()?.trim().split_once(' ')?;
        Some(Self { job: job.parse().ok()?, write_id: u64::from_str_radix(write_id, 16).ok()? })
    }
}

impl fmt::Display for CommitLock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{} {:016x}", self.job, self.write_id)
    }
}

/// What `_SUCCESS` holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SuccessMarker {
    /// The format's version. The marker has no envelope, because other tools read it.
    pub version: u32,
    /// The spec's write ID, since jobs of two stores can have one ID.
    pub write_id: u64,
    /// The job that wrote the output.
    pub job: JobId,
    /// The names of the output's files, below its folder. They include those that earlier jobs wrote and this one kept.
    pub parts: Vec<String>,
    /// The size of each part that a job wrote, by its name. Markers of earlier releases have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sizes: BTreeMap<String, u64>,
    /// How many records each of those has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rows: BTreeMap<String, u64>,
    /// The names of the files that hold the records which were set aside.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bad_records: Vec<String>,
    /// Every append with a key that the table has had, by that key's digest. Each commit carries them over.
    /// Those of an output inside it, whose marker a commit has replaced, are under `<folder>/<digest>`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub appends: BTreeMap<String, Append>,
    /// What it remembers of its sources. Each commit carries that over too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Notes,
    /// The partitions that its job replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaced: Vec<ReplacedPartition>,
}

/// What a table remembers of an append.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Append {
    /// Its job, which may be of any store.
    pub job: JobId,
    /// What stands in its files' names.
    pub tag: String,
    /// How many of those no later job has replaced.
    pub files: u64,
}

impl SuccessMarker {
    /// The version that this release writes.
    pub const VERSION: u32 = 1;
}

/// Adds up the `old` and the `new` files of some partitions, each with its rows, for a job's status.
pub fn replaced_partitions(
    old: impl Iterator<Item = (String, Option<u64>)>,
    new: impl Iterator<Item = (String, u64)>,
) -> Vec<ReplacedPartition> {
    const MOST_SHOWN: usize = 1000;
    let mut counts = BTreeMap::new();
    for (partition, rows) in old {
        let (before, _) = counts.entry(partition).or_insert((Some(0), 0));
        *before = before.zip(rows).map(|(sum, rows)| sum + rows);
    }
    new.for_each(|(partition, rows)| counts.entry(partition).or_insert((Some(0), 0)).1 += rows);
    let replaced = |(partition, (rows_before, rows_after))| ReplacedPartition { partition, rows_before, rows_after };
    counts.into_iter().take(MOST_SHOWN).map(replaced).collect()
}
