//! The first page: the queue, the finished jobs and the workers.

use std::cmp::Reverse;

use axum::extract::Query;
use maud::{Markup, html};
use mayflow_protocol::cluster::{ClusterStatus, TrackerStatus};

use super::{
    Page, Shared, lists,
    parts::{badge, facts, layout, prose, section, table, text},
};
use crate::{
    format::{count, number},
    web::{scripts::Script, source::JobQuery},
};

const QUEUE_SHOWN: usize = 200;
const TRACKERS_SHOWN: usize = 200;

pub(super) async fn page(source: Shared, Query(query): Query<JobQuery>) -> Page {
    let unfinished = JobQuery {
        search: query.search.clone(),
        finished: Some(false),
        limit: Some(QUEUE_SHOWN),
        ..JobQuery::default()
    };
    let query = JobQuery { finished: Some(true), limit: query.limit.or(Some(20)), ..query };
    let (cluster, mut queue, finished) =
        tokio::try_join!(source.cluster(), source.jobs(&unfinished), source.runs(&query))?;
    let scripts = Script::find(&source, finished.jobs.iter().filter_map(|job| job.script.as_deref()).collect()).await?;
    queue.jobs.sort_by_key(|job| (Reverse(job.priority), job.submitted_ms));
    let search = query.search.as_deref().unwrap_or_default();
    let if_empty = |usual| if search.trim().is_empty() { usual } else { "None matches the search." };
    let body = html! {
        h1 { "Cluster " span.muted.id { (source.store().layout.root()) } }
        section #summary { (summary(&cluster)) }
        form role="search" {
            input type="search" name="search" value=(search) aria-label="Search jobs" placeholder="ID, name, user, pool, output or state";
            button { "Search" }
        }
        (section("queue", "Queue", lists::queue(&queue.jobs, if_empty("No job is waiting or running."))))
        section #pools { @if !queue.jobs.is_empty() && search.trim().is_empty() { h2 { "Who holds the slots" } (lists::pools(&queue.jobs)) } }
        (section("finished", "Finished jobs", html! {
            (lists::finished(&finished.jobs, &scripts, if_empty("None.")))
            @if let Some(next) = finished.next {
                form { input type="hidden" name="search" value=(search); button name="before" value=(next) { "Older jobs" } }
            }
        }))
        (section("workers", "Workers", html! {
            (table(&["Worker", "Kind", "Health", "Busy slots", "Version"], cluster.trackers.iter().take(TRACKERS_SHOWN).map(tracker), "The leader hears none."))
            @if cluster.trackers.len() > TRACKERS_SHOWN { p.muted { "And " (cluster.trackers.len() - TRACKERS_SHOWN) " more." } }
        }))
    };
    Ok(layout("Cluster", true, body))
}

fn summary(cluster: &ClusterStatus) -> Markup {
    let leader = match (cluster.leader.is_empty(), cluster.autoscales) {
        (false, _) => format!("{}, epoch {}", cluster.leader, cluster.epoch),
        (true, true) => "none; a function wakes on submit".to_owned(),
        (true, false) => "none".to_owned(),
    };
    let slots = format!("{} of {}", number(cluster.busy_slots), number(cluster.slots));
    html! {
        (facts([("Leader", text(leader)), ("Workers", text(cluster.trackers.len())), ("Busy slots", text(slots)), ("Backlog", text(count(cluster.backlog, "task")))]))
        @if let Some(fault) = &cluster.autoscaler_fault { p.notice.failed { "Worker functions do not start: " (prose(fault)) } }
    }
}

fn tracker(tracker: &TrackerStatus) -> Markup {
    html! {
        td.id { (tracker.id) }
        td { @if tracker.is_function { "function" } @else { "process" } }
        td { @if tracker.silent { (badge("silent")) } @else { (badge(format_args!("{:?}", tracker.health))) } }
        td { (tracker.busy_slots) " of " (tracker.slots) }
        td { (tracker.version) }
    }
}
