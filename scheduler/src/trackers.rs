//! The TaskTrackers that the scheduler hears, what fills their slots, and the mail for them.

use std::collections::{BTreeMap, BTreeSet};

use mayflow_protocol::{
    AttemptId, JobId, Protocol, TrackerId,
    cluster::TrackerStatus,
    message::{HEARTBEAT_INTERVAL_MS, Health, Heartbeat, Message, TaskTrackerAction},
    python::Python,
    status::WaitingFor,
    task::Launch,
};

use crate::{needs::Needs, tasks::TimeLeft};

/// A tracker that misses this many heartbeats gets no new work, well before it expires.
const SUSPECT_AFTER_MS: u64 = 3 * HEARTBEAT_INTERVAL_MS;

struct Tracker {
    sequence: u64,
    heard_ms: u64,
    slots: u32,
    health: Health,
    suspect: bool,
    time_left: TimeLeft,
    /// When it stops its attempts, if it is a function.
    deadline_ms: u64,
    version: String,
    pythons: Vec<Python>,
    /// The jobs whose end it must be told of.
    jobs: BTreeSet<JobId>,
    /// Attempts that it runs, or has been told to.
    wanted: BTreeSet<AttemptId>,
    /// Attempts that it has been told to kill, and when. They hold a slot until they are gone.
    stopping: BTreeMap<AttemptId, u64>,
    /// Its other attempts, such as those of a job that is held. They fill slots too.
    unclaimed: BTreeSet<AttemptId>,
}

impl Tracker {
    fn is_ready(&self) -> bool {
        self.health == Health::Ready && !self.suspect
    }

    fn meets(&self, needs: &Needs) -> bool {
        needs.are_met_by(&self.pythons)
    }

    fn busy(&self) -> usize {
        self.wanted.len() + self.stopping.len() + self.unclaimed.len()
    }
}

pub(crate) struct Trackers {
    expiry_ms: u64,
    autoscaled: bool,
    /// Why worker functions do not start, if they do not.
    pub(crate) function_fault: Option<String>,
    all: BTreeMap<TrackerId, Tracker>,
    /// Those that take new tasks.
    ready: BTreeSet<TrackerId>,
    /// Those of `ready` with a free slot, the least busy first.
    free: BTreeSet<(usize, TrackerId)>,
    mail: BTreeMap<TrackerId, Vec<TaskTrackerAction>>,
    /// The protocol of a process that was refused lately, and when.
    foreign: Option<(Protocol, u64)>,
}

impl Trackers {
    pub(crate) fn new(expiry_ms: u64, autoscaled: bool) -> Self {
        Self {
            expiry_ms,
            autoscaled,
            function_fault: None,
            all: BTreeMap::new(),
            ready: BTreeSet::new(),
            free: BTreeSet::new(),
            mail: BTreeMap::new(),
            foreign: None,
        }
    }

    /// Takes in what a heartbeat says of the tracker itself. Returns false if it is a repeat, or late.
    pub(crate) fn hear(&mut self, heartbeat: &Heartbeat, now_ms: u64) -> bool {
        let id = &heartbeat.tracker;
        match self.all.get(id) {
            Some(tracker) if tracker.sequence >= heartbeat.sequence => return false,
            Some(_) => {}
            None => {
                let tracker = Tracker {
                    sequence: 0,
                    heard_ms: 0,
                    slots: 0,
                    health: Health::Gone,
                    suspect: false,
                    time_left: TimeLeft::Little,
                    deadline_ms: 0,
                    version: heartbeat.version.clone(),
                    pythons: heartbeat.pythons.clone(),
                    jobs: BTreeSet::new(),
                    wanted: BTreeSet::new(),
                    stopping: BTreeMap::new(),
                    unclaimed: BTreeSet::new(),
                };
                self.all.insert(id.clone(), tracker);
            }
        }
        self.change(id, |tracker| {
            tracker.sequence = heartbeat.sequence;
            tracker.heard_ms = now_ms;
            tracker.suspect = false;
            tracker.slots = heartbeat.slots;
            tracker.health = heartbeat.health;
            tracker.time_left = match heartbeat.function {
                None => TimeLeft::Unlimited,
                Some(function) if function.fresh => TimeLeft::WholeFunction,
                Some(_) => TimeLeft::Little,
            };
            tracker.deadline_ms = heartbeat.function.map_or(0, |function| now_ms.saturating_add(function.left_ms));
            tracker.jobs.extend(heartbeat.named_jobs());
            // An attempt that is not mentioned may be one whose launch is still on its way.
            tracker.stopping.retain(|attempt, since_ms| {
                let runs = heartbeat.running.iter().any(|(launch, _)| launch.attempt == *attempt);
                let ended = heartbeat.results.iter().any(|(launch, ..)| launch.attempt == *attempt);
                runs || (!ended && now_ms < *since_ms + HEARTBEAT_INTERVAL_MS)
            });
            let running = heartbeat.running.iter().map(|(launch, _)| launch.attempt);
            let is_known =
                |attempt: &AttemptId| tracker.wanted.contains(attempt) || tracker.stopping.contains_key(attempt);
            tracker.unclaimed = running.filter(|attempt| !is_known(attempt)).collect();
        });
        true
    }

