//! Choosing where a total order cuts.

use std::sync::Arc;

use mayflow_protocol::{
    AttemptId, JobId, Result, TaskId, TaskKind,
    fs::{FileStatus, Storage},
    settings::Settings,
    spec::Cuts,
};

use super::{TaskCode, catch_panic};
use crate::{
    api::Context,
    input::{SplitReader, sample_ranges},
    io::Io,
};

/// With this many records for each reduce, parts differ in size by about a tenth.
const RECORDS_PER_REDUCE: u64 = 100;
const MIN_RECORDS: u64 = 10_000;
const PLACES_PER_REDUCE: u64 = 8;
const PLACES: std::ops::RangeInclusive<u64> = 64..=4096;

/// Runs the job's map on a sample of `files`, if the job needs cuts. It blocks, within a runtime's context.
pub fn sample_cuts(
    mut code: TaskCode,
    storage: Arc<Storage>,
    files: &[FileStatus],
    settings: &Settings,
    reduces: u32,
) -> Result<Option<Cuts>> {
    if reduces < 2 || !code.0.needs_cuts() {
        return Ok(None);
    }
    let format = code.input_format();
    let places = (u64::from(reduces) * PLACES_PER_REDUCE).clamp(*PLACES.start(), *PLACES.end());
    let ranges = sample_ranges(files, places, |file| format.is_splittable(file));
    let records = (u64::from(reduces) * RECORDS_PER_REDUCE).max(MIN_RECORDS).div_ceil(ranges.len().max(1) as u64);
    let input = SplitReader::new(&Io::new(storage), ranges, settings).sampling(records);
    cuts_of(&mut code, input, settings, reduces).map(Some)
}

pub(super) fn cuts_of(code: &mut TaskCode, input: SplitReader, settings: &Settings, reduces: u32) -> Result<Cuts> {
    let context = Context::new(attempt_of_no_job(TaskKind::Map, 0), settings.clone(), Arc::default());
    let mut keys = catch_panic(|| Ok(code.0.sample(input, context)?))
        .map_err(|error| error.context("sampling the input failed"))?;
    keys.sort_unstable();
    Ok((1..reduces as usize).filter_map(|cut| keys.get(cut * keys.len() / reduces as usize)).cloned().collect())
}

/// The ID that code sees when it runs outside any submitted job.
pub(super) fn attempt_of_no_job(kind: TaskKind, index: u32) -> AttemptId {
    TaskId { job: JobId::new(0, 0), kind, index }.attempt(0)
}
