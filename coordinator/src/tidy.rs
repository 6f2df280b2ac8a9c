//! Deleting what a job that has ended no longer needs. What may not be deleted never keeps it from ending.

use std::collections::BTreeSet;

use futures::{FutureExt, StreamExt, TryStreamExt};
use mayflow_io::store::{PARALLEL_REQUESTS, Store};
use mayflow_protocol::{
    ErrorKind, JobId, Location, Result, file::PendingUpload, output::STAGING_FOLDER, spec::JobSpec, status::JobState,
};

use crate::{commit::Writer, retry::unless_refused};

/// Leaves nothing in or about the output of a job that has ended in `state`, but what was committed.
pub(crate) async fn clear_output(writer: Writer<'_>, state: JobState, committed: &[PendingUpload]) -> Result<()> {
    let aborted = abort_uploads(writer.store, writer.job, committed).map(unless_refused);
    tokio::try_join!(biased; aborted, tidy_output(writer, state))?;
    Ok(())
}

/// Deletes the job's lock and its staged files from the output, and a local output too if those were all it held.
pub(crate) async fn tidy_output(writer: Writer<'_>, state: JobState) -> Result<()> {
    if writer.spec.table.is_none() {
        unless_refused(writer.unlock(state).await)?;
    }
    unless_refused(delete_staged(writer.store, writer.spec).await)
}

async fn delete_staged(store: &Store, spec: &JobSpec) -> Result<()> {
    if spec.output.as_path().is_some() && store.fs.children(&spec.staging_folder()).await?.is_some() {
        store.fs.delete_folder(&spec.staging_folder()).await?;
        store.fs.prune(&spec.output.join(STAGING_FOLDER)).await?;
        store.fs.prune(&spec.output).await?;
    }
    Ok(())
}

/// Deletes a finished job's scratch data, first aborting the uploads of attempts that outlived it.
pub(crate) async fn delete_scratch(store: &Store, job: JobId) -> Result<()> {
    let folder = store.layout.scratch(job);
    let notes = store.layout.upload_notes(job);
    // Not the folder as a whole: that could take a note which a paused attempt writes meanwhile, and strand its upload.
    let files = store.fs.list(&folder, None).await?.into_iter().map(|file| file.location);
    let (noted, others): (Vec<_>, Vec<_>) = files.partition(|file| file.below(&notes).is_some());
    let spent = abort_noted(store, noted).await?;
    store.fs.delete_files(&folder, [spent, others].concat()).await
}

/// Aborts every noted upload but the `committed`, and deletes their notes.
async fn abort_uploads(store: &Store, job: JobId, committed: &[PendingUpload]) -> Result<()> {
    let folder = store.layout.upload_notes(job);
    let notes = store.fs.list(&folder, None).await?.into_iter().map(|note| note.location);
    let committed: BTreeSet<_> = committed.iter().map(|upload| store.layout.upload_note(job, &upload.id)).collect();
    let (complete, open): (Vec<_>, Vec<_>) = notes.partition(|note| committed.contains(note));
    let aborted = abort_noted(store, open).await?;
    store.fs.delete_files(&folder, [complete, aborted].concat()).await
}

/// Returns the notes that are of no more use. That of an upload which may not be aborted stays, for a later sweep.
async fn abort_noted(store: &Store, notes: Vec<Location>) -> Result<Vec<Location>> {
    let abort = async |note: Location| {
        let aborted = abort_one(store, &note).await;
        let is_denied = aborted.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied);
        unless_refused(aborted).map(|()| Vec::from_iter((!is_denied).then_some(note)))
    };
    futures::stream::iter(notes).map(abort).buffered(PARALLEL_REQUESTS).try_concat().await
}

async fn abort_one(store: &Store, note: &Location) -> Result<()> {
    match store.read_if_sound::<PendingUpload>(note).await? {
        Some(upload) => store.fs.abort(&upload).await,
        None => Ok(()),
    }
}
