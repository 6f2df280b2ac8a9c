//! Time, as milliseconds since 1970.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Datelike, NaiveDateTime, Timelike, Utc};
use tokio::time::Instant;

/// A day, in milliseconds.
pub const DAY_MS: u64 = 24 * 3600 * 1000;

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

/// The length of `duration` in milliseconds.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// The UTC minute of `time_ms`, as the decimal number `yyyyMMddHHmm`.
pub fn minute_stamp(time_ms: u64) -> u64 {
    let time = utc(time_ms);
    [time.month(), time.day(), time.hour(), time.minute()]
        .into_iter()
        .fold(u64::from(time.year_ce().1), |stamp, field| stamp * 100 + u64::from(field))
}

/// When the minute of a [`minute_stamp`] began.
pub fn start_of_minute(stamp: u64) -> Option<u64> {
    let time = NaiveDateTime::parse_from_str(&format!("{stamp:012}"), "%Y%m%d%H%M").ok()?;
    time.and_utc().timestamp_millis().try_into().ok()
}

/// The UTC day of `time_ms`, as the decimal number `yyyyMMdd`.
pub fn day_stamp(time_ms: u64) -> u64 {
    minute_stamp(time_ms) / 10_000
}

fn utc(time_ms: u64) -> DateTime<Utc> {
    i64::try_from(time_ms).ok().and_then(DateTime::from_timestamp_millis).unwrap_or_default()
}
