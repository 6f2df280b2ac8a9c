//! Mayflow's JobTracker: a pure state machine, and the driver that feeds it.
//!
//! This crate is internal and its API changes freely. Applications use the `mayflow` crate.

mod close;
mod commit;
mod driver;
mod effects;
mod election;
mod expire;
mod function;
mod job_log;
mod retire;
mod retry;
mod scheduler;

use std::{sync::Arc, time::Duration};

pub use driver::TermEnd;
pub use function::Functions;
use mayflow_protocol::{
    Result,
    bus::Bus,
    clock::Clock,
    store::{Queue, Store},
};
use tokio_util::sync::CancellationToken;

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
            host: mayflow_protocol::cluster::host_name(),
            autoscaling: None,
        }
    }
}

/// One replica. It spawns no task and keeps nothing that matters: dropping its future is a crash, and is safe.
pub struct JobTracker {
    store: Store,
    bus: Bus,
    clock: Clock,
    config: Config,
    functions: Option<Arc<dyn Functions>>,
    /// The highest epoch heard of. The next is higher still, even if the store was emptied under running workers.
    highest_epoch: u64,
}

impl JobTracker {
    /// A replica that has yet to look for a leader.
    pub fn new(store: Store, bus: Bus, clock: Clock, config: Config) -> Self {
        Self { store, bus, clock, config, functions: None, highest_epoch: 0 }
    }

    /// Lets it start the functions that its configuration asks for.
    #[must_use]
    pub fn with_functions(self, functions: Arc<dyn Functions>) -> Self {
        Self { functions: Some(functions), ..self }
    }

    /// Waits until no other replica leads, then schedules until it is deposed, the store fails, or
    /// `drain` is cancelled and no job is left.
    pub async fn run_term(&mut self, drain: &CancellationToken) -> Result<TermEnd> {
        let epoch = self.win_election().await?;
        tracing::info!(epoch, "leading");
        let end = driver::lead(self, epoch, drain).await?;
        if let TermEnd::Deposed { by_epoch } = end {
            tracing::warn!(
                epoch,
                "stepped down: another replica leads, or this one was paused or cut off from the bus"
            );
            self.highest_epoch = self.highest_epoch.max(by_epoch);
        }
        Ok(end)
    }

    /// Runs term after term, as a daemon does. Returns once `drain` is cancelled and no job is left.
    pub async fn run(&mut self, drain: &CancellationToken) {
        loop {
            match self.run_term(drain).await {
                Ok(TermEnd::Drained) => return,
                Ok(TermEnd::Deposed { .. }) => {}
                Err(error) => {
                    tracing::error!("standing by: {error}");
                    // Long enough for a replica that can reach the store to take over.
                    tokio::time::sleep(election::LEADER_SILENCE * 2).await;
                }
            }
        }
    }
}
