//! An attempt that has not ended.

use mayflow_protocol::{
    TrackerId,
    message::{HEARTBEAT_INTERVAL_MS, TaskTrackerAction},
    settings,
    task::{Launch, Outcome, Progress},
};

use crate::turn::Turn;

pub(super) struct LiveAttempt {
    pub(super) tracker: TrackerId,
    pub(super) launch: Launch,
    pub(super) started_ms: u64,
    sent_ms: u64,
    /// When its tracker last mentioned it; never, if the launch has not arrived.
    heard_ms: Option<u64>,
    pub(super) progress: Progress,
    progressed_ms: u64,
}

impl LiveAttempt {
    pub(super) fn new(tracker: TrackerId, launch: Launch, now_ms: u64) -> Self {
        let progress = Progress::default();
        Self { tracker, launch, started_ms: now_ms, sent_ms: now_ms, heard_ms: None, progress, progressed_ms: now_ms }
    }

    pub(super) fn hear(&mut self, progress: Progress, now_ms: u64) {
        if self.progress.ticks != progress.ticks {
            self.progressed_ms = now_ms;
        }
        self.progress = progress;
        self.heard_ms = Some(now_ms);
    }

    /// Repeats a launch that seems lost. Returns an outcome if the attempt must be given up.
    ///
    /// Times are measured up to the tracker's last heartbeat: its silence is for its own expiry to judge.
    pub(super) fn check(&mut self, timeout_ms: u64, turn: &mut Turn<'_>) -> Option<Outcome> {
        let heard_ms = turn.trackers.heard_ms(&self.tracker);
        if heard_ms > self.heard_ms.unwrap_or(self.started_ms) + turn.trackers.expiry_ms() {
            let fate = if self.heard_ms.is_some() { "stopped reporting it" } else { "never started it" };
            return Some(Outcome::Killed(format!("its worker {fate}")));
        }
        if timeout_ms > 0
            && self.heard_ms.is_some_and(|heard_ms| heard_ms > self.progressed_ms.saturating_add(timeout_ms))
        {
            return Some(Outcome::Failed(format!(
                "it made no progress for {timeout_ms} ms. Report progress from slow code, or raise {}",
                settings::TASK_TIMEOUT.name
            )));
        }
        if self.heard_ms.is_none() && heard_ms > self.sent_ms + HEARTBEAT_INTERVAL_MS / 2 {
            self.sent_ms = turn.now_ms;
            turn.trackers.send(&self.tracker, TaskTrackerAction::LaunchTask(self.launch));
        }
        None
    }
}
