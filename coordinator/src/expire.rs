//! Deleting cached programs and kept map outputs that no job can be using.

use std::collections::BTreeSet;

use mayflow_protocol::{
    Result,
    clock::{DAY_MS, day_stamp},
    fs::Location,
    summary,
};

use crate::JobTracker;

impl JobTracker {
    /// A program is cached under the day of its job's submission, so a day with no specs left needs none.
    pub(crate) async fn expire_programs(&self) -> Result<()> {
        let days = self.past_days(&self.store.layout.cached_programs()).await?;
        if days.is_empty() {
            return Ok(());
        }
        let minutes = self.store.folders_in::<u64>(&self.store.layout.specs()).await?;
        let used: BTreeSet<_> = minutes.iter().map(|(minute, _)| minute / 10_000).collect();
        for (_, folder) in days.iter().filter(|(day, _)| !used.contains(day)) {
            self.store.fs.delete_folder(folder).await?;
        }
        Ok(())
    }

    /// A map ignores an entry that has expired, so only a job that began before then can be using one.
    pub(crate) async fn expire_caches(&self) -> Result<()> {
        let (store, layout) = (&self.store, &self.store.layout);
        for (name, cache) in self.store.folders_in::<String>(&layout.caches()).await? {
            let expired = self.past_days(&cache).await?;
            let is_spent = self.store.folders_in::<u64>(&cache).await?.len() == expired.len();
            if (expired.is_empty() && !is_spent) || self.is_in_use(&name).await? {
                continue;
            }
            if is_spent {
                store.fs.delete_folder(&cache).await?;
                continue;
            }
            for (day, folder) in expired {
                for object in store.fs.list(&folder, None).await? {
                    let key = object.location.name().split('.').next().unwrap_or_default();
                    // A rerun may have replaced the entry since it expired.
                    if store.cache_entry(&name, key).await?.is_none_or(|entry| entry.expiry_day <= day) {
                        store.fs.delete(&layout.cache_entry(&name, key)).await?;
                    }
                }
                store.fs.delete_folder(&folder).await?;
            }
        }
        Ok(())
    }

    /// Whether a job that is unfinished, or that can be replayed, has this cache.
    async fn is_in_use(&self, cache: &str) -> Result<bool> {
        for job in self.store.jobs_in(&self.store.layout.specs()).await? {
            if self.store.history(job).await?.is_none_or(|status| summary::keeps_scratch(&status))
                && self.store.spec(job).await?.cache.as_deref() == Some(cache)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The folders that are named after a day before yesterday, which leaves room for clocks that disagree.
    async fn past_days(&self, parent: &Location) -> Result<Vec<(u64, Location)>> {
        let yesterday = day_stamp(self.clock.now_ms().saturating_sub(DAY_MS));
        let mut days = self.store.folders_in::<u64>(parent).await?;
        days.retain(|(day, _)| *day < yesterday);
        Ok(days)
    }
}
