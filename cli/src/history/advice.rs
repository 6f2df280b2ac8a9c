//! What to change about a job, given its report.

use mayflow::JobStatus;
use mayflow_engine::{streaming, task::packing_advice};
use mayflow_protocol::{
    TaskKind, TaskSet,
    counters::FRAMEWORK,
    settings::{BAD_RECORDS_MAX, INPUT_FORMAT, LINES_PER_MAP, PACK, SORT_MB, SPLIT_MIN},
    summary::waiting_line,
};

use super::{History, Report, Skew, State, skew::HotKey};
use crate::format::{duration, size};

/// A task this many times the usual is an outlier.
const OUTLIER: u64 = 3;
/// Nothing shorter is worth tuning.
const NOTICEABLE_MS: u64 = 3000;
const NOTICEABLE_FUNCTION_MS: u64 = 1000;
const NOTICEABLE_RECORDS: u64 = 1000;
const MANY_MAPS: u32 = 1000;
const SHORT_MAP_MS: u64 = 100;

pub(super) fn advise(report: &Report, history: &History, status: &JobStatus) -> Vec<String> {
    let waiting = waiting_line(status).map(|reason| format!("It is {reason}."));
    let rules = [
        waiting,
        history.log_fault.as_ref().map(|fault| format!("Some attempts may be missing here: {fault}.")),
        failure(report, history, status),
        loss(report),
        skew(report, history),
        slow_function(report, history),
        straggler(report, history),
        queueing(report, status),
        lone_reduce(report, history),
        short_maps(report, history),
        spills(history, status),
    ];
    rules.into_iter().flatten().collect()
}

