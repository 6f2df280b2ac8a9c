//! A deterministic simulation of a whole cluster, from one seed, on virtual time.
//!
//! The JobTracker, the TaskTracker and submission are the real code. The store, the bus and the tasks'
//! own work are models, which fail in every way that the real ones may.

mod bus;
mod checker;
mod clients;
mod fs;
mod functions;
mod process;
mod scenario;
mod tasks;
mod trouble;
mod verdict;
mod world;

use std::{collections::BTreeMap, ops::Range, panic};

pub use scenario::failover_ms;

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

fn on_virtual_time<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(future)
}
