//! What the pages and the API show, read from the store and kept where that is safe.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex},
};

use futures::future::try_join_all;
use mayflow::{JobClient, JobId, JobState, JobStatus};
use mayflow_client::access::store_of;
use mayflow_io::{
    Clock,
    store::{PARALLEL_REQUESTS, Store},
};
use mayflow_protocol::{
    Error, ErrorKind, Queue, Result, TaskId, TaskKind, cluster::ClusterStatus, lock, minute_of, summary,
};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use utoipa::{IntoParams, ToSchema};

use crate::history::{History, State, Task};

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 1000;
/// A search looks at this many jobs, and then offers to go on.
const MAX_SEARCHED: usize = 2000;
const FINISHED_KEPT: usize = 5000;
const HISTORIES_KEPT: usize = 4;

pub(super) struct Source {
    pub(super) client: JobClient,
    /// A finished job's status never changes.
    finished: Mutex<BTreeMap<JobId, JobStatus>>,
    /// The jobs that were looked at last, so that only the new end of a long log is read.
    histories: Mutex<VecDeque<(JobId, Arc<tokio::sync::Mutex<History>>)>>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct JobQuery {
    /// Words that are all in the job's ID, name, user, pool, output or state, in any case.
    pub(super) search: Option<String>,
    /// Only jobs in this state.
    pub(super) state: Option<JobState>,
    /// Only jobs that have finished, or only those that have not.
    pub(super) finished: Option<bool>,
    /// Only jobs submitted before this one: the `next` of the last page.
    #[param(value_type = Option<String>)]
    pub(super) before: Option<JobId>,
    /// The most to return: 50 by default, and at most 1,000.
    pub(super) limit: Option<usize>,
}

/// Jobs, the newest first.
#[derive(Serialize, ToSchema)]
pub(super) struct JobPage {
    pub(super) jobs: Vec<JobStatus>,
    /// If there may be more, what to give as `before`.
    #[schema(value_type = Option<String>)]
    pub(super) next: Option<JobId>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct TaskQuery {
    /// Only tasks of this kind: `setup`, `map`, `index`, `merge` or `reduce`.
    #[param(value_type = Option<String>)]
    pub(super) kind: Option<TaskKind>,
    /// Only tasks in this state.
    pub(super) state: Option<State>,
    /// How many to skip.
    pub(super) offset: Option<usize>,
    /// The most to return: 50 by default, and at most 1,000.
    pub(super) limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct TaskPage {
    pub(super) tasks: Vec<Task>,
    /// How many match, on all pages.
    pub(super) total: usize,
}

pub(super) fn page_size(limit: Option<usize>) -> usize {
    limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE)
}

impl Source {
    pub(super) fn new(client: JobClient) -> Self {
        Self { client, finished: Mutex::default(), histories: Mutex::default() }
    }

    pub(super) fn store(&self) -> &Store {
        store_of(&self.client)
    }

    /// With no leader, it has no workers, and the backlog is 1 if any job waits, so that a scaler starts some.
    pub(super) async fn cluster(&self) -> Result<ClusterStatus> {
        let cluster = self.store().cluster(Queue::Cluster).await?.unwrap_or_default();
        if cluster.is_fresh(Clock::system().now_ms()) {
            return Ok(cluster);
        }
        let backlog = u64::from(!self.store().list_live(Queue::Cluster).await?.is_empty());
        Ok(ClusterStatus {
            autoscales: cluster.autoscales,
            updated_ms: cluster.updated_ms,
            backlog,
            held_jobs: cluster.held_jobs,
            ..ClusterStatus::default()
        })
    }

    pub(super) async fn status(&self, id: JobId) -> Result<JobStatus> {
        if let Some(status) = lock(&self.finished).get(&id) {
            return Ok(status.clone());
        }
        let status = self.client.job(id).await?.status().await?;
        // A summary that cannot be read may yet be mended.
        if status.state.is_finished() && status.state != JobState::Unknown {
            let mut finished = lock(&self.finished);
            finished.insert(id, status.clone());
            if finished.len() > FINISHED_KEPT {
                finished.pop_first();
            }
        }
        Ok(status)
    }

    pub(super) async fn jobs(&self, query: &JobQuery) -> Result<JobPage> {
        self.search(query, 0, |_| true, |jobs| page_size(query.limit) - jobs.len()).await
    }

