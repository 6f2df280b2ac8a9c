//! The JobTracker's state machine: an input and the time go in, and effects come out.
//!
//! It reads no clock, draws no random number, does no I/O and iterates only ordered collections,
//! so the same inputs always give the same effects.

mod assign;
mod autoscaler;
mod heartbeat;
mod interface;
mod job;
mod journal;
mod ledger;
mod outcomes;
mod phase;
mod summary;
#[cfg(test)]
mod tests;
mod timers;
mod trackers;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use autoscaler::Autoscaler;
pub(crate) use interface::{Append, Closing, Effect, Frozen, Input, PhaseRound, Replayed};
use job::JobInProgress;
pub(crate) use journal::RECORD_WEIGHT;
pub(crate) use ledger::Ledger;
use mayflow_protocol::{
    JobId, Priority,
    clock::millis,
    cluster::{ClusterStatus, VERSION},
    store::{Listing, Request},
    usage::Usage,
};
use trackers::Trackers;

use crate::Config;

/// What a job needs from the scheduler during one step.
struct Step<'a> {
    now_ms: u64,
    trackers: &'a mut Trackers,
    effects: &'a mut Vec<Effect>,
}

/// A job's place in line.
type Rank = (Reverse<Priority>, u64, JobId);

/// The state of one term.
pub(crate) struct Scheduler {
    epoch: u64,
    config: Config,
    trackers: Trackers,
    autoscaler: Option<Autoscaler>,
    jobs: BTreeMap<JobId, JobInProgress>,
    order: BTreeSet<Rank>,
    /// Jobs that the driver is loading or closing.
    in_transit: BTreeSet<JobId>,
    listing: Listing,
    scan_started_ms: Option<u64>,
    /// When a tracker first named each job that is not here. A later scan shows whether it is over or just new.
    strangers: BTreeMap<JobId, u64>,
    roll_call: u64,
    now_ms: u64,
    effects: Vec<Effect>,
}

impl Scheduler {
    pub(crate) fn new(epoch: u64, config: &Config, now_ms: u64) -> Self {
        Self {
            epoch,
            config: config.clone(),
            trackers: Trackers::new(millis(config.tracker_expiry), config.autoscaling.is_some()),
            autoscaler: config.autoscaling.map(|autoscaling| Autoscaler::new(epoch, autoscaling)),
            jobs: BTreeMap::new(),
            order: BTreeSet::new(),
            in_transit: BTreeSet::new(),
            listing: Listing::new(),
            scan_started_ms: None,
            strangers: BTreeMap::new(),
            roll_call: 0,
            now_ms,
            effects: Vec::new(),
        }
    }

    pub(crate) fn step(&mut self, input: Input, now_ms: u64) -> Vec<Effect> {
        self.now_ms = now_ms;
        match input {
            Input::Tick => self.on_tick(),
            Input::Heartbeat(heartbeat) => self.on_heartbeat(heartbeat),
            Input::Scanned { listing, started_ms } => self.on_scanned(listing, started_ms),
            Input::Loaded(job, replayed) => self.on_loaded(job, *replayed),
            Input::Appended(job) => self.with_job(job, JobInProgress::on_appended),
            Input::Outrun(job) => self.on_outrun(job),
            Input::Frozen(job, input) => self.with_job(job, |job, step| job.on_frozen(input, step)),
            Input::Checked { job, earlier, state } => {
                self.with_job(job, |job, step| job.on_checked(earlier, state, step))
            }
            Input::InvokeFailed(token, fault) => {
                self.autoscaler.iter_mut().for_each(|autoscaler| autoscaler.on_failed(token, &fault, now_ms))
            }
            Input::Reported(job) => self.with_job(job, |job, _| job.reporter.on_reported()),
            Input::Closed(job) => self.on_closed(job),
            Input::Deposed(epoch) => self.effects.push(Effect::StepDown(epoch)),
        }
        self.assign_tasks();
        self.effects.extend(self.trackers.take_mail().map(|(tracker, actions)| Effect::Send(tracker, actions)));
        std::mem::take(&mut self.effects)
    }

    /// Adds the driver's requests to a job's receipt. Those for no one job go to the first in line.
    pub(crate) fn charge(&mut self, job: Option<JobId>, usage: Usage) {
        if let Some(job) = job.or(self.order.first().map(|(.., job)| *job)).and_then(|job| self.jobs.get_mut(&job)) {
            job.journal.spend(usage);
        }
    }

