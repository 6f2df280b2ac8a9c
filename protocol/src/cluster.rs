//! The leader's summary of its cluster, which any process can read from the store.

use serde::{Deserialize, Serialize};

use crate::{JobId, message::Health, python::Python, status::WaitingFor};

/// This release's version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The leader rewrites an unchanged summary this often.
pub const REFRESH_INTERVAL_MS: u64 = 20_000;
/// A JobTracker that is a function exits when only held jobs are left, and its schedule wakes another each minute.
const HOLDS_STAND_MS: u64 = 180_000;

/// A cluster at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ClusterStatus {
    /// The host of the JobTracker that leads.
    pub leader: String,
    /// Its epoch, which rises with each takeover.
    pub epoch: u64,
    /// Its version.
    pub version: String,
    /// Whether it starts worker functions as they are needed.
    pub autoscales: bool,
    /// Why the last attempt to start one failed, unless one has reported since.
    pub autoscaler_fault: Option<String>,
    /// When this summary was made, in milliseconds since 1970.
    pub updated_ms: u64,
    /// Tasks that are running, or could be. Scale containers on this.
    pub backlog: u64,
    /// The slots of all workers.
    pub slots: u64,
    /// Those that hold an attempt.
    pub busy_slots: u64,
    /// The workers.
    pub trackers: Vec<TrackerStatus>,
    /// The jobs that the leader cannot work on. They are named here because their own files may be out of its reach.
    pub held_jobs: Vec<HeldJob>,
}

/// A job that the leader has set aside, and tries again from time to time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct HeldJob {
    /// Its ID.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub id: JobId,
    /// The store, or a newer JobTracker.
    pub waiting_for: WaitingFor,
    /// What went wrong.
    pub diagnostic: String,
}

impl ClusterStatus {
    /// Whether the leader that wrote it seems to be running still.
    pub fn is_fresh(&self, now_ms: u64) -> bool {
        now_ms < self.updated_ms + REFRESH_INTERVAL_MS * 3 / 2
    }

    /// Why `job` is held, if it is.
    pub fn hold_on(&self, job: JobId, now_ms: u64) -> Option<&HeldJob> {
        self.held_jobs.iter().find(|held| held.id == job).filter(|_| now_ms < self.updated_ms + HOLDS_STAND_MS)
    }
}

/// What a JobTracker that is a function says of itself, for the clients of jobs that it has not taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobTrackerFunction {
    /// The function's name.
    pub name: String,
    /// When it said this, in milliseconds since 1970.
    pub updated_ms: u64,
    /// What keeps it from leading.
    pub obstacle: Option<Obstacle>,
}

/// Why a JobTracker that has jobs does not lead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Obstacle {
    /// Whether it is still there, and waiting for NATS.
    pub is_awaited: bool,
    /// What is wrong, or what is under way.
    pub cause: String,
}

impl JobTrackerFunction {
    /// Why it has not taken a job.
    pub fn excuse(&self, now_ms: u64) -> String {
        let name = &self.name;
        match self.obstacle.as_ref().filter(|_| now_ms < self.updated_ms + HOLDS_STAND_MS) {
            Some(obstacle) => obstacle.cause.clone(),
            None => format!(
                "the function {name} has yet to take it. If that lasts over a minute, read the log /aws/lambda/{name}"
            ),
        }
    }
}

/// A worker, as the leader last heard it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TrackerStatus {
    /// Its name.
    pub id: String,
    /// Its version.
    pub version: String,
    /// The Pythons that it has.
    pub pythons: Vec<Python>,
    /// Whether it is a function, with a time limit.
    pub is_function: bool,
    /// Whether it takes tasks.
    pub health: Health,
    /// Whether it has missed three heartbeats.
    pub silent: bool,
    /// How many attempts it can run at once.
    pub slots: u32,
    /// How many it runs.
    pub busy_slots: u32,
}
