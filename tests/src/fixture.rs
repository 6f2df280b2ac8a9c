//! Writes the fixture of this release's format, for later releases to open.

use std::{path::Path, sync::Arc, time::Duration};

use mayflow_coordinator::{Config, JobTracker};
use mayflow_io::{
    Clock,
    bus::{Bus, Nats},
    store::Store,
};
use mayflow_protocol::{Protocol, Queue};
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::Cluster,
    lambda::Lambda,
    process::{Said, built, until},
    sandbox::{BUCKET, project},
};

/// The unfinished job copies the numbers from 1 to this, one for each map.
pub const NUMBERS: u32 = 40;

/// One chain sets a record aside and ends. The other is left in its second stage.
const CHAINS: &str = "
import mayflow, operator, sys, time
lines = mayflow.read_text(sys.argv[1] + '/arrivals', max_bad_records=1)
sums = lines.map(lambda line: (int(line) % 2, int(line))).reduce_by_key(operator.add).sort_by(str)
sums.map(lambda pair: {'parity': pair[0], 'sum': pair[1]}).write_parquet(sys.argv[1] + '/sums', partition_by='parity')
batches = mayflow.read_parquet(sys.argv[1] + '/sums').repartition(by='sum')
held = batches.repartition(by='parity').map(lambda row: time.sleep(600))
job = held.write_text(sys.argv[1] + '/held', wait=False)
while job._summary()['stages'][0]['state'] != 'SUCCEEDED':
    time.sleep(0.1)
";

/// The specs name their files, so a test that opens a fixture owns this prefix and not a random one.
pub fn data(format: u32) -> String {
    format!("s3://{BUCKET}/fixture-v{format}")
}

/// The archive holds the folder `data`, and the stores `store` and `chains`.
pub fn write(archive: &Path) {
    assert!(!archive.exists(), "a fixture is never written again");
    let cluster = Cluster::default();
    let data = data(Protocol::CURRENT.0);
    let numbers: String = (1..=NUMBERS).map(|number| format!("{number}\n")).collect();
    cluster.write(&cluster.s3("numbers"), numbers);
    cluster.write(&format!("{data}/arrivals/first"), "1\n2\n3\nfour\n");
    let servers = cluster.serve(2);
    for output in ["folder", "delta"] {
        take_new_files(&cluster, &data, output, "first");
    }
    until("the jobs to leave the queue", || cluster.list(&cluster.s3("store/live")).is_empty());
    drop(servers);
    stop_after_cutting_a_reduce(&cluster, &data);
    let chains = run_chains(&data);
    for (folder, name) in [(cluster.s3("store"), "store"), (chains.s3("store"), "chains"), (data, "data")] {
        cluster.mayflow(&["fs", "get", &folder, name]).ok();
    }
    // No later release runs this one's Python package.
    cluster
        .shell("rm -r chains/programs && tar -czf all.tar.gz --owner=0 --group=0 --numeric-owner store chains data")
        .ok();
    std::fs::copy(cluster.path("all.tar.gz"), archive).unwrap();
}

/// Appends the files of `arrivals` that are new to the output `folder` or `delta`, under a `key`.
pub fn take_new_files(cluster: &Cluster, data: &str, output: &str, key: &str) -> Said {
    let format = if output == "delta" { "delta" } else { "jsonl" };
    let flags = format!("-D mayflow.input.only.new=true -mode append --ensure {output}-{key} -outputformat {format}");
    cluster.run(&format!("streaming {flags} -input {data}/arrivals -output {data}/{output} -mapper cat")).ok()
}

fn run_chains(data: &str) -> Cluster {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    let mut script = cluster.command("sdk-python", &["-c", CHAINS, data]);
    Said::by(script.env("PYTHONPATH", project("sdk/python")).env("MAYFLOW_BINARY", built("mayflow"))).ok();
    cluster
}

/// The JobTracker runs in this process, where it can be told to take a snapshot after each record.
fn stop_after_cutting_a_reduce(cluster: &Cluster, data: &str) {
    let store = Store::new(cluster.storage.clone(), cluster.locate(&cluster.s3("store")));
    let nats = cluster.runtime.block_on(Nats::connect(&cluster.env["MAYFLOW_NATS"], &Default::default())).unwrap();
    let bus = Bus::new(Arc::new(nats), store.layout.root());
    let mut config = Config::new(Queue::Cluster);
    config.host = "coordinator".into();
    config.scheduler.snapshot_interval = 1;
    let mut job_tracker = JobTracker::new(store, bus, Clock::system(), config);
    let leading = cluster.runtime.spawn(async move { job_tracker.run(&CancellationToken::new()).await });

    let settings =
        ["-Dmayflow.input.format=nline", "-Dstream.map.input.ignoreKey=true", "-Dmayflow.reduce.handback=true"];
    let commands = ["-mapper", "cat", "-reducer", "sh -c '[ -z $HOLD ] || sleep 600; cat'", "-numReduceTasks", "1"];
    let paths = ["-input", &cluster.s3("numbers"), "-output", &format!("{data}/unfinished"), "-mode", "overwrite"];
    let submitted = cluster.mayflow(&[&["streaming", "-background"], &settings[..], &commands, &paths].concat()).ok();
    let job = cluster.client.job(submitted.stdout.trim().parse().unwrap()).unwrap();
    let mut lambda = Lambda::start(cluster, 1, |_| {});
    lambda.life = Duration::from_secs(60);
    let _function = lambda.run(cluster, "worker", &[("HOLD", "1")]);
    until("its reduce to be cut", || job.status().unwrap().reduces.total > 1);
    leading.abort();
}