    /// The cluster now, but for the leader's name and the time.
    pub(crate) fn cluster(&self) -> ClusterStatus {
        let trackers = self.trackers.statuses();
        ClusterStatus {
            epoch: self.epoch,
            version: VERSION.to_owned(),
            autoscales: self.autoscaler.is_some(),
            autoscaler_fault: self.autoscaler.as_ref().and_then(|autoscaler| autoscaler.fault.clone()),
            backlog: self.jobs.values().map(|job| (job.waiting(self.now_ms) + job.running.len()) as u64).sum(),
            slots: trackers.iter().map(|tracker| u64::from(tracker.slots)).sum(),
            busy_slots: trackers.iter().map(|tracker| u64::from(tracker.busy_slots)).sum(),
            trackers,
            ..ClusterStatus::default()
        }
    }

    pub(crate) fn roll_call(&self) -> u64 {
        self.roll_call
    }

    /// Whether a scan that began at or after `since_ms` left nothing to do.
    pub(crate) fn is_idle_since(&self, since_ms: u64) -> bool {
        self.jobs.is_empty() && self.in_transit.is_empty() && self.scan_started_ms >= Some(since_ms)
    }

    /// Changes a job, if it is here, then lets it do whatever that has made possible.
    fn with_job(&mut self, id: JobId, change: impl FnOnce(&mut JobInProgress, &mut Step<'_>)) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let mut step = Step { now_ms: self.now_ms, trackers: &mut self.trackers, effects: &mut self.effects };
        let rank = job.rank();
        change(job, &mut step);
        if job.rank() != rank {
            self.order.remove(&rank);
            self.order.insert(job.rank());
        }
        if let Some(closing) = job.advance(&mut step) {
            self.remove_job(id);
            self.in_transit.insert(id);
            self.trackers.kill_job(id);
            self.effects.push(Effect::Close(Box::new(closing)));
        }
    }

    fn remove_job(&mut self, id: JobId) {
        if let Some(job) = self.jobs.remove(&id) {
            self.order.remove(&job.rank());
        }
    }

    fn on_scanned(&mut self, listing: Listing, started_ms: u64) {
        for (&job, requests) in &listing {
            if self.jobs.contains_key(&job) {
                self.obey(job, requests);
            } else if self.in_transit.insert(job) {
                self.effects.push(Effect::Load(job));
            }
        }
        self.listing = listing;
        self.scan_started_ms = Some(started_ms);
        self.check_earlier_steps();
    }

    /// Looks up the fate of each awaited job that is not being scheduled here.
    fn check_earlier_steps(&mut self) {
        let awaited =
            self.jobs.values().flat_map(|job| job.after.iter().map(|(earlier, asked)| (job.id, *earlier, *asked)));
        let is_gone = |job: JobId| !self.jobs.contains_key(&job) && !self.in_transit.contains(&job);
        let due: Vec<_> = awaited.filter(|(_, earlier, asked)| !asked && is_gone(*earlier)).collect();
        for (job, earlier, _) in due {
            self.jobs.get_mut(&job).and_then(|job| job.after.insert(earlier, true));
            self.effects.push(Effect::Check { job, earlier });
        }
    }

    fn obey(&mut self, job: JobId, requests: &[Request]) {
        if !requests.is_empty() {
            self.with_job(job, |job, step| job.obey(requests, step));
        }
    }

    fn on_loaded(&mut self, id: JobId, replayed: Replayed) {
        self.in_transit.remove(&id);
        // The fence: nobody appends after a higher epoch.
        if replayed.epoch > self.epoch {
            return self.effects.push(Effect::StepDown(replayed.epoch));
        }
        let job = JobInProgress::adopt(id, replayed, self.epoch, &self.config, self.now_ms);
        if job.was_adopted_before() {
            self.roll_call += 1;
            self.effects.push(Effect::RollCall);
        }
        self.order.insert(job.rank());
        self.jobs.insert(id, job);
        let requests = self.listing.get(&id).cloned().unwrap_or_default();
        self.with_job(id, |job, step| job.obey(&requests, step));
    }

    /// What we hold is built on events that are not in the log, so it all goes. Loading finds out who wrote.
    fn on_outrun(&mut self, job: JobId) {
        self.remove_job(job);
        self.trackers.forget_job(job);
        self.in_transit.insert(job);
        self.effects.push(Effect::Load(job));
    }

    fn on_closed(&mut self, job: JobId) {
        self.in_transit.remove(&job);
        self.trackers.kill_job(job);
        self.check_earlier_steps();
    }
}
