//! What one process keeps for one job, and how it runs the job's attempts.

use std::{
    cell::Cell,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use mayflow_protocol::{
    Error, ErrorKind, JobId, Result, TaskKind,
    counters::FRAMEWORK,
    fs::{Location, Storage},
    lock,
    plan::{Cuts, Plan, Split},
    settings::SORT_MB,
    shuffle::{MapOutput, ShuffleInputs, share},
    spec::JobSpec,
    store::Store,
    task::{Launch, Manifest, Outcome, Stage, Success},
};
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::{
    Planner, Purpose, Registry, TaskCode,
    cache::{Slot, local_digest},
    find_inputs,
    side_files::localize,
};
use crate::{
    arena::ArenaPool,
    attempt::{Context, Monitor, Products, Site, catch_panic, record_panic_locations},
    input::{Formats, SplitReader},
    io::{Destination, Io, StoredJob, Written},
    shuffle::{Object, Objects, ReduceInput, write_index, write_merged},
};

/// A job's spec, and what its attempts in this process share.
pub struct JobContext {
    id: JobId,
    spec: JobSpec,
    store: Store,
    io: Io,
    scratch: PathBuf,
    arenas: Arc<ArenaPool>,
    plan: Kept<(), Plan>,
    splits: Kept<Location, Vec<Split>>,
    cuts: Kept<Location, Cuts>,
    shuffle_inputs: Kept<Location, ShuffleInputs>,
    side_files: Kept<(), TempDir>,
    local_digest: Kept<(), String>,
}

/// The last thing of one kind that was made. The next attempt usually wants the same.
struct Kept<K, T>(Mutex<Option<(K, Arc<T>)>>);

impl<K: PartialEq, T> Kept<K, T> {
    fn new() -> Self {
        Self(Mutex::new(None))
    }

    fn get(&self, key: K, make: impl FnOnce(&K) -> Result<T>) -> Result<Arc<T>> {
        match &mut *lock(&self.0) {
            Some((kept, value)) if *kept == key => Ok(value.clone()),
            latest => make(&key).map(|value| latest.insert((key, Arc::new(value))).1.clone()),
        }
    }
}

impl JobContext {
    /// Reads the spec of `id` from the store at `root`. Attempts will spill to `scratch`, and each has `memory_mb`.
    pub async fn load(
        storage: Arc<Storage>,
        root: Location,
        id: JobId,
        scratch: PathBuf,
        memory_mb: Option<u32>,
    ) -> Result<Arc<Self>> {
        let store = Store::new(storage.clone(), root);
        let mut spec = store.spec(id).await?;
        if let Some(memory_mb) = memory_mb.filter(|_| !spec.settings.has(&SORT_MB)) {
            // The rest is for buffers, the job's own code and any command.
            let sort_mb = spec.settings.number(&SORT_MB).min(u64::from(memory_mb / 4).max(1));
            spec.settings.set(SORT_MB.name, &sort_mb.to_string())?;
        }
        Ok(Arc::new(Self {
            id,
            spec,
            store,
            io: Io::new(storage),
            scratch,
            arenas: Arc::default(),
            plan: Kept::new(),
            splits: Kept::new(),
            cuts: Kept::new(),
            shuffle_inputs: Kept::new(),
            side_files: Kept::new(),
            local_digest: Kept::new(),
        }))
    }

    /// The job's spec.
    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    /// Runs an attempt to its end. It blocks, so it needs a thread of its own.
    pub fn run(&self, registry: &Registry, launch: Launch, monitor: &Arc<Monitor>) -> Outcome {
        let started_ms = cpu_ms();
        match self.attempt(registry, launch, monitor, None) {
            Ok(mut success) => {
                success.counters.add(FRAMEWORK, "CPU_MILLISECONDS", cpu_ms() - started_ms);
                Outcome::Succeeded(Box::new(success))
            }
            Err(error) => match monitor.lost_map.get() {
                Some(map) => Outcome::FetchFailed(*map, error.to_string()),
                None => Outcome::from_error(&error),
            },
        }
    }

    /// With a `replay` folder, all that the attempt writes goes there, and the job is only read.
    pub(super) fn attempt(
        &self,
        registry: &Registry,
        launch: Launch,
        monitor: &Arc<Monitor>,
        replay: Option<Location>,
    ) -> Result<Success> {
        record_panic_locations();
        let attempt = Attempt { job: self, io: self.io.metered(&monitor.meter), launch, monitor, replay };
        catch_panic(|| Ok(attempt.run(registry)?))
    }
}

/// One attempt of a submitted job.
struct Attempt<'a> {
    job: &'a JobContext,
    io: Io,
    launch: Launch,
    monitor: &'a Arc<Monitor>,
    replay: Option<Location>,
}

