//! Starting worker functions for the backlog. They stop by themselves when they are idle.

use std::collections::BTreeMap;

use mayflow_protocol::message::InvokeToken;

use super::Scheduler;
use crate::{Autoscaling, Effect, needs::Needs, phase::Running};

/// Lambda allows ten seconds to start, and queues an invoke that it throttles.
const REPORT_TIMEOUT_MS: u64 = 20_000;
const FIRST_PAUSE_MS: u64 = 1_000;
const MAX_PAUSE_MS: u64 = 60_000;

pub(super) struct Autoscaler {
    epoch: u64,
    max_workers: usize,
    slots_per_worker: usize,
    invokes: u64,
    /// Invokes that have not reported, and when each is given up. They count as capacity.
    pending: BTreeMap<InvokeToken, u64>,
    /// The most that may be pending. Each failure halves it and each report adds one, as in TCP.
    window: usize,
    pause_ms: u64,
    resume_ms: u64,
    fault: Option<String>,
    /// What a worker said when it was last tried, which tells more than its silence.
    finding: Option<String>,
    is_trying: bool,
}

impl Autoscaler {
    pub(super) fn new(epoch: u64, config: Autoscaling) -> Self {
        let max_workers = config.max_workers as usize;
        let slots_per_worker = config.slots_per_worker.max(1) as usize;
        Self {
            epoch,
            max_workers,
            slots_per_worker,
            invokes: 0,
            pending: BTreeMap::new(),
            window: max_workers,
            pause_ms: 0,
            resume_ms: 0,
            fault: None,
            finding: None,
            is_trying: false,
        }
    }

    pub(super) fn on_reported(&mut self, token: InvokeToken, slots: u32) {
        self.slots_per_worker = slots.max(1) as usize;
        if self.pending.remove(&token).is_some() {
            self.window = self.max_workers.min(self.window + 1);
            self.pause_ms = 0;
            self.fault = None;
            self.finding = None;
        }
    }

    pub(super) fn on_failed(&mut self, token: InvokeToken, fault: &str, now_ms: u64) {
        if self.pending.remove(&token).is_none() {
            return;
        }
        self.window = (self.window / 2).max(1);
        self.fault = Some(fault.to_owned());
        // The failures of one burst lengthen the pause once.
        if now_ms >= self.resume_ms {
            self.pause_ms = (self.pause_ms * 2).clamp(FIRST_PAUSE_MS, MAX_PAUSE_MS);
            self.resume_ms = now_ms + self.pause_ms;
        }
    }

    pub(super) fn on_tried(&mut self, finding: &Option<String>) {
        self.is_trying = false;
        self.finding = finding.clone().filter(|_| self.fault.is_some());
    }

    /// Returns whether a worker should be tried.
    fn give_up_overdue(&mut self, now_ms: u64) -> bool {
        let overdue: Vec<_> =
            self.pending.iter().filter(|(_, due_ms)| now_ms >= **due_ms).map(|(token, _)| *token).collect();
        for token in &overdue {
            self.on_failed(
                *token,
                "a worker function was invoked and never reported. See its log and its concurrency limit",
                now_ms,
            );
        }
        !overdue.is_empty() && !std::mem::replace(&mut self.is_trying, true)
    }

    /// The invokes to make for `unserved` tasks, with `running` functions already there.
    fn invoke_for(&mut self, unserved: usize, running: usize, now_ms: u64) -> Vec<InvokeToken> {
        let wanted = unserved.div_ceil(self.slots_per_worker).min(self.max_workers.saturating_sub(running));
        let count =
            if now_ms < self.resume_ms { 0 } else { wanted.min(self.window).saturating_sub(self.pending.len()) };
        let tokens: Vec<_> = (self.invokes..).take(count).map(|number| (self.epoch, number)).collect();
        self.invokes += count as u64;
        self.pending.extend(tokens.iter().map(|token| (*token, now_ms + REPORT_TIMEOUT_MS)));
        tokens
    }
}

impl Scheduler {
    pub(super) fn autoscale(&mut self) {
        let unserved = self.autoscaler.is_some().then(|| self.unserved());
        let (Some(autoscaler), Some(unserved)) = (&mut self.autoscaler, unserved) else { return };
        if autoscaler.give_up_overdue(self.now_ms) {
            self.effects.push(Effect::TryWorker);
        }
        self.trackers.function_fault = autoscaler.finding.as_ref().or(autoscaler.fault.as_ref()).cloned();
        let tokens = autoscaler.invoke_for(unserved, self.trackers.functions(), self.now_ms);
        self.effects.extend(tokens.into_iter().map(Effect::Invoke));
    }

    /// How many waiting tasks no free slot can take. A task can use only a slot that meets its job's needs.
    fn unserved(&self) -> usize {
        let mut by_needs: BTreeMap<&Needs, usize> = BTreeMap::new();
        for (job, waiting) in self.within_caps(Running::waiting_for_functions) {
            *by_needs.entry(&job.needs).or_default() += waiting;
        }
        let unserved = |needs: &Needs| {
            let rivals = by_needs.iter().filter(|(others, _)| others.include(needs));
            rivals.map(|(_, tasks)| tasks).sum::<usize>().saturating_sub(self.trackers.free_slots(needs))
        };
        by_needs.keys().copied().map(unserved).max().unwrap_or(0)
    }
}
