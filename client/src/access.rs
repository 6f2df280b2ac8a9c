//! What Mayflow's own commands and servers use of a client. These are not methods, because its types are public API.

use mayflow_io::{Meter, bus::Bus, store::Store};
use mayflow_protocol::{Location, Result, status::JobStatus};

use crate::{ClientOptions, Job, JobClient, Registry, RunningJob, RunningPipeline};

/// A client's store.
pub fn store_of(client: &JobClient) -> &Store {
    client.store()
}

/// A client's bus, if it has one.
pub fn bus_of(client: &JobClient) -> Option<&Bus> {
    client.bus()
}

/// The job `job_type`, whose code this process has in `registry`.
pub fn job_in(registry: Registry, job_type: &str) -> Job {
    Job::named(job_type).found_in(registry)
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

    /// The S3 endpoint, if not AWS.
    pub fn s3_endpoint(&self) -> Option<String> {
        self.0.s3_endpoint.clone()
    }

    /// Starts to connect to NATS, if its URL is set.
    pub async fn connect_bus(&self) -> Result<Option<Bus>> {
        self.0.connect_bus().await
    }
}
