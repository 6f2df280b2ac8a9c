//! Why a job took as long as it did, or failed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use mayflow::JobStatus;
use mayflow_protocol::{AttemptId, TaskKind, TaskSet, spec::JobSpec, task::Activity};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Attempt, History, Skew, StageReport, State, advice::advise, elapsed_ms};

const SLOWEST_SHOWN: usize = 5;
const CAUSES_SHOWN: usize = 20;
const TRACKERS_SHOWN: usize = 5;

/// An analysis of a job's attempts.
#[derive(Serialize, ToSchema)]
pub(crate) struct Report {
    /// From submission to the end, or to now.
    pub(crate) elapsed_ms: u64,
    /// From submission to the first attempt.
    pub(crate) queued_ms: u64,
    /// From the last attempt to the end of a finished job.
    pub(crate) closing_ms: u64,
    /// How many times another JobTracker took the job over.
    pub(crate) takeovers: u32,
    /// In order. A job that has retired has none.
    pub(crate) stages: Vec<StageReport>,
    pub(crate) phases: Vec<Phase>,
    pub(crate) slowest: Vec<Attempt>,
    /// The number of the stage that has taken longest, from 1. The skew and the advice are about that one.
    pub(crate) slowest_stage: u32,
    /// Absent until a reduce has started.
    pub(crate) skew: Option<Skew>,
    /// The one that failed the job comes first, and then the commonest.
    pub(crate) failures: Vec<Cause>,
    /// What to change.
    pub(crate) advice: Vec<String>,
}

/// The tasks of one kind in one stage.
#[derive(Serialize, ToSchema)]
pub(crate) struct Phase {
    /// The stage's number, from 1.
    pub(crate) stage: u32,
    pub(crate) kind: &'static str,
    pub(crate) attempts: usize,
    /// From its first attempt's start to its last one's end.
    pub(crate) elapsed_ms: u64,
    pub(crate) median_ms: u64,
    pub(crate) longest_ms: u64,
    /// The time in each activity, over all of its attempts that have ended.
    #[serde(rename = "stage_ms")]
    pub(crate) activity_ms: BTreeMap<&'static str, u64>,
}

/// Attempts that failed, or were lost, in the same way.
#[derive(Serialize, ToSchema)]
pub(crate) struct Cause {
    pub(crate) attempts: usize,
    pub(crate) state: State,
    /// The one that failed the job, or else the first.
    #[schema(value_type = String)]
    pub(crate) example: AttemptId,
    pub(crate) diagnostic: String,
    /// A few of the workers on which it happened.
    pub(crate) trackers: BTreeSet<String>,
}

impl Report {
    pub(crate) fn new(history: &History, status: &JobStatus) -> Self {
        let first_ms = history.attempts().map(|attempt| attempt.start_ms).min();
        let last_ms = history.attempts().map(Attempt::end_ms).max().filter(|_| status.state.is_finished());
        let mut slowest: Vec<_> = history.attempts().filter(|attempt| !attempt.is_released).collect();
        slowest.sort_by_key(|attempt| Reverse(attempt.duration_ms));
        let stage = history.slowest_stage();
        let sets: BTreeSet<_> = history.attempts().map(|attempt| attempt.id.task.set()).collect();
        let stages = (0..).zip(history.spec.iter().flat_map(JobSpec::stages));
        let elapsed_ms = elapsed_ms(status);
        let mut report = Self {
            elapsed_ms,
            queued_ms: first_ms.map_or(elapsed_ms, |first_ms| first_ms.saturating_sub(status.submitted_ms)),
            closing_ms: last_ms.map_or(0, |last_ms| status.updated_ms.saturating_sub(last_ms)),
            takeovers: history.adoptions().saturating_sub(1),
            stages: stages.map(|(place, spec)| StageReport::new(history, place, spec)).collect(),
            phases: sets.into_iter().filter_map(|set| Phase::new(history, set)).collect(),
            slowest: slowest.into_iter().take(SLOWEST_SHOWN).cloned().collect(),
            slowest_stage: stage + 1,
            skew: Skew::new(history, stage, status),
            failures: causes(history, status),
            advice: Vec::new(),
        };
        report.advice = advise(&report, history, status);
        report
    }

