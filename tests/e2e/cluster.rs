//! Jobs on a coordinator and workers, over NATS and S3.

use mayflow::{ErrorKind, Job, JobState, Priority, Program, WaitingFor};
use mayflow_tests::{
    cluster::{Cluster, attempt_id},
    probe::Probe,
    process::{Signal, is_alive, until},
    text::{counted, random_text, sorted_lines},
};

#[test]
fn a_cluster_writes_the_same_parts_as_the_embedded_one() {
    let cluster = Cluster::default();
    let _servers = (cluster.leader(&[]), cluster.worker(1, &[]), cluster.worker(1, &[]));
    let input = cluster.s3("in");
    let text = random_text(1, 40_000);
    cluster.write(&format!("{input}/a"), text.clone());
    cluster.write(&format!("{input}/b"), "one more\n");
    for job in ["wordcount", "sort", "grep", "example"] {
        let run = |flag: &str, output: String| {
            let args = ["--reducers=3", "-Dmapred.mapper.regex=a.", flag, &input, &output];
            if job == "example" {
                cluster.example("wordcount", &args)
            } else {
                cluster.mayflow(&[&["run", job], &args[..]].concat())
            }
            .ok();
            cluster.parts(&output)
        };
        assert!(run("--local", cluster.s3(&format!("{job}-here"))) == run("--slots=1", cluster.s3(job)), "{job}");
    }
    assert!(
        sorted_lines(&cluster.text(&cluster.s3("example"))) == counted(text.split_whitespace().chain(["one", "more"]))
    );
    assert_eq!(cluster.client.jobs(100).unwrap().len(), 4);
    cluster.await_clean_store();
}

#[test]
fn objects_of_several_parts_are_shuffled_and_committed() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    let mut random = fastrand::Rng::with_seed(1);
    let text: String =
        (0..2000).map(|_| (0..9999).map(|_| random.alphanumeric()).chain(['\n']).collect::<String>()).collect();
    cluster.write(&cluster.s3("in"), text.clone());
    cluster.mayflow(&["run", "sort", "-Dmapred.map.tasks=1", &cluster.s3("in"), &cluster.s3("out")]).ok();
    assert!(cluster.text(&cluster.s3("out")) == sorted_lines(&text));
}

#[test]
fn a_waiting_job_says_what_it_is_waiting_for() {
    let mut cluster = Cluster::default();
    cluster.stop_nats();
    cluster.write(&cluster.s3("in"), "a\n");
    let mut client = cluster.start(&["run", "wordcount", &cluster.s3("in"), &cluster.s3("out")]);
    client.says("NATS is unreachable");
    cluster.restart_nats();
    client.says("waiting for a JobTracker: start");
    let _leader = cluster.leader(&[]);
    client.says("waiting for a worker: start");
    let _full = cluster.worker(1, &["--min-free-mb", "999999999"]);
    client.says("waiting for a worker with free disk space");
    let _worker = cluster.worker(1, &[]);
    assert!(client.wait().success());
}

#[test]
fn a_client_needs_only_the_store_and_need_not_stay() {
    let cluster = Cluster::default();
    cluster.write(&cluster.s3("in"), "a\n");
    let id = cluster
        .shell(&format!("env -u MAYFLOW_NATS $0 run wordcount --detach {} {}", cluster.s3("in"), cluster.s3("out")))
        .ok()
        .stdout;
    assert_eq!(cluster.mayflow(&["job", "status", id.trim(), "--json"]).json()["state"], "PREP");
    let _servers = cluster.serve(1);
    cluster.shell(&format!("env -u MAYFLOW_NATS $0 job wait {id}")).ok();
    assert_eq!(cluster.text(&cluster.s3("out")), "a\t1\n");
}

#[test]
fn jobs_are_steered_with_no_jobtracker_and_run_by_priority_then_age() {
    let cluster = Cluster::default();
    let submit =
        |name, priority| cluster.submit(cluster.job(name, cluster.probe(), &["line"]).reducers(0).priority(priority));
    let [low, first, doomed, second, raised] = [
        ("a", Priority::Low),
        ("b", Priority::Normal),
        ("c", Priority::High),
        ("d", Priority::Normal),
        ("e", Priority::Low),
    ]
    .map(|(name, priority)| submit(name, priority));
    assert!(cluster.mayflow(&["job", "kill", &doomed.id().to_string()]).ok().stdout.starts_with("Killed"));
    for priority in ["VERY_LOW", "very_high"] {
        cluster.mayflow(&["job", "set-priority", &raised.id().to_string(), priority]).ok();
    }
    assert_eq!(raised.status().unwrap().priority, Priority::VeryHigh);

    let _leader = cluster.leader(&[]);
    let expected = [raised, first, second, low];
    until("every job to be queued", || {
        expected.iter().all(|job| job.status().unwrap().waiting_for == Some(WaitingFor::Worker))
    });
    let _worker = cluster.worker(1, &[]);
    let started = expected.map(|job| {
        job.wait().unwrap();
        cluster.path("notes").join(attempt_id(&job, "m_000000_0")).metadata().unwrap().modified().unwrap()
    });
    assert!(started.is_sorted(), "{started:?}");
    assert_eq!((doomed.status().unwrap().state, cluster.started(&doomed).len()), (JobState::Killed, 0));
}

