//! What each stage of a job does, and where its time went.

use std::{cmp::Reverse, collections::BTreeMap};

use mayflow_protocol::{TaskKind, TaskSet, stage::StageSpec};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Attempt, History};
use crate::format::duration;

const FUNCTIONS_SHOWN: usize = 10;

/// One stage, as far as its tasks have finished.
#[derive(Serialize, ToSchema)]
pub(crate) struct StageReport {
    /// What it does, if it is of a chain in Python.
    pub(crate) operators: Vec<String>,
    pub(crate) records_read: u64,
    pub(crate) records_written: u64,
    /// From its first attempt's start to its last one's end.
    pub(crate) elapsed_ms: u64,
    /// The time of its tasks, added up.
    pub(crate) task_ms: u64,
    /// Those that took longest.
    pub(crate) functions: Vec<FunctionTime>,
}

/// The time in one of the user's functions and in what that calls, over all tasks.
#[derive(Serialize, ToSchema)]
pub(crate) struct FunctionTime {
    /// With its file and its line.
    pub(crate) name: String,
    pub(crate) ms: u64,
}

impl StageReport {
    pub(super) fn new(history: &History, place: u32, spec: &StageSpec) -> Self {
        let attempts = || history.attempts().filter(|attempt| attempt.id.task.stage == place);
        let winners = || TaskSet::all_of(place).into_iter().flat_map(|set| history.winners(set));
        let total = |name| history.stage(place).map_or(0, |stage| stage.framework_total(name));
        let has_reduces = history.stage(place).is_some_and(|stage| stage.count(TaskKind::Reduce) > 0);
        let span = attempts().map(|attempt| attempt.start_ms).min().zip(attempts().map(Attempt::end_ms).max());
        let mut functions = BTreeMap::<&str, u64>::new();
        for (name, ms) in winners().flat_map(|attempt| &attempt.functions) {
            *functions.entry(name).or_default() += ms;
        }
        let mut functions =
            Vec::from_iter(functions.into_iter().map(|(name, ms)| FunctionTime { name: name.into(), ms }));
        functions.sort_by_key(|function| Reverse(function.ms));
        functions.truncate(FUNCTIONS_SHOWN);
        Self {
            operators: spec.operators.clone(),
            records_read: total("MAP_INPUT_RECORDS"),
            records_written: total(if has_reduces { "REDUCE_OUTPUT_RECORDS" } else { "MAP_OUTPUT_RECORDS" }),
            elapsed_ms: span.map_or(0, |(start_ms, end_ms)| end_ms - start_ms),
            task_ms: winners().map(|attempt| attempt.duration_ms).sum(),
            functions,
        }
    }

    /// Such as `8.1 s, 90%`.
    pub(crate) fn share_of(&self, function: &FunctionTime) -> String {
        format!("{}, {}%", duration(function.ms), (function.ms * 100 / self.task_ms.max(1)).min(100))
    }
}
