//! Running one attempt again, in the foreground and outside its job.

use std::sync::Arc;

use mayflow_protocol::{
    Error, Result,
    child::{Greeting, Replay},
    counters::Counters,
    fs::{Patience, Storage, StorageOptions},
};
use tokio::runtime::{Builder, Runtime};

use super::{JobContext, Registry};

/// Runs the attempt on this thread, and returns its counters.
pub(super) fn replay(registry: &Registry, Replay { greeting, launch, output }: Replay) -> Result<Counters> {
    let runtime = runtime()?;
    let (context, _entered) = (runtime.block_on(load(greeting))?, runtime.enter());
    context.attempt(registry, launch, &Arc::default(), Some(output)).map(|success| success.counters)
}

/// One thread serves the requests of a process that runs one attempt at a time.
pub(super) fn runtime() -> Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .map_err(|error| Error::io("start a runtime", &error))
}

pub(super) async fn load(
    Greeting { job, store, s3_endpoint, scratch, memory_mb }: Greeting,
) -> Result<Arc<JobContext>> {
    let storage = Arc::new(Storage::new(StorageOptions { s3_endpoint, patience: Patience::Long, durable: false })?);
    JobContext::load(storage, store, job, scratch, memory_mb).await
}
