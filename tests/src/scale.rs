//! One real JobTracker, fed over real NATS by many TaskTrackers whose tasks take no time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use mayflow_io::{
    Clock,
    bus::{Bus, Nats},
    store::Store,
};
use mayflow_protocol::{
    JobId, Queue,
    counters::{Count, FRAMEWORK},
    plan::Planned,
    spec::JobSpec,
    task::{Outcome, Success},
};
use mayflow_worker::{Attempt, Config, TaskRunner, TaskTracker};
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::Cluster,
    process::{Process, Signal, until},
    sandbox::s3_endpoint,
};

const TRACKERS_PER_CONNECTION: u32 = 100;
const COUNTERS: [&str; 6] = [
    "MAP_INPUT_RECORDS",
    "MAP_OUTPUT_RECORDS",
    "MAP_OUTPUT_BYTES",
    "SPILLED_RECORDS",
    "COMBINE_INPUT_RECORDS",
    "CPU_MILLISECONDS",
];

/// How many attempts the first leader has launched, and how many later ones have.
#[derive(Default)]
struct Instantly([AtomicU32; 2]);

#[async_trait]
impl TaskRunner for Instantly {
    async fn run(&self, attempt: &Attempt) -> Outcome {
        self.0[usize::from(attempt.launch.attempt.number >= 1000)].fetch_add(1, Relaxed);
        let mut success = Success::default();
        COUNTERS.into_iter().for_each(|name| _ = success.counters.add(FRAMEWORK, name, 1000));
        Outcome::Succeeded(Box::new(success))
    }

    fn end_job(&self, _: JobId) {}
}

/// Schedules `total` tasks, kills the leader with a tenth of them left, and prints what it measures.
pub fn measure(trackers: u32, total: u32, jobs: u32) {
    let mut cluster = Cluster::default();
    cluster.sandbox.env.insert("MAYFLOW_S3_ENDPOINT", s3_endpoint());
    let leader = cluster.leader(&[]);
    let standby = cluster.coordinator(&[]);
    let runner = Arc::new(Instantly::default());
    let store = Store::new(cluster.storage.clone(), cluster.locate(&cluster.s3("store")));
    let submit = |number| {
        let spec = JobSpec::new("scale", cluster.locate(&cluster.s3(&format!("out-{number}"))));
        let spec = JobSpec { submitted_ms: Clock::system().now_ms(), user: format!("user-{number}"), ..spec };
        let planned = Planned { splits: vec![Vec::new(); (total / jobs) as usize], reduces: 0, ..Planned::default() };
        cluster.runtime.block_on(store.submit(spec, std::slice::from_ref(&planned))).unwrap()
    };
    let ids: Vec<_> = (0..jobs).map(submit).collect();
    until("every job to be adopted", || {
        let status = cluster.runtime.block_on(store.cluster(Queue::Cluster)).unwrap();
        status.is_some_and(|status| status.backlog == u64::from(total))
    });
    for first in (0..trackers).step_by(TRACKERS_PER_CONNECTION as usize) {
        let nats = cluster.runtime.block_on(Nats::connect(&cluster.env["MAYFLOW_NATS"], &Default::default())).unwrap();
        let bus = Bus::new(Arc::new(nats), store.layout.root());
        for number in first..trackers.min(first + TRACKERS_PER_CONNECTION) {
            let tracker =
                TaskTracker::new(bus.clone(), runner.clone(), Config::new(format!("tracker-{number}").into(), 1));
            cluster.runtime.spawn(async move { tracker.run(&CancellationToken::new()).await });
        }
    }

    let tasks = total - total / 10;
    let marks = [1, tasks / 4, tasks - tasks / 4, tasks].map(|launched| {
        until("more launches", || runner.0[0].load(Relaxed) >= launched);
        (Instant::now(), runner.0[0].load(Relaxed), cpu_time(&leader))
    });
    let peak = leader.peak_mib().unwrap();
    leader.signal(Signal::KILL);
    until("the next leader's first launch", || runner.0[1].load(Relaxed) > 0);
    let takeover = marks[3].0.elapsed();
    let records = |id| cluster.client.job(id).unwrap().wait().unwrap().counters.get(FRAMEWORK, COUNTERS[0]);
    let records: i64 = ids.into_iter().map(records).sum();
    let elections = cluster.list(&cluster.s3("store/epochs"));
    assert!(elections.iter().all(|name| stem_of(name) <= 2), "an election was lost to load: {elections:?}");
    assert_eq!(records, i64::from(total) * 1000);

    let rate = f64::from(marks[3].1 - marks[0].1) / (marks[3].0 - marks[0].0).as_secs_f64();
    let [early, late] = [0, 2].map(|at| (marks[at + 1].2 - marks[at].2) / (marks[at + 1].1 - marks[at].1));
    println!("{trackers} trackers, {total} tasks in {jobs} jobs: {rate:.0} tasks a second, in {peak} MiB");
    println!("JobTracker CPU for each task: {early:.0?} in the first quarter, {late:.0?} in the last");
    println!(
        "From SIGKILL of the leader to the next one's first launch: {takeover:.1?}, in {} MiB",
        standby.peak_mib().unwrap()
    );
}

fn stem_of(name: &str) -> u64 {
    name.trim_end_matches(".json").parse().unwrap()
}

fn cpu_time(process: &Process) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    Duration::from_millis(stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum())
}