fn failure(report: &Report, history: &History, status: &JobStatus) -> Option<String> {
    let store = &history.store_flag;
    let logs = format!("mayflow job logs {} {store}", status.id);
    let Some(fatal) = history.fatal_attempt(status) else {
        let has_failures = report.failures.iter().any(|cause| cause.state == State::Failed);
        return has_failures
            .then(|| format!("Some attempts failed, and their tasks were tried again. `{logs}` says why."));
    };
    let mut advice = format!("{} failed the job. Read `{logs} --attempt {fatal}`", fatal.task);
    advice += &match fatal.task.kind {
        TaskKind::Setup => ".".to_owned(),
        _ => format!(", and run it here with `mayflow job replay {fatal} {store}`."),
    };
    if fatal.task.kind == TaskKind::Map {
        let option = either(history, BAD_RECORDS_MAX.name, "`max_bad_records=` on their source");
        advice += &format!(" If a few records are to blame, {option} sets them aside.");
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

/// What the job's user can change: settings and flags, or Python's arguments.
fn either<'a>(history: &History, of_settings: &'a str, of_python: &'a str) -> &'a str {
    if history.is_python() { of_python } else { of_settings }
}

fn setting(history: &History, name: &str) -> String {
    format!("{name}{}", either(history, "", " in `Client(settings=...)`"))
}

fn skew(report: &Report, history: &History) -> Option<String> {
    let skew =
        report.skew.as_ref().filter(|skew| skew.ratio >= OUTLIER as f64 && skew.records >= NOTICEABLE_RECORDS)?;
    let remedy = either(
        history,
        "Check the partitioner, or partition by more of the key",
        "Give its shuffle more `partitions=`, or use more of the key",
    );
    Some(match skew.hot_key() {
        Some(hot) => hot_key(hot, skew, history),
        None => format!("The job is skewed: one reduce has far more keys than the others. {remedy}."),
    })
}

fn hot_key(hot: &HotKey, skew: &Skew, history: &History) -> String {
    let is_join = history.spec.as_ref().is_some_and(|spec| spec.stage(history.slowest_stage()).name == "join");
    let of_python = match is_join {
        true => "Give the join `broadcast=True` if one side is small",
        false => "Use `reduce_by_key` or `aggregate_by_key`, which merge values before the shuffle",
    };
    format!(
        "The job is skewed: the key {} has {}% of all records, so more {} will not help. {}, filter that key out, or give it a suffix that spreads it.",
        hot.quoted,
        hot.records * 100 / skew.total_records.max(1),
        either(history, "reduces", "partitions"),
        either(history, "Add a combiner", of_python),
    )
}

/// A function's time includes that of those which it calls, so the innermost of those that dominate has the least.
fn slow_function(report: &Report, history: &History) -> Option<String> {
    let task_ms: u64 = report.stages.iter().map(|stage| stage.task_ms).sum();
    let all =
        (0..).zip(&report.stages).flat_map(|(place, it)| it.functions.iter().map(move |function| (place, function)));
    let dominant = all.filter(|(_, function)| function.ms >= NOTICEABLE_FUNCTION_MS && function.ms * 2 > task_ms);
    let (stage, function) = dominant.min_by_key(|(_, function)| (function.ms, function.name.starts_with("lambda ")))?;
    let tasks = [TaskKind::Map, TaskKind::Reduce].map(|kind| history.winners(TaskSet { stage, kind }).count());
    let spread =
        if tasks.into_iter().max() == Some(1) { " One task ran it, and `repartition(n)` would spread it." } else { "" };
    Some(format!(
        "Most of the time is in {}: {} of the {} that all tasks took. Make that faster or, if it waits for a service, give `map` more `concurrency=`.{spread}",
        function.name,
        duration(function.ms),
        duration(task_ms),
    ))
}

fn straggler(report: &Report, history: &History) -> Option<String> {
    let set = report.set(TaskKind::Map);
    let maps = report.phase(set)?;
    let slowest = history.winners(set).max_by_key(|map| map.duration_ms)?;
    if slowest.duration_ms < NOTICEABLE_MS.max(maps.median_ms * OUTLIER) {
        return None;
    }
    let (count, bytes) = history.winners(set).fold((0, 0), |(count, bytes), map| (count + 1, bytes + map.bytes));
    let remedy = match slowest.bytes * (count - 1) > OUTLIER * (bytes - slowest.bytes) {
        true => format!(
            "Its split has {}, as such a file cannot be cut. Store such input in smaller files.",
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

fn dominates(ms: u64, report: &Report) -> bool {
    ms >= NOTICEABLE_MS && ms * 2 > report.elapsed_ms
}

fn queueing(report: &Report, status: &JobStatus) -> Option<String> {
    let has_waited = !report.phases.is_empty() && dominates(report.queued_ms, report) && status.pipeline.is_none();
    has_waited.then(|| {
        format!("It waited {} for its first slot. Add workers, or raise its priority.", duration(report.queued_ms))
    })
}

fn lone_reduce(report: &Report, history: &History) -> Option<String> {
    let skew = report.skew.as_ref().filter(|skew| skew.reduces == 1)?;
    let advice = match skew.hot_key() {
        Some(hot) => hot_key(hot, skew, history),
        // One record is one key, though it is too few to be called hot.
        None if skew.total_records < 2 => return None,
        None => {
            let remedy = either(history, "Give it more with --reducers", "Give its shuffle more with `partitions=`");
            format!("Its one reduce took most of the time. {remedy}.")
        }
    };
    dominates(report.phase(report.set(TaskKind::Reduce))?.elapsed_ms, report).then_some(advice)
}

fn short_maps(report: &Report, history: &History) -> Option<String> {
    let set = report.set(TaskKind::Map);
    let (spec, plan) = history.spec.as_ref().zip(history.plan(set.stage).filter(|plan| plan.parents.is_empty()))?;
    if let Some(advice) = packing_advice(spec, plan) {
        return Some(advice);
    }
    if plan.maps < MANY_MAPS || report.phase(set)?.median_ms >= SHORT_MAP_MS {
        return None;
    }
    let settings = &spec.settings;
    let is_nline =
        spec.stage(set.stage).formats.iter().chain([settings]).any(|format| format.get(&INPUT_FORMAT) == "nline");
    let packs = settings.get(&PACK) && (settings.has(&PACK) || spec.job_type != streaming::JOB_TYPE);
    let remedy = if is_nline {
        format!("Raise {}", LINES_PER_MAP.name)
    } else if !packs && plan.files * 2 > plan.maps.into() {
        format!("Use larger files, or give {}{}=true", either(history, "-D ", "the setting "), PACK.name)
    } else {
        format!("Raise {}", setting(history, SPLIT_MIN.name))
    };
    Some(format!("Its maps are so short that starting them is most of their cost. {remedy}."))
}

fn spills(history: &History, status: &JobStatus) -> Option<String> {
    let [spilled, emitted] = ["SPILLED_RECORDS", "MAP_OUTPUT_RECORDS"].map(|name| status.counters.get(FRAMEWORK, name));
    (spilled > emitted.saturating_mul(2)).then(|| {
        format!(
            "Records went to disk more than twice. Raise {}, or use smaller splits.",
            setting(history, SORT_MB.name)
        )
    })
}
