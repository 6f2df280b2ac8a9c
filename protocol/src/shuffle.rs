//! What stands between a job's maps and its reduces.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, JobId, TaskKind, TaskSet,
    settings::{self, Settings},
};

/// Below this size, a request costs more than the bytes that it brings.
const SMALL_SEGMENT_BYTES: u64 = 256 << 10;
/// A merge reads up to this many objects, which is one pass at the default width, and this many bytes.
const MERGE_OBJECTS: u64 = 128;
const MERGE_BYTES: u64 = 4 << 30;
/// An index task reads up to this many objects, and holds this many offsets.
const INDEX_OBJECTS: u64 = 1000;
const INDEX_OFFSETS: u64 = 4 << 20;

/// The object that a task's winning attempt wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapOutput {
    /// The task's index.
    pub task: u32,
    /// The attempt's number.
    pub attempt: u32,
    /// The object's size.
    pub bytes: u64,
    /// Its name in the job's incremental cache, if it is there and not in the job's scratch folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<String>,
}

impl MapOutput {
    /// The attempt, given the set that its task is in.
    pub fn attempt(&self, job: JobId, set: TaskSet) -> AttemptId {
        set.task(job, self.task).attempt(self.attempt)
    }
}

/// The frozen list that every task of one phase reads in one round.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShuffleInputs {
    /// Whether maps or merges wrote the outputs.
    pub producer: TaskKind,
    /// The outputs, in the order of the input.
    pub outputs: Vec<MapOutput>,
    /// The index of each [share] of the outputs, if there are any.
    pub indexes: Vec<MapOutput>,
    /// How many tasks read this list.
    pub readers: u32,
    /// How many reduces the stage has, if that was chosen after its maps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reduces: Option<u32>,
    /// Each schema that the maps have reported, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schemas: Vec<String>,
}

/// How many reduces `bytes` of input get. Nothing else counts, so that every cluster writes the same parts.
pub fn reduces_for(bytes: u64, settings: &Settings) -> u32 {
    const SMALL_PART_BYTES: u64 = 64 << 20;
    const MOST_SMALL_PARTS: u64 = 16;
    const LARGE_PART_BYTES: u64 = 1 << 30;
    const MOST_PARTS: u64 = 10_000;
    let small_parts = bytes.div_ceil(SMALL_PART_BYTES).min(MOST_SMALL_PARTS);
    let large_parts = bytes.div_ceil(LARGE_PART_BYTES);
    let by_size = small_parts.max(large_parts).clamp(1, MOST_PARTS);
    let default = if settings.get(&settings::AUTO_REDUCES) { by_size } else { 1 };
    settings.get(&settings::REDUCES).unwrap_or(default) as u32
}

/// How many buckets `bytes` of input get. A function may make far more of them, so even a little gets many.
pub fn buckets_for(bytes: u64) -> u32 {
    const BYTES_PER_BUCKET: u64 = 4 << 20;
    (bytes / BYTES_PER_BUCKET).clamp(256, 16_384) as u32
}

/// How many reduces share `buckets` that hold `decoded_bytes`. Most then have less than a partition may.
pub fn reduces_sharing(buckets: u32, decoded_bytes: u64, settings: &Settings) -> u32 {
    const MOST_SMALL_PARTS: u64 = 16;
    let quarter = settings.get(&settings::PARTITION_MAX).div_ceil(4);
    // Slots mostly come in powers of two, so few of them stand idle through the last of these tasks.
    let small_parts = decoded_bytes.div_ceil(quarter).min(MOST_SMALL_PARTS).next_power_of_two();
    small_parts.max(decoded_bytes.div_ceil(3 * quarter)).clamp(1, buckets.into()) as u32
}

/// Which of `outputs` outputs the index or merge task `task` of `tasks` takes.
pub fn share(outputs: usize, task: usize, tasks: usize) -> Range<usize> {
    outputs * task / tasks..outputs * (task + 1) / tasks
}

/// The kind and number of the tasks that should run between the maps and the reduces, if any should.
pub fn middle_phase(objects: u64, bytes: u64, reduces: u32, settings: &Settings) -> Option<(TaskKind, u32)> {
    let segments = objects * u64::from(reduces);
    let tasks = |kind, each: u64| Some((kind, objects.div_ceil(each) as u32));
    if objects < 2 || reduces == 0 {
        None
    } else if segments > settings.get(&settings::MERGE_SEGMENTS) && bytes / segments < SMALL_SEGMENT_BYTES {
        tasks(TaskKind::Merge, (MERGE_BYTES / (bytes / objects).max(1)).clamp(2, MERGE_OBJECTS))
    } else if segments > settings.get(&settings::INDEX_SEGMENTS) && reduces > 1 {
        tasks(TaskKind::Index, (INDEX_OFFSETS / u64::from(reduces)).min(INDEX_OBJECTS))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_shuffle_of_batches_has_a_power_of_two_of_reduces() {
        let reduces = [0, 33, 150, 1000, 9600].map(|mib| reduces_sharing(256, mib << 20, &Settings::default()));
        assert_eq!(reduces, [1, 2, 8, 16, 100]);
    }

    #[test]
    fn the_middle_phase_follows_the_shape_of_the_shuffle() {
        let choose = |maps: u64, reduces: u32, segment: u64| {
            middle_phase(maps, maps * u64::from(reduces) * segment, reduces, &Settings::default())
        };
        assert_eq!(choose(100, 100, 10), None);
        assert_eq!(choose(2000, 20, 10), Some((TaskKind::Index, 2)));
        assert_eq!(choose(2000, 500, 10), Some((TaskKind::Merge, 16)));
        assert_eq!(choose(2000, 500, 1 << 20), Some((TaskKind::Index, 2)));
    }
}
