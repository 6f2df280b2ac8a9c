//! Time, as milliseconds since 1970.

use std::time::Duration;

use chrono::{DateTime, Datelike, NaiveDateTime, Timelike, Utc};

/// A day, in milliseconds.
pub const DAY_MS: u64 = 24 * 3600 * 1000;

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
