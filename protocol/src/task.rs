//! One attempt: how it is asked for, how far it is, and what it leaves.

use serde::{Deserialize, Serialize};

use crate::{AttemptId, Error, ErrorKind, abridge, counters::Counters, fs::PendingUpload};

/// The longest diagnostic that an outcome carries.
pub const MAX_DIAGNOSTIC_BYTES: usize = 4096;

/// An attempt to run. Its code, spec and split come from the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// The attempt.
    pub attempt: AttemptId,
    /// Which frozen set of map outputs a reduce reads. Every lost map output starts a new round.
    pub round: u32,
}

/// How far a running attempt is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The share of its work that is done, from 0 to 1.
    pub fraction: f32,
    /// Changes whenever the task reads, writes or reports. Being alive does not change it.
    pub ticks: u64,
    /// The text that the task's code last set.
    pub status: String,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its output is in the store.
    Succeeded {
        /// What it counted.
        counters: Counters,
        /// The size of its shuffle object; 0 if it has none.
        shuffle_bytes: u64,
    },
    /// It failed, and counts toward the task's limit of failures.
    Failed(String),
    /// It failed in a way that another attempt would repeat.
    Fatal(String),
    /// It was lost or killed, and counts toward the task's limit of kills.
    Killed(String),
    /// It was stopped through no fault of the task, and counts toward no limit.
    Released(String),
    /// The store would not serve it. It counts toward no limit, and the task waits before the next.
    Throttled(String),
    /// A reduce found the output of this map attempt missing or damaged.
    FetchFailed(AttemptId, String),
}

impl Outcome {
    /// The outcome of an attempt that `error` stopped.
    pub fn from_error(error: &Error) -> Self {
        let diagnostic = abridge(&error.to_string(), MAX_DIAGNOSTIC_BYTES);
        match error.kind() {
            ErrorKind::Unavailable => Self::Throttled(diagnostic),
            ErrorKind::Invalid | ErrorKind::Changed => Self::Fatal(diagnostic),
            _ => Self::Failed(diagnostic),
        }
    }
}

/// The uploads that an attempt left incomplete, for the JobTracker to commit.
pub type Manifest = Vec<PendingUpload>;

/// The shuffle object of a map's winning attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapOutput {
    /// The map's index.
    pub map: u32,
    /// The attempt's number.
    pub attempt: u32,
    /// The object's size.
    pub bytes: u64,
}
