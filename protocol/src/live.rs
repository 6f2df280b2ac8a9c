//! The unfinished jobs: which queue each is in, and what users have asked of it.

use std::{collections::BTreeMap, fmt};

use crate::{AttemptId, FeatureLevel, JobId, Location, Priority, Queue, spec::JobSpec};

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

    /// Reads the name of a request's file.
    pub fn parse(name: &str) -> Option<Self> {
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

    /// The name of its marker.
    ///
    /// Release 1's JobTracker knows no levels. It passes over a name that is not just a job's ID, and so leaves the job.
    pub fn name(self) -> String {
        match self.needs {
            FeatureLevel::FIRST => self.job.to_string(),
            FeatureLevel(level) => format!("level{level}-{}", self.job),
        }
    }

    /// The ticket that a marker or a request belongs to.
    pub fn parse(file: &Location, queue: Queue) -> Option<Self> {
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
