//! One job: its ledger, the attempts that are running, and what follows when one ends.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use mayflow_protocol::{
    AttemptId, JobId, TaskId, TaskKind, TrackerId,
    counters::MAX_USER_COUNTERS,
    log::{Decision, Event},
    settings,
    spec::JobSpec,
    status::Priority,
    store::Request,
    task::{Launch, MapOutput, Outcome, Progress},
};

use super::{Effect, Ledger, Rank, Step, journal::Journal, summary::Reporter};
use crate::{Config, close::Closing, job_log::Replayed};

/// After a takeover, how long trackers get to report their attempts before tasks are launched afresh.
const ADOPTION_GRACE_MS: u64 = 1_000;
/// How long an ended job waits for its killed attempts to stop writing.
const STOP_GRACE_MS: u64 = 3_000;
const MAX_THROTTLE_DELAY_MS: u64 = 30_000;

/// An attempt that has not ended.
pub(super) struct Running {
    pub(super) tracker: TrackerId,
    pub(super) round: u32,
    pub(super) started_ms: u64,
    pub(super) sent_ms: u64,
    /// When its tracker last mentioned it; never, if the launch has not arrived.
    pub(super) heard_ms: Option<u64>,
    pub(super) progress: Progress,
    pub(super) progressed_ms: u64,
}

impl Running {
    pub(super) fn new(tracker: TrackerId, round: u32, now_ms: u64) -> Self {
        let progress = Progress::default();
        Self { tracker, round, started_ms: now_ms, sent_ms: now_ms, heard_ms: None, progress, progressed_ms: now_ms }
    }
}

/// The ledger here runs ahead of the log by the journal's events. Nothing that depends on those leaves until they land.
pub(super) struct JobInProgress {
    pub(super) id: JobId,
    pub(super) spec: Arc<JobSpec>,
    pub(super) priority: Priority,
    pub(super) ledger: Ledger,
    pub(super) journal: Journal,
    pub(super) reporter: Reporter,
    pub(super) running: BTreeMap<AttemptId, Running>,
    /// Unsettled tasks with no attempt running, maps first, and since when.
    pub(super) pending: BTreeMap<TaskId, u64>,
    /// Throttled tasks, and when they become pending.
    pub(super) delayed: BTreeMap<TaskId, u64>,
    /// Tasks that deserve a second attempt.
    pub(super) stragglers: BTreeSet<TaskId>,
    /// Whether our `Adopted` is in the log. Until it is, our attempt numbers could be someone else's.
    adopted: bool,
    launch_after_ms: u64,
    /// The latest round whose list of map outputs is being stored, and the latest that is stored.
    freezing: Option<u32>,
    frozen: Option<u32>,
    decided_ms: u64,
}

impl JobInProgress {
    pub(super) fn adopt(id: JobId, replayed: Replayed, epoch: u64, config: &Config, now_ms: u64) -> Self {
        let Replayed { spec, ledger, sequence, .. } = replayed;
        let mut job = Self {
            id,
            priority: spec.settings.priority(),
            spec,
            launch_after_ms: now_ms + if ledger.adoptions > 0 { ADOPTION_GRACE_MS } else { 0 },
            ledger,
            journal: Journal::new(id, sequence, epoch, config),
            reporter: Reporter::new(now_ms),
            running: BTreeMap::new(),
            pending: BTreeMap::new(),
            delayed: BTreeMap::new(),
            stragglers: BTreeSet::new(),
            adopted: false,
            freezing: None,
            frozen: None,
            decided_ms: now_ms,
        };
        job.record(Event::Adopted);
        job.requeue_all(TaskKind::Map, now_ms);
        job.requeue_all(TaskKind::Reduce, now_ms);
        job
    }

    pub(super) fn rank(&self) -> Rank {
        (Reverse(self.priority), self.spec.submitted_ms, self.id)
    }

    pub(super) fn was_adopted_before(&self) -> bool {
        self.ledger.adoptions > 1
    }

    /// The kind of task that may be launched now.
    pub(super) fn open_phase(&self, now_ms: u64) -> Option<TaskKind> {
        if !self.adopted || now_ms < self.launch_after_ms || self.ledger.decision.is_some() {
            None
        } else if !self.ledger.phase(TaskKind::Map).is_complete() {
            Some(TaskKind::Map)
        } else {
            (self.frozen == Some(self.ledger.round)).then_some(TaskKind::Reduce)
        }
    }

    pub(super) fn task(&self, kind: TaskKind, index: u32) -> TaskId {
        TaskId { job: self.id, kind, index }
    }

    pub(super) fn attempts_of(&self, task: TaskId) -> impl Iterator<Item = (&AttemptId, &Running)> {
        self.running.range(task.attempt(0)..=task.attempt(u32::MAX))
    }

