//! The job's fate is settled. Once that is in the log, the driver closes the job.

use mayflow_protocol::status::JobState;

use crate::{Closing, Output, job::Job, summary, turn::Turn};

pub(crate) struct Ending {
    pub(super) job: Job,
    pub(super) decided_ms: u64,
    pub(super) output: Output,
}

impl Ending {
    /// Returns what it takes to close the job, once it can be.
    pub(super) fn act(&mut self, turn: &mut Turn<'_>) -> Option<Closing> {
        self.job.flush(true, turn);
        if !self.job.has_come_to_rest(self.decided_ms, turn) {
            return None;
        }
        let mut status = summary::at_rest(&self.job, turn.now_ms);
        if matches!(self.output, Output::Committed(_)) {
            status.state = JobState::Succeeded;
        }
        Some(Closing { spec: self.job.spec.clone(), status, usage: self.job.usage(), output: self.output.clone() })
    }
}
