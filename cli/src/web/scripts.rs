//! The jobs of one run of a Python script, taken together.

use std::collections::{BTreeMap, BTreeSet};

use mayflow::{JobState, JobStatus};
use mayflow_protocol::{Result, time::minute_stamp};

use super::source::{JobQuery, Source};
use crate::history::elapsed_ms;

/// A client's clock may have been set back since its script began.
const CLOCK_SLACK_MS: u64 = 60_000;

pub(super) struct Script {
    pub(super) id: String,
    /// The newest first. There is at least one.
    pub(super) jobs: Vec<JobStatus>,
    /// False if so many jobs have been submitted since it began that its first ones were not looked for.
    pub(super) is_whole: bool,
}

impl Script {
    /// Those of `ids` that have a job.
    pub(super) async fn find(source: &Source, ids: BTreeSet<&str>) -> Result<BTreeMap<String, Self>> {
        let mut found = BTreeMap::<String, Self>::new();
        let Some(since) = ids.iter().map(|id| first_minute(id)).min() else { return Ok(found) };
        let is_member = |job: &JobStatus| job.script.as_deref().is_some_and(|id| ids.contains(id));
        let page = source.search(&JobQuery::default(), since, is_member, |_| usize::MAX).await?;
        for job in page.jobs {
            let id = job.script.clone().unwrap_or_default();
            let is_whole = page.next.is_none_or(|last| mayflow_protocol::minute_of(last) < first_minute(&id));
            found.entry(id.clone()).or_insert(Self { id, jobs: Vec::new(), is_whole }).jobs.push(job);
        }
        Ok(found)
    }

    /// Its jobs are named such as `rank.py: persist`.
    pub(super) fn name(&self) -> &str {
        self.jobs.first().map_or("", |job| job.name.rsplit_once(": ").map_or(&job.name, |(script, _)| script))
    }

    /// That of a job which has not finished, or else of one that has not succeeded.
    pub(super) fn state(&self) -> JobState {
        let states = self.jobs.iter().map(|job| job.state);
        states.min_by_key(|state| (state.is_finished(), *state == JobState::Succeeded)).unwrap_or(JobState::Unknown)
    }

    pub(super) fn submitted_ms(&self) -> u64 {
        self.jobs.iter().map(|job| job.submitted_ms).min().unwrap_or(0)
    }

    /// From its first job's submission to its last one's end.
    pub(super) fn elapsed_ms(&self) -> u64 {
        self.jobs.iter().map(|job| job.submitted_ms + elapsed_ms(job)).max().unwrap_or(0) - self.submitted_ms()
    }

    pub(super) fn usd(&self) -> f64 {
        self.jobs.iter().map(|job| job.receipt.usd).sum()
    }
}

/// A script's ID starts with the second in which it submitted its first job.
fn first_minute(id: &str) -> u64 {
    let seconds = id.split('-').next().and_then(|seconds| seconds.parse::<u32>().ok()).unwrap_or(0);
    minute_stamp((u64::from(seconds) * 1000).saturating_sub(CLOCK_SLACK_MS))
}