impl Attempt<'_> {
    fn run(&self, registry: &Registry) -> Result<Success> {
        let (JobContext { spec, store, .. }, kind) = (self.job, self.launch.attempt.task.kind);
        if kind == TaskKind::Setup {
            return self.set_up(registry);
        }
        let plan = self
            .job
            .plan
            .get((), |()| spec.plan.clone().map_or_else(|| self.read(&store.layout.plan(self.job.id)), Ok))?;
        let code = || registry.find(&spec.job_type)?(&spec.parameters);
        if kind == TaskKind::Map {
            return self.map(code()?, &plan);
        }
        let mut context = self.context(&plan, Arc::default(), None)?;
        let objects = self.objects()?;
        match kind {
            TaskKind::Index => write_index(&objects, &mut context)?,
            TaskKind::Merge => write_merged(&objects, &mut context)?,
            _ => return self.conclude(code()?.0.reduce(ReduceInput::fetch(&objects, &mut context)?, context)?),
        }
        self.conclude(context.finish()?)
    }

    fn set_up(&self, registry: &Registry) -> Result<Success> {
        let JobContext { id, spec, store, .. } = self.job;
        self.monitor.enter(Stage::Plan);
        let files = self.io.block_on(find_inputs(&self.io.storage, &spec.inputs));
        // A missing input will not appear on a retry.
        let files = files.map_err(|error| {
            if error.kind() == ErrorKind::NotFound { Error::invalid(error.to_string()) } else { error }
        })?;
        let (code, storage, monitor) = (registry.find(&spec.job_type)?, self.io.storage.clone(), self.monitor.clone());
        let planner = Planner { spec, code, storage, store, slots: 0, side_files: self.side_files()?, monitor };
        let planned = planner.plan(&files, Purpose::Run)?;
        let plan = planned.plan(self.launch.attempt.number);
        self.io.block_on(store.write_plan(*id, &plan, &planned))?;
        Ok(Success { plan: Some(plan), ..Success::default() })
    }

    fn map(&self, mut code: TaskCode, plan: &Plan) -> Result<Success> {
        let JobContext { id, spec, store, .. } = self.job;
        let has_cuts = plan.reduces > 1 && code.needs_sample();
        let cuts = has_cuts.then(|| self.job.cuts.get(store.layout.cuts(*id, plan), |file| self.read(file)));
        let (cuts, split) = (cuts.transpose()?.unwrap_or_default(), self.split(plan)?);
        let mut slot = None;
        if let Some(cache) = spec.cache.as_deref().filter(|_| plan.reduces > 0 && self.replay.is_none()) {
            let local =
                self.job.local_digest.get((), |()| local_digest(spec, &code.0.programs(), plan.reduces, &cuts))?;
            let slot = slot.insert(Slot::new(
                &self.io,
                store,
                spec,
                cache,
                self.launch.attempt,
                (&local, &split, self.launch.portion()),
            ));
            // In a later round, the kept output may be the very one that was found damaged.
            if let Some(success) = (self.launch.round == 0).then(|| slot.reuse()).transpose()?.flatten() {
                return Ok(success);
            }
        }
        let context = self.context(plan, cuts, slot.as_ref().map(Slot::object))?;
        let formats = Formats::new(code.0.input_format(), &spec.settings, &spec.formats)?;
        let mut success = self.conclude(code.0.map(SplitReader::new(&self.io, split, formats, &context), context)?)?;
        slot.map_or(Ok(()), |slot| slot.keep(&mut success)).map(|()| success)
    }

    fn split(&self, plan: &Plan) -> Result<Split> {
        let (id, index) = (self.job.id, self.launch.portion().split);
        let missing = || Error::corrupt(format!("{id} has no split {index}"));
        let (page, place) = plan.place_of(index).ok_or_else(missing)?;
        let splits = self.job.splits.get(self.job.store.layout.splits(id, plan, page), |file| self.read(file))?;
        splits.get(place).cloned().ok_or_else(missing)
    }

    /// What this attempt reads from the shuffle.
    fn objects(&self) -> Result<Objects> {
        let (JobContext { id, spec, store, .. }, task) = (self.job, self.launch.attempt.task);
        let inputs = self
            .job
            .shuffle_inputs
            .get(store.layout.shuffle_inputs(*id, task.kind, self.launch.round), |file| self.read(file))?;
        let outputs = match task.kind {
            TaskKind::Reduce => 0..inputs.outputs.len(),
            _ => share(inputs.outputs.len(), task.index as usize, inputs.readers as usize),
        };
        let objects = |kind, outputs: &[MapOutput]| {
            let object = |output: &MapOutput| Object::Stored {
                writer: output.attempt(*id, kind),
                location: store.layout.map_output(*id, spec, kind, output),
                bytes: output.bytes,
            };
            outputs.iter().map(object).collect()
        };
        let (outputs, indexes) =
            (objects(inputs.producer, &inputs.outputs[outputs]), objects(TaskKind::Index, &inputs.indexes));
        Ok(Objects { io: Some(self.io.clone()), outputs, indexes })
    }

    fn side_files(&self) -> Result<Option<PathBuf>> {
        let JobContext { spec, store, scratch, side_files, .. } = self.job;
        let folder = (!spec.side_files.is_empty())
            .then(|| side_files.get((), |()| localize(&self.io, store, spec, scratch, self.monitor)));
        Ok(folder.transpose()?.map(|folder| folder.path().to_owned()))
    }

    fn context(&self, plan: &Plan, cuts: Arc<Cuts>, shuffle_object: Option<Location>) -> Result<Context> {
        let (JobContext { spec, store, scratch, arenas, .. }, attempt) = (self.job, self.launch.attempt);
        let stored = || StoredJob {
            io: self.io.clone(),
            store: store.clone(),
            attempt,
            output: spec.output.clone(),
            staging: spec.staging_folder(),
            shuffle_object: shuffle_object.unwrap_or_else(|| store.layout.shuffle_object(attempt)),
            files: Cell::new(0),
        };
        let runs_code = matches!(attempt.task.kind, TaskKind::Map | TaskKind::Reduce);
        let site = Site {
            maps: plan.maps,
            reduces: plan.reduces,
            cuts,
            output: Some(spec.output.clone()),
            scratch: scratch.clone(),
            side_files: if runs_code { self.side_files()? } else { None },
            arenas: arenas.clone(),
            destination: self.replay.clone().map_or_else(|| Destination::Job(Box::new(stored())), Destination::Folder),
        };
        Ok(Context::new(self.launch, spec.settings.clone(), self.monitor.clone(), site))
    }

    /// Stores the list of the attempt's files, for the JobTracker to commit.
    fn conclude(&self, Products { success, files, .. }: Products) -> Result<Success> {
        let pending = |file| if let Written::Pending(upload) = file { Some(upload) } else { None };
        let (manifest, store): (Manifest, _) = (files.into_iter().filter_map(pending).collect(), &self.job.store);
        if !manifest.is_empty() && self.replay.is_none() {
            self.io.block_on(store.write(&store.layout.manifest(self.launch.attempt), &manifest))?;
        }
        Ok(Success { has_files: !manifest.is_empty(), ..success })
    }

    fn read<T: DeserializeOwned>(&self, file: &Location) -> Result<T> {
        self.io.block_on(self.job.store.read(file))
    }
}

/// The CPU time of this thread.
fn cpu_ms() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}
