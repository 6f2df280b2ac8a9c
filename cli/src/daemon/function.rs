//! The JobTracker and the TaskTracker as Lambda functions. Only files outlive an invocation: the process is frozen between them.

use std::{
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use lambda_runtime::{Context, LambdaEvent, service_fn};
use mayflow::ClientOptions;
use mayflow_client::access::Endpoints;
use mayflow_coordinator::{Config, JobTracker, Wake};
use mayflow_io::{Clock, bus::Bus, process::new_tracker_id, pythons};
use mayflow_protocol::{Error, ErrorKind, Result, lock, message::Invocation, python::Python};
use mayflow_worker::{ChildOptions, ChildRunner, Lifetime, Scratch, TaskTracker, slots_for};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::{connect_bus, coordinator::SchedulingArgs, nats_service::NatsServiceArgs, open_store, worker::ChildArgs};
use crate::telemetry::Telemetry;

/// The end of each invocation is kept for flushing.
const FLUSH_TIME: Duration = Duration::from_secs(1);
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const MIN_FREE_BYTES: u64 = 32 << 20;

/// An instance serves many invocations.
static PYTHONS: LazyLock<Vec<Python>> = LazyLock::new(pythons::all);

#[derive(clap::Args)]
pub(crate) struct FunctionArgs {
    /// Which function this is
    #[arg(long, env = "MAYFLOW_ROLE")]
    role: Role,
    #[command(flatten)]
    children: ChildArgs,
    #[command(flatten)]
    scheduling: SchedulingArgs,
    #[command(flatten)]
    nats: NatsServiceArgs,
    #[arg(skip)]
    is_ready: OnceCell<()>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    Jobtracker,
    Worker,
}

impl FunctionArgs {
    pub(crate) async fn run(self, options: ClientOptions, telemetry: &Telemetry) -> Result<()> {
        #[cfg(target_os = "linux")]
        hide_from_tasks();
        let handle = async |LambdaEvent { payload, context }: LambdaEvent<Invocation>| {
            let result = match self.role {
                Role::Jobtracker => self.schedule(&options, payload, &context).await,
                Role::Worker => self.work(&options, payload, &context).await,
            };
            tokio::task::block_in_place(|| telemetry.flush());
            result.map_err(|error| error.to_string()).inspect_err(|error| tracing::error!("{error}"))
        };
        Ok(lambda_runtime::run(service_fn(handle)).await?)
    }

    async fn schedule(&self, options: &ClientOptions, invocation: Invocation, context: &Context) -> Result<()> {
        let name = context.env_config.function_name.clone();
        let wake =
            Wake { store: open_store(options)?, clock: Clock::system(), name, nats: self.nats.on_demand().await? };
        let result = self.lead(&wake, options, invocation, context).await;
        // Nobody waits for the answer, so this is how a job's client learns of it.
        if let Err(error) = &result
            && let Err(untold) = wake.declare(Some(error)).await
        {
            tracing::warn!("cannot tell clients why it failed: {untold}");
        }
        result
    }

    async fn lead(
        &self,
        wake: &Wake,
        options: &ClientOptions,
        invocation: Invocation,
        context: &Context,
    ) -> Result<()> {
        self.is_ready.get_or_try_init(|| self.get_ready(wake, options)).await?;
        if invocation.is_trial {
            return self.scheduling.config().await.map(drop);
        }
        let Some(bus) = wake.run(connect_bus(options), time_left(context)).await? else { return Ok(()) };
        let functions = Arc::new(self.scheduling.autoscaling.functions(Some(&wake.name)).await?);
        let config = Config { host: wake.name.clone(), ..self.scheduling.config().await? };
        let mut tracker =
            JobTracker::new(wake.store.clone(), bus.clone(), Clock::system(), config).with_functions(functions);
        let result = tracker.run_function(invocation.succeeds, time_left(context)).await;
        bus.flush().await;
        result
    }

    /// What an instance of the JobTracker does once.
    async fn get_ready(&self, wake: &Wake, options: &ClientOptions) -> Result<()> {
        if Endpoints(options).s3_endpoint().is_some() {
            wake.store.verify_conditions().await?;
        }
        self.scheduling.autoscaling.declare_python(&wake.store).await?;
        // Another instance may be telling clients what it waits for.
        if wake.store.job_tracker_function().await?.is_none() {
            wake.declare(None).await?;
        }
        Ok(())
    }

    async fn work(&self, options: &ClientOptions, invocation: Invocation, context: &Context) -> Result<()> {
        let bus = connect(options).await?;
        let memory_mb = context.env_config.memory.unsigned_abs();
        let slots = slots_for(memory_mb);
        let slot_mb = memory_mb / slots;
        let children = ChildOptions {
            min_free_bytes: MIN_FREE_BYTES,
            memory_mb: Some(slot_mb),
            ..self.children.options(options, slots).await?
        };
        if invocation.is_trial {
            return open_store(options).and(scratch()).map(drop);
        }
        let lifetime = Some(Lifetime::new(invocation.token, time_left(context)));
        let runner = ChildRunner::new(open_store(options)?, scratch()?, children);
        let config = mayflow_worker::Config {
            slot_mb,
            lifetime,
            pythons: PYTHONS.clone(),
            ..mayflow_worker::Config::new(new_tracker_id(), slots)
        };
        tracing::info!(tracker = %config.id, slots, "taking tasks");
        let result = TaskTracker::new(bus.clone(), Arc::new(runner), config).run(&CancellationToken::new()).await;
        bus.flush().await;
        result
    }
}

/// An instance keeps its folder, so that a warm invocation finds the packages of earlier ones.
fn scratch() -> Result<Arc<Scratch>> {
    static KEPT: Mutex<Option<Arc<Scratch>>> = Mutex::new(None);
    match &mut *lock(&KEPT) {
        // A task may have emptied /tmp.
        Some(scratch) if scratch.path().exists() => Ok(scratch.clone()),
        kept => Ok(kept.insert(Scratch::create(&std::env::temp_dir())?.into()).clone()),
    }
}

fn time_left(context: &Context) -> Duration {
    context.deadline().duration_since(std::time::SystemTime::now()).unwrap_or_default().saturating_sub(FLUSH_TIME)
}

/// Tasks run as the same user, and can otherwise read this process's keys from /proc. Lambda itself refuses the call.
#[cfg(target_os = "linux")]
fn hide_from_tasks() {
    if let Err(error) = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable) {
        tracing::debug!(%error, "tasks can read this process's environment");
    }
}

/// A worker is billed while it waits, so it gives up on a NATS that does not answer.
async fn connect(options: &ClientOptions) -> Result<Bus> {
    let bus = connect_bus(options).await?;
    if bus.await_connection(CONNECT_PATIENCE).await {
        return Ok(bus);
    }
    let fault = bus.fault().unwrap_or_else(|| "no answer".to_owned());
    Err(Error::new(
        ErrorKind::Unavailable,
        format!("cannot reach NATS ({fault}). Check its URL, its secret and the function's network"),
    ))
}
