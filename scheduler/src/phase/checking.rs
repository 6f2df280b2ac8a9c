//! Every task is done. A job that cannot have a right output must fail before any of it is visible.

use mayflow_protocol::{Result, log::Decision};

use crate::{Effect, Uploads, job::Job, turn::Turn};

pub(crate) struct Checking {
    pub(super) job: Job,
    /// The winners' uploads, once they have passed.
    pub(super) uploads: Option<Uploads>,
}

impl Checking {
    pub(super) fn begin(job: Job, turn: &mut Turn<'_>) -> Self {
        turn.effects.push(Effect::CheckFiles { job: job.id, spec: job.spec.clone(), winners: job.writers() });
        Self { job, uploads: None }
    }

    pub(crate) fn on_checked(&mut self, checked: Result<Uploads>) {
        self.job.check_budget();
        match checked {
            Ok(uploads) => {
                self.uploads = Some(uploads);
                self.job.decide(Decision::Committing);
            }
            Err(error) => self.job.decide(Decision::Failed(format!("the output cannot be committed: {error}"))),
        }
    }

    /// The last results wait for the check, and share a record with the decision. Only an adoption does not.
    pub(super) fn act(&mut self, turn: &mut Turn<'_>) {
        if !self.job.is_ours {
            self.job.flush(true, turn);
        }
    }
}
