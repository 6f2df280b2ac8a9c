//! Making and judging a job's summary. These are not methods, because the summary's types are the SDK's public API.

use crate::{
    AttemptId, Error, ErrorKind, JobId, Priority, Result,
    cost::Receipt,
    counters::Counters,
    minute_of,
    settings::{PRIORITY, SCRIPT},
    spec::JobSpec,
    stage::StageSpec,
    status::{AttemptFailure, JobState, JobStatus, RunningAttempt, StageState, StageStatus, TaskCounts},
    task::Progress,
    time::start_of_minute,
};

const SKIPPED: &str = "it reads the output of ";

/// That of a job which nothing has touched.
pub fn submitted(id: JobId, spec: &JobSpec) -> JobStatus {
    let status = JobStatus {
        name: spec.name.clone(),
        user: spec.user.clone(),
        pool: spec.pool().to_owned(),
        script: spec.settings.get(&SCRIPT).map(|id| id.replace(|it: char| !it.is_ascii_alphanumeric(), "-")),
        priority: spec.settings.get(&PRIORITY),
        output: spec.output.to_string(),
        pipeline: spec.step.as_ref().map(|step| step.pipeline.clone()),
        submitted_ms: spec.submitted_ms,
        updated_ms: spec.submitted_ms,
        ..without_spec(id)
    };
    with_stages(status, spec.stages().map(|stage| unplanned_stage(stage, StageState::Pending)).collect())
}

/// That of one stage.
pub fn stage_status(spec: &StageSpec, state: StageState, maps: TaskCounts, reduces: TaskCounts) -> StageStatus {
    StageStatus { name: spec.name.clone(), state, maps, reduces }
}

/// That of a stage that has only the tasks which its spec foresees.
pub fn unplanned_stage(spec: &StageSpec, state: StageState) -> StageStatus {
    let Some(plan) = &spec.plan else { return stage_status(spec, state, TaskCounts::default(), TaskCounts::default()) };
    let [mut maps, reduces] = [plan.maps, plan.reduces].map(|total| task_counts(total, 0, 0, 0.0));
    if !spec.parents.is_empty() {
        // It may have none yet.
        maps.progress = 0.0;
    }
    stage_status(spec, state, maps, reduces)
}

/// `status`, with the tasks of its `stages`.
pub fn with_stages(status: JobStatus, stages: Vec<StageStatus>) -> JobStatus {
    if let [only] = &stages[..] {
        return JobStatus { maps: only.maps, reduces: only.reduces, ..status };
    }
    let maps = sum_of(stages.iter().map(|stage| stage.maps).collect());
    let reduces = sum_of(stages.iter().map(|stage| stage.reduces).filter(|reduces| reduces.total > 0).collect());
    JobStatus { maps, reduces, stages, ..status }
}

/// The counts of several stages together. Each weighs the same, so that progress does not fall as one is planned.
pub fn sum_of(counts: Vec<TaskCounts>) -> TaskCounts {
    let sum = |field: fn(&TaskCounts) -> u32| counts.iter().map(field).sum();
    let progress = counts.iter().map(|each| each.progress).sum::<f32>() / counts.len() as f32;
    TaskCounts {
        total: sum(|each| each.total),
        done: sum(|each| each.done),
        running: sum(|each| each.running),
        progress: if counts.is_empty() { 1.0 } else { progress },
    }
}

/// Gives a job the `state` in which it has ended, and its unfinished stages theirs.
pub fn end(status: &mut JobStatus, state: JobState) {
    status.state = state;
    for (place, stage) in (0..).zip(&mut status.stages) {
        let has_failed = status.failures.last().is_some_and(|failure| failure.attempt.task.stage == place);
        stage.state = match stage.state {
            _ if state == JobState::Succeeded => StageState::Succeeded,
            StageState::Pending => StageState::Skipped,
            StageState::Running if has_failed && state == JobState::Failed => StageState::Failed,
            StageState::Running => StageState::Stopped,
            ended => ended,
        };
    }
}

