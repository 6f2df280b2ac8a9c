//! The I/O that the scheduler asks for.

use mayflow_protocol::{
    ErrorKind, JobId, Result,
    counters::{FILE_INPUT, FILE_OUTPUT},
    fs::Location,
    log::{Event, Record},
    message::InvokeToken,
    status::JobState,
    task::Outcome,
    telemetry::metrics,
    usage::Meter,
};

use crate::{
    JobTracker, close,
    job_log::{self, Snapshot},
    retry,
    scheduler::{Append, Frozen, Input, Ledger, PhaseRound},
};

impl JobTracker {
    pub(crate) async fn load(&self, job: JobId, epoch: u64) -> Result<Input> {
        let (store, started_ms) = (&self.store, self.clock.now_ms());
        let (finished, replayed) = tokio::join!(
            biased;
            retry::while_unavailable(|| store.is_finished(job)),
            retry::while_unavailable(|| job_log::replay(store, job, self.config.queue)),
        );
        match replayed {
            _ if finished? => self.forget_finished(job).await?,
            Ok(mut replayed) => {
                // The job is not the scheduler's yet, so the driver cannot charge it.
                replayed.submission += Meter::current().take().usage;
                let trace = replayed.spec.trace;
                tracing::info!(%job, trace_id = trace.trace_id(), "adopted");
                let span = trace.start("schedule", started_ms).with("mayflow.job", job).with("mayflow.epoch", epoch);
                span.end(self.clock.now_ms(), None);
                return Ok(Input::Loaded(job, Box::new(replayed)));
            }
            Err(error) if close::is_damage(&error) => self.close_damaged(job, &error).await?,
            Err(error) => return Err(error),
        }
        Ok(Input::Closed(job))
    }

    pub(crate) async fn append(&self, append: Append) -> Result<Input> {
        let Append { job, sequence, record } = append;
        // A full disk is worth waiting out too: the attempts that filled it are failing, and deleting their files.
        let patient_with = [ErrorKind::Unavailable, ErrorKind::Other];
        if !retry::on(&patient_with, || job_log::append(&self.store, job, sequence, &record)).await? {
            return Ok(Input::Outrun(job));
        }
        measure(&record);
        Ok(Input::Appended(job))
    }

    /// Saves the state after the record `sequence`, which must already be in the log.
    pub(crate) async fn save_snapshot(&self, job: JobId, sequence: u64, epoch: u64, ledger: &Ledger) {
        self.write_if_possible(&self.store.layout.snapshot(job, sequence), &Snapshot { epoch, ledger }).await;
    }

    pub(crate) async fn freeze(&self, job: JobId, (reader, round): PhaseRound, content: Frozen) -> Result<()> {
        let (store, layout) = (&self.store, &self.store.layout);
        let write = async || match &content {
            Frozen::Plan(plan) => store.write(&layout.plan(job), plan).await,
            Frozen::Shuffle(inputs) => store.write(&layout.shuffle_inputs(job, reader, round), inputs).await,
        };
        retry::while_unavailable(write).await
    }

    pub(crate) async fn check(&self, job: JobId, earlier: JobId) -> Result<Input> {
        let state = match retry::while_unavailable(|| self.store.history(earlier)).await {
            Ok(status) => status.map(|status| status.state),
            Err(error) if close::is_damage(&error) => Some(JobState::Failed),
            Err(error) => return Err(error),
        };
        Ok(Input::Checked { job, earlier, state })
    }

    pub(crate) async fn start_worker(&self, token: InvokeToken) -> Option<Input> {
        let error = self.functions.as_ref()?.start_worker(token).await.err()?;
        tracing::warn!("will back off: {error}");
        Some(Input::InvokeFailed(token, error.to_string()))
    }

    /// For writes that only save time, and that a later one replaces.
    pub(crate) async fn write_if_possible(&self, file: &Location, record: &impl serde::Serialize) {
        if let Err(error) = self.store.write(file, record).await {
            tracing::warn!("{error}");
        }
    }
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
