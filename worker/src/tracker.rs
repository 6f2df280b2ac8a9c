//! The TaskTracker: obeys the JobTracker with the highest epoch, and repeats its state until it is acknowledged.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use mayflow_protocol::{
    AttemptId, JobId, Result, TrackerId,
    bus::{Bus, Topic},
    message::{HEARTBEAT_INTERVAL_MS, Health, Heartbeat, Message, TaskTrackerAction},
    task::{Launch, Outcome},
};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{Attempt, TaskRunner};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(HEARTBEAT_INTERVAL_MS);
/// Keeps a heartbeat under NATS's limit of 1 MiB, however many counters its results have.
const RESULTS_PER_HEARTBEAT: usize = 16;
/// How many ended jobs are remembered, so that a late launch for one is ignored.
const ENDED_JOBS_KEPT: usize = 1024;
/// How long a leaving tracker waits for its last results to be acknowledged.
const LAST_ACK_WAIT: Duration = Duration::from_secs(3);

/// How a TaskTracker behaves.
#[derive(Clone, Debug)]
pub struct Config {
    /// Its name, which no other tracker may ever have.
    pub id: TrackerId,
    /// How many attempts it runs at once.
    pub slots: u32,
    /// How long running attempts may take to finish once it drains.
    pub drain_timeout: Duration,
}

/// A TaskTracker. It spawns no task: dropping its future kills its attempts.
pub struct TaskTracker {
    bus: Bus,
    runner: Arc<dyn TaskRunner>,
    config: Config,
    /// The highest epoch seen, and its latest roll call.
    leader: (u64, u64),
    sequence: u64,
    health: Health,
    running: BTreeMap<AttemptId, Arc<Attempt>>,
    finishing: FuturesUnordered<BoxFuture<'static, (Launch, Outcome)>>,
    /// Unacknowledged results, and when each is next sent.
    results: BTreeMap<AttemptId, (Launch, Outcome, Instant)>,
    /// Every attempt that it launched or was told to kill: none runs twice.
    seen: BTreeMap<JobId, BTreeSet<AttemptId>>,
    ended_jobs: VecDeque<JobId>,
    next_heartbeat: Instant,
}

impl TaskTracker {
    /// A tracker that has yet to report.
    pub fn new(bus: Bus, runner: Arc<dyn TaskRunner>, config: Config) -> Self {
        Self {
            bus,
            runner,
            config,
            leader: (0, 0),
            sequence: 0,
            health: Health::Ready,
            running: BTreeMap::new(),
            finishing: FuturesUnordered::new(),
            results: BTreeMap::new(),
            seen: BTreeMap::new(),
            ended_jobs: VecDeque::new(),
            next_heartbeat: Instant::now(),
        }
    }

    /// Takes tasks until `drain` is cancelled, then finishes or hands back what it has, and leaves.
    pub async fn run(mut self, drain: &CancellationToken) -> Result<()> {
        let mut messages = self.bus.listen(&[Topic::Tracker(&self.config.id), Topic::Leader]).await?;
        let mut kill_at = None;
        let mut leave_at = None;
        let mut next_check = Instant::now();
        loop {
            let now = Instant::now();
            if now >= next_check {
                next_check = now + HEARTBEAT_INTERVAL;
                self.check_room();
            }
            if kill_at.is_some_and(|kill_at| now >= kill_at) {
                self.running.values().for_each(|attempt| attempt.kill.cancel());
            }
            if kill_at.is_some() && self.running.is_empty() {
                let leave_at = *leave_at.get_or_insert(now + LAST_ACK_WAIT);
                if self.results.is_empty() || now >= leave_at {
                    break;
                }
            }
            if now >= self.next_heartbeat {
                self.send_heartbeat();
            }
            tokio::select! {
                biased;
                () = drain.cancelled(), if kill_at.is_none() => {
                    (self.health, self.next_heartbeat) = (Health::Draining, now);
                    kill_at = Some(Instant::now() + self.config.drain_timeout);
                }
                Some((launch, outcome)) = self.finishing.next() => self.on_finished(launch, outcome),
                Some(message) = messages.next() => self.on_message(message),
                () = sleep_until(self.next_heartbeat) => {}
            }
        }
        self.health = Health::Gone;
        self.send_heartbeat();
        self.seen.keys().for_each(|job| self.runner.end_job(*job));
        self.bus.flush().await;
        Ok(())
    }

    fn check_room(&mut self) {
        let health = if self.runner.has_room() { Health::Ready } else { Health::LowDisk };
        if self.health != health && self.health != Health::Draining {
            if health == Health::LowDisk {
                tracing::warn!("taking no tasks until the disk has more free space");
            }
            self.health = health;
        }
    }

