//! What a job uses.

use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};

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

/// What a meter has counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    /// The totals.
    pub usage: Usage,
    /// A sample of the requests' times in milliseconds, for a process that exports no metrics to pass on.
    pub latencies: Vec<(RequestKind, f32)>,
}
