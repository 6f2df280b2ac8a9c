//! `live/`: a marker for each unfinished job, and users' requests beside it.
//!
//! A request is an empty file whose name says it all, so one listing tells the JobTracker everything.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;

use super::{Queue, Store};
use crate::{AttemptId, ErrorKind, FeatureLevel, JobId, Priority, Result, fs::Location, spec::JobSpec, usage::Usage};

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

/// A job's place under `live/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The job.
    pub job: JobId,
    /// The queue that it is in.
    pub queue: Queue,
    /// What it needs.
    pub needs: FeatureLevel,
}

impl Ticket {
    /// The ticket that the job has, once it is submitted.
    pub fn of(job: JobId, spec: &JobSpec) -> Self {
        Self { job, queue: spec.queue, needs: spec.needs }
    }

    /// Release 1's JobTracker knows no levels. It passes over a name that is not just a job's ID, and so leaves the job.
    fn name(self) -> String {
        match self.needs {
            FeatureLevel::FIRST => self.job.to_string(),
            FeatureLevel(level) => format!("level{level}-{}", self.job),
        }
    }

    /// The ticket that a marker or a request belongs to.
    fn parse(file: &Location, queue: Queue) -> Option<Self> {
        let name = file.name().split('.').next()?;
        let (level, job) = name.strip_prefix("level").map_or(Some(("1", name)), |rest| rest.split_once('-'))?;
        Some(Self { job: job.parse().ok()?, queue, needs: FeatureLevel(level.parse().ok()?) })
    }
}

/// What is under `live/` for one job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// Its place there.
    pub ticket: Ticket,
    /// What users have asked of it.
    pub requests: Vec<Request>,
}

/// The jobs that have anything under `live/`.
pub type Listing = BTreeMap<JobId, Listed>;

impl Store {
    /// Lists a queue.
    pub async fn list_live(&self, queue: Queue) -> Result<Listing> {
        let mut listing = Listing::new();
        for file in self.fs.list(&self.layout.live(queue), None).await? {
            let Some(ticket) = Ticket::parse(&file.location, queue) else { continue };
            let listed = listing.entry(ticket.job).or_insert(Listed { ticket, requests: Vec::new() });
            // An old client's request has no level in its name.
            listed.ticket.needs = listed.ticket.needs.max(ticket.needs);
            listed.requests.extend(Request::parse(file.location.name()));
        }
        Ok(listing)
    }

    /// Lists the cluster's queue, and that of each embedded cluster.
    pub async fn list_all_live(&self) -> Result<Listing> {
        let mut listing = self.list_live(Queue::Cluster).await?;
        for (number, _) in self.folders_in(&self.layout.embedded_queues()).await? {
            listing.extend(self.list_live(Queue::Embedded(number)).await?);
        }
        Ok(listing)
    }

    /// Whether a job has its marker.
    pub async fn is_live(&self, ticket: Ticket) -> Result<bool> {
        Ok(self.fs.head(&self.live_marker(ticket)).await?.is_some())
    }

    /// A job's ticket, if it is live. Without its `spec`, every queue is searched.
    pub async fn find_ticket(&self, job: JobId, spec: Option<&JobSpec>) -> Result<Option<Ticket>> {
        match spec.map(|spec| Ticket::of(job, spec)) {
            Some(ticket) => Ok(self.is_live(ticket).await?.then_some(ticket)),
            None => Ok(self.list_all_live().await?.get(&job).map(|listed| listed.ticket)),
        }
    }

    /// What it took to submit a live job.
    pub async fn submission_usage(&self, ticket: Ticket) -> Result<Usage> {
        Ok(self.read_if_sound(&self.live_marker(ticket)).await?.unwrap_or_default())
    }

    /// Records a request. The job must have been live: a JobTracker takes any entry as a submission.
    pub async fn request(&self, ticket: Ticket, request: Request) -> Result<()> {
        let file = self.layout.live(ticket.queue).join(format!("{}.{request}", ticket.name()));
        self.fs.put(&file, Bytes::new()).await
    }

    /// Asks for a job to be killed. If no JobTracker has taken it, none is needed, and it ends at once.
    pub async fn kill(&self, job: JobId, now_ms: u64) -> Result<()> {
        if self.is_finished(job).await? {
            return Ok(());
        }
        let spec = self.readable_spec(job).await?;
        let refusal = match self.abandon(job, spec.as_ref(), Request::KILL_REASON, now_ms).await {
            Ok(true) => return Ok(()),
            Ok(false) => None,
            // A JobTracker can end a job whose log is out of reach.
            Err(error) if error.kind() == ErrorKind::Denied => Some(error),
            Err(error) => return Err(error),
        };
        let ticket = match &spec {
            Some(spec) => Some(Ticket::of(job, spec)),
            None => self.find_ticket(job, None).await?,
        };
        match ticket {
            Some(ticket) => self.request(ticket, Request::Kill).await,
            None => refusal.map_or(Ok(()), Err),
        }
    }

    /// Deletes a finished job's marker and requests.
    pub async fn remove_live(&self, job: JobId, queue: Queue) -> Result<()> {
        for file in self.fs.list(&self.layout.live(queue), None).await? {
            if Ticket::parse(&file.location, queue).is_some_and(|ticket| ticket.job == job) {
                self.fs.delete(&file.location).await?;
            }
        }
        Ok(())
    }

    pub(super) fn live_marker(&self, ticket: Ticket) -> Location {
        self.layout.live(ticket.queue).join(ticket.name())
    }
}
