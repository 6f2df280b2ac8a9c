//! `mayflow-lab`: long runs of the simulator and the chaos test. It is also the program of the tests' jobs.

use clap::Parser;
use mayflow_tests::{chaos, probe::Probe, sim};

#[derive(Parser)]
enum Lab {
    /// Runs the simulator on a range of seeds
    Simulate {
        #[arg(long, default_value_t = 0)]
        first: u64,
        #[arg(long, default_value_t = 1000)]
        seeds: u64,
        /// Print every step
        #[arg(long)]
        trace: bool,
    },
    /// Runs jobs while killing and freezing real processes. Start it through tests/with-servers
    Chaos {
        #[arg(long, default_value_t = 50)]
        jobs: u32,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Measures how long scheduling stops when the leader is killed or frozen. Start it through tests/with-servers
    Failover,
}

fn main() {
    mayflow::Registry::new().register::<Probe>().serve_if_child();
    match Lab::parse() {
        Lab::Simulate { first, seeds, trace } => println!("{:#?}", sim::run_seeds(first..first + seeds, trace)),
        Lab::Chaos { jobs, seed } => println!("{jobs} jobs in a row were exact, through {:#?}", chaos::run(jobs, seed)),
        Lab::Failover => chaos::measure_failover(),
    }
}
