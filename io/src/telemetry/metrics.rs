//! The instruments.

use std::sync::OnceLock;

use mayflow_protocol::TaskKind;
use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Gauge, Histogram},
};

use super::SCOPE;

const BUCKETS_SECONDS: [f64; 12] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0];

/// Every label has a fixed set of values.
pub struct Metrics {
    backlog: Gauge<u64>,
    slots: Gauge<u64>,
    attempts: Counter<u64>,
    delay: Histogram<f64>,
    bytes: Counter<u64>,
    requests: Counter<u64>,
    latency: Histogram<f64>,
}

/// The process's instruments. They bind to the provider that is installed at the first call.
pub fn metrics() -> &'static Metrics {
    static METRICS: OnceLock<Metrics> = OnceLock::new();
    METRICS.get_or_init(|| {
        let meter = global::meter(SCOPE);
        let gauge = |name, about| meter.u64_gauge(name).with_description(about).build();
        let counter = |name, about| meter.u64_counter(name).with_description(about).build();
        let seconds = |name, about| {
            let histogram = meter.f64_histogram(name).with_description(about).with_unit("s");
            histogram.with_boundaries(BUCKETS_SECONDS.into()).build()
        };
        Metrics {
            backlog: gauge("mayflow.backlog", "Tasks that are running, or could be"),
            slots: gauge("mayflow.slots", "Slots of the workers that the leader hears"),
            attempts: counter("mayflow.attempts", "Attempts that have ended"),
            delay: seconds("mayflow.scheduling.delay", "How long a task that could run waited for a slot"),
            bytes: counter("mayflow.bytes", "Bytes that successful attempts moved"),
            requests: counter("mayflow.store.requests", "Requests to S3"),
            latency: seconds("mayflow.store.latency", "How long S3 took to start an answer"),
        }
    })
}

#[allow(missing_docs)]
impl Metrics {
    pub fn cluster(&self, backlog: u64, slots: u64, busy_slots: u64) {
        self.backlog.record(backlog, &[]);
        for (state, slots) in [("busy", busy_slots), ("free", slots.saturating_sub(busy_slots))] {
            self.slots.record(slots, &[KeyValue::new("state", state)]);
        }
    }

    pub fn attempt_ended(&self, kind: TaskKind, outcome: &'static str) {
        self.attempts.add(1, &[KeyValue::new("kind", kind.name()), KeyValue::new("outcome", outcome)]);
    }

    pub fn task_waited(&self, milliseconds: u64) {
        self.delay.record(milliseconds as f64 / 1000.0, &[]);
    }

    pub fn moved(&self, stage: &'static str, bytes: u64) {
        self.bytes.add(bytes, &[KeyValue::new("stage", stage)]);
    }

    pub(crate) fn requests(&self, kind: &'static str, count: u64) {
        self.requests.add(count, &[KeyValue::new("kind", kind)]);
    }

    pub(crate) fn request_took(&self, kind: &'static str, milliseconds: f32) {
        self.latency.record(f64::from(milliseconds) / 1000.0, &[KeyValue::new("kind", kind)]);
    }
}
