//! The two functions, against a stand-in for Lambda. `localstack/lambda-demo` runs them from the real template.

use std::{sync::mpsc, time::Duration};

use mayflow_tests::{
    cluster::Cluster,
    lambda::{FAILURE, Lambda},
    probe::Probe,
    process::{Said, until},
    text::assert_says,
};

use crate::{isolation::await_cause, telemetry::start_receiver};

const PATIENCE: Duration = Duration::from_secs(120);

#[test]
fn telemetry_is_exported_before_a_function_is_frozen() {
    let mut cluster = Cluster::default();
    let received = start_receiver(&mut cluster.sandbox);
    // So that only a flush exports anything.
    let never = [("OTEL_BSP_SCHEDULE_DELAY", "3600000"), ("OTEL_METRIC_EXPORT_INTERVAL", "3600000")];
    let job = cluster.submit(cluster.job("out", Probe::default(), &["a"]).reducers(0));
    let functions = [("jobtracker", "job", "mayflow.attempts"), ("worker", "attempt", "mayflow.store.requests")];
    let running = functions.map(|(role, ..)| {
        let (sender, frozen) = mpsc::channel();
        let received = received.clone();
        let lambda = Lambda::start(&cluster, 1000, move |answer| {
            sender.send((answer.to_owned(), received.lock().unwrap().clone())).unwrap();
        });
        let process = lambda.run(&cluster, role, &never);
        if role == "jobtracker" {
            // A worker that hears of no task leaves within seconds.
            process.says("adopted");
        }
        (lambda, process, frozen)
    });
    job.wait().unwrap();
    for ((role, span, metric), (_, _, frozen)) in functions.iter().zip(&running) {
        let (answer, exported) = frozen.recv_timeout(PATIENCE).unwrap();
        assert_eq!(answer, "response");
        assert!(exported.spans.iter().any(|exported| exported.name == *span), "the {role} kept its spans");
        assert!(exported.metrics.contains(*metric), "the {role} kept its metrics");
    }
}

#[test]
fn workers_leave_room_for_the_jobtracker_in_a_new_account() {
    let cluster = Cluster::default();
    let job = cluster.submit(cluster.job("out", Probe::default(), &["a"; 20]));
    let lambda = Lambda::start(&cluster, 10, |_| {});
    let _job_tracker = lambda.run(&cluster, "jobtracker", &[("MAYFLOW_WORKER_FUNCTION", "worker")]);
    until("the job to wait for them", || job.status().unwrap().waiting_for == Some(mayflow::WaitingFor::Function));
    until("the invokes", || lambda.invoked().len() >= 7);
    assert_eq!(lambda.invoked(), ["worker"; 7]);
    until("it to be told why none reports", || job.status().unwrap().diagnostic.is_some_and(|it| it.contains(FAILURE)));
}

#[test]
fn a_job_is_told_why_a_jobtracker_that_is_a_function_does_not_take_it() {
    let mut cluster = Cluster::default();
    let (sender, answers) = mpsc::channel();
    let lambda = Lambda::start(&cluster, 1000, move |answer| sender.send(answer.to_owned()).unwrap());
    cluster.stop_nats();
    let _job_tracker = lambda.run(&cluster, "jobtracker", &[]);
    assert_eq!(answers.recv_timeout(PATIENCE).unwrap(), "response");
    let job = cluster.submit(cluster.job("out", Probe::default(), &["a"]));
    let is_told = |words| job.status().unwrap().diagnostic.is_some_and(|cause| cause.contains(words));
    until("the function's log to be named", || is_told("/aws/lambda/jobtracker"));
    lambda.repeat(1);
    until("the cause", || is_told("the JobTracker cannot reach NATS"));
    assert!(!cluster.run("doctor").stdout.contains("mayflow coordinator"));
}

#[test]
fn a_jobtracker_does_not_stay_for_a_job_that_it_is_denied() {
    let cluster = Cluster::default();
    let job = cluster.submit(cluster.job("out", Probe::default(), &["a"]));
    cluster.proxy.deny(&[&["/specs/"]]);
    let (sender, answers) = mpsc::channel();
    let lambda = Lambda::start(&cluster, 1000, move |answer| sender.send(answer.to_owned()).unwrap());
    let _job_tracker = lambda.run(&cluster, "jobtracker", &[]);
    assert_eq!(answers.recv_timeout(PATIENCE).unwrap(), "response");
    assert_says(&await_cause(&job).diagnostic.unwrap(), &["AccessDenied"]);
    assert!(lambda.invoked().is_empty());
}

#[test]
fn a_map_that_may_be_cut_hands_back_the_rest_of_its_split_before_its_function_ends() {
    let cluster = Cluster::default();
    let _leader = cluster.leader(&[]);
    let lines: Vec<_> = (0..2000).map(|number| format!("slow {number:04}")).collect();
    let job =
        cluster.submit(cluster.job("out", cluster.probe(), &[lines.join("\n")]).set("mayflow.map.handback", true));
    let (sender, answers) = mpsc::channel();
    let mut lambda = Lambda::start(&cluster, 1000, move |answer| sender.send(answer.to_owned()).unwrap());
    lambda.life = Duration::from_secs(40);
    let _function = lambda.run(&cluster, "worker", &[]);
    assert_eq!(answers.recv_timeout(PATIENCE).unwrap(), "response");

    cluster.open_gate();
    let _container = cluster.worker(1, &[]);
    let status = job.wait().unwrap();
    assert_eq!(status.maps.total, 2, "{status:?}");
    assert_eq!(status.counters.get("Probe", "LINES"), 2000);
    assert_eq!(cluster.text(&cluster.s3("out")), lines.join("\t1\n") + "\t1\n");
}

/// Runs a Streaming job on one function after another, each of which lives for `seconds`.
fn on_short_functions(cluster: &Cluster, seconds: u64, flags: &str) -> Said {
    let _leader = cluster.leader(&[]);
    let mut lambda = Lambda::start(cluster, 1000, |_| {});
    lambda.life = Duration::from_secs(seconds);
    let _function = lambda.run(cluster, "worker", &[]);
    lambda.repeat(30);
    cluster.run(&format!("streaming -input {} -output {} {flags}", cluster.s3("in"), cluster.s3("out")))
}

#[test]
fn commands_that_keep_state_are_not_cut_when_their_function_ends() {
    let cluster = Cluster::default();
    let rows: String = (0..4000).map(|row| format!("row {row:04} {:40}\n", "")).collect();
    (0..8).for_each(|file| cluster.write(&cluster.s3(&format!("in/{file}")), format!("header\n{rows}")));
    cluster.write("skip.awk", r#"NR % 1000 == 500 { system("sleep 0.25") } NR > 1 { print $2 }"#);
    let flags = "-files skip.awk -mapper 'awk -f skip.awk' -reducer 'wc -l' --json";
    let status = on_short_functions(&cluster, 10, flags).json();
    assert_eq!((cluster.text(&cluster.s3("out")).trim(), &status["maps"]["total"]), ("32000", &8.into()));
}

#[test]
fn a_command_that_outlasts_a_whole_function_fails_with_advice() {
    let cluster = Cluster::default();
    cluster.write(&cluster.s3("in"), "line\n");
    on_short_functions(&cluster, 5, "-mapper 'sleep 60'").fails_with(&["split.maxsize", "mayflow.map.handback=true"]);
}
