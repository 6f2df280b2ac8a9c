//! Making a job's output visible, once its log says `Committing`.
//!
//! Every step can be repeated, by any number of JobTrackers at once.

mod manifests;
mod take_back;

use std::collections::BTreeSet;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
pub(crate) use manifests::{KnownUploads, read_all_manifests, read_checked_manifests, read_manifests};
use mayflow_io::{
    fs::if_found,
    store::{Created, Mark, PARALLEL_REQUESTS, Store},
};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Location, Result,
    file::PendingUpload,
    settings,
    spec::{BAD_RECORDS_FOLDER, JobSpec, LOCK_FILE, SUCCESS_FILE, SuccessMarker},
};
pub(crate) use take_back::{Remains, describe_unchecked, take_back};

use crate::retry;

/// Completes the winners' uploads, then writes `_SUCCESS`.
pub(crate) async fn commit(store: &Store, job: JobId, spec: &JobSpec, uploads: &[PendingUpload]) -> Result<()> {
    let is_locked = store.create(&spec.output.join(LOCK_FILE), lock_content(job, spec)).await? == Created::Ours;
    match store.mark_on_output(spec).await? {
        Mark::Ours => return Ok(()),
        Mark::Absent if is_locked => {}
        Mark::Absent | Mark::Theirs => return Err(taken(&spec.output)),
    }
    let completions = futures::stream::iter(uploads.to_vec()).map(|upload| complete(store, upload));
    completions.buffer_unordered(PARALLEL_REQUESTS).try_collect::<()>().await?;
    mark_success(store, job, spec, uploads).await
}

/// Whose lock is in the job's output.
async fn lock_on_output(store: &Store, job: JobId, spec: &JobSpec) -> Result<Mark> {
    Ok(match if_found(store.fs.get(&spec.output.join(LOCK_FILE)).await)? {
        None => Mark::Absent,
        Some(content) if content == lock_content(job, spec) => Mark::Ours,
        Some(_) => Mark::Theirs,
    })
}

/// Deletes the lock, if this job holds it.
pub(crate) async fn unlock(store: &Store, job: JobId, spec: &JobSpec) -> Result<()> {
    if lock_on_output(store, job, spec).await? == Mark::Ours {
        store.fs.delete(&spec.output.join(LOCK_FILE)).await?;
    }
    Ok(())
}

fn lock_content(job: JobId, spec: &JobSpec) -> Bytes {
    format!("{job} {:016x}\n", spec.write_id).into()
}

fn taken(output: &Location) -> Error {
    Error::new(
        ErrorKind::AlreadyExists,
        format!("another job has written to {output} meanwhile. Choose another output"),
    )
}

/// A missing upload is asked about for a while, because another JobTracker's completion may be under way.
async fn complete(store: &Store, upload: PendingUpload) -> Result<()> {
    retry::on(&[ErrorKind::NotFound, ErrorKind::AlreadyExists], || store.fs.complete_once(&upload)).await
}

async fn mark_success(store: &Store, job: JobId, spec: &JobSpec, uploads: &[PendingUpload]) -> Result<()> {
    let names = || uploads.iter().filter_map(|upload| upload.location.below(&spec.output));
    let (bad_records, parts) = names().map(str::to_owned).partition(|name| name.starts_with(BAD_RECORDS_FOLDER));
    let marker = SuccessMarker { version: SuccessMarker::VERSION, write_id: spec.write_id, job, parts, bad_records };
    let content = serde_json::to_string(&marker).map_err(|error| Error::other(error.to_string()))? + "\n";
    let file = spec.output.join(SUCCESS_FILE);
    let sync = spec.settings.get(&settings::FSYNC);
    if sync {
        // The attempts synced the parts' bytes; this syncs their names.
        let folders: BTreeSet<_> =
            names().flat_map(|name| name.match_indices('/').map(|(end, _)| &name[..end])).collect();
        for folder in folders {
            store.fs.sync(&spec.output.join(folder)).await?;
        }
        store.fs.sync(&spec.output).await?;
    }
    if store.create(&file, content.into()).await? != Created::Ours {
        return Err(taken(&spec.output));
    }
    if sync {
        store.fs.sync(&file).await?;
        store.fs.sync(&spec.output).await?;
    }
    Ok(())
}
