//! From a job's last task to its end: check the files, log `Committing`, then commit until that works or is given up.

use mayflow_protocol::{
    AttemptId, Error, ErrorKind, Result, TaskKind,
    live::Request,
    log::{Decision, Event},
    settings::COMMIT_TIMEOUT,
};

use crate::{
    Effect,
    backoff::Backoff,
    interface::{Commit, Output, Uploads},
    job::JobInProgress,
    turn::Turn,
};

/// A JobTracker that finds a commit overdue still tries it this many times.
const LEAST_TRIES: u32 = 3;

/// How far this JobTracker has got with a job's output.
#[derive(Default)]
pub(crate) struct Committer {
    /// Whether the driver is checking the files or committing them.
    is_busy: bool,
    uploads: Option<Uploads>,
    is_done: bool,
    refusal: Option<Error>,
    backoff: Backoff,
    /// Whether the commit was decided here, and no request of it can still land.
    is_sole: bool,
    is_kill_requested: bool,
}

impl Committer {
    pub(crate) fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(crate) fn is_done(&self) -> bool {
        self.is_done
    }

    /// Why the last try failed, if it did.
    pub(crate) fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    pub(crate) fn request_kill(&mut self) {
        self.is_kill_requested = true;
    }
}

impl JobInProgress {
    /// Once every task is done: a job that cannot have a right output must fail before any of it is visible.
    pub(crate) fn check_files(&mut self, turn: &mut Turn<'_>) {
        if !self.committer.is_busy {
            self.committer.is_busy = true;
            turn.effects.push(Effect::CheckFiles { job: self.id, spec: self.spec.clone(), winners: self.writers() });
        }
    }

    pub(crate) fn on_files_checked(&mut self, checked: Result<Uploads>, turn: &mut Turn<'_>) {
        self.committer.is_busy = false;
        self.check_budget(turn);
        match checked {
            Ok(uploads) => {
                self.committer.uploads = Some(uploads);
                self.committer.is_sole = true;
                self.decide(Decision::Committing, turn);
            }
            Err(error) => self.decide(Decision::Failed(format!("the output cannot be committed: {error}")), turn),
        }
    }

    /// Starts the next try, if one is due. `Committing` must be in the log.
    pub(crate) fn commit_if_due(&mut self, turn: &mut Turn<'_>) {
        if self.committer.is_busy || !self.committer.backoff.is_due(turn.now_ms) {
            return;
        }
        self.committer.is_busy = true;
        turn.trackers.kill_job(self.id);
        let uploads = self.committer.uploads.clone();
        turn.effects.push(Effect::Commit(Commit {
            job: self.id,
            spec: self.spec.clone(),
            winners: self.writers(),
            uploads,
        }));
    }

    pub(crate) fn on_committed(&mut self, result: Result<Uploads>, turn: &mut Turn<'_>) {
        let committer = &mut self.committer;
        committer.is_busy = false;
        match result {
            Ok(uploads) => {
                committer.uploads = Some(uploads);
                committer.is_done = true;
                committer.refusal = None;
            }
            Err(error) => {
                committer.is_sole &= error.kind() != ErrorKind::Unavailable;
                committer.backoff.on_failure(turn.now_ms);
                committer.refusal = Some(error);
            }
        }
    }

    /// Gives up a commit that cannot work, or that a user or the clock has no more patience with.
    pub(crate) fn give_up_commit_if_due(&mut self, now_ms: u64) {
        let Committer { is_busy: false, refusal: Some(refusal), backoff, .. } = &self.committer else { return };
        let timeout_ms = self.spec.settings.number(&COMMIT_TIMEOUT);
        let deadline_ms = self.ledger.last_ended_ms.max(self.spec.submitted_ms).saturating_add(timeout_ms);
        let is_overdue = now_ms >= deadline_ms && backoff.failures() >= LEAST_TRIES;
        let fate = match refusal.kind() {
            // An outage ends by itself, and nothing could be taken back during it.
            ErrorKind::Unavailable => return,
            ErrorKind::Denied | ErrorKind::Other | ErrorKind::Newer if self.committer.is_kill_requested => {
                Decision::Killed(format!("{}, while its commit was refused: {refusal}", Request::KILL_REASON))
            }
            ErrorKind::Denied | ErrorKind::Other | ErrorKind::Newer if !is_overdue => return,
            _ => Decision::Failed(format!("the output could not be committed: {refusal}")),
        };
        self.record(Event::CommitGivenUp(fate));
    }

    /// What closing the job must do about its output.
    pub(crate) fn output(&self) -> Output {
        match &self.committer.uploads {
            _ if self.ledger.is_commit_given_up => {
                Output::GivenUp { winners: self.writers(), is_sole_committer: self.committer.is_sole }
            }
            Some(uploads) if self.committer.is_done => Output::Committed(uploads.clone()),
            _ => Output::Untouched,
        }
    }

    /// The winners that left files for the output.
    fn writers(&self) -> Vec<AttemptId> {
        let of_kind = |kind| {
            let writers = self.ledger.phase(kind).winners().filter(|(_, winner)| winner.has_files);
            writers.map(move |(index, winner)| self.task(kind, index).attempt(winner.number))
        };
        TaskKind::ALL.into_iter().flat_map(of_kind).collect()
    }
}
