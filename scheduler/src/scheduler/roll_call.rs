//! Asking every tracker for all that it holds. Jobs that are adopted at about the same time share one call.

/// The least time between two calls.
const PAUSE_MS: u64 = 500;

#[derive(Default)]
pub(super) struct RollCall {
    pub(super) number: u64,
    /// The next call is no sooner than this.
    next_ms: u64,
    is_wanted: bool,
}

impl RollCall {
    /// Returns when the call will be made.
    pub(super) fn request(&mut self, now_ms: u64) -> u64 {
        self.is_wanted = true;
        self.next_ms.max(now_ms)
    }

    /// Returns whether a call is to be made now.
    pub(super) fn make_if_due(&mut self, now_ms: u64) -> bool {
        let is_due = self.is_wanted && now_ms >= self.next_ms;
        if is_due {
            *self = Self { number: self.number + 1, next_ms: now_ms + PAUSE_MS, is_wanted: false };
        }
        is_due
    }
}
