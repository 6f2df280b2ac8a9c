//! A replica of the JobTracker. Each of the other modules adds one of its duties.

use std::sync::Arc;

use async_trait::async_trait;
use mayflow_io::{Clock, bus::Bus, store::Store};
use mayflow_protocol::{Result, message::InvokeToken};
use tokio::sync::Semaphore;

use crate::Config;

/// Enough to keep the store busy. If a thousand jobs were read together, none could start until all had been.
const LOADS_AT_ONCE: usize = 64;

/// Starts functions. A call that succeeds may start one, several or none, at any later time.
#[async_trait]
pub trait Functions: Send + Sync {
    /// Starts a worker, which reports with `token`.
    async fn start_worker(&self, token: InvokeToken) -> Result<()>;

    /// Has a worker get ready and no more, and waits to hear whether it could.
    async fn try_worker(&self) -> Result<()>;

    /// Starts the JobTracker that takes over from `epoch`.
    async fn start_successor(&self, epoch: u64) -> Result<()>;
}

/// One replica. It spawns no task and keeps nothing that matters: dropping its future is a crash, and is safe.
pub struct JobTracker {
    pub(crate) store: Store,
    pub(crate) bus: Bus,
    pub(crate) clock: Clock,
    pub(crate) config: Config,
    pub(crate) functions: Option<Arc<dyn Functions>>,
    /// The highest epoch heard of. The next is higher still, even if the store was emptied under running workers.
    pub(crate) highest_epoch: u64,
    pub(crate) loads: Semaphore,
}

impl JobTracker {
    /// A replica that has yet to look for a leader.
    pub fn new(store: Store, bus: Bus, clock: Clock, config: Config) -> Self {
        Self { store, bus, clock, config, functions: None, highest_epoch: 0, loads: Semaphore::new(LOADS_AT_ONCE) }
    }

    /// Lets it start the functions that its configuration asks for.
    #[must_use]
    pub fn with_functions(self, functions: Arc<dyn Functions>) -> Self {
        Self { functions: Some(functions), ..self }
    }
}
