//! How a JobTracker behaves.

use std::time::Duration;

use mayflow_protocol::{FeatureLevel, Queue};

/// How a JobTracker behaves.
#[derive(Clone, Debug)]
pub struct Config {
    /// The jobs that it schedules.
    pub queue: Queue,
    /// Tells this replica's writes from every other's.
    pub replica: u64,
    /// How long a TaskTracker may be silent before its attempts are given up.
    pub tracker_expiry: Duration,
    /// How long a finished job's log, splits and task logs are kept.
    pub retire_after: Duration,
    /// How often leftovers and old jobs are looked for.
    pub sweep_interval: Duration,
    /// About the most events that a takeover of a small job replays.
    pub snapshot_interval: u64,
    /// The name that people see.
    pub host: String,
    /// How to start worker functions, if it does.
    pub autoscaling: Option<Autoscaling>,
    /// It leaves the jobs that need more than this.
    pub level: FeatureLevel,
}

/// The bounds of the autoscaler.
#[derive(Clone, Copy, Debug)]
pub struct Autoscaling {
    /// The most worker functions to have at once.
    pub max_workers: u32,
    /// How many slots to expect of each, until one reports.
    pub slots_per_worker: u32,
}

impl Config {
    /// The defaults for `queue`.
    pub fn new(queue: Queue) -> Self {
        Self {
            queue,
            replica: fastrand::u64(1..),
            tracker_expiry: Duration::from_secs(15),
            retire_after: Duration::from_secs(7 * 24 * 3600),
            sweep_interval: Duration::from_secs(600),
            snapshot_interval: 2000,
            host: mayflow_io::process::host_name(),
            autoscaling: None,
            level: FeatureLevel::CURRENT,
        }
    }
}
