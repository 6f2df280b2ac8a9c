//! Dry runs, receipts and budgets.

use std::collections::HashMap;
use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use mayflow::ErrorKind;
use mayflow_tests::{cluster::Cluster, probe::Probe, process::until, proxy::Fault, text::random_text};
use serde_json::Value;

fn total(requests: &Value) -> f64 {
    requests.as_object().unwrap().values().map(|count| count.as_f64().unwrap()).sum()
}

/// Runs a command that prints a job's status. Returns how many requests the proxy saw meanwhile, and the receipt.
fn count_requests(cluster: &Cluster, command: &str) -> (f64, Value) {
    let seen = Arc::new(AtomicU32::new(0));
    let shared = seen.clone();
    cluster.proxy.set(move |request| {
        // Until the client looks at the input or the output, there is no job to bill.
        if shared.load(Relaxed) > 0 || request.starts_with("HEAD") {
            shared.fetch_add(1, Relaxed);
        }
        Fault::None
    });
    let receipt = cluster.shell(command).json()["receipt"].take();
    cluster.await_clean_store();
    (seen.load(Relaxed).into(), receipt)
}

#[test]
fn the_receipt_of_a_small_job_has_the_polls_of_a_client_without_nats() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    cluster.write(&cluster.s3("in"), "a\n");
    let input = cluster.s3("in");
    let output = cluster.s3("out");
    let (seen, receipt) = count_requests(
        &cluster,
        &format!("MAYFLOW_NATS= $0 streaming -input {input} -output {output} -mapper 'sleep 6' --json"),
    );
    assert!((total(&receipt["requests"]) / seen - 1.0).abs() <= 0.05, "the proxy saw {seen}: {receipt}");
}

#[test]
fn the_receipt_is_what_a_proxy_sees_and_the_dry_run_foresees_it() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    cluster.write(&cluster.s3("in"), random_text(1, 1000));
    let job = format!(
        "run wordcount -D mapreduce.job.maps=40 --reducers 20 -D mayflow.price.1000.reads=1 --json {} {}",
        cluster.s3("in"),
        cluster.s3("out")
    );
    let plan = cluster.run(&format!("{job} --dry-run")).json();
    assert_eq!([&plan["files"], &plan["maps"], &plan["reduces"]], [1, 40, 20]);
    assert_eq!(cluster.client.jobs(1).unwrap(), []);

    let (seen, receipt) = count_requests(&cluster, &format!("$0 {job}"));
    let billed = total(&receipt["requests"]);
    assert!((billed / seen - 1.0).abs() <= 0.05, "the proxy saw {seen}: {receipt}");
    assert!((total(&plan["estimate"]["requests"]) / seen - 1.0).abs() <= 0.25, "the proxy saw {seen}: {plan}");
    assert!(receipt["usd"].as_f64().unwrap() > 0.8 && receipt["gb_seconds"].as_f64().unwrap() > 0.0, "{receipt}");
}

#[test]
fn the_running_total_survives_a_failover_and_stops_the_job_at_its_budget() {
    let cluster = Cluster::default();
    let leader = cluster.leader(&[]);
    let _worker = cluster.worker(1, &[]);
    // Each map costs at least 1.7 GB x 0.3 s, so the budget pays for under 20 of the 60.
    let job = cluster.job("out", Probe { delay_ms: 300, ..cluster.probe() }, &["line"; 60]);
    let job = cluster.submit(job.set("mayflow.price.gb.second", 1).set("mayflow.budget.usd", 10));
    until("half of the budget", || job.status().unwrap().receipt.usd > 5.0);
    drop(leader);
    let _leader = cluster.leader(&[]);
    let error = job.wait().unwrap_err();
    assert!(error.kind() == ErrorKind::JobKilled && error.to_string().contains("mayflow.budget.usd"), "{error}");
    assert!(
        job.status().unwrap().receipt.usd > 10.0 && cluster.started(&job).len() <= 24,
        "{:?}",
        cluster.started(&job)
    );
}

#[test]
fn large_tasks_upload_large_parts_as_the_dry_run_foresees() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> =
        (1..=70 << 20).map(|at| if at % 10_000 == 0 { b'\n' } else { random.u8(b'!'..=b'~') }).collect();
    cluster.write(&cluster.s3("in"), noise);
    let job =
        format!("run sort -D mapreduce.job.maps=1 --reducers 1 --json {} {}", cluster.s3("in"), cluster.s3("out"));
    let parts = Arc::new(AtomicU32::new(0));
    let seen = parts.clone();
    cluster.proxy.set(move |request| {
        seen.fetch_add(request.contains("partNumber=").into(), Relaxed);
        Fault::None
    });
    let plan = cluster.run(&format!("{job} --dry-run")).json();
    cluster.run(&job).ok();
    assert_eq!(parts.load(Relaxed), 4);
    assert_eq!(plan["estimate"]["requests"]["POST"], 4);
}

#[test]
fn a_shuffle_is_spread_so_that_no_prefix_is_throttled() {
    const REQUESTS_PER_PREFIX: u32 = 50;
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    cluster.write(&cluster.s3("in"), random_text(1, 1000));
    let mut requests = HashMap::<String, u32>::new();
    cluster.proxy.set(move |request| {
        let path = request.split([' ', '?']).nth(1).filter(|path| path.contains("/shuffle/"));
        let Some((prefix, _)) = path.and_then(|path| path.rsplit_once('/')) else { return Fault::None };
        let made = requests.entry(prefix.to_owned()).and_modify(|made| *made += 1).or_insert(1);
        if *made > REQUESTS_PER_PREFIX { Fault::Throttle } else { Fault::None }
    });
    let places = format!("{} {}", cluster.s3("in"), cluster.s3("out"));
    let status = cluster.run(&format!("run wordcount -D mapreduce.job.maps=40 --reducers 10 --json {places}")).json();
    assert_eq!(status["counters"]["Map-Reduce Framework"]["SHUFFLED_MAPS"], 400);
    cluster.await_clean_store();
}
