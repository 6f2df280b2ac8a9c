//! Reconciling what a tracker is doing with what the scheduler wants of it.

use mayflow_protocol::{
    JobId,
    message::{Health, Heartbeat},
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
        for job in heartbeat.named_jobs() {
            if !self.knows(job) {
                self.unknown_jobs.entry(job).or_insert(self.now_ms);
            }
        }
        let Heartbeat { tracker, health, running, results, function, slots, .. } = heartbeat;
        if let (Some(autoscaler), Some(function)) = (&mut self.autoscaler, function) {
            autoscaler.on_reported(function.token, slots);
        }
        for (launch, outcome, last) in results {
            self.with_job(launch.attempt.job(), |job, turn| job.on_result(&tracker, launch, outcome, last, turn));
        }
        for (launch, progress) in running {
            self.with_job(launch.attempt.job(), |job, turn| job.on_progress(&tracker, launch, progress, turn));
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
    pub(super) fn end_unknown_jobs(&mut self, scan_started_ms: u64) {
        let settled: Vec<_> = self.unknown_jobs.extract_if(.., |_, named_ms| *named_ms < scan_started_ms).collect();
        for (job, _) in settled {
            if !self.knows(job) {
                self.trackers.kill_job(job);
            }
        }
    }

    fn knows(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job) || self.in_transit.contains_key(&job) || self.is_held(job)
    }
}
