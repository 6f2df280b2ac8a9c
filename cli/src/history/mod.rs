//! What a job's log says of its tasks and attempts. The pages, the API and the command line all show this.

mod advice;
mod logs;
mod pipeline;
mod report;

use std::collections::BTreeMap;

use futures::TryStreamExt;
pub(crate) use logs::LogText;
use mayflow::{JobStatus, RunningAttempt};
use mayflow_protocol::{
    AttemptId, JobId, Result, TaskId, TaskKind,
    counters::{FILE_INPUT, FRAMEWORK},
    log::{Ended, Event},
    store::Store,
    task::{Launch, Outcome, Stage},
};
pub(crate) use pipeline::PipelineStatus;
pub(crate) use report::Report;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Clocks and heartbeats blur times by about this much.
const OVERLAP_SLACK_MS: u64 = 200;

/// Where a task or an attempt is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum State {
    Pending,
    Running,
    Succeeded,
    Failed,
    /// It was stopped, or lost with its worker.
    Killed,
}

impl State {
    pub(crate) fn name(self) -> &'static str {
        ["pending", "running", "succeeded", "failed", "killed"][self as usize]
    }
}

/// One run of a task.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Attempt {
    #[schema(value_type = String)]
    pub(crate) id: AttemptId,
    /// The worker that ran it.
    pub(crate) tracker: String,
    pub(crate) state: State,
    /// In milliseconds since 1970.
    pub(crate) start_ms: u64,
    pub(crate) duration_ms: u64,
    /// Whether it started while another attempt of its task ran.
    pub(crate) speculative: bool,
    /// Why it did not succeed or, while it runs, its status.
    pub(crate) diagnostic: Option<String>,
    /// How many records it read, if it succeeded.
    pub(crate) records: u64,
    /// Their size, as stored.
    pub(crate) bytes: u64,
    #[serde(skip)]
    pub(crate) launch: Launch,
    #[serde(skip)]
    pub(crate) stages: Vec<(Stage, u64)>,
    #[serde(skip)]
    pub(crate) hot_keys: Vec<(String, u64)>,
    /// Whether it ended through no fault of its task or its worker, as the loser of a race does.
    #[serde(skip)]
    pub(crate) is_released: bool,
}

impl Attempt {
    fn ended(Ended { launch, tracker, time_ms, duration_ms, stages, outcome, .. }: Ended) -> Self {
        let mut attempt = Self::new(launch, tracker.to_string(), time_ms, duration_ms, outcome.diagnostic());
        (attempt.stages, attempt.is_released) = (stages, matches!(outcome, Outcome::Released(_)));
        match outcome {
            Outcome::Succeeded(success) => {
                let count =
                    |group, names: [&str; 2]| names.map(|name| success.counters.get(group, name).unsigned_abs());
                let [read, shuffled] = count(FRAMEWORK, ["MAP_INPUT_RECORDS", "REDUCE_INPUT_RECORDS"]);
                let bytes = success.counters.get(FILE_INPUT, "BYTES_READ")
                    + success.counters.get(FRAMEWORK, "REDUCE_SHUFFLE_BYTES");
                Self {
                    state: State::Succeeded,
                    records: read + shuffled,
                    bytes: bytes.unsigned_abs(),
                    hot_keys: success.hot_keys,
                    ..attempt
                }
            }
            Outcome::Failed(_) | Outcome::Fatal(_) => Self { state: State::Failed, ..attempt },
            _ => Self { state: State::Killed, ..attempt },
        }
    }

    fn running(running: &RunningAttempt, now_ms: u64) -> Self {
        let status = format!("{:.0}% {}", running.progress * 100.0, running.status);
        Self::new(
            Launch::new(running.attempt),
            running.tracker.clone(),
            now_ms,
            running.elapsed_ms,
            Some(status.trim_end()),
        )
    }

