//! What a job uses, and what that costs.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{Add, AddAssign},
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};

use crate::{
    lock,
    settings::{self, Settings},
    telemetry,
};

/// The memory at which Lambda gives one core. A slot that is not on Lambda is priced as this much.
pub const MB_PER_CORE: u32 = 1769;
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

    /// The cost at the prices in `settings`. S3 charges nothing to delete.
    pub fn usd(&self, settings: &Settings) -> f64 {
        let price = |setting| settings.decimal(setting).unwrap_or_default();
        let [get, head, put, post, list, _] = self.requests.map(|count| count as f64 / 1000.0);
        self.gb_seconds() * price(&settings::PRICE_GB_SECOND)
            + (get + head) * price(&settings::PRICE_READS)
            + (put + post + list) * price(&settings::PRICE_WRITES)
    }

    /// The same, for people.
    pub fn receipt(&self, settings: &Settings) -> Receipt {
        let requests = self.requests().map(|(kind, count)| (kind.name().to_owned(), count)).collect();
        Receipt { gb_seconds: self.gb_seconds(), requests, usd: self.usd(settings) }
    }

    fn gb_seconds(&self) -> f64 {
        self.mb_ms as f64 / 1024.0 / 1000.0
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

/// What a job has used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Receipt {
    /// The memory of each attempt's slot, times how long it ran.
    pub gb_seconds: f64,
    /// Requests to S3, by kind: `GET`, `HEAD`, `PUT`, `POST`, `LIST` and `DELETE`.
    pub requests: BTreeMap<String, u64>,
    /// Their cost at the job's prices, in US dollars.
    pub usd: f64,
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = self.requests.iter().filter(|(_, count)| **count > 0);
        let kinds: Vec<_> = used.map(|(kind, count)| format!("{count} {kind}")).collect();
        let requests = if kinds.is_empty() { "no S3 requests".to_owned() } else { kinds.join(", ") };
        write!(f, "${:.6} for {:.2} GB-seconds and {requests}", self.usd, self.gb_seconds)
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
    pub fn add_childs(&self, reading: &Reading) {
        self.add(reading.usage);
        reading.usage.requests().for_each(|(kind, count)| telemetry::metrics().requests(kind, count));
        reading.latencies.iter().for_each(|(kind, ms)| telemetry::metrics().request_took(*kind, *ms));
    }

    pub(crate) fn sent(&self, kind: RequestKind) {
        self.add(Usage::of(&[(kind, 1)]));
        telemetry::metrics().requests(kind, 1);
    }

    pub(crate) fn answered(&self, kind: RequestKind, milliseconds: f32) {
        let latencies = &mut lock(&self.0).latencies;
        if latencies.len() < LATENCIES_KEPT {
            latencies.push((kind, milliseconds));
        }
        telemetry::metrics().request_took(kind, milliseconds);
    }
}

#[cfg(test)]
mod tests {
    use super::{RequestKind::*, *};

    #[test]
    fn list_prices_apply_unless_overridden() {
        let usage =
            Usage { mb_ms: 1024 * 60_000, ..Usage::of(&[(Get, 9000), (Head, 1000), (List, 1000), (Delete, 7)]) };
        let mut settings = Settings::default();
        assert_eq!(
            usage.receipt(&settings).to_string(),
            "$0.010000 for 60.00 GB-seconds and 7 DELETE, 9000 GET, 1000 HEAD, 1000 LIST"
        );
        settings.set("mayflow.price.gb.second", "1").unwrap();
        assert_eq!(format!("{:.3}", usage.usd(&settings)), "60.009");
    }
}
