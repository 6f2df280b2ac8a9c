//! A deterministic simulation of a whole cluster, from one seed, on virtual time.
//!
//! The JobTracker, the TaskTracker and submission are the real code. So is the engine, in a quarter of the
//! seeds. The store and the bus are models, which fail in every way that the real ones may.

mod bus;
mod catalog;
mod checker;
mod clients;
mod engine;
mod fs;
mod functions;
mod lakes;
mod memory;
mod nats;
mod process;
mod readers;
mod scenario;
mod tables;
mod tasks;
mod trouble;
mod verdict;
mod world;

use std::{collections::BTreeMap, ops::Range, panic, sync::Arc};

use mayflow_io::fs::FileSystem;
pub use nats::race_stops_with_submits;
pub use scenario::{check_that_no_job_starves, failover_ms};

/// How often each notable thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// Runs one seed, and panics if it breaks a rule. Returns a hash of every step, and the tally.
pub fn run_seed(seed: u64, trace: bool) -> (u64, Tally) {
    on_virtual_time(scenario::run(seed, trace))
}

/// Runs many seeds, and names the first that fails.
pub fn run_seeds(seeds: Range<u64>, trace: bool) -> Tally {
    let mut total = Tally::new();
    for seed in seeds {
        let Ok((_, tally)) = panic::catch_unwind(|| run_seed(seed, trace)) else {
            panic!("seed {seed} failed. Replay it with `mayflow-lab simulate --first {seed} --seeds 1 --trace`");
        };
        for (what, count) in tally.into_iter().chain([("seeds", 1)]) {
            *total.entry(what).or_default() += count;
        }
    }
    total
}

/// Both stores in memory, with no faults, for the tests that every file system must pass.
pub fn file_systems() -> [Arc<dyn FileSystem>; 2] {
    let process = process::Process::new(&world::World::new(0, false), "tester".into());
    [Arc::new(process.fs()), Arc::new(memory::MemoryFs::default())]
}

fn on_virtual_time<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(future)
}
