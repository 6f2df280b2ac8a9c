//! Lets a JobTracker that is a function start and stop its NATS server, which is a service of ECS.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use mayflow_coordinator::{NatsService, OnDemand};
use mayflow_io::aws::{Aws, ServiceState};
use mayflow_protocol::Result;
use tokio::sync::OnceCell;

#[derive(clap::Args)]
pub(super) struct NatsServiceArgs {
    /// The ARN of the ECS service that runs NATS, if that should run only while there are jobs
    #[arg(long, value_name = "ARN", env = "MAYFLOW_NATS_SERVICE", default_value = "")]
    nats_service: String,
    /// How long it stays after the last job, or `forever`
    #[arg(long, value_name = "TIME", env = "MAYFLOW_NATS_IDLE_TIME", default_value = "10min", value_parser = idle_time)]
    nats_idle_time: IdleTime,
    /// Most invocations do little else, and reading the certificates would take them longer than their call.
    #[arg(skip)]
    service: OnceCell<Arc<Service>>,
}

/// A name of its own keeps clap from taking the flag for an optional one.
type IdleTime = Option<Duration>;

fn idle_time(text: &str) -> Result<IdleTime, humantime::DurationError> {
    (text != "forever").then(|| humantime::parse_duration(text)).transpose()
}

impl NatsServiceArgs {
    pub(super) async fn on_demand(&self) -> Result<Option<OnDemand>> {
        if self.nats_service.is_empty() {
            return Ok(None);
        }
        let load = async || Aws::load().await.map(|aws| Arc::new(Service { aws, arn: self.nats_service.clone() }));
        let service = self.service.get_or_try_init(load).await?.clone();
        Ok(Some(OnDemand { service, idle_time: self.nats_idle_time }))
    }
}

struct Service {
    aws: Aws,
    arn: String,
}

#[async_trait]
impl NatsService for Service {
    async fn state(&self) -> Result<ServiceState> {
        self.aws.describe_service(&self.arn).await
    }

    async fn set_wanted(&self, is_wanted: bool) -> Result<()> {
        self.aws.set_service_wanted(&self.arn, is_wanted).await
    }
}
