//! What the `mayflow` binary needs beyond the public API. It may change in any release.

use mayflow_io::{bus::Bus, store::Store};
use mayflow_protocol::{Location, Result};

pub use crate::command::*;
use crate::{ClientOptions, Job, JobClient, Registry};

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

/// What a client's options come to, for a process that is no client.
pub struct Access<'a>(pub &'a ClientOptions);

impl Access<'_> {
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
