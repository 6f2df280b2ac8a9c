//! `mayflow coordinator` and `mayflow worker`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use axum::{Router, http::StatusCode, routing::get};
use mayflow::{ClientOptions, command::stop_signal};
use mayflow_coordinator::JobTracker;
use mayflow_protocol::{
    Error, Result, TrackerId,
    bus::{Bus, Nats},
    clock::Clock,
    fs::{Storage, StorageOptions},
    store::{Queue, Store},
};
use mayflow_worker::{ChildOptions, ChildRunner, Scratch, TaskTracker};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

const COORDINATOR_PORT: u16 = 50030;
const WORKER_PORT: u16 = 50060;

#[derive(clap::Args)]
pub(crate) struct CoordinatorArgs {
    /// Where to serve /healthz and /readyz; port 0 takes any [default: 127.0.0.1:50030, or any port if that is taken]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// How long a worker may be silent before its attempts run elsewhere
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = tracker_expiry)]
    tracker_expiry: Duration,
    /// How long a finished job's log, task logs and idempotency key are kept. Its summary stays
    #[arg(long, value_name = "TIME", default_value = "7days", value_parser = humantime::parse_duration)]
    retire_after: Duration,
}

#[derive(clap::Args)]
pub(crate) struct WorkerArgs {
    /// How many tasks to run at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    slots: Option<u32>,
    /// Where to serve /healthz and /readyz; port 0 takes any [default: 127.0.0.1:50060, or any port if that is taken]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The folder for programs and spills [default: the temporary directory]
    #[arg(long, value_name = "FOLDER")]
    scratch: Option<PathBuf>,
    /// Take no tasks while that folder's disk has less than this free
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    min_free_mb: u64,
    /// After SIGTERM, how long running tasks may take to finish before they are handed back
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = drain_timeout)]
    drain_timeout: Duration,
}

fn duration_within(text: &str, seconds: std::ops::RangeInclusive<u64>) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    seconds.contains(&duration.as_secs()).then_some(duration).ok_or(format!(
        "it must be from {}s to {}s",
        seconds.start(),
        seconds.end()
    ))
}

fn tracker_expiry(text: &str) -> Result<Duration, String> {
    duration_within(text, 2..=86_400)
}

fn drain_timeout(text: &str) -> Result<Duration, String> {
    duration_within(text, 0..=86_400)
}

impl CoordinatorArgs {
    pub(crate) async fn run(self, options: &ClientOptions) -> Result<()> {
        let stop = stop_signal()?;
        let (store, bus) = connect(options).await?;
        store.verify_create_only().await?;
        let health = serve_health(self.listen, COORDINATOR_PORT, bus.clone()).await?;
        let mut config = mayflow_coordinator::Config::new(Queue::Cluster);
        (config.tracker_expiry, config.retire_after) = (self.tracker_expiry, self.retire_after);
        let (mut tracker, never) = (JobTracker::new(store, bus, Clock::system(), config), CancellationToken::new());
        // There is nothing to save: stopping is the same as crashing.
        tokio::select! {
            () = tracker.run(&never) => Ok(()),
            () = stop => Ok(()),
            result = health => result,
        }
    }
}

impl WorkerArgs {
    pub(crate) async fn run(self, options: ClientOptions) -> Result<()> {
        let stop = stop_signal()?;
        let (store, bus) = connect(&options).await?;
        // A wrong bucket or missing credentials should stop the worker now, not fail other people's tasks later.
        store.fs.children(&store.layout.epochs(Queue::Cluster)).await?;
        let health = serve_health(self.listen, WORKER_PORT, bus.clone()).await?;
        let slots = self.slots.unwrap_or_else(|| options.slot_count());
        let children = ChildOptions {
            host_program: std::env::current_exe().map_err(|error| Error::io("find the running executable", &error))?,
            s3_endpoint: options.s3_endpoint_url().map(str::to_owned),
            slots,
            min_free_bytes: self.min_free_mb.saturating_mul(1 << 20),
        };
        let runner =
            ChildRunner::new(store, Scratch::create(&self.scratch.unwrap_or_else(std::env::temp_dir))?, children);
        let config = mayflow_worker::Config { id: TrackerId::generate(), slots, drain_timeout: self.drain_timeout };
        tracing::info!(tracker = %config.id, slots, "taking tasks");
        let drain = CancellationToken::new();
        let signals = async {
            stop.await;
            let again = stop_signal()?;
            tracing::info!("draining; a second signal stops at once");
            drain.cancel();
            again.await;
            Ok(())
        };
        tokio::select! {
            result = TaskTracker::new(bus, Arc::new(runner), config).run(&drain) => result,
            result = signals => result,
            result = health => result,
        }
    }
}

async fn connect(options: &ClientOptions) -> Result<(Store, Bus)> {
    let url = options
        .nats_url()
        .ok_or_else(|| Error::invalid("a coordinator or a worker needs NATS: set MAYFLOW_NATS or give --nats"))?;
    let root = options.root()?;
    let s3_endpoint = options.s3_endpoint_url().map(str::to_owned);
    let storage = Storage::new(StorageOptions { s3_endpoint, durable: true, ..StorageOptions::default() })?;
    tracing::info!(store = %root, "starting");
    Ok((Store::new(Arc::new(storage), root.clone()), Bus::new(Arc::new(Nats::connect(url).await?), &root)))
}

/// Binds now, and returns the server.
async fn serve_health(
    address: Option<SocketAddr>,
    default_port: u16,
    bus: Bus,
) -> Result<impl Future<Output = Result<()>>> {
    let bound = match address {
        Some(address) => TcpListener::bind(address).await,
        None => {
            TcpListener::bind(&[default_port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))[..]).await
        }
    };
    let failed = |error| Error::io("listen (choose another address with --listen)", &error);
    let listener = bound.map_err(failed)?;
    tracing::info!("listening on http://{}", listener.local_addr().map_err(failed)?);
    let ready = async move || {
        if bus.is_connected() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "NATS is unreachable\n")
        }
    };
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready));
    Ok(async move { axum::serve(listener, routes).await.map_err(failed) })
}
