//! Jobs whose own files the JobTracker cannot use. Each is set aside and tried again, while the others go on.

use mayflow_protocol::{
    Error, ErrorKind, JobId, abridge,
    cluster::HeldJob,
    live::{Listed, Request},
    status::WaitingFor,
};

use super::{Scheduler, Transit};
use crate::{Effect, backoff::Backoff};

const MAX_DIAGNOSTIC_BYTES: usize = 1000;
/// The most that the cluster's summary names.
const HOLDS_SHOWN: usize = 1000;

/// It is kept until the job ends, so that a fault which comes back after each load does not reset the pauses.
pub(super) struct Hold {
    cause: Error,
    backoff: Backoff,
    /// Whether the job had been killed by then. A kill that is new is acted on at once.
    was_killed: bool,
    /// Whether the job has since written to its log.
    is_lifted: bool,
    /// Whether only tidying up was left.
    was_closing: bool,
}

impl Scheduler {
    pub(super) fn on_failed(&mut self, job: JobId, cause: Error) {
        // The scheduler may be ahead of the log, or not. Loading the job again finds out.
        self.remove_job(job);
        self.trackers.forget_job(job);
        let transit = self.in_transit.remove(&job);
        let was_killed = self.listing.get(&job).is_some_and(is_killed);
        // An outage ends by itself, and a newer job is left wholly to a newer JobTracker.
        let is_hopeless = !matches!(cause.kind(), ErrorKind::Unavailable | ErrorKind::Newer);
        if was_killed && is_hopeless && matches!(transit, None | Some(Transit::Loading)) {
            self.in_transit.insert(job, Transit::Abandoning);
            self.effects.push(Effect::Abandon { job, cause: cause.clone() });
        }
        let earlier = self.holds.remove(&job);
        let was_closing = transit == Some(Transit::Closing) || earlier.as_ref().is_some_and(|hold| hold.was_closing);
        let mut backoff = earlier.map(|hold| hold.backoff).unwrap_or_default();
        backoff.on_failure(self.now_ms);
        self.holds.insert(job, Hold { cause, backoff, was_killed, is_lifted: false, was_closing });
    }

    pub(super) fn lift_hold(&mut self, job: JobId) {
        if let Some(hold) = self.holds.get_mut(&job) {
            hold.is_lifted = true;
        }
    }

    /// Whether the job is set aside, with more to do than tidying up.
    pub(super) fn is_held(&self, job: JobId) -> bool {
        self.holds.get(&job).is_some_and(|hold| !hold.was_closing)
    }

    /// Whether a job that is not here should be loaded now.
    pub(super) fn is_load_due(&self, listed: &Listed) -> bool {
        let is_due = |hold: &Hold| hold.backoff.is_due(self.now_ms) || (is_killed(listed) && !hold.was_killed);
        self.holds.get(&listed.ticket.job).is_none_or(is_due)
    }

    /// Whether a job waits for the end of an outage, which unlike a refusal needs nobody's help.
    pub(super) fn is_waiting_out_outage(&self) -> bool {
        self.holds.values().any(|hold| !hold.is_lifted && hold.cause.kind() == ErrorKind::Unavailable)
    }

    /// The jobs that are set aside, and why.
    pub fn held_jobs(&self) -> Vec<HeldJob> {
        let describe = |(id, hold): (&JobId, &Hold)| {
            let cause = abridge(&hold.cause.to_string(), MAX_DIAGNOSTIC_BYTES);
            let (waiting_for, diagnostic) = match hold.cause.kind() {
                ErrorKind::Newer => (WaitingFor::JobTracker, format!("it needs a newer JobTracker: {cause}")),
                _ => (WaitingFor::Store, format!("the JobTracker {cause}")),
            };
            HeldJob { id: *id, waiting_for, diagnostic }
        };
        self.holds.iter().filter(|(_, hold)| !hold.is_lifted).take(HOLDS_SHOWN).map(describe).collect()
    }
}

fn is_killed(listed: &Listed) -> bool {
    listed.requests.contains(&Request::Kill)
}
