//! What a job's log says of its tasks and attempts. The pages, the API and the command line all show this.

mod advice;
mod attempt;
mod bad_records;
mod logs;
mod pipeline;
mod report;
mod skew;
mod stages;

use std::collections::BTreeMap;

pub(crate) use attempt::{Attempt, State};
pub(crate) use bad_records::BadRecord;
use futures::TryStreamExt;
pub(crate) use logs::LogText;
use mayflow::{JobState, JobStatus};
use mayflow_io::{Clock, fs::if_found, store::Store};
use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId, Result, TaskId, TaskKind, TaskSet, plan::Plan, spec::JobSpec,
};
use mayflow_scheduler::{AttemptChange, Ledger, Stage};
pub(crate) use pipeline::{PipelineStatus, StepStatus};
pub(crate) use report::Report;
use serde::Serialize;
pub(crate) use skew::Skew;
pub(crate) use stages::StageReport;
use utoipa::ToSchema;

/// Clocks and heartbeats blur times by about this much.
const OVERLAP_SLACK_MS: u64 = 200;

type Attempts = BTreeMap<TaskId, Vec<Attempt>>;

/// A task, with its attempts in the order in which they were launched.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Task {
    #[schema(value_type = String)]
    pub(crate) id: TaskId,
    pub(crate) state: State,
    pub(crate) attempts: Vec<Attempt>,
}

/// A job's attempts: those in its log, and those that its latest status says are running.
#[derive(Default)]
pub(crate) struct History {
    /// The number of the first record that has not been read.
    next_record: u64,
    tasks: Attempts,
    /// The tasks that have a running attempt.
    running: Vec<TaskId>,
    /// What the records so far add up to, as the scheduler sees it.
    ledger: Option<Ledger>,
    /// None if the job has retired.
    spec: Option<JobSpec>,
    /// What a command needs to find the job.
    store_flag: String,
    /// Why the rest of the log cannot be read, if it cannot.
    pub(crate) log_fault: Option<Error>,
}

impl History {
    pub(crate) async fn read(store: &Store, status: &JobStatus) -> Result<Self> {
        let mut history = Self::default();
        history.catch_up(store, status).await.map(|()| history)
    }

    /// Reads only what is new.
    pub(crate) async fn catch_up(&mut self, store: &Store, status: &JobStatus) -> Result<()> {
        for task in std::mem::take(&mut self.running) {
            self.tasks.entry(task).or_default().retain(|attempt| attempt.state != State::Running);
        }
        self.store_flag = store_flag(store);
        self.log_fault = match self.read_records(store, status.id).await {
            Ok(()) => None,
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(error) => Some(error),
        };
        for running in status.running.iter().filter(|_| !status.state.is_finished()) {
            self.running.push(running.attempt.task);
            add(&mut self.tasks, Attempt::running(running, status.updated_ms));
        }
        Ok(())
    }

    async fn read_records(&mut self, store: &Store, job: JobId) -> Result<()> {
        let ledger = match &mut self.ledger {
            Some(ledger) => ledger,
            None => {
                // A job that has retired has neither a spec nor a log.
                let Some(spec) = if_found(store.spec(job).await)? else { return Ok(()) };
                self.ledger.insert(Ledger::new(self.spec.insert(spec)))
            }
        };
        let mut records = store.read_log(job, self.next_record).await?;
        while let Some(record) = records.try_next().await? {
            ledger.replay(&record, |change| note(&mut self.tasks, change))?;
            self.next_record += 1;
        }
        Ok(())
    }

    fn is_python(&self) -> bool {
        self.spec.as_ref().is_some_and(JobSpec::is_python)
    }

    /// How many JobTrackers have had the job.
    pub(crate) fn adoptions(&self) -> u32 {
        self.ledger.as_ref().map_or(0, |ledger| ledger.adoptions)
    }

    fn stage(&self, place: u32) -> Option<&Stage> {
        self.ledger.as_ref()?.stages.get(place as usize)
    }

    pub(crate) fn plan(&self, stage: u32) -> Option<&Plan> {
        self.stage(stage)?.plan.as_ref()
    }

