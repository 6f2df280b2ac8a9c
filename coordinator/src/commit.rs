//! Making a job's output visible, once its log says `Committing`.
//!
//! Every step can be repeated, by any number of JobTrackers at once.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId, Result, envelope,
    fs::{Location, PendingUpload, if_found},
    settings,
    spec::{BAD_RECORDS_FOLDER, JobSpec, SUCCESS_FILE, SuccessMarker},
    store::{Created, PARALLEL_REQUESTS, Store},
    task::Manifest,
};

use crate::retry;

/// Claims keep apart the jobs of one store. This file in the output keeps apart those of different stores.
const LOCK: &str = "_COMMITTING";

/// Completes the winners' uploads, then writes `_SUCCESS`. Returns the uploads.
pub(crate) async fn commit(store: &Store, job: JobId, spec: &JobSpec, winners: &[AttemptId]) -> Result<Manifest> {
    let read = async |winner| store.read::<Manifest>(&store.layout.manifest(winner)).await;
    let manifests = futures::stream::iter(winners.to_vec()).map(read).buffered(PARALLEL_REQUESTS);
    let uploads: Manifest = manifests.try_concat().await?;
    let mut names = BTreeSet::new();
    if let Some(twice) = uploads.iter().find(|upload| !names.insert(&upload.location)) {
        return Err(Error::invalid(format!(
            "two tasks wrote {}. Put the task's number in such a file's name",
            twice.location
        )));
    }

    let locked = store.create(&spec.output.join(LOCK), lock_content(job, spec)).await? == Created::Ours;
    match is_marked_by(store, spec).await? {
        Some(true) => return Ok(uploads),
        None if locked => {}
        _ => return Err(taken(&spec.output)),
    }
    let completions = futures::stream::iter(uploads.clone()).map(|upload| complete(store, upload));
    completions.buffer_unordered(PARALLEL_REQUESTS).try_collect::<()>().await?;
    mark_success(store, job, spec, &uploads).await?;
    Ok(uploads)
}

/// Deletes the lock, if this job holds it.
pub(crate) async fn unlock(store: &Store, job: JobId, spec: &JobSpec) -> Result<()> {
    let lock = spec.output.join(LOCK);
    if if_found(store.fs.get(&lock).await)? == Some(lock_content(job, spec)) {
        store.fs.delete(&lock).await?;
    }
    Ok(())
}

fn lock_content(job: JobId, spec: &JobSpec) -> Bytes {
    format!("{job} {:016x}\n", spec.write_id).into()
}

/// Whether `_SUCCESS` is this job's, if it exists.
async fn is_marked_by(store: &Store, spec: &JobSpec) -> Result<Option<bool>> {
    let is_ours = |content: Bytes| {
        serde_json::from_slice::<SuccessMarker>(&content).is_ok_and(|marker| marker.write_id == spec.write_id)
    };
    Ok(if_found(store.fs.get(&spec.output.join(SUCCESS_FILE)).await)?.map(is_ours))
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
    let marker = SuccessMarker { version: envelope::VERSION, write_id: spec.write_id, job, parts, bad_records };
    let content = serde_json::to_string(&marker).map_err(|error| Error::other(error.to_string()))? + "\n";
    let (file, sync) = (spec.output.join(SUCCESS_FILE), spec.settings.flag(&settings::FSYNC));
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
