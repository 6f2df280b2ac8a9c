//! The pages of a job's tasks, of one task, and of one attempt.

use axum::extract::{Path, Query};
use maud::{Markup, html};
use mayflow::{AttemptId, JobId};
use mayflow_io::{fs::if_found, store::Store};
use mayflow_protocol::{
    Error, ErrorKind, Result, TaskId, TaskKind,
    plan::{MapInput, Portion, Split},
};

use super::{
    Page, Shared,
    parts::{activities, attempts, badge, breadcrumb, diagnostic, facts, layout, section, table, text},
};
use crate::{
    format::{duration, number, size, time},
    history::{LogText, State, Task, store_flag},
    web::source::{TaskQuery, page_size},
};

const RANGES_SHOWN: usize = 100;

pub(super) async fn list(source: Shared, Path(id): Path<JobId>, Query(query): Query<TaskQuery>) -> Page {
    let (status, page) = source.tasks(id, &query).await?;
    let kind = query.kind.map(TaskKind::name);
    let state = query.state.map(State::name);
    let link = |kind: Option<&str>, state: Option<&str>, offset: usize| {
        let filters = [("kind", kind.map(str::to_owned)), ("state", state.map(str::to_uppercase))]
            .map(|(name, value)| value.map(|value| format!("&{name}={value}")).unwrap_or_default());
        format!("?offset={offset}{}", filters.concat())
    };
    let offset = query.offset.unwrap_or(0).min(page.total);
    let limit = page_size(query.limit);
    let body = html! {
        (breadcrumb(&status))
        h1 { "Tasks" }
        nav.filters aria-label="Filters" {
            @for choice in [None, Some("map"), Some("reduce")] {
                a href=(link(choice, state, 0)) aria-current=[(choice == kind).then_some("true")] { (choice.unwrap_or("any kind")) }
            }
            @for choice in [None, Some("pending"), Some("running"), Some("succeeded"), Some("failed"), Some("killed")] {
                a href=(link(kind, choice, 0)) aria-current=[(choice == state).then_some("true")] { (choice.unwrap_or("any state")) }
            }
        }
        section #tasks {
            (table(&["State", "Task", "Attempts", "Time", "Records read", "Worker"], page.tasks.iter().map(row), "None matches."))
            nav.filters aria-label="Pages" {
                @if offset > 0 { a rel="prev" href=(link(kind, state, offset.saturating_sub(limit))) { "Previous" } }
                @if !page.tasks.is_empty() { span.muted { (number(offset as u64 + 1)) " to " (number((offset + page.tasks.len()) as u64)) " of " (number(page.total as u64)) } }
                @if offset + limit < page.total { a rel="next" href=(link(kind, state, offset + limit)) { "Next" } }
            }
        }
    };
    Ok(layout("Tasks", !status.state.is_finished(), body))
}

fn row(task: &Task) -> Markup {
    html! {
        td { (badge(task.state.name())) }
        td { a.id href={ "/tasks/" (task.id) } { (task.id) } }
        td { (task.attempts.len()) }
        @match task.attempts.iter().find(|attempt| attempt.state == task.state).or(task.attempts.last()) {
            Some(attempt) => { td { (duration(attempt.duration_ms)) } td { (attempt.input()) } td.wide.id { (attempt.tracker) } }
            None => td colspan="3" {}
        }
    }
}

pub(super) async fn page(source: Shared, Path(id): Path<TaskId>) -> Page {
    let (status, task) = source.task(id.job, id).await?;
    let portion = task.attempts.first().map_or(Portion::whole(id.index), |attempt| attempt.launch.portion());
    let body = html! {
        (breadcrumb(&status))
        section #summary { h1 { span.id { (id) } " " (badge(task.state.name())) } }
        (section("attempts", "Attempts", attempts(&task.attempts)))
        (input(&source, id, portion).await?)
    };
    Ok(layout(&id.to_string(), !status.state.is_finished(), body))
}

pub(super) async fn attempt(source: Shared, Path(id): Path<AttemptId>) -> Page {
    let (status, task) = source.task(id.job(), id.task).await?;
    let unknown = || Error::new(ErrorKind::NotFound, format!("{id} is not on record. It may not have reported yet"));
    let attempt = task.attempts.iter().find(|attempt| attempt.id == id).ok_or_else(unknown)?;
    let store = source.store();
    let (errors, output) =
        tokio::try_join!(LogText::read(store, id, "stderr", 0), LogText::read(store, id, "stdout", 0))?;
    let body = html! {
        (breadcrumb(&status))
        section #summary {
            h1 { span.id { (id) } " " (badge(attempt.state.name())) }
            (facts([("Worker", text(&attempt.tracker)), ("Started", text(time(attempt.start_ms))), ("Time", text(duration(attempt.duration_ms)))]))
            p.muted {
                a href={ "/tasks/" (id.task) } { "All attempts of this task" }
                @if attempt.state != State::Running { br; "Activities: " (activities(attempt)) br; "To run it on your machine: " code { "mayflow job replay " (id) " " (store_flag(store)) } }
            }
            @if let Some(text) = &attempt.diagnostic { (diagnostic(text, attempt.state.name())) }
        }
        (section("stderr", "Standard error", log(&errors)))
        (section("stdout", "Standard output", log(&output)))
        (input(&source, id.task, attempt.launch.portion()).await?)
    };
    Ok(layout(&id.to_string(), attempt.state == State::Running, body))
}

fn log(log: &LogText) -> Markup {
    html! {
        @if log.offset > 0 { p.muted { "The first " (number(log.offset as u64)) " bytes were dropped." } }
        @if log.content.is_empty() { p.muted { "Nothing." } } @else { pre.log tabindex="0" { (String::from_utf8_lossy(&log.content)) } }
    }
}

/// What a map reads.
async fn input(source: &Shared, task: TaskId, portion: Portion) -> Result<Markup> {
    if task.kind != TaskKind::Map {
        return Ok(html! {});
    }
    let planned = source.history(task.job).await?.1.plan(task.stage).map(|plan| plan.input_of(portion.split));
    let split = match planned {
        Some(MapInput::Parent(..)) => {
            return Ok(section("split", "Split", html! { p { "What an earlier stage has left." } }));
        }
        Some(MapInput::Split(index)) => if_found(read_split(source.store(), task, index).await)?.flatten(),
        None => None,
    };
    let split = split.unwrap_or_default();
    let rows = split.iter().take(RANGES_SHOWN).map(|range| {
        html! { td.wide.id { (range.location) } td { (number(range.start)) } td { (number(range.end)) } td { (size(range.size)) } }
    });
    let body = html! {
        @if portion.first > 0 { p { "From record " (number(portion.first)) " on, which an earlier map handed back." } }
        (table(&["File", "From byte", "To byte", "File size"], rows, "It is not on record."))
        @if split.len() > RANGES_SHOWN { p.muted { "And " (split.len() - RANGES_SHOWN) " more files." } }
    };
    Ok(section("split", "Split", body))
}

async fn read_split(store: &Store, TaskId { job, stage, .. }: TaskId, index: u32) -> Result<Option<Split>> {
    let plan = store.plan(job, store.spec(job).await?.stage(stage)).await?;
    let Some((page, place)) = plan.place_of(index) else { return Ok(None) };
    Ok(store
        .read::<mayflow_protocol::plan::Page>(&store.layout.splits(job, &plan, page))
        .await?
        .0
        .into_iter()
        .nth(place))
}
