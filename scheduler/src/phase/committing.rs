//! The decision is `Committing`: once that is in the log, commit until it works or is given up.

use mayflow_protocol::{
    Error, ErrorKind, Result,
    live::Request,
    log::{Decision, Event},
    settings::COMMIT_TIMEOUT,
    status::WaitingFor,
};

use crate::{Commit, Effect, Output, Uploads, backoff::Backoff, job::Job, summary, turn::Turn};

/// A commit that takes longer than this shows in the job's summary.
const QUICK_COMMIT_MS: u64 = 3_000;
/// A JobTracker that finds a commit overdue still tries it this many times.
const LEAST_TRIES: u32 = 3;

pub(crate) struct Committing {
    pub(super) job: Job,
    pub(super) decided_ms: u64,
    /// The winners' uploads, unless an earlier JobTracker checked them.
    uploads: Option<Uploads>,
    /// Whether a try is under way.
    is_busy: bool,
    /// Why the last try failed, if it did.
    refusal: Option<Error>,
    backoff: Backoff,
    /// Whether the commit was decided here, and no request of it can still land.
    is_sole: bool,
    is_kill_requested: bool,
    committed: Option<Uploads>,
}

impl Committing {
    pub(super) fn new(job: Job, uploads: Option<Uploads>, now_ms: u64) -> Self {
        Self {
            job,
            decided_ms: now_ms,
            is_sole: uploads.is_some(),
            uploads,
            is_busy: false,
            refusal: None,
            backoff: Backoff::default(),
            is_kill_requested: false,
            committed: None,
        }
    }

    /// A kill ends only a commit that is refused.
    pub(super) fn request_kill(&mut self) {
        self.is_kill_requested = true;
    }

    pub(crate) fn on_committed(&mut self, result: Result<Uploads>, now_ms: u64) {
        self.is_busy = false;
        match result {
            Ok(uploads) => self.committed = Some(uploads),
            Err(error) => {
                self.is_sole &= error.kind() != ErrorKind::Unavailable;
                self.backoff.on_failure(now_ms);
                self.refusal = Some(error);
            }
        }
    }

    /// What has become of the output, if the commit is over. It gives the commit up if that is due.
    pub(super) fn conclude(&mut self, now_ms: u64) -> Option<Output> {
        if let Some(uploads) = &self.committed {
            return Some(Output::Committed(uploads.clone()));
        }
        let fate = self.reason_to_give_up(now_ms)?;
        self.job.record(Event::CommitGivenUp(fate));
        Some(Output::GivenUp { winners: self.job.writers(), is_sole_committer: self.is_sole })
    }

    /// There is one if the commit cannot work, or if a user or the clock has no more patience with it.
    fn reason_to_give_up(&self, now_ms: u64) -> Option<Decision> {
        let refusal = self.refusal.as_ref().filter(|_| !self.is_busy)?;
        let Job { spec, ledger, .. } = &self.job;
        let timeout_ms = spec.settings.get(&COMMIT_TIMEOUT);
        let deadline_ms = ledger.last_ended_ms.max(spec.submitted_ms).saturating_add(timeout_ms);
        let is_overdue = now_ms >= deadline_ms && self.backoff.failures() >= LEAST_TRIES;
        match refusal.kind() {
            // An outage ends by itself, and nothing could be taken back during it.
            ErrorKind::Unavailable => None,
            ErrorKind::Denied | ErrorKind::Other | ErrorKind::Newer if self.is_kill_requested => {
                Some(Decision::Killed(format!("{}, while its commit was refused: {refusal}", Request::KILL_REASON)))
            }
            ErrorKind::Denied | ErrorKind::Other | ErrorKind::Newer if !is_overdue => None,
            _ => Some(Decision::Failed(format!("the output could not be committed: {refusal}"))),
        }
    }

    pub(super) fn act(&mut self, turn: &mut Turn<'_>) {
        let is_slow = self.refusal.is_some() || turn.now_ms >= self.decided_ms + QUICK_COMMIT_MS;
        if let Some(moment) = self.job.flush(true, turn).filter(|_| is_slow) {
            let mut status = summary::at_rest(&self.job, turn.now_ms);
            if let Some(refusal) = &self.refusal {
                status.waiting_for = Some(WaitingFor::Store);
                status.diagnostic = Some(format!("its commit is refused, and is tried again: {refusal}"));
            }
            self.job.reporter.offer(status, moment, turn);
        }
        if !self.is_busy && self.backoff.is_due(turn.now_ms) && self.job.has_come_to_rest(self.decided_ms, turn) {
            self.start_try(turn);
        }
    }

    fn start_try(&mut self, turn: &mut Turn<'_>) {
        let job = &self.job;
        self.is_busy = true;
        turn.trackers.kill_job(job.id);
        let commit =
            Commit { job: job.id, spec: job.spec.clone(), winners: job.writers(), uploads: self.uploads.clone() };
        turn.effects.push(Effect::Commit(commit));
    }
}
