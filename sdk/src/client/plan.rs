//! From a [`Job`] to a submission: checks, splits, the sample and the program.

use std::path::Path;

use mayflow_engine::{
    input::{InputFormat, TextInputFormat, find_files, plan_reduces, plan_splits},
    task::sample_cuts,
};
use mayflow_protocol::{
    Error, JobId, Result, abridge,
    clock::{Clock, day_stamp},
    digest,
    fs::{FileStatus, Location},
    platform::Platform,
    settings,
    spec::{JobSpec, ProgramHash, ProgramRef},
    store::{Queue, Store, Submission},
};

use super::{Cluster, JobClient};
use crate::{Job, Program, embedded::Embedded};

const MAX_NAME_BYTES: usize = 256;
const MAX_PARAMETER_BYTES: usize = 16 << 20;
const MAX_PROGRAM_BYTES: u64 = 2 << 30;

pub(super) async fn submit(client: &JobClient, job: Job) -> Result<JobId> {
    let (shared, store) = (&client.0, &client.0.store);
    let mut spec = draft(&job, store)?;
    let program = program_path(&job, client.is_embedded())?;
    if let Cluster::Embedded(cluster) = &shared.cluster {
        // Starting also ends the jobs of embedded clusters that died, which may hold this output.
        spec.queue =
            cluster.get_or_try_init(|| Embedded::start(store.layout.root().clone(), &shared.options)).await?.queue()?;
    }
    if let Some(id) = store.resume_by_key(&spec).await? {
        return Ok(id);
    }
    let (files, output_is_free) = tokio::join!(find_inputs(store, &job.inputs), store.check_output(&spec.output));
    if let Err(refusal) = output_is_free {
        // A submit with the same key may have got ahead of this one.
        return store.resume_by_key(&spec).await?.ok_or(refusal);
    }
    let mut submission = plan(client, &job, spec, files?).await?;

    let spec = &mut submission.spec;
    spec.submitted_ms = Clock::system().now_ms();
    let day = day_stamp(spec.submitted_ms);
    match (program, &job.program) {
        (Some(path), _) => {
            spec.program =
                ProgramRef::Cached(upload_program(store, &path, |hash| ProgramRef::Cached(hash, day)).await?, day)
        }
        (None, Some(Program::Published(hash))) => spec.program = find_published(store, *hash).await?,
        (None, _) => {}
    }
    match client.embedded() {
        Some(cluster) => cluster.with_code(spec.write_id, job.code, store.submit(submission)).await,
        None => store.submit(submission).await,
    }
}

/// The spec, as far as it can be known without looking at the input.
fn draft(job: &Job, store: &Store) -> Result<JobSpec> {
    if let Some(fault) = &job.fault {
        return Err(fault.clone());
    }
    let (Some(output), false) = (job.output.clone(), job.inputs.is_empty()) else {
        return Err(Error::invalid("a job needs an input and an output"));
    };
    let root = store.layout.root();
    if output == output.root() || output == *root || root.below(&output).is_some() {
        return Err(Error::invalid(format!("the output {output} must be a new folder, and must not hold the store")));
    }
    let parameters = job.parameters();
    if parameters.to_string().len() > MAX_PARAMETER_BYTES {
        return Err(Error::invalid("the job's parameters pass the limit of 16 MiB. Keep large data in files"));
    }
    Ok(JobSpec {
        name: abridge(job.settings.text(&settings::JOB_NAME).unwrap_or(&job.job_type), MAX_NAME_BYTES),
        submitted_ms: 0,
        write_id: fastrand::u64(..),
        key: job.key.as_deref().map(digest),
        queue: Queue::Cluster,
        program: ProgramRef::Host,
        job_type: job.job_type.clone(),
        parameters,
        settings: job.settings.clone(),
        output,
        maps: 0,
        reduces: 0,
        split_pages: Vec::new(),
    })
}

/// The executable to upload, if the job needs one.
fn program_path(job: &Job, embedded: bool) -> Result<Option<std::path::PathBuf>> {
    let on_threads = embedded && job.code.0.has(&job.job_type);
    match &job.program {
        Some(Program::Path(path)) => Ok(Some(path.clone())),
        Some(Program::Published(_)) => Ok(None),
        _ if on_threads => Ok(None),
        Some(Program::CurrentExe) => {
            std::env::current_exe().map(Some).map_err(|error| Error::io("find the running executable", &error))
        }
        Some(Program::BuiltIn) if !embedded => Ok(None),
        Some(Program::BuiltIn) => {
            Err(Error::invalid("the built-in jobs are in the `mayflow` binary. Give its path as the job's program"))
        }
        None => Err(Error::invalid(
            "workers need the job's code: call `Job::program` with a path, a published hash or `Program::CurrentExe`",
        )),
    }
}

async fn find_inputs(store: &Store, inputs: &[Location]) -> Result<Vec<FileStatus>> {
    let mut files = Vec::new();
    for input in inputs {
        files.extend(find_files(&*store.fs, input).await?);
    }
    Ok(files)
}

/// Runs on a thread of its own, because it calls the job's code.
async fn plan(client: &JobClient, job: &Job, mut spec: JobSpec, files: Vec<FileStatus>) -> Result<Submission> {
    spec.reduces = plan_reduces(&files, &spec.settings);
    // A map-only job's parts follow its splits, so those must not depend on where it runs.
    let slots = if client.is_embedded() && spec.reduces > 0 { client.0.options.slot_count() } else { 0 };
    let (registry, storage) = (job.code.0.clone(), client.0.storage.clone());
    let plan = move || {
        let code = registry.has(&spec.job_type).then(|| registry.code(&spec.job_type, &spec.parameters)).transpose()?;
        let format: Box<dyn InputFormat> =
            code.as_ref().map_or_else(|| Box::new(TextInputFormat::default()) as _, |code| code.input_format());
        let splits = plan_splits(&files, &spec.settings, slots.into(), |file| format.is_splittable(file))?;
        let cuts =
            code.map(|code| sample_cuts(code, storage, &files, &spec.settings, spec.reduces)).transpose()?.flatten();
        Ok(Submission { spec, splits, cuts })
    };
    tokio::task::spawn_blocking(plan)
        .await
        .map_err(|error| Error::other(format!("planning the job failed: {error}")))?
}

/// Stores the executable at `path` where `place` says, unless it is there already.
pub(super) async fn upload_program(
    store: &Store,
    path: &Path,
    place: impl Fn(ProgramHash) -> ProgramRef,
) -> Result<ProgramHash> {
    let unreadable = |error| Error::io(format_args!("read the program {}", path.display()), &error);
    if tokio::fs::metadata(path).await.map_err(unreadable)?.len() > MAX_PROGRAM_BYTES {
        return Err(Error::invalid(format!("the program {} passes the limit of 2 GiB. Strip it", path.display())));
    }
    let content = tokio::fs::read(path).await.map_err(unreadable)?;
    Platform::of(&content).map_err(|error| error.context(path.display()))?;
    let hash = ProgramHash::of(&content);
    if let Some((file, _)) = store.layout.program(&place(hash))
        && store.fs.head(&file).await?.is_none()
    {
        store.fs.put(&file, content.into()).await?;
    }
    Ok(hash)
}

async fn find_published(store: &Store, hash: ProgramHash) -> Result<ProgramRef> {
    let program = ProgramRef::Published(hash);
    match store.layout.program(&program) {
        Some((file, _)) if store.fs.head(&file).await?.is_some() => Ok(program),
        _ => {
            Err(Error::invalid(format!("no program {hash} is published in {}. Publish it first", store.layout.root())))
        }
    }
}
