//! Whether a job that has a key must run, or an earlier one stands for it.

use std::sync::Arc;

use mayflow_engine::task::{MakeCode, digest_of_code};
use mayflow_io::{
    blocking::Io,
    fs::{FileSystem, if_found, resolve},
    store::Store,
};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Result,
    counters::{FILE_OUTPUT, FILES_WRITTEN},
    digest,
    output::tag_of,
    plan::FileRange,
    spec::JobSpec,
    status::{JobState, JobStatus},
};
use mayflow_tables::{Destination, source_of};

/// The job that has the key of `spec`. If it `ensures`, and must run again, `spec` gets the key of its next run.
pub(super) async fn find_earlier(
    store: &Store,
    spec: &mut JobSpec,
    output: &Destination,
    ensures: bool,
) -> Result<Option<JobId>> {
    let Some(key) = spec.key.clone() else { return Ok(None) };
    if let Some(write_id) = output.append_with_key_of(spec) {
        return store.job_for(store.latest_run(&key).await?.job, &tag_of(write_id), spec).await.map(Some);
    }
    if spec.table.is_none()
        && let Some(append) = store.append_with_key_of(spec).await?
    {
        if ensures {
            store.check_still_there(&append, &spec.output).await?;
        }
        return store.job_for(Some(append.job), &append.tag, spec).await.map(Some);
    }
    if ensures {
        let run = store.latest_run(&key).await?;
        let must_run = match run.job {
            Some(job) => must_run_after(store, job, spec).await?,
            None => false,
        };
        spec.key = Some(if must_run { run.next_key } else { run.key });
    }
    store.resume_by_key(spec).await
}

async fn must_run_after(store: &Store, job: JobId, spec: &JobSpec) -> Result<bool> {
    let ended = store.history(job).await?;
    let earlier = store.readable_spec(job).await?;
    // The key of another job altogether is refused later.
    let earlier = earlier.filter(|it| (&it.job_type, it.named_output()) == (&spec.job_type, spec.named_output()));
    let differs = earlier.as_ref().is_some_and(|it| spec.fingerprint.is_some() && it.fingerprint != spec.fingerprint);
    match (ended, earlier) {
        (None, Some(earlier)) if differs && earlier.fingerprint.is_some() => Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("{job} has the same key and is still running, on other files or code. Wait for it, or kill it"),
        )),
        (Some(_), _) if differs => Ok(true),
        (Some(status), Some(earlier)) if earlier.table.is_some() && status.state == JobState::Succeeded => {
            // It may have committed since the table was opened.
            let table = Destination::open(store, &mut spec.clone()).await?;
            is_gone_from(&table, &earlier, &status).await
        }
        _ => store.is_lost(job).await,
    }
}

/// Whether a `table` lacks what a job that succeeded has written to it.
async fn is_gone_from(table: &Destination, spec: &JobSpec, status: &JobStatus) -> Result<bool> {
    if !table.has_run(spec.write_id) {
        return Ok(true);
    }
    // A job that changes the rows which it reads would change them twice.
    let reads_itself = spec.inputs().any(|input| source_of(&input.location) == source_of(spec.named_output()));
    if !spec.replaces_rows() || reads_itself {
        return Ok(false);
    }
    Ok((table.files_left_of(spec.write_id).await? as i64) < status.counters.get(FILE_OUTPUT, FILES_WRITTEN))
}

/// A digest of a job's code and of its input `files`. None if it has none of those, which have then been tidied away.
pub(super) async fn fingerprint(
    store: &Store,
    storage: Arc<dyn FileSystem>,
    spec: &JobSpec,
    code: Option<MakeCode>,
    files: &[Vec<FileRange>],
) -> Result<Option<String>> {
    let mut readers = vec![(spec.clone(), files.concat())];
    for (job, earlier) in store.lineage(spec).await? {
        let mut files = Vec::new();
        for stage in earlier.stages() {
            files.extend(if_found(store.files_read_by(job, stage).await)?.unwrap_or_default());
        }
        readers.push((earlier, files));
    }
    if readers.iter().all(|(_, files)| files.is_empty()) {
        return Ok(None);
    }
    let (root, intermediates) = (store.layout.root().clone(), store.layout.intermediates());
    let outputs = [&spec.output, spec.named_output()].map(|output| [output.clone(), resolve(output)]).concat();
    let mode = spec.mode();
    let hash = move || {
        let io = Io::new(storage);
        let mut text = mode.to_string();
        for (reader, files) in &readers {
            text += &digest_of_code(&io, reader, code.filter(|_| reader.job_type == readers[0].0.job_type))?;
            // The job itself changes its output, and an intermediate one has a new name in each run.
            let counts =
                |file: &&FileRange| !outputs.iter().chain([&intermediates]).any(|it| file.location.is_within(it));
            for FileRange { location, etag, size, format, table, .. } in files.iter().filter(counts) {
                let version = match table {
                    // What the store keeps for a job is named after its content.
                    _ if location.is_within(&root) && root != root.root() => format!("{format} {}", location.name()),
                    Some(table) => format!("{format} {location} {:?}", table.deletes),
                    None => format!("{format} {location} {etag} {size}"),
                };
                text = digest(&(text + &version));
            }
        }
        Ok(Some(digest(&text)))
    };
    tokio::task::spawn_blocking(hash).await.map_err(|error| Error::other(format!("hashing the job failed: {error}")))?
}
