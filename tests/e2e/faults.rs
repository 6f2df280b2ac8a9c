//! Tasks that hang, crash and straggle, and a store that throttles and loses data.

use mayflow::WaitingFor;
use mayflow_tests::{
    cluster::{Cluster, attempt_id},
    probe::Probe,
    process::until,
    proxy::Fault,
    text::{assert_says, counted, sorted_lines},
};

fn job_counters<const N: usize>(job: &mayflow::blocking::RunningJob, names: [&str; N]) -> [i64; N] {
    let counters = job.wait().unwrap().counters;
    names.map(|name| counters.get("Job Counters", name))
}

#[test]
fn a_task_with_no_progress_times_out_and_one_that_reports_does_not() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    // Fetching the program counts against the timeout, and takes seconds on a busy machine.
    cluster.submit(cluster.job("first", cluster.probe(), &["quick"])).wait().unwrap();
    let submit = |name, probe| cluster.submit(cluster.job(name, probe, &["wait"]).set("mapreduce.task.timeout", 8000));
    let reporting = submit("a", cluster.probe());
    cluster.await_attempt(&reporting, "m_000000_0");
    let hung = submit("b", Probe { silent: true, first_attempt_waits: true, ..cluster.probe() });
    assert_eq!(job_counters(&hung, ["NUM_FAILED_MAPS"]), [1]);
    assert!(hung.status().unwrap().failures[0].diagnostic.contains("no progress for 8000 ms"));
    cluster.open_gate();
    assert_eq!(job_counters(&reporting, ["TOTAL_LAUNCHED_MAPS"]), [1]);
}

#[test]
fn a_straggler_is_overtaken_on_another_worker() {
    let cluster = Cluster::default();
    let _servers = (cluster.leader(&[]), cluster.worker(1, &[]), cluster.worker(1, &[]));
    let job = cluster.job("out", Probe { first_attempt_waits: true, ..cluster.probe() }, &["quick", "wait"]);
    let job = cluster.submit(job.set("mapreduce.map.speculative", true).reducers(0));
    assert_eq!(job_counters(&job, ["TOTAL_LAUNCHED_MAPS", "NUM_KILLED_MAPS", "NUM_FAILED_MAPS"]), [3, 1, 0]);
    assert_eq!(cluster.text(&cluster.s3("out")), "quick\t1\nwait\t1\n");
}

#[test]
fn kill_task_and_fail_task_are_counted_apart() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    let probe = Probe { map_gate: None, reduce_gate: Some(cluster.path("gate")), ..cluster.probe() };
    let job = cluster.submit(cluster.job("out", probe, &["a\nwait\nz"]));
    for (number, verb) in [(0, "kill-task"), (1, "fail-task")] {
        cluster.await_attempt(&job, &format!("r_000000_{number}"));
        cluster.mayflow(&["job", verb, &attempt_id(&job, &format!("r_000000_{number}"))]).ok();
    }
    cluster.await_attempt(&job, "r_000000_2");
    cluster.open_gate();
    assert_eq!(job_counters(&job, ["NUM_KILLED_REDUCES", "NUM_FAILED_REDUCES"]), [1, 1]);
    assert_eq!(cluster.text(&cluster.s3("out")), "a\t1\nwait\t1\nz\t1\n");
}

#[test]
fn a_crashed_child_is_described_in_plain_words() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    for (line, words) in [("sigkill", ["SIGKILL", "out of memory"]), ("abort", ["SIGABRT", "about to abort"])] {
        let error = cluster
            .submit(cluster.job(line, Probe::default(), &["fine", line]).reducers(0))
            .wait()
            .unwrap_err()
            .to_string();
        assert_says(&error, &["failed 4 times", words[0], words[1]]);
        assert!(cluster.list(&cluster.s3(line)).is_empty());
    }
}

#[test]
fn a_share_of_maps_may_be_allowed_to_fail() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    let job = cluster.job("out", Probe::default(), &["a", "lost\npanic", "b", "c"]).set("mapreduce.map.maxattempts", 1);
    assert!(cluster.submit(job.clone().set("mapreduce.map.failures.maxpercent", 24)).wait().is_err());
    let counters = cluster.submit(job.set("mapreduce.map.failures.maxpercent", 25)).wait().unwrap().counters;
    assert_eq!((cluster.text(&cluster.s3("out")).as_str(), counters.get("Probe", "LINES")), ("a\t1\nb\t1\nc\t1\n", 3));
}

#[test]
fn throttling_charges_no_attempt() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    cluster.proxy.set(|request| {
        if request.starts_with("GET") && request.contains("/programs/") { Fault::Throttle } else { Fault::None }
    });
    let job = cluster.submit(
        cluster
            .job("out", Probe::default(), &["a"])
            .set("mapreduce.map.maxattempts", 1)
            .set("mayflow.task.maxkills", 1),
    );
    assert!(
        job.progress()
            .map(Result::unwrap)
            .any(|status| status.failures.len() >= 2 && status.waiting_for == Some(WaitingFor::Store))
    );
    let mut random = fastrand::Rng::with_seed(1);
    cluster.proxy.set(move |_| if random.u32(..3) == 0 { Fault::Throttle } else { Fault::None });
    assert_eq!(job_counters(&job, ["NUM_FAILED_MAPS", "NUM_FAILED_REDUCES"]), [0, 0]);
}

#[test]
fn a_lost_or_damaged_shuffle_object_is_rebuilt_under_a_nondeterministic_mapper() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    let files = [0, 1].map(|map| (0..300).map(|line| format!("wait {map} {line}\n")).collect::<String>());
    for damage in ["deleted", "overwritten", "truncated"] {
        let gate = format!("{damage}-gate");
        let probe = Probe {
            scatter: true,
            map_gate: None,
            reduce_gate: Some(cluster.path(&gate)),
            ungated_tasks: 1,
            ..cluster.probe()
        };
        let job = cluster.submit(cluster.job(damage, probe, &files).reducers(4));
        // The first reduce has finished with the old output by now.
        cluster.await_attempt(&job, "r_000001_0");
        let object = cluster.s3(&format!("store/scratch/{}/shuffle/00/{}", job.id(), attempt_id(&job, "m_000000_0")));
        let content = cluster.read(&object);
        match damage {
            "deleted" => drop(cluster.mayflow(&["fs", "rm", &object]).ok()),
            "overwritten" => {
                cluster.write(&object, [vec![7; content.len() - 80], content[content.len() - 80..].to_vec()].concat())
            }
            _ => cluster.write(&object, &content[..10]),
        }
        cluster.write(&gate, "");
        assert_eq!(job.wait().unwrap().counters.get("Probe", "LINES"), 600);
        assert_eq!(sorted_lines(&cluster.text(&cluster.s3(damage))), counted(files.concat().lines()));
        assert!(
            ["m_000000_1", "r_000000_1"].iter().all(|attempt| cluster.started(&job).contains(&attempt.to_string()))
        );
        until("the first round's upload to be aborted", || {
            cluster.open_uploads(&cluster.s3(&format!("{damage}/part-r-00000"))) == 0
        });
    }
}
