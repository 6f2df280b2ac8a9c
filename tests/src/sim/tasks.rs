//! The model of a task's work. Records are numbers, and a map sends each to a reduce at random, so
//! output is exact only if every reduce read the same attempt of every map.

use std::ops::Range;

use async_trait::async_trait;
use mayflow_io::{
    fs::{UploadOptions, if_found},
    store::CacheEntry,
};
use mayflow_protocol::{
    AttemptId, Error, JobId, Result, TaskKind,
    counters::{BAD_RECORDS, Count, FRAMEWORK},
    file::PendingUpload,
    output::{SUCCESS_FILE, with_tag},
    plan::{Planned, Portion},
    shuffle::{MapOutput, ShuffleInputs, share},
    spec::JobSpec,
    task::{Launch, Outcome, Outlook, Progress, Success},
    time::{DAY_MS, day_stamp},
};
use mayflow_worker::{Attempt, TaskRunner};

use super::{
    engine::{self, RECORDS_PER_MAP},
    lakes::entry_in,
    process::Process,
    tables::part_name,
};

/// The first map of a job with this name always fails.
pub(super) const POISONED: &str = "poisoned";
/// In a job with this name, each split has a bad record beside its good ones.
pub(super) const DIRTY: &str = "dirty";

/// The first part of a job with this name is called `_SUCCESS`.
pub(super) const CLASHING: &str = "clashing";

/// Each record, with its reduce.
type Placed = Vec<(u32, u32)>;
/// The attempt whose object is gone.
type Lost = AttemptId;

/// A job's parameters are its numbers of maps and reduces.
pub(super) fn planned(spec: &JobSpec) -> Planned {
    let (maps, reduces) = serde_json::from_value(spec.last.parameters.clone()).unwrap();
    Planned { splits: (0..maps).map(engine::split).collect(), reduces, ..Planned::default() }
}

pub(super) struct SimRunner {
    pub(super) process: Process,
}

#[async_trait]
impl TaskRunner for SimRunner {
    async fn run(&self, attempt: &Attempt) -> Outcome {
        self.process.world.state().checker.on_start(attempt.launch.attempt);
        tokio::select! {
            biased;
            outcome = attempt.killed() => outcome,
            result = self.work(attempt) => result.unwrap_or_else(|error| Outcome::from_error(&error)),
        }
    }

    fn end_job(&self, _: JobId) {}
}

impl SimRunner {
    async fn work(&self, attempt: &Attempt) -> Result<Outcome> {
        let world = &self.process.world;
        let launch = attempt.launch;
        let task = attempt.launch.attempt.task;
        let spec = self.process.store().spec(task.job).await?;
        let end = launch.portion().end.unwrap_or(RECORDS_PER_MAP.into());
        let may_cut_reduce = attempt.order().may_cut_reduce;
        let is_slow = task.kind == TaskKind::Map
            && launch.portion.is_none()
            && world.strikes("slow maps", |faults| faults.hand_back);
        let outlook = is_slow.then_some(Outlook { end: 2 * end, map_ms: 100_000, read_ms: 100 });
        let records = if is_slow || (task.kind == TaskKind::Reduce && !may_cut_reduce) { 0 } else { end };
        attempt.report(Progress { fraction: 0.1, ticks: 1, records, outlook, ..Progress::default() });
        world
            .sleep(if world.strikes("stragglers", |faults| faults.task_straggles) { 3000..15_000 } else { 1..400 })
            .await;
        let is_poisoned = spec.name == POISONED && (task.kind, task.index) == (TaskKind::Map, 0);
        if is_poisoned || world.strikes("task failures", |faults| faults.task_fails) {
            return Ok(Outcome::Failed("planned failure".into()));
        }
        if spec.job_type == engine::JOB_TYPE {
            return engine::run(&self.process, launch, may_cut_reduce).await;
        }
        let success = match task.kind {
            TaskKind::Setup => Ok(self.set_up(launch.attempt, &spec).await?),
            TaskKind::Map => Ok(self.map(launch, &spec).await?),
            _ => self.read_shuffle(launch, &spec, may_cut_reduce).await?,
        };
        Ok(success.map_or_else(
            |lost| Outcome::FetchFailed(lost, "it is gone".into()),
            |success| Outcome::Succeeded(Box::new(success)),
        ))
    }

    async fn set_up(&self, attempt: AttemptId, spec: &JobSpec) -> Result<Success> {
        let store = self.process.store();
        let planned = planned(spec);
        self.check_inputs(spec).await?;
        let plan = planned.plan(attempt.number);
        store.write_plan(attempt.job(), &plan, &planned).await?;
        Ok(Success { plan: Some(plan), ..Success::default() })
    }

    async fn check_inputs(&self, spec: &JobSpec) -> Result<()> {
        for input in &spec.last.inputs {
            let marker = self.process.store().fs.head(&input.location.join(SUCCESS_FILE)).await?;
            marker.ok_or_else(|| Error::invalid("an earlier step's output is not there"))?;
        }
        Ok(())
    }

