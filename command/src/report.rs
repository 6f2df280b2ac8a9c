//! Showing a job's progress and result.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use indicatif::{HumanBytes, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use mayflow_client::{
    JobPlan, RunningJob, RunningPipeline,
    access::{StepPlan, is_kept, watch},
};
use mayflow_protocol::{
    Error, ErrorKind, Result,
    cost::list_requests,
    counters::{BAD_FILES, BAD_RECORDS, Counters, FRAMEWORK},
    output::BAD_RECORDS_FOLDER,
    status::{AttemptFailure, JobState, JobStatus, TaskCounts},
    summary,
};

use crate::{print_json, say, terminal::speaks_as_hadoop};

const BAR_STEPS: u64 = 1000;

/// Follows a job to its end, then prints its counters and its receipt and, if `json`, its status.
pub async fn follow(job: &RunningJob, json: bool) -> Result<ExitCode> {
    say(format_args!("Running job: {}", job.id()));
    let status = show_progress(job).await?;
    if json {
        print_json(&status)?;
    }
    if status.state == JobState::Succeeded {
        say(counter_lines(&status.counters));
    }
    say(closing_lines(&status));
    summary::into_result(status).map(|_| ExitCode::SUCCESS)
}

/// Follows each step in turn.
pub async fn follow_pipeline(pipeline: &RunningPipeline) -> Result<ExitCode> {
    say(format_args!("Running pipeline: {}", pipeline.id()));
    for (name, job) in pipeline.steps() {
        let kept = if is_kept(pipeline, name) {
            ", kept from an earlier run. A new name for the pipeline starts afresh"
        } else {
            ""
        };
        say(format_args!("Step {name}: {}{kept}", job.id()));
        match show_progress(&job).await? {
            status if summary::is_skipped(&status) => say("Skipped, as a step before it did not succeed"),
            status => say(closing_lines(&status)),
        }
    }
    let advise = |error: Error| match error.kind() {
        ErrorKind::JobFailed | ErrorKind::JobKilled => {
            Error::new(error.kind(), format!("{error}\nRun the pipeline again to resume it at that step"))
        }
        _ => error,
    };
    pipeline.wait().await.map(|_| ExitCode::SUCCESS).map_err(advise)
}

/// Shows a bar on a terminal and plain lines elsewhere. Returns the final status.
async fn show_progress(job: &RunningJob) -> Result<JobStatus> {
    let style = ProgressStyle::with_template("{elapsed_precise} [{bar:30}] {wide_msg}")
        .map_err(|error| Error::other(error.to_string()))?;
    let bar = ProgressBar::new(BAR_STEPS).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear);
    // mrjob reads through a terminal.
    if speaks_as_hadoop() {
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    let mut last_line = String::new();
    let mut shown = BTreeSet::new();
    let show = |status: &JobStatus| {
        let line = progress_line(status);
        if bar.is_hidden() && line != last_line {
            say(&line);
        }
        let maps = status.maps.progress;
        let reduces = status.reduces.progress;
        let done = if status.reduces.total == 0 { maps } else { maps.midpoint(reduces) };
        bar.set_position((done * BAR_STEPS as f32) as u64);
        bar.set_message(line.clone());
        last_line = line;
        // A failed job's own diagnostic says it once.
        let is_new = |failure: &&AttemptFailure| status.state != JobState::Failed && shown.insert(failure.attempt);
        for failure in status.failures.iter().filter(is_new) {
            bar.suspend(|| say(failure_line(failure)));
        }
    };
    let status = watch(job, show).await?;
    if let Some(last) = status.failures.last().filter(|_| status.state == JobState::Failed && speaks_as_hadoop()) {
        say(failure_line(last));
    }
    Ok(status)
}

/// Only its cause and its last words. If the job fails of it, its error has the rest.
fn failure_line(AttemptFailure { attempt, diagnostic, .. }: &AttemptFailure) -> String {
    let mut lines = diagnostic.lines();
    let gist = lines.next().into_iter().chain(lines.next_back()).collect::<Vec<_>>().join(" ");
    if speaks_as_hadoop() {
        format!("Task Id : {attempt}, Status : FAILED\n{gist}")
    } else {
        format!("{attempt}: {gist}")
    }
}