    fn on_message(&mut self, message: Message) {
        match message {
            Message::Leading { epoch, roll_call } => self.follow((epoch, roll_call)),
            Message::Actions { epoch, actions, .. } if epoch >= self.leader.0 => {
                self.follow((epoch, 0));
                actions.into_iter().for_each(|action| self.obey(action));
            }
            _ => {}
        }
    }

    /// A new leader, or one that has just loaded a job, knows nothing yet: tell it everything now.
    fn follow(&mut self, leader: (u64, u64)) {
        if leader > self.leader {
            let now = Instant::now();
            (self.leader, self.next_heartbeat) = (leader, now);
            self.results.values_mut().for_each(|(.., due)| *due = now);
        }
    }

    fn obey(&mut self, action: TaskTrackerAction) {
        match action {
            TaskTrackerAction::LaunchTask(launch) => self.launch(launch),
            TaskTrackerAction::KillTask(attempt) => {
                self.see(attempt);
                self.running.get(&attempt).inspect(|attempt| attempt.kill.cancel());
            }
            TaskTrackerAction::KillJob(job) => self.kill_job(job),
            TaskTrackerAction::Acknowledge(attempt) => drop(self.results.remove(&attempt)),
        }
    }

    /// Returns whether this is the first that the tracker hears of an attempt of a job that may be live.
    fn see(&mut self, attempt: AttemptId) -> bool {
        !self.ended_jobs.contains(&attempt.job()) && self.seen.entry(attempt.job()).or_default().insert(attempt)
    }

    fn launch(&mut self, launch: Launch) {
        if !self.see(launch.attempt) {
            return;
        }
        if self.health != Health::Ready || self.running.len() >= self.config.slots as usize {
            return self.on_finished(launch, Outcome::Released("its worker had no room for it".into()));
        }
        tracing::debug!(attempt = %launch.attempt, "launching");
        let (runner, attempt) = (self.runner.clone(), Arc::new(Attempt::new(launch)));
        self.running.insert(launch.attempt, attempt.clone());
        self.finishing.push(async move { (launch, runner.run(&attempt).await) }.boxed());
    }

    fn kill_job(&mut self, job: JobId) {
        if !self.ended_jobs.contains(&job) {
            self.ended_jobs.truncate(ENDED_JOBS_KEPT - 1);
            self.ended_jobs.push_front(job);
        }
        self.results.retain(|attempt, _| attempt.job() != job);
        self.running
            .values()
            .filter(|attempt| attempt.launch.attempt.job() == job)
            .for_each(|attempt| attempt.kill.cancel());
        self.forget_if_ended(job);
    }

    fn forget_if_ended(&mut self, job: JobId) {
        if self.ended_jobs.contains(&job)
            && self.running.keys().all(|attempt| attempt.job() != job)
            && self.seen.remove(&job).is_some()
        {
            self.runner.end_job(job);
        }
    }

    fn on_finished(&mut self, launch: Launch, outcome: Outcome) {
        let (attempt, now) = (launch.attempt, Instant::now());
        match &outcome {
            Outcome::Succeeded { .. } | Outcome::Released(_) => tracing::debug!(%attempt, ?outcome, "ended"),
            _ => tracing::info!(%attempt, ?outcome, "ended"),
        }
        self.running.remove(&attempt);
        if !self.ended_jobs.contains(&attempt.job()) {
            self.results.insert(attempt, (launch, outcome, now));
        }
        self.forget_if_ended(attempt.job());
        self.next_heartbeat = now;
    }

    fn send_heartbeat(&mut self) {
        let now = Instant::now();
        let mut results = Vec::new();
        for (launch, outcome, due) in
            self.results.values_mut().filter(|(.., due)| *due <= now).take(RESULTS_PER_HEARTBEAT)
        {
            *due = now + HEARTBEAT_INTERVAL;
            results.push((*launch, outcome.clone()));
        }
        self.next_heartbeat = if results.len() == RESULTS_PER_HEARTBEAT { now } else { now + HEARTBEAT_INTERVAL };
        self.sequence += 1;
        self.bus.send(&Message::Heartbeat(Heartbeat {
            tracker: self.config.id.clone(),
            sequence: self.sequence,
            epoch: self.leader.0,
            slots: self.config.slots,
            health: self.health,
            jobs: self.seen.keys().copied().collect(),
            running: self.running.values().map(|attempt| (attempt.launch, attempt.progress())).collect(),
            results,
        }));
    }
}
