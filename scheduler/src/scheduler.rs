//! The jobs of one term, and the way from each input to the job that it concerns.

use std::collections::{BTreeMap, BTreeSet};

use mayflow_protocol::{
    JobId,
    cluster::{ClusterStatus, VERSION},
    live::{Listing, Ticket},
    time::millis,
    usage::Usage,
};

use crate::{
    Config, Effect, Input, Replayed,
    autoscaler::Autoscaler,
    holds::Hold,
    job::{JobInProgress, Rank},
    trackers::Trackers,
    turn::Turn,
};

/// What the driver is doing with a job that the scheduler does not have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transit {
    Loading,
    Closing,
    Abandoning,
}

/// The state of one term.
pub struct Scheduler {
    pub(crate) epoch: u64,
    pub(crate) config: Config,
    pub(crate) trackers: Trackers,
    pub(crate) autoscaler: Option<Autoscaler>,
    pub(crate) jobs: BTreeMap<JobId, JobInProgress>,
    pub(crate) order: BTreeSet<Rank>,
    pub(crate) in_transit: BTreeMap<JobId, Transit>,
    pub(crate) holds: BTreeMap<JobId, Hold>,
    pub(crate) listing: Listing,
    pub(crate) scan_started_ms: Option<u64>,
    /// When a tracker first named each job that is not here. A later scan shows whether it is over or just new.
    pub(crate) unknown_jobs: BTreeMap<JobId, u64>,
    pub(crate) roll_call: u64,
    pub(crate) now_ms: u64,
    pub(crate) effects: Vec<Effect>,
}

impl Scheduler {
    /// A scheduler with no jobs, for the term `epoch`.
    pub fn new(epoch: u64, config: &Config, now_ms: u64) -> Self {
        Self {
            epoch,
            config: config.clone(),
            trackers: Trackers::new(millis(config.tracker_expiry), config.autoscaling.is_some()),
            autoscaler: config.autoscaling.map(|autoscaling| Autoscaler::new(epoch, autoscaling)),
            jobs: BTreeMap::new(),
            order: BTreeSet::new(),
            in_transit: BTreeMap::new(),
            holds: BTreeMap::new(),
            listing: Listing::new(),
            scan_started_ms: None,
            unknown_jobs: BTreeMap::new(),
            roll_call: 0,
            now_ms,
            effects: Vec::new(),
        }
    }

    /// Takes in what happened at `now_ms`, and returns what the driver must do.
    pub fn step(&mut self, input: Input, now_ms: u64) -> Vec<Effect> {
        self.now_ms = now_ms;
        match input {
            Input::Tick => self.on_tick(),
            Input::Heartbeat(heartbeat) => self.on_heartbeat(heartbeat),
            Input::Scanned { listing, started_ms } => self.on_scanned(listing, started_ms),
            Input::Loaded(job, replayed) => self.on_loaded(job, *replayed),
            Input::Appended(job) => {
                self.lift_hold(job);
                self.with_job(job, JobInProgress::on_appended);
            }
            Input::AppendLost(job) => self.on_append_lost(job),
            Input::Frozen(job, input) => self.with_job(job, |job, turn| job.on_frozen(input, turn)),
            Input::Checked { job, earlier, fate } => {
                self.with_job(job, |job, turn| job.on_checked(earlier, fate, turn))
            }
            Input::FilesChecked(job, checked) => self.with_job(job, |job, turn| job.on_files_checked(checked, turn)),
            Input::Committed(job, result) => self.with_job(job, |job, turn| job.on_committed(result, turn)),
            Input::Failed(job, cause) => self.on_failed(job, cause),
            Input::InvokeFailed(token, fault) => {
                self.autoscaler.iter_mut().for_each(|autoscaler| autoscaler.on_failed(token, &fault, now_ms))
            }
            Input::Reported(job) => self.with_job(job, |job, _| job.reporter.on_reported()),
            Input::Closed(job) => self.on_closed(job),
            Input::LeadLost(epoch) => self.effects.push(Effect::StepDown(epoch)),
        }
        self.assign_tasks();
        self.effects.extend(self.trackers.take_mail().map(|(tracker, actions)| Effect::Send(tracker, actions)));
        std::mem::take(&mut self.effects)
    }

