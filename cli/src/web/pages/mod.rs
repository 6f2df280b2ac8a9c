//! The status pages. They are rendered here and work without scripts; one small script keeps them fresh.

mod charts;
mod cluster;
mod job;
mod lists;
mod parts;
mod pipeline;
mod script;
mod task;
mod worker;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::Html,
    routing::{get, post},
};
use maud::html;
pub(crate) use worker::worker_routes;

use super::{Failure, Source};

type Shared = State<Arc<Source>>;
type Page = Result<Html<String>, Failure>;

pub(super) fn cluster_routes() -> Router<Arc<Source>> {
    Router::new()
        .route("/", get(cluster::page))
        .route("/jobs/{id}", get(job::page))
        .route("/jobs/{id}/kill", post(job::kill))
        .route("/jobs/{id}/priority", post(job::set_priority))
        .route("/jobs/{id}/tasks", get(task::list))
        .route("/tasks/{id}", get(task::page))
        .route("/attempts/{id}", get(task::attempt))
        .route("/pipelines/{id}", get(pipeline::page))
        .route("/scripts/{id}", get(script::page))
}

pub(super) fn assets() -> Router {
    Router::new()
        .route("/assets/style.css", get(([(CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .route("/assets/live.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("live.js"))))
        .route("/assets/icon.svg", get(([(CONTENT_TYPE, "image/svg+xml")], include_str!("icon.svg"))))
}

pub(super) fn failure(status: StatusCode, message: &str) -> Html<String> {
    parts::layout(&status.to_string(), false, html! { h1 { (status) } p.notice.failed { (parts::prose(message)) } })
}
