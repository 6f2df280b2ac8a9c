//! The page of one run of a script.

use std::collections::BTreeMap;

use axum::extract::Path;
use maud::html;
use mayflow_protocol::{Error, ErrorKind};

use super::{
    Page, Shared, lists,
    parts::{badge, dollars, facts, layout, section, text},
};
use crate::{
    format::{duration, time},
    web::scripts::Script,
};

pub(super) async fn page(source: Shared, Path(id): Path<String>) -> Page {
    let unknown = || Error::new(ErrorKind::NotFound, "none of the latest jobs is of that script");
    let mut script = Script::find(&source, [id.as_str()].into()).await?.remove(&id).ok_or_else(unknown)?;
    script.jobs.reverse();
    let body = html! {
        section #summary {
            nav.muted aria-label="Breadcrumb" { a href="/" { "Cluster" } " / " span.id { (id) } }
            h1 { (script.name()) " " (badge(script.state())) (lists::set_aside(&script.jobs)) }
            (facts([
                ("Jobs", text(script.jobs.len())),
                ("Time", text(duration(script.elapsed_ms()))),
                ("Cost", text(dollars(script.usd()))),
                ("Started", text(time(script.submitted_ms()))),
            ]))
            @if !script.is_whole { p.notice { "So many jobs have been submitted since it began that its first ones may be missing here." } }
        }
        (section("jobs", "Jobs, in order", lists::finished(&script.jobs, &BTreeMap::new(), "")))
    };
    // Nothing tells whether a script has ended, or is only between jobs.
    Ok(layout(script.name(), true, body))
}
