//! What a running attempt shares with the thread that watches it.

use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use mayflow_protocol::{AttemptId, Error, Result, abridge, task::Progress};

use crate::lock;

const MAX_STATUS_BYTES: usize = 256;

/// An attempt's progress, and the flag that stops it. It is written for every record, so it has its own cache lines.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Monitor {
    ticks: AtomicU64,
    done: AtomicU64,
    total: AtomicU64,
    killed: AtomicBool,
    status: Mutex<String>,
    pub(super) lost_map: OnceLock<AttemptId>,
}

impl Monitor {
    /// How far the attempt is.
    pub fn progress(&self) -> Progress {
        let fraction = (self.done.load(Relaxed) as f32 / self.total.load(Relaxed).max(1) as f32).min(1.0);
        Progress { fraction, ticks: self.ticks.load(Relaxed), status: lock(&self.status).clone() }
    }

    /// Makes the attempt fail at its next record.
    pub fn kill(&self) {
        self.killed.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.killed.load(Relaxed) { Err(Error::other("the attempt was killed")) } else { Ok(()) }
    }

    /// Not an atomic addition, which is slow: it only matters that the number changes.
    #[inline]
    pub(crate) fn tick(&self) {
        self.ticks.store(self.ticks.load(Relaxed) + 1, Relaxed);
    }

    pub(crate) fn set_total(&self, total: u64) {
        self.total.store(total, Relaxed);
    }

    #[inline]
    pub(crate) fn advance_to(&self, done: u64) {
        self.done.store(done, Relaxed);
        self.tick();
    }

    pub(crate) fn set_status(&self, status: &str) {
        *lock(&self.status) = abridge(status, MAX_STATUS_BYTES);
        self.tick();
    }

    /// Records that the attempt is failing because of this map's output.
    pub(crate) fn blame_map(&self, map: AttemptId) {
        self.lost_map.get_or_init(|| map);
    }
}