    /// The slowest stage's tasks of `kind`.
    pub(super) fn set(&self, kind: TaskKind) -> TaskSet {
        TaskSet { stage: self.slowest_stage - 1, kind }
    }

    pub(crate) fn phase(&self, set: TaskSet) -> Option<&Phase> {
        self.phases.iter().find(|phase| (phase.stage, phase.kind) == (set.stage + 1, set.kind.name()))
    }
}

impl Phase {
    fn new(history: &History, set: TaskSet) -> Option<Self> {
        let mut attempts: Vec<_> = history.attempts().filter(|attempt| attempt.id.task.set() == set).collect();
        attempts.sort_unstable_by_key(|attempt| attempt.duration_ms);
        let start_ms = attempts.iter().map(|attempt| attempt.start_ms).min()?;
        let end_ms = attempts.iter().map(|attempt| attempt.end_ms()).max()?;
        let mut activity_ms = BTreeMap::new();
        for attempt in attempts.iter().filter(|attempt| attempt.state != State::Running) {
            for (activity, from_ms, to_ms) in Activity::spans(&attempt.activities, attempt.duration_ms) {
                *activity_ms.entry(activity).or_default() += to_ms - from_ms;
            }
        }
        let median_ms = attempts[(attempts.len() - 1) / 2].duration_ms;
        let longest_ms = attempts.last()?.duration_ms;
        Some(Self {
            stage: set.stage + 1,
            kind: set.kind.name(),
            attempts: attempts.len(),
            elapsed_ms: end_ms - start_ms,
            median_ms,
            longest_ms,
            activity_ms,
        })
    }

    /// Its kind, after its stage if the job has several.
    pub(crate) fn name(&self, status: &JobStatus) -> String {
        match status.stages.get(self.stage as usize - 1) {
            Some(stage) => format!("{}. {}: {}", self.stage, stage.name, self.kind),
            None => self.kind.to_owned(),
        }
    }

    /// Such as `map 80%, sort 15%, start 5%`.
    pub(crate) fn shares(&self) -> String {
        let total = self.activity_ms.values().sum::<u64>().max(1);
        let mut shares: Vec<_> =
            self.activity_ms.iter().map(|(name, ms)| (Reverse((ms * 100 + total / 2) / total), name)).collect();
        shares.sort_unstable();
        let shown = shares
            .iter()
            .filter(|(Reverse(share), _)| *share > 0)
            .map(|(Reverse(share), name)| format!("{name} {share}%"));
        shown.collect::<Vec<_>>().join(", ")
    }
}

fn causes(history: &History, status: &JobStatus) -> Vec<Cause> {
    let fatal = history.fatal_attempt(status);
    let mut causes = BTreeMap::new();
    for attempt in history.attempts().filter(|attempt| attempt.is_fault()) {
        let diagnostic = attempt.diagnostic.as_deref().unwrap_or_default();
        let new = || Cause {
            attempts: 0,
            state: attempt.state,
            example: attempt.id,
            diagnostic: diagnostic.to_owned(),
            trackers: BTreeSet::new(),
        };
        let cause = causes.entry(gist(diagnostic)).or_insert_with(new);
        cause.attempts += 1;
        if fatal == Some(attempt.id) {
            cause.example = attempt.id;
            diagnostic.clone_into(&mut cause.diagnostic);
        }
        if cause.trackers.len() < TRACKERS_SHOWN {
            cause.trackers.insert(attempt.tracker.clone());
        }
    }
    let mut causes: Vec<_> = causes.into_values().collect();
    causes.sort_by_key(|cause| (fatal != Some(cause.example), Reverse(cause.attempts)));
    causes.truncate(CAUSES_SHOWN);
    causes
}

/// The first and last lines of a diagnostic, without what differs between attempts: numbers, paths and quoted text.
fn gist(diagnostic: &str) -> String {
    let lines = [diagnostic.lines().next(), diagnostic.lines().next_back()].into_iter().flatten();
    let words = lines.flat_map(|line| line.split(['"', '\'']).step_by(2)).flat_map(str::split_whitespace);
    words.filter(|word| !word.contains(|letter: char| letter == '/' || letter.is_ascii_digit())).collect()
}
