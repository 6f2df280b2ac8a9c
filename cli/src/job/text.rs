//! Jobs as text for a terminal.

use mayflow::JobStatus;
use mayflow_command::progress_line;
use mayflow_protocol::summary::state_name;

use crate::{
    format::{activity, count, duration, table, time},
    history::{Report, StageReport},
};

pub(super) fn jobs(jobs: &[JobStatus]) -> String {
    let rows = jobs.iter().map(|job| {
        let [maps, reduces] = [job.maps, job.reduces].map(|tasks| format!("{}/{}", tasks.done, tasks.total));
        [
            job.id.to_string(),
            state_name(job),
            job.priority.to_string(),
            time(job.submitted_ms),
            maps,
            reduces,
            job.name.escape_debug().to_string(),
        ]
    });
    with_header(["JOB", "STATE", "PRIORITY", "SUBMITTED", "MAPS", "REDUCES", "NAME"], rows)
}

fn with_header<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    table([header.map(String::from)].into_iter().chain(rows))
}

pub(super) fn status(status: &JobStatus) -> String {
    let mut fields = vec![
        ("Job", status.id.to_string()),
        ("Name", status.name.clone()),
        ("State", state_name(status)),
        ("Priority", status.priority.to_string()),
        ("Submitted", time(status.submitted_ms)),
        (if status.state.is_finished() { "Finished" } else { "As of" }, time(status.updated_ms)),
        ("Output", status.output.clone()),
        ("Progress", progress_line(status)),
        ("Receipt", status.receipt.to_string()),
    ];
    fields.extend((!status.user.is_empty()).then(|| ("User", status.user.clone())));
    fields.extend(status.pipeline.clone().map(|pipeline| ("Pipeline", pipeline)));
    for (label, tasks) in [("Maps", status.maps), ("Reduces", status.reduces)] {
        fields.push((label, format!("{} of {} done, {} running", tasks.done, tasks.total, tasks.running)));
    }
    for (number, stage) in (1..).zip(&status.stages) {
        let [maps, reduces] = [stage.maps, stage.reduces].map(|tasks| format!("{}/{}", tasks.done, tasks.total));
        fields.push(("Stage", format!("{number}. {}: {}, {maps} maps, {reduces} reduces", stage.name, stage.state)));
    }
    for running in &status.running {
        fields.push((
            "Running",
            format!("{} on {}, {}", running.attempt, running.tracker, activity(running.progress, &running.status)),
        ));
    }
    fields.extend(
        status.failures.iter().map(|failure| ("Failure", format!("{}: {}", failure.attempt, failure.diagnostic))),
    );
    fields.extend(status.diagnostic.clone().map(|diagnostic| ("Reason", diagnostic)));
    fields
        .iter()
        .map(|(label, value)| format!("{:<11}{}", format!("{label}:"), value.trim_end()))
        .collect::<Vec<_>>()
        .join("\n")
}

pub(super) fn report(report: &Report, status: &JobStatus) -> String {
    let mut text = format!(
        "{} ({}) is {} after {}\nReceipt: {}",
        status.id,
        status.name,
        state_name(status),
        duration(report.elapsed_ms),
        status.receipt
    );
    let mut section = |title: &str, body: String| {
        if !body.is_empty() {
            text += &format!("\n\n{title}\n  {}", body.replace('\n', "\n  "));
        }
    };
    section("Why it ended", status.diagnostic.clone().unwrap_or_default());
    if report.phases.is_empty() {
        section("Attempts", "None is on record: the job has not started, or it has retired.".to_owned());
    } else {
        section("Where the time went", phases(report, status));
        for (number, stage) in (1..).zip(&report.stages).filter(|(_, stage)| !stage.operators.is_empty()) {
            section(&format!("Stage {number}"), stage_text(stage));
        }
        let slowest = report.slowest.iter().map(|attempt| {
            let state = attempt.state.name().to_owned();
            let read = attempt.input();
            [attempt.id.to_string(), duration(attempt.duration_ms), state, read, attempt.tracker.clone()]
        });
        section("Slowest attempts", with_header(["ATTEMPT", "TIME", "STATE", "RECORDS READ", "WORKER"], slowest));
    }
    if let Some(skew) = &report.skew {
        let keys =
            skew.hot_keys.iter().map(|hot| format!("\nThe key {} has {}.", hot.quoted, count(hot.records, "record")));
        section(&skew_title(report, status), [skew.summary()].into_iter().chain(keys).collect());
    }
    let failures = report.failures.iter().map(|cause| {
        let workers = cause.trackers.iter().cloned().collect::<Vec<_>>().join(", ");
        let why = cause.diagnostic.replace('\n', "\n  ");
        format!("{} {} on {workers}, such as {}:\n  {why}", cause.attempts, cause.state.name(), cause.example)
    });
    section("Failures by cause", failures.collect::<Vec<_>>().join("\n"));
    section(
        "What to change",
        if report.advice.is_empty() { "Nothing stands out.".to_owned() } else { report.advice.join("\n") },
    );
    text
}

fn stage_text(stage: &StageReport) -> String {
    let [read, written] = [stage.records_read, stage.records_written].map(|records| count(records, "row"));
    let rows = format!("It read {read} and wrote {written}, in {}.", duration(stage.elapsed_ms));
    let functions =
        stage.functions.iter().map(|function| format!("In {}: {}", function.name, stage.share_of(function)));
    stage.operators.iter().cloned().chain([rows]).chain(functions).collect::<Vec<_>>().join("\n")
}

fn skew_title(report: &Report, status: &JobStatus) -> String {
    if status.stages.is_empty() { "Skew".to_owned() } else { format!("Skew in stage {}", report.slowest_stage) }
}

fn phases(report: &Report, status: &JobStatus) -> String {
    let wait = |name: &str, ms| [name, &duration(ms), "", "", "", ""].map(String::from);
    let rows = report.phases.iter().map(|phase| {
        let [elapsed, median, longest] = [phase.elapsed_ms, phase.median_ms, phase.longest_ms].map(duration);
        [phase.name(status), elapsed, phase.attempts.to_string(), median, longest, phase.shares()]
    });
    let rows = [wait("queued", report.queued_ms)].into_iter().chain(rows).chain([wait("closing", report.closing_ms)]);
    let takeovers = if report.takeovers > 0 {
        format!("\nAnother JobTracker took over {}.", count(report.takeovers.into(), "time"))
    } else {
        String::new()
    };
    with_header(["PHASE", "TIME", "ATTEMPTS", "MEDIAN", "LONGEST", "ACTIVITIES"], rows) + &takeovers
}