    async fn map(&self, launch: Launch, spec: &JobSpec) -> Result<Success> {
        let world = &self.process.world;
        let store = self.process.store();
        let id = launch.attempt;
        let reduces = planned(spec).reduces;
        self.check_inputs(spec).await?;
        let Portion { split, first, end } = launch.portion();
        let end = end.unwrap_or(u64::MAX).min(RECORDS_PER_MAP.into());
        let key = format!("{}-{reduces}-{split}-{first}-{end}", spec.name);
        let cache = spec.last.cache.as_deref().filter(|_| reduces > 0);
        if let Some(cache) = cache.filter(|_| launch.round == 0)
            && let Some(kept) = store.cache_entry(cache, &key).await?
            && store.fs.head(&store.layout.cache(cache).join(kept.object.as_ref().unwrap())).await?.is_some()
        {
            world.state().count("maps reused");
            return Ok(kept.success());
        }
        let mut success = Success { stopped_at: self.hand_back(first..end), ..Success::default() };
        let records: Vec<_> =
            (first..success.stopped_at.unwrap_or(end)).map(|record| split * RECORDS_PER_MAP + record as u32).collect();
        success.counters.add("Sim", "MAPPED", records.len() as i64);
        success.counters.add(FRAMEWORK, BAD_RECORDS, i64::from(spec.name == DIRTY && first == 0));
        if reduces == 0 {
            return self.upload(id, spec, &records, success).await;
        }
        let placed: Placed = records.into_iter().map(|record| (world.draw(0..reduces.into()) as u32, record)).collect();
        let expiry = day_stamp(world.state().clock.now_ms() + DAY_MS);
        success.shuffle_bytes = 1;
        success.cached = cache.map(|_| format!("{expiry}/{key}.{id}"));
        let output = MapOutput { task: id.task.index, attempt: id.number, bytes: 1, cached: success.cached.clone() };
        store.write(&store.layout.map_output(id.job(), spec, id.task.set(), &output), &placed).await?;
        if let Some(cache) = cache {
            store.write(&store.layout.cache_entry(cache, &key), &CacheEntry::new(&success, None, expiry)).await?;
        }
        Ok(success)
    }

    /// Where in `portion` the attempt stops, if it does.
    fn hand_back(&self, portion: Range<u64>) -> Option<u64> {
        let world = &self.process.world;
        let places = portion.start + 1..portion.end;
        (!places.is_empty() && world.strikes("hand-backs", |faults| faults.hand_back)).then(|| world.draw(places))
    }

    /// An index holds a copy of what it covers, so that one which is stale shows in the output.
    async fn read_shuffle(&self, launch: Launch, spec: &JobSpec, may_cut: bool) -> Result<Result<Success, Lost>> {
        let store = self.process.store();
        let id = launch.attempt;
        let task = launch.attempt.task;
        let inputs: ShuffleInputs = store.read(&store.layout.frozen(task.job, launch.frozen_for(task.kind))).await?;
        let (kind, outputs) = match task.kind {
            TaskKind::Reduce if inputs.indexes.is_empty() => (inputs.producer, &inputs.outputs[..]),
            TaskKind::Reduce => (TaskKind::Index, &inputs.indexes[..]),
            _ => (
                inputs.producer,
                &inputs.outputs[share(inputs.outputs.len(), task.index as usize, inputs.readers as usize)],
            ),
        };
        let writers = task.set().of_kind(kind);
        let mut placed = Placed::new();
        for output in outputs {
            let object = store.layout.map_output(task.job, spec, writers, output);
            if self.process.world.strikes("shuffle objects lost", |faults| faults.shuffle_lost) {
                self.process.world.state().files.remove(&object);
            }
            let Some(more) = if_found(store.read::<Placed>(&object).await)? else {
                self.process.world.state().checker.on_shuffle_lost(task.job);
                return Ok(Err(output.attempt(task.job, writers)));
            };
            placed.extend(more);
        }
        if task.kind != TaskKind::Reduce {
            self.process.world.state().count("index and merge attempts");
            store.write(&store.layout.shuffle_object(id, spec), &placed).await?;
            return Ok(Ok(Success { shuffle_bytes: 1, ..Success::default() }));
        }
        let Portion { split, first, end } = launch.portion();
        let stopped_at = if may_cut { self.hand_back(first..end.unwrap_or(RECORDS_PER_MAP.into())) } else { None };
        let mut success = Success { stopped_at, ..Success::default() };
        // A record's group is its place in its split.
        let groups = first..success.stopped_at.or(end).unwrap_or(u64::MAX);
        placed.retain(|(reduce, record)| *reduce == split && groups.contains(&(record % RECORDS_PER_MAP).into()));
        let records: Vec<_> = placed.into_iter().map(|(_, record)| record).collect();
        success.counters.add("Sim", "REDUCED", records.len() as i64);
        self.upload(id, spec, &records, success).await.map(Ok)
    }

    /// In the engine's order: begin, note, parts, manifest.
    async fn upload(&self, attempt: AttemptId, spec: &JobSpec, records: &[u32], success: Success) -> Result<Success> {
        let store = self.process.store();
        let location = match attempt.task.index {
            0 if spec.name == CLASHING => spec.output.join(SUCCESS_FILE),
            index => spec.output.join(with_tag(&part_name(spec, index), spec.tag().as_deref())),
        };
        let options = UploadOptions::staged_at(spec.staging_folder().join(attempt));
        let mut upload = store.fs.begin_upload(&location, options).await?;
        let begun = upload.pending().clone();
        store.write(&store.layout.upload_note(attempt.job(), &begun.id), &begun).await?;
        upload.append(records.iter().flat_map(|record| format!("{record}\n").into_bytes()).collect()).await?;
        let entry = spec.table.as_ref().map(|table| entry_in(&table.layout));
        let file = PendingUpload { rows: Some(records.len() as u64), entry, ..upload.finish(false).await? };
        store.write(&store.layout.manifest(attempt), &[file]).await?;
        Ok(Success { has_files: true, ..success })
    }
}
