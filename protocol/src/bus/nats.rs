//! Core NATS. JetStream is not used: nothing on the bus needs to survive.

use std::time::Duration;

use async_nats::{Client, ConnectOptions, Event, ServerAddr, connection::State};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream::BoxStream};

use super::Transport;
use crate::{Error, ErrorKind, Result};

/// With two pings unanswered, a half-open link is dropped within the trackers' expiry.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// A connection that keeps reconnecting.
pub struct Nats(Client);

impl Nats {
    /// Starts to connect to `urls`, which are separated by commas. An unreachable server is no error.
    pub async fn connect(urls: &str) -> Result<Self> {
        crate::fs::install_tls();
        // The URL stays out of messages: it may hold a password.
        let malformed =
            |error| Error::invalid(format!("the NATS URL is malformed ({error}). It looks like nats://127.0.0.1:4222"));
        let servers = urls
            .split(',')
            .map(|url| url.trim().parse::<ServerAddr>())
            .collect::<Result<Vec<_>, _>>()
            .map_err(malformed)?;
        let options = ConnectOptions::new()
            .name("mayflow")
            .retry_on_initial_connect()
            .ping_interval(PING_INTERVAL)
            .client_capacity(65_536)
            .reconnect_delay_callback(|failures| Duration::from_millis(100 * failures.saturating_sub(1).min(10) as u64))
            .event_callback(async |event| match event {
                Event::Connected => tracing::info!("connected to NATS"),
                // Repeats with every reconnection; the callers say once that NATS is unreachable.
                Event::ClientError(error) => tracing::debug!("NATS: {error}"),
                Event::Closed => {}
                other => tracing::warn!("NATS: {other}"),
            });
        options.connect(servers).await.map(Self).map_err(|error| unavailable(&error))
    }
}

fn unavailable(error: &dyn std::error::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot use NATS: {error}"))
}

#[async_trait]
impl Transport for Nats {
    fn publish(&self, subject: String, payload: Bytes) {
        // The client would queue it, and deliver a burst of stale messages on reconnecting.
        if !self.is_connected() {
            return;
        }
        match tokio::task::unconstrained(self.0.publish(subject, payload)).now_or_never() {
            Some(Ok(())) => {}
            Some(Err(error)) => tracing::warn!(%error, "dropped a message"),
            None => tracing::warn!("dropped a message: NATS is not keeping up"),
        }
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Bytes>> {
        let subscriber = self.0.subscribe(subject).await.map_err(|error| unavailable(&error))?;
        Ok(subscriber.map(|message| message.payload).boxed())
    }

    async fn flush(&self) {
        if self.is_connected() && !matches!(tokio::time::timeout(FLUSH_TIMEOUT, self.0.flush()).await, Ok(Ok(()))) {
            tracing::debug!("the last messages may not have reached NATS");
        }
    }

    fn is_connected(&self) -> bool {
        self.0.connection_state() == State::Connected
    }
}
