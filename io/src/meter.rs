//! Counting the requests that a job makes.

use std::sync::{Arc, Mutex};

use mayflow_protocol::{
    lock,
    usage::{Reading, RequestKind, Usage},
};

use crate::telemetry::metrics;

/// How many latencies a meter keeps between readings.
const LATENCIES_KEPT: usize = 256;

tokio::task_local! {
    static CURRENT: Meter;
}

/// Counts the requests that some futures make.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Mutex<Reading>>);

impl Meter {
    /// Runs `future`, counting its requests here and in no outer meter.
    pub fn measure<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), future)
    }

    /// The meter that the calling future runs under.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// The totals so far.
    pub fn usage(&self) -> Usage {
        lock(&self.0).usage
    }

    /// Empties the meter.
    pub fn take(&self) -> Reading {
        std::mem::take(&mut lock(&self.0))
    }

    /// Adds what another meter of this process counted.
    pub fn add(&self, usage: Usage) {
        lock(&self.0).usage += usage;
    }

    /// Adds what a child process counted, to this process's metrics too.
    pub fn add_reading(&self, reading: &Reading) {
        self.add(reading.usage);
        reading.usage.requests().for_each(|(kind, count)| metrics().requests(kind.name(), count));
        reading.latencies.iter().for_each(|(kind, ms)| metrics().request_took(kind.name(), *ms));
    }

    pub(crate) fn sent(&self, kind: RequestKind) {
        self.add(Usage::of(&[(kind, 1)]));
        metrics().requests(kind.name(), 1);
    }

    pub(crate) fn answered(&self, kind: RequestKind, milliseconds: f32) {
        let latencies = &mut lock(&self.0).latencies;
        if latencies.len() < LATENCIES_KEPT {
            latencies.push((kind, milliseconds));
        }
        metrics().request_took(kind.name(), milliseconds);
    }
}
