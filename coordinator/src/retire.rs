//! Sweeping up after crashes, and retiring old jobs. A retired job keeps only its summary.

use std::fmt::Display;

use mayflow_protocol::{
    JobId, Location, Result,
    output::SUCCESS_FILE,
    spec::JobSpec,
    summary,
    time::{millis, minute_stamp},
};

use crate::{JobTracker, close::is_damage, commit::Writer, tidy};

/// A spec holds its job's ID, so it stays until no client's clock can still be in its minute.
const ID_QUARANTINE_MS: u64 = 20 * 60 * 1000;

/// What is old enough to go.
#[derive(Clone, Copy)]
struct Cutoff {
    /// A job retires if it finished by then.
    finished_ms: u64,
    /// Whether no client can still be choosing the job's ID, or submitting it.
    is_id_spent: bool,
}

impl JobTracker {
    /// One pass. What fails is left for the next, and holds up nothing else.
    pub(crate) async fn sweep(&self) {
        log_failure("scratch data", self.sweep_scratch().await);
        log_failure("old jobs", self.retire_jobs().await);
        log_failure("cached programs", self.expire_programs().await);
        log_failure("kept map outputs", self.expire_caches().await);
    }

    /// A JobTracker may die before it deletes scratch data, and a paused attempt may write some afterwards.
    async fn sweep_scratch(&self) -> Result<()> {
        for (job, _) in self.store.folders_in::<JobId>(&self.store.layout.scratches()).await? {
            log_failure(job, self.sweep_scratch_of(job).await);
        }
        Ok(())
    }

    async fn sweep_scratch_of(&self, job: JobId) -> Result<()> {
        let unwanted = self.store.history(job).await?.is_some_and(|status| !summary::keeps_scratch(&status));
        if unwanted || self.store.fs.head(&self.store.layout.spec(job)).await?.is_none() {
            tidy::delete_scratch(&self.store, job).await?;
        }
        Ok(())
    }

    async fn retire_jobs(&self) -> Result<()> {
        let now_ms = self.clock.now_ms();
        let finished_ms = now_ms.saturating_sub(millis(self.config.retire_after));
        let last_spent_minute = minute_stamp(now_ms.saturating_sub(ID_QUARANTINE_MS));
        for (minute, folder) in self.store.folders_in::<u64>(&self.store.layout.specs()).await? {
            if minute <= minute_stamp(finished_ms) {
                let cutoff = Cutoff { finished_ms, is_id_spent: minute <= last_spent_minute };
                log_failure(&folder, self.retire_minute(&folder, cutoff).await);
            }
        }
        Ok(())
    }

    async fn retire_minute(&self, folder: &Location, cutoff: Cutoff) -> Result<()> {
        for job in self.store.jobs_in(folder).await? {
            log_failure(job, self.retire(job, cutoff).await);
        }
        self.store.fs.prune(folder).await
    }

    async fn retire(&self, job: JobId, cutoff: Cutoff) -> Result<()> {
        let store = &self.store;
        let spec = match store.spec(job).await {
            Ok(spec) => Some(spec),
            Err(error) if is_damage(&error) => None,
            Err(error) => return Err(error),
        };
        if store.find_ticket(job, spec.as_ref()).await?.is_some() {
            return Ok(());
        }
        let state = match store.history(job).await? {
            Some(status) if status.updated_ms <= cutoff.finished_ms => status.state,
            None if cutoff.is_id_spent => {
                let reason = "its client never finished submitting it";
                return store.abandon(job, spec.as_ref(), reason, self.clock.now_ms()).await.map(drop);
            }
            Some(_) | None => return Ok(()),
        };
        let key = self.key_of(job, spec.as_ref()).await?;
        // A key names an intermediate output's folder. Once it is free, that folder may be another job's.
        let owns_output =
            |spec: &&JobSpec| store.layout.is_intermediate(&spec.output) && (key.is_some() || spec.key.is_none());
        if let Some(spec) = spec.as_ref().filter(owns_output)
            && !self.retire_output(job, &spec.output).await?
        {
            return Ok(());
        }
        tidy::delete_scratch(store, job).await?;
        match &spec {
            Some(spec) => {
                // A paused attempt or JobTracker may have written there after the job ended.
                tidy::tidy_output(Writer { store: &store.writing(spec), job, spec }, state).await?;
                store.forget_unreported(job, spec).await?;
                store.release_claim(job, &spec.output).await?;
            }
            None => store.release_any_claim(job).await?,
        }
        if let Some(key) = key {
            store.fs.delete_files(&store.layout.keys(), vec![key]).await?;
        }
        if !cutoff.is_id_spent {
            // The log stays as long as the spec: it is what stops a JobTracker that has not heard of the job's end.
            return store.fs.delete_folder(&store.layout.attempt_logs(job)).await;
        }
        store.fs.delete_folder(&store.layout.job(job)).await?;
        // Last, because the spec is how a later sweep finds what this one left.
        store.fs.delete(&store.layout.spec(job)).await
    }

    /// The file of the idempotency key that `job` still holds. Without its `spec`, every key is read.
    async fn key_of(&self, job: JobId, spec: Option<&JobSpec>) -> Result<Option<Location>> {
        let store = &self.store;
        let candidates: Vec<_> = match spec {
            Some(spec) => spec.key.iter().map(|key| store.layout.key(key)).collect(),
            None => store.fs.list(&store.layout.keys(), None).await?.into_iter().map(|key| key.location).collect(),
        };
        for key in candidates {
            if store.read_if_sound(&key).await? == Some(job) {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    /// Deletes an intermediate output, with its bad records, unless a later job may read it. Returns whether it did.
    ///
    /// A job is live before its JobTracker looks for the marker, and starts only if that is there. So one that goes live
    /// meanwhile is either seen by the second search, or fails without reading half of its input.
    async fn retire_output(&self, job: JobId, output: &Location) -> Result<bool> {
        if self.has_live_reader(job).await? {
            return Ok(false);
        }
        self.store.fs.delete(&output.join(SUCCESS_FILE)).await?;
        if self.has_live_reader(job).await? {
            return Ok(false);
        }
        self.store.fs.delete_folder(output).await?;
        Ok(true)
    }

    async fn has_live_reader(&self, job: JobId) -> Result<bool> {
        for other in self.store.list_all_live().await?.into_keys() {
            // A job whose spec cannot be read may be a reader.
            let spec = self.store.readable_spec(other).await?;
            if spec.is_none_or(|spec| spec.after().any(|earlier| earlier == job)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub(crate) fn log_failure(what: impl Display, result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("the sweep left {what} for the next: {error}");
    }
}
