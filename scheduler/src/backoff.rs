//! Pauses that double, for what fails until someone puts it right.

const FIRST_PAUSE_MS: u64 = 500;
const LONGEST_PAUSE_MS: u64 = 15_000;
/// After about five minutes, nobody is watching. Each try costs requests, and may add a record to the job's log.
const FAILURES_UNTIL_NEGLECTED: u32 = 25;
const NEGLECTED_PAUSE_MS: u64 = 120_000;

#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
    due_ms: u64,
}

impl Backoff {
    pub(crate) fn on_failure(&mut self, now_ms: u64) {
        let longest_ms = if self.failures < FAILURES_UNTIL_NEGLECTED { LONGEST_PAUSE_MS } else { NEGLECTED_PAUSE_MS };
        self.due_ms = now_ms + longest_ms.min(FIRST_PAUSE_MS << self.failures.min(16));
        self.failures = self.failures.saturating_add(1);
    }

    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    pub(crate) fn is_due(&self, now_ms: u64) -> bool {
        now_ms >= self.due_ms
    }
}
