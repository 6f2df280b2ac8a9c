//! The JobTracker as a function: it leads while there are jobs, and starts its successor before its time is up.

use std::time::Duration;

use mayflow_protocol::{Result, message::Message};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{JobTracker, TermEnd, driver, retry};

/// The successor is started this long before the end, or a quarter of a short life.
const HANDOVER_MARGIN: Duration = Duration::from_secs(30);

impl JobTracker {
    /// Leads for at most `life`, unless another replica does. If it `succeeds` an epoch, it takes over at once.
    pub async fn run_function(&mut self, succeeds: Option<u64>, life: Duration) -> Result<()> {
        let deadline = Instant::now() + life;
        let handover = deadline - HANDOVER_MARGIN.min(life / 4);
        // If the successor never came, the schedule wakes another.
        timeout_at(deadline, self.lead_until_idle(succeeds, handover)).await.unwrap_or(Ok(()))
    }

    async fn lead_until_idle(&mut self, mut succeeds: Option<u64>, handover: Instant) -> Result<()> {
        let when_idle = CancellationToken::new();
        when_idle.cancel();
        loop {
            let Some(epoch) = self.stand_once(succeeds.take()).await? else {
                self.bus.send(&Message::Nudge);
                return Ok(());
            };
            tracing::info!(epoch, "leading");
            let end = tokio::select! {
                biased;
                end = driver::lead(self, epoch, &when_idle) => end?,
                end = self.hand_over(epoch, handover) => end?,
            };
            match end {
                TermEnd::LeadLost { by_epoch } if by_epoch > epoch => return Ok(()),
                TermEnd::LeadLost { .. } => {}
                TermEnd::Drained { held } => {
                    // A function that woke for a new job may have heard this one lead, and left the job to it.
                    let live = retry::while_unavailable(|| self.store.list_live(self.config.queue)).await?;
                    if live.keys().all(|job| held.contains(job)) {
                        return Ok(());
                    }
                    succeeds = Some(epoch);
                }
            }
        }
    }

    /// Never ends: the term does, when the successor announces itself.
    async fn hand_over(&self, epoch: u64, at: Instant) -> Result<TermEnd> {
        sleep_until(at).await;
        if let Some(functions) = &self.functions
            && let Err(error) = retry::while_unavailable(|| functions.start_successor(epoch)).await
        {
            tracing::error!("the schedule must wake the next JobTracker: {error}");
        }
        std::future::pending().await
    }
}