    /// The stage that has taken longest, which is the one to give advice on.
    fn slowest_stage(&self) -> u32 {
        let mut spans = BTreeMap::new();
        for attempt in self.attempts() {
            let (start_ms, end_ms) = spans.entry(attempt.id.task.stage).or_insert((u64::MAX, 0));
            (*start_ms, *end_ms) = (attempt.start_ms.min(*start_ms), attempt.end_ms().max(*end_ms));
        }
        spans.into_iter().max_by_key(|(_, (start_ms, end_ms))| end_ms - start_ms).map_or(0, |(stage, _)| stage)
    }

    /// The attempt that the job failed of. Its diagnostic names that before any other.
    fn fatal_attempt(&self, status: &JobStatus) -> Option<AttemptId> {
        let diagnostic = status.diagnostic.as_ref().filter(|_| status.state == JobState::Failed)?;
        diagnostic.split([' ', ':']).filter_map(|word| word.parse().ok()).find(|id| self.attempt(*id).is_some())
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.tasks.values().flatten()
    }

    /// The attempts whose results stand for the tasks of `set`.
    pub(crate) fn winners(&self, set: TaskSet) -> impl Iterator<Item = &Attempt> {
        let tasks = self.tasks.keys().filter(move |task| task.set() == set);
        tasks.filter_map(|task| self.attempt(self.ledger.as_ref()?.winner(*task)?))
    }

    fn attempts_of(&self, task: TaskId) -> &[Attempt] {
        self.tasks.get(&task).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempts_of(id.task).iter().find(|attempt| attempt.id == id)
    }

    /// Every task, whether or not it has started.
    pub(crate) fn task_ids(&self, status: &JobStatus) -> impl Iterator<Item = TaskId> {
        let job = status.id;
        let mut stages: Vec<_> = status.stages.iter().map(|stage| (stage.maps, stage.reduces)).collect();
        stages.extend(stages.is_empty().then_some((status.maps, status.reduces)));
        let sets = (0..).zip(stages).flat_map(|(place, counts)| TaskSet::all_of(place).map(|set| (set, counts)));
        sets.flat_map(move |(set, (maps, reduces))| {
            let logged = self.stage(set.stage).map_or(0, |stage| stage.count(set.kind));
            // The summary outlives the log.
            let summarized = match set.kind {
                TaskKind::Map => maps.total,
                TaskKind::Reduce => reduces.total,
                _ => 0,
            };
            (0..logged.max(summarized)).map(move |index| set.task(job, index))
        })
    }

    pub(crate) fn state_of(&self, task: TaskId, status: &JobStatus) -> State {
        let has = |state| self.attempts_of(task).iter().any(|attempt| attempt.state == state);
        let ended = [State::Failed, State::Killed].into_iter().filter(|_| status.state.is_finished());
        [State::Succeeded, State::Running].into_iter().chain(ended).find(|state| has(*state)).unwrap_or(State::Pending)
    }

    pub(crate) fn task(&self, id: TaskId, status: &JobStatus) -> Task {
        Task { id, state: self.state_of(id, status), attempts: self.attempts_of(id).to_vec() }
    }
}

/// From a job's submission to its end, or to now. The summary of a job that waits is seldom written.
pub(crate) fn elapsed_ms(status: &JobStatus) -> u64 {
    let now_ms = if status.state.is_finished() { 0 } else { Clock::system().now_ms() };
    now_ms.max(status.updated_ms).saturating_sub(status.submitted_ms)
}

/// What a command needs to find the jobs of `store`.
pub(crate) fn store_flag(store: &Store) -> String {
    let root = store.layout.root().as_str();
    format!("--store {}", shlex::try_quote(root).unwrap_or(root.into()))
}

fn note(tasks: &mut Attempts, change: AttemptChange<'_>) {
    match change {
        AttemptChange::Ended(ended) => add(tasks, Attempt::ended(ended.clone())),
        AttemptChange::OutputLost(id, diagnostic) => {
            if let Some(lost) = tasks.entry(id.task).or_default().iter_mut().find(|known| known.id == id) {
                lost.state = State::Killed;
                lost.diagnostic = Some(diagnostic.to_owned());
            }
        }
    }
}

fn add(tasks: &mut Attempts, attempt: Attempt) {
    let attempts = tasks.entry(attempt.id.task).or_insert_with(|| Vec::with_capacity(1));
    if let Err(at) = attempts.binary_search_by_key(&attempt.id, |known| known.id) {
        attempts.insert(at, attempt);
    }
    for at in 1..attempts.len() {
        attempts[at].speculative = attempts[at].start_ms + OVERLAP_SLACK_MS < attempts[at - 1].end_ms();
    }
}
