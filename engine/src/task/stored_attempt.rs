//! Running one attempt of a submitted job: what it reads from the store, and what it leaves there.

use std::{borrow::Cow, cell::Cell, ops::Range, path::PathBuf, sync::Arc};

use mayflow_formats::input::Formats;
use mayflow_io::{
    blocking::{Io, Written},
    store::CacheEntry,
};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result, TaskKind, TaskSet,
    counters::{Count, FRAMEWORK, JOB},
    plan::{Cuts, MapInput, Plan, Split},
    settings::{OUTPUT_TABLE, Settings},
    shuffle::{MapOutput, ShuffleInputs, share},
    stage::{StageInputs, StageSpec},
    task::{Activity, Launch, Manifest, Outcome, Success},
};
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::{
    JobContext, Planner, Purpose, Registry, TaskCode, broadcasts,
    cache::{Key, Slot},
    find_inputs,
    local_code::LocalCode,
    sample::{cuts_of, sample_size},
    side_files::localize,
};
use crate::{
    attempt::{
        Context, Cutting, Monitor, Products, Secrets, TaskEnvironment, Verdict, catch_panic, record_panic_locations,
    },
    input::SplitReader,
    io::{Destination, StoredJob, page_cache},
    output::Quarantine,
    shuffle::{Object, Objects, StageReader, write_index, write_merged},
    sizes::part_bytes,
};

pub(super) struct Attempt<'a> {
    pub(super) job: &'a JobContext,
    pub(super) stage: &'a StageSpec,
    pub(super) settings: &'a Settings,
    pub(super) io: Io,
    pub(super) launch: Launch,
    pub(super) monitor: &'a Arc<Monitor>,
    pub(super) replay: Option<Location>,
}

