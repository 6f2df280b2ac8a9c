//! The HTTP API. Its OpenAPI document is generated from these functions.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    routing::get,
};
use mayflow::{AttemptId, Counters, JobId, JobStatus, Priority};
use mayflow_io::store::LOG_STREAMS;
use mayflow_protocol::{
    Error, TaskId,
    cluster::{ClusterStatus, TrackerStatus},
    settings::USER,
    trace::TraceParent,
};
use serde::{Deserialize, Serialize};
use utoipa::{
    IntoParams, IntoResponses, OpenApi, ToSchema,
    openapi::{
        ContentBuilder, Ref, RefOr, Response, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Failure,
    source::{JobPage, JobQuery, Source, TaskPage, TaskQuery, page_size},
    tokens::Caller,
};
use crate::{
    description::JobDescription,
    history::{self, LogText, PipelineStatus, Report, Task},
};

type Shared = State<Arc<Source>>;
type Answer<T> = Result<Json<T>, Failure>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Mayflow",
        description = "Submit, follow and steer MapReduce jobs. Changes need the token, and off loopback so does reading."
    ),
    components(schemas(Failure, history::State))
)]
struct Document;

impl IntoResponses for Failure {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Failure"))).build();
        [(
            "default".to_owned(),
            ResponseBuilder::new().description("It failed").content("application/json", content).build().into(),
        )]
        .into()
    }
}

pub(super) fn routes() -> Router<Arc<Source>> {
    let version_1 = OpenApiRouter::new()
        .routes(routes!(cluster))
        .routes(routes!(trackers))
        .routes(routes!(jobs, submit))
        .routes(routes!(job))
        .routes(routes!(counters))
        .routes(routes!(tasks))
        .routes(routes!(task))
        .routes(routes!(report))
        .routes(routes!(logs))
        .routes(routes!(log))
        .routes(routes!(kill))
        .routes(routes!(set_priority))
        .routes(routes!(pipeline));
    let (router, mut document) =
        OpenApiRouter::with_openapi(Document::openapi()).nest("/api/v1", version_1).split_for_parts();
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    router.route("/api/v1/openapi.json", get(Json(document)))
}

/// One stream of one attempt.
#[derive(Serialize, ToSchema)]
struct LogEntry {
    #[schema(value_type = String)]
    attempt: AttemptId,
    /// `stdout` or `stderr`.
    stream: &'static str,
    bytes: u64,
}

/// The end of a log.
#[derive(Serialize, ToSchema)]
struct LogChunk {
    /// Where `text` starts, in all that the attempt wrote. Only the last mebibyte is kept.
    offset: usize,
    /// What to give as `offset` to get what comes next.
    next_offset: usize,
    text: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// How many to skip.
    offset: Option<usize>,
    /// The most to return: 50 by default, and at most 1,000.
    limit: Option<usize>,
}