    pub(crate) fn hear_foreign(&mut self, protocol: Protocol, now_ms: u64) {
        self.foreign = Some((protocol, now_ms));
    }

    /// Why no tracker takes tasks, if that may be because they are of another release.
    pub(crate) fn refusal(&self) -> Option<String> {
        let (protocol, _) = self.foreign.filter(|_| self.ready.is_empty())?;
        Some(Message::advice_on_foreign(protocol))
    }

    /// Stops giving work to trackers that have gone quiet, and removes the expired. Returns their attempts.
    pub(crate) fn expire(&mut self, now_ms: u64) -> Vec<AttemptId> {
        self.foreign.take_if(|(_, heard_ms)| now_ms > *heard_ms + self.expiry_ms);
        let quiet = |tracker: &Tracker| now_ms > tracker.heard_ms + SUSPECT_AFTER_MS.min(self.expiry_ms);
        let ids: Vec<_> = self.all.iter().filter(|(_, tracker)| quiet(tracker)).map(|(id, _)| id.clone()).collect();
        let mut lost = Vec::new();
        for id in ids {
            self.change(&id, |tracker| tracker.suspect = true);
            if self.all.get(&id).is_some_and(|tracker| now_ms > tracker.heard_ms + self.expiry_ms) {
                lost.extend(self.all.remove(&id).into_iter().flat_map(|tracker| tracker.wanted));
            }
        }
        lost
    }

    pub(crate) fn expiry_ms(&self) -> u64 {
        self.expiry_ms
    }

    pub(crate) fn heard_ms(&self, id: &TrackerId) -> u64 {
        self.all.get(id).map_or(0, |tracker| tracker.heard_ms)
    }

    pub(crate) fn wanted_on(&self, id: &TrackerId) -> Vec<AttemptId> {
        self.all.get(id).map(|tracker| tracker.wanted.iter().copied().collect()).unwrap_or_default()
    }

    pub(crate) fn ready(&self) -> &BTreeSet<TrackerId> {
        &self.ready
    }

    pub(crate) fn with_free_slot(&self) -> impl Iterator<Item = &TrackerId> {
        self.free.iter().map(|(_, id)| id)
    }

    pub(crate) fn has_free_slot_for(&self, needs: &Needs) -> bool {
        self.with_free_slot().any(|id| self.meets(id, needs))
    }

    pub(crate) fn time_left_of(&self, id: &TrackerId) -> TimeLeft {
        self.all.get(id).map_or(TimeLeft::Little, |tracker| tracker.time_left)
    }

    /// Whether it should be given a task that is likely to end at `end_ms`. No function has more time than a fresh one.
    pub(crate) fn has_time(&self, id: &TrackerId, end_ms: impl FnOnce() -> u64) -> bool {
        self.all.get(id).is_some_and(|tracker| tracker.time_left > TimeLeft::Little || tracker.deadline_ms >= end_ms())
    }

    pub(crate) fn meets(&self, id: &TrackerId, needs: &Needs) -> bool {
        self.all.get(id).is_some_and(|tracker| tracker.meets(needs))
    }

    /// How many of those that take new tasks meet `needs`.
    pub(crate) fn ready_for(&self, needs: &Needs) -> usize {
        if needs.are_met_by_all() {
            return self.ready.len();
        }
        self.ready.iter().filter(|id| self.meets(id, needs)).count()
    }

    fn present(&self) -> impl Iterator<Item = (&TrackerId, &Tracker)> {
        self.all.iter().filter(|(_, tracker)| tracker.health != Health::Gone)
    }

    pub(crate) fn is_autoscaled(&self) -> bool {
        self.autoscaled
    }

    pub(crate) fn has_container(&self, needs: &Needs) -> bool {
        self.present().any(|(_, tracker)| tracker.time_left == TimeLeft::Unlimited && tracker.meets(needs))
    }

    /// How many functions are running, as far as is known.
    pub(crate) fn functions(&self) -> usize {
        self.present().filter(|(_, tracker)| tracker.time_left < TimeLeft::Unlimited).count()
    }

