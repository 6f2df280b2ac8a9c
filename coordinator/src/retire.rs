//! Sweeping up after crashes, and retiring old jobs. A retired job keeps only its summary.

use mayflow_protocol::{
    JobId, Result,
    clock::{millis, minute_stamp},
    fs::if_found,
    summary,
};

use crate::{JobTracker, close};

/// A spec holds its job's ID, so it stays until no client's clock can still be in its minute.
const ID_QUARANTINE_MS: u64 = 20 * 60 * 1000;

impl JobTracker {
    /// One pass. What fails is left for the next.
    pub(crate) async fn sweep(&self) {
        let cutoff_ms = self.clock.now_ms().saturating_sub(millis(self.config.retire_after));
        for result in [
            self.sweep_scratch().await,
            self.retire_jobs(cutoff_ms).await,
            self.expire_programs().await,
            self.expire_caches().await,
        ] {
            if let Err(error) = result {
                tracing::warn!("the sweep stopped early: {error}");
            }
        }
    }

    /// A JobTracker may die before it deletes scratch data, and a paused attempt may write some afterwards.
    async fn sweep_scratch(&self) -> Result<()> {
        for (job, _) in self.store.folders_in::<JobId>(&self.store.layout.scratches()).await? {
            let unwanted = self.store.history(job).await?.is_some_and(|status| !summary::keeps_scratch(&status));
            if unwanted || self.store.fs.head(&self.store.layout.spec(job)).await?.is_none() {
                close::delete_scratch(&self.store, job).await?;
            }
        }
        Ok(())
    }

    async fn retire_jobs(&self, cutoff_ms: u64) -> Result<()> {
        for (minute, folder) in self.store.folders_in::<u64>(&self.store.layout.specs()).await? {
            if minute > minute_stamp(cutoff_ms.min(self.clock.now_ms().saturating_sub(ID_QUARANTINE_MS))) {
                continue;
            }
            for job in self.store.jobs_in(&folder).await? {
                if let Err(error) = self.retire(job, cutoff_ms).await {
                    tracing::warn!(%job, "could not retire: {error}");
                }
            }
            self.store.fs.prune(&folder).await?;
        }
        Ok(())
    }

    async fn retire(&self, job: JobId, cutoff_ms: u64) -> Result<()> {
        let (store, layout) = (&self.store, &self.store.layout);
        let spec = store.spec(job).await?;
        if store.is_live(job, spec.queue).await? {
            return Ok(());
        }
        match store.history(job).await? {
            Some(status) if status.updated_ms <= cutoff_ms => {}
            Some(_) => return Ok(()),
            None => {
                return store
                    .abandon(job, &spec, "its client never finished submitting it", self.clock.now_ms())
                    .await
                    .map(drop);
            }
        }
        close::delete_scratch(store, job).await?;
        // A paused attempt or JobTracker may have written there after the job ended.
        close::tidy_output(store, job, &spec).await?;
        store.release_claim(job, &spec.output).await?;
        if let Some(key) = spec.key.as_deref().map(|key| layout.key(key))
            && if_found(store.read(&key).await)? == Some(job)
        {
            store.fs.delete(&key).await?;
        }
        if spec.step.is_some_and(|step| step.intermediate) {
            store.fs.delete_folder(&spec.output).await?;
        }
        store.fs.delete_folder(&layout.job(job)).await?;
        // Last, because the spec is how a later sweep finds what this one left.
        store.fs.delete(&layout.spec(job)).await
    }
}