impl Attempt<'_> {
    pub(super) fn run(self, registry: &Registry) -> Result<Success> {
        let kind = self.launch.attempt.task.kind;
        if self.stage.reads_stages() {
            let inputs = self.stage_inputs()?;
            return self.run_planned(registry, &inputs.plan);
        }
        if kind == TaskKind::Setup {
            return self.set_up(registry);
        }
        let read_plan = |(): &()| self.io.block_on(self.job.store.plan(self.job.id, self.stage));
        if let Some(plan) = &self.stage.plan {
            return self.run_planned(registry, plan);
        }
        let plan = self.job.plan.get((), read_plan)?;
        self.run_planned(registry, &plan)
    }

    fn run_planned(self, registry: &Registry, plan: &Plan) -> Result<Success> {
        let kind = self.launch.attempt.task.kind;
        let chosen = if kind.reads_shuffle() { self.shuffle_inputs()?.reduces } else { None };
        let plan = &*chosen.map_or(Cow::Borrowed(plan), |reduces| Cow::Owned(Plan { reduces, ..plan.clone() }));
        let with_table = |table| self.settings.clone().with(OUTPUT_TABLE.name, table);
        let settings = plan.tables.output.as_ref().map(with_table).transpose()?;
        Attempt { settings: settings.as_ref().unwrap_or(self.settings), ..self }.run_task(registry, plan)
    }

    fn run_task(&self, registry: &Registry, plan: &Plan) -> Result<Success> {
        let code = || registry.find(&self.job.spec.job_type)?(&self.stage.parameters);
        let write = match self.launch.attempt.task.kind {
            TaskKind::Setup => return self.sample_parents(code()?, plan),
            TaskKind::Map => return self.map(code()?, plan),
            TaskKind::Reduce => return self.reduce(code()?, plan),
            TaskKind::Index => write_index,
            TaskKind::Merge => write_merged,
        };
        let mut context = self.context(self.environment(plan, None)?);
        write(&self.shuffled(plan)?, &mut context)?;
        self.conclude(context.finish()?)
    }

    fn reduce(&self, mut code: TaskCode, plan: &Plan) -> Result<Success> {
        let cutting = code.cutting(self.settings, plan.reduces);
        let schemas = self.shuffle_inputs()?.schemas.clone();
        let context = self.context(TaskEnvironment { cutting, schemas, ..self.environment(plan, None)? });
        self.conclude(code.0.reduce(&self.shuffled(plan)?, context)?)
    }

    /// Plans a job that has one stage.
    fn set_up(&self, registry: &Registry) -> Result<Success> {
        let JobContext { id, spec, store, .. } = self.job;
        self.monitor.enter(Activity::Plan);
        let code = registry.find(&spec.job_type)?;
        code(&self.stage.parameters)?.check(self.settings, &self.stage.formats)?;
        let pins = spec.pins.map(|hash| self.read(&store.layout.side_file(hash, spec.submitted_ms))).transpose()?;
        let files = self.io.block_on(find_inputs(&self.io.storage, spec, Some(code), pins.unwrap_or_default()));
        // A missing input will not appear on a retry.
        let files = files.map_err(|error| {
            if error.kind() == ErrorKind::NotFound { Error::invalid(error.to_string()) } else { error }
        })?;
        let storage = self.io.storage.clone();
        let monitor = self.monitor.clone();
        let side_files = self.side_files()?;
        let planner = Planner { spec, stage: 0, code, storage, store, slots: 0, side_files, monitor };
        let planned = planner.plan(&files.concat(), Purpose::Run)?;
        let plan = planned.plan(self.launch.attempt.number);
        self.io.block_on(store.write_plan(*id, &plan, &planned))?;
        Ok(Success { plan: Some(plan), ..Success::default() })
    }

    /// Chooses the cuts of a stage that sorts what an earlier one has left.
    fn sample_parents(&self, mut code: TaskCode, plan: &Plan) -> Result<Success> {
        let JobContext { id, store, .. } = self.job;
        self.monitor.enter(Activity::Plan);
        let (places, records) = sample_size(plan.reduces);
        let context =
            self.context(TaskEnvironment { destination: Destination::Memory, ..self.environment(plan, None)? });
        let (objects, format) = self.of_parent(0, 0..u32::MAX)?;
        let sample = StageReader::sampling(&objects, places, records, &context)?;
        let input = SplitReader::of_stage(sample, format, self.formats(&code, plan)?, &context);
        let cuts = cuts_of(&mut code, input, context)?;
        self.io.block_on(store.write(&store.layout.cuts(*id, plan, Some(self.launch.attempt.number)), &cuts))?;
        Ok(Success::default())
    }

    fn map(&self, mut code: TaskCode, plan: &Plan) -> Result<Success> {
        let cuts = if plan.reduces > 1 && code.needs_sample() { self.cuts(plan)? } else { Arc::default() };
        let mut cutting = code.cutting(self.settings, plan.reduces);
        let split = match plan.input_of(self.launch.portion().split) {
            MapInput::Split(number) => self.split(plan, number)?,
            MapInput::Parent(place, partitions) => {
                let schemas = self.stage_inputs()?.parents.get(place).map(|it| it.schemas.clone()).unwrap_or_default();
                let context = self.context(TaskEnvironment { cuts, cutting, schemas, ..self.environment(plan, None)? });
                let (objects, format) = self.of_parent(place, partitions)?;
                let reader = StageReader::new(&objects, &context);
                let input = SplitReader::of_stage(reader, format, self.formats(&code, plan)?, &context);
                return self.conclude(code.0.map(input, context)?);
            }
        };
        if let Some(cache) = self.stage.cache.as_deref().filter(|_| plan.reduces > 0 && self.replay.is_none()) {
            return self.conclude(self.map_or_reuse(code, plan, cuts, &split, cache)?);
        }
        let environment = self.environment(plan, None)?;
        // Each piece would read a file through to look for damage.
        cutting.shares_maps &= environment.bad_files_allowed == 0;
        let context = self.context(TaskEnvironment { cuts, cutting, ..environment });
        self.conclude(self.map_split(&mut code, plan, &split, context)?)
    }

    fn map_split(&self, code: &mut TaskCode, plan: &Plan, split: &Split, context: Context) -> Result<Products> {
        let products =
            code.0.map(SplitReader::new(&self.io, split.clone(), self.formats(code, plan)?, &context), context)?;
        if page_cache::is_outgrown_by(plan) {
            page_cache::evict_split(split);
        }
        Ok(products)
    }

    /// The map of an incremental job.
    fn map_or_reuse(
        &self,
        mut code: TaskCode,
        plan: &Plan,
        cuts: Arc<Cuts>,
        split: &Split,
        cache: &str,
    ) -> Result<Products> {
        let JobContext { spec, store, shared_digest, .. } = self.job;
        let portion = self.launch.portion();
        let local = LocalCode::look(&self.io, &code, spec)?;
        let columns = (&plan.tables.inputs, &plan.tables.output);
        let digest = |_: &_| local.digest(spec, (code.0.variables(self.settings), plan.segments(), &cuts, columns));
        let shared = &shared_digest.get((self.launch.attempt.task.stage, local.clone()), digest)?;
        let key = Key { shared, split, records: (portion.first, portion.end) };
        let slot = Slot::new(&self.io, store, spec, cache, self.launch.attempt, &key);
        // In a later round, the kept output may be the very one that was found damaged.
        let kept = if self.launch.round == 0 { slot.reuse()? } else { None };
        let mut products = match kept {
            Some(entry) => self.restore(&entry, plan)?,
            None => {
                // A later run would find no entry for the whole of a map that was shared.
                let cutting = Cutting { shares_maps: false, ..code.cutting(self.settings, plan.reduces) };
                let environment = self.environment(plan, Some(slot.object()))?;
                let context = self.context(TaskEnvironment { cuts, cutting, ..environment });
                let mut products = self.map_split(&mut code, plan, split, context)?;
                products.success.cached = slot.name_of(&products);
                // If a script was edited meanwhile, there is no telling which version ran.
                if LocalCode::look(&self.io, &code, spec)? == local {
                    slot.keep(&products)?;
                }
                products
            }
        };
        let success = &mut products.success;
        success.counters.add(JOB, "REUSED_MAPS", success.is_reused.into());
        Ok(products)
    }

    /// A reused map's bad records belong in this job's output too.
    fn restore(&self, entry: &CacheEntry, plan: &Plan) -> Result<Products> {
        let success = entry.success();
        let Some(lines) = &entry.bad_records else { return Ok(Products { success, ..Products::default() }) };
        let mut context = self.context(self.environment(plan, None)?);
        let mut quarantine = Quarantine::new(&context);
        quarantine.write(lines)?;
        quarantine.finish(&mut context)?;
        Ok(Products { success, ..context.finish()? })
    }

    fn formats(&self, code: &TaskCode, plan: &Plan) -> Result<Formats> {
        code.formats(self.settings, &self.stage.formats)?.with_tables(&plan.tables.inputs)
    }

    fn cuts(&self, plan: &Plan) -> Result<Arc<Cuts>> {
        let sampled_by = if plan.needs_sample { self.stage_inputs()?.sampled_by } else { None };
        self.job.cuts.get(self.job.store.layout.cuts(self.job.id, plan, sampled_by), |file| self.read(file))
    }

    fn split(&self, plan: &Plan, index: u32) -> Result<Split> {
        let id = self.job.id;
        if let Some(split) = self.stage.splits.get(index as usize) {
            return Ok(split.clone());
        }
        let missing = || Error::corrupt(format!("{id} has no split {index}"));
        let (page, place) = plan.place_of(index).ok_or_else(missing)?;
        let splits = self.job.splits.get(self.job.store.layout.splits(id, plan, page), |file| self.read(file))?;
        splits.0.get(place).cloned().ok_or_else(missing)
    }

    /// Where the JobTracker has frozen what this stage reads of others.
    fn stage_inputs_file(&self) -> Location {
        let kind = self.launch.attempt.task.kind.min(TaskKind::Map);
        self.job.store.layout.frozen(self.job.id, self.launch.frozen_for(kind))
    }

    fn stage_inputs(&self) -> Result<Arc<StageInputs>> {
        self.job.stage_inputs.get(self.stage_inputs_file(), |file| self.read(file))
    }

    /// Some partitions of the parent at `place`, and the number that its records bear.
    fn of_parent(&self, place: usize, partitions: Range<u32>) -> Result<(Objects, u32)> {
        let inputs = self.stage_inputs()?;
        let missing = || Error::corrupt(format!("{} names no such parent", self.stage_inputs_file()));
        let (output, parent) = inputs.parents.get(place).zip(self.stage.parents.get(place)).ok_or_else(missing)?;
        Ok((self.objects(output.writers, output.objects_in(partitions)), parent.format))
    }

    fn shuffle_inputs(&self) -> Result<Arc<ShuffleInputs>> {
        let file = self.job.store.layout.frozen(self.job.id, self.launch.frozen_for(self.launch.attempt.task.kind));
        self.job.shuffle_inputs.get(file, |file| self.read(file))
    }

    /// What this attempt reads from the shuffle.
    fn shuffled(&self, plan: &Plan) -> Result<Objects> {
        let task = self.launch.attempt.task;
        let inputs = self.shuffle_inputs()?;
        // A merge task has joined each reduce's buckets.
        let buckets = Some(plan.buckets).filter(|buckets| *buckets > 0 && inputs.producer == TaskKind::Map);
        let outputs = match task.kind {
            TaskKind::Reduce => 0..inputs.outputs.len(),
            _ => share(inputs.outputs.len(), task.index as usize, inputs.readers as usize),
        };
        let indexes = self.objects(task.set().of_kind(TaskKind::Index), &inputs.indexes).outputs;
        Ok(Objects { indexes, buckets, ..self.objects(task.set().of_kind(inputs.producer), &inputs.outputs[outputs]) })
    }

    fn objects<'a>(&self, writers: TaskSet, outputs: impl IntoIterator<Item = &'a MapOutput>) -> Objects {
        let JobContext { id, spec, store, .. } = self.job;
        let object = |output: &MapOutput| Object::Stored {
            writer: output.attempt(*id, writers),
            location: store.layout.map_output(*id, spec, writers, output),
            bytes: output.bytes,
        };
        Objects { io: Some(self.io.clone()), outputs: outputs.into_iter().map(object).collect(), ..Objects::default() }
    }

    fn broadcasts(&self) -> Result<Option<Arc<TempDir>>> {
        let copy = |_: &Location| {
            let inputs = self.stage_inputs()?;
            let names = self.stage.broadcasts.iter().map(|(name, _)| name.as_str());
            let objects = inputs.broadcasts.iter().map(|it| self.objects(it.writers, it.objects_in(0..u32::MAX)));
            broadcasts::copy(names.zip(objects), &self.job.scratch, &self.context(TaskEnvironment::in_memory(0, None)))
        };
        (!self.stage.broadcasts.is_empty()).then(|| self.job.broadcasts.get(self.stage_inputs_file(), copy)).transpose()
    }

    fn side_files(&self) -> Result<Option<PathBuf>> {
        let JobContext { spec, store, scratch, shared, side_files, .. } = self.job;
        let folder = (!spec.side_files.is_empty())
            .then(|| side_files.get((), |()| localize(&self.io, store, spec, scratch, shared, self.monitor)));
        Ok(folder.transpose()?.map(|folder| folder.path().to_owned()))
    }

    fn secrets(&self) -> Result<Arc<Secrets>> {
        self.job.secrets.get((), |()| self.io.block_on(Secrets::read(&self.job.spec.settings)))
    }

    fn context(&self, environment: TaskEnvironment) -> Context {
        Context::new(self.launch, self.settings.clone(), self.monitor.clone(), environment)
    }

    fn environment(&self, plan: &Plan, shuffle_object: Option<Location>) -> Result<TaskEnvironment> {
        let JobContext { spec, store, scratch, arenas, .. } = self.job;
        let attempt = self.launch.attempt;
        let writers = if attempt.task.kind == TaskKind::Map { plan.maps } else { plan.reduces };
        let stored = || StoredJob {
            io: self.io.clone(),
            store: store.clone(),
            attempt,
            output: spec.output.clone(),
            tag: spec.tag(),
            staging: spec.staging_folder(),
            shuffle_object: shuffle_object.unwrap_or_else(|| store.layout.shuffle_object(attempt, spec)),
            is_alone: attempt.task.kind == TaskKind::Reduce && plan.reduces == 1,
            part_bytes: part_bytes(plan.bytes / u64::from(writers.max(1)), self.settings),
            outgrows_cache: page_cache::is_outgrown_by(plan),
            files: Cell::new(0),
        };
        let runs_code = !matches!(attempt.task.kind, TaskKind::Index | TaskKind::Merge);
        Ok(TaskEnvironment {
            maps: plan.maps,
            reduces: if attempt.task.kind == TaskKind::Map { plan.segments() } else { plan.reduces },
            cuts: Arc::default(),
            output: Some(spec.output.clone()),
            table: spec.table.clone().filter(|_| attempt.task.stage == spec.last_stage()),
            is_python: spec.is_python(),
            bad_files_allowed: spec.bad_files_allowed(attempt.task.stage, plan.files),
            cutting: Cutting::default(),
            scratch: scratch.clone(),
            side_files: if runs_code { self.side_files()? } else { None },
            broadcasts: if runs_code { self.broadcasts()? } else { None },
            feeds_stages: attempt.task.stage < spec.last_stage(),
            schemas: Vec::new(),
            slot: self.job.slot,
            secrets: if runs_code { self.secrets()? } else { Arc::default() },
            arenas: arenas.clone(),
            idle_servers: self.job.idle_servers.clone(),
            destination: match &self.replay {
                Some(folder) => Destination::Folder(self.io.clone(), folder.clone()),
                None => Destination::Job(Box::new(stored())),
            },
        })
    }

    /// Stores the list of the attempt's files, for the JobTracker to commit.
    fn conclude(&self, Products { success, files, .. }: Products) -> Result<Success> {
        let pending = |file| if let Written::Pending(upload) = file { Some(upload) } else { None };
        let manifest: Manifest = files.into_iter().filter_map(pending).collect();
        let store = &self.job.store;
        if !manifest.is_empty() && self.replay.is_none() {
            self.io.block_on(store.write(&store.layout.manifest(self.launch.attempt), &manifest))?;
        }
        Ok(Success { has_files: !manifest.is_empty(), ..success })
    }

    fn read<T: DeserializeOwned>(&self, file: &Location) -> Result<T> {
        self.io.block_on(self.job.store.read(file))
    }
}

