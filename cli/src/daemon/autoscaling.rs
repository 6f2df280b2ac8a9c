//! Lets a JobTracker start Lambda functions.

use std::time::Duration;

use async_trait::async_trait;
use mayflow_coordinator::Functions;
use mayflow_io::{aws::Aws, store::Store};
use mayflow_protocol::{
    Error, Result,
    message::{Invocation, InvokeToken},
    python::Python,
};
use mayflow_scheduler::Autoscaling;

/// Of the functions that an account may run at once: the leader, its successor, and one that a submit has woken.
const KEPT_FOR_JOB_TRACKERS: u32 = 3;
/// Longer than a worker takes to start, and to give up on its secret, on NATS or on its tasks' role.
const TRIAL_TIME: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub(super) struct AutoscalingArgs {
    /// The name of a Lambda function to start as workers when tasks wait
    #[arg(long, value_name = "NAME", env = "MAYFLOW_WORKER_FUNCTION")]
    worker_function: Option<String>,
    /// The most of those to run at once. The account's own limit, less 3, also applies
    #[arg(long, value_name = "N", env = "MAYFLOW_MAX_WORKERS", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    max_workers: u32,
    /// That function's memory, from which its slots are foreseen
    #[arg(long, value_name = "MB", env = "MAYFLOW_WORKER_MEMORY_MB", default_value_t = 1769, value_parser = clap::value_parser!(u32).range(128..=1_000_000))]
    worker_memory_mb: u32,
    /// That function's Python, as 3.13/x86_64 or 3.13/arm64, which clients must know while none runs
    #[arg(long, value_name = "PYTHON", env = "MAYFLOW_WORKER_PYTHON")]
    worker_python: Option<Python>,
}

impl AutoscalingArgs {
    /// None if no function is named.
    pub(super) async fn bounds(&self) -> Result<Option<Autoscaling>> {
        if self.worker_function.is_none() {
            return Ok(None);
        }
        let max_workers = match Aws::load().await?.unreserved_concurrency().await {
            Ok(limit) => self.max_workers.min(limit.saturating_sub(KEPT_FOR_JOB_TRACKERS).max(1)),
            Err(error) => {
                tracing::warn!("cannot read the account's limit on functions, so workers may use all of it: {error}");
                self.max_workers
            }
        };
        if max_workers < self.max_workers {
            tracing::warn!(max_workers, "the account's limit on functions allows fewer workers than were asked for");
        }
        let slots_per_worker = mayflow_worker::slots_for(self.worker_memory_mb);
        Ok(Some(Autoscaling { max_workers, slots_per_worker }))
    }

    /// Tells clients of the worker function's Python.
    pub(super) async fn declare_python(&self, store: &Store) -> Result<()> {
        let Some(python) = &self.worker_python else { return Ok(()) };
        store.write(&store.layout.function_python(), python).await
    }

    /// `own_name` is the JobTracker's function, if it is one.
    pub(super) async fn functions(&self, own_name: Option<&str>) -> Result<Lambda> {
        Ok(Lambda {
            aws: Aws::load().await?,
            worker: self.worker_function.clone(),
            job_tracker: own_name.map(str::to_owned),
        })
    }
}

pub(super) struct Lambda {
    aws: Aws,
    worker: Option<String>,
    job_tracker: Option<String>,
}

fn named(function: &Option<String>) -> Result<&str> {
    function.as_deref().ok_or_else(|| Error::invalid("no function was named for that"))
}

#[async_trait]
impl Functions for Lambda {
    async fn start_worker(&self, token: InvokeToken) -> Result<()> {
        self.aws.invoke(named(&self.worker)?, Invocation { token, ..Invocation::default() }).await
    }

    async fn try_worker(&self) -> Result<()> {
        let trial = Invocation { is_trial: true, ..Invocation::default() };
        Aws::with_timeout(TRIAL_TIME).await?.invoke_and_wait(named(&self.worker)?, trial).await
    }

    async fn start_successor(&self, epoch: u64) -> Result<()> {
        self.aws.invoke(named(&self.job_tracker)?, Invocation { succeeds: Some(epoch), ..Invocation::default() }).await
    }
}
