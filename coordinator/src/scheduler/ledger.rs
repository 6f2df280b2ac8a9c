//! What a job's log adds up to. A snapshot is this, stored.

use std::collections::{BTreeMap, VecDeque};

use mayflow_protocol::{
    AttemptId, Error, Result, TaskId, TaskKind, TrackerId,
    counters::{self, Counters},
    log::{Decision, Event},
    spec::JobSpec,
    status::AttemptFailure,
    task::Outcome,
};
use serde::{Deserialize, Serialize};

/// How many failures a summary shows.
const RECENT_FAILURES: usize = 10;

/// The durable state of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(super) adoptions: u32,
    /// How many map outputs have been lost.
    pub(super) round: u32,
    pub(super) decision: Option<Decision>,
    maps: Phase,
    reduces: Phase,
    /// Group, name and total over the winners. Each winner keeps only values, in this order.
    counters: Vec<(String, String, i64)>,
    pub(super) tracker_failures: BTreeMap<TrackerId, u32>,
    pub(super) recent_failures: VecDeque<AttemptFailure>,
}

/// A job's maps, or its reduces.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Phase {
    pub(super) tasks: Vec<TaskInProgress>,
    pub(super) won: u32,
    pub(super) given_up: u32,
    /// The running time of the winners.
    pub(super) won_ms: u64,
    pub(super) ended: u64,
    failed: u64,
    killed: u64,
    total_ms: u64,
}

/// The attempts of one task that have ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TaskInProgress {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) winner: Option<Winner>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) given_up: bool,
    /// Their numbers. A result for one of these is a repeat, or comes too late.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) ended: Vec<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) kills: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) throttles: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) failed_on: Vec<TrackerId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Winner {
    pub(super) number: u32,
    pub(super) shuffle_bytes: u64,
    duration_ms: u64,
    counters: Vec<i64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Phase {
    fn new(tasks: u32) -> Self {
        Self { tasks: vec![TaskInProgress::default(); tasks as usize], ..Self::default() }
    }

    pub(super) fn is_complete(&self) -> bool {
        (self.won + self.given_up) as usize == self.tasks.len()
    }

    /// Each task's index and winner.
    pub(super) fn winners(&self) -> impl Iterator<Item = (u32, &Winner)> {
        (0..).zip(&self.tasks).filter_map(|(index, task)| Some((index, task.winner.as_ref()?)))
    }
}

impl TaskInProgress {
    pub(super) fn is_settled(&self) -> bool {
        self.winner.is_some() || self.given_up
    }
}

impl Ledger {
    pub(crate) fn new(spec: &JobSpec) -> Self {
        Self { maps: Phase::new(spec.maps), reduces: Phase::new(spec.reduces), ..Self::default() }
    }

    pub(super) fn phase(&self, kind: TaskKind) -> &Phase {
        match kind {
            TaskKind::Map => &self.maps,
            TaskKind::Reduce => &self.reduces,
        }
    }

    fn phase_mut(&mut self, kind: TaskKind) -> &mut Phase {
        match kind {
            TaskKind::Map => &mut self.maps,
            TaskKind::Reduce => &mut self.reduces,
        }
    }

    pub(super) fn has(&self, task: TaskId) -> bool {
        (task.index as usize) < self.phase(task.kind).tasks.len()
    }

    /// `task` must be one that the job [has](Self::has).
    pub(super) fn task(&self, task: TaskId) -> &TaskInProgress {
        &self.phase(task.kind).tasks[task.index as usize]
    }

