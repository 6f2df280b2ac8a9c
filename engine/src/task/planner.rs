//! Cutting a job into tasks. The client does it if it can, and else the job's setup task.

use std::{path::PathBuf, sync::Arc};

use futures::{StreamExt, TryStreamExt};
use mayflow_io::{
    fs::FileSystem,
    store::{PARALLEL_REQUESTS, Store, check_spares_inputs},
};
use mayflow_protocol::{
    Error, ErrorKind, Result,
    file::FileStatus,
    plan::{FileRange, Planned, total_bytes},
    settings::REQUESTER_PAYS,
    spec::{Input, JobSpec},
};

use super::{MakeCode, catalog::Catalog, sample::sample_cuts};
use crate::{
    attempt::{Monitor, TaskEnvironment},
    input::{Origin, Splitter, find_files, plan_reduces},
    io::Io,
    sizes::READ_BYTES,
};

/// Every file of `inputs`, whole and in order.
pub async fn find_inputs(storage: &dyn FileSystem, inputs: &[Input]) -> Result<Vec<FileRange>> {
    let finds: Vec<_> = inputs.iter().map(|input| find_input(storage, input)).collect();
    futures::stream::iter(finds).buffered(PARALLEL_REQUESTS).try_concat().await
}

async fn find_input(storage: &dyn FileSystem, input: &Input) -> Result<Vec<FileRange>> {
    let files = find_files(storage, &input.location).await.map_err(|error| match error.kind() {
        // Nothing in S3's answer shows that a bucket bills its readers.
        ErrorKind::Denied if input.location.as_s3().is_some() => {
            Error::new(error.kind(), format!("{error}. A requester-pays bucket needs {}=true", REQUESTER_PAYS.name))
        }
        _ => error,
    })?;
    let whole = |FileStatus { location, size, etag }| FileRange {
        location,
        etag,
        size,
        start: 0,
        end: size,
        format: input.format,
    };
    Ok(files.into_iter().map(whole).collect())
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
    /// Plans a job that has been [checked](super::TaskCode::check) on `files`. It blocks, within a runtime's context.
    pub fn plan(self, files: &[FileRange], purpose: Purpose) -> Result<Planned> {
        let spec = self.spec;
        check_spares_inputs(spec, files)?;
        let mut code = (self.code)(&self.spec.parameters)?;
        let io = Io::new(self.storage).metered(&self.monitor.meter);
        let formats = code.formats(&spec.settings, &spec.formats)?;
        let reduces = if code.0.is_map_only() { 0 } else { plan_reduces(files, &spec.settings) };
        let splitter = Splitter {
            formats: &formats,
            settings: &spec.settings,
            origin: Origin::Stored(io.clone(), READ_BYTES, 2),
            // The splits of a map-only job are its parts, which must not depend on the machine.
            slots: if reduces == 0 { 0 } else { self.slots },
            is_streaming: code.0.is_streaming(),
        };
        let cache = spec.cache.as_deref().filter(|_| reduces > 0);
        let mut catalog = cache.map(|name| io.block_on(Catalog::load(self.store, name, spec, reduces))).transpose()?;
        let mut planned = match &mut catalog {
            Some(catalog) => catalog.plan(files, &splitter, spec)?,
            None => {
                Planned { splits: splitter.cut(files, splitter.split_bytes(total_bytes(files)))?, reduces, cuts: None }
            }
        };
        if purpose == Purpose::Show {
            return Ok(planned);
        }
        if planned.reduces > 1 && planned.cuts.is_none() && code.needs_sample() {
            let environment = TaskEnvironment::in_memory(planned.reduces, self.side_files);
            planned.cuts =
                Some(sample_cuts(&mut code, &io, files, formats, &spec.settings, environment, self.monitor)?);
        }
        if let Some((catalog, name)) = catalog.zip(cache) {
            io.block_on(catalog.save(self.store, name, spec, planned.cuts.clone()))?;
        }
        Ok(planned)
    }
}
