//! The long-lived commands: the JobTracker and the TaskTracker as processes or as functions, and the pages alone.

mod autoscaling;
mod coordinator;
mod function;
mod nats_service;
mod worker;

use std::{sync::Arc, time::Duration};

pub(crate) use coordinator::CoordinatorArgs;
pub(crate) use function::FunctionArgs;
use mayflow::{ClientOptions, JobClient};
use mayflow_client::access::Endpoints;
use mayflow_command::stop_signal;
use mayflow_io::{
    bus::Bus,
    fs::{Storage, StorageOptions},
    store::Store,
};
use mayflow_protocol::{Error, Result};
pub(crate) use worker::WorkerArgs;

use crate::{
    telemetry::Telemetry,
    web::{self, ListenArgs},
};

pub(crate) async fn serve_ui(listen: ListenArgs, options: ClientOptions, telemetry: &Telemetry) -> Result<()> {
    let stop = stop_signal()?;
    let server = listen.bind(web::COORDINATOR_PORT).await?;
    tokio::select! {
        () = stop => Ok(()),
        result = server.serve(web::cluster_routes(JobClient::connect(options).await?), None, telemetry) => result,
    }
}

fn open_store(options: &ClientOptions) -> Result<Store> {
    let s3_endpoint = Endpoints(options).s3_endpoint();
    let root = Endpoints(options).root()?;
    let options = StorageOptions { s3_endpoint, store: Some(root.clone()), durable: true, ..StorageOptions::default() };
    Ok(Store::new(Arc::new(Storage::new(options)?), root))
}

async fn connect_bus(options: &ClientOptions) -> Result<Bus> {
    Endpoints(options)
        .connect_bus()
        .await?
        .ok_or_else(|| Error::invalid("a coordinator or a worker needs NATS: set MAYFLOW_NATS or give --nats"))
}

/// Reads a time from `LEAST` seconds to a day.
fn seconds_from<const LEAST: u64>(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (LEAST..=86_400)
        .contains(&duration.as_secs())
        .then_some(duration)
        .ok_or(format!("it must be from {LEAST}s to 86400s"))
}
