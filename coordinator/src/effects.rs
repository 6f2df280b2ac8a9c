//! The I/O that the scheduler asks for.

use std::sync::Arc;

use mayflow_io::{
    Meter,
    fs::locate,
    telemetry::{Span, metrics},
};
use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId, Result,
    counters::{FILE_INPUT, FILE_OUTPUT},
    live::Ticket,
    log::{Event, Record},
    message::InvokeToken,
    output::SUCCESS_FILE,
    spec::JobSpec,
    status::JobState,
    task::{FrozenId, Outcome},
};
use mayflow_scheduler::{Append, Commit, Earlier, Frozen, Input, Uploads};

use crate::{
    JobTracker, close,
    commit::{self, Writer},
    job_log, retry,
};

impl JobTracker {
    pub(crate) async fn load(&self, ticket: Ticket, epoch: u64) -> Result<Input> {
        let store = &self.store;
        let job = ticket.job;
        let started_ms = self.clock.now_ms();
        let (finished, replayed) = tokio::join!(
            biased;
            retry::while_unavailable(|| self.in_turn(store.is_finished(job))),
            retry::while_unavailable(|| self.in_turn(job_log::replay(store, ticket))),
        );
        match replayed {
            _ if finished? => self.forget_finished(job).await?,
            Ok(mut replayed) => {
                // The job is not the scheduler's yet, so the driver cannot charge it.
                replayed.submission += Meter::current().take().usage;
                let trace = replayed.spec.trace;
                tracing::info!(%job, trace_id = trace.trace_id(), "adopted");
                let span =
                    Span::start(trace, "schedule", started_ms).with("mayflow.job", job).with("mayflow.epoch", epoch);
                span.end(self.clock.now_ms(), None);
                return Ok(Input::Loaded(job, Box::new(replayed)));
            }
            Err(error) if close::is_damage(&error) => self.close_without_log(job, &error).await?,
            Err(error) => return Err(error),
        }
        Ok(Input::Closed(job))
    }

    /// Each try takes a turn of its own, so that a job which waits to retry holds up no other.
    async fn in_turn<T>(&self, read: impl Future<Output = T>) -> T {
        let _permit = self.loads.acquire().await;
        read.await
    }

    /// Ends a job that a user has killed, and that `cause` keeps from ending through its log.
    pub(crate) async fn abandon(&self, job: JobId, cause: Error) -> Result<Input> {
        if retry::while_unavailable(|| self.store.is_finished(job)).await? {
            self.forget_finished(job).await?;
        } else {
            self.close_without_log(job, &cause).await?;
        }
        Ok(Input::Closed(job))
    }

    pub(crate) async fn append(&self, append: Append) -> Result<Input> {
        let Append { job, sequence, record } = append;
        // A full disk is worth waiting out too: the attempts that filled it are failing, and deleting their files.
        let patient_with = [ErrorKind::Unavailable, ErrorKind::Other];
        if !retry::on(&patient_with, || job_log::append(&self.store, job, sequence, &record)).await? {
            return Ok(Input::AppendLost(job));
        }
        measure(&record);
        Ok(Input::Appended(job))
    }

    pub(crate) async fn freeze(&self, job: JobId, input: FrozenId, content: Frozen) -> Result<()> {
        let store = &self.store;
        let layout = &self.store.layout;
        let write = async || match &content {
            Frozen::Plan(plan) => store.write(&layout.plan(job), plan).await,
            Frozen::Stage(inputs) => store.write(&layout.frozen(job, input), inputs).await,
            Frozen::Shuffle(inputs) => store.write(&layout.frozen(job, input), inputs).await,
        };
        retry::while_unavailable(write).await
    }

    pub(crate) async fn check(&self, job: JobId, earlier: JobId) -> Result<Input> {
        let fate = retry::while_unavailable(|| self.fate_of(earlier)).await?;
        Ok(Input::Checked { job, earlier, fate })
    }

    async fn fate_of(&self, earlier: JobId) -> Result<Earlier> {
        let store = &self.store;
        let Some(status) = store.history(earlier).await? else { return Ok(Earlier::Unfinished) };
        if status.state != JobState::Succeeded {
            return Ok(Earlier::Ended(status.state));
        }
        let output = locate(&status.output)?;
        if store.layout.is_intermediate(&output) && store.fs.head(&output.join(SUCCESS_FILE)).await?.is_none() {
            return Ok(Earlier::Retired);
        }
        Ok(Earlier::Succeeded)
    }

    pub(crate) async fn check_files(&self, job: JobId, spec: Arc<JobSpec>, winners: Vec<AttemptId>) -> Result<Input> {
        let check = async || {
            let uploads = commit::read_checked_manifests(&self.store, &spec, &winners).await?;
            Writer { store: &self.store.writing(&spec), job, spec: &spec }
                .committer(&self.clock)
                .check(&uploads)
                .await
                .map(|()| uploads)
        };
        match retry::while_unavailable(check).await {
            Ok(uploads) => Ok(Input::FilesChecked(job, Ok(uploads.into()))),
            Err(error) if error.kind() == ErrorKind::Invalid || close::is_damage(&error) => {
                Ok(Input::FilesChecked(job, Err(error)))
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn commit(&self, order: Commit) -> Input {
        let Commit { job, spec, winners, uploads } = order;
        let store = &self.store.writing(&spec);
        let span = Span::start(spec.trace, "commit", self.clock.now_ms()).with("mayflow.job", job);
        let commit = async || {
            let uploads = match &uploads {
                Some(uploads) => uploads.clone(),
                None => commit::read_checked_manifests(store, &spec, &winners).await?.into(),
            };
            Writer { store, job, spec: &spec }.committer(&self.clock).commit(&uploads).await.map(|()| uploads)
        };
        let commit_unless_ended = async || match commit().await {
            // Another JobTracker has ended the job, and deleted its manifests. A later job may have replaced its files.
            Err(error) if is_lasting(&error) && store.is_finished(job).await? => Ok(Uploads::default()),
            result => result,
        };
        let result = retry::keeping_doubt(commit_unless_ended).await;
        let refusal = result.as_ref().err().map(ToString::to_string);
        refusal.iter().for_each(|refusal| tracing::warn!(%job, "its commit was refused: {refusal}"));
        span.end(self.clock.now_ms(), refusal.as_deref());
        Input::Committed(job, result)
    }

    pub(crate) async fn try_worker(&self) -> Option<Input> {
        let fault = self.functions.as_ref()?.try_worker().await.err();
        Some(Input::WorkerTried(fault.map(|error| error.to_string())))
    }

    pub(crate) async fn start_worker(&self, token: InvokeToken) -> Option<Input> {
        let error = self.functions.as_ref()?.start_worker(token).await.err()?;
        tracing::warn!("will back off: {error}");
        Some(Input::InvokeFailed(token, error.to_string()))
    }
}

/// Whether trying again cannot help a commit that meets `error`.
fn is_lasting(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Denied)
}

/// Adds what has reached a log to the metrics.
fn measure(record: &Record) {
    for event in &record.events {
        let Event::AttemptEnded(ended) = event else { continue };
        metrics().attempt_ended(ended.launch.attempt.task.kind, ended.outcome.label());
        if let Outcome::Succeeded(success) = &ended.outcome {
            metrics().moved("input", success.counters.get(FILE_INPUT, "BYTES_READ") as u64);
            metrics().moved("shuffle", success.shuffle_bytes);
            metrics().moved("output", success.counters.get(FILE_OUTPUT, "BYTES_WRITTEN") as u64);
        }
    }
}
