//! A job's page, and its two buttons.

use std::{borrow::Cow, collections::BTreeSet, sync::LazyLock};

use axum::{
    Form,
    extract::{Path, Query},
    response::Redirect,
};
use maud::{Markup, html};
use mayflow::{JobId, JobState, JobStatus, Priority};
use mayflow_io::{store::Store, webhook};
use mayflow_protocol::{
    abridge,
    counters::{BAD_FILES, BAD_RECORDS, FRAMEWORK},
    output::BAD_RECORDS_FOLDER,
    settings::{WEBHOOK, is_secret},
    spec::JobSpec,
    summary::state_name,
};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Failure, Page, Shared, charts, lists,
    parts::{attempt_link, attempts, badge, bar, diagnostic, exception_in, facts, layout, prose, section, table, text},
};
use crate::{
    format::{count, duration, number, time},
    history::{BadRecord, Report, StageReport},
    web::api::PriorityChange,
};

const MAX_VALUE_BYTES: usize = 1000;
const MAX_SETTINGS: usize = 1000;
const PRINTERS_SHOWN: usize = 20;

#[derive(Deserialize)]
pub(super) struct Arrival {
    /// Whether the reader has just pressed Kill.
    #[serde(default)]
    killed: bool,
}

pub(super) async fn kill(source: Shared, Path(id): Path<JobId>) -> Result<Redirect, Failure> {
    source.client.job(id).await?.kill().await?;
    Ok(Redirect::to(&format!("/jobs/{id}?killed=true")))
}

pub(super) async fn set_priority(
    source: Shared,
    Path(id): Path<JobId>,
    Form(change): Form<PriorityChange>,
) -> Result<Redirect, Failure> {
    source.client.job(id).await?.set_priority(change.priority).await?;
    Ok(Redirect::to(&format!("/jobs/{id}")))
}

pub(super) async fn page(source: Shared, Path(id): Path<JobId>, Query(arrival): Query<Arrival>) -> Page {
    let spec = source.store().readable_spec(id).await?;
    let (status, history) = source.history(id).await?;
    let report = Report::new(&history, &status);
    let set_aside = set_aside(source.store(), &status, spec.as_ref()).await;
    let printers: BTreeSet<_> =
        source.store().attempt_logs(id).await?.into_iter().map(|(attempt, ..)| attempt).collect();
    let body = html! {
        section #summary { (summary(&status, &report)) }
        section #set-aside { (set_aside) }
        section #kill { @if arrival.killed && status.state.is_finished() && status.state != JobState::Killed {
            p.notice role="status" { "The kill came too late: the job had ended, or was already committing its output." }
        } }
        div #controls { @if !status.state.is_finished() { (controls(&status)) } }
        section #advice { @if !report.advice.is_empty() { h2 { "What to change" } @for advice in &report.advice { p.notice { (prose(advice)) } } } }
        section #failures { @if !report.failures.is_empty() { h2 { "Failures by cause" } (failures(&report)) } }
        section #stages { (stages(&status, &report)) }
        section #printed { @if !printers.is_empty() {
            h2 { "Attempts that printed" }
            p { @for attempt in printers.iter().take(PRINTERS_SHOWN) { (attempt_link(*attempt)) " " } }
            @if printers.len() > PRINTERS_SHOWN { p.muted { "And " (printers.len() - PRINTERS_SHOWN) " more: " code { "mayflow job logs " (id) } } }
        } }
        (section("timeline", "Attempts by worker", charts::timeline(&history, &status, &report)))
        section #partitions { @if let Some(skew) = &report.skew {
            h2 { "Partition sizes" @if !status.stages.is_empty() { " in stage " (report.slowest_stage) } }
            (charts::partitions(skew))
            p { (skew.summary()) @for hot in &skew.hot_keys { " The key " code { (hot.key) } " has " (number(hot.records)) "." } }
        } }
        (section("phases", "Where the time went", phases(&report, &status)))
        (section("slowest", "Slowest attempts", attempts(&report.slowest)))
        (section("counters", "Counters", table(&["Group", "Counter", "Value"], status.counters.iter().map(|(group, name, value)| {
            html! { td.muted { (group) } td.id { (name) } td.wide { (number(value)) } }
        }), "No task has finished.")))
        (section("settings", "Settings", table(&["Name", "Value"], spec.iter().flat_map(settings).take(MAX_SETTINGS).map(|(name, value)| {
            html! { td.id { (abridge(&name, MAX_VALUE_BYTES)) } td.wide.id { (shown(&name, &value)) } }
        }), "Its spec has retired, or cannot be read.")))
    };
    Ok(layout(&status.name, !status.state.is_finished(), body))
}

