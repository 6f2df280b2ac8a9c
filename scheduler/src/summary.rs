//! The summary that clients poll.

use mayflow_protocol::{
    TaskKind,
    log::Decision,
    status::{JobState, JobStatus},
    summary,
    usage::Usage,
};

use crate::job::Job;

/// What is running of one kind of task.
#[derive(Default)]
pub(crate) struct Activity {
    pub(crate) attempts: u32,
    /// How many tasks' worth of work they have done.
    pub(crate) done: f32,
}

/// The summary of a job that has no attempt running.
pub(crate) fn at_rest(job: &Job, now_ms: u64) -> JobStatus {
    at_work(job, |_| Activity::default(), job.usage(), now_ms)
}

pub(crate) fn at_work(job: &Job, activity: impl Fn(TaskKind) -> Activity, usage: Usage, now_ms: u64) -> JobStatus {
    let ledger = &job.ledger;
    let counts = |kind| {
        let tasks = ledger.tasks_of(kind);
        let Activity { attempts, done } = activity(kind);
        summary::task_counts(tasks.len(), tasks.won + tasks.given_up, attempts, done)
    };
    let mut status = summary::submitted(job.id, &job.spec);
    (status.state, status.diagnostic) = match ledger.decision.clone() {
        Some(Decision::Committing) => (JobState::Running, None),
        Some(Decision::Failed(reason)) => (JobState::Failed, Some(reason)),
        Some(Decision::Killed(reason)) => (JobState::Killed, Some(reason)),
        None if ledger.has_ended_attempts() => (JobState::Running, None),
        None => (JobState::Prep, None),
    };
    status.priority = job.priority;
    status.updated_ms = now_ms;
    if ledger.plan.is_some() {
        status.maps = counts(TaskKind::Map);
        status.reduces = counts(TaskKind::Reduce);
        status.merges = ledger.middle_phase().map(counts).unwrap_or_default();
    }
    status.receipt = usage.receipt(&job.spec.settings);
    status.counters = ledger.counters();
    status.failures = ledger.recent_failures.iter().cloned().collect();
    status
}
