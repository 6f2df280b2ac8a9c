//! A pipeline's page: its graph, and its steps.

use axum::extract::Path;
use maud::{Markup, html};
use mayflow::JobState;
use mayflow_protocol::abridge;

use super::{
    Page, Shared,
    parts::{badge, bar, diagnostic, job_link, layout, prose, section, table},
};
use crate::history::{PipelineStatus, StepStatus};

const NODE: (usize, usize) = (170, 48);
const GRID: (usize, usize) = (230, 66);

pub(super) async fn page(source: Shared, Path(id): Path<String>) -> Page {
    let pipeline = PipelineStatus::read(&source.client, &id).await?;
    let rows = pipeline.steps.iter().map(|step| {
        html! {
            td { (step.name) } td { (badge(&step.state)) } td { (step.after.join(", ")) } td { (job_link(step.status.id)) }
            td { (bar("Maps", step.status.maps)) } td { (bar("Reduces", step.status.reduces)) }
            td.wide { @if !has_error(step) { (prose(step.note.as_deref().unwrap_or_default())) } }
        }
    });
    let body = html! {
        nav.muted aria-label="Breadcrumb" { a href="/" { "Cluster" } " / " span.id { (id) } }
        h1 { (pipeline.name) }
        section #graph { div.scroll { (graph(&pipeline)) } }
        (section("steps", "Steps", table(&["Step", "State", "After", "Job", "Maps", "Reduces", "Note"], rows, "It has none.")))
        section #errors { @for step in pipeline.steps.iter().filter(|step| has_error(step)) {
            h2 { "Why " (step.name) " failed" }
            (diagnostic(step.note.as_deref().unwrap_or_default(), "failed"))
        } }
    };
    Ok(layout(&pipeline.name, pipeline.steps.iter().any(|step| !step.status.state.is_finished()), body))
}

/// Its note is then too long for a table.
fn has_error(step: &StepStatus) -> bool {
    step.state == JobState::Failed.to_string()
}

/// Each step stands one column to the right of the furthest that it reads.
fn graph(PipelineStatus { steps, .. }: &PipelineStatus) -> Markup {
    let parents = |at: usize| (0..at).filter(move |earlier| steps[at].after.contains(&steps[*earlier].name));
    let mut places: Vec<(usize, usize)> = Vec::new();
    for at in 0..steps.len() {
        let x = parents(at).map(|parent| places[parent].0 + GRID.0).max().unwrap_or(2);
        places.push((x, 2 + GRID.1 * places.iter().filter(|place| place.0 == x).count()));
    }
    let (width, height) =
        places.iter().fold((0, 0), |(width, height), (x, y)| (width.max(x + NODE.0 + 2), height.max(y + NODE.1 + 2)));
    html! {
        svg.graph width=(width) height=(height) role="img" aria-label="The steps as a graph. The table below lists them" {
            @for (at, (step, (x, y))) in steps.iter().zip(&places).enumerate() {
                @for (from_x, from_y) in parents(at).map(|parent| (places[parent].0 + NODE.0, places[parent].1 + NODE.1 / 2)) {
                    @let to_y = y + NODE.1 / 2;
                    path d=(format!("M{from_x} {from_y} C{} {from_y} {} {to_y} {x} {to_y} m-7 -5 l7 5 l-7 5", from_x + 30, x - 30)) {}
                }
                @let state = step.state.to_lowercase();
                a href={ "/jobs/" (step.status.id) } tabindex="-1" {
                    rect.(state) x=(x) y=(y) width=(NODE.0) height=(NODE.1) rx="8" {}
                    text.name x=(x + 12) y=(y + 20) { (abridge(&step.name, 18)) }
                    text x=(x + 12) y=(y + 37) { (state) }
                }
            }
        }
    }
}