fn summary(status: &JobStatus, report: &Report) -> Markup {
    let tasks =
        |kind: &str, counts| html! { a href={ "/jobs/" (status.id) "/tasks?kind=" (kind) } { (bar(kind, counts)) } };
    let mut shown = vec![("Maps", tasks("map", status.maps)), ("Reduces", tasks("reduce", status.reduces))];
    shown.extend((status.merges.total > 0).then(|| ("Merges", bar("merge", status.merges))));
    shown.extend([
        ("Time", text(duration(report.elapsed_ms))),
        ("Submitted", text(time(status.submitted_ms))),
        ("Priority", text(status.priority)),
    ]);
    shown.extend((!status.user.is_empty()).then(|| ("User", text(&status.user))));
    shown.extend((!status.pool.is_empty() && status.pool != status.user).then(|| ("Pool", text(&status.pool))));
    let has_failed = status.state.is_finished() && status.state != JobState::Succeeded;
    html! {
        nav.muted aria-label="Breadcrumb" {
            a href="/" { "Cluster" } " / "
            @if let Some(pipeline) = &status.pipeline { a.id href={ "/pipelines/" (pipeline) } { (pipeline) } " / " }
            @if let Some(script) = &status.script { a href={ "/scripts/" (script) } { "Its script" } " / " }
            span.id { (status.id) }
        }
        h1 { (status.name) " " (badge(state_name(status))) (lists::set_aside(std::slice::from_ref(status))) }
        (facts(shown))
        p.muted { "Output: " span.id { (status.output) } br; "Receipt: " (status.receipt) }
        @if let Some(text) = &status.diagnostic { (diagnostic(text, if has_failed { "failed" } else { "aside" })) }
    }
}

/// They are in the output only once the job has succeeded.
async fn set_aside(store: &Store, status: &JobStatus, spec: Option<&JobSpec>) -> Markup {
    let counts = [(BAD_RECORDS, "bad record"), (BAD_FILES, "damaged file")]
        .map(|(name, noun)| (status.counters.get(FRAMEWORK, name).unsigned_abs(), noun));
    let counts = Vec::from_iter(counts.iter().filter(|(total, _)| *total > 0).map(|(total, noun)| count(*total, noun)));
    if counts.is_empty() {
        return html! {};
    }
    let has_succeeded = status.state == JobState::Succeeded;
    let first = match spec.filter(|_| has_succeeded) {
        Some(spec) => Some(BadRecord::first_of(store, spec).await),
        None => None,
    };
    html! {
        p.notice {
            "It has set aside " (counts.join(" and ")) "."
            @if has_succeeded { " The list is in " span.id { (status.output) "/" (BAD_RECORDS_FOLDER) } "." }
            @if has_succeeded && spec.is_some_and(JobSpec::is_python) { " " code { "mayflow.read_bad_records" } " reads it." }
        }
        @match first {
            Some(Ok(records)) => (table(&["The first of them"], records.iter().map(bad_record), "A later job has replaced them.")),
            Some(Err(error)) => p.muted { "It cannot be shown here: " (error) },
            None => {}
        }
    }
}

fn bad_record(bad: &BadRecord) -> Markup {
    html! { td.wide {
        div.id.verbatim { (abridge(bad.record.as_deref().unwrap_or("(the whole file)"), MAX_VALUE_BYTES)) }
        div.verbatim.error { (exception_in(&bad.error).unwrap_or(&bad.error)) }
        div.muted { (bad.file) @if let Some(offset) = bad.offset { ", offset " (number(offset)) } }
        @if exception_in(&bad.error).is_some() { details { summary { "Traceback" } pre { (bad.error) } } }
    } }
}

fn stages(status: &JobStatus, report: &Report) -> Markup {
    let is_described = report.stages.iter().any(|stage| !stage.operators.is_empty());
    html! { @if is_described || !status.stages.is_empty() {
        h2 { "Stages" }
        @for place in 0..status.stages.len().max(1) { div.stage {
            @let stage = status.stages.get(place);
            h3 { "Stage " (place + 1) @if let Some(stage) = stage { ": " (stage.name) " " (badge(stage.state)) } }
            @if let Some(stage) = stage { p {
                "Maps " (bar("map", stage.maps)) @if stage.reduces.total > 0 { " Reduces " (bar("reduce", stage.reduces)) }
            } }
            @if let Some(stage) = report.stages.get(place) { (stage_work(stage)) }
        } }
    } }
}

