//! Running an attempt with the real engine.
//!
//! The engine blocks, which virtual time cannot wait for. So it runs at one instant, on a copy of the store, and its
//! writes are then made one by one on the simulated store, where each can fail or be the process's last.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use mayflow::{Context, Emitter, MapReduce, Output, Record, Values};
use mayflow_engine::{
    attempt::Monitor,
    task::{JobContext, Registry},
};
use mayflow_io::{Meter, fs::FileSystem, store::Store};
use mayflow_protocol::{
    AttemptId, Location, Result,
    child::Order,
    counters::{Count, Counters},
    file::FileStatus,
    plan::{FileRange, Planned, Split},
    settings::OUTPUT_FOLDER,
    spec::JobSpec,
    stage::{Input, Parent, StageSpec},
    task::{Launch, Outcome},
};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::{
    memory::{self, Files, MemoryFs, Write},
    process::Process,
    world::location,
};

pub(super) const JOB_TYPE: &str = "scatter";
pub(super) const RECORDS_PER_MAP: u32 = 4;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| mayflow_io::process::runtime(1).unwrap());

/// As in the model, each attempt of a map sends its records to reduces of its own choice. The numbers are the model's too.
#[derive(Serialize, Deserialize)]
struct Scatter(u32, u32, #[serde(default)] Part);

/// What a stage does in its job.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Part {
    #[default]
    Last,
    PassesAll,
    /// Only the records whose keys, which were drawn at random, have this parity. Another stage passes the rest, so a
    /// record is lost or doubled unless both read the same attempts.
    PassesHalf(u8),
}

impl MapReduce for Scatter {
    const NAME: &'static str = JOB_TYPE;
    const MAY_BE_CUT: bool = true;
    type Key = u64;
    type Value = str;

    fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> mayflow::Result<()> {
        let mut hasher = DefaultHasher::new();
        (out.context().attempt().to_string(), record.bytes()).hash(&mut hasher);
        let parity = record.key().and_then(<[u8]>::last).map(|digit| digit % 2);
        if matches!(self.2, Part::PassesHalf(half) if parity != Some(half)) {
            return Ok(());
        }
        out.context().count("Sim", if self.2 == Part::Last { "MAPPED" } else { "PASSED" }, 1);
        let folder = folder_of(out.context()).filter(|_| self.1 == 0);
        out.emit(folder.unwrap_or(hasher.finish() % 100), record.text()?)
    }

    fn reduce(&mut self, key: &u64, mut records: Values<'_, Self>, out: &mut Output) -> mayflow::Result<()> {
        let folder = folder_of(out.context());
        while let Some(record) = records.next_ref() {
            out.context().count("Sim", "REDUCED", (self.2 == Part::Last).into());
            match folder {
                Some(folder) => out.write(&folder, record)?,
                None => out.write(key, record)?,
            }
        }
        Ok(())
    }
}

/// One for each task, as in the model.
fn folder_of(context: &Context) -> Option<u64> {
    context.setting(OUTPUT_FOLDER.name).map(|_| context.partition().into())
}

fn input_file(map: u32) -> (Location, Bytes) {
    let records = map * RECORDS_PER_MAP..(map + 1) * RECORDS_PER_MAP;
    (location(&format!("input/{map:04}")), records.map(|record| format!("{record}\n")).collect::<String>().into())
}

/// What the planner would give `map`.
pub(super) fn split(map: u32) -> Split {
    let (file, content) = input_file(map);
    vec![FileRange::whole(memory::status(&file, &content))]
}

/// Makes a job of the model into one for the engine, and stores its input in `files`.
pub(super) fn adapt(spec: &mut JobSpec, files: &mut Files) {
    let Scatter(maps, reduces, _) = serde_json::from_value(spec.last.parameters.clone()).unwrap();
    spec.job_type = JOB_TYPE.into();
    spec.last.cache = None;
    if spec.is_in_place() {
        // As the old table is.
        spec.settings.set(OUTPUT_FOLDER.name, "p").unwrap();
    }
    for (file, content) in (0..maps).map(input_file) {
        spec.last.inputs.push(Input { location: file.clone(), format: 0 });
        files.insert(file, content);
    }
    for (name, value) in [
        ("mapreduce.job.reduces", reduces.to_string()),
        ("mapreduce.job.maps", "1".into()),
        ("mayflow.input.pack", "false".into()),
        ("mapreduce.task.io.sort.mb", "1".into()),
    ] {
        spec.settings.set(name, &value).unwrap();
    }
}

/// Puts a graph of stages before an adapted job's only one. The first reads its files, but perhaps for the last.
pub(super) fn add_stages(spec: &mut JobSpec, random: &mut fastrand::Rng) {
    let mut files = std::mem::take(&mut spec.last.inputs);
    if files.len() > 1 && random.bool() {
        spec.last.inputs.extend(files.pop());
    }
    let mut stage = |part, parents: &[u32]| {
        let reduces = random.u32(0..4);
        let parent = |stage: &u32| Parent {
            stage: *stage,
            format: 0,
            keeps_empty: random.bool(),
            is_packed: random.u8(..4) == 0,
        };
        StageSpec {
            parameters: serde_json::to_value(Scatter(0, reduces, part)).unwrap(),
            parents: parents.iter().map(parent).collect(),
            broadcasts: Vec::from_iter((!parents.is_empty() && random.u32(0..4) == 0).then(|| ("copy".into(), 0))),
            reduces: Some(reduces),
            ..StageSpec::default()
        }
    };
    let first = StageSpec { inputs: files, ..stage(Part::PassesAll, &[]) };
    let shapes = [
        (vec![], vec![0]),
        (vec![stage(Part::PassesAll, &[0])], vec![1]),
        (vec![stage(Part::PassesHalf(0), &[0]), stage(Part::PassesHalf(1), &[0])], vec![1, 2]),
        (
            vec![stage(Part::PassesHalf(0), &[0]), stage(Part::PassesHalf(1), &[0]), stage(Part::PassesAll, &[1, 2])],
            vec![3],
        ),
    ];
    let shapes = shapes.map(|(between, ends)| (between, stage(Part::Last, &ends)));
    let (between, last) = random.choice(shapes).unwrap();
    spec.earlier = [vec![first], between].concat();
    (spec.last.parents, spec.last.broadcasts) = (last.parents, last.broadcasts);
}

