//! Tables of jobs. A job's state stands beside its name, so that a phone shows both.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use mayflow::JobStatus;
use mayflow_protocol::{
    counters::{BAD_FILES, BAD_RECORDS, FRAMEWORK},
    summary::{state_name, waiting_line},
};

use super::parts::{badge, bar, dollars, job_link, prose, table};
use crate::{
    format::{count, duration, number, time},
    history::elapsed_ms,
    web::scripts::Script,
};

pub(super) fn queue(jobs: &[JobStatus], if_empty: &str) -> Markup {
    let row = |job: &JobStatus| {
        html! {
            td.wide.lead { (title(job)) @if let Some(reason) = waiting_line(job) { div.muted { (prose(&reason)) } } }
            td { (job.user) } td { (job.pool) } td { (slots(job)) } td { (job.priority) }
            td { (bar("Maps", job.maps)) } td { (bar("Reduces", job.reduces)) } td { (duration(elapsed_ms(job))) }
        }
    };
    table(&["Job", "User", "Pool", "Slots", "Priority", "Maps", "Reduces", "Time"], jobs.iter().map(row), if_empty)
}

/// Who holds the slots.
pub(super) fn pools(queue: &[JobStatus]) -> Markup {
    let mut pools = BTreeMap::<&str, Vec<&JobStatus>>::new();
    queue.iter().for_each(|job| pools.entry(&job.pool).or_default().push(job));
    let rows = pools.into_iter().map(|(pool, jobs)| {
        let users = Vec::from_iter(jobs.iter().map(|job| job.user.as_str()).collect::<BTreeSet<_>>());
        let (held, waiting) = (jobs.iter().map(|job| slots(job)), jobs.iter().filter(|job| job.waiting_for.is_some()));
        html! { td { (pool) } td { (held.sum::<u32>()) } td { (jobs.len()) } td { (waiting.count()) } td.wide { (users.join(", ")) } }
    });
    table(&["Pool", "Slots", "Jobs", "Waiting", "Users"], rows, "")
}

/// A script that has several jobs stands once, in the place of its newest.
pub(super) fn finished(jobs: &[JobStatus], scripts: &BTreeMap<String, Script>, if_empty: &str) -> Markup {
    let mut shown = BTreeSet::new();
    let rows = jobs.iter().filter_map(|job| match job.script.as_ref().and_then(|id| scripts.get(id)) {
        Some(script) if script.jobs.len() > 1 => shown.insert(&script.id).then(|| script_row(script, &job.user)),
        _ => Some(html! {
            td.wide.lead { (title(job)) } td { (duration(elapsed_ms(job))) } td { (dollars(job.receipt.usd)) }
            td { (job.user) } td { (time(job.submitted_ms)) }
        }),
    });
    table(&["Job", "Time", "Cost", "User", "Submitted"], rows, if_empty)
}

fn script_row(script: &Script, user: &str) -> Markup {
    html! {
        td.wide.lead {
            (script.name()) " " (badge(script.state())) (set_aside(&script.jobs))
            div { a href={ "/scripts/" (script.id) } { (count(script.jobs.len() as u64, "job")) @if !script.is_whole { " or more" } } }
        }
        td { (duration(script.elapsed_ms())) } td { (dollars(script.usd())) } td { (user) } td { (time(script.submitted_ms())) }
    }
}

fn title(job: &JobStatus) -> Markup {
    html! { (job.name) " " (badge(state_name(job))) (set_aside(std::slice::from_ref(job))) div { (job_link(job.id)) } }
}

/// A second badge, if the jobs have set any records or files aside.
pub(super) fn set_aside(jobs: &[JobStatus]) -> Markup {
    let counts = jobs.iter().flat_map(|job| [BAD_RECORDS, BAD_FILES].map(|name| job.counters.get(FRAMEWORK, name)));
    let total: i64 = counts.sum();
    html! { @if total > 0 { " " span.badge.aside { (number(total)) " set aside" } } }
}

fn slots(job: &JobStatus) -> u32 {
    (job.maps.running + job.merges.running + job.reduces.running).max(job.running.len() as u32)
}