    /// Adds the driver's requests to a job's receipt. Those for no one job go to the first in line.
    pub fn charge(&mut self, job: Option<JobId>, usage: Usage) {
        if let Some(job) = job.or(self.order.first().map(|(.., job)| *job)).and_then(|job| self.jobs.get_mut(&job)) {
            job.journal.spend(usage);
        }
    }

    /// The cluster now, but for the leader's name and the time.
    pub fn cluster(&self) -> ClusterStatus {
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
            held_jobs: self.held_jobs(),
            ..ClusterStatus::default()
        }
    }

    /// A number that grows whenever every tracker should report at once.
    pub fn roll_call(&self) -> u64 {
        self.roll_call
    }

    /// Whether a scan that began at or after `since_ms` left nothing to do.
    pub fn is_idle_since(&self, since_ms: u64) -> bool {
        // Steps that all wait for each other or for a held job can do nothing until someone helps.
        let is_unfinished = |job: &JobId| self.jobs.contains_key(job) || self.is_held(*job);
        let is_blocked = |job: &JobInProgress| {
            job.journal.is_clean() && job.ledger.decision.is_none() && job.after.keys().any(is_unfinished)
        };
        let has_work =
            !self.jobs.values().all(is_blocked) || !self.in_transit.is_empty() || self.is_waiting_out_outage();
        !has_work && self.scan_started_ms >= Some(since_ms)
    }

    /// Changes a job, if it is here, then lets it do whatever that has made possible.
    pub(crate) fn with_job(&mut self, id: JobId, change: impl FnOnce(&mut JobInProgress, &mut Turn<'_>)) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let mut turn = Turn { now_ms: self.now_ms, trackers: &mut self.trackers, effects: &mut self.effects };
        let rank = job.rank();
        change(job, &mut turn);
        if job.rank() != rank {
            self.order.remove(&rank);
            self.order.insert(job.rank());
        }
        if let Some(closing) = job.advance(&mut turn) {
            self.remove_job(id);
            self.in_transit.insert(id, Transit::Closing);
            self.trackers.kill_job(id);
            self.effects.push(Effect::Close(Box::new(closing)));
        }
    }

    pub(crate) fn remove_job(&mut self, id: JobId) {
        if let Some(job) = self.jobs.remove(&id) {
            self.order.remove(&job.rank());
        }
    }

    fn on_scanned(&mut self, listing: Listing, started_ms: u64) {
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
        self.check_earlier_steps();
    }

    /// Looks up the fate of each awaited job that is not being scheduled here.
    fn check_earlier_steps(&mut self) {
        let awaited =
            self.jobs.values().flat_map(|job| job.after.iter().map(|(earlier, asked)| (job.id, *earlier, *asked)));
        let is_gone = |job: JobId| !self.jobs.contains_key(&job) && !self.in_transit.contains_key(&job);
        let due: Vec<_> = awaited.filter(|(_, earlier, asked)| !asked && is_gone(*earlier)).collect();
        for (job, earlier, _) in due {
            self.jobs.get_mut(&job).and_then(|job| job.after.insert(earlier, true));
            self.effects.push(Effect::Check { job, earlier });
        }
    }

    fn load(&mut self, ticket: Ticket) {
        self.in_transit.insert(ticket.job, Transit::Loading);
        self.effects.push(Effect::Load(ticket));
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
        let requests = self.listing.get(&id).map(|listed| listed.requests.clone()).unwrap_or_default();
        self.with_job(id, |job, turn| job.obey(&requests, turn));
    }

    /// What we hold is built on events that are not in the log, so it all goes. Loading finds out who wrote.
    fn on_append_lost(&mut self, job: JobId) {
        let Some(ticket) = self.jobs.get(&job).map(|lost| Ticket::of(job, &lost.spec)) else { return };
        self.remove_job(job);
        self.trackers.forget_job(job);
        self.load(ticket);
    }

    fn on_closed(&mut self, job: JobId) {
        self.in_transit.remove(&job);
        self.holds.remove(&job);
        self.trackers.kill_job(job);
        self.check_earlier_steps();
    }
}
