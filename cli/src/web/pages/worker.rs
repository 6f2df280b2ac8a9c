//! A worker's own page.

use axum::{Router, response::Html, routing::get};
use maud::html;
use mayflow_protocol::message::Heartbeat;
use tokio::sync::watch;

use super::parts::{badge, facts, layout, section, table, text};
use crate::format::{activity, duration};

pub(crate) fn worker_routes(latest: watch::Receiver<Option<Heartbeat>>) -> Router {
    Router::new().route("/", get(async move || page(latest.borrow().as_ref())))
}

fn page(heartbeat: Option<&Heartbeat>) -> Html<String> {
    let Some(Heartbeat { tracker, epoch, slots, health, running, .. }) = heartbeat else {
        return layout(
            "Worker",
            true,
            html! { section #summary { h1 { "This worker is starting" } } section #attempts {} },
        );
    };
    let rows = running.iter().map(|(launch, progress)| {
        html! {
            td.id { (launch.attempt) }
            td { (duration(progress.elapsed_ms)) }
            td.wide { (activity(progress.fraction, &progress.status)) }
        }
    });
    let leader = if *epoch == 0 { "none heard yet".to_owned() } else { format!("epoch {epoch}") };
    let body = html! {
        section #summary {
            h1 { "Worker " span.id { (tracker) } " " (badge(format_args!("{health:?}"))) }
            (facts([("Busy slots", text(format_args!("{} of {slots}", running.len()))), ("JobTracker", text(leader))]))
        }
        (section("attempts", "Running attempts", table(&["Attempt", "Time", "Status"], rows, "None.")))
    };
    layout("Worker", true, body)
}
