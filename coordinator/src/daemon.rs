//! The JobTracker as a process: it leads whenever no other replica does.

use mayflow_protocol::Result;
use tokio_util::sync::CancellationToken;

use crate::{JobTracker, TermEnd, driver, election};

impl JobTracker {
    /// Waits until no other replica leads, then schedules until it loses the lead, the store fails, or
    /// `drain` is cancelled and no job is left.
    pub async fn run_term(&mut self, drain: &CancellationToken) -> Result<TermEnd> {
        let epoch = self.win_election().await?;
        tracing::info!(epoch, "leading");
        let end = driver::lead(self, epoch, drain).await?;
        if let TermEnd::LeadLost { by_epoch } = end {
            tracing::warn!(
                epoch,
                "stepped down: another replica leads, or this one was paused or cut off from the bus"
            );
            self.highest_epoch = self.highest_epoch.max(by_epoch);
        }
        Ok(end)
    }

    /// Runs term after term, as a daemon does. Returns once `drain` is cancelled and no job is left.
    pub async fn run(&mut self, drain: &CancellationToken) {
        loop {
            match self.run_term(drain).await {
                Ok(TermEnd::Drained { .. }) => return,
                Ok(TermEnd::LeadLost { .. }) => {}
                Err(error) => {
                    tracing::error!("standing by: {error}");
                    // Long enough for a replica that can reach the store to take over.
                    tokio::time::sleep(election::LEADER_SILENCE * 2).await;
                }
            }
        }
    }
}
