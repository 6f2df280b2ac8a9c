//! OpenTelemetry, as a small OTLP receiver decodes it.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use axum::{Router, routing::post};
use bytes::Bytes;
use mayflow_tests::{cluster::Cluster, http::Site, process::until, sandbox::Sandbox};
use opentelemetry_proto::tonic::{
    collector::{metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest},
    trace::v1::Span,
};
use prost::Message;

#[derive(Clone, Default)]
pub struct Received {
    pub spans: Vec<Span>,
    pub metrics: BTreeSet<String>,
}

pub fn start_receiver(sandbox: &mut Sandbox) -> Arc<Mutex<Received>> {
    let received = Arc::new(Mutex::new(Received::default()));
    let for_spans = received.clone();
    let for_metrics = received.clone();
    let spans = async move |body: Bytes| {
        let scopes = ExportTraceServiceRequest::decode(body)
            .unwrap()
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        for_spans.lock().unwrap().spans.extend(scopes.flat_map(|scope| scope.spans));
    };
    let metrics = async move |body: Bytes| {
        let scopes = ExportMetricsServiceRequest::decode(body)
            .unwrap()
            .resource_metrics
            .into_iter()
            .flat_map(|resource| resource.scope_metrics);
        for_metrics.lock().unwrap().metrics.extend(scopes.flat_map(|scope| scope.metrics).map(|metric| metric.name));
    };
    let listener = sandbox.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    sandbox.env.insert("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", listener.local_addr().unwrap()));
    sandbox.env.extend([("OTEL_BSP_SCHEDULE_DELAY", "50".into()), ("OTEL_METRIC_EXPORT_INTERVAL", "200".into())]);
    sandbox.runtime.spawn(
        axum::serve(listener, Router::new().route("/v1/traces", post(spans)).route("/v1/metrics", post(metrics)))
            .into_future(),
    );
    received
}

#[test]
fn one_trace_runs_from_the_caller_to_the_commit_across_a_failover() {
    let mut cluster = Cluster::default();
    let received = start_receiver(&mut cluster.sandbox);
    let trace = "11".repeat(16);
    cluster
        .sandbox
        .env
        .extend([("TRACEPARENT", format!("00-{trace}-{}-01", "22".repeat(8))), ("MAYFLOW_LOG_FORMAT", "json".into())]);
    let leader = cluster.leader(&[]);
    let worker = cluster.worker(1, &[]);
    cluster.write(&cluster.s3("in"), "a\n");
    let reducer = format!("sh -c 'until [ -e {} ]; do sleep 0.1; done; cat'", cluster.path("gate").display());
    let id = cluster
        .mayflow(&[
            "streaming",
            "-input",
            &cluster.s3("in"),
            "-output",
            &cluster.s3("out"),
            "-reducer",
            &reducer,
            "-background",
        ])
        .ok()
        .stdout;
    let count = |name: &str| received.lock().unwrap().spans.iter().filter(|span| span.name == name).count();
    until("the maps' spans", || count("attempt") == 2 && count("schedule") == 1);
    // This leader may launch every task, and what it has not exported dies with it.
    let has_metric = |name: &str| received.lock().unwrap().metrics.contains(&format!("mayflow.{name}"));
    until("the maps' delay", || has_metric("scheduling.delay"));
    drop(leader);
    let leader = cluster.leader(&[]);
    cluster.open_gate();
    cluster.run(&format!("job wait {id}")).ok();
    until("the last spans", || count("job") == 1 && count("attempt") >= 3 && count("schedule") == 2);

    let spans = received.lock().unwrap().spans.clone();
    let parent = |span: &Span| {
        spans
            .iter()
            .find(|other| other.span_id == span.parent_span_id)
            .map_or("caller", |parent| &parent.name)
            .to_owned()
    };
    let edges: BTreeSet<_> = spans.iter().map(|span| format!("{} > {}", parent(span), span.name)).collect();
    let activities = ["map", "reduce", "shuffle", "sort", "start", "write"].map(|name| format!("attempt > {name}"));
    let others = ["caller > submit", "submit > attempt", "submit > commit", "submit > job", "submit > schedule"]
        .map(String::from);
    assert_eq!(edges, activities.into_iter().chain(others).collect());
    assert!(
        spans
            .iter()
            .all(|span| span.trace_id == [0x11; 16] && (span.name == "submit") == (span.parent_span_id == [0x22; 8]))
    );

    for name in ["attempts", "backlog", "bytes", "slots", "store.latency", "store.requests"] {
        until(name, || has_metric(name));
    }
    let address = leader.says("listening on ").split('"').next().unwrap().to_owned();
    let scraped = Site(address).get("/metrics");
    assert!(
        scraped.contains("mayflow_attempts_total{kind=\"reduce\",outcome=\"succeeded\"") && !scraped.contains("job_20"),
        "{scraped}"
    );
    let mut logged = worker
        .log()
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
        .collect::<Vec<_>>()
        .into_iter();
    assert!(logged.any(|line| line["job"] == id.trim() && line["trace_id"] == trace && line["attempt"].is_string()));
}

#[test]
fn a_collector_that_never_answers_costs_only_the_telemetry() {
    let mut sandbox = Sandbox::default();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // Far longer than the test waits for anything.
    sandbox.env.extend([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap())),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000".into()),
    ]);
    sandbox.write("in", "a\n");
    let mut job = sandbox.start(&["run", "wordcount", "in", "out"]);
    assert!(job.wait().success() && job.log().contains("some telemetry was not exported"));
    assert_eq!(sandbox.text("out"), "a\t1\n");
}
