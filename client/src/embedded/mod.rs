//! The embedded cluster: the real JobTracker and TaskTracker in this process, on a folder and the in-process bus.

mod queues;
mod task_thread;
mod threads;

use std::{
    sync::{Arc, OnceLock},
    thread::JoinHandle,
    time::Duration,
};

use mayflow_coordinator::{Config, JobTracker, TermEnd};
use mayflow_io::{
    Clock,
    bus::{Bus, InProcess},
    fs::{Patience, Storage, StorageOptions},
    process::{allow_more_descriptors, new_tracker_id, runtime},
    store::Store,
    webhook::Webhooks,
};
use mayflow_protocol::{Error, JobId, Location, Queue, Result, live::Request};
use mayflow_worker::TaskTracker;
use queues::QueueLock;
pub(crate) use queues::end_if_orphaned;
use threads::ThreadRunner;
use tokio_util::sync::CancellationToken;

use crate::{ClientOptions, Registry};

/// How long a cluster that is shutting down may take to clean up. The next one does what is left.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(60);
/// Threads for S3's signing and TLS; tasks have their own.
const MAX_IO_THREADS: u32 = 8;

/// A running cluster. It has its own runtime, so it works under any caller's, or none.
pub(crate) struct Embedded {
    queue: Queue,
    bus: Bus,
    runner: Arc<ThreadRunner>,
    shutdown: CancellationToken,
    /// Why the cluster stopped by itself.
    failure: Arc<OnceLock<Error>>,
    thread: Option<JoinHandle<()>>,
}

impl Embedded {
    pub(crate) async fn start(root: Location, options: &ClientOptions) -> Result<Self> {
        // Its thread would find this mistake too, but only once the job is submitted.
        Webhooks::from_env()?;
        allow_more_descriptors();
        let storage = StorageOptions {
            s3_endpoint: options.s3_endpoint.clone(),
            patience: Patience::Long,
            ..StorageOptions::default()
        };
        let storage = Arc::new(Storage::new(storage)?);
        let store = Store::new(storage, root);
        let lock = QueueLock::take_free(&store).await?;
        let queue = lock.queue;
        let slots = options.slot_count();
        let bus = Bus::new(Arc::new(InProcess::default()), store.layout.root());
        let runner = Arc::new(ThreadRunner::new(store.clone(), options)?);
        let config = mayflow_worker::Config::new(new_tracker_id(), slots);
        let shutdown = CancellationToken::new();
        let failure = Arc::new(OnceLock::new());

        let cluster = (bus.clone(), runner.clone(), shutdown.clone(), failure.clone());
        let run = move || {
            let (bus, runner, shutdown, failure) = cluster;
            let served = runtime(slots.min(MAX_IO_THREADS) as usize).and_then(|runtime| {
                let served = runtime.block_on(async {
                    let never = CancellationToken::new();
                    tokio::select! {
                        result = TaskTracker::new(bus.clone(), runner, config).run(&never) => result,
                        result = schedule(&store, bus, queue, &shutdown) => result,
                    }
                });
                // A task that is stuck in the job's code must not hold up the exit.
                runtime.shutdown_background();
                served
            });
            drop(lock);
            if let Err(error) = served {
                failure.get_or_init(|| error.context("the embedded cluster stopped"));
            }
        };
        let thread = std::thread::Builder::new().name("mayflow-cluster".into()).spawn(run);
        Ok(Self {
            queue,
            bus,
            runner,
            shutdown,
            failure,
            thread: Some(thread.map_err(|error| Error::io("start threads", &error))?),
        })
    }

    /// The queue that it schedules, unless it has stopped.
    pub(crate) fn queue(&self) -> Result<Queue> {
        self.failure.get().cloned().map_or(Ok(self.queue), Err)
    }

    pub(crate) fn bus(&self) -> &Bus {
        &self.bus
    }

    /// Makes `code` available to the tasks of the job with this write ID, and submits that job.
    pub(crate) async fn with_code(
        &self,
        write_id: u64,
        code: Registry,
        submit: impl Future<Output = Result<JobId>>,
    ) -> Result<JobId> {
        self.runner.register(write_id, code);
        submit.await.inspect_err(|_| self.runner.unregister(write_id))
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.shutdown.cancel();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the embedded cluster panicked");
        }
    }
}

/// Schedules `queue` until `shutdown`, then kills what is left in it and cleans up.
async fn schedule(store: &Store, bus: Bus, queue: Queue, shutdown: &CancellationToken) -> Result<()> {
    let config = Config { webhooks: Webhooks::from_env()?, ..Config::new(queue) };
    let mut tracker = JobTracker::new(store.clone(), bus, Clock::system(), config);
    let drain = CancellationToken::new();
    let terms = async {
        // A term also ends when the process is paused, as by a debugger.
        while let TermEnd::LeadLost { .. } = tracker.run_term(&drain).await? {}
        Ok(())
    };
    let stop = async {
        shutdown.cancelled().await;
        kill_all(store, queue).await?;
        drain.cancel();
        tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
        Err(Error::other("cleaning up took too long"))
    };
    tokio::select! {
        result = terms => result,
        result = stop => result,
    }
}

async fn kill_all(store: &Store, queue: Queue) -> Result<()> {
    for (job, listed) in store.list_live(queue).await? {
        if !store.is_finished(job).await? {
            store.note_unreported(job).await?;
            store.request(listed.ticket, Request::Kill).await?;
        }
    }
    Ok(())
}
