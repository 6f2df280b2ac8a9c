//! One job: its ledger, its running and waiting tasks, and the way from each phase to the next.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use mayflow_protocol::{
    AttemptId, JobId, Location, Priority, TaskId, TaskKind, TrackerId,
    live::Request,
    log::{Decision, Event},
    settings,
    shuffle::middle_phase,
    spec::JobSpec,
    task::{Launch, Outcome, Progress},
    usage::Usage,
};

use crate::{
    Closing, Config, Earlier, Effect, Frozen, Ledger, PhaseRound, Replayed, commit::Committer, journal::Journal,
    phase::TimeLeft, summary::Reporter, turn::Turn,
};

/// After a takeover, how long trackers get to report their attempts before tasks are launched afresh.
const ADOPTION_GRACE_MS: u64 = 1_000;
/// A commit that takes longer than this shows in the job's summary.
const QUICK_COMMIT_MS: u64 = 3_000;
/// How long an ended job waits for its killed attempts to stop writing.
const STOP_GRACE_MS: u64 = 3_000;

/// A job's place in line.
pub(crate) type Rank = (Reverse<Priority>, u64, JobId);

/// An attempt that has not ended.
pub(crate) struct Running {
    pub(crate) tracker: TrackerId,
    pub(crate) launch: Launch,
    pub(crate) started_ms: u64,
    pub(crate) sent_ms: u64,
    /// When its tracker last mentioned it; never, if the launch has not arrived.
    pub(crate) heard_ms: Option<u64>,
    pub(crate) progress: Progress,
    pub(crate) progressed_ms: u64,
}

impl Running {
    pub(crate) fn new(tracker: TrackerId, launch: Launch, now_ms: u64) -> Self {
        let progress = Progress::default();
        Self { tracker, launch, started_ms: now_ms, sent_ms: now_ms, heard_ms: None, progress, progressed_ms: now_ms }
    }
}

/// The ledger here runs ahead of the log by the journal's events. Nothing that depends on those leaves until they land.
pub(crate) struct JobInProgress {
    pub(crate) id: JobId,
    pub(crate) store: Location,
    pub(crate) spec: Arc<JobSpec>,
    pub(crate) priority: Priority,
    pub(crate) ledger: Ledger,
    pub(crate) journal: Journal,
    pub(crate) reporter: Reporter,
    pub(crate) committer: Committer,
    pub(crate) running: BTreeMap<AttemptId, Running>,
    /// For each kind, the unsettled tasks with no attempt running, and since when.
    pending: [BTreeMap<TaskId, u64>; TaskKind::ALL.len()],
    /// Those of them that only a container can finish.
    pub(crate) too_long: BTreeSet<TaskId>,
    /// Throttled tasks, and when they become pending.
    pub(crate) delayed: BTreeMap<TaskId, u64>,
    /// Tasks that deserve a second attempt.
    pub(crate) stragglers: BTreeSet<TaskId>,
    /// The jobs that must succeed first, each with whether the driver is looking up its fate.
    pub(crate) after: BTreeMap<JobId, bool>,
    /// Whether our `Adopted` is in the log. Until it is, our attempt numbers could be someone else's.
    adopted: bool,
    /// No task is launched before this time, which is when the current phase opened.
    pub(crate) opens_ms: u64,
    /// When the next attempt may start, while the store seems out of the tasks' reach.
    pub(crate) next_probe_ms: u64,
    /// The inputs that have been sent to the store, each with whether it has arrived.
    frozen: BTreeMap<PhaseRound, bool>,
    /// The latest round in which a middle phase was considered.
    considered: Option<u32>,
    decided_ms: u64,
}

impl JobInProgress {
    pub(crate) fn adopt(id: JobId, replayed: Replayed, epoch: u64, config: &Config, now_ms: u64) -> Self {
        let Replayed { store, spec, ledger, sequence, since_snapshot, submission, .. } = replayed;
        let mut job = Self {
            id,
            store,
            priority: spec.settings.priority(),
            after: spec.step.iter().flat_map(|step| &step.after).map(|job| (*job, false)).collect(),
            spec,
            opens_ms: now_ms + if ledger.adoptions > 0 { ADOPTION_GRACE_MS } else { 0 },
            ledger,
            journal: Journal::new(id, sequence, since_snapshot, epoch, config),
            reporter: Reporter::new(now_ms),
            committer: Committer::default(),
            running: BTreeMap::new(),
            pending: Default::default(),
            too_long: BTreeSet::new(),
            delayed: BTreeMap::new(),
            stragglers: BTreeSet::new(),
            adopted: false,
            next_probe_ms: 0,
            frozen: BTreeMap::new(),
            considered: None,
            decided_ms: now_ms,
        };
        job.journal.spend(submission);
        job.record(Event::Adopted);
        job.requeue_all(now_ms);
        job
    }

