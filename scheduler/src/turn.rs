//! What a job may use and change while it has the scheduler's attention.

use crate::{Effect, pace::Pace, trackers::Trackers};

/// One job's turn, within the handling of one input.
pub(crate) struct Turn<'a> {
    pub(crate) now_ms: u64,
    pub(crate) pace: Pace,
    /// Whether the job's pool has all the slots that it may.
    pub(crate) is_pool_full: bool,
    pub(crate) trackers: &'a mut Trackers,
    pub(crate) effects: &'a mut Vec<Effect>,
}
