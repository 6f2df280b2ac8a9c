//! The time of day.

use std::time::SystemTime;

use mayflow_protocol::time::millis;
use tokio::time::Instant;

/// Wall time that never steps back. It follows Tokio's timer, so a simulation can drive it.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin_ms: u64,
    origin: Instant,
}

impl Clock {
    /// A clock set from the system's.
    pub fn system() -> Self {
        Self::starting_at(millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()))
    }

    /// A clock that reads `now_ms` now.
    pub fn starting_at(now_ms: u64) -> Self {
        Self { origin_ms: now_ms, origin: Instant::now() }
    }

    /// The current time.
    pub fn now_ms(&self) -> u64 {
        self.origin_ms + millis(self.origin.elapsed())
    }
}