    pub(crate) fn rank(&self) -> Rank {
        (Reverse(self.priority), self.spec.submitted_ms, self.id)
    }

    pub(crate) fn was_adopted_before(&self) -> bool {
        self.ledger.adoptions > 1
    }

    /// The kind of task that may be launched now.
    pub(crate) fn open_phase(&self, now_ms: u64) -> Option<TaskKind> {
        let held = !self.adopted || now_ms < self.opens_ms || self.ledger.decision.is_some() || !self.after.is_empty();
        let is_ready = |kind: &TaskKind| self.inputs_of(*kind).all(|input| self.frozen.get(&input) == Some(&true));
        self.ledger.current_phase().filter(|kind| !held && is_ready(kind))
    }

    /// What must be stored before tasks of `kind` can run: the plan, if a setup task made it, and the list of their inputs.
    fn inputs_of(&self, kind: TaskKind) -> impl Iterator<Item = PhaseRound> + use<> {
        let plan = (kind != TaskKind::Setup && self.spec.plan.is_none()).then_some((TaskKind::Map, 0));
        plan.into_iter().chain(kind.reads_shuffle().then_some((kind, self.ledger.round)))
    }

    pub(crate) fn task(&self, kind: TaskKind, index: u32) -> TaskId {
        TaskId { job: self.id, kind, index }
    }

    pub(crate) fn pending(&self, kind: TaskKind) -> &BTreeMap<TaskId, u64> {
        &self.pending[kind as usize]
    }

    pub(crate) fn attempts_of(&self, task: TaskId) -> impl Iterator<Item = (&AttemptId, &Running)> {
        self.running.range(task.attempt(0)..=task.attempt(u32::MAX))
    }

    /// Whether the job could still use the result of `launch`, whoever launched it.
    pub(crate) fn wants(&self, launch: Launch) -> bool {
        let id = launch.attempt.task;
        self.ledger.decision.is_none() && self.ledger.has(id) && {
            let task = self.ledger.task(id);
            let current =
                launch.portion == task.portion && (!id.kind.reads_shuffle() || launch.round == self.ledger.round);
            current && !task.is_settled() && !task.ended.contains(&launch.attempt.number)
        }
    }

    pub(crate) fn start(&mut self, running: Running) {
        self.dequeue(running.launch.attempt.task);
        self.running.insert(running.launch.attempt, running);
    }

    pub(crate) fn obey(&mut self, requests: &[Request], turn: &mut Turn<'_>) {
        if let Some((_, priority)) = Request::latest_priority(requests) {
            self.priority = priority;
        }
        for request in requests {
            match *request {
                Request::Kill => {
                    self.committer.request_kill();
                    self.decide(Decision::Killed(Request::KILL_REASON.into()), turn);
                }
                Request::KillTask(attempt) => self.stop(attempt, Outcome::Killed(Request::KILL_REASON.into()), turn),
                Request::FailTask(attempt) => {
                    self.stop(attempt, Outcome::Failed("failed at a user's request".into()), turn)
                }
                Request::SetPriority(..) => {}
            }
        }
    }

    /// Takes in the state of a job that this one waits for.
    pub(crate) fn on_checked(&mut self, earlier: JobId, fate: Earlier, turn: &mut Turn<'_>) {
        let trouble = match fate {
            Earlier::Unfinished => {
                self.after.insert(earlier, false);
                return;
            }
            Earlier::Succeeded => {
                self.after.remove(&earlier);
                self.opens_ms = self.opens_ms.max(turn.now_ms);
                return;
            }
            Earlier::Retired => "which has retired. Run the pipeline again".to_owned(),
            Earlier::Ended(state) => format!("which ended as {state}"),
        };
        self.decide(Decision::Failed(format!("it reads the output of {earlier}, {trouble}")), turn);
    }

    pub(crate) fn decide(&mut self, decision: Decision, turn: &mut Turn<'_>) {
        if self.ledger.decision.is_none() {
            self.release(self.running.keys().copied().collect(), "the job ended", turn);
            self.record(Event::Decided(decision));
            self.decided_ms = turn.now_ms;
        }
    }

    pub(crate) fn requeue(&mut self, task: TaskId, now_ms: u64) {
        let state = self.ledger.task(task);
        if !state.is_settled() && self.attempts_of(task).next().is_none() && !self.delayed.contains_key(&task) {
            self.pending[task.kind as usize].entry(task).or_insert(now_ms);
            self.too_long.extend((state.needs == TimeLeft::Unlimited).then_some(task));
        }
    }

    pub(crate) fn requeue_all(&mut self, now_ms: u64) {
        for kind in TaskKind::ALL {
            for index in 0..self.ledger.phase(kind).len() {
                self.requeue(self.task(kind, index), now_ms);
            }
        }
    }