/// What the planner would make of each stage of a job that has several.
pub(super) fn planned_stages(spec: &JobSpec) -> Vec<Planned> {
    let plan = |stage: &StageSpec| {
        let Scatter(_, reduces, _) = serde_json::from_value(stage.parameters.clone()).unwrap();
        let splits = stage.inputs.iter().map(|input| split(input.location.name().parse().unwrap())).collect();
        Planned { splits, reduces, before_parents: vec![0; stage.parents.len()], ..Planned::default() }
    };
    spec.stages().map(plan).collect()
}

/// How many records a job's earlier stages pass on in all. Each of those that pass half has a twin.
pub(super) fn records_passed(spec: &JobSpec) -> u32 {
    let is_second_half = |stage: &&StageSpec| stage.parameters[2] == serde_json::json!(Part::PassesHalf(1));
    let layers = spec.earlier.iter().filter(|stage| !is_second_half(stage)).count() as u32;
    layers * spec.stage(0).inputs.len() as u32 * RECORDS_PER_MAP
}

pub(super) async fn run(process: &Process, launch: Launch, may_cut_reduce: bool) -> Result<Outcome> {
    let world = &process.world;
    world.state().count("real attempts");
    let task = launch.attempt.task;
    let is_lost = match task.kind.reads_shuffle() {
        true => world.strikes("shuffle objects lost", |faults| faults.shuffle_lost),
        // Few attempts read a stage's output.
        false => task.stage > 0 && world.strikes("shuffle objects lost", |faults| 4 * faults.shuffle_lost),
    };
    if is_lost {
        lose_shuffle_object(process, launch);
    }
    let hand_back_ms = world.strikes("hand-backs", |faults| faults.hand_back).then_some(0);
    let copy = MemoryFs::holding(world.state().files.clone());
    let store = Store::new(Arc::new(copy.clone()), location("store"));
    let order = Order { launch, elapsed_ms: 0, hand_back_ms, may_cut_reduce };
    let mut outcome = std::thread::spawn(move || run_at_once(store, order)).join().unwrap()?;
    match &mut outcome {
        Outcome::Succeeded(success) => success.counters = without_times(&success.counters),
        Outcome::FetchFailed(writer, _) => {
            let mut state = world.state();
            state.checker.on_shuffle_lost(task.job);
            if writer.task.stage < task.stage {
                state.count("outputs of stages lost");
            }
        }
        _ => {}
    }
    repeat(copy.take_writes(), &process.fs()).await?;
    Ok(outcome)
}

fn lose_shuffle_object(process: &Process, launch: Launch) {
    let mut state = process.world.state();
    let folder = process.store().layout.scratch(launch.attempt.job()).join("shuffle");
    let writers = |object: &FileStatus| object.location.name().parse::<AttemptId>().unwrap().task.set();
    let mut objects = state.below(&folder);
    // Those of the last phase before this attempt's are the likeliest to be read again.
    let latest = objects.iter().map(writers).filter(|set| *set < launch.attempt.task.set()).max();
    objects.retain(|object| Some(writers(object)) == latest);
    if let Some(object) = state.random.choice(objects) {
        state.files.remove(&object.location);
    }
}

fn run_at_once(store: Store, order: Order) -> Result<Outcome> {
    let job = order.launch.attempt.job();
    // No simulated job has side files, so this folder is never made.
    let shared = mayflow_io::shared_files::SharedFiles(std::env::temp_dir().join("shared"));
    let context = RUNTIME.block_on(JobContext::load(store, job, std::env::temp_dir(), shared, Default::default()))?;
    let mut registry = Registry::default();
    registry.add::<Scatter>();
    let monitor = Arc::new(Monitor::new(&order, Meter::default()));
    // This is what tells a map that its time is up.
    monitor.progress();
    let _entered = RUNTIME.enter();
    Ok(context.run(&registry, order.launch, &monitor))
}

/// Real times would make a seed differ from run to run.
fn without_times(counters: &Counters) -> Counters {
    let mut kept = Counters::default();
    for (group, name, value) in counters.iter().filter(|(_, name, _)| !name.contains("MILLI")) {
        kept.add(group, name, value);
    }
    kept
}

async fn repeat(writes: Vec<Write>, fs: &dyn FileSystem) -> Result<()> {
    let mut uploads = BTreeMap::new();
    for write in writes {
        match write {
            Write::Put(file, content) => fs.put(&file, content).await?,
            Write::Begin(file, options) => drop(uploads.insert(file.clone(), fs.begin_upload(&file, options).await?)),
            Write::Append(file, part) => drop(uploads.get_mut(&file).unwrap().append(part).await?),
        }
    }
    Ok(())
}
