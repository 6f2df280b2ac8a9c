//! Claims: at most one unfinished job writes to an output.
//!
//! A job writes its own claim and then lists the others, so of two rivals at least one sees the
//! other. It goes on only once each rival has finished or has been stopped for good by
//! [`Store::abandon`]. Timing decides who wins, never whether both do.

use std::time::Duration;

use bytes::Bytes;

use super::{Created, Store, decode};
use crate::{
    Error, ErrorKind, JobId, Result, envelope,
    fs::{Location, STAGING_FOLDER, if_found},
    log::{Decision, Event, Record},
    spec::JobSpec,
    status::{JobState, JobStatus},
    summary,
};

/// An earlier rival gets this many polls to finish submitting before it is taken for dead.
const RIVAL_POLLS: u32 = 25;
const RIVAL_POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Store {
    /// Fails if `output` exists. The staging folder of a job that died does not count.
    pub async fn check_output(&self, output: &Location) -> Result<()> {
        let (file, children) = tokio::try_join!(self.fs.head(output), self.fs.children(output))?;
        let only_staging = |children: crate::fs::Children| {
            children.files.is_empty() && children.folders == [output.join(STAGING_FOLDER)]
        };
        if file.is_none() && children.is_none_or(only_staging) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("the output {output} already exists. Choose another, or delete it with `mayflow fs rm -r`"),
        ))
    }

    pub(super) async fn claim(&self, job: JobId, spec: &JobSpec) -> Result<()> {
        let claims = self.layout.claims(&spec.output);
        self.fs.put(&claims.join(job), Bytes::new()).await?;
        for rival in self.jobs_in(&claims).await? {
            if rival != job && !self.outlast(rival, job, spec).await? {
                return Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!(
                        "{rival} is already writing to {}. Wait for it, kill it, or choose another output",
                        spec.output
                    ),
                ));
            }
        }
        // A rival may have finished, and released its claim, since the first check.
        self.check_output(&spec.output).await
    }

    /// Whether `rival` is out of the way.
    async fn outlast(&self, rival: JobId, job: JobId, spec: &JobSpec) -> Result<bool> {
        let Some(rival_spec) = if_found(self.spec(rival).await)? else {
            return Ok(true);
        };
        // The earlier job does not wait, so two rivals never wait for each other.
        let polls = if rival < job { RIVAL_POLLS } else { 0 };
        for poll in 0..=polls {
            let live = self.is_live(rival, rival_spec.queue).await?;
            if self.is_finished(rival).await? {
                return Ok(true);
            }
            if live {
                return Ok(false);
            }
            if poll < polls {
                tokio::time::sleep(RIVAL_POLL_INTERVAL).await;
            }
        }
        let reason = format!("{job} took the output {} before this job was fully submitted", spec.output);
        Ok(self.abandon(rival, &rival_spec, &reason, spec.submitted_ms).await? || self.is_finished(rival).await?)
    }

    /// Kills a job that no JobTracker has adopted. Returns false if one has.
    ///
    /// Both race to create the log's first record, so exactly one of the two happens.
    pub async fn abandon(&self, job: JobId, spec: &JobSpec, reason: &str, now_ms: u64) -> Result<bool> {
        let events = vec![Event::Decided(Decision::Killed(reason.to_owned()))];
        let first = self.layout.log_record(job, 0);
        let record = Record { epoch: 0, write_id: 0, time_ms: now_ms, events };
        if let Created::Theirs(theirs) = self.create(&first, envelope::encode(&record)?).await?
            && decode::<Record>(&first, &theirs)?.epoch > 0
        {
            return Ok(false);
        }
        let status = JobStatus {
            state: JobState::Killed,
            diagnostic: Some(reason.to_owned()),
            updated_ms: now_ms,
            ..summary::submitted(job, spec)
        };
        self.finish(&status).await?;
        self.release_claim(job, &spec.output).await?;
        Ok(true)
    }

    /// Deletes the claim of a job that will write no more.
    pub async fn release_claim(&self, job: JobId, output: &Location) -> Result<()> {
        let claims = self.layout.claims(output);
        self.fs.delete(&claims.join(job)).await?;
        self.fs.prune(&claims).await
    }
}