    /// Whether the job could still use the result of `launch`, whoever launched it.
    pub(super) fn wants(&self, launch: Launch) -> bool {
        let task = self.ledger.task(launch.attempt.task);
        let current = launch.attempt.task.kind == TaskKind::Map || launch.round == self.ledger.round;
        current && self.ledger.decision.is_none() && !task.is_settled() && !task.ended.contains(&launch.attempt.number)
    }

    pub(super) fn start(&mut self, attempt: AttemptId, running: Running) {
        self.pending.remove(&attempt.task);
        self.delayed.remove(&attempt.task);
        self.stragglers.remove(&attempt.task);
        self.running.insert(attempt, running);
    }

    pub(super) fn obey(&mut self, requests: &[Request], step: &mut Step<'_>) {
        if let Some((_, priority)) = Request::latest_priority(requests) {
            self.priority = priority;
        }
        for request in requests {
            match *request {
                Request::Kill => self.decide(Decision::Killed(Request::KILL_REASON.into()), step),
                Request::KillTask(attempt) => self.stop(attempt, Outcome::Killed(Request::KILL_REASON.into()), step),
                Request::FailTask(attempt) => {
                    self.stop(attempt, Outcome::Failed("failed at a user's request".into()), step)
                }
                Request::SetPriority(..) => {}
            }
        }
    }

    /// Kills an attempt, if it is running, and ends it with `outcome` without waiting to hear that it stopped.
    pub(super) fn stop(&mut self, attempt: AttemptId, outcome: Outcome, step: &mut Step<'_>) {
        if let Some(running) = self.running.get(&attempt) {
            let tracker = running.tracker.clone();
            step.trackers.kill(&tracker, attempt, step.now_ms);
            self.end(attempt, tracker, outcome, step);
        }
    }

    fn release(&mut self, attempts: Vec<AttemptId>, reason: &str, step: &mut Step<'_>) {
        for attempt in attempts {
            self.stop(attempt, Outcome::Released(reason.to_owned()), step);
        }
    }

    /// Records an attempt's end, and all that follows from it.
    pub(super) fn end(&mut self, attempt: AttemptId, tracker: TrackerId, outcome: Outcome, step: &mut Step<'_>) {
        let duration_ms = self.running.remove(&attempt).map_or(0, |running| step.now_ms - running.started_ms);
        step.trackers.vacate(&tracker, attempt);
        self.record(Event::AttemptEnded { attempt, tracker, duration_ms, outcome: outcome.clone() });
        match outcome {
            Outcome::Succeeded { .. } => self.on_settled(attempt.task, "another attempt finished first", step),
            Outcome::Failed(diagnostic) | Outcome::Killed(diagnostic) => self.check_limits(attempt, &diagnostic, step),
            Outcome::Fatal(diagnostic) => {
                self.decide(Decision::Failed(format!("{attempt} failed: {diagnostic}")), step)
            }
            Outcome::FetchFailed(map, diagnostic) => self.on_fetch_failed(map, diagnostic, step),
            Outcome::Throttled(_) if self.attempts_of(attempt.task).next().is_none() => {
                let delay_ms = 250 << self.ledger.task(attempt.task).throttles.min(10);
                self.delayed.insert(attempt.task, step.now_ms + MAX_THROTTLE_DELAY_MS.min(delay_ms));
            }
            Outcome::Throttled(_) | Outcome::Released(_) => {}
        }
        self.requeue(attempt.task, step.now_ms);
    }

    fn on_settled(&mut self, task: TaskId, reason: &str, step: &mut Step<'_>) {
        self.pending.remove(&task);
        self.delayed.remove(&task);
        self.stragglers.remove(&task);
        self.release(self.attempts_of(task).map(|(attempt, _)| *attempt).collect(), reason, step);
        if self.ledger.user_counters() > MAX_USER_COUNTERS {
            let reason =
                format!("the job has more than {MAX_USER_COUNTERS} counters. Write such detail to its output instead");
            self.decide(Decision::Failed(reason), step);
        }
    }

