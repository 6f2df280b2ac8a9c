//! `live/`: a marker for each unfinished job, and users' requests beside it.
//!
//! A request is an empty file whose name says it all, so one listing tells the JobTracker everything.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;

use super::{Queue, Store, stem};
use crate::{
    AttemptId, JobId, Priority, Result,
    fs::{Location, if_found},
    spec::JobSpec,
    usage::Usage,
};

/// Something that a user asks of a live job. Acting on one twice changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    /// Kill the job.
    Kill,
    /// Change its priority. The highest number stands.
    SetPriority(u32, Priority),
    /// Stop an attempt, and count it as killed.
    KillTask(AttemptId),
    /// Stop an attempt, and count it as failed.
    FailTask(AttemptId),
}

impl Request {
    /// The diagnostic of a job or an attempt that a user killed.
    pub const KILL_REASON: &str = "killed at a user's request";

    /// The number and priority of the latest change among `requests`.
    pub fn latest_priority(requests: &[Self]) -> Option<(u32, Priority)> {
        let change = |request: &Self| match *request {
            Self::SetPriority(number, priority) => Some((number, priority)),
            _ => None,
        };
        requests.iter().filter_map(change).max()
    }

    fn parse(name: &str) -> Option<Self> {
        match name.split('.').collect::<Vec<_>>()[1..] {
            ["kill"] => Some(Self::Kill),
            ["priority", number, priority] => Some(Self::SetPriority(number.parse().ok()?, priority.parse().ok()?)),
            ["kill-task", attempt] => attempt.parse().ok().map(Self::KillTask),
            ["fail-task", attempt] => attempt.parse().ok().map(Self::FailTask),
            _ => None,
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kill => f.write_str("kill"),
            Self::SetPriority(number, priority) => write!(f, "priority.{number}.{priority}"),
            Self::KillTask(attempt) => write!(f, "kill-task.{attempt}"),
            Self::FailTask(attempt) => write!(f, "fail-task.{attempt}"),
        }
    }
}

/// The jobs that have anything under `live/`, with their requests.
pub type Listing = BTreeMap<JobId, Vec<Request>>;

impl Store {
    /// Lists a queue.
    pub async fn list_live(&self, queue: Queue) -> Result<Listing> {
        let mut listing = Listing::new();
        for file in self.fs.list(&self.layout.live(queue), None).await? {
            if let Some(job) = stem(&file.location) {
                listing.entry(job).or_default().extend(Request::parse(file.location.name()));
            }
        }
        Ok(listing)
    }

    /// Whether a job has its marker.
    pub async fn is_live(&self, job: JobId, queue: Queue) -> Result<bool> {
        Ok(self.fs.head(&self.live_marker(job, queue)).await?.is_some())
    }

    /// What it took to submit a live job.
    pub async fn submission_usage(&self, job: JobId, queue: Queue) -> Result<Usage> {
        Ok(if_found(self.read(&self.live_marker(job, queue)).await)?.unwrap_or_default())
    }

    /// Records a request. The job must have been live: a JobTracker takes any entry as a submission.
    pub async fn request(&self, job: JobId, queue: Queue, request: Request) -> Result<()> {
        self.fs.put(&self.layout.live(queue).join(format!("{job}.{request}")), Bytes::new()).await
    }

    /// Asks for a job to be killed. If no JobTracker has taken it, none is needed, and it ends at once.
    pub async fn kill(&self, job: JobId, spec: &JobSpec, now_ms: u64) -> Result<()> {
        if self.is_finished(job).await? || self.abandon(job, spec, Request::KILL_REASON, now_ms).await? {
            return Ok(());
        }
        self.request(job, spec.queue, Request::Kill).await
    }

    /// Deletes a finished job's marker and requests.
    pub async fn remove_live(&self, job: JobId, queue: Queue) -> Result<()> {
        for file in self.fs.list(&self.layout.live(queue), None).await? {
            if stem(&file.location) == Some(job) {
                self.fs.delete(&file.location).await?;
            }
        }
        Ok(())
    }

    pub(super) fn live_marker(&self, job: JobId, queue: Queue) -> Location {
        self.layout.live(queue).join(job)
    }
}