/// That of a job whose spec cannot be read.
pub fn without_spec(id: JobId) -> JobStatus {
    let submitted_ms = start_of_minute(minute_of(id)).unwrap_or_default();
    JobStatus {
        id,
        name: String::new(),
        user: String::new(),
        pool: String::new(),
        script: None,
        state: JobState::Prep,
        priority: Priority::default(),
        output: String::new(),
        submitted_ms,
        updated_ms: submitted_ms,
        maps: TaskCounts::default(),
        reduces: TaskCounts::default(),
        merges: TaskCounts::default(),
        stages: Vec::new(),
        receipt: Receipt::default(),
        pipeline: None,
        counters: Counters::default(),
        diagnostic: None,
        failures: Vec::new(),
        running: Vec::new(),
        waiting_for: None,
        replaced: Vec::new(),
    }
}

/// What stands for the summary of a job if reading that failed with `error`.
pub fn unreadable(known: JobStatus, error: &Error) -> JobStatus {
    JobStatus { state: JobState::Unknown, diagnostic: Some(error.to_string()), ..known }
}

/// For a list of jobs, in which one job's trouble must not hide the others. A job that is gone is left out.
pub fn listed(id: JobId, status: Result<JobStatus>) -> Result<Option<JobStatus>> {
    match status {
        Ok(status) => Ok(Some(status)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        Err(error) => Ok(Some(unreadable(without_spec(id), &error))),
    }
}

/// What a job waits for, with the cause if that is known.
pub fn waiting_line(status: &JobStatus) -> Option<String> {
    let waiting_for = status.waiting_for?;
    Some(status.diagnostic.as_ref().map_or_else(|| waiting_for.to_string(), |cause| format!("waiting: {cause}")))
}

/// The diagnostic of a step that cannot start, because `earlier` ended in `state`.
pub fn skipped(earlier: JobId, state: JobState) -> String {
    format!("{SKIPPED}{earlier}, which ended as {state}")
}

/// Whether it is a step that never ran, for want of an earlier one. Old clients know no state for that but `FAILED`.
pub fn is_skipped(status: &JobStatus) -> bool {
    let says_so = |text: &String| text.starts_with(SKIPPED) && text.contains("which ended as");
    status.state == JobState::Failed && status.diagnostic.as_ref().is_some_and(says_so)
}

/// Its state, or `SKIPPED`.
pub fn state_name(status: &JobStatus) -> String {
    if is_skipped(status) { "SKIPPED".to_owned() } else { status.state.to_string() }
}

/// `partial` is the work of the running attempts, in tasks.
pub fn task_counts(total: u32, done: u32, running: u32, partial: f32) -> TaskCounts {
    let progress = if total == 0 { 1.0 } else { ((done as f32 + partial) / total as f32).min(1.0) };
    TaskCounts { total, done, running, progress }
}

/// One of its failures.
pub fn failure(attempt: AttemptId, diagnostic: String) -> AttemptFailure {
    AttemptFailure { attempt, diagnostic }
}

/// One of its running attempts.
pub fn running(attempt: AttemptId, tracker: String, progress: &Progress) -> RunningAttempt {
    let status = progress.status.clone();
    let elapsed_ms = progress.elapsed_ms;
    RunningAttempt { attempt, tracker, progress: progress.fraction, status, elapsed_ms }
}

/// A final summary, as an error unless the job succeeded.
pub fn into_result(status: JobStatus) -> Result<JobStatus> {
    let (kind, fate) = match status.state {
        JobState::Succeeded => return Ok(status),
        JobState::Killed => (ErrorKind::JobKilled, "was killed"),
        JobState::Unknown => (ErrorKind::Corrupt, "has ended, but how is not known"),
        _ if is_skipped(&status) => (ErrorKind::JobFailed, "was skipped"),
        _ => (ErrorKind::JobFailed, "failed"),
    };
    Err(Error::new(kind, format!("{} {fate}: {}", status.id, status.diagnostic.unwrap_or_default())))
}

/// Whether the job's shuffle data stays until it retires, so that a task which reads it can be replayed.
pub fn keeps_scratch(status: &JobStatus) -> bool {
    let is_reducing = |maps: TaskCounts, reduces: TaskCounts| reduces.total > 0 && maps.done == maps.total;
    let has_been_read = |stage: &StageStatus| match stage.state {
        StageState::Skipped => false,
        state => state == StageState::Succeeded || is_reducing(stage.maps, stage.reduces),
    };
    status.state == JobState::Failed
        && (is_reducing(status.maps, status.reduces) || status.stages.iter().any(has_been_read))
}