    /// Refuses an event, read from the store, that cannot belong to this job.
    pub(crate) fn check(&self, event: &Event) -> Result<()> {
        match event {
            Event::AttemptEnded { attempt, .. } | Event::GaveUp(attempt) | Event::MapOutputLost { attempt, .. }
                if !self.has(attempt.task) =>
            {
                Err(Error::corrupt(format!("the log names {attempt}, but the job has no such task")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        match event {
            Event::Adopted => self.adoptions += 1,
            _ if self.decision.is_some() => {}
            Event::Decided(decision) => self.decision = Some(decision.clone()),
            Event::AttemptEnded { attempt, tracker, duration_ms, outcome } => {
                self.end_attempt(*attempt, tracker, *duration_ms, outcome);
            }
            Event::GaveUp(attempt) => {
                let phase = self.phase_mut(attempt.task.kind);
                phase.tasks[attempt.task.index as usize].given_up = true;
                phase.given_up += 1;
            }
            Event::MapOutputLost { attempt, diagnostic } => self.lose_map_output(*attempt, diagnostic),
        }
    }

    fn end_attempt(&mut self, attempt: AttemptId, tracker: &TrackerId, duration_ms: u64, outcome: &Outcome) {
        let phase = self.phase_mut(attempt.task.kind);
        let task = &mut phase.tasks[attempt.task.index as usize];
        task.ended.push(attempt.number);
        phase.ended += 1;
        phase.total_ms += duration_ms;
        let diagnostic = match outcome {
            Outcome::Succeeded { counters, shuffle_bytes } if !task.is_settled() => {
                let counters = self.add_counters(counters);
                let winner = Winner { number: attempt.number, shuffle_bytes: *shuffle_bytes, duration_ms, counters };
                return self.crown(attempt.task, winner);
            }
            Outcome::Succeeded { .. } | Outcome::Released(_) | Outcome::FetchFailed(..) => {
                phase.killed += 1;
                return;
            }
            Outcome::Failed(diagnostic) | Outcome::Fatal(diagnostic) => {
                task.failures += 1;
                task.failed_on.push(tracker.clone());
                phase.failed += 1;
                *self.tracker_failures.entry(tracker.clone()).or_default() += 1;
                diagnostic
            }
            Outcome::Killed(diagnostic) => {
                task.kills += 1;
                task.failed_on.push(tracker.clone());
                phase.killed += 1;
                diagnostic
            }
            Outcome::Throttled(diagnostic) => {
                task.throttles += 1;
                phase.killed += 1;
                diagnostic
            }
        };
        self.note_failure(attempt, diagnostic);
    }

    /// Mappers may be nondeterministic, so no reduce that could have read the old output may stand.
    fn lose_map_output(&mut self, attempt: AttemptId, diagnostic: &str) {
        self.round += 1;
        self.depose(attempt.task);
        self.maps.tasks[attempt.task.index as usize].failures += 1;
        self.maps.failed += 1;
        for index in 0..self.reduces.tasks.len() as u32 {
            if self.depose(TaskId { kind: TaskKind::Reduce, index, ..attempt.task }) {
                self.reduces.killed += 1;
            }
        }
        self.note_failure(attempt, diagnostic);
    }

    fn crown(&mut self, task: TaskId, winner: Winner) {
        let phase = self.phase_mut(task.kind);
        phase.won += 1;
        phase.won_ms += winner.duration_ms;
        phase.tasks[task.index as usize].winner = Some(winner);
    }

    /// Takes back a task's win. Returns whether it had one.
    fn depose(&mut self, task: TaskId) -> bool {
        let phase = self.phase_mut(task.kind);
        let Some(winner) = phase.tasks[task.index as usize].winner.take() else { return false };
        phase.won -= 1;
        phase.won_ms -= winner.duration_ms;
        for ((.., total), value) in self.counters.iter_mut().zip(winner.counters) {
            *total = total.wrapping_sub(value);
        }
        true
    }

    fn add_counters(&mut self, counters: &Counters) -> Vec<i64> {
        let mut values = Vec::with_capacity(self.counters.len());
        for (group, name, value) in counters.iter() {
            let known = self.counters.iter().position(|known| known.1 == name && known.0 == group);
            let at = known.unwrap_or_else(|| {
                self.counters.push((group.to_owned(), name.to_owned(), 0));
                self.counters.len() - 1
            });
            values.resize(values.len().max(at + 1), 0);
            values[at] = value;
            self.counters[at].2 = self.counters[at].2.wrapping_add(value);
        }
        values
    }

    fn note_failure(&mut self, attempt: AttemptId, diagnostic: &str) {
        if self.recent_failures.len() == RECENT_FAILURES {
            self.recent_failures.pop_front();
        }
        self.recent_failures.push_back(AttemptFailure::new(attempt, diagnostic.to_owned()));
    }

    pub(super) fn user_counters(&self) -> usize {
        self.counters.iter().filter(|(group, ..)| !counters::is_standard(group)).count()
    }

    /// The winners' totals, and the JobTracker's own counters.
    pub(super) fn counters(&self) -> Counters {
        let mut all = Counters::default();
        for (group, name, total) in &self.counters {
            all.add(group, name, *total);
        }
        for (phase, suffix) in [(&self.maps, "MAPS"), (&self.reduces, "REDUCES")] {
            let values = [phase.ended, phase.failed, phase.killed, phase.total_ms];
            for (prefix, value) in ["TOTAL_LAUNCHED", "NUM_FAILED", "NUM_KILLED", "MILLIS"].into_iter().zip(values) {
                all.add(counters::JOB, &format!("{prefix}_{suffix}"), value as i64);
            }
        }
        all
    }
}
