//! What Mayflow's own commands and servers use of a client. These are not methods, because its types are public API.

use futures::future::BoxFuture;
use mayflow_io::{Meter, bus::Bus, store::Store};
use mayflow_protocol::{JobId, Location, Result, status::JobStatus};

use crate::{
    ClientOptions, Job, JobClient, Pipeline, Registry, RunningJob, RunningPipeline,
    client::{payload, pipeline},
};
pub use crate::{client::pipeline::StepPlan, job::Chain};

/// A client's store.
pub fn store_of(client: &JobClient) -> &Store {
    client.store()
}

/// A client's bus, if it has one.
pub fn bus_of(client: &JobClient) -> Option<&Bus> {
    client.bus()
}

/// How many slots a client's embedded cluster has, if it has one.
pub fn embedded_slots(client: &JobClient) -> Option<u32> {
    client.embedded_slots()
}

/// The jobs that a client's embedded cluster has yet to finish with.
pub async fn embedded_jobs(client: &JobClient) -> Result<Vec<JobId>> {
    let Some(cluster) = client.embedded() else { return Ok(Vec::new()) };
    Ok(client.store().list_live(cluster.queue()?).await?.into_keys().collect())
}

/// The job `job_type`, whose code this process has in `registry`.
pub fn job_in(registry: Registry, job_type: &str) -> Job {
    Job::named(job_type).found_in(registry)
}

/// Adds the job type of the Python package.
#[cfg(feature = "python")]
pub fn with_python(mut registry: Registry) -> Registry {
    registry.0.add_python();
    registry
}

/// Makes `job` that of a chain of Python's operators.
pub fn with_chain(job: Job, chain: Chain) -> Job {
    Job { chain: Some(Box::new(chain)), ..job }
}

/// A dry run of a pipeline.
pub fn plan_pipeline(client: &JobClient, pipeline: Pipeline) -> BoxFuture<'_, Result<Vec<StepPlan>>> {
    Box::pin(pipeline::show(client, pipeline))
}

/// Stores an input that the client has made, for as long as today's programs stay.
pub async fn cache_file(client: &JobClient, content: Vec<u8>) -> Result<Location> {
    payload::cache(client.store(), content.into()).await
}

/// The fields of the job's type, by name.
pub fn parameters_of(job: &Job) -> &serde_json::Map<String, serde_json::Value> {
    &job.parameters
}

/// Shows each status until the job ends. The last one's receipt has the requests that watching took.
pub async fn watch(job: &RunningJob, show: impl FnMut(&JobStatus)) -> Result<JobStatus> {
    let polls = Meter::default();
    let mut status = polls.measure(job.watch(show)).await?;
    job.bill(&mut status, polls.usage());
    Ok(status)
}

/// Whether an earlier submission of the pipeline ran `step`.
pub fn is_kept(pipeline: &RunningPipeline, step: &str) -> bool {
    pipeline.is_kept(step)
}

/// What a client's options come to, for a process that is no client.
pub struct Endpoints<'a>(pub &'a ClientOptions);

impl Endpoints<'_> {
    /// The store's root.
    pub fn root(&self) -> Result<Location> {
        self.0.root()
    }

    /// The store's root as it was given, if it was. No folder is made.
    pub fn named_store(&self) -> Result<Option<Location>> {
        self.0.named_store()
    }

    /// The S3 endpoint, if not AWS.
    pub fn s3_endpoint(&self) -> Option<String> {
        self.0.s3_endpoint.clone()
    }

    /// Starts to connect to NATS, if its URL is set.
    pub async fn connect_bus(&self) -> Result<Option<Bus>> {
        self.0.connect_bus().await
    }
}
