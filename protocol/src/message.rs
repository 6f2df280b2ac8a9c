//! What travels on the bus. Any message may be lost, repeated or late.

use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, JobId, Protocol, Result, TrackerId,
    envelope::{MESSAGE, protocol_of},
    python::Python,
    task::{Launch, Outcome, Progress},
};

/// The longest that a TaskTracker goes between heartbeats.
pub const HEARTBEAT_INTERVAL_MS: u64 = 1_000;

/// A message. Each kind has its own subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// From a TaskTracker to the JobTracker.
    Heartbeat(Heartbeat),
    /// From the JobTracker to one TaskTracker.
    Actions {
        /// The TaskTracker.
        to: TrackerId,
        /// The sender's epoch. Trackers ignore any but the highest that they have seen.
        epoch: u64,
        /// What to do, in order.
        actions: Vec<TaskTrackerAction>,
    },
    /// From the scheduling JobTracker to everyone, twice a second.
    Leading {
        /// The sender's epoch.
        epoch: u64,
        /// When this rises, every TaskTracker reports all that it holds at once.
        roll_call: u64,
        /// How long a TaskTracker should wait before it repeats a result, if that is more than a heartbeat's interval.
        repeat_ms: u64,
    },
    /// From a replica that hears no leader. Its echo proves that the bus works.
    Probe {
        /// The sender.
        replica: u64,
    },
    /// From a client that wrote under `live/`, to save waiting for the next scan.
    Nudge,
    /// From the JobTracker to a job's clients, to save waiting for their next poll.
    Finished(JobId),
    /// Stands for whatever a process of another protocol sent. Nobody obeys it, and it cannot be sent.
    #[serde(skip)]
    Foreign(Protocol),
}

impl Message {
    /// Reads what came over the bus.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let foreign = || protocol_of(bytes).filter(|protocol| *protocol != Protocol::CURRENT);
        MESSAGE.decode(bytes).or_else(|error| foreign().map(Self::Foreign).ok_or(error))
    }

    /// What to tell whoever runs a cluster in which a process of `protocol` was heard.
    pub fn advice_on_foreign(protocol: Protocol) -> String {
        format!("a process of {} is on this bus, and is refused. Upgrade the cluster", protocol.release())
    }
}

/// What a TaskTracker is, and what it is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The sender.
    pub tracker: TrackerId,
    /// Rises with each heartbeat, so that a late one can be ignored.
    pub sequence: u64,
    /// The highest epoch that the tracker has seen.
    pub epoch: u64,
    /// How many attempts it can run at once.
    pub slots: u32,
    /// Its release.
    pub version: String,
    /// The Pythons that it has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pythons: Vec<Python>,
    /// Its time limit, if it is a function.
    pub function: Option<Function>,
    /// Whether it asks for new tasks.
    pub health: Health,
    /// Some of the jobs that it holds anything for. They take turns.
    pub jobs: Vec<JobId>,
    /// Every attempt in a slot.
    pub running: Vec<(Launch, Progress)>,
    /// Unacknowledged results. Each is repeated once per interval, not in every heartbeat.
    pub results: Vec<(Launch, Outcome, Progress)>,
}

impl Heartbeat {
    /// Those of `jobs`, and those of its attempts.
    pub fn named_jobs(&self) -> impl Iterator<Item = JobId> {
        let running = self.running.iter().map(|(launch, _)| launch.attempt.job());
        let ended = self.results.iter().map(|(launch, ..)| launch.attempt.job());
        self.jobs.iter().copied().chain(running).chain(ended)
    }
}

/// The invocation that a TaskTracker lives in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// The invoke that started it.
    pub token: InvokeToken,
    /// Whether a task that starts now has nearly all of its time.
    pub fresh: bool,
    /// How long a task that starts now may run.
    pub left_ms: u64,
}

/// Names one invoke of the worker function: the JobTracker's epoch, and a number.
pub type InvokeToken = (u64, u64);

/// What a function is invoked with. Events from S3 and from the schedule have none of these fields.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Invocation {
    /// For a worker.
    pub token: InvokeToken,
    /// For a JobTracker: the epoch of the one that is handing over.
    pub succeeds: Option<u64>,
    /// Only get ready, and fail if that does. The caller waits for the answer.
    pub is_trial: bool,
}

/// Whether a TaskTracker takes new tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Health {
    /// It does.
    Ready,
    /// Not until it has more free disk space.
    LowDisk,
    /// Never again: it is finishing what it has.
    Draining,
    /// This is its last heartbeat.
    Gone,
}

/// An order to a TaskTracker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskTrackerAction {
    /// Run this attempt, unless it has been seen before.
    LaunchTask(Launch),
    /// Stop this attempt, and never start it.
    KillTask(AttemptId),
    /// Stop and forget everything of this job.
    KillJob(JobId),
    /// This attempt's result is in the log, or no longer matters.
    Acknowledge(AttemptId),
}
