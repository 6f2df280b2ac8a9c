//! The jobs of one term, and the way from each input to the job that it concerns.

mod autoscaler;
mod heartbeat;
mod holds;
mod loading;
mod roll_call;
mod shares;
mod slots;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use autoscaler::Autoscaler;
use holds::Hold;
use mayflow_protocol::{
    JobId,
    cluster::{ClusterStatus, VERSION},
    live::Listing,
    task::Outcome,
    time::millis,
    usage::Usage,
};
use roll_call::RollCall;
use shares::Shares;

use crate::{
    Config, Effect, Input,
    job::{Job, Rank},
    pace::Pace,
    phase::JobInProgress,
    trackers::Trackers,
    turn::Turn,
};

/// What the driver is doing with a job that the scheduler does not have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Transit {
    Loading,
    Closing,
    Abandoning,
}

/// The state of one term.
pub struct Scheduler {
    epoch: u64,
    config: Config,
    trackers: Trackers,
    autoscaler: Option<Autoscaler>,
    jobs: BTreeMap<JobId, JobInProgress>,
    order: BTreeSet<Rank>,
    shares: Shares,
    in_transit: BTreeMap<JobId, Transit>,
    holds: BTreeMap<JobId, Hold>,
    listing: Listing,
    scan_started_ms: Option<u64>,
    /// When a tracker first named each job that is not here. A later scan shows whether it is over or just new.
    unknown_jobs: BTreeMap<JobId, u64>,
    roll_call: RollCall,
    pace: Pace,
    /// The jobs whose timers have yet to be checked in this round of ticks.
    round: VecDeque<JobId>,
    now_ms: u64,
    effects: Vec<Effect>,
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
            shares: Shares::new(config.sharing.clone()),
            in_transit: BTreeMap::new(),
            holds: BTreeMap::new(),
            listing: Listing::new(),
            scan_started_ms: None,
            unknown_jobs: BTreeMap::new(),
            roll_call: RollCall::default(),
            pace: Pace::of(0, config),
            round: VecDeque::new(),
            now_ms,
            effects: Vec::new(),
        }
    }

    /// Takes in what happened at `now_ms`, and returns what the driver must do.
    pub fn step(&mut self, input: Input, now_ms: u64) -> Vec<Effect> {
        self.now_ms = now_ms;
        self.pace = Pace::of(self.jobs.len() + self.in_transit.len(), &self.config);
        match input {
            Input::Tick => self.on_tick(),
            Input::Heartbeat(heartbeat) => self.on_heartbeat(heartbeat),
            Input::Foreign(protocol) => self.trackers.hear_foreign(protocol, self.now_ms),
            Input::Scanned { listing, started_ms } => self.on_scanned(listing, started_ms),
            Input::Loaded(job, replayed) => self.on_loaded(job, *replayed),
            Input::Appended(job) => {
                self.lift_hold(job);
                self.with_job(job, |job, turn| job.job_mut().on_appended(turn));
            }
            Input::AppendLost(job) => self.on_append_lost(job),
            // The job may have left the phase that asked.
            Input::Checked { job, earlier, fate } => self.with_job(job, |job, _| {
                if let JobInProgress::Waiting(waiting) = job {
                    waiting.on_checked(earlier, fate);
                }
            }),
            Input::Frozen(job, input) => self.with_job(job, |job, turn| {
                if let JobInProgress::Running(running) = job {
                    running.on_frozen(input, turn);
                }
            }),
            Input::FilesChecked(job, checked) => self.with_job(job, |job, _| {
                if let JobInProgress::Checking(checking) = job {
                    checking.on_checked(checked);
                }
            }),
            Input::Committed(job, result) => self.with_job(job, |job, _| {
                if let JobInProgress::Committing(committing) = job {
                    committing.on_committed(result, now_ms);
                }
            }),
            Input::Failed(job, cause) => self.on_failed(job, cause),
            Input::InvokeFailed(token, fault) => {
                self.autoscaler.iter_mut().for_each(|autoscaler| autoscaler.on_failed(token, &fault, now_ms))
            }
            Input::WorkerTried(fault) => self.autoscaler.iter_mut().for_each(|autoscaler| autoscaler.on_tried(&fault)),
            Input::Reported(job) => self.with_job(job, |job, _| job.job_mut().reporter.on_reported()),
            Input::Closed(job) => self.on_closed(job),
            Input::LeadLost(epoch) => self.effects.push(Effect::StepDown(epoch)),
        }
        if self.roll_call.make_if_due(now_ms) {
            self.effects.push(Effect::RollCall);
        }
        self.assign_tasks();
        self.effects.extend(self.trackers.take_mail().map(|(tracker, actions)| Effect::Send(tracker, actions)));
        std::mem::take(&mut self.effects)
    }

    /// Adds the driver's requests to a job's receipt. Those for no one job go to the first in line.
    pub fn charge(&mut self, job: Option<JobId>, usage: Usage) {
        if let Some(job) = job.or(self.order.first().map(|(.., job)| *job)).and_then(|job| self.jobs.get_mut(&job)) {
            job.job_mut().journal.spend(usage);
        }
    }

    /// The cluster now, but for the leader's name and the time.
    pub fn cluster(&self) -> ClusterStatus {
        let trackers = self.trackers.statuses();
        ClusterStatus {
            epoch: self.epoch,
            version: VERSION.to_owned(),
            autoscales: self.autoscaler.is_some(),
            autoscaler_fault: self.trackers.function_fault.clone(),
            backlog: self.backlog() as u64,
            slots: trackers.iter().map(|tracker| u64::from(tracker.slots)).sum(),
            busy_slots: trackers.iter().map(|tracker| u64::from(tracker.busy_slots)).sum(),
            trackers,
            held_jobs: self.held_jobs(),
            ..ClusterStatus::default()
        }
    }

    /// A number that grows whenever every tracker should report at once.
    pub fn roll_call(&self) -> u64 {
        self.roll_call.number
    }

    /// How long a tracker should wait before it repeats a result.
    pub fn repeat_ms(&self) -> u64 {
        self.pace.repeat_ms
    }

    /// Whether a scan that began at or after `since_ms` left nothing to do.
    pub fn is_idle_since(&self, since_ms: u64) -> bool {
        // Steps that all wait for each other or for a held job can do nothing until someone helps.
        let is_unfinished = |job: JobId| self.jobs.contains_key(&job) || self.is_held(job);
        let is_blocked =
            |job: &JobInProgress| matches!(job, JobInProgress::Waiting(step) if step.is_blocked_by(is_unfinished));
        let has_work =
            !self.jobs.values().all(is_blocked) || !self.in_transit.is_empty() || self.is_waiting_out_outage();
        !has_work && self.scan_started_ms >= Some(since_ms)
    }

    fn on_tick(&mut self) {
        let silence =
            format!("its worker was silent for {} s: killed, frozen or cut off", self.trackers.expiry_ms() / 1000);
        for attempt in self.trackers.expire(self.now_ms) {
            self.with_job(attempt.job(), |job, turn| job.stop(attempt, Outcome::Killed(silence.clone()), turn));
        }
        if self.round.is_empty() {
            self.round.extend(self.jobs.keys());
        }
        for _ in 0..self.pace.jobs_per_tick {
            let Some(id) = self.round.pop_front() else { break };
            self.with_job(id, JobInProgress::on_tick);
        }
        if self.round.is_empty() {
            self.autoscale();
        }
    }

    fn turn(&mut self, job: &Job) -> Turn<'_> {
        let is_pool_full = self.shares.room_of(job.spec.pool()) == 0;
        Turn {
            now_ms: self.now_ms,
            pace: self.pace,
            is_pool_full,
            trackers: &mut self.trackers,
            effects: &mut self.effects,
        }
    }

    /// Changes a job, if it is here, then lets it do whatever that has made possible.
    fn with_job(&mut self, id: JobId, change: impl FnOnce(&mut JobInProgress, &mut Turn<'_>)) {
        let Some(mut job) = self.take_job(id) else { return };
        let mut turn = self.turn(job.job());
        change(&mut job, &mut turn);
        let mut job = job.next_phase(&mut turn);
        let closing = job.act(&mut turn);
        if self.config.checks_invariants {
            job.assert_invariants();
        }
        match closing {
            None => self.add_job(job),
            Some(closing) => {
                self.shares.remove(id);
                self.in_transit.insert(id, Transit::Closing);
                self.trackers.kill_job(id);
                self.effects.push(Effect::Close(Box::new(closing)));
            }
        }
    }

    fn add_job(&mut self, job: JobInProgress) {
        self.shares.set(job.job(), slots::demand(&job, self.now_ms));
        self.order.insert(job.job().rank());
        self.jobs.insert(job.job().id, job);
    }

    fn remove_job(&mut self, id: JobId) -> Option<JobInProgress> {
        self.shares.remove(id);
        self.take_job(id)
    }

    /// It keeps its share, since it is about to be put back.
    fn take_job(&mut self, id: JobId) -> Option<JobInProgress> {
        let job = self.jobs.remove(&id)?;
        self.order.remove(&job.job().rank());
        Some(job)
    }
}
