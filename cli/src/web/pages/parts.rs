//! What several pages share. Every value that goes through `html!` is escaped.

use std::fmt::Display;

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};
use mayflow::{AttemptId, JobId, JobStatus, TaskCounts};
use mayflow_protocol::{abridge, cluster::VERSION, task::Activity};

use crate::{
    format::{duration, number},
    history::Attempt,
};

/// While `is_live`, the script refreshes each child of `main` that has an ID.
pub(super) fn layout(title: &str, is_live: bool, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Mayflow" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script defer src="/assets/live.js" {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header { a.brand href="/" { img src="/assets/icon.svg" alt=""; "Mayflow" } span #stale role="status" {} span.muted { (VERSION) } }
                main #main data-live[is_live] { (body) }
            }
        }
    };
    Html(page.into_string())
}

pub(super) fn section(id: &str, title: &str, body: Markup) -> Markup {
    html! { section id=(id) { h2 { (title) } (body) } }
}

pub(super) fn table(header: &[&str], rows: impl IntoIterator<Item = Markup>, if_empty: &str) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    html! {
        @if rows.is_empty() { p.muted { (if_empty) } } @else {
            div.scroll { table {
                thead { tr { @for name in header { th scope="col" { (name) } } } }
                tbody { @for row in rows { tr { (row) } } }
            } }
        }
    }
}

pub(super) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}

pub(super) fn text(value: impl Display) -> Markup {
    html! { (value.to_string()) }
}

/// Our own words, in which pairs of backticks mark commands. They may quote a user's, so every letter stays.
pub(super) fn prose(text: &str) -> Markup {
    let pieces: Vec<_> = text.split('`').collect();
    html! { @for (at, piece) in pieces.iter().enumerate() {
        @if at > 0 { "`" }
        @if at % 2 == 1 && at + 1 < pieces.len() { code { (piece) } } @else { (piece) }
    } }
}

/// An error as it is. The exception that ends a traceback also stands above it.
pub(super) fn diagnostic(text: &str, tone: &str) -> Markup {
    html! {
        @if let Some(exception) = exception_in(text) { p.notice.exception.(tone) { (exception) } }
        pre.notice.(tone) tabindex="0" { (text) }
    }
}

/// The line that follows the last frame of a traceback of Python's.
pub(super) fn exception_in(text: &str) -> Option<&str> {
    text.rsplit_once("\n  File \"")?.1.lines().skip(1).find(|line| !line.starts_with(' '))
}

pub(super) fn dollars(usd: f64) -> String {
    format!("${usd:.*}", if usd < 1.0 { 6 } else { 2 })
}

pub(super) fn badge(state: impl Display) -> Markup {
    let state = state.to_string().to_lowercase();
    html! { span.badge.(state) { (state) } }
}

pub(super) fn bar(name: &str, tasks: TaskCounts) -> Markup {
    html! { @if tasks.total > 0 { span.bar {
        progress value=(tasks.done) max=(tasks.total) aria-label=(name) {} (number(tasks.done)) "/" (number(tasks.total))
        @if tasks.running > 0 { span.muted { (number(tasks.running)) " running" } }
    } } @else { "–" } }
}

pub(super) fn job_link(id: JobId) -> Markup {
    html! { a.id href={ "/jobs/" (id) } { (id) } }
}

pub(super) fn attempt_link(id: AttemptId) -> Markup {
    html! { a.id href={ "/attempts/" (id) } { (id) } }
}

/// The way back from a page about part of a job.
pub(super) fn breadcrumb(job: &JobStatus) -> Markup {
    html! { nav.muted aria-label="Breadcrumb" { a href="/" { "Cluster" } " / " (job_link(job.id)) " " (job.name) } }
}

pub(super) fn attempts<'a>(attempts: impl IntoIterator<Item = &'a Attempt>) -> Markup {
    let row = |attempt: &Attempt| {
        html! {
            td { (badge(attempt.state.name())) @if attempt.speculative { " speculative" } }
            td { (attempt_link(attempt.id)) }
            td { (duration(attempt.duration_ms)) }
            td { (attempt.input()) }
            td.id { (attempt.tracker) }
            td.wide { (abridge(attempt.diagnostic.as_deref().unwrap_or_default(), 200)) }
        }
    };
    table(
        &["State", "Attempt", "Time", "Records read", "Worker", "Note"],
        attempts.into_iter().map(row),
        "None is on record.",
    )
}

pub(super) fn activities(attempt: &Attempt) -> String {
    let spans = Activity::spans(&attempt.activities, attempt.duration_ms).into_iter();
    spans
        .map(|(activity, from_ms, to_ms)| format!("{activity} {}", duration(to_ms - from_ms)))
        .collect::<Vec<_>>()
        .join(", ")
}
