//! A bus that loses, repeats, delays and reorders.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use mayflow_io::bus::{Transport, wire};
use mayflow_protocol::{Protocol, Result, envelope::MESSAGE, message::Message};
use tokio::sync::mpsc;

use super::process::Process;

#[derive(Clone)]
pub(super) struct Subscriber {
    process: Process,
    inbox: mpsc::UnboundedSender<Bytes>,
}

pub(super) struct SimBus(pub(super) Process);

/// The announcement of a JobTracker of another release. Whoever followed it would never follow a real one again.
fn foreign_leader(is_later: bool) -> Bytes {
    let Protocol(ours) = Protocol::CURRENT;
    let theirs = if is_later { ours + 1 } else { ours - 1 };
    let message = MESSAGE.encode(&Message::Leading { epoch: u64::MAX / 2, roll_call: 0, repeat_ms: 0 }).unwrap();
    String::from_utf8_lossy(&message).replacen(&ours.to_string(), &theirs.to_string(), 1).into()
}

#[async_trait]
impl Transport for SimBus {
    fn publish(&self, subject: String, message: &Message) {
        if self.0.is_cut_off() || !self.is_connected() {
            return;
        }
        let payload = wire::encode(message).unwrap();
        let mut state = self.0.world.state();
        state.record(format_args!("{} sends", self.0.name), &payload);
        state.checker.on_message(message);
        let subscribers = state.subscribers.entry(subject).or_default();
        subscribers.retain(|subscriber| !subscriber.inbox.is_closed());
        for subscriber in subscribers.clone() {
            if state.strikes("messages of other releases", |faults| faults.server_is_foreign) {
                // Its subscriber may have died since.
                _ = subscriber.inbox.send(foreign_leader(state.random.bool()));
            }
            let lost = state.strikes("messages lost", |faults| faults.message_lost);
            let copies =
                u32::from(!lost) + u32::from(state.strikes("messages repeated", |faults| faults.message_repeated));
            for _ in 0..copies {
                let longest_ms = if state.strikes("messages late", |faults| faults.message_late) { 6000 } else { 5 };
                let delay = Duration::from_millis(state.random.u64(..longest_ms));
                let subscriber = subscriber.clone();
                let payload = payload.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    !subscriber.process.is_cut_off() && subscriber.inbox.send(payload).is_ok()
                });
            }
        }
    }

    async fn subscribe(&self, subject: String) -> Result<BoxStream<'static, Message>> {
        let (inbox, mut receiver) = mpsc::unbounded_channel();
        self.0
            .world
            .state()
            .subscribers
            .entry(subject)
            .or_default()
            .push(Subscriber { process: self.0.clone(), inbox });
        Ok(wire::decode(futures::stream::poll_fn(move |context| receiver.poll_recv(context))))
    }

    fn is_connected(&self) -> bool {
        self.0.world.is_nats_up()
    }
}
