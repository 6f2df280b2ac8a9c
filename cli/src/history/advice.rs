//! What to change about a job, given its report.

use mayflow::{JobState, JobStatus};
use mayflow_protocol::{
    TaskKind,
    counters::FRAMEWORK,
    settings::{BAD_RECORDS_MAX, SORT_MB, SPLIT_MIN},
    summary::waiting_line,
};

use super::{History, Report, State};
use crate::format::{duration, size};

/// A task this many times the usual is an outlier.
const OUTLIER: u64 = 3;
/// Nothing shorter is worth tuning.
const NOTICEABLE_MS: u64 = 3000;
const NOTICEABLE_RECORDS: u64 = 1000;

pub(super) fn advise(report: &Report, history: &History, status: &JobStatus) -> Vec<String> {
    let waiting = waiting_line(status).map(|reason| format!("It is {reason}."));
    let rules = [
        waiting,
        history.log_fault.as_ref().map(|fault| format!("Some attempts may be missing here: {fault}.")),
        failure(report, status),
        loss(report),
        skew(report),
        straggler(report, history),
        history.packing_advice.clone().or_else(|| parallelism(report, status)),
        spills(status),
    ];
    rules.into_iter().flatten().collect()
}

fn failure(report: &Report, status: &JobStatus) -> Option<String> {
    let example = report.failures.iter().find(|cause| cause.state == State::Failed)?.example;
    let mut advice = format!(
        "Attempts failed. Read `mayflow job logs {}`, and run one here with `mayflow job replay {example}`.",
        status.id
    );
    if example.task.kind == TaskKind::Map && status.state == JobState::Failed {
        advice += &format!(" If a few records are to blame, {} sets them aside.", BAD_RECORDS_MAX.name);
    }
    Some(advice)
}

fn loss(report: &Report) -> Option<String> {
    let cause = report.failures.iter().find(|cause| cause.state == State::Killed)?;
    let workers = cause.trackers.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    Some(format!(
        "Work was lost on {workers} and had to run again, which costs only time. If that recurs, check the worker's own log and its memory."
    ))
}

fn skew(report: &Report) -> Option<String> {
    let skew =
        report.skew.as_ref().filter(|skew| skew.ratio >= OUTLIER as f64 && skew.records >= NOTICEABLE_RECORDS)?;
    Some(match skew.hot_keys.first().filter(|hot| hot.records * 2 > skew.records) {
        Some(hot) => format!(
            "The job is skewed: the key {:?} has {}% of all records, so more reduces will not help. Add a combiner, filter that key out, or give it a suffix that spreads it.",
            hot.key,
            hot.records * 100 / skew.total_records.max(1)
        ),
        None => format!(
            "The job is skewed: reduce {} has far more keys than the others. Check the partitioner, or partition by more of the key.",
            skew.reduce
        ),
    })
}

fn straggler(report: &Report, history: &History) -> Option<String> {
    let maps = report.phase(TaskKind::Map)?;
    let slowest = history.winners(TaskKind::Map).max_by_key(|map| map.duration_ms)?;
    if slowest.duration_ms < NOTICEABLE_MS.max(maps.median_ms * OUTLIER) {
        return None;
    }
    let (count, bytes) =
        history.winners(TaskKind::Map).fold((0, 0), |(count, bytes), map| (count + 1, bytes + map.bytes));
    let remedy = match slowest.bytes * (count - 1) > OUTLIER * (bytes - slowest.bytes) {
        true => format!(
            "Its split has {}, as a compressed file cannot be cut. Store such input in smaller files.",
            size(slowest.bytes)
        ),
        false => format!("Its split is no larger, so look at its records and at its worker, {}.", slowest.tracker),
    };
    Some(format!(
        "{} took {}, and a usual map {}. {remedy}",
        slowest.id,
        duration(slowest.duration_ms),
        duration(maps.median_ms)
    ))
}

fn parallelism(report: &Report, status: &JobStatus) -> Option<String> {
    let dominates = |ms: u64| ms >= NOTICEABLE_MS && ms * 2 > report.elapsed_ms;
    let maps = report.phase(TaskKind::Map)?;
    if dominates(report.queued_ms) && status.pipeline.is_none() {
        Some(format!(
            "It waited {} for its first slot. Add workers, or raise its priority.",
            duration(report.queued_ms)
        ))
    } else if status.reduces.total == 1
        && report.phase(TaskKind::Reduce).is_some_and(|reduce| dominates(reduce.elapsed_ms))
    {
        Some("Its one reduce took most of the time. Give it more with --reducers.".to_owned())
    } else if status.maps.total >= 1000 && maps.median_ms < 100 && dominates(maps.elapsed_ms) {
        Some(format!(
            "Its maps are so short that starting them is most of their cost. Use larger files, or raise {}.",
            SPLIT_MIN.name
        ))
    } else {
        None
    }
}

fn spills(status: &JobStatus) -> Option<String> {
    let [spilled, emitted] = ["SPILLED_RECORDS", "MAP_OUTPUT_RECORDS"].map(|name| status.counters.get(FRAMEWORK, name));
    (spilled > emitted.saturating_mul(2))
        .then(|| format!("Records went to disk more than twice. Raise {}, or use smaller splits.", SORT_MB.name))
}
