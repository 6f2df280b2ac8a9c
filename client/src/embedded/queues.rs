//! Embedded clusters share a store by each locking a queue of its own. A lock ends with its process,
//! so a queue that has jobs and no lock belongs to a cluster that died.

use std::{
    fs::{File, TryLockError},
    sync::Arc,
};

use mayflow_io::{
    bus::{Bus, InProcess},
    store::Store,
};
use mayflow_protocol::{Error, Queue, Result};
use tokio_util::sync::CancellationToken;

/// The most embedded clusters that can use one store at once.
const MAX_QUEUES: u32 = 4096;

pub(super) struct QueueLock {
    pub(super) queue: Queue,
    _folder: File,
}

impl QueueLock {
    /// Ends the jobs of every dead cluster, and takes a queue that nobody has.
    pub(super) async fn take_free(store: &Store) -> Result<Self> {
        for (number, _) in store.folders_in(&store.layout.embedded_queues()).await? {
            end_if_orphaned(store, Queue::Embedded(number)).await?;
        }
        for number in 0..MAX_QUEUES {
            if let Some(lock) = Self::try_take(store, Queue::Embedded(number))? {
                lock.end_jobs(store).await?;
                return Ok(lock);
            }
        }
        Err(Error::other(format!(
            "{MAX_QUEUES} embedded clusters are using {}. Wait for some to end",
            store.layout.root()
        )))
    }

    fn try_take(store: &Store, queue: Queue) -> Result<Option<Self>> {
        let folder = store.layout.queue(queue);
        let failed = |error| Error::io(format_args!("use {folder} for state (MAYFLOW_STORE sets where)"), &error);
        let file =
            std::fs::create_dir_all(folder.as_str()).and_then(|()| File::open(folder.as_str())).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { queue, _folder: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    /// Kills the queue's jobs, whose code died with its process. One that was committing is rolled forward.
    async fn end_jobs(&self, store: &Store) -> Result<()> {
        if store.list_live(self.queue).await?.is_empty() {
            return Ok(());
        }
        super::kill_all(store, self.queue).await?;
        let bus = Bus::new(Arc::new(InProcess::default()), store.layout.root());
        let now = CancellationToken::new();
        now.cancel();
        super::schedule(store, bus, self.queue, &now).await
    }
}

/// Ends the jobs of `queue` if it is a dead embedded cluster's. Returns whether it is.
pub(crate) async fn end_if_orphaned(store: &Store, queue: Queue) -> Result<bool> {
    if queue == Queue::Cluster || store.list_live(queue).await?.is_empty() {
        return Ok(false);
    }
    match QueueLock::try_take(store, queue)? {
        Some(lock) => lock.end_jobs(store).await.map(|()| true),
        None => Ok(false),
    }
}
