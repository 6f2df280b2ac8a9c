//! Showing a job's progress and result.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use futures::TryStreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mayflow_protocol::{Error, Result};

use super::say;
use crate::{Counters, JobState, JobStatus, RunningJob, TaskCounts};

const BAR_STEPS: u64 = 1000;

/// Follows a job to its end, with a bar on a terminal and plain lines elsewhere, then prints its counters.
pub async fn follow(job: &RunningJob) -> Result<ExitCode> {
    say(format_args!("Running job: {}", job.id()));
    let style = ProgressStyle::with_template("{elapsed_precise} [{bar:30}] {wide_msg}")
        .map_err(|error| Error::other(error.to_string()))?;
    let bar = ProgressBar::new(BAR_STEPS).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    let (mut statuses, mut last_line, mut failures) = (job.progress(), String::new(), BTreeSet::new());
    while let Some(status) = statuses.try_next().await? {
        let line = progress_line(&status);
        if bar.is_hidden() && line != last_line {
            say(&line);
        }
        let phases = if status.reduces.total == 0 { vec![status.maps] } else { vec![status.maps, status.reduces] };
        bar.set_position(
            (phases.iter().map(|phase| phase.progress).sum::<f32>() / phases.len() as f32 * BAR_STEPS as f32) as u64,
        );
        bar.set_message(line.clone());
        last_line = line;
        // A failed job's own diagnostic says it once.
        for failure in status
            .failures
            .iter()
            .filter(|failure| status.state != JobState::Failed && failures.insert(failure.attempt))
        {
            bar.suspend(|| say(format_args!("{}: {}", failure.attempt, failure.diagnostic)));
        }
    }
    drop(bar);
    let status = job.wait().await?;
    let seconds = status.updated_ms.saturating_sub(status.submitted_ms) as f64 / 1000.0;
    say(format_args!(
        "{}\nJob {} succeeded in {seconds:.1} s. Output: {}",
        counter_lines(&status.counters),
        status.id,
        status.output
    ));
    Ok(ExitCode::SUCCESS)
}

/// `map 40% reduce 0%`, and what the job is waiting for.
pub fn progress_line(status: &JobStatus) -> String {
    let percent = |phase: TaskCounts| (phase.progress * 100.0) as u32;
    let mut line = format!("map {}%", percent(status.maps));
    if status.reduces.total > 0 {
        line += &format!(" reduce {}%", percent(status.reduces));
    }
    status.waiting_for.map_or(line.clone(), |reason| format!("{line}, {reason}"))
}

/// Counters as Hadoop prints them.
pub fn counter_lines(counters: &Counters) -> String {
    let (mut lines, mut last_group) = (format!("Counters: {}", counters.iter().count()), None);
    for (group, name, value) in counters.iter() {
        if last_group.replace(group) != Some(group) {
            lines += &format!("\n\t{group}");
        }
        lines += &format!("\n\t\t{name}={value}");
    }
    lines
}
