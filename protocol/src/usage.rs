//! Counting what a job uses.

use std::{
    ops::{Add, AddAssign},
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};

use crate::{lock, telemetry::metrics};

/// How many latencies a meter keeps between readings.
const LATENCIES_KEPT: usize = 256;

/// A request to S3, as its price list sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum RequestKind {
    Get,
    Head,
    Put,
    Post,
    List,
    Delete,
}

impl RequestKind {
    const ALL: [Self; 6] = [Self::Get, Self::Head, Self::Put, Self::Post, Self::List, Self::Delete];

    /// The name in receipts and metrics.
    pub fn name(self) -> &'static str {
        ["GET", "HEAD", "PUT", "POST", "LIST", "DELETE"][self as usize]
    }
}

/// Compute and requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Memory times time, in MB-milliseconds.
    pub mb_ms: u64,
    requests: [u64; 6],
}

impl Usage {
    /// This many requests of these kinds.
    pub fn of(requests: &[(RequestKind, u64)]) -> Self {
        let mut usage = Self::default();
        requests.iter().for_each(|(kind, count)| usage.requests[*kind as usize] += count);
        usage
    }

    /// The requests of each kind.
    pub fn requests(&self) -> impl Iterator<Item = (RequestKind, u64)> + use<> {
        RequestKind::ALL.into_iter().zip(self.requests)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let requests = std::array::from_fn(|kind| self.requests[kind].saturating_add(other.requests[kind]));
        Self { mb_ms: self.mb_ms.saturating_add(other.mb_ms), requests }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

tokio::task_local! {
    static CURRENT: Meter;
}

/// Counts the requests that some futures make.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Mutex<Reading>>);

/// What a meter has counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    /// The totals.
    pub usage: Usage,
    /// A sample of the requests' times in milliseconds, for a process that exports no metrics to pass on.
    latencies: Vec<(RequestKind, f32)>,
}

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
