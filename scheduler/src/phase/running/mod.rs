//! A job whose tasks run: which wait, which have attempts, and what each kind must have before it starts.

mod assign;
mod attempt;
mod invariants;
mod outcomes;
mod progress;
mod sharing;
mod timers;

use std::collections::{BTreeMap, BTreeSet};

use attempt::LiveAttempt;
use mayflow_protocol::{
    AttemptId, TaskId, TaskKind, TrackerId,
    log::{Decision, Event},
    shuffle::middle_phase,
    task::{Launch, Progress},
};

use crate::{Effect, Frozen, TaskInput, job::Job, tasks::TimeLeft, turn::Turn};

/// Each unsettled task is pending, or delayed, or has an attempt.
pub(crate) struct Running {
    pub(super) job: Job,
    attempts: BTreeMap<AttemptId, LiveAttempt>,
    /// For each kind, the tasks that wait for a slot, and since when.
    pending: [BTreeMap<TaskId, u64>; TaskKind::ALL.len()],
    /// Those of them that only a container can finish.
    too_long: BTreeSet<TaskId>,
    /// Throttled tasks, and when they become pending.
    delayed: BTreeMap<TaskId, u64>,
    /// Tasks that deserve a second attempt.
    stragglers: BTreeSet<TaskId>,
    /// No task is launched before this time, which is when the current kind opened.
    opens_ms: u64,
    /// When the next attempt may start, while the store seems out of the tasks' reach.
    next_probe_ms: u64,
    /// The inputs that have been sent to the store, each with whether it has arrived.
    frozen: BTreeMap<TaskInput, bool>,
    /// The latest round in which index or merge tasks were considered.
    considered: Option<u32>,
}

impl Running {
    pub(super) fn new(job: Job, now_ms: u64) -> Self {
        let mut running = Self {
            opens_ms: now_ms.max(job.opens_ms),
            job,
            attempts: BTreeMap::new(),
            pending: Default::default(),
            too_long: BTreeSet::new(),
            delayed: BTreeMap::new(),
            stragglers: BTreeSet::new(),
            next_probe_ms: 0,
            frozen: BTreeMap::new(),
            considered: None,
        };
        running.requeue_all(now_ms);
        running
    }

    pub(super) fn act(&mut self, turn: &mut Turn<'_>) {
        let kind = self.job.ledger.current_kind();
        if kind == Some(TaskKind::Reduce) {
            self.consider_middle_phase(turn.now_ms);
        }
        let mut inputs = self.job.ledger.current_kind().into_iter().flat_map(|kind| self.inputs_of(kind));
        let unfrozen = inputs.find(|input| !self.frozen.contains_key(input));
        if let Some(moment) = self.job.flush(unfrozen.is_some(), turn) {
            let status = self.summary(turn);
            self.job.reporter.offer(status, moment, turn);
        }
        if let Some(input) = unfrozen.filter(|_| self.job.journal.is_clean()) {
            self.freeze(input, turn);
        }
    }

    /// Ends every attempt, and settles the job's fate unless it is settled.
    pub(super) fn decide(&mut self, decision: Decision, turn: &mut Turn<'_>) {
        self.release(self.attempts.keys().copied().collect(), "the job ended", turn);
        self.job.decide(decision);
    }

    pub(super) fn on_progress(&mut self, tracker: &TrackerId, launch: Launch, progress: Progress, turn: &mut Turn<'_>) {
        if !self.attempts.contains_key(&launch.attempt) {
            // An earlier JobTracker launched it.
            let mut attempt = LiveAttempt::new(tracker.clone(), launch, turn.now_ms);
            attempt.started_ms = turn.now_ms.saturating_sub(progress.elapsed_ms);
            self.start(attempt);
            turn.trackers.occupy(tracker, launch.attempt);
        }
        if let Some(attempt) = self.attempts.get_mut(&launch.attempt) {
            attempt.hear(progress, turn.now_ms);
        }
    }

