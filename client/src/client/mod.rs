//! Submitting jobs, and finding them again.

mod follower;
mod job_plan;
pub(crate) mod payload;
mod persisted;
pub(crate) mod pipeline;
mod rerun;
mod running;
mod running_pipeline;
mod submission;

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, future::BoxFuture};
pub use job_plan::JobPlan;
use mayflow_io::{
    bus::Bus,
    fs::{Storage, StorageOptions},
    store::{PARALLEL_REQUESTS, Store},
};
use mayflow_protocol::{JobId, Result, message::Message, spec::ProgramHash, status::JobStatus, summary};
pub use running::{AttemptLog, RunningJob};
pub use running_pipeline::RunningPipeline;
use submission::Submission;
use tokio::sync::OnceCell;

use crate::{ClientOptions, Job, Pipeline, embedded::Embedded};

/// How long a nudge waits for a connection to NATS that is still being made.
const CONNECT_PATIENCE: Duration = Duration::from_millis(200);

/// Submits and finds jobs. Clones share one connection.
///
/// The embedded cluster starts with the first job. When the last clone of the client and the last [`RunningJob`]
/// are dropped, it kills its unfinished jobs, and the drop waits while it cleans up.
#[derive(Clone)]
pub struct JobClient(Arc<Shared>);

struct Shared {
    options: ClientOptions,
    store: Store,
    cluster: Cluster,
    /// Set once the S3 endpoint has honoured conditional writes.
    conditions: OnceCell<()>,
}

enum Cluster {
    Embedded(OnceCell<Embedded>),
    Remote(Option<Bus>),
}

impl JobClient {
    /// A client for the cluster that the [environment](ClientOptions::from_env) names.
    pub async fn from_env() -> Result<Self> {
        Self::connect(ClientOptions::from_env()).await
    }

    /// A client with these options. It is no error if NATS is unreachable.
    pub async fn connect(options: ClientOptions) -> Result<Self> {
        let root = options.root()?;
        let cluster = match options.connect_bus().await? {
            Some(bus) => Cluster::Remote(Some(bus)),
            None if root.as_s3().is_some() => Cluster::Remote(None),
            None => Cluster::Embedded(OnceCell::new()),
        };
        // An embedded job does not outlive its process, so its state need not outlive a power cut.
        let durable = matches!(cluster, Cluster::Remote(_));
        let storage = Arc::new(Storage::new(StorageOptions {
            s3_endpoint: options.s3_endpoint.clone(),
            store: Some(root.clone()),
            durable,
            ..StorageOptions::default()
        })?);
        Ok(Self(Arc::new(Shared { options, store: Store::new(storage, root), cluster, conditions: OnceCell::new() })))
    }

    /// Whether jobs run in this process, and so end with it.
    pub fn is_embedded(&self) -> bool {
        matches!(self.0.cluster, Cluster::Embedded(_))
    }

    /// Plans a job and puts it in the queue. No JobTracker need be running: the job waits for one.
    pub async fn submit(&self, job: Job) -> Result<RunningJob> {
        let id = self.queue_job(job).await?;
        self.nudge().await;
        Ok(RunningJob::just_submitted(self.clone(), id))
    }

    /// A dry run: checks and plans a job, but runs none of its code and writes nothing.
    pub async fn plan(&self, job: Job) -> Result<JobPlan> {
        self.show_plan(job).await
    }

    /// Submits every step of a pipeline that an earlier submission has not finished or started.
    pub async fn submit_pipeline(&self, pipeline: Pipeline) -> Result<RunningPipeline> {
        self.queue_pipeline(pipeline).await
    }

    /// Attaches to the latest submission of a pipeline.
    pub async fn pipeline(&self, id: &str) -> Result<RunningPipeline> {
        RunningPipeline::attach(self, id).await
    }

    /// Attaches to a job, whoever submitted it.
    pub async fn job(&self, id: JobId) -> Result<RunningJob> {
        let job = RunningJob::new(self.clone(), id);
        job.poll().await?;
        Ok(job)
    }

    /// Every unfinished job and the `finished` latest others, oldest first. One whose summary cannot be read is
    /// listed as [`Unknown`](mayflow_protocol::status::JobState::Unknown).
    pub async fn jobs(&self, finished: usize) -> Result<Vec<JobStatus>> {
        let store = &self.0.store;
        let layout = &self.0.store.layout;
        let mut ids: BTreeSet<_> = store.jobs_in(&layout.specs()).await?.into_iter().collect();
        let done = store.jobs_in(&layout.histories()).await?;
        ids.retain(|id| done.binary_search(id).is_err());
        ids.extend(done.into_iter().rev().take(finished));
        let status = async |id| summary::listed(id, RunningJob::new(self.clone(), id).status().await);
        let statuses = futures::stream::iter(ids).map(status).buffered(PARALLEL_REQUESTS);
        statuses.try_filter_map(async |status| Ok(status)).try_collect().await
    }

    /// Stores an executable, so that applications can submit its jobs by [hash](crate::Program::Published).
    pub async fn publish(&self, program: impl AsRef<Path>) -> Result<ProgramHash> {
        payload::publish(self.store(), program.as_ref()).await
    }

    // The large futures are boxed, so that they are compiled here and not after each edit of an application.

    fn queue_job(&self, job: Job) -> BoxFuture<'_, Result<JobId>> {
        Box::pin(async { Submission::new(self, job).await?.submit(self).await })
    }

    fn show_plan(&self, job: Job) -> BoxFuture<'_, Result<JobPlan>> {
        Box::pin(async { Submission::new(self, job).await?.show(self).await })
    }

    fn queue_pipeline(&self, pipeline: Pipeline) -> BoxFuture<'_, Result<RunningPipeline>> {
        Box::pin(pipeline::submit(self, pipeline))
    }

    pub(crate) fn embedded_slots(&self) -> Option<u32> {
        self.is_embedded().then(|| self.0.options.slot_count())
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn embedded(&self) -> Option<&Embedded> {
        match &self.0.cluster {
            Cluster::Embedded(cluster) => cluster.get(),
            Cluster::Remote(_) => None,
        }
    }

    pub(crate) fn bus(&self) -> Option<&Bus> {
        match &self.0.cluster {
            Cluster::Embedded(cluster) => cluster.get().map(Embedded::bus),
            Cluster::Remote(bus) => bus.as_ref(),
        }
    }

    /// Tells the JobTracker to look at the store now rather than within a second.
    async fn nudge(&self) {
        let Some(bus) = self.bus() else { return };
        bus.await_connection(CONNECT_PATIENCE).await;
        bus.send(&Message::Nudge);
        bus.flush().await;
    }
}

impl std::fmt::Debug for JobClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("JobClient").field(&self.0.options).finish()
    }
}

/// Applications spawn these futures, so each must stay `Send`.
const _: fn(JobClient, RunningJob, Job, RunningPipeline) = |client, running, job, pipeline| {
    fn sendable(_: impl Send) {}
    sendable((client.plan(job.clone()), client.submit_pipeline(Pipeline::new("")), pipeline.wait(), pipeline.kill()));
    sendable((JobClient::from_env(), client.submit(job), client.job(running.id()), client.jobs(0), client.publish("")));
    sendable((running.status(), running.wait(), running.kill(), running.set_priority(Default::default())));
};
