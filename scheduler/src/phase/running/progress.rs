//! What a running job has done and used so far, and why nothing happens if nothing does.

use mayflow_protocol::{
    TaskSet,
    status::{JobState, JobStatus, WaitingFor},
    summary::running,
    usage::Usage,
};

use super::Running;
use crate::{
    summary::{self, Load},
    turn::Turn,
};

const ATTEMPTS_SHOWN: usize = 100;
/// Only input is measured. An attempt that has been given all of its own must still work on it, and write.
const INPUT_SHARE: f32 = 0.9;

impl Running {
    /// All that the job has used, with what its attempts have reported.
    pub(super) fn usage(&self) -> Usage {
        self.attempts.values().fold(self.job.usage(), |total, attempt| total + attempt.progress.usage)
    }

    pub(super) fn summary(&self, turn: &Turn<'_>) -> JobStatus {
        let mut status = summary::at_work(&self.job, |set| self.load(set), self.usage(), turn.now_ms);
        for (id, attempt) in self.attempts.iter().take(ATTEMPTS_SHOWN) {
            status.running.push(running(*id, attempt.tracker.to_string(), &attempt.progress));
        }
        if !self.attempts.is_empty() {
            status.state = JobState::Running;
        } else if self.open_sets(turn.now_ms).next().is_some() {
            self.explain_stall(&mut status, turn);
        }
        status
    }

    fn explain_stall(&self, status: &mut JobStatus, turn: &Turn<'_>) {
        let needs = &self.job.needs;
        if !self.delayed.is_empty() || self.is_probing() {
            status.waiting_for = Some(WaitingFor::Store);
        } else if !turn.trackers.ready().is_empty() && turn.trackers.ready_for(needs) == 0 {
            status.waiting_for = Some(WaitingFor::Worker);
            status.diagnostic = needs.advice();
        } else if turn.is_pool_full {
            status.waiting_for = Some(WaitingFor::Slot);
            status.diagnostic = Some(format!(
                "other jobs of its pool, {:?}, hold all the slots that the pool's cap allows",
                status.pool
            ));
        } else {
            let shortage = turn.trackers.shortage();
            let fault = turn.trackers.function_fault.clone().filter(|_| shortage == WaitingFor::Function);
            status.waiting_for = Some(shortage);
            status.diagnostic = turn.trackers.refusal().or(fault).or(status.diagnostic.take());
        }
    }

    fn load(&self, set: TaskSet) -> Load {
        let mut load = Load::default();
        let mut previous_task = None;
        for (id, attempt) in self.attempts_in(set) {
            load.attempts += 1;
            // A backup repeats work; it adds none.
            if previous_task.replace(id.task) != Some(id.task) {
                load.done += attempt.progress.fraction * INPUT_SHARE;
            }
        }
        load
    }
}
