//! The sizes that decide how many requests a job makes. A dry run foresees its requests from these.

use mayflow_io::fs::PART_BYTES;
use mayflow_protocol::settings::{SORT_MB, Settings};

/// The most that one request reads of an input or of a shuffle object.
pub const READ_BYTES: u64 = 4 << 20;
/// A shuffle object this small is fetched whole, which saves the request for its index.
pub const SMALL_OBJECT_BYTES: u64 = 64 << 10;

/// A task that may write this much uploads it in large parts.
const LARGE_TASK_BYTES: u64 = 32 << 20;

/// A task's memory budget, in bytes.
pub(crate) fn budget(settings: &Settings) -> u64 {
    settings.get(&SORT_MB) << 20
}

/// The size of the parts that a task uploads, if its share of the job's input is `task_bytes`.
///
/// Each part is a request, which costs more than the memory that holds it. By default, a large one is 64 MiB.
pub fn part_bytes(task_bytes: u64, settings: &Settings) -> u64 {
    if task_bytes < LARGE_TASK_BYTES { PART_BYTES } else { (budget(settings) / 4).clamp(PART_BYTES, 8 * PART_BYTES) }
}
