//! The status pages, the HTTP API, and the routes that probes and Prometheus call.

mod api;
mod failure;
mod guard;
mod pages;
mod scripts;
mod source;
mod tokens;

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use axum::{Router, extract::DefaultBodyLimit, http::StatusCode, middleware, routing::get};
use failure::Failure;
use guard::Guard;
use mayflow::JobClient;
use mayflow_io::bus::Bus;
use mayflow_protocol::{Error, Result};
pub(crate) use pages::worker_routes;
use source::Source;
use tokens::Tokens;
use tokio::net::TcpListener;

use crate::telemetry::Telemetry;

/// Hadoop's ports.
pub(crate) const COORDINATOR_PORT: u16 = 50030;
pub(crate) const WORKER_PORT: u16 = 50060;
const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct ListenArgs {
    /// Where to serve; port 0 takes any. Changes need a token from MAYFLOW_API_TOKEN or MAYFLOW_API_TOKENS, and off loopback so does reading
    /// [default: 127.0.0.1:50030, or :50060 for a worker, or any port if that is taken]
    #[arg(long, value_name = "ADDRESS", env = "MAYFLOW_LISTEN")]
    listen: Option<SocketAddr>,
}

pub(crate) struct Server {
    listener: TcpListener,
    guard: Guard,
}

impl ListenArgs {
    pub(crate) async fn bind(&self, default_port: u16) -> Result<Server> {
        let tokens = Tokens::from_env()?;
        let addresses = self.listen.map_or_else(
            || [default_port, 0].map(|port| (Ipv4Addr::LOCALHOST, port).into()).to_vec(),
            |only| vec![only],
        );
        let listener = TcpListener::bind(&addresses[..]).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        tracing::info!("listening on http://{address}");
        Ok(Server { listener, guard: Guard::new(tokens, address) })
    }
}

fn cannot_listen(error: std::io::Error) -> Error {
    Error::io("listen (choose another address with --listen)", &error)
}

impl Server {
    /// Serves `routes` behind the guard. The server is ready while any `bus` is connected.
    pub(crate) async fn serve(self, routes: Router, bus: Option<Bus>, telemetry: &Telemetry) -> Result<()> {
        let ready = async move || match bus.as_ref().is_none_or(Bus::is_connected) {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "NATS is unreachable\n"),
        };
        let telemetry = telemetry.clone();
        let routes = routes
            .route("/metrics", get(async move || telemetry.prometheus().map_err(Failure::from)))
            .merge(pages::assets())
            .fallback(async || Failure::new(StatusCode::NOT_FOUND, "there is no such page"))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(middleware::from_fn_with_state(Arc::new(self.guard), guard::admit))
            .layer(middleware::from_fn(failure::present))
            .layer(middleware::map_response(guard::harden))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready));
        // On the runtime's own threads, so that a large page cannot hold up the scheduler that calls this.
        let served =
            tokio_util::task::AbortOnDropHandle::new(tokio::spawn(axum::serve(self.listener, routes).into_future()));
        served.await.map_err(std::io::Error::other).flatten().map_err(cannot_listen)
    }
}

pub(crate) fn cluster_routes(client: JobClient) -> Router {
    pages::cluster_routes().merge(api::routes()).with_state(Arc::new(Source::new(client)))
}