    /// The same, where all the jobs of a script count as one.
    pub(super) async fn runs(&self, query: &JobQuery) -> Result<JobPage> {
        let room = |jobs: &[JobStatus]| {
            let runs: BTreeSet<_> = jobs.iter().map(|job| job.script.as_ref().ok_or(job.id)).collect();
            page_size(query.limit) - runs.len()
        };
        self.search(query, 0, |_| true, room).await
    }

    /// Goes back as far as the minute `since`, while `room` says that more are wanted beside those that it has found.
    pub(super) async fn search(
        &self,
        query: &JobQuery,
        since: u64,
        is_wanted: impl Fn(&JobStatus) -> bool,
        room: impl Fn(&[JobStatus]) -> usize,
    ) -> Result<JobPage> {
        let store = self.store();
        let search = query.search.as_deref().unwrap_or_default().to_lowercase();
        let specs = store.layout.specs();
        let histories = store.layout.histories();
        let (kept, done) = tokio::try_join!(store.jobs_in(&specs), store.jobs_in(&histories))?;
        let wanted = query.finished.or(query.state.map(JobState::is_finished));
        let may_match = |id: &&JobId| {
            minute_of(**id) >= since
                && query.before.is_none_or(|before| **id < before)
                && wanted.is_none_or(|wanted| wanted == done.binary_search(id).is_ok())
        };
        let ids: Vec<_> =
            kept.iter().chain(&done).filter(may_match).copied().collect::<BTreeSet<_>>().into_iter().rev().collect();
        let matches = |job: &JobStatus| {
            let text = format!(
                "{} {} {} {} {} {}",
                job.id,
                job.name,
                job.user,
                job.pool,
                job.output,
                summary::state_name(job)
            )
            .to_lowercase();
            is_wanted(job)
                && query.state.is_none_or(|state| state == job.state)
                && search.split_whitespace().all(|word| text.contains(word))
        };
        let mut jobs = Vec::new();
        let mut searched = 0;
        while searched < ids.len().min(MAX_SEARCHED) && room(&jobs) > 0 {
            let batch = &ids[searched..ids.len().min(searched + PARALLEL_REQUESTS.min(room(&jobs)))];
            searched += batch.len();
            let statuses =
                try_join_all(batch.iter().copied().map(|id| async move { summary::listed(id, self.status(id).await) }))
                    .await?;
            jobs.extend(statuses.into_iter().flatten().filter(matches));
        }
        Ok(JobPage { jobs, next: ids[..searched].last().copied().filter(|_| searched < ids.len()) })
    }

    /// A job's status, and its history up to that moment.
    pub(super) async fn history(&self, id: JobId) -> Result<(JobStatus, OwnedMutexGuard<History>)> {
        let status = self.status(id).await?;
        let shared = {
            let mut histories = lock(&self.histories);
            let known = histories.iter().position(|(job, _)| *job == id).and_then(|at| histories.remove(at));
            let shared = known.map(|(_, shared)| shared).unwrap_or_default();
            histories.push_front((id, shared.clone()));
            histories.truncate(HISTORIES_KEPT);
            shared
        };
        let mut history = shared.lock_owned().await;
        history.catch_up(self.store(), &status).await?;
        Ok((status, history))
    }

    pub(super) async fn tasks(&self, id: JobId, query: &TaskQuery) -> Result<(JobStatus, TaskPage)> {
        let (status, history) = self.history(id).await?;
        let matches = |task: &TaskId| {
            query.kind.is_none_or(|kind| kind == task.kind)
                && query.state.is_none_or(|state| state == history.state_of(*task, &status))
        };
        let ids: Vec<_> = history.task_ids(&status).filter(matches).collect();
        let shown = ids.iter().skip(query.offset.unwrap_or(0)).take(page_size(query.limit));
        let page = TaskPage { tasks: shown.map(|task| history.task(*task, &status)).collect(), total: ids.len() };
        Ok((status, page))
    }

    pub(super) async fn task(&self, job: JobId, id: TaskId) -> Result<(JobStatus, Task)> {
        let (status, history) = self.history(job).await?;
        let task = history.task_ids(&status).find(|task| *task == id).map(|id| history.task(id, &status));
        Ok((status, task.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{job} has no {id}")))?))
    }
}
