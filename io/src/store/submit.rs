//! Submission, which needs only the store: spec, splits, idempotency key, claim, and last the live marker.

use std::collections::BTreeSet;

use futures::{
    StreamExt, TryFutureExt, TryStreamExt,
    future::{ok, try_join_all},
};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Result,
    envelope::STORE,
    job_id,
    live::Ticket,
    number_of,
    plan::{FileRange, Page, Plan, Planned},
    spec::JobSpec,
    stage::StageSpec,
    usage::{RequestKind, Usage},
};

use super::{Created, PARALLEL_REQUESTS, Store, decode, keys::check_same_job};
use crate::{Meter, fs::if_found};

/// Submits that race all want the next ID. Each loser then draws one from this many, and from more if it loses again.
const ID_SPREADS: [u32; 8] = [1, 1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 16, 1 << 16, 1 << 16];

/// The most files whose splits are copied into the spec.
const FILES_IN_SPEC: usize = 16;

impl Store {
    /// Submits a job, or finds the one that was submitted with its idempotency key.
    ///
    /// Each of its stages is `planned`, unless it has only one, which a setup task is to plan.
    pub async fn submit(&self, mut spec: JobSpec, planned: &[Planned]) -> Result<JobId> {
        for (place, (stage, planned)) in (0..).zip(spec.stages_mut().zip(planned)) {
            stage.plan = Some(planned.plan(place));
            if planned.splits.iter().map(|split| split.len().max(1)).sum::<usize>() <= FILES_IN_SPEC {
                stage.splits.clone_from(&planned.splits);
            }
        }
        let job = self.allocate(&spec).await?;
        let plans = spec.stages().filter_map(|stage| stage.plan.as_ref()).zip(planned);
        let writes: Vec<_> = plans.map(|(plan, planned)| self.write_plan(job, plan, planned)).collect();
        let plan_is_stored = try_join_all(writes).map_ok(drop);
        let Some(key) = &spec.key else { return self.go_live(job, &spec, plan_is_stored).await };
        // Whoever finds the key may finish the submission.
        plan_is_stored.await?;
        let file = self.layout.key(key);
        if let Created::Theirs(theirs) = self.create(&file, STORE.encode(&job)?).await? {
            let first: JobId = decode(&file, &theirs)?;
            self.abandon(job, Some(&spec), &format!("{first} has the same idempotency key"), spec.submitted_ms).await?;
            return self.resume(first, &spec).await;
        }
        self.go_live(job, &spec, ok(())).await
    }

    /// Stores the splits and the cuts of `plan`.
    pub async fn write_plan(&self, job: JobId, plan: &Plan, planned: &Planned) -> Result<()> {
        let ends = plan.pages.iter().skip(1).chain([&plan.maps]);
        let pages = plan.pages.iter().zip(ends).map(|(first, end)| &planned.splits[*first as usize..*end as usize]);
        let pages = pages
            .enumerate()
            .map(|(page, splits)| Ok((self.layout.splits(job, plan, page), STORE.encode(&Page(splits.to_vec()))?)));
        let cuts = planned.cuts.iter().map(|cuts| Ok((self.layout.cuts(job, plan, None), STORE.encode(cuts)?)));
        let files: Vec<Result<_>> = pages.chain(cuts).collect();
        let write = async |(file, content)| self.fs.put(&file, content).await;
        futures::stream::iter(files).map_ok(write).try_buffer_unordered(PARALLEL_REQUESTS).try_collect().await
    }

    /// Every file that a stage of a planned job reads.
    pub async fn files_read_by(&self, job: JobId, stage: &StageSpec) -> Result<Vec<FileRange>> {
        if !stage.splits.is_empty() {
            return Ok(stage.splits.iter().flatten().filter(|range| range.start == 0).cloned().collect());
        }
        let plan = self.plan(job, stage).await?;
        let pages: Vec<_> = (0..plan.pages.len()).map(|page| self.layout.splits(job, &plan, page)).collect();
        let read = async |page| self.read(&page).await.map(|Page(splits)| splits);
        let splits = futures::stream::iter(pages).map(read).buffered(PARALLEL_REQUESTS).try_concat().await?;
        Ok(splits.into_iter().flatten().filter(|range| range.start == 0).collect())
    }