    fn check_limits(&mut self, attempt: AttemptId, diagnostic: &str, step: &mut Step<'_>) {
        let (task, settings) = (self.ledger.task(attempt.task), &self.spec.settings);
        let is_map = attempt.task.kind == TaskKind::Map;
        let max_failures = settings.number(if is_map { &settings::MAP_ATTEMPTS } else { &settings::REDUCE_ATTEMPTS });
        let history = if u64::from(task.failures) >= max_failures {
            format!("failed {}", times(task.failures))
        } else if u64::from(task.kills) >= settings.number(&settings::MAX_KILLS) {
            format!("was lost or killed {}", times(task.kills))
        } else {
            return;
        };
        let given_up = u64::from(self.ledger.phase(TaskKind::Map).given_up) + 1;
        if is_map && given_up * 100 <= settings.number(&settings::MAP_FAILURES_PERCENT) * u64::from(self.spec.maps) {
            self.record(Event::GaveUp(attempt));
            self.on_settled(attempt.task, "the task was given up", step);
        } else {
            self.decide(Decision::Failed(format!("{} {history}. {attempt}: {diagnostic}", attempt.task)), step);
        }
    }

    fn on_fetch_failed(&mut self, map: AttemptId, diagnostic: String, step: &mut Step<'_>) {
        let is_winner = map.task == self.task(TaskKind::Map, map.task.index)
            && self.ledger.has(map.task)
            && self.ledger.task(map.task).winner.as_ref().is_some_and(|winner| winner.number == map.number);
        if !is_winner {
            return;
        }
        self.record(Event::MapOutputLost { attempt: map, diagnostic: diagnostic.clone() });
        self.release(
            self.running.keys().copied().collect(),
            "a map's output was lost, so every reduce starts again",
            step,
        );
        self.stragglers.clear();
        self.check_limits(map, &diagnostic, step);
        self.requeue(map.task, step.now_ms);
        self.requeue_all(TaskKind::Reduce, step.now_ms);
    }

    pub(super) fn decide(&mut self, decision: Decision, step: &mut Step<'_>) {
        if self.ledger.decision.is_none() {
            self.release(self.running.keys().copied().collect(), "the job ended", step);
            self.record(Event::Decided(decision));
            self.decided_ms = step.now_ms;
        }
    }

    pub(super) fn requeue(&mut self, task: TaskId, now_ms: u64) {
        if !self.ledger.task(task).is_settled()
            && self.attempts_of(task).next().is_none()
            && !self.delayed.contains_key(&task)
        {
            self.pending.entry(task).or_insert(now_ms);
        }
    }

    fn requeue_all(&mut self, kind: TaskKind, now_ms: u64) {
        for index in 0..self.ledger.phase(kind).tasks.len() as u32 {
            self.requeue(self.task(kind, index), now_ms);
        }
    }

    fn record(&mut self, event: Event) {
        self.ledger.apply(&event);
        self.journal.push(event);
    }

    pub(super) fn on_appended(&mut self, step: &mut Step<'_>) {
        self.adopted = true;
        self.journal.on_appended(step);
        self.reporter.on_appended(step);
    }

    pub(super) fn on_frozen(&mut self, round: u32) {
        self.frozen = self.frozen.max(Some(round));
    }

    /// Takes whatever step the job's state allows. Returns what it takes to close the job, once it can be.
    pub(super) fn advance(&mut self, step: &mut Step<'_>) -> Option<Closing> {
        let maps_done = self.ledger.phase(TaskKind::Map).is_complete();
        if maps_done && self.ledger.phase(TaskKind::Reduce).is_complete() {
            self.decide(Decision::Committing, step);
        }
        let decided = self.ledger.decision.is_some();
        let must_freeze = maps_done && !decided && self.freezing != Some(self.ledger.round);
        let flushed = self.journal.flush(decided || must_freeze || !self.adopted, &self.ledger, step);
        if !decided && (flushed || self.journal.is_clean()) {
            self.report_if_due(flushed, step);
        }
        if !self.journal.is_clean() {
            return None;
        }
        if must_freeze {
            self.freeze(step);
        }
        let quiet = || step.now_ms >= self.decided_ms + STOP_GRACE_MS || !step.trackers.is_stopping(self.id);
        (decided && quiet()).then(|| self.closing(step))
    }

    fn freeze(&mut self, step: &mut Step<'_>) {
        let round = self.ledger.round;
        self.freezing = Some(round);
        let winners = self.ledger.phase(TaskKind::Map).winners().filter(|(_, winner)| winner.shuffle_bytes > 0);
        let outputs =
            winners.map(|(map, winner)| MapOutput { map, attempt: winner.number, bytes: winner.shuffle_bytes });
        step.effects.push(Effect::Freeze { job: self.id, round, outputs: outputs.collect() });
    }

    fn closing(&self, step: &Step<'_>) -> Closing {
        let kind = self.spec.last_phase();
        let winners =
            self.ledger.phase(kind).winners().map(|(index, winner)| self.task(kind, index).attempt(winner.number));
        Closing { spec: self.spec.clone(), status: self.summary(step), winners: winners.collect() }
    }
}

fn times(count: u32) -> String {
    if count == 1 { "once".to_owned() } else { format!("{count} times") }
}
