//! The events that are on their way to a job's log, and what waits for them.

use mayflow_protocol::{
    AttemptId, JobId, TrackerId,
    log::{Event, Record},
    message::TaskTrackerAction,
};

use super::{Append, Effect, Ledger, Step};
use crate::Config;

/// At most four appends a second, unless something waits for one.
const APPEND_INTERVAL_MS: u64 = 250;

/// Batches events, with one append in flight.
pub(super) struct Journal {
    job: JobId,
    epoch: u64,
    write_id: u64,
    snapshot_interval: u64,
    sequence: u64,
    events: Vec<Event>,
    /// Results to acknowledge once `events` are in the log.
    acks: Vec<(TrackerId, AttemptId)>,
    in_flight: Option<InFlight>,
    last_append_ms: u64,
}

struct InFlight {
    acks: Vec<(TrackerId, AttemptId)>,
    snapshot: Option<Box<Ledger>>,
}

impl Journal {
    pub(super) fn new(job: JobId, sequence: u64, epoch: u64, config: &Config) -> Self {
        Self {
            job,
            epoch,
            write_id: config.replica,
            snapshot_interval: config.snapshot_interval,
            sequence,
            events: Vec::new(),
            acks: Vec::new(),
            in_flight: None,
            last_append_ms: 0,
        }
    }

    pub(super) fn push(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Whether every event is in the log.
    pub(super) fn is_clean(&self) -> bool {
        self.events.is_empty() && self.in_flight.is_none()
    }

    /// Acknowledges a result once all that is known now is in the log. Until then its tracker is its only copy.
    pub(super) fn acknowledge(&mut self, tracker: &TrackerId, attempt: AttemptId, step: &mut Step<'_>) {
        match &mut self.in_flight {
            _ if !self.events.is_empty() => self.acks.push((tracker.clone(), attempt)),
            Some(in_flight) => in_flight.acks.push((tracker.clone(), attempt)),
            None => step.trackers.send(tracker, TaskTrackerAction::Acknowledge(attempt)),
        }
    }

    /// Starts an append, if one is due. Returns whether it did; `ledger` is then exactly what the log will hold.
    pub(super) fn flush(&mut self, urgent: bool, ledger: &Ledger, step: &mut Step<'_>) -> bool {
        let due = urgent || step.now_ms >= self.last_append_ms + APPEND_INTERVAL_MS;
        if self.events.is_empty() || self.in_flight.is_some() || !due {
            return false;
        }
        self.last_append_ms = step.now_ms;
        let snapshot = (self.sequence + 1).is_multiple_of(self.snapshot_interval).then(|| Box::new(ledger.clone()));
        self.in_flight = Some(InFlight { acks: std::mem::take(&mut self.acks), snapshot });
        let events = std::mem::take(&mut self.events);
        let record = Record { epoch: self.epoch, write_id: self.write_id, time_ms: step.now_ms, events };
        step.effects.push(Effect::Append(Append { job: self.job, sequence: self.sequence, record }));
        true
    }

    pub(super) fn on_appended(&mut self, step: &mut Step<'_>) {
        let Some(InFlight { acks, snapshot }) = self.in_flight.take() else { return };
        for (tracker, attempt) in acks {
            step.trackers.send(&tracker, TaskTrackerAction::Acknowledge(attempt));
        }
        step.effects.extend(snapshot.map(|ledger| Effect::Snapshot { job: self.job, sequence: self.sequence, ledger }));
        self.sequence += 1;
    }
}