#[test]
fn a_child_is_reused_and_each_attempt_keeps_its_own_logs() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    let job = cluster.submit(cluster.job("out", cluster.probe(), &["talk", "quiet", "talk"]));
    job.wait().unwrap();
    let child = cluster.await_attempt(&job, "m_000000_0");
    assert_eq!(cluster.await_attempt(&job, "r_000000_0"), child);
    let logs = |map| {
        let attempt = attempt_id(&job, &format!("m_00000{map}_0"));
        format!("==> {attempt} stderr <==\nerr of {attempt}, NATS None\n==> {attempt} stdout <==\nout of {attempt}\n")
    };
    assert_eq!(cluster.mayflow(&["job", "logs", &job.id().to_string()]).ok().stdout, logs(0) + &logs(2));
    until("the child to end with its job", || !is_alive(child[0]));
}

#[test]
fn killing_a_job_ends_its_process_group_and_its_uploads() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    let job = cluster
        .submit(cluster.job("out", Probe { grandchild: true, ..cluster.probe() }, &["done", "wait"]).reducers(0));
    let processes = cluster.await_attempt(&job, "m_000001_0");
    assert_eq!((cluster.open_uploads(&cluster.s3("out/part-m-00000")), cluster.list(&cluster.s3("out")).len()), (1, 0));
    cluster.mayflow(&["job", "kill", &job.id().to_string()]).ok();
    cluster.mayflow(&["job", "wait", &job.id().to_string()]).fails_with(&["was killed"]);
    until("the processes to end", || !processes.iter().any(|id| is_alive(*id)));
    assert_eq!((cluster.open_uploads(&cluster.s3("out/part-m-00000")), cluster.list(&cluster.s3("out")).len()), (0, 0));
    cluster.await_clean_store();
}

#[test]
fn a_wrong_program_fails_at_once_with_advice() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    let job = cluster.job("out", Probe::default(), &["line"]);
    cluster.write("script", "#!/bin/sh\n");
    cluster.write("for-macos", *b"\xcf\xfa\xed\xfe\x0c\0\0\x01");
    let refusal = |job: Job| cluster.client.submit(job).unwrap_err().to_string();
    assert!(refusal(Job::new(Probe::default()).input("in").output("out")).contains("Job::program"));
    assert!(refusal(job.clone().program(Program::Path(cluster.path("script")))).contains("not an executable"));
    for (program, advice) in [
        (Program::Path(cluster.path("for-macos")), "built for macos on aarch64, but the worker is linux"),
        (Program::Path("/bin/true".into()), "must begin by calling `mayflow::main`"),
        (Program::BuiltIn, "no job named \"probe\""),
    ] {
        let running = cluster.submit(job.clone().program(program));
        let error = running.wait().unwrap_err();
        assert!(error.kind() == ErrorKind::JobFailed && error.to_string().contains(advice), "{error}");
        assert_eq!(running.counters().unwrap().get("Job Counters", "TOTAL_LAUNCHED_MAPS"), 1);
    }
}

#[test]
fn an_input_that_changes_after_submission_fails_the_job_by_name() {
    let cluster = Cluster::default();
    let [changed, deleted] = ["a", "b"].map(|name| cluster.submit(cluster.job(name, Probe::default(), &["old"])));
    cluster.write(&cluster.s3("a-input/0000"), "new");
    cluster.mayflow(&["fs", "rm", &cluster.s3("b-input/0000")]).ok();
    let _servers = cluster.serve(1);
    for job in [changed, deleted] {
        let error = job.wait().unwrap_err().to_string();
        assert!(error.contains("-input/0000 changed or vanished"), "{error}");
    }
}

#[test]
fn ctrl_c_only_stops_following_a_job_on_a_cluster() {
    let cluster = Cluster::default();
    cluster.write(&cluster.s3("in"), "a\n");
    let mut client = cluster.start(&["run", "wordcount", &cluster.s3("in"), &cluster.s3("out")]);
    let id = client.says("Running job: ");
    client.says("map 0%");
    client.signal(Signal::INT);
    assert_eq!(client.wait().code(), Some(130));
    let _servers = cluster.serve(1);
    cluster.run(&format!("job wait {id}")).ok();
}
