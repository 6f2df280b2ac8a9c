//! How often a job's upkeep is done. The more jobs there are, the rarer it is for each, so that the sum stays the same.

use mayflow_protocol::{message::HEARTBEAT_INTERVAL_MS, time::millis};

use crate::Config;

const APPEND_INTERVAL_MS: u64 = 250;
const REPORT_INTERVAL_MS: u64 = 1_000;
/// However many jobs there are, each has its timers checked once in this many ticks, which is a second.
const MAX_STRETCH: usize = 20;

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// How many jobs have their timers checked at one tick.
    pub(crate) jobs_per_tick: usize,
    /// The least time between a job's appends, unless something waits for one.
    pub(crate) append_ms: u64,
    /// The least time between its summaries, unless the last is getting old.
    pub(crate) report_ms: u64,
    /// How long a tracker should wait for a result to be acknowledged before it sends it again.
    pub(crate) repeat_ms: u64,
}

impl Pace {
    pub(crate) fn of(jobs: usize, config: &Config) -> Self {
        let stretch = jobs.div_ceil(config.jobs_at_full_pace.get()).clamp(1, MAX_STRETCH);
        let append_ms = APPEND_INTERVAL_MS * stretch as u64;
        // A result that was lost must get two more chances before its attempt is given up.
        let repeat_ms = (2 * append_ms).min(millis(config.tracker_expiry) / 3);
        Self {
            jobs_per_tick: config.jobs_at_full_pace.get().max(jobs.div_ceil(MAX_STRETCH)),
            append_ms,
            report_ms: REPORT_INTERVAL_MS * stretch as u64,
            repeat_ms: repeat_ms.max(HEARTBEAT_INTERVAL_MS),
        }
    }
}
