//! What a job is: fixed at submission, and read by every process that works on it.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    Error, JobId, TaskKind,
    fs::{Location, STAGING_FOLDER},
    settings::Settings,
    store::Queue,
};

/// The most maps that a job may have.
pub const MAX_MAPS: usize = 1_000_000;
/// The most reduces that a job may have.
pub const MAX_REDUCES: u64 = 100_000;

/// Everything about a job except its splits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSpec {
    /// The name that people see.
    pub name: String,
    /// When the client began to submit it.
    pub submitted_ms: u64,
    /// Tells this submission's writes from those of an identical one.
    pub write_id: u64,
    /// The digest of the idempotency key.
    pub key: Option<String>,
    /// Which JobTracker schedules it.
    pub queue: Queue,
    /// The executable that runs its tasks.
    pub program: ProgramRef,
    /// The name under which that program knows the job.
    pub job_type: String,
    /// The job type's fields.
    pub parameters: serde_json::Value,
    /// The settings that the user gave.
    pub settings: Settings,
    /// The folder that receives the parts.
    pub output: Location,
    /// How many maps, and so how many splits.
    pub maps: u32,
    /// How many reduces; none for a map-only job.
    pub reduces: u32,
    /// The first map of each stored page of splits.
    pub split_pages: Vec<u32>,
}

impl JobSpec {
    /// The kind of task that writes the job's output.
    pub fn last_phase(&self) -> TaskKind {
        if self.reduces == 0 { TaskKind::Map } else { TaskKind::Reduce }
    }

    /// How many tasks of `kind` it has.
    pub fn tasks(&self, kind: TaskKind) -> u32 {
        if kind == TaskKind::Map { self.maps } else { self.reduces }
    }

    /// Where attempts stage a local output's files: on the same disk, so that commit is a rename.
    pub fn staging_folder(&self) -> Location {
        self.output.join(format_args!("{STAGING_FOLDER}/{:016x}", self.write_id))
    }
}

/// Where a job's code is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramRef {
    /// In the process that hosts the TaskTracker: the `mayflow` binary, or an application that embeds the cluster.
    Host,
    /// In the store, until the user deletes it.
    Published(ProgramHash),
    /// In the store's cache for one UTC day (`yyyyMMdd`). No submit uses a past day's, so deleting those races with none.
    Cached(ProgramHash, u64),
}

/// The BLAKE3 hash of an executable, which names it in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramHash(blake3::Hash);

impl ProgramHash {
    #[doc(hidden)]
    pub fn of(executable: &[u8]) -> Self {
        Self(blake3::hash(executable))
    }
}

impl fmt::Display for ProgramHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for ProgramHash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed = |_| Error::invalid(format!("{text:?} is not a program's hash, which is 64 hexadecimal digits"));
        text.parse().map(Self).map_err(malformed)
    }
}

crate::serde_as_text!(ProgramHash);

/// The input of one map: part of a large file, or several small ones.
pub type Split = Vec<FileRange>;

/// A range of one version of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRange {
    /// The file.
    pub location: Location,
    /// The version that every read must see.
    pub etag: String,
    /// The size of the whole file.
    pub size: u64,
    /// The first byte of the range.
    pub start: u64,
    /// One past its last byte.
    pub end: u64,
}

/// Where a total-order partitioner cuts: the first encoded key of every partition but the first.
pub type Cuts = Vec<Vec<u8>>;

/// What `_SUCCESS` holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SuccessMarker {
    /// The format's version. The marker has no envelope, because other tools read it.
    pub version: u32,
    /// The spec's write ID, since jobs of two stores can have one ID.
    pub write_id: u64,
    /// The job that wrote the output.
    pub job: JobId,
    /// The names of its files, below the output folder.
    pub parts: Vec<String>,
}
