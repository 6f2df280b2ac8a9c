//! Ending a job whose fate is in its log: commit, tidy the output, then summary, live marker and scratch data.

use std::collections::BTreeSet;

use futures::{FutureExt, StreamExt, TryStreamExt};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Result,
    fs::{Location, PendingUpload, STAGING_FOLDER, if_found},
    message::Message,
    spec::JobSpec,
    status::{JobState, JobStatus},
    store::{PARALLEL_REQUESTS, Store},
    summary,
    usage::{Meter, RequestKind, Usage},
};

use crate::{JobTracker, commit, retry, scheduler::Closing};

/// What `finish` asks of the store, which the receipt that it writes must foresee.
const REQUESTS_TO_FINISH: &[(RequestKind, u64)] =
    &[(RequestKind::Put, 1), (RequestKind::List, 2), (RequestKind::Delete, 2)];

impl JobTracker {
    pub(crate) async fn close(&self, closing: Closing) -> Result<()> {
        let Closing { spec, mut status, usage, winners } = closing;
        let (store, job) = (&self.store, status.id);
        let mut committed = Vec::new();
        if status.state == JobState::Succeeded {
            let span = spec.trace.start("commit", self.clock.now_ms()).with("mayflow.job", job);
            let result = retry::while_unavailable(|| commit::commit(store, job, &spec, &winners)).await;
            span.end(self.clock.now_ms(), result.as_ref().err().map(ToString::to_string).as_deref());
            match result {
                Ok(uploads) => committed = uploads,
                // The next term rolls forward.
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(error) => fail(&mut status, &error.context("the output could not be committed")),
            }
        }
        retry::while_unavailable(|| release_output(store, job, &spec, &committed)).await?;
        let to_come = if store.is_billed() { Usage::of(REQUESTS_TO_FINISH) } else { Usage::default() };
        status.receipt = (usage + Meter::current().usage() + to_come).receipt(&spec.settings);
        let span = spec.trace.start("job", spec.submitted_ms).with("mayflow.job", job).with("mayflow.name", &spec.name);
        span.with("mayflow.state", status.state).end(self.clock.now_ms(), status.diagnostic.as_deref());
        self.finish(status).await
    }

    /// Ends a job whose spec or log cannot be read.
    pub(crate) async fn close_damaged(&self, job: JobId, damage: &Error) -> Result<()> {
        let mut status = match retry::while_unavailable(|| self.store.spec(job)).await {
            Ok(spec) => {
                retry::while_unavailable(|| release_output(&self.store, job, &spec, &[])).await?;
                summary::submitted(job, &spec)
            }
            Err(error) if is_damage(&error) => summary::unknown(job, self.clock.now_ms()),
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
        self.forget(status.id, Some(&status)).await
    }

    /// Does what a JobTracker that died after finishing `job` may have left undone.
    pub(crate) async fn forget_finished(&self, job: JobId) -> Result<()> {
        match retry::while_unavailable(|| self.store.history(job)).await {
            Ok(status) => self.forget(job, status.as_ref()).await,
            Err(error) if is_damage(&error) => self.forget(job, None).await,
            Err(error) => Err(error),
        }
    }

    /// Removes a finished job from the queue, and deletes the data that only it or its pipeline needed.
    async fn forget(&self, job: JobId, status: Option<&JobStatus>) -> Result<()> {
        if let Some(pipeline) = status.and_then(|status| status.pipeline.as_ref()) {
            unless_refused(retry::while_unavailable(|| self.store.clean_pipeline(pipeline)).await)?;
        }
        retry::while_unavailable(|| self.store.remove_live(job, self.config.queue)).await?;
        if !status.is_some_and(summary::keeps_scratch)
            && let Err(error) = delete_scratch(&self.store, job).await
        {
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
    // Not the folder as a whole: that could take a note which a paused attempt writes meanwhile, and strand its upload.
    let (files, notes) = (store.fs.list(&store.layout.scratch(job), None).await?, store.layout.upload_notes(job));
    let (noted, others): (Vec<_>, Vec<_>) =
        files.into_iter().map(|file| file.location).partition(|file| file.below(&notes).is_some());
    unless_refused(abort_noted(store, &noted).await)?;
    store.fs.delete_files(&store.layout.scratch(job), [noted, others].concat()).await
}

/// Aborts every noted upload but the `committed`, and deletes their notes.
async fn abort_uploads(store: &Store, job: JobId, committed: &[PendingUpload]) -> Result<()> {
    let folder = store.layout.upload_notes(job);
    let notes: Vec<_> = store.fs.list(&folder, None).await?.into_iter().map(|note| note.location).collect();
    let committed: BTreeSet<_> = committed.iter().map(|upload| store.layout.upload_note(job, &upload.id)).collect();
    abort_noted(store, &notes.iter().filter(|note| !committed.contains(note)).cloned().collect::<Vec<_>>()).await?;
    store.fs.delete_files(&folder, notes).await
}

async fn abort_noted(store: &Store, notes: &[Location]) -> Result<()> {
    let abort = async |note| match if_found(store.read::<PendingUpload>(&note).await)? {
        Some(upload) => store.fs.abort(&upload).await,
        None => Ok(()),
    };
    futures::stream::iter(notes.to_vec()).map(abort).buffer_unordered(PARALLEL_REQUESTS).try_collect().await
}
