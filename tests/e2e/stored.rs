//! What is in the store: old formats, damage and retirement.

use std::{path::Path, sync::Arc, time::Duration};

use mayflow::{JobState, JobStatus};
use mayflow_coordinator::{Config, JobTracker};
use mayflow_io::{
    Clock,
    bus::{Bus, InProcess},
    store::Store,
};
use mayflow_protocol::Queue;
use mayflow_tests::{
    cluster::Cluster,
    fixture,
    probe::Probe,
    process::until,
    sandbox::{BUCKET, project},
    text::{assert_says, sorted_lines},
};
use tokio_util::sync::CancellationToken;

#[test]
fn a_damaged_log_stops_only_its_own_job() {
    let cluster = Cluster::default();
    let submit = |name| cluster.submit(cluster.job(name, Probe::default(), &["a"]));
    let [damaged, gapped, sound] = ["a", "b", "c"].map(submit);
    let cases = [
        (damaged, 0, r#"{"version":1,"crc32":1,"body":{}}"#, "0000000000.json: it is damaged"),
        (gapped, 1, "", "0000000000.json is missing"),
    ];
    for (job, sequence, content, _) in &cases {
        cluster.write(&cluster.s3(&format!("store/jobs/{}/log/{sequence:010}.json", job.id())), *content);
    }
    let _servers = cluster.serve(1);
    for (job, .., words) in cases {
        let error = job.wait().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    sound.wait().unwrap();
    cluster.await_clean_store();
}

#[test]
fn a_damaged_snapshot_costs_only_a_longer_replay() {
    let cluster = Cluster::default();
    let leader = cluster.leader(&[]);
    let _worker = cluster.worker(1, &[]);
    let job = cluster.submit(cluster.job("out", cluster.probe(), &["a", "wait"]));
    until("the first map to be logged", || job.status().unwrap().maps.done == 1);
    drop(leader);
    cluster.write(&cluster.s3(&format!("store/jobs/{}/snapshots/0000000001.json", job.id())), "{");
    let leader = cluster.leader(&[]);
    leader.says("replaying the whole log");
    cluster.open_gate();
    job.wait().unwrap();
    assert_eq!(cluster.text(&cluster.s3("out")), "a\t1\nwait\t1\n");
    assert_eq!(cluster.started(&job).iter().filter(|attempt| attempt.starts_with("m_000000")).count(), 1);
}

/// `tests/fixtures/v1` is a store of format 1, as `tests/fixtures/make` describes it.
#[test]
fn a_store_of_format_1_opens_and_its_job_finishes() {
    let cluster = Cluster::default();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/v1");
    // The specs name this output, so the test owns that prefix and not a random one.
    let output = format!("s3://{BUCKET}/fixture-v1/unfinished");
    cluster.mayflow(&["fs", "rm", "-rf", &output]).ok();
    cluster.mayflow(&["fs", "put", fixture.to_str().unwrap(), &cluster.s3("store")]).ok();
    let jobs = cluster.client.jobs(10).unwrap();
    assert_eq!(
        (jobs[0].state.to_string(), jobs[0].counters.get("Map-Reduce Framework", "MAP_OUTPUT_RECORDS")),
        ("SUCCEEDED".into(), 6)
    );
    let steps = cluster.client.pipeline(jobs[1].pipeline.as_ref().unwrap()).unwrap().wait().unwrap();
    assert_eq!(steps, jobs[1..3]);
    assert!(cluster.run(&format!("job history {}", jobs[0].id)).ok().stdout.contains("all of its 4 records"));
    let _servers = (cluster.leader(&["--retire-after", "100years"]), cluster.worker(1, &[]));
    let counters = cluster.client.job(jobs[3].id).unwrap().wait().unwrap().counters;
    // The input is not here, so this output can only have come from the stored log and the cache.
    assert_eq!(cluster.text(&output).split_whitespace().collect::<String>(), "2be1not1or2to");
    assert_eq!(counters.get("Map-Reduce Framework", "MAP_OUTPUT_RECORDS"), 6);
}

/// The archive is a store that release 1 wrote, as `tests/fixtures/make-snapshot` describes it.
#[test]
fn a_snapshot_of_format_1_opens_and_its_job_finishes() {
    let cluster = Cluster::default();
    let output = format!("s3://{BUCKET}/fixture-v1-snapshot/out");
    cluster.mayflow(&["fs", "rm", "-rf", &output]).ok();
    let archive = project("tests/fixtures/v1-snapshot.tar.gz");
    // Without the start of the log, only the snapshot can say what the maps did.
    cluster.shell(&format!("tar -xzf '{}' && rm store/jobs/*/log/00000000[0-4]?.json", archive.display())).ok();
    cluster.mayflow(&["fs", "put", "store", &cluster.s3("store")]).ok();
    let _servers = (cluster.leader(&["--retire-after", "100years"]), cluster.worker(1, &[]));
    let status = cluster.client.job(cluster.client.jobs(1).unwrap()[0].id).unwrap().wait().unwrap();
    assert_eq!(cluster.text(&output), "100\t\n150\t\n50\t\n");
    assert_eq!(status.counters.get("Map-Reduce Framework", "MAP_INPUT_RECORDS"), 150);
}

/// Runs the unfinished job of a fixture that `mayflow-lab fixture` wrote, from its log and then from its snapshot.
fn finish_from_log_and_from_snapshot(format: u32, check: impl Fn(&Cluster, &[JobStatus])) {
    let archive = project(&format!("tests/fixtures/v{format}.tar.gz"));
    let data = fixture::data(format);
    let numbers: String = (1..=fixture::NUMBERS).map(|number| format!("{number}\t\n")).collect();
    for left_out in ["store/jobs/*/snapshots", "$(dirname store/jobs/*/snapshots)/log/0000000001.json"] {
        let cluster = Cluster::default();
        cluster.mayflow(&["fs", "rm", "-rf", &data]).ok();
        cluster.shell(&format!("tar -xzf '{}' && rm -r {left_out}", archive.display())).ok();
        cluster.mayflow(&["fs", "put", "store", &cluster.s3("store")]).ok();
        if cluster.path("data").exists() {
            cluster.mayflow(&["fs", "put", "data", &data]).ok();
        }
        let jobs = cluster.client.jobs(10).unwrap();
        let unfinished = jobs.iter().find(|job| job.state == JobState::Running).unwrap();

        let _servers = (cluster.leader(&["--retire-after", "100years"]), cluster.worker(2, &[]));
        let status = cluster.client.job(unfinished.id).unwrap().wait().unwrap();
        assert_eq!(status.reduces.total, 8);
        assert_eq!(sorted_lines(&cluster.text(&format!("{data}/unfinished"))), sorted_lines(&numbers));
        check(&cluster, &jobs);
    }
}

fn states_of(jobs: &[JobStatus]) -> Vec<String> {
    jobs.iter().map(|job| job.state.to_string()).collect()
}

#[test]
fn a_store_of_format_2_opens_and_its_job_finishes() {
    finish_from_log_and_from_snapshot(2, |cluster, jobs| {
        assert_eq!(states_of(jobs), ["SUCCEEDED", "SUCCEEDED", "KILLED", "RUNNING"]);
        assert_says(&cluster.run(&format!("job history {}", jobs[2].id)).ok().stdout, &["commit was refused"]);
    });
}

#[test]
fn a_store_of_format_3_opens_and_its_outputs_know_their_keys_and_their_files() {
    finish_from_log_and_from_snapshot(3, |cluster, jobs| {
        assert_eq!(states_of(jobs), ["SUCCEEDED", "SUCCEEDED", "RUNNING"]);
        let data = fixture::data(3);
        let take = |output: &str, format: &str, key: &str| {
            let said = fixture::take_new_files(cluster, &data, output, key);
            let copy = cluster.s3(&format!("{output}-{key}"));
            cluster
                .run(&format!("streaming -inputformat {format} -input {data}/{output} -mapper cat -output {copy}"))
                .ok();
            (said.stderr.contains("has the same key"), cluster.text(&copy).lines().count())
        };
        let take_both = |key| [take("folder", "jsonl", key), take("delta", "delta", key)];
        assert_eq!(take_both("first"), [(true, 4); 2]);
        cluster.write(&format!("{data}/arrivals/second"), "5\n");
        assert_eq!(take_both("second"), [(false, 5); 2]);
    });
}

#[test]
fn the_chains_of_format_3_open() {
    let cluster = Cluster::default();
    cluster.shell(&format!("tar -xzf '{}'", project("tests/fixtures/v3.tar.gz").display())).ok();
    cluster.mayflow(&["fs", "put", "chains", &cluster.s3("store")]).ok();
    let jobs = cluster.client.jobs(10).unwrap();
    assert_eq!(states_of(&jobs), ["SUCCEEDED", "RUNNING"]);
    let [ended, held] = [0, 1].map(|place| cluster.run(&format!("job history {}", jobs[place].id)).ok().stdout);
    assert_says(&ended, &["shuffle for reduce_by_key", "It read 4 rows and wrote 2 rows"]);
    assert_says(&held, &["Stage 2", "It read 2 rows and wrote 2 rows"]);
    let _leader = cluster.leader(&["--retire-after", "100years"]);
    let job = cluster.client.job(jobs[1].id).unwrap();
    job.kill().unwrap();
    job.wait().unwrap_err();
    assert_eq!(job.status().unwrap().stages[0].state.to_string(), "SUCCEEDED");
}

#[test]
fn retirement_keeps_the_summary_and_removes_the_rest() {
    let cluster = Cluster::default();
    let servers = cluster.serve(1);
    let job = cluster.submit(cluster.job("out", Probe::default(), &["talk"]).idempotency_key("key"));
    let status = job.wait().unwrap();
    until("the job to leave the queue", || cluster.list(&cluster.s3("store/live")).is_empty());
    drop(servers);
    cluster.write(&cluster.s3(&format!("store/scratch/{}/shuffle/written-late", job.id())), "");

    let kept_after = |days: u64| {
        let store = Store::new(cluster.storage.clone(), cluster.locate(&cluster.s3("store")));
        let bus = Bus::new(Arc::new(InProcess::default()), store.layout.root());
        let drain = CancellationToken::new();
        let clock = Clock::starting_at(Clock::system().now_ms() + Duration::from_hours(24 * days).as_millis() as u64);
        drain.cancel();
        cluster.runtime.block_on(JobTracker::new(store, bus, clock, Config::new(Queue::Cluster)).run(&drain));
        let mut folders: Vec<_> = cluster
            .list(&cluster.s3("store"))
            .iter()
            .filter_map(|name| Some(name.split_once('/')?.0.to_owned()))
            .collect();
        folders.dedup();
        folders
    };
    assert_eq!(kept_after(6), ["epochs", "history", "jobs", "keys", "programs", "specs"]);
    assert_eq!(kept_after(8), ["epochs", "history"]);
    assert_eq!(cluster.client.job(job.id()).unwrap().wait().unwrap(), status);
    assert_eq!(cluster.text(&cluster.s3("out")), "talk\t1\n");
}