    /// The kind of task that may be launched now.
    fn open_kind(&self, now_ms: u64) -> Option<TaskKind> {
        let is_open = self.job.is_ours && now_ms >= self.opens_ms && !self.job.is_decided();
        let is_ready = |kind: &TaskKind| self.inputs_of(*kind).all(|input| self.frozen.get(&input) == Some(&true));
        self.job.ledger.current_kind().filter(|kind| is_open && is_ready(kind))
    }

    /// What must be stored before tasks of `kind` can run: the plan, if a setup task made it, and the list of their inputs.
    fn inputs_of(&self, kind: TaskKind) -> impl Iterator<Item = TaskInput> + use<> {
        let plan = (kind != TaskKind::Setup && self.job.spec.plan.is_none())
            .then_some(TaskInput { reader: TaskKind::Map, round: 0 });
        plan.into_iter().chain(kind.reads_shuffle().then_some(TaskInput { reader: kind, round: self.job.ledger.round }))
    }

    fn pending(&self, kind: TaskKind) -> &BTreeMap<TaskId, u64> {
        &self.pending[kind as usize]
    }

    fn attempts_of(&self, task: TaskId) -> impl Iterator<Item = (&AttemptId, &LiveAttempt)> {
        self.attempts.range(task.attempt(0)..=task.attempt(u32::MAX))
    }

    /// Whether the job could still use the result of `launch`, whoever launched it.
    pub(super) fn wants(&self, launch: Launch) -> bool {
        let id = launch.attempt.task;
        self.job.ledger.decision.is_none() && self.job.ledger.has(id) && {
            let task = self.job.ledger.task(id);
            let current =
                launch.portion == task.portion && (!id.kind.reads_shuffle() || launch.round == self.job.ledger.round);
            current && !task.is_settled() && !task.ended.contains(&launch.attempt.number)
        }
    }

    fn start(&mut self, attempt: LiveAttempt) {
        self.dequeue(attempt.launch.attempt.task);
        self.attempts.insert(attempt.launch.attempt, attempt);
    }

    fn requeue(&mut self, task: TaskId, now_ms: u64) {
        let state = self.job.ledger.task(task);
        if !state.is_settled() && self.attempts_of(task).next().is_none() && !self.delayed.contains_key(&task) {
            self.pending[task.kind as usize].entry(task).or_insert(now_ms);
            self.too_long.extend((state.needs == TimeLeft::Unlimited).then_some(task));
        }
    }

    fn requeue_all(&mut self, now_ms: u64) {
        for kind in TaskKind::ALL {
            for index in 0..self.job.ledger.tasks_of(kind).len() {
                self.requeue(self.job.task(kind, index), now_ms);
            }
        }
    }

    fn dequeue(&mut self, task: TaskId) {
        self.pending[task.kind as usize].remove(&task);
        self.too_long.remove(&task);
        self.delayed.remove(&task);
        self.stragglers.remove(&task);
    }

    pub(crate) fn on_frozen(&mut self, input: TaskInput, turn: &mut Turn<'_>) {
        self.frozen.insert(input, true);
        self.opens_ms = self.opens_ms.max(turn.now_ms);
    }

    fn consider_middle_phase(&mut self, now_ms: u64) {
        if self.considered.replace(self.job.ledger.round) == Some(self.job.ledger.round)
            || self.job.ledger.middle_phase().is_some()
        {
            return;
        }
        let outputs = self.job.ledger.outputs(TaskKind::Map);
        let reduces = self.job.ledger.plan.as_ref().map_or(0, |plan| plan.reduces);
        let bytes = outputs.iter().map(|output| output.bytes).sum();
        if let Some((kind, tasks)) = middle_phase(outputs.len() as u64, bytes, reduces, &self.job.spec.settings) {
            self.job.record(Event::PhaseAdded(kind, tasks));
            self.requeue_all(now_ms);
        }
    }

    fn freeze(&mut self, input: TaskInput, turn: &mut Turn<'_>) {
        self.frozen.insert(input, false);
        let content = match (input.reader, &self.job.ledger.plan) {
            (TaskKind::Map, Some(plan)) => Frozen::Plan(plan.clone()),
            (reader, _) => Frozen::Shuffle(self.job.ledger.shuffle_inputs(reader)),
        };
        turn.effects.push(Effect::Freeze { job: self.job.id, input, content });
    }
}