    /// The free slots that make a new function needless for a job.
    pub(crate) fn free_slots(&self, needs: &Needs) -> usize {
        let free = self.free.iter().filter_map(|(_, id)| self.all.get(id));
        let useful = free.filter(|tracker| match tracker.time_left {
            TimeLeft::Unlimited => tracker.meets(needs),
            // Even if it does not meet the job's needs, since the next would not either.
            TimeLeft::WholeFunction => true,
            // Otherwise only want of time has left it free.
            TimeLeft::Little => !tracker.meets(needs),
        });
        useful.map(|tracker| tracker.slots as usize - tracker.busy()).sum()
    }

    pub(crate) fn statuses(&self) -> Vec<TrackerStatus> {
        let status = |(id, tracker): (&TrackerId, &Tracker)| TrackerStatus {
            id: id.to_string(),
            version: tracker.version.clone(),
            pythons: tracker.pythons.clone(),
            is_function: tracker.time_left < TimeLeft::Unlimited,
            health: tracker.health,
            silent: tracker.suspect,
            slots: tracker.slots,
            busy_slots: tracker.busy() as u32,
        };
        self.present().map(status).collect()
    }

    /// Why a task that could run is not running.
    pub(crate) fn shortage(&self) -> WaitingFor {
        if !self.ready.is_empty() {
            WaitingFor::Slot
        } else if self.all.values().any(|tracker| tracker.health == Health::LowDisk && !tracker.suspect) {
            WaitingFor::Disk
        } else if self.autoscaled {
            WaitingFor::Function
        } else {
            WaitingFor::Worker
        }
    }

    pub(crate) fn launch(&mut self, id: &TrackerId, launch: Launch) {
        self.occupy(id, launch.attempt);
        self.send(id, TaskTrackerAction::LaunchTask(launch));
    }

    pub(crate) fn occupy(&mut self, id: &TrackerId, attempt: AttemptId) {
        self.change(id, |tracker| {
            tracker.unclaimed.remove(&attempt);
            tracker.wanted.insert(attempt);
            tracker.jobs.insert(attempt.job());
        });
    }

    pub(crate) fn vacate(&mut self, id: &TrackerId, attempt: AttemptId) {
        self.change(id, |tracker| tracker.wanted.remove(&attempt));
    }

    pub(crate) fn kill(&mut self, id: &TrackerId, attempt: AttemptId, now_ms: u64) {
        self.change(id, |tracker| {
            tracker.wanted.remove(&attempt);
            tracker.unclaimed.remove(&attempt);
            tracker.stopping.entry(attempt).or_insert(now_ms);
        });
        self.send(id, TaskTrackerAction::KillTask(attempt));
    }

    /// Whether a tracker that is still heard may be running a killed attempt of `job`.
    pub(crate) fn is_stopping(&self, job: JobId) -> bool {
        self.all.values().any(|tracker| !tracker.suspect && tracker.stopping.keys().any(|attempt| attempt.job() == job))
    }

    pub(crate) fn kill_job(&mut self, job: JobId) {
        for (id, tracker) in &mut self.all {
            if tracker.jobs.remove(&job) {
                self.mail.entry(id.clone()).or_default().push(TaskTrackerAction::KillJob(job));
            }
        }
    }

    pub(crate) fn forget_job(&mut self, job: JobId) {
        for id in self.all.keys().cloned().collect::<Vec<_>>() {
            self.change(&id, |tracker| {
                tracker.unclaimed.extend(tracker.wanted.extract_if(.., |attempt| attempt.job() == job))
            });
        }
    }

    pub(crate) fn send(&mut self, id: &TrackerId, action: TaskTrackerAction) {
        self.mail.entry(id.clone()).or_default().push(action);
    }

    pub(crate) fn take_mail(&mut self) -> impl Iterator<Item = (TrackerId, Vec<TaskTrackerAction>)> + use<> {
        std::mem::take(&mut self.mail).into_iter()
    }

    /// Every change goes through here, to keep `ready` and `free` true.
    fn change<T>(&mut self, id: &TrackerId, change: impl FnOnce(&mut Tracker) -> T) {
        let Some(tracker) = self.all.get_mut(id) else { return };
        let was_ready = tracker.is_ready();
        self.free.remove(&(tracker.busy(), id.clone()));
        change(tracker);
        if tracker.is_ready() && tracker.busy() < tracker.slots as usize {
            self.free.insert((tracker.busy(), id.clone()));
        }
        match (was_ready, tracker.is_ready()) {
            (false, true) => self.ready.insert(id.clone()),
            (true, false) => self.ready.remove(id),
            _ => false,
        };
    }
}