    pub(crate) fn dequeue(&mut self, task: TaskId) {
        self.pending[task.kind as usize].remove(&task);
        self.too_long.remove(&task);
        self.delayed.remove(&task);
        self.stragglers.remove(&task);
    }

    pub(crate) fn record(&mut self, event: Event) {
        self.ledger.apply(&event);
        self.journal.push(event);
    }

    /// All that the job has used, with what its running attempts have reported.
    pub(crate) fn usage(&self) -> Usage {
        self.running
            .values()
            .fold(self.ledger.usage + self.journal.spent(), |total, running| total + running.progress.usage)
    }

    /// Kills the job if it has passed its budget.
    pub(crate) fn check_budget(&mut self, turn: &mut Turn<'_>) {
        let settings = &self.spec.settings;
        let Some(budget) = settings.decimal(&settings::BUDGET) else { return };
        let spent = self.usage().usd(settings);
        if spent > budget {
            let reason = format!(
                "it has cost ${spent:.6}, which passes its budget of ${budget}. Raise {}",
                settings::BUDGET.name
            );
            self.decide(Decision::Killed(reason), turn);
        }
    }

    pub(crate) fn on_appended(&mut self, turn: &mut Turn<'_>) {
        self.adopted = true;
        self.journal.on_appended(turn);
        self.reporter.on_appended(turn);
    }

    pub(crate) fn on_frozen(&mut self, input: PhaseRound, turn: &mut Turn<'_>) {
        self.frozen.insert(input, true);
        self.opens_ms = self.opens_ms.max(turn.now_ms);
    }

    /// Takes whatever step the job's state allows. Returns what it takes to close the job, once it can be.
    pub(crate) fn advance(&mut self, turn: &mut Turn<'_>) -> Option<Closing> {
        match (&self.ledger.decision, self.ledger.current_phase()) {
            (Some(Decision::Committing), _) => self.give_up_commit_if_due(turn.now_ms),
            (None, Some(TaskKind::Reduce)) => self.consider_middle_phase(turn.now_ms),
            (None, None) => self.check_files(turn),
            (Some(_), _) | (None, Some(_)) => {}
        }
        let decided = self.ledger.decision.is_some();
        // The last results wait for the check, and share a record with the decision.
        if !decided && self.adopted && self.committer.is_busy() {
            return None;
        }
        let mut inputs = self.ledger.current_phase().into_iter().flat_map(|kind| self.inputs_of(kind));
        let unfrozen = inputs.find(|input| !decided && !self.frozen.contains_key(input));
        let flushed = self.journal.flush(decided || unfrozen.is_some() || !self.adopted, &mut self.ledger, turn);
        let is_committing = self.ledger.decision == Some(Decision::Committing) && !self.committer.is_done();
        let is_slow = self.committer.refusal().is_some() || turn.now_ms >= self.decided_ms + QUICK_COMMIT_MS;
        let has_news = !decided || (is_committing && is_slow);
        if has_news && (flushed || self.journal.is_clean()) {
            self.report_if_due(flushed, turn);
        }
        if !self.journal.is_clean() {
            return None;
        }
        if let Some(input) = unfrozen {
            self.freeze(input, turn);
        }
        let is_quiet = || turn.now_ms >= self.decided_ms + STOP_GRACE_MS || !turn.trackers.is_stopping(self.id);
        if !decided || !is_quiet() {
            return None;
        }
        if is_committing {
            self.commit_if_due(turn);
            return None;
        }
        Some(Closing {
            spec: self.spec.clone(),
            status: self.summary(turn),
            usage: self.usage(),
            output: self.output(),
        })
    }

    fn consider_middle_phase(&mut self, now_ms: u64) {
        if self.considered.replace(self.ledger.round) == Some(self.ledger.round) || self.ledger.middle_phase().is_some()
        {
            return;
        }
        let (outputs, reduces) = (self.ledger.outputs(TaskKind::Map), self.ledger.phase(TaskKind::Reduce).len());
        let bytes = outputs.iter().map(|output| output.bytes).sum();
        if let Some((kind, tasks)) = middle_phase(outputs.len() as u64, bytes, reduces, &self.spec.settings) {
            self.record(Event::PhaseAdded(kind, tasks));
            self.requeue_all(now_ms);
        }
    }

    fn freeze(&mut self, input: PhaseRound, turn: &mut Turn<'_>) {
        self.frozen.insert(input, false);
        let content = match (input.0, &self.ledger.plan) {
            (TaskKind::Map, Some(plan)) => Frozen::Plan(plan.clone()),
            (reader, _) => Frozen::Shuffle(self.ledger.shuffle_inputs(reader)),
        };
        turn.effects.push(Effect::Freeze { job: self.id, input, content });
    }
}