fn closing_lines(status: &JobStatus) -> String {
    let JobStatus { id, output, receipt, .. } = status;
    if status.state != JobState::Succeeded {
        return format!("Receipt: {receipt}");
    }
    let count = |name| status.counters.get(FRAMEWORK, name);
    let read = count("MAP_INPUT_RECORDS");
    let bad = count(BAD_RECORDS);
    let mut lines = String::new();
    if bad > 0 {
        let [shuffled, written] = match status.reduces.total {
            0 => [0, count("MAP_OUTPUT_RECORDS")],
            _ => ["REDUCE_INPUT_RECORDS", "REDUCE_OUTPUT_RECORDS"].map(count),
        };
        lines = format!(
            "Records: {read} read = {} mapped + {bad} set aside in {output}/{BAD_RECORDS_FOLDER}; {} emitted, {shuffled} shuffled, {written} written\n",
            read - bad,
            count("MAP_OUTPUT_RECORDS")
        );
    }
    if count(BAD_FILES) > 0 {
        lines +=
            &format!("Damaged files: {} set aside, and listed in {output}/{BAD_RECORDS_FOLDER}\n", count(BAD_FILES));
    }
    lines.extend(status.replaced.iter().map(|partition| format!("Replaced {partition}\n")));
    if let Some(note) = &status.diagnostic {
        lines += &format!("Warning: {note}\n");
    }
    let seconds = status.updated_ms.saturating_sub(status.submitted_ms) as f64 / 1000.0;
    format!("{lines}Receipt: {receipt}\nJob {id} succeeded in {seconds:.1} s. Output: {output}")
}

pub(crate) fn step_lines(step: &StepPlan) -> String {
    let StepPlan { name, kept, files, plan, output } = step;
    let what = match (kept, plan) {
        (Some(job), _) => return format!("Step {name}: keeps {job}"),
        (None, Some(plan)) => plan_lines(plan),
        (None, None) => format!("Files:     {files} of its own. It is planned when it starts"),
    };
    let output = output.as_ref().map_or_else(|| "intermediate".to_owned(), ToString::to_string);
    format!("Step {name}: would run\n  {}\n  Output:    {output}", what.replace('\n', "\n  "))
}

pub(crate) fn plan_lines(plan: &JobPlan) -> String {
    let JobPlan { files, maps, merges, reduces, estimate, .. } = plan;
    let bytes = HumanBytes(plan.bytes);
    let largest = HumanBytes(plan.largest_split_bytes);
    let foreseen = |list| format!("about {list} (${:.6}), if each phase writes as much as it reads", estimate.usd);
    let requests = list_requests(estimate).map_or_else(|| "none to S3".to_owned(), foreseen);
    format!(
        "Files:     {files}, of {} bytes ({bytes})\nSplits:    {maps}, the largest {largest}\n\
         Tasks:     {maps} map, {merges} index or merge, {reduces} reduce\nRequests:  {requests}",
        plan.bytes
    )
}

/// `map 40% reduce 0%`, and what the job is waiting for.
pub fn progress_line(status: &JobStatus) -> String {
    let percent = |phase: TaskCounts| (phase.progress * 100.0) as u32;
    let mut line = format!("map {}%", percent(status.maps));
    if status.reduces.total > 0 {
        line += &format!(" reduce {}%", percent(status.reduces));
    }
    summary::waiting_line(status).map_or(line.clone(), |reason| format!("{line}, {reason}"))
}

/// Counters as Hadoop prints them.
pub fn counter_lines(counters: &Counters) -> String {
    let mut lines = format!("Counters: {}", counters.iter().count());
    let mut last_group = None;
    for (group, name, value) in counters.iter() {
        if last_group.replace(group) != Some(group) {
            lines += &format!("\n\t{group}");
        }
        lines += &format!("\n\t\t{name}={value}");
    }
    lines
}
