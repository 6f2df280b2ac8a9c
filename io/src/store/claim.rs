//! Claims: at most one unfinished job writes to an output, or to any folder above or inside it.
//!
//! A job writes its own claim and then lists the others, so of two rivals at least one sees the
//! other. It goes on only once each rival has finished or has been stopped for good by
//! [`Store::abandon`]. Timing decides who wins, never whether both do.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use mayflow_protocol::{
    Error, ErrorKind, JobId, Location, Result, digest,
    envelope::STORE,
    log::{Decision, Event, Record},
    spec::JobSpec,
    status::JobState,
    summary,
};

use super::{Created, Store, stem};
use crate::fs::resolve;

/// An earlier rival gets this many polls to finish submitting before it is taken for dead.
const RIVAL_POLLS: u32 = 25;
const RIVAL_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// These keep the name of a claim within what a disk allows.
const FOLDERS_NAMED: usize = 30;
const DIGEST_LETTERS: usize = 6;

impl Store {
    pub(super) async fn claim(&self, job: JobId, spec: &JobSpec) -> Result<()> {
        // A table's own log keeps its writers apart. Two jobs that create one would give it different columns.
        if spec.table.as_ref().is_some_and(|table| !table.is_new) {
            return Ok(());
        }
        let own = self.claim_file(job, &spec.output);
        self.fs.put(&own, Bytes::new()).await?;
        let claims = self.fs.list(&self.layout.all_claims(), None).await?;
        let near = claims.iter().filter(|claim| may_clash(&claim.location, &own));
        let rivals: BTreeSet<JobId> = near.filter_map(|claim| stem(&claim.location)).collect();
        for rival in rivals.into_iter().filter(|rival| *rival != job) {
            let rival_spec = self.readable_spec(rival).await?;
            let theirs = rival_spec.as_ref().map_or(&spec.output, |rival| &rival.output);
            if are_nested(theirs, &spec.output) && !self.outlast(rival, rival_spec.as_ref(), job, spec).await? {
                return Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("{rival} is already writing to {theirs}. Wait for it, kill it, or choose another output"),
                ));
            }
        }
        // A rival may have finished, and released its claim, since the first check.
        if spec.is_in_place() { Ok(()) } else { self.check_absent(&spec.output).await }
    }

    /// Whether `rival` is out of the way.
    async fn outlast(&self, rival: JobId, rival_spec: Option<&JobSpec>, job: JobId, spec: &JobSpec) -> Result<bool> {
        // The earlier job does not wait, so two rivals never wait for each other.
        let polls = if rival < job { RIVAL_POLLS } else { 0 };
        for poll in 0..=polls {
            let is_live = self.find_ticket(rival, rival_spec).await?.is_some();
            if self.is_finished(rival).await? {
                return Ok(true);
            }
            if is_live {
                return Ok(false);
            }
            if poll < polls {
                tokio::time::sleep(RIVAL_POLL_INTERVAL).await;
            }
        }
        let reason = format!("{job} took the output {} before this job was fully submitted", spec.output);
        let is_abandoned = self.abandon(rival, rival_spec, &reason, spec.submitted_ms).await?;
        Ok(is_abandoned || self.is_finished(rival).await?)
    }

    /// Kills a job that no JobTracker has adopted. Returns false if one has. It has no `spec` if that is unreadable.
    ///
    /// Both race to create the log's first record, so exactly one of the two happens.
    pub async fn abandon(&self, job: JobId, spec: Option<&JobSpec>, reason: &str, now_ms: u64) -> Result<bool> {
        let events = vec![Event::Decided(Decision::Killed(reason.to_owned()))];
        let record = Record { epoch: 0, write_id: 0, time_ms: now_ms, events };
        if let Created::Theirs(theirs) = self.create(&self.layout.log_record(job, 0), STORE.encode(&record)?).await? {
            // A record that cannot be read may be a JobTracker's.
            let is_clients = STORE.decode::<Record>(&theirs).is_ok_and(|first| first.epoch == 0);
            if !is_clients {
                return Ok(false);
            }
        }
        let mut status = spec.map_or_else(|| summary::without_spec(job), |spec| summary::submitted(job, spec));
        summary::end(&mut status, JobState::Killed);
        status.diagnostic = Some(reason.to_owned());
        status.updated_ms = now_ms;
        self.finish(&status).await?;
        match spec {
            Some(spec) => self.release_claim(job, &spec.output).await?,
            None => self.release_any_claim(job).await?,
        }
        Ok(true)
    }

    /// Deletes the claim of a job whose output is not known.
    pub async fn release_any_claim(&self, job: JobId) -> Result<()> {
        let claims = self.fs.list(&self.layout.all_claims(), None).await?;
        for claim in claims.iter().filter(|claim| stem(&claim.location) == Some(job)) {
            self.fs.delete(&claim.location).await?;
        }
        Ok(())
    }

    /// Deletes the claim of a job that will write no more.
    pub async fn release_claim(&self, job: JobId, output: &Location) -> Result<()> {
        let claims = self.layout.claims(output);
        // In a store of format 1 or 2, a claim's name is only its job.
        self.fs.delete_files(&claims, vec![self.claim_file(job, output), claims.join(job)]).await
    }

    /// After its job come short digests of its output and of each folder above that. One listing then shows every rival.
    fn claim_file(&self, job: JobId, output: &Location) -> Location {
        let folders = std::iter::successors(Some(resolve(output)), Location::parent).take(FOLDERS_NAMED);
        let digests: Vec<_> = folders.map(|folder| digest(folder.as_str())[..DIGEST_LETTERS].to_owned()).collect();
        self.layout.claims(output).join(format_args!("{job}.{}", digests.join(".")))
    }
}

/// Whether the outputs of two claims are the same or one inside the other, unless their short digests meet by chance.
fn may_clash(one: &Location, other: &Location) -> bool {
    let holds = |outer: &Location, inner: &Location| {
        outer.name().split('.').nth(1).is_some_and(|output| inner.name().split('.').any(|folder| folder == output))
    };
    one.parent() == other.parent() || holds(one, other) || holds(other, one)
}

fn are_nested(one: &Location, other: &Location) -> bool {
    let (one, other) = (resolve(one), resolve(other));
    one.is_within(&other) || other.is_within(&one)
}