    fn new(launch: Launch, tracker: String, end_ms: u64, duration_ms: u64, diagnostic: Option<&str>) -> Self {
        let (speculative, records, bytes, stages, hot_keys, is_released) = Default::default();
        let (id, state, start_ms, diagnostic) =
            (launch.attempt, State::Running, end_ms.saturating_sub(duration_ms), diagnostic.map(str::to_owned));
        Self {
            id,
            tracker,
            state,
            start_ms,
            duration_ms,
            speculative,
            diagnostic,
            records,
            bytes,
            launch,
            stages,
            hot_keys,
            is_released,
        }
    }

    /// What it read, if that is known.
    pub(crate) fn input(&self) -> String {
        if self.state == State::Succeeded {
            format!("{} in {}", self.records, crate::format::size(self.bytes))
        } else {
            String::new()
        }
    }

    pub(crate) fn end_ms(&self) -> u64 {
        self.start_ms + self.duration_ms
    }

    /// Whether its end needs an explanation.
    pub(crate) fn is_fault(&self) -> bool {
        matches!(self.state, State::Failed | State::Killed) && !self.is_released
    }
}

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
    tasks: BTreeMap<TaskId, Vec<Attempt>>,
    /// The tasks that have a running attempt.
    running: Vec<TaskId>,
    /// How many JobTrackers have had the job.
    pub(crate) adoptions: u32,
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
        let mut records = store.read_log(status.id, self.next_record).await?;
        while let Some(record) = records.try_next().await? {
            self.next_record += 1;
            record.events.into_iter().for_each(|event| self.apply(event));
        }
        for running in status.running.iter().filter(|_| !status.state.is_finished()) {
            self.running.push(running.attempt.task);
            self.add(Attempt::running(running, status.updated_ms));
        }
        Ok(())
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Adopted => self.adoptions += 1,
            Event::AttemptEnded(ended) => self.add(Attempt::ended(*ended)),
            Event::MapOutputLost { attempt, diagnostic } => {
                for lost in self.tasks.entry(attempt.task).or_default().iter_mut().filter(|known| known.id == attempt) {
                    (lost.state, lost.diagnostic) = (State::Killed, Some(diagnostic.clone()));
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, attempt: Attempt) {
        let attempts = self.tasks.entry(attempt.id.task).or_insert_with(|| Vec::with_capacity(1));
        if let Err(at) = attempts.binary_search_by_key(&attempt.id, |known| known.id) {
            attempts.insert(at, attempt);
        }
        for at in 1..attempts.len() {
            attempts[at].speculative = attempts[at].start_ms + OVERLAP_SLACK_MS < attempts[at - 1].end_ms();
        }
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.tasks.values().flatten()
    }

    /// The latest success of each task of `kind` that has one.
    pub(crate) fn winners(&self, kind: TaskKind) -> impl Iterator<Item = &Attempt> {
        let of_kind = self.tasks.iter().filter(move |(task, _)| task.kind == kind);
        of_kind.filter_map(|(_, attempts)| attempts.iter().rfind(|attempt| attempt.state == State::Succeeded))
    }

    fn attempts_of(&self, task: TaskId) -> &[Attempt] {
        self.tasks.get(&task).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempts_of(id.task).iter().find(|attempt| attempt.id == id)
    }

    /// Every task, whether or not it has started.
    pub(crate) fn task_ids(&self, status: &JobStatus) -> impl Iterator<Item = TaskId> {
        let (job, maps, reduces): (JobId, _, _) = (status.id, status.maps.total, status.reduces.total);
        TaskKind::ALL.into_iter().flat_map(move |kind| {
            let seen =
                self.tasks.range(TaskId { job, kind, index: 0 }..=TaskId { job, kind, index: u32::MAX }).next_back();
            let total = match kind {
                TaskKind::Map => maps,
                TaskKind::Reduce => reduces,
                _ => 0,
            };
            (0..total.max(seen.map_or(0, |(last, _)| last.index + 1))).map(move |index| TaskId { job, kind, index })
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