impl Paging {
    fn of<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        items.into_iter().skip(self.offset.unwrap_or(0)).take(page_size(self.limit)).collect()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LogQuery {
    /// How many bytes to skip.
    offset: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PriorityChange {
    /// `VERY_HIGH`, `HIGH`, `NORMAL`, `LOW` or `VERY_LOW`.
    #[schema(value_type = String)]
    pub(super) priority: Priority,
}

/// The leader, the slots and the backlog. `leader` is empty if there is none.
#[utoipa::path(get, path = "/cluster", responses((status = 200, description = "Done", body = ClusterStatus), Failure))]
async fn cluster(source: Shared) -> Answer<ClusterStatus> {
    Ok(Json(source.cluster().await?))
}

/// The workers that the leader hears.
#[utoipa::path(get, path = "/trackers", params(Paging), responses((status = 200, description = "Done", body = Vec<TrackerStatus>), Failure))]
async fn trackers(source: Shared, Query(paging): Query<Paging>) -> Answer<Vec<TrackerStatus>> {
    Ok(Json(paging.of(source.cluster().await?.trackers)))
}

/// Jobs, the newest first.
#[utoipa::path(get, path = "/jobs", params(JobQuery), responses((status = 200, description = "Done", body = JobPage), Failure))]
async fn jobs(source: Shared, Query(query): Query<JobQuery>) -> Answer<JobPage> {
    Ok(Json(source.jobs(&query).await?))
}

/// Submits a job. Its idempotency key may also come in the header `Idempotency-Key`, and its trace's parent in `traceparent`.
#[utoipa::path(post, path = "/jobs", request_body = JobDescription, security(("token" = [])), responses((status = 201, description = "Submitted", body = JobStatus), Failure))]
async fn submit(
    source: Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Json(mut job): Json<JobDescription>,
) -> Result<(StatusCode, Json<JobStatus>), Failure> {
    let header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    job.idempotency_key = job.idempotency_key.or(header("idempotency-key"));
    // W3C's rule is to ignore one that is malformed.
    let trace = header("traceparent").filter(|trace| trace.parse::<TraceParent>().is_ok());
    let job = trace.iter().fold(job.into_job(None)?, |job, trace| job.traceparent(trace));
    let job = caller.name.iter().fold(job, |job, name| job.set(USER.name, name));
    // On a task of its own, so that a caller who hangs up does not leave the job half submitted.
    let submitted = tokio::spawn(async move { source.client.submit(job).await?.status().await }).await;
    Ok((StatusCode::CREATED, Json(submitted.map_err(|error| Error::other(error.to_string()))??)))
}

/// A job's status.
#[utoipa::path(get, path = "/jobs/{id}", params(("id" = String, Path)), responses((status = 200, description = "Done", body = JobStatus), Failure))]
async fn job(source: Shared, Path(id): Path<JobId>) -> Answer<JobStatus> {
    Ok(Json(source.status(id).await?))
}

/// A job's counters, by group and name.
#[utoipa::path(get, path = "/jobs/{id}/counters", params(("id" = String, Path)), responses((status = 200, description = "Done", body = Counters), Failure))]
async fn counters(source: Shared, Path(id): Path<JobId>) -> Answer<Counters> {
    Ok(Json(source.status(id).await?.counters))
}

/// A job's tasks, with their attempts.
#[utoipa::path(get, path = "/jobs/{id}/tasks", params(("id" = String, Path), TaskQuery), responses((status = 200, description = "Done", body = TaskPage), Failure))]
async fn tasks(source: Shared, Path(id): Path<JobId>, Query(query): Query<TaskQuery>) -> Answer<TaskPage> {
    Ok(Json(source.tasks(id, &query).await?.1))
}

/// One task.
#[utoipa::path(get, path = "/jobs/{id}/tasks/{task}", params(("id" = String, Path), ("task" = String, Path)), responses((status = 200, description = "Done", body = Task), Failure))]
async fn task(source: Shared, Path((id, task)): Path<(JobId, TaskId)>) -> Answer<Task> {
    Ok(Json(source.task(id, task).await?.1))
}

/// Where the time went, skew, failures by cause, and what to change.
#[utoipa::path(get, path = "/jobs/{id}/history", params(("id" = String, Path)), responses((status = 200, description = "Done", body = Report), Failure))]
async fn report(source: Shared, Path(id): Path<JobId>) -> Answer<Report> {
    let (status, history) = source.history(id).await?;
    Ok(Json(Report::new(&history, &status)))
}

/// The logs that a job's attempts have left.
#[utoipa::path(get, path = "/jobs/{id}/logs", params(("id" = String, Path), Paging), responses((status = 200, description = "Done", body = Vec<LogEntry>), Failure))]
async fn logs(source: Shared, Path(id): Path<JobId>, Query(paging): Query<Paging>) -> Answer<Vec<LogEntry>> {
    let logs = source.store().attempt_logs(source.status(id).await?.id).await?;
    Ok(Json(paging.of(logs.into_iter().map(|(attempt, stream, file)| LogEntry { attempt, stream, bytes: file.size }))))
}

/// What an attempt has written to `stdout` or `stderr`.
#[utoipa::path(get, path = "/jobs/{id}/logs/{attempt}/{stream}", params(("id" = String, Path), ("attempt" = String, Path), ("stream" = String, Path), LogQuery), responses((status = 200, description = "Done", body = LogChunk), Failure))]
async fn log(
    source: Shared,
    Path((id, attempt, stream)): Path<(JobId, AttemptId, String)>,
    Query(query): Query<LogQuery>,
) -> Answer<LogChunk> {
    if source.history(id).await?.1.attempt(attempt).is_none() || !LOG_STREAMS.contains(&&*stream) {
        return Err(Failure::new(
            StatusCode::NOT_FOUND,
            format!("{id} has no such log. The streams are stdout and stderr"),
        ));
    }
    let log = LogText::read(source.store(), attempt, &stream, query.offset.unwrap_or(0)).await?;
    Ok(Json(LogChunk {
        offset: log.offset,
        next_offset: log.end(),
        text: String::from_utf8_lossy(&log.content).into_owned(),
    }))
}

/// Asks for a job to be killed. One that is already committing still succeeds.
#[utoipa::path(post, path = "/jobs/{id}/kill", params(("id" = String, Path)), security(("token" = [])), responses((status = 200, description = "Done", body = JobStatus), Failure))]
async fn kill(source: Shared, Path(id): Path<JobId>) -> Answer<JobStatus> {
    source.client.job(id).await?.kill().await?;
    Ok(Json(source.status(id).await?))
}

/// Changes a job's place in the queue.
#[utoipa::path(post, path = "/jobs/{id}/priority", params(("id" = String, Path)), request_body = PriorityChange, security(("token" = [])), responses((status = 200, description = "Done", body = JobStatus), Failure))]
async fn set_priority(source: Shared, Path(id): Path<JobId>, Json(change): Json<PriorityChange>) -> Answer<JobStatus> {
    source.client.job(id).await?.set_priority(change.priority).await?;
    Ok(Json(source.status(id).await?))
}

/// A pipeline's steps.
#[utoipa::path(get, path = "/pipelines/{id}", params(("id" = String, Path)), responses((status = 200, description = "Done", body = PipelineStatus), Failure))]
async fn pipeline(source: Shared, Path(id): Path<String>) -> Answer<PipelineStatus> {
    Ok(Json(PipelineStatus::read(&source.client, &id).await?))
}
