//! Lets a JobTracker start Lambda functions.

use async_trait::async_trait;
use mayflow_coordinator::{Autoscaling, Functions};
use mayflow_protocol::{
    Error, Result,
    aws::Aws,
    message::{Invocation, InvokeToken},
};

#[derive(clap::Args)]
pub(super) struct AutoscalingArgs {
    /// The name of a Lambda function to start as workers when tasks wait
    #[arg(long, value_name = "NAME", env = "MAYFLOW_WORKER_FUNCTION")]
    worker_function: Option<String>,
    /// The most of those to run at once
    #[arg(long, value_name = "N", env = "MAYFLOW_MAX_WORKERS", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    max_workers: u32,
    /// That function's memory, from which its slots are foreseen
    #[arg(long, value_name = "MB", env = "MAYFLOW_WORKER_MEMORY_MB", default_value_t = 1769, value_parser = clap::value_parser!(u32).range(128..=1_000_000))]
    worker_memory_mb: u32,
}

impl AutoscalingArgs {
    pub(super) fn bounds(&self) -> Option<Autoscaling> {
        let slots_per_worker = mayflow_worker::slots_for(self.worker_memory_mb);
        self.worker_function.as_ref().map(|_| Autoscaling { max_workers: self.max_workers, slots_per_worker })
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

impl Lambda {
    async fn invoke(&self, function: Option<&str>, invocation: Invocation) -> Result<()> {
        self.aws.invoke(function.ok_or_else(|| Error::invalid("no function was named for that"))?, invocation).await
    }
}

#[async_trait]
impl Functions for Lambda {
    async fn start_worker(&self, token: InvokeToken) -> Result<()> {
        self.invoke(self.worker.as_deref(), Invocation { token, succeeds: None }).await
    }

    async fn start_successor(&self, epoch: u64) -> Result<()> {
        self.invoke(self.job_tracker.as_deref(), Invocation { succeeds: Some(epoch), ..Invocation::default() }).await
    }
}
