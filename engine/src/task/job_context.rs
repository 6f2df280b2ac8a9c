//! What one process keeps for one job, and how it runs the job's attempts.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use mayflow_protocol::{
    Error, JobId, Result, TaskKind,
    counters::FRAMEWORK,
    fs::{Location, Storage},
    spec::{Cuts, JobSpec, Split},
    store::Store,
    task::{Launch, MapOutput, Outcome},
};
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;

use super::{Monitor, Place, Products, Registry, catch_panic, failure::record_panic_locations};
use crate::{
    api::Context,
    input::SplitReader,
    io::Io,
    lock,
    shuffle::{ArenaPool, ReduceInput},
};

/// A job's spec, and what its attempts in this process share.
pub struct JobContext {
    pub(crate) id: JobId,
    pub(crate) spec: JobSpec,
    pub(crate) store: Store,
    pub(crate) io: Io,
    pub(crate) scratch: PathBuf,
    pub(crate) arenas: ArenaPool,
    splits: Latest<Vec<Split>>,
    cuts: Latest<Cuts>,
    map_outputs: Latest<Vec<MapOutput>>,
}

/// The last record of one kind that was read. The next attempt usually wants the same.
type Latest<T> = Mutex<Option<(Location, Arc<T>)>>;

impl JobContext {
    /// Reads the spec of `id` from the store at `root`. Attempts will spill to `scratch`.
    pub async fn load(storage: Arc<Storage>, root: Location, id: JobId, scratch: PathBuf) -> Result<Arc<Self>> {
        let store = Store::new(storage.clone(), root);
        let spec = store.spec(id).await?;
        let (arenas, splits, cuts, map_outputs) = Default::default();
        Ok(Arc::new(Self { id, spec, store, io: Io::new(storage), scratch, arenas, splits, cuts, map_outputs }))
    }

    /// The job's spec.
    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    /// Runs an attempt to its end. It blocks, so it needs a thread of its own.
    pub fn run(self: &Arc<Self>, registry: &Registry, launch: Launch, monitor: &Arc<Monitor>) -> Outcome {
        record_panic_locations();
        let started_ms = cpu_ms();
        match catch_panic(|| Ok(self.produce(registry, launch, monitor)?)) {
            Ok(Products { mut counters, shuffle_bytes, .. }) => {
                counters.add(FRAMEWORK, "CPU_MILLISECONDS", cpu_ms() - started_ms);
                Outcome::Succeeded { counters, shuffle_bytes }
            }
            Err(error) => match monitor.lost_map.get() {
                Some(map) => Outcome::FetchFailed(*map, error.to_string()),
                None => Outcome::from_error(&error),
            },
        }
    }

    fn produce(self: &Arc<Self>, registry: &Registry, launch: Launch, monitor: &Arc<Monitor>) -> Result<Products> {
        let (task, place) = (launch.attempt.task, Place::Job(self.clone()));
        let mut code = registry.code(&self.spec.job_type, &self.spec.parameters)?.0;
        let mut context = Context::new(launch.attempt, self.spec.settings.clone(), monitor.clone());
        let products = match task.kind {
            TaskKind::Map => {
                code.map(&place, SplitReader::new(&self.io, self.split(task.index)?, &self.spec.settings), context)?
            }
            TaskKind::Reduce => {
                code.reduce(&place, ReduceInput::fetch(&place, launch.round, &mut context)?, context)?
            }
        };
        if task.kind == self.spec.last_phase() {
            self.io.block_on(self.store.write(&self.store.layout.manifest(launch.attempt), &products.uploads))?;
        }
        Ok(products)
    }

    fn split(&self, map: u32) -> Result<Split> {
        let missing = || Error::corrupt(format!("{} has no split {map}", self.id));
        let page = self.spec.split_pages.partition_point(|first| *first <= map).checked_sub(1).ok_or_else(missing)?;
        let splits = self.read(&self.splits, self.store.layout.splits(self.id, page))?;
        splits.get((map - self.spec.split_pages[page]) as usize).cloned().ok_or_else(missing)
    }

    pub(super) fn cuts(&self) -> Result<Cuts> {
        let cuts = mayflow_protocol::fs::if_found(self.read(&self.cuts, self.store.layout.cuts(self.id)))?;
        let unsampled = || {
            Error::invalid(
                "a total order is sampled by the client, which needs the job's code: submit it with `Job::new`",
            )
        };
        cuts.map(Arc::unwrap_or_clone).ok_or_else(unsampled)
    }

    pub(crate) fn map_outputs(&self, round: u32) -> Result<Arc<Vec<MapOutput>>> {
        self.read(&self.map_outputs, self.store.layout.map_outputs(self.id, round))
    }

    fn read<T: DeserializeOwned>(&self, latest: &Latest<T>, file: Location) -> Result<Arc<T>> {
        match &mut *lock(latest) {
            Some((cached, record)) if *cached == file => Ok(record.clone()),
            latest => {
                let record = Arc::new(self.io.block_on(self.store.read(&file))?);
                Ok(latest.insert((file, record)).1.clone())
            }
        }
    }
}

/// The CPU time of this thread.
fn cpu_ms() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}
