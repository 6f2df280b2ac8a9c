//! `mayflow-lab`: long runs of the simulator and the chaos test, and the benchmark's helpers. It is also the program of the tests' jobs.

use clap::Parser;
use mayflow_tests::{
    chaos, data, failover, fixture,
    probe::Probe,
    proxy::{Fault, Proxy},
    sandbox::s3_endpoint,
    scale, sim, upgrade,
};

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
    /// Measures one JobTracker under many simulated workers. Start it through tests/with-servers
    Scale {
        #[arg(long, default_value_t = 2000)]
        trackers: u32,
        #[arg(long, default_value_t = 1_000_000)]
        tasks: u32,
        /// How many jobs, each in a pool of its own, share those tasks
        #[arg(long, default_value_t = 1)]
        jobs: u32,
    },
    /// Upgrades a cluster in the middle of jobs, from the release of this `mayflow` binary. tests/by-hand/upgrade starts it
    Upgrade { binary: std::path::PathBuf },
    /// Writes the fixture of this release's format. Start it through tests/with-servers
    Fixture { archive: std::path::PathBuf },
    /// Writes seeded data
    Generate { shape: data::Shape, folder: std::path::PathBuf, bytes: usize, files: usize },
    /// Prints an endpoint at which each S3 request waits first, and then each request. Start it through tests/with-servers
    Proxy { delay_ms: u64 },
}

fn main() {
    mayflow::Registry::new().register::<Probe>().serve_if_child();
    match Lab::parse() {
        Lab::Simulate { first, seeds, trace } => println!("{:#?}", sim::run_seeds(first..first + seeds, trace)),
        Lab::Chaos { jobs, seed } => println!("{jobs} jobs in a row were exact, through {:#?}", chaos::run(jobs, seed)),
        Lab::Scale { trackers, tasks, jobs } => scale::measure(trackers, tasks, jobs),
        Lab::Generate { shape, folder, bytes, files } => data::generate(shape, &folder, bytes, files).unwrap(),
        Lab::Proxy { delay_ms } => {
            let proxy = Proxy::start(&s3_endpoint());
            let started = std::time::Instant::now();
            proxy.set(move |request| {
                println!("{} {}", started.elapsed().as_millis(), request.lines().next().unwrap_or_default());
                Fault::Delay(delay_ms)
            });
            println!("{}", proxy.endpoint());
            loop {
                std::thread::park();
            }
        }
        Lab::Upgrade { binary } => upgrade::run(&binary),
        Lab::Fixture { archive } => fixture::write(&archive),
        Lab::Failover => failover::measure(),
    }
}
