//! One attempt: how it is asked for, how far it is, and what it leaves.

use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, Error, ErrorKind, TaskKind, TaskSet, abridge,
    counters::Counters,
    file::PendingUpload,
    findings::Findings,
    is_default,
    plan::{Plan, Portion},
    trace::TraceParent,
    usage::Usage,
};

/// The longest diagnostic that an outcome carries.
const MAX_DIAGNOSTIC_BYTES: usize = 4096;

/// An attempt to run. Its code, spec and split come from the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// The attempt.
    pub attempt: AttemptId,
    /// Which frozen set of map outputs it reads. Every lost output starts a new round.
    #[serde(default, skip_serializing_if = "is_default")]
    pub round: u32,
    /// Which of the job's JobTrackers froze that set, from 1. An earlier release's left this out of its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adoption: u32,
    /// What a map or a reduce reads, unless that is the whole split or partition with its own number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub portion: Option<Portion>,
    /// The job's span.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: TraceParent,
}

/// Names the list of what a set of tasks reads.
///
/// Each JobTracker has names of its own, so it can store a list while its log is still being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct FrozenId {
    pub readers: TaskSet,
    pub round: u32,
    pub adoption: u32,
}

impl Launch {
    /// An attempt of the first round, on a whole split.
    pub fn new(attempt: AttemptId) -> Self {
        Self { attempt, round: 0, adoption: 0, portion: None, trace: TraceParent::default() }
    }

    /// What was frozen, when it was launched, for its stage's tasks of `kind`.
    pub fn frozen_for(&self, kind: TaskKind) -> FrozenId {
        FrozenId { readers: self.attempt.task.set().of_kind(kind), round: self.round, adoption: self.adoption }
    }

    /// What it reads, if it is a map or a reduce.
    pub fn portion(&self) -> Portion {
        self.portion.unwrap_or(Portion::whole(self.attempt.task.index))
    }
}

/// How far an attempt is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The share of its work that is done, from 0 to 1.
    pub fraction: f32,
    /// Changes whenever the task reads, writes or reports. Being alive does not change it.
    pub ticks: u64,
    /// The text that the task's code last set.
    #[serde(skip_serializing_if = "is_default")]
    pub status: String,
    /// How many of its split's records a map has been given, or of its groups a reduce; 0 if it must not be cut.
    #[serde(skip_serializing_if = "is_default")]
    pub records: u64,
    /// What a map that may be shared foresees.
    #[serde(skip_serializing_if = "is_default")]
    pub outlook: Option<Outlook>,
    /// Each activity that it has begun, and how many milliseconds after its start.
    #[serde(skip_serializing_if = "is_default")]
    pub activities: Vec<(Activity, u64)>,
    /// How long it has run.
    pub elapsed_ms: u64,
    /// What it has used.
    pub usage: Usage,
}

/// A map's estimate of all its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlook {
    /// One past its last record.
    pub end: u64,
    /// How long its portion takes to map.
    pub map_ms: u64,
    /// How long it takes only to read its split up to there.
    pub read_ms: u64,
}

/// What an attempt is doing. Before the first, its worker is fetching and starting the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Activity {
    Plan,
    Map,
    Sort,
    Shuffle,
    Reduce,
    Write,
}

impl Activity {
    /// Each activity's name, start and end, in an attempt that ran for `elapsed_ms`.
    pub fn spans(begun: &[(Self, u64)], elapsed_ms: u64) -> Vec<(&'static str, u64, u64)> {
        let name = |activity: Self| ["plan", "map", "sort", "shuffle", "reduce", "write"][activity as usize];
        let starts = [("start", 0)].into_iter().chain(begun.iter().map(|(activity, start)| (name(*activity), *start)));
        let ends = begun.iter().map(|(_, start)| *start).chain([elapsed_ms]);
        starts.zip(ends).map(|((name, start), end)| (name, start, end.max(start))).collect()
    }
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its output is in the store.
    Succeeded(Box<Success>),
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
    /// It found the output of this attempt missing or damaged.
    FetchFailed(AttemptId, String),
    /// Its function reached the time limit.
    OutOfTime {
        /// Whether it had nearly all of the function's time.
        fresh: bool,
        /// See [`Progress::records`].
        records: u64,
        /// If so, no limit was reached: it is cut for idle slots, and `records` is where it would have ended.
        #[serde(default, skip_serializing_if = "is_default")]
        is_shared: bool,
    },
}

/// What a successful attempt leaves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Success {
    /// What it counted.
    pub counters: Counters,
    /// The size of its object, for the shuffle or for later stages; 0 if it has none.
    #[serde(skip_serializing_if = "is_default")]
    pub shuffle_bytes: u64,
    /// That object's name in the incremental cache, if it is there.
    #[serde(skip_serializing_if = "is_default")]
    pub cached: Option<String>,
    /// Whether an earlier job's map made that object.
    #[serde(skip_serializing_if = "is_default")]
    pub is_reused: bool,
    /// Whether it has a manifest of files for the output.
    #[serde(skip_serializing_if = "is_default")]
    pub has_files: bool,
    /// The record or the group from which it hands back the rest.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped_at: Option<u64>,
    /// What a setup task planned.
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Option<Plan>,
    /// The keys with the most values, and how many. A map names only those that have most of a partition.
    #[serde(skip_serializing_if = "is_default")]
    pub hot_keys: Vec<(String, u64)>,
    /// The milliseconds in each of the user's functions that took longest.
    #[serde(skip_serializing_if = "is_default")]
    pub functions: Vec<(String, u64)>,
    /// What a map saw of its input.
    #[serde(skip_serializing_if = "is_default")]
    pub findings: Findings,
    /// The columns of the batches in its object. Only the tasks that read it know what the text means.
    #[serde(skip_serializing_if = "is_default")]
    pub schema: Option<String>,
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

    /// One word for it.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Succeeded(_) => "succeeded",
            Self::Failed(_) | Self::Fatal(_) => "failed",
            Self::Killed(_) => "killed",
            Self::Released(_) | Self::FetchFailed(..) | Self::OutOfTime { is_shared: true, .. } => "released",
            Self::Throttled(_) => "throttled",
            Self::OutOfTime { .. } => "out_of_time",
        }
    }

    /// Why it did not succeed.
    pub fn diagnostic(&self) -> Option<&str> {
        match self {
            Self::Succeeded(_) => None,
            Self::Failed(text) | Self::Fatal(text) | Self::Killed(text) | Self::Released(text) => Some(text),
            Self::Throttled(text) | Self::FetchFailed(_, text) => Some(text),
            Self::OutOfTime { is_shared: true, .. } => Some("its work was shared among idle slots"),
            Self::OutOfTime { .. } => Some("its function reached the time limit"),
        }
    }
}

/// The uploads that an attempt left incomplete, for the JobTracker to commit.
pub type Manifest = Vec<PendingUpload>;
