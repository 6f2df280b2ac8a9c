//! How the scheduler behaves.

use std::time::Duration;

/// How the scheduler behaves.
#[derive(Clone, Debug)]
pub struct Config {
    /// Tells this replica's writes from every other's.
    pub replica: u64,
    /// How long a TaskTracker may be silent before its attempts are given up.
    pub tracker_expiry: Duration,
    /// About the most events that a takeover of a small job replays.
    pub snapshot_interval: u64,
    /// How to start worker functions, if it does.
    pub autoscaling: Option<Autoscaling>,
    /// Whether to assert a job's invariants after each event. Debug builds and the simulator do.
    pub checks_invariants: bool,
}

impl Config {
    /// The defaults for `replica`.
    pub fn new(replica: u64) -> Self {
        Self {
            replica,
            tracker_expiry: Duration::from_secs(15),
            snapshot_interval: 2000,
            autoscaling: None,
            checks_invariants: cfg!(debug_assertions),
        }
    }
}

/// The bounds of the autoscaler.
#[derive(Clone, Copy, Debug)]
pub struct Autoscaling {
    /// The most worker functions to have at once.
    pub max_workers: u32,
    /// How many slots to expect of each, until one reports.
    pub slots_per_worker: u32,
}
