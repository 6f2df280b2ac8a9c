//! Ending a job whose fate is in its log: commit, tidy the output, then summary, live marker and scratch data.

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, StreamExt, TryStreamExt};
use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId, Result,
    fs::{PendingUpload, STAGING_FOLDER, if_found},
    message::Message,
    spec::JobSpec,
    status::{JobState, JobStatus},
    store::{PARALLEL_REQUESTS, Store},
};

use crate::{JobTracker, commit, retry};

/// What the scheduler knows of a job that is ready to end.
#[derive(Debug)]
pub(crate) struct Closing {
    pub(crate) spec: Arc<JobSpec>,
    /// The final summary, unless the commit fails.
    pub(crate) status: JobStatus,
    /// The attempts whose output is the job's, if it is committing.
    pub(crate) winners: Vec<AttemptId>,
}

impl JobTracker {
    pub(crate) async fn close(&self, closing: Closing) -> Result<()> {
        let Closing { spec, mut status, winners } = closing;
        let (store, job) = (&self.store, status.id);
        let mut committed = Vec::new();
        if status.state == JobState::Succeeded {
            match retry::while_unavailable(|| commit::commit(store, job, &spec, &winners)).await {
                Ok(uploads) => committed = uploads,
                // The next term rolls forward.
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(error) => fail(&mut status, &error.context("the output could not be committed")),
            }
        }
        retry::while_unavailable(|| release_output(store, job, &spec, &committed)).await?;
        self.finish(status).await
    }

    /// Ends a job whose spec or log cannot be read.
    pub(crate) async fn close_damaged(&self, job: JobId, damage: &Error) -> Result<()> {
        let mut status = match retry::while_unavailable(|| self.store.spec(job)).await {
            Ok(spec) => {
                retry::while_unavailable(|| release_output(&self.store, job, &spec, &[])).await?;
                JobStatus::submitted(job, &spec)
            }
            Err(error) if is_damage(&error) => JobStatus::unknown(job, self.clock.now_ms()),
            Err(error) => return Err(error),
        };
        fail(&mut status, &damage.clone().context("the job's stored state is unusable, so submit it again"));
        self.finish(status).await
    }

    async fn finish(&self, mut status: JobStatus) -> Result<()> {
        status.updated_ms = self.clock.now_ms();
        retry::while_unavailable(|| self.store.finish(&status)).await?;
        tracing::info!(job = %status.id, state = %status.state, "finished");
        self.bus.send(&Message::Finished(status.id));
        self.forget(status.id).await
    }

    /// Removes a finished job from the queue, and deletes its scratch data.
    pub(crate) async fn forget(&self, job: JobId) -> Result<()> {
        retry::while_unavailable(|| self.store.remove_live(job, self.config.queue)).await?;
        if let Err(error) = delete_scratch(&self.store, job).await {
            tracing::warn!(%job, "left scratch data for the next sweep: {error}");
        }
        Ok(())
    }
}

/// Whether `error` says that a job's own records are missing or unreadable.
pub(crate) fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::NotFound)
}

fn fail(status: &mut JobStatus, error: &Error) {
    status.state = JobState::Failed;
    status.diagnostic = Some(error.to_string());
}

/// Leaves nothing in or about the output but what was committed, and lets another job have it.
async fn release_output(store: &Store, job: JobId, spec: &JobSpec, committed: &[PendingUpload]) -> Result<()> {
    tokio::try_join!(biased; abort_uploads(store, job, committed).map(unless_refused), tidy_output(store, job, spec))?;
    store.release_claim(job, &spec.output).await
}

/// Deletes the job's lock and its staged files from the output, and a local output too if those were all it held.
pub(crate) async fn tidy_output(store: &Store, job: JobId, spec: &JobSpec) -> Result<()> {
    let tidy = async {
        commit::unlock(store, job, spec).await?;
        if spec.output.as_path().is_some() && store.fs.children(&spec.staging_folder()).await?.is_some() {
            store.fs.delete_folder(&spec.staging_folder()).await?;
            store.fs.prune(&spec.output.join(STAGING_FOLDER)).await?;
            store.fs.prune(&spec.output).await?;
        }
        Ok(())
    };
    unless_refused(tidy.await)
}

/// An output that we may not touch must not keep its job from ending.
fn unless_refused(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != ErrorKind::Unavailable => {
            tracing::warn!("could not tidy an output: {error}");
            Ok(())
        }
        result => result,
    }
}

/// Deletes a finished job's scratch data, first aborting the uploads of attempts that outlived it.
pub(crate) async fn delete_scratch(store: &Store, job: JobId) -> Result<()> {
    unless_refused(abort_uploads(store, job, &[]).await)?;
    store.fs.delete_folder(&store.layout.scratch(job)).await
}

/// Aborts every noted upload but the `committed`, and deletes the notes.
async fn abort_uploads(store: &Store, job: JobId, committed: &[PendingUpload]) -> Result<()> {
    let folder = store.layout.upload_notes(job);
    let notes = store.fs.list(&folder, None).await?;
    if notes.is_empty() {
        return Ok(());
    }
    let committed: BTreeSet<_> = committed.iter().map(|upload| store.layout.upload_note(job, &upload.id)).collect();
    let abort = async |note| match if_found(store.read::<PendingUpload>(&note).await)? {
        Some(upload) => store.fs.abort(&upload).await,
        None => Ok(()),
    };
    let open: Vec<_> = notes.into_iter().map(|note| note.location).filter(|note| !committed.contains(note)).collect();
    futures::stream::iter(open).map(abort).buffer_unordered(PARALLEL_REQUESTS).try_collect::<()>().await?;
    store.fs.delete_folder(&folder).await
}
