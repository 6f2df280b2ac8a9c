//! Cutting a job into tasks. The client does it if it can, and else the job's setup task.

use std::{path::PathBuf, sync::Arc};

use mayflow_formats::input::Origin;
use mayflow_io::{
    blocking::Io,
    fs::FileSystem,
    store::{Store, check_spares_inputs},
};
use mayflow_protocol::{
    Result,
    plan::{FileRange, Plan, Planned, Split, Tables, total_bytes},
    settings::{INPUT_FORMAT, PACK, REDUCES},
    shuffle::{buckets_for, reduces_for},
    spec::JobSpec,
    stage::Parent,
};

use super::{
    MakeCode,
    catalog::Catalog,
    inputs::{followed_by, take_reads},
    sample::sample_cuts,
    surveyor::Surveyor,
};
use crate::{
    attempt::{Monitor, Secrets, TaskEnvironment},
    input::Splitter,
    sizes::READ_BYTES,
    streaming,
};

/// Packing is advised from this many files, if they are this small on average.
const MANY_FILES: u64 = 100;
const SMALL_FILE_BYTES: u64 = 4 << 20;

/// What to tell the user of a Streaming job that starts its mapper for each of many small files.
pub fn packing_advice(spec: &JobSpec, plan: &Plan) -> Option<String> {
    let is_one_map_each = plan.files >= MANY_FILES && u64::from(plan.maps) >= plan.files;
    let is_meant = spec.settings.has(&PACK) || ["wholefile", "nline"].contains(&spec.settings.get(&INPUT_FORMAT));
    let would_help =
        spec.job_type == streaming::JOB_TYPE && is_one_map_each && plan.bytes / plan.files < SMALL_FILE_BYTES;
    (would_help && !is_meant).then(|| {
        format!(
            "Each of {} small files gets a map of its own. Unless the mapper reads its file's name, give -D {}=true.",
            plan.files, PACK.name
        )
    })
}

/// Why a job is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To run it.
    Run,
    /// Only to show the plan, so none of the job's code runs and nothing is written.
    Show,
}

/// What planning needs.
pub struct Planner<'a> {
    /// The job.
    pub spec: &'a JobSpec,
    /// The place of the stage to plan.
    pub stage: u32,
    /// Its code.
    pub code: MakeCode,
    /// Where its files are.
    pub storage: Arc<dyn FileSystem>,
    /// Where its incremental cache is.
    pub store: &'a Store,
    /// How many maps can run at once, if that is known.
    pub slots: u64,
    /// The folder that has its side files, if they are at hand.
    pub side_files: Option<PathBuf>,
    /// Counts the requests, and sees that planning is not stuck.
    pub monitor: Arc<Monitor>,
}

impl Planner<'_> {
    /// Plans a stage that has been [checked](super::TaskCode::check) on `files`. It blocks, within a runtime's context.
    pub fn plan(self, files: &[FileRange], purpose: Purpose) -> Result<Planned> {
        let spec = self.spec;
        check_spares_inputs(spec, files.iter().map(|file| &file.location))?;
        let (stage, settings) = (spec.stage(self.stage), spec.settings_of(self.stage)?);
        let mut code = (self.code)(&stage.parameters)?;
        let io = Io::new(self.storage).metered(&self.monitor.meter);
        let formats = code.formats(&settings, &stage.formats)?;
        let mut files = files.to_vec();
        let reads = take_reads(&mut files);
        let surveyor = Surveyor { io: &io, monitor: &self.monitor, code: &code };
        let inputs = surveyor.columns_of_inputs(&mut files, &formats)?;
        let output = if self.stage == spec.last_stage() { surveyor.columns_of_output(spec, &settings)? } else { None };
        let files = &files[..];
        let has_buckets = code.0.fills_buckets() && !settings.has(&REDUCES);
        let reduces = match () {
            () if code.0.is_map_only() => 0,
            // The JobTracker chooses once the maps have ended.
            () if has_buckets => 1,
            () => reduces_for(total_bytes(files), &settings),
        };
        let bad_files_allowed = spec.bad_files_allowed(self.stage, files.len() as u64);
        let splitter = Splitter {
            formats: &formats,
            settings: &settings,
            origin: Origin::Stored(io.clone(), READ_BYTES, 2),
            // What any other job's tasks see, and the parts of a map-only job, must not depend on the machine.
            slots: if reduces > 0 && code.cutting(&settings, reduces).shares_maps { self.slots } else { 0 },
            is_streaming: code.0.is_streaming(),
            sets_files_aside: bad_files_allowed > 0,
        };
        let cache = stage.cache.as_deref().filter(|_| reduces > 0);
        let mut catalog = cache.map(|name| io.block_on(Catalog::load(self.store, name, spec, reduces))).transpose()?;
        let mut planned = match &mut catalog {
            Some(catalog) => catalog.plan(files, &splitter, spec)?,
            None => {
                let splits = splitter.cut(files, splitter.split_bytes(total_bytes(files)))?;
                Planned { splits, reduces, ..Planned::default() }
            }
        };
        planned.tables = Tables { inputs, output, reads, followed: followed_by(stage, &formats) };
        planned.buckets = if has_buckets { buckets_for(total_bytes(files)) } else { 0 };
        planned.splits.truncate(code.0.first_splits());
        make_way_for(&stage.parents, &mut planned);
        planned.needs_sample = code.needs_sample() && !stage.parents.is_empty();
        if purpose == Purpose::Show {
            return Ok(planned);
        }
        if planned.reduces > 1 && planned.cuts.is_none() && code.needs_sample() && !planned.needs_sample {
            let secrets = Arc::new(io.block_on(Secrets::read(&spec.settings))?);
            let environment = TaskEnvironment {
                bad_files_allowed,
                secrets,
                ..TaskEnvironment::in_memory(planned.reduces, self.side_files)
            };
            planned.cuts = Some(sample_cuts(&mut code, &io, files, formats, &settings, environment, self.monitor)?);
        }
        if let Some((catalog, name)) = catalog.zip(cache) {
            io.block_on(catalog.save(self.store, name, spec, planned.cuts.clone()))?;
        }
        Ok(planned)
    }
}

/// Keeps apart the files that come before a parent and those that come after it, so that the input stays in order.
fn make_way_for(parents: &[Parent], planned: &mut Planned) {
    if parents.is_empty() {
        return;
    }
    let passed = |range: &FileRange| parents.partition_point(|parent| parent.format < range.format);
    let pieces = planned.splits.iter().flat_map(|split| split.chunk_by(|one, next| passed(one) == passed(next)));
    planned.splits = pieces.map(<[_]>::to_vec).collect();
    let comes_before = |place, split: &Split| split.first().is_some_and(|range| passed(range) <= place);
    let splits_before = |place| planned.splits.partition_point(|split| comes_before(place, split)) as u32;
    planned.before_parents = (0..parents.len()).map(splits_before).collect();
}