    /// Each job whose intermediate output that of `spec` is computed from. Those that have retired are left out.
    pub async fn lineage(&self, spec: &JobSpec) -> Result<Vec<(JobId, JobSpec)>> {
        let mut pending: Vec<_> = spec.after().collect();
        let mut seen = BTreeSet::new();
        let mut lineage = Vec::new();
        while let Some(job) = pending.pop() {
            if seen.insert(job)
                && let Some(earlier) = if_found(self.spec(job).await)?
                && self.layout.is_intermediate(&earlier.output)
            {
                pending.extend(earlier.after());
                lineage.push((job, earlier));
            }
        }
        Ok(lineage)
    }

    /// Finishes the submission that has the idempotency key of `spec`, if there is one.
    pub async fn resume_by_key(&self, spec: &JobSpec) -> Result<Option<JobId>> {
        let Some(key) = &spec.key else { return Ok(None) };
        match if_found(self.read(&self.layout.key(key)).await)? {
            Some(job) => self.resume(job, spec).await.map(Some),
            None => Ok(None),
        }
    }

    async fn resume(&self, job: JobId, wanted: &JobSpec) -> Result<JobId> {
        let spec = match self.spec(job).await {
            Ok(spec) => spec,
            // The key gives the same job, whose status says what has become of it.
            Err(error) if error.kind() == ErrorKind::Corrupt => return Ok(job),
            Err(error) => return Err(error),
        };
        check_same_job(job, &spec, wanted)?;
        if self.is_submitted(job, &spec).await? { Ok(job) } else { self.go_live(job, &spec, ok(())).await }
    }

    /// The order matters: a job finishes before it loses its marker.
    async fn is_submitted(&self, job: JobId, spec: &JobSpec) -> Result<bool> {
        Ok(self.is_live(Ticket::of(job, spec)).await? || self.is_finished(job).await?)
    }

    pub(super) async fn allocate(&self, spec: &JobSpec) -> Result<JobId> {
        let taken = self.jobs_in(&self.layout.specs_beside(job_id(spec.submitted_ms, 0))).await?;
        let next = taken.last().copied().map_or(0, number_of).saturating_add(1);
        let content = STORE.encode(spec)?;
        let mut random = fastrand::Rng::with_seed(spec.write_id);
        for spread in ID_SPREADS {
            let job = job_id(spec.submitted_ms, next.saturating_add(random.u32(..spread)));
            if self.create(&self.layout.spec(job), content.clone()).await? == Created::Ours {
                return Ok(job);
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "too many jobs are being submitted at once. Try again"))
    }

    /// Claims the output while the `rest` of the job is being stored.
    async fn go_live(&self, job: JobId, spec: &JobSpec, rest: impl Future<Output = Result<()>>) -> Result<JobId> {
        let (claimed, stored) = tokio::join!(biased; self.claim(job, spec), rest);
        match claimed {
            Ok(()) => stored?,
            Err(refusal) if refusal.kind() == ErrorKind::AlreadyExists => {
                // The output may be this very job's, if a retry with the same key got ahead.
                let ahead = spec.key.is_some() && self.is_submitted(job, spec).await?;
                if ahead || !self.abandon(job, Some(spec), &refusal.to_string(), spec.submitted_ms).await? {
                    return Ok(job);
                }
                return Err(refusal);
            }
            Err(error) => return Err(error),
        }
        // The marker carries the cost of submitting to the job's receipt.
        let usage = Meter::current().usage() + Usage::of(&[(RequestKind::Put, self.is_billed().into())]);
        let marked = self.write(&self.live_marker(Ticket::of(job, spec)), &usage).await;
        marked.map(|()| job).map_err(|error| error.context(format_args!("{job} may or may not have been submitted")))
    }
}
