//! Runs a whole job on the calling thread, through the real engine, with its files in memory.

use std::sync::Arc;

use bytes::Bytes;
use mayflow_protocol::{
    Result, TaskKind,
    counters::Counters,
    fs::Location,
    settings::{self, Settings},
    spec::Cuts,
};

use super::{
    Place, Products, TaskCode, catch_panic,
    failure::record_panic_locations,
    sample::{attempt_of_no_job, cuts_of},
};
use crate::{
    api::Context,
    input::SplitReader,
    shuffle::{ArenaPool, ReduceInput},
};

/// What a job in memory has in place of a store.
#[derive(Default)]
pub(crate) struct MemoryJob {
    pub(crate) reduces: u32,
    pub(crate) cuts: Cuts,
    pub(crate) objects: Vec<Bytes>,
    pub(crate) arenas: ArenaPool,
}

/// Files by name.
type Files = Vec<(String, Vec<u8>)>;

/// Runs one map for each of `inputs`, then the reduces, each with fresh `code`. Returns the parts and the counters.
pub fn run_in_memory(
    code: impl Fn() -> Result<TaskCode>,
    inputs: Vec<(Location, Vec<u8>)>,
    settings: &Settings,
) -> Result<(Files, Counters)> {
    record_panic_locations();
    let reduces = settings.optional_number(&settings::REDUCES).unwrap_or(1) as u32;
    let context = |kind, index| Context::new(attempt_of_no_job(kind, index), settings.clone(), Arc::default());
    let mut counters = Counters::default();
    let mut tally = |products: Products| {
        for (group, name, value) in products.counters.iter() {
            counters.add(group, name, value);
        }
        products.files
    };

    let mut cuts = Cuts::new();
    if reduces > 1 && code()?.0.needs_cuts() {
        cuts = cuts_of(&mut code()?, SplitReader::of_memory(inputs.clone(), settings), settings, reduces)?;
    }
    let (place, mut files) =
        (Place::Memory(Arc::new(MemoryJob { reduces, cuts, ..MemoryJob::default() })), Files::new());
    for (index, input) in (0..).zip(inputs) {
        let input = SplitReader::of_memory(vec![input], settings);
        files.extend(tally(catch_panic(|| Ok(code()?.0.map(&place, input, context(TaskKind::Map, index))?))?));
    }
    if reduces > 0 {
        let objects = files.drain(..).map(|(_, object)| object.into()).collect();
        let place = Place::Memory(Arc::new(MemoryJob { reduces, objects, ..MemoryJob::default() }));
        for index in 0..reduces {
            let mut context = context(TaskKind::Reduce, index);
            let input = ReduceInput::fetch(&place, 0, &mut context)?;
            files.extend(tally(catch_panic(|| Ok(code()?.0.reduce(&place, input, context)?))?));
        }
    }
    Ok((files, counters))
}
