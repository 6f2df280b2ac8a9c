//! Writes a store that has what format 2 added, for later releases to open.

use std::{path::Path, sync::Arc, time::Duration};

use mayflow::{WaitingFor, blocking::RunningJob};
use mayflow_coordinator::{Config, JobTracker};
use mayflow_io::{
    Clock,
    bus::{Bus, Nats},
    store::Store,
};
use mayflow_protocol::Queue;
use tokio_util::sync::CancellationToken;

use crate::{cluster::Cluster, lambda::Lambda, process::until, sandbox::BUCKET};

/// The unfinished job copies the numbers from 1 to this, one for each map.
pub const NUMBERS: u32 = 40;

/// The specs name their outputs, so a test that opens the store owns this prefix and not a random one.
pub fn output(name: &str) -> String {
    format!("s3://{BUCKET}/fixture-v2/{name}")
}

/// The archive holds the folder `store`.
pub fn write(archive: &Path) {
    assert!(!archive.exists(), "a fixture is never written again");
    let cluster = Cluster::default();
    let numbers: String = (1..=NUMBERS).map(|number| format!("{number}\n")).collect();
    cluster.write(&cluster.s3("numbers"), numbers);
    let servers = cluster.serve(2);
    run_again_under_one_key(&cluster);
    give_up_a_commit(&cluster);
    until("the jobs to leave the queue", || cluster.list(&cluster.s3("store/live")).is_empty());
    drop(servers);
    stop_after_cutting_a_reduce(&cluster);
    cluster.mayflow(&["fs", "get", &cluster.s3("store"), "store"]).ok();
    cluster.shell("tar -czf store.tar.gz --owner=0 --group=0 --numeric-owner store").ok();
    std::fs::copy(cluster.path("store.tar.gz"), archive).unwrap();
}

fn submit(cluster: &Cluster, name: &str, flags: &[&str]) -> RunningJob {
    let paths = ["-input", &cluster.s3("numbers"), "-output", &output(name), "-mapper", "cat", "-background"];
    let submitted = cluster.mayflow(&[&["streaming"], flags, &paths].concat()).ok();
    cluster.client.job(submitted.stdout.trim().parse().unwrap()).unwrap()
}

fn run_again_under_one_key(cluster: &Cluster) {
    for _ in 0..2 {
        submit(cluster, "twice", &["-mode", "overwrite", "--ensure", "nightly"]).wait().unwrap();
        cluster.mayflow(&["fs", "rm", "-rf", &output("twice")]).ok();
    }
}

fn give_up_a_commit(cluster: &Cluster) {
    cluster.proxy.deny(&[&["PUT", "/given-up/_SUCCESS"]]);
    let job = submit(cluster, "given-up", &[]);
    until("its commit to be refused", || job.status().unwrap().waiting_for == Some(WaitingFor::Store));
    job.kill().unwrap();
    job.wait().unwrap_err();
}

/// The JobTracker runs in this process, where it can be told to take a snapshot after each record.
fn stop_after_cutting_a_reduce(cluster: &Cluster) {
    let store = Store::new(cluster.storage.clone(), cluster.locate(&cluster.s3("store")));
    let nats = cluster.runtime.block_on(Nats::connect(&cluster.env["MAYFLOW_NATS"], &Default::default())).unwrap();
    let bus = Bus::new(Arc::new(nats), store.layout.root());
    let mut config = Config::new(Queue::Cluster);
    config.host = "coordinator".into();
    config.scheduler.snapshot_interval = 1;
    let mut job_tracker = JobTracker::new(store, bus, Clock::system(), config);
    let leading = cluster.runtime.spawn(async move { job_tracker.run(&CancellationToken::new()).await });

    let lines = ["-D", "mayflow.input.format=nline", "-D", "stream.map.input.ignoreKey=true"];
    let reducer = ["-reducer", "sh -c '[ -z $HOLD ] || sleep 600; cat'", "-numReduceTasks", "1", "-mode", "overwrite"];
    let job = submit(cluster, "unfinished", &[&lines[..], &reducer].concat());
    let mut lambda = Lambda::start(cluster, 1, |_| {});
    lambda.life = Duration::from_secs(60);
    let _function = lambda.run(cluster, "worker", &[("HOLD", "1")]);
    until("its reduce to be cut", || job.status().unwrap().reduces.total > 1);
    leading.abort();
}