fn stage_work(stage: &StageReport) -> Markup {
    let functions = stage
        .functions
        .iter()
        .map(|function| html! { td.wide.id { (function.name) } td { (stage.share_of(function)) } });
    html! {
        @for line in &stage.operators { div.id.verbatim { (line) } }
        p {
            "It read " (count(stage.records_read, "row")) " and wrote " (count(stage.records_written, "row")) ", in "
            (duration(stage.elapsed_ms)) ". Its tasks took " (duration(stage.task_ms)) " together."
        }
        @if !stage.functions.is_empty() { (table(&["Function, with what it calls", "Time"], functions, "")) }
    }
}

fn controls(status: &JobStatus) -> Markup {
    let priorities = [Priority::VeryHigh, Priority::High, Priority::Normal, Priority::Low, Priority::VeryLow];
    html! {
        form method="post" action={ "/jobs/" (status.id) "/priority" } {
            select name="priority" aria-label="Priority" { @for priority in priorities { option selected[priority == status.priority] { (priority) } } }
            button { "Set priority" }
        }
        form method="post" action={ "/jobs/" (status.id) "/kill" } data-confirm="Kill this job?" { button.danger { "Kill" } }
    }
}

fn failures(report: &Report) -> Markup {
    html! { @for cause in &report.failures {
        p { (number(cause.attempts as u64)) " " (badge(cause.state.name())) " on " @for tracker in &cause.trackers { span.id { (tracker) } ", " } "such as " (attempt_link(cause.example)) }
        (diagnostic(&cause.diagnostic, cause.state.name()))
    } }
}

fn phases(report: &Report, status: &JobStatus) -> Markup {
    let rows = report.phases.iter().map(|phase| {
        html! {
            td { (phase.name(status)) } td { (duration(phase.elapsed_ms)) } td { (number(phase.attempts as u64)) }
            td { (duration(phase.median_ms)) } td { (duration(phase.longest_ms)) } td.wide { (phase.shares()) }
        }
    });
    html! {
        (table(&["Phase", "Time", "Attempts", "Median", "Longest", "Activities"], rows, "No attempt is on record."))
        p.muted { "Queued for " (duration(report.queued_ms)) "; closing took " (duration(report.closing_ms)) "; JobTracker takeovers: " (report.takeovers) "." }
    }
}

/// All that the user said of the job, by name.
fn settings(spec: &JobSpec) -> Vec<(String, String)> {
    let mut all = vec![("job".to_owned(), spec.job_type.clone())];
    all.extend(spec.inputs().map(|input| ("input".to_owned(), input.location.to_string())));
    all.extend(spec.side_files.iter().map(|file| ("side file".to_owned(), file.name.clone())));
    flatten("parameters", &spec.last.parameters, &mut all);
    all.extend(spec.settings.iter().map(|(name, value)| (name.to_owned(), value.to_owned())));
    all
}

/// A setting's value, without what may be secret.
fn shown(name: &str, value: &str) -> String {
    match webhook::parse_url(value) {
        _ if is_secret(name, value) => "(hidden)".to_owned(),
        Ok(url) if name == WEBHOOK.name => format!("{}/(hidden)", webhook::host_of(&url)),
        _ => abridge(&without_passwords(value), MAX_VALUE_BYTES),
    }
}

/// Hides the password of each URL in `text`.
fn without_passwords(text: &str) -> Cow<'_, str> {
    static PASSWORD: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(://[^\s/:]*:)\S*@").ok());
    PASSWORD.as_ref().map_or("(hidden)".into(), |password| password.replace_all(text, "${1}(hidden)@"))
}

/// Each leaf gets its whole path as its name, so that a secret is known at any depth.
fn flatten(name: &str, value: &Value, out: &mut Vec<(String, String)>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(field, value)| flatten(&format!("{name}.{field}"), value, out))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, value)| flatten(&format!("{name}[{at}]"), value, out))
        }
        Value::String(text) => out.push((name.to_owned(), text.clone())),
        other => out.push((name.to_owned(), other.to_string())),
    }
}
