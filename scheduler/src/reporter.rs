//! When a job's summary is written.

use mayflow_protocol::status::{JobStatus, REFRESH_INTERVAL_MS};

use crate::{Effect, turn::Turn};

/// A job that ends sooner than this costs no write for its progress.
const FIRST_REPORT_MS: u64 = 300;
/// Clients take a long silence to mean that no JobTracker runs.
const LATEST_FIRST_REPORT_MS: u64 = 1_000;

/// When the log will hold all that a summary shows.
pub(crate) enum Moment {
    Now,
    AfterAppend,
}

/// Writes one summary at a time, and none that shows what the log does not hold.
pub(crate) struct Reporter {
    due_ms: u64,
    /// When the next summary is needed even if it has no news.
    latest_ms: u64,
    is_busy: bool,
    last: Option<JobStatus>,
    /// A summary that waits for the append in flight.
    held: Option<Box<JobStatus>>,
}

impl Reporter {
    pub(crate) fn new(now_ms: u64) -> Self {
        Self {
            due_ms: now_ms + FIRST_REPORT_MS,
            latest_ms: now_ms + LATEST_FIRST_REPORT_MS,
            is_busy: false,
            last: None,
            held: None,
        }
    }

    pub(crate) fn is_due(&self, now_ms: u64) -> bool {
        !self.is_busy && now_ms >= self.due_ms.min(self.latest_ms)
    }

    pub(crate) fn is_overdue(&self, now_ms: u64) -> bool {
        !self.is_busy && now_ms >= self.latest_ms
    }

    /// Writes `status` at `moment`, if it has news or the last is getting old.
    pub(crate) fn offer(&mut self, status: JobStatus, moment: Moment, turn: &mut Turn<'_>) {
        self.due_ms = turn.now_ms + turn.pace.report_ms;
        let is_enough = |last: &JobStatus| turn.now_ms < self.latest_ms && !has_news(&status, last);
        if self.last.as_ref().is_some_and(is_enough) {
            return;
        }
        self.latest_ms = turn.now_ms + REFRESH_INTERVAL_MS;
        self.last = Some(status.clone());
        self.is_busy = true;
        match moment {
            Moment::Now => turn.effects.push(Effect::Report(Box::new(status))),
            Moment::AfterAppend => self.held = Some(Box::new(status)),
        }
    }

    pub(crate) fn on_appended(&mut self, turn: &mut Turn<'_>) {
        turn.effects.extend(self.held.take().map(Effect::Report));
    }

    pub(crate) fn on_reported(&mut self) {
        self.is_busy = false;
    }
}

/// Writing a summary changes the receipt, which must not cause the next.
fn has_news(status: &JobStatus, last: &JobStatus) -> bool {
    let mut unchanged = last.clone();
    unchanged.updated_ms = status.updated_ms;
    unchanged.receipt = status.receipt.clone();
    unchanged != *status
}