impl JobContext {
    /// Runs an attempt to its end. It blocks, so it needs a thread of its own.
    pub fn run(&self, registry: &Registry, launch: Launch, monitor: &Arc<Monitor>) -> Outcome {
        let started_ms = cpu_ms();
        match self.attempt(registry, launch, monitor, None) {
            Ok(mut success) => {
                let others_ms = monitor.others_cpu().as_millis() as i64;
                success.counters.add(FRAMEWORK, "CPU_MILLISECONDS", cpu_ms() - started_ms + others_ms);
                Outcome::Succeeded(Box::new(success))
            }
            Err(error) => match monitor.verdict.get() {
                Some(Verdict::LostMap(map)) => Outcome::FetchFailed(*map, error.to_string()),
                Some(Verdict::WrongGuess) => Outcome::Released("its split starts inside a quoted field".into()),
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
        let place = launch.attempt.task.stage;
        let no_stage = || Error::invalid(format!("{} has no {}", self.id, launch.attempt.task));
        let settings = self.settings.get(place as usize).ok_or_else(no_stage)?;
        let io = self.io.metered(&monitor.meter);
        let attempt = Attempt { job: self, stage: self.spec.stage(place), settings, io, launch, monitor, replay };
        let is_python = self.spec.job_type == mayflow_protocol::python::JOB_TYPE;
        catch_panic(|| Ok(attempt.run(registry)?))
            .map_err(|error| self.hide_secrets(if is_python { error.for_python() } else { error }))
    }
}

/// The CPU time of this thread.
fn cpu_ms() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}
