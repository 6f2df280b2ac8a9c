//! What a job's log says of its tasks and attempts. The pages, the API and the command line all show this.

mod advice;
mod attempt;
mod logs;
mod pipeline;
mod report;

use std::collections::BTreeMap;

pub(crate) use attempt::{Attempt, State};
use futures::TryStreamExt;
pub(crate) use logs::LogText;
use mayflow::JobStatus;
use mayflow_io::store::Store;
use mayflow_protocol::{AttemptId, Error, ErrorKind, JobId, Result, TaskId, TaskKind, log::Event};
pub(crate) use pipeline::PipelineStatus;
pub(crate) use report::Report;
use serde::Serialize;
use utoipa::ToSchema;

/// Clocks and heartbeats blur times by about this much.
const OVERLAP_SLACK_MS: u64 = 200;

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
        self.log_fault = match self.read_records(store, status.id).await {
            Ok(()) => None,
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(error) => Some(error),
        };
        for running in status.running.iter().filter(|_| !status.state.is_finished()) {
            self.running.push(running.attempt.task);
            self.add(Attempt::running(running, status.updated_ms));
        }
        Ok(())
    }

    async fn read_records(&mut self, store: &Store, job: JobId) -> Result<()> {
        let mut records = store.read_log(job, self.next_record).await?;
        while let Some(record) = records.try_next().await? {
            self.next_record += 1;
            record.events.into_iter().for_each(|event| self.apply(event));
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
