//! Lambda: an invoke may be refused, lost, late or repeated.

use async_trait::async_trait;
use mayflow_coordinator::Functions;
use mayflow_protocol::{Error, ErrorKind, Result, message::InvokeToken};
use tokio::sync::mpsc::UnboundedSender;

use super::world::World;

#[derive(Clone, Copy)]
pub(super) enum Invoke {
    Worker(InvokeToken),
    /// With the epoch that it succeeds, unless the schedule woke it.
    JobTracker(Option<u64>),
}

pub(super) struct SimFunctions(pub(super) World, pub(super) UnboundedSender<Invoke>);

impl SimFunctions {
    async fn invoke(&self, invoke: Invoke) -> Result<()> {
        self.0.sleep(1..50).await;
        if self.0.strikes("invokes throttled", |faults| faults.call_fails_before) {
            return Err(Error::new(ErrorKind::Unavailable, "the simulated invoke was throttled"));
        }
        let arrives = !self.0.strikes("invokes lost", |faults| faults.message_lost);
        for _ in 0..u32::from(arrives) + u32::from(self.0.strikes("invokes repeated", |faults| faults.message_repeated))
        {
            self.1.send(invoke).unwrap();
        }
        Ok(())
    }
}

#[async_trait]
impl Functions for SimFunctions {
    async fn start_worker(&self, token: InvokeToken) -> Result<()> {
        self.invoke(Invoke::Worker(token)).await
    }

    async fn try_worker(&self) -> Result<()> {
        self.0.sleep(20..1500).await;
        Ok(())
    }

    async fn start_successor(&self, epoch: u64) -> Result<()> {
        self.invoke(Invoke::JobTracker(Some(epoch))).await
    }
}
