//! The summary of a job that clients read.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{AttemptId, JobId, Priority, cost::Receipt, counters::Counters};

/// A JobTracker rewrites the summary of an unchanged job this often, so that clients can tell when none runs.
pub const REFRESH_INTERVAL_MS: u64 = 10_000;

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum JobState {
    /// Submitted; no task has started.
    Prep,
    /// Tasks have started.
    Running,
    /// The output is complete and marked `_SUCCESS`.
    Succeeded,
    /// A task ran out of attempts, or the job could not go on.
    Failed,
    /// Someone killed it.
    Killed,
    /// Its final summary cannot be read. The status's diagnostic says why.
    Unknown,
}

impl JobState {
    /// Whether the state is final.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Prep | Self::Running)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

/// A job at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct JobStatus {
    /// The job's ID.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub id: JobId,
    /// The job's name.
    pub name: String,
    /// Who submitted it; empty if that was not recorded.
    #[serde(default)]
    pub user: String,
    /// The pool whose share of the slots it uses; empty if that was not recorded.
    #[serde(default)]
    pub pool: String,
    /// What the jobs of one run of a Python script share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// Where it is in its life.
    pub state: JobState,
    /// Its priority now.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub priority: Priority,
    /// The folder that receives the parts.
    pub output: String,
    /// When it was submitted, in milliseconds since 1970.
    pub submitted_ms: u64,
    /// When this summary was made; for a finished job, when it finished.
    pub updated_ms: u64,
    /// How far the maps are.
    pub maps: TaskCounts,
    /// How far the index or merge tasks are, which a large job has between its maps and its reduces.
    pub merges: TaskCounts,
    /// How far the reduces are.
    pub reduces: TaskCounts,
    /// How far each stage is, if it has several. The counts above are then the sums of theirs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// The totals of the tasks that have finished.
    pub counters: Counters,
    /// What it has used.
    pub receipt: Receipt,
    /// The ID of the pipeline that it is a step of.
    pub pipeline: Option<String>,
    /// Why the job failed or was killed or, if something must be put right before it can go on, what that is.
    pub diagnostic: Option<String>,
    /// The latest attempts that failed or were lost, oldest first.
    pub failures: Vec<AttemptFailure>,
    /// The first hundred running attempts.
    pub running: Vec<RunningAttempt>,
    /// Why nothing is happening, if nothing is.
    pub waiting_for: Option<WaitingFor>,
    /// The first thousand partitions that it has replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<ReplacedPartition>,
}

/// A partition that a job has replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ReplacedPartition {
    /// Such as `day=2026-01-05/region=eu`. It is empty if the output has no partitions.
    pub partition: String,
    /// How many rows it had. None if some of its files came with no count.
    pub rows_before: Option<u64>,
    /// How many it has now.
    pub rows_after: u64,
}

impl fmt::Display for ReplacedPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.partition.is_empty() { "the output" } else { &self.partition };
        let before = self.rows_before.map_or("uncounted".to_owned(), |rows| rows.to_string());
        write!(f, "{name}: {before} rows before, {} after", self.rows_after)
    }
}

/// One stage of a job at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct StageStatus {
    /// Its name, such as `reduce_by_key`.
    pub name: String,
    /// Where it is in its life.
    pub state: StageState,
    /// How far its maps are. Until the stages that it reads have ended, it may have more to come.
    pub maps: TaskCounts,
    /// How far its reduces are.
    pub reduces: TaskCounts,
}

/// Where a stage is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum StageState {
    /// None of its tasks has started.
    Pending,
    /// Some have.
    Running,
    /// All of its tasks are done.
    Succeeded,
    /// The job failed, and so did an attempt of this stage.
    Failed,
    /// The job ended while it ran.
    Stopped,
    /// The job ended before it began.
    Skipped,
}

impl fmt::Display for StageState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

/// The progress of a job's maps, or of its reduces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TaskCounts {
    /// How many tasks there are.
    pub total: u32,
    /// How many have finished.
    pub done: u32,
    /// How many attempts are running.
    pub running: u32,
    /// The share of the work that is done, from 0 to 1.
    pub progress: f32,
}

/// An attempt that failed or was lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AttemptFailure {
    /// The attempt.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub attempt: AttemptId,
    /// What happened to it.
    pub diagnostic: String,
}

/// An attempt that is running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RunningAttempt {
    /// The attempt.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub attempt: AttemptId,
    /// The TaskTracker that runs it.
    pub tracker: String,
    /// The share of its work that is done, from 0 to 1.
    pub progress: f32,
    /// The text that its code last set as its status.
    pub status: String,
    /// How long it has run, in milliseconds.
    pub elapsed_ms: u64,
}

/// What a job that makes no progress is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum WaitingFor {
    /// No JobTracker has reported on the job lately, and NATS is starting or cannot be reached.
    Nats,
    /// No JobTracker has reported on the job lately, or only a newer one can take it.
    JobTracker,
    /// The JobTracker hears no worker, or none that can run the job.
    Worker,
    /// Every worker is short of disk space.
    Disk,
    /// Other jobs hold every slot, or all that its pool may have.
    Slot,
    /// The store or the output is throttling, failing or refusing requests.
    Store,
    /// The worker function has been invoked, and has not reported yet.
    Function,
    /// An earlier step of its pipeline has not finished.
    Step,
}

impl fmt::Display for WaitingFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nats => "waiting for a JobTracker, and NATS is unreachable: check MAYFLOW_NATS and the server",
            Self::JobTracker => {
                "waiting for a JobTracker: start `mayflow coordinator` on this store, and check that it reaches NATS"
            }
            Self::Worker => "waiting for a worker: start `mayflow worker` on this store",
            Self::Disk => "waiting for a worker with free disk space: free some, or lower its --min-free-mb",
            Self::Function => "waiting for worker functions to start: if this lasts, run `mayflow doctor`",
            Self::Step => "waiting for an earlier step",
            Self::Slot => "waiting for a free slot: other jobs are ahead",
            Self::Store => "waiting for the store, which is throttling, failing or refusing requests",
        })
    }
}
