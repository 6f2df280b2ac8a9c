//! `mayflow coordinator`.

use std::{sync::Arc, time::Duration};

use mayflow::{ClientOptions, JobClient};
use mayflow_command::stop_signal;
use mayflow_coordinator::{Config, JobTracker};
use mayflow_io::{Clock, webhook::Webhooks};
use mayflow_protocol::{Error, Queue, Result};
use mayflow_scheduler::Sharing;
use tokio_util::sync::CancellationToken;

use super::{autoscaling::AutoscalingArgs, connect_bus, open_store, seconds_from};
use crate::{
    telemetry::Telemetry,
    web::{self, ListenArgs},
};

#[derive(clap::Args)]
pub(crate) struct CoordinatorArgs {
    #[command(flatten)]
    listen: ListenArgs,
    #[command(flatten)]
    scheduling: SchedulingArgs,
}

/// What a JobTracker is told, as a process or as a function.
#[derive(clap::Args)]
pub(super) struct SchedulingArgs {
    /// How long a worker may be silent before its attempts run elsewhere
    #[arg(long, value_name = "TIME", env = "MAYFLOW_TRACKER_EXPIRY", default_value = "15s", value_parser = seconds_from::<2>)]
    tracker_expiry: Duration,
    /// How long a finished job's log, task logs and idempotency key are kept. Its summary stays
    #[arg(long, value_name = "TIME", env = "MAYFLOW_RETIRE_AFTER", default_value = "7days", value_parser = humantime::parse_duration)]
    retire_after: Duration,
    /// A pool's weight and, after a slash, the most slots that it may have. Other pools weigh 1 and have no cap
    #[arg(long = "pool", value_name = "NAME=WEIGHT[/SLOTS]", env = "MAYFLOW_POOLS", value_delimiter = ',')]
    pools: Vec<String>,
    /// How jobs of one priority share the slots: fairly, or first come, first served
    #[arg(long, env = "MAYFLOW_SCHEDULER", default_value = "fair", value_parser = ["fair", "fifo"])]
    scheduler: String,
    #[command(flatten)]
    pub(super) autoscaling: AutoscalingArgs,
}

impl SchedulingArgs {
    pub(super) async fn config(&self) -> Result<Config> {
        let mut config = Config::new(Queue::Cluster);
        config.retire_after = self.retire_after;
        config.webhooks = Webhooks::from_env()?;
        config.scheduler.tracker_expiry = self.tracker_expiry;
        // A template sets the variable even when it has no pools.
        let pools = self.pools.iter().filter(|text| !text.is_empty());
        let pools =
            pools.map(|text| text.parse().map_err(|error: Error| error.context(format_args!("the pool {text:?}"))));
        config.scheduler.sharing = Sharing { is_fair: self.scheduler == "fair", pools: pools.collect::<Result<_>>()? };
        config.scheduler.autoscaling = self.autoscaling.bounds().await?;
        Ok(config)
    }
}

impl CoordinatorArgs {
    pub(crate) async fn run(self, options: ClientOptions, telemetry: &Telemetry) -> Result<()> {
        let stop = stop_signal()?;
        let store = open_store(&options)?;
        let bus = connect_bus(&options).await?;
        let config = self.scheduling.config().await?;
        tracing::info!(store = %store.layout.root(), "starting");
        store.verify_conditions().await?;
        self.scheduling.autoscaling.declare_python(&store).await?;
        let server = self.listen.bind(web::COORDINATOR_PORT).await?;
        let autoscales = config.scheduler.autoscaling.is_some();
        let mut tracker = JobTracker::new(store, bus.clone(), Clock::system(), config);
        let never = CancellationToken::new();
        if autoscales {
            tracker = tracker.with_functions(Arc::new(self.scheduling.autoscaling.functions(None).await?));
        }
        // There is nothing to save: stopping is the same as crashing.
        tokio::select! {
            () = tracker.run(&never) => Ok(()),
            () = stop => Ok(()),
            result = server.serve(web::cluster_routes(JobClient::connect(options).await?), Some(bus), telemetry) => result,
        }
    }
}
