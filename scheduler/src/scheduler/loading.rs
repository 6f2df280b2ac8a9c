//! How jobs come to the scheduler, and how they leave it.

use std::collections::BTreeSet;

use mayflow_protocol::{
    JobId,
    live::{Listing, Ticket},
};

use super::{Scheduler, Transit};
use crate::{Effect, Replayed, job::Job, phase::JobInProgress};

/// After a roll call, how long trackers get to report an adopted job's attempts before its tasks are launched afresh.
const ADOPTION_GRACE_MS: u64 = 1_000;

impl Scheduler {
    pub(super) fn on_scanned(&mut self, listing: Listing, started_ms: u64) {
        for (&job, listed) in &listing {
            if self.jobs.contains_key(&job) {
                if !listed.requests.is_empty() {
                    self.with_job(job, |job, turn| job.obey(&listed.requests, turn));
                }
            } else if !self.in_transit.contains_key(&job) && self.is_load_due(listed) {
                self.load(listed.ticket);
            }
        }
        self.holds.retain(|job, _| listing.contains_key(job));
        self.listing = listing;
        self.scan_started_ms = Some(started_ms);
        self.end_unknown_jobs(started_ms);
        self.check_earlier_steps();
    }

    fn check_earlier_steps(&mut self) {
        if !self.jobs.values().any(|job| matches!(job, JobInProgress::Waiting(_))) {
            return;
        }
        let scheduled: BTreeSet<_> = self.jobs.keys().chain(self.in_transit.keys()).copied().collect();
        for job in self.jobs.values_mut() {
            if let JobInProgress::Waiting(waiting) = job {
                waiting.ask(&scheduled, &mut self.effects);
            }
        }
    }

    fn load(&mut self, ticket: Ticket) {
        self.in_transit.insert(ticket.job, Transit::Loading);
        self.effects.push(Effect::Load(ticket));
    }

    pub(super) fn on_loaded(&mut self, id: JobId, replayed: Replayed) {
        self.in_transit.remove(&id);
        // The fence: nobody appends after a higher epoch.
        if replayed.epoch > self.epoch {
            return self.effects.push(Effect::StepDown(replayed.epoch));
        }
        let mut job = Job::adopt(id, replayed, self.epoch, &self.config, self.now_ms);
        if job.was_adopted_before() {
            job.opens_ms = self.roll_call.request(self.now_ms) + ADOPTION_GRACE_MS;
        }
        let mut turn = self.turn(&job);
        let job = JobInProgress::new(job, &mut turn);
        let is_waiting = matches!(job, JobInProgress::Waiting(_));
        self.add_job(job);
        let requests = self.listing.get(&id).map(|listed| listed.requests.clone()).unwrap_or_default();
        self.with_job(id, |job, turn| job.obey(&requests, turn));
        // What it reads may be there already, and the next scan is up to a second away.
        if is_waiting {
            self.check_earlier_steps();
        }
    }

    /// What we hold is built on events that are not in the log, so it all goes. Loading finds out who wrote.
    pub(super) fn on_append_lost(&mut self, id: JobId) {
        let Some(lost) = self.remove_job(id) else { return };
        self.trackers.forget_job(id);
        self.load(Ticket::of(id, &lost.job().spec));
    }

    pub(super) fn on_closed(&mut self, job: JobId) {
        self.in_transit.remove(&job);
        self.holds.remove(&job);
        self.trackers.kill_job(job);
        self.check_earlier_steps();
    }
}
