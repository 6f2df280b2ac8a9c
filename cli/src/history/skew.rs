//! How evenly a stage's records fall on its reduces, whether or not those have finished.

use std::{cmp::Reverse, collections::BTreeMap};

use mayflow::{JobState, JobStatus};
use mayflow_protocol::{AttemptId, TaskKind, TaskSet};
use mayflow_scheduler::Stage;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Attempt, History, State};
use crate::format::{count, number};

const HOT_KEYS_SHOWN: usize = 3;

/// How the largest reduce compares with the others.
#[derive(Serialize, ToSchema)]
pub(crate) struct Skew {
    /// The largest reduce's number or, if that is one of several `unfinished`, the number of the one that has run longest.
    pub(crate) reduce: u32,
    pub(crate) records: u64,
    /// How many unfinished reduces may be the largest. If several, `records` is only the least that it can have.
    pub(crate) unfinished: u32,
    /// Its records over the mean of the others'; 1 if there are none.
    pub(crate) ratio: f64,
    /// The records of all the reduces.
    pub(crate) total_records: u64,
    /// The keys with the most values.
    pub(crate) hot_keys: Vec<HotKey>,
    /// Those whose size is known, by number.
    #[serde(skip)]
    pub(crate) partitions: BTreeMap<u32, Partition>,
    #[serde(skip)]
    pub(crate) reduces: u32,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct HotKey {
    pub(crate) key: String,
    pub(crate) records: u64,
    /// The key in a sentence. One of Python's shows its own type.
    #[serde(skip)]
    pub(crate) quoted: String,
}

/// One reduce's input.
#[derive(Clone, Copy)]
pub(crate) struct Partition {
    pub(crate) records: u64,
    pub(crate) attempt: AttemptId,
    pub(crate) state: State,
}

impl Partition {
    fn new(attempt: &Attempt, records: u64) -> Self {
        Self { records, attempt: attempt.id, state: attempt.state }
    }
}

impl Skew {
    pub(super) fn new(history: &History, stage: u32, status: &JobStatus) -> Option<Self> {
        let [map_set, reduce_set] = [TaskKind::Map, TaskKind::Reduce].map(|kind| TaskSet { stage, kind });
        let mut partitions = BTreeMap::new();
        for reduce in history.winners(reduce_set) {
            // A reduce that was cut is several tasks.
            partitions.entry(reduce.partition()).or_insert(Partition::new(reduce, 0)).records += reduce.records;
        }
        let reduces = history.plan(stage)?.reduces;
        let unfinished = reduces.saturating_sub(partitions.len() as u32);
        let reduced: u64 = partitions.values().map(|partition| partition.records).sum();
        let total_records =
            if status.state == JobState::Succeeded { reduced } else { shuffled(history.stage(stage)?).max(reduced) };
        let of_maps = hot_keys(history, map_set);
        let left = total_records - reduced;
        let at_least =
            left.div_ceil(unfinished.max(1).into()).max(of_maps.first().map_or(0, |hot| hot.records)).min(left);

        let is_unfinished =
            |attempt: &&Attempt| attempt.id.task.set() == reduce_set && !partitions.contains_key(&attempt.partition());
        let slowest = history.attempts().filter(is_unfinished).max_by_key(|attempt| attempt.duration_ms);
        let largest = partitions.iter().max_by_key(|(_, partition)| partition.records);
        let largest = largest.map(|(reduce, partition)| (*reduce, partition.records));
        if let (Some(slowest), 1) = (slowest, unfinished) {
            partitions.insert(slowest.partition(), Partition::new(slowest, left));
        }
        let ((reduce, records), unfinished, hot_keys) = match slowest {
            Some(slowest) if largest.is_none_or(|(_, records)| records < at_least) => {
                ((slowest.partition(), at_least), unfinished, of_maps)
            }
            _ => (largest?, 0, hot_keys(history, reduce_set)),
        };
        let others = (total_records - records) as f64 / f64::from(reduces.saturating_sub(1).max(1));
        let ratio = if reduces > 1 { records as f64 / others.max(1.0) } else { 1.0 };
        Some(Self { reduce, records, unfinished, ratio, total_records, hot_keys, partitions, reduces })
    }

    /// The key that has most of the largest reduce's records, if one has.
    pub(super) fn hot_key(&self) -> Option<&HotKey> {
        self.hot_keys.first().filter(|hot| hot.records * 2 > self.records)
    }

    pub(crate) fn summary(&self) -> String {
        let Self { reduce, unfinished, ratio, .. } = self;
        let all = count(self.total_records, "record");
        let share = format!("{} of {all}: {ratio:.1} times the mean of the others", number(self.records));
        match unfinished {
            _ if self.reduces == 1 => format!("Its one reduce has all of its {all}."),
            0 => format!("Reduce {reduce} is the largest, with {share}."),
            1 => format!("Reduce {reduce} has not finished, and is the largest, with {share}."),
            _ => format!("{unfinished} reduces have not finished. The largest has at least {share}."),
        }
    }
}

/// How many records the maps have left for the reduces.
fn shuffled(stage: &Stage) -> u64 {
    let count = |name| stage.framework_total(name);
    (count("MAP_OUTPUT_RECORDS") + count("COMBINE_OUTPUT_RECORDS")).saturating_sub(count("COMBINE_INPUT_RECORDS"))
}

fn hot_keys(history: &History, set: TaskSet) -> Vec<HotKey> {
    let mut totals = BTreeMap::<&str, u64>::new();
    for (key, records) in history.winners(set).flat_map(|attempt| &attempt.hot_keys) {
        *totals.entry(key).or_default() += records;
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, records)| Reverse(*records));
    let quoted = |key: &str| if history.is_python() { key.to_owned() } else { format!("{key:?}") };
    let hottest = totals.into_iter().take(HOT_KEYS_SHOWN);
    hottest.map(|(key, records)| HotKey { key: key.to_owned(), records, quoted: quoted(key) }).collect()
}
