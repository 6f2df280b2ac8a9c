//! The bus: best-effort messages between processes (NATS) or within one.

mod access;
mod memory;
mod nats;
pub mod wire;

use std::{future::ready, sync::Arc, time::Duration};

pub use access::NatsAccess;
use async_trait::async_trait;
use futures::{StreamExt, stream::BoxStream};
use mayflow_protocol::{JobId, Location, Result, TrackerId, digest, message::Message};
pub use memory::InProcess;
pub use nats::Nats;
use tokio::time::Instant;

/// Carries messages to whoever subscribes to their subject, the sender included.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Sends without waiting. What cannot be sent now is dropped: every message is repeated or polled for.
    fn publish(&self, subject: String, message: &Message);

    /// Receives what is published to `subject` from now on.
    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Message>>;

    /// Waits, briefly, for what was published to leave this process.
    async fn flush(&self) {}

    /// Whether the transport believes that it is connected.
    fn is_connected(&self) -> bool {
        true
    }

    /// The last thing that went wrong, since it last connected.
    fn fault(&self) -> Option<String> {
        None
    }
}

/// What a process can listen to.
#[derive(Clone, Copy, Debug)]
pub enum Topic<'a> {
    /// Heartbeats.
    Heartbeats,
    /// The actions for one tracker.
    Tracker(&'a TrackerId),
    /// The leader's announcements.
    Leader,
    /// The probes of replicas.
    Probes,
    /// The nudges of clients.
    Nudges,
    /// The end of one job.
    Job(JobId),
}

impl<'a> Topic<'a> {
    fn of(message: &'a Message) -> Self {
        match message {
            Message::Heartbeat(_) | Message::Foreign(_) => Self::Heartbeats,
            Message::Actions { to, .. } => Self::Tracker(to),
            Message::Leading { .. } => Self::Leader,
            Message::Probe { .. } => Self::Probes,
            Message::Nudge => Self::Nudges,
            Message::Finished(job) => Self::Job(*job),
        }
    }

    /// The word in its subject that follows the cluster's prefix.
    fn kind(self) -> &'static str {
        match self {
            Self::Heartbeats => "heartbeat",
            Self::Tracker(_) => "tracker",
            Self::Leader => "leader",
            Self::Probes => "probe",
            Self::Nudges => "nudge",
            Self::Job(_) => "job",
        }
    }
}

/// One cluster's messages on a transport.
#[derive(Clone)]
pub struct Bus {
    transport: Arc<dyn Transport>,
    prefix: Arc<str>,
}

impl Bus {
    /// The bus of the cluster whose store is at `store`. Clusters with different stores do not hear each other.
    pub fn new(transport: Arc<dyn Transport>, store: &Location) -> Self {
        Self { transport, prefix: format!("mayflow.{}", &digest(store.as_str())[..12]).into() }
    }

    /// What every subject of this cluster starts with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Waits up to `patience` for a connection that is still being made. Returns whether there is one.
    pub async fn await_connection(&self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        while !self.is_connected() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        self.is_connected()
    }

    /// Sends a message, which may be lost.
    pub fn send(&self, message: &Message) {
        self.transport.publish(self.subject(Topic::of(message)), message);
    }

    /// Receives the messages of `topics`.
    pub async fn listen(&self, topics: &[Topic<'_>]) -> Result<BoxStream<'static, Message>> {
        let mut subscriptions = Vec::new();
        for topic in topics {
            // A server grants its users subjects, and a worker could otherwise send anything as a heartbeat.
            let kind = topic.kind();
            let belongs =
                move |message: &Message| matches!(message, Message::Foreign(_)) || Topic::of(message).kind() == kind;
            let messages = self.transport.subscribe(self.subject(*topic)).await?;
            subscriptions.push(messages.filter(move |message| ready(belongs(message))));
        }
        let mut has_warned = false;
        let warn = move |message: &Message| {
            // Once, because such a process goes on sending several times a second.
            if let (Message::Foreign(protocol), false) = (message, has_warned) {
                tracing::warn!("{}", Message::advice_on_foreign(*protocol));
                has_warned = true;
            }
        };
        Ok(futures::stream::select_all(subscriptions).inspect(warn).boxed())
    }

    /// See [`Transport::flush`].
    pub async fn flush(&self) {
        self.transport.flush().await;
    }

    /// See [`Transport::is_connected`].
    pub fn is_connected(&self) -> bool {
        self.transport.is_connected()
    }

    /// See [`Transport::fault`].
    pub fn fault(&self) -> Option<String> {
        self.transport.fault()
    }

    fn subject(&self, topic: Topic<'_>) -> String {
        let (prefix, kind) = (&self.prefix, topic.kind());
        match topic {
            Topic::Tracker(tracker) => format!("{prefix}.{kind}.{tracker}"),
            Topic::Job(job) => format!("{prefix}.{kind}.{job}"),
            _ => format!("{prefix}.{kind}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_message_that_is_sent_as_a_heartbeat_and_is_none_is_dropped() {
        let transport = Arc::new(InProcess::default());
        let bus = Bus::new(transport.clone(), &crate::fs::locate("s3://bucket/store").unwrap());
        let mut messages = bus.listen(&[Topic::Heartbeats]).await.unwrap();
        let usurper = Message::Leading { epoch: u64::MAX, roll_call: 0, repeat_ms: 0 };
        transport.publish(bus.subject(Topic::Heartbeats), &usurper);
        assert!(futures::FutureExt::now_or_never(messages.next()).is_none());
    }
}
