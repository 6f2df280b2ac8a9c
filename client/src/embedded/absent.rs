//! Stands in for the embedded cluster when its feature is off.

use mayflow_io::{bus::Bus, store::Store};
use mayflow_protocol::{Error, JobId, Location, Queue, Result};

use crate::{ClientOptions, Registry};

pub(crate) enum Embedded {}

impl Embedded {
    pub(crate) async fn start(_: Location, _: &ClientOptions) -> Result<Self> {
        Err(Error::invalid(
            "this program has no embedded cluster. Set MAYFLOW_STORE to a cluster's, or enable mayflow's `embedded` feature",
        ))
    }

    pub(crate) fn queue(&self) -> Result<Queue> {
        match *self {}
    }

    pub(crate) fn bus(&self) -> &Bus {
        match *self {}
    }

    pub(crate) async fn with_code(&self, _: u64, _: Registry, _: impl Future<Output = Result<JobId>>) -> Result<JobId> {
        match *self {}
    }
}

pub(crate) async fn end_if_orphaned(_: &Store, _: Queue) -> Result<bool> {
    Ok(false)
}
