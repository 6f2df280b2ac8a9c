//! Reconciling a tracker's whole state with what the scheduler wants of it.

use mayflow_protocol::{
    JobId,
    message::{Health, Heartbeat, TaskTrackerAction},
    task::Outcome,
};

use super::Scheduler;
use crate::Effect;

impl Scheduler {
    pub(super) fn on_heartbeat(&mut self, heartbeat: Heartbeat) {
        if heartbeat.epoch > self.epoch {
            return self.effects.push(Effect::StepDown(heartbeat.epoch));
        }
        if !self.trackers.hear(&heartbeat, self.now_ms) {
            return;
        }
        let Heartbeat { tracker, health, jobs, running, results, function, slots, .. } = heartbeat;
        if let (Some(autoscaler), Some(function)) = (&mut self.autoscaler, function) {
            autoscaler.on_reported(function.token, slots);
        }
        for (launch, outcome, last) in results {
            self.with_job(launch.attempt.job(), |job, turn| job.on_result(&tracker, launch, outcome, last, turn));
        }
        for (launch, progress) in running {
            if self.jobs.contains_key(&launch.attempt.job()) {
                self.with_job(launch.attempt.job(), |job, turn| job.on_progress(&tracker, launch, progress, turn));
            } else if self.is_over(launch.attempt.job()) {
                self.trackers.kill(&tracker, launch.attempt, self.now_ms);
            }
        }
        for job in jobs {
            if self.is_over(job) {
                self.trackers.send(&tracker, TaskTrackerAction::KillJob(job));
            }
        }
        if health == Health::Gone {
            for attempt in self.trackers.wanted_on(&tracker) {
                self.with_job(attempt.job(), |job, turn| {
                    job.stop(attempt, Outcome::Released("its worker shut down".into()), turn)
                });
            }
        }
    }

    /// A tracker can only know a job that was already live, so a later scan without it proves that it ended.
    fn is_over(&mut self, job: JobId) -> bool {
        if self.jobs.contains_key(&job) || self.in_transit.contains_key(&job) || self.is_held(job) {
            return false;
        }
        let first_named_ms = *self.unknown_jobs.entry(job).or_insert(self.now_ms);
        self.scan_started_ms > Some(first_named_ms)
    }
}
