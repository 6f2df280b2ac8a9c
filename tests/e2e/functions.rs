//! The two functions, against a stand-in for Lambda. `localstack/lambda-demo` runs them from the real template.

use std::{sync::mpsc, time::Duration};

use mayflow_tests::{cluster::Cluster, lambda::Lambda, probe::Probe, process::until, text::assert_says};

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
fn a_map_hands_back_the_rest_of_its_split_before_its_function_ends() {
    let cluster = Cluster::default();
    let _leader = cluster.leader(&[]);
    let lines: Vec<_> = (0..2000).map(|number| format!("slow {number:04}")).collect();
    let job = cluster.submit(cluster.job("out", cluster.probe(), &[lines.join("\n")]));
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
