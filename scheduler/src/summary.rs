//! The summary that clients poll, and when it is written.

use mayflow_protocol::{
    TaskKind,
    log::Decision,
    status::{JobState, JobStatus, REFRESH_INTERVAL_MS, TaskCounts, WaitingFor},
    summary,
};

use crate::{Effect, job::JobInProgress, turn::Turn};

/// A job that ends sooner than this costs no write for its progress.
const FIRST_REPORT_MS: u64 = 300;
const REPORT_INTERVAL_MS: u64 = 1_000;
const RUNNING_SHOWN: usize = 100;

/// Writes one summary at a time, and none that shows what the log does not hold.
pub(crate) struct Reporter {
    due_ms: u64,
    busy: bool,
    last: Option<JobStatus>,
    /// A summary that waits for the append in flight.
    held: Option<Box<JobStatus>>,
}

impl Reporter {
    pub(crate) fn new(now_ms: u64) -> Self {
        Self { due_ms: now_ms + FIRST_REPORT_MS, busy: false, last: None, held: None }
    }

    pub(crate) fn on_appended(&mut self, turn: &mut Turn<'_>) {
        turn.effects.extend(self.held.take().map(Effect::Report));
    }

    pub(crate) fn on_reported(&mut self) {
        self.busy = false;
    }
}

impl JobInProgress {
    /// The ledger must equal the log: now, or once the append in flight lands if `after_append`.
    pub(crate) fn report_if_due(&mut self, after_append: bool, turn: &mut Turn<'_>) {
        if self.reporter.busy || turn.now_ms < self.reporter.due_ms {
            return;
        }
        let status = self.summary(turn);
        let reporter = &mut self.reporter;
        reporter.due_ms = turn.now_ms + REPORT_INTERVAL_MS;
        if let Some(last) = &reporter.last
            && turn.now_ms < last.updated_ms + REFRESH_INTERVAL_MS
        {
            let mut unchanged = last.clone();
            // Writing a summary changes the receipt, which must not cause the next.
            (unchanged.updated_ms, unchanged.receipt) = (status.updated_ms, status.receipt.clone());
            if unchanged == status {
                return;
            }
        }
        (reporter.last, reporter.busy) = (Some(status.clone()), true);
        if after_append {
            reporter.held = Some(Box::new(status));
        } else {
            turn.effects.push(Effect::Report(Box::new(status)));
        }
    }

    pub(crate) fn summary(&self, turn: &Turn<'_>) -> JobStatus {
        let mut status = summary::submitted(self.id, &self.spec);
        let started = !self.running.is_empty() || TaskKind::ALL.iter().any(|kind| self.ledger.phase(*kind).ended > 0);
        (status.state, status.diagnostic) = match self.ledger.decision.clone() {
            Some(Decision::Committing) if self.committer.is_done() => (JobState::Succeeded, None),
            Some(Decision::Committing) => (JobState::Running, None),
            Some(Decision::Failed(reason)) => (JobState::Failed, Some(reason)),
            Some(Decision::Killed(reason)) => (JobState::Killed, Some(reason)),
            None if started => (JobState::Running, None),
            None => (JobState::Prep, None),
        };
        status.priority = self.priority;
        status.updated_ms = turn.now_ms;
        if self.ledger.plan.is_some() {
            (status.maps, status.reduces) = (self.counts(TaskKind::Map), self.counts(TaskKind::Reduce));
            status.merges = self.ledger.middle_phase().map(|kind| self.counts(kind)).unwrap_or_default();
        }
        status.receipt = self.usage().receipt(&self.spec.settings);
        status.counters = self.ledger.counters();
        status.failures = self.ledger.recent_failures.iter().cloned().collect();
        for (attempt, running) in self.running.iter().take(RUNNING_SHOWN) {
            status.running.push(summary::running(*attempt, running.tracker.to_string(), &running.progress));
        }
        if !status.state.is_finished() {
            self.explain_wait(&mut status, turn);
        }
        status
    }

    /// Says why nothing is happening, if nothing is.
    fn explain_wait(&self, status: &mut JobStatus, turn: &Turn<'_>) {
        let is_stalled = self.running.is_empty() && self.open_phase(turn.now_ms).is_some();
        if let Some(refusal) = self.committer.refusal() {
            status.waiting_for = Some(WaitingFor::Store);
            status.diagnostic = Some(format!("its commit is refused, and is tried again: {refusal}"));
        } else if self.ledger.decision.is_none() && !self.after.is_empty() {
            status.waiting_for = Some(WaitingFor::Step);
        } else if is_stalled && (!self.delayed.is_empty() || self.is_probing()) {
            status.waiting_for = Some(WaitingFor::Store);
        } else if is_stalled && !turn.trackers.ready().is_empty() && turn.trackers.ready_at(self.spec.needs) == 0 {
            status.waiting_for = Some(WaitingFor::Worker);
            status.diagnostic =
                Some(format!("it needs a worker of {}, and all are older. Upgrade one", self.spec.needs));
        } else if is_stalled {
            status.waiting_for = Some(turn.trackers.shortage());
        }
    }

    fn counts(&self, kind: TaskKind) -> TaskCounts {
        let (mut running, mut partial, mut previous) = (0, 0.0, None);
        for (attempt, state) in self.running.iter().filter(|(attempt, _)| attempt.task.kind == kind) {
            running += 1;
            // A backup repeats work; it adds none.
            if previous.replace(attempt.task) != Some(attempt.task) {
                partial += state.progress.fraction;
            }
        }
        let phase = self.ledger.phase(kind);
        summary::task_counts(phase.len(), phase.won + phase.given_up, running, partial)
    }
}
