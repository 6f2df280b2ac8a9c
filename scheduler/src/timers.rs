//! What happens because nothing did: lost trackers, lost launches, hung tasks and stragglers.

use mayflow_protocol::{
    AttemptId, TaskKind,
    log::Decision,
    message::{HEARTBEAT_INTERVAL_MS, TaskTrackerAction},
    settings,
    task::Outcome,
};

use crate::{
    Scheduler,
    job::{JobInProgress, Running},
    turn::Turn,
};

/// How long the scheduler remembers a job that trackers named and the store did not.
const UNKNOWN_JOB_MEMORY_MS: u64 = 60_000;
/// An attempt runs at least this long before it can be called a straggler.
const SPECULATE_AFTER_MS: u64 = 3_000;
/// A job may always have this many backups running, or 1% of its tasks if that is more.
const MIN_BACKUPS: usize = 10;

impl Scheduler {
    pub(crate) fn on_tick(&mut self) {
        let silence =
            format!("its worker was silent for {} s: killed, frozen or cut off", self.trackers.expiry_ms() / 1000);
        for attempt in self.trackers.expire(self.now_ms) {
            self.with_job(attempt.job(), |job, turn| job.stop(attempt, Outcome::Killed(silence.clone()), turn));
        }
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.with_job(id, JobInProgress::on_tick);
        }
        self.unknown_jobs.retain(|_, first_named_ms| self.now_ms < *first_named_ms + UNKNOWN_JOB_MEMORY_MS);
        self.autoscale();
    }
}

impl JobInProgress {
    fn on_tick(&mut self, turn: &mut Turn<'_>) {
        let now_ms = turn.now_ms;
        let timeout_ms = self.spec.settings.number(&settings::TASK_TIMEOUT);
        let expired =
            |(attempt, running): (&AttemptId, &mut Running)| Some((*attempt, running.check(timeout_ms, turn)?));
        for (attempt, outcome) in self.running.iter_mut().filter_map(expired).collect::<Vec<_>>() {
            self.stop(attempt, outcome, turn);
        }
        for (task, _) in self.delayed.extract_if(.., |_, due_ms| *due_ms <= now_ms).collect::<Vec<_>>() {
            self.requeue(task, now_ms);
        }
        self.check_budget(turn);
        self.check_too_long(turn);
        self.stragglers.clear();
        if let Some(kind) = self.open_phase(now_ms).filter(|kind| self.pending(*kind).is_empty()) {
            self.find_stragglers(kind, now_ms);
        }
    }

    /// Fails the job if a task needs a container, and every tracker has had time to report that it is none.
    fn check_too_long(&mut self, turn: &mut Turn<'_>) {
        if let Some(task) = self.too_long.first()
            && turn.now_ms >= self.opens_ms + 2 * HEARTBEAT_INTERVAL_MS
            && !turn.trackers.has_container()
        {
            let advice = if task.kind == TaskKind::Reduce { "use more reducers" } else { "use smaller splits" };
            let reason = format!(
                "{task} cannot be cut, and does not finish within the worker function's time limit. \
                 Raise the function's timeout or memory, {advice}, or start a container worker, which has no limit"
            );
            self.decide(Decision::Failed(reason), turn);
        }
    }

    /// As in Hadoop 2: back up the attempts that should end later than a fresh one would.
    fn find_stragglers(&mut self, kind: TaskKind, now_ms: u64) {
        let phase = self.ledger.phase(kind);
        let setting = if kind.reads_shuffle() { &settings::REDUCE_SPECULATIVE } else { &settings::MAP_SPECULATIVE };
        if !self.spec.settings.flag(setting) || (phase.won as usize) < phase.tasks.len().div_ceil(20).max(1) {
            return;
        }
        let mean_ms = phase.won_ms / u64::from(phase.won);
        let (mut backups, mut slow) = (0, Vec::new());
        for (attempt, running) in &self.running {
            let elapsed_ms = now_ms - running.started_ms;
            let fraction = running.progress.fraction.clamp(0.01, 0.99);
            // A task that reports almost all of its work done can still be stuck in the rest.
            let left_ms = ((elapsed_ms as f32 * (1.0 - fraction) / fraction) as u64).max(elapsed_ms / 4);
            if self.attempts_of(attempt.task).count() > 1 {
                backups += 1;
            } else if elapsed_ms >= SPECULATE_AFTER_MS.max(mean_ms) && left_ms > mean_ms {
                slow.push((std::cmp::Reverse(left_ms), attempt.task));
            }
        }
        slow.sort();
        let room = MIN_BACKUPS.max(phase.tasks.len() / 100).saturating_sub(backups / 2);
        self.stragglers.extend(slow.into_iter().take(room).map(|(_, task)| task));
    }
}

impl Running {
    /// Repeats a launch that seems lost. Returns an outcome if the attempt must be given up.
    ///
    /// Times are measured up to the tracker's last heartbeat: its silence is for its own expiry to judge.
    fn check(&mut self, timeout_ms: u64, turn: &mut Turn<'_>) -> Option<Outcome> {
        let heard_ms = turn.trackers.heard_ms(&self.tracker);
        if heard_ms > self.heard_ms.unwrap_or(self.started_ms) + turn.trackers.expiry_ms() {
            let fate = if self.heard_ms.is_some() { "stopped reporting it" } else { "never started it" };
            return Some(Outcome::Killed(format!("its worker {fate}")));
        }
        if timeout_ms > 0
            && self.heard_ms.is_some_and(|heard_ms| heard_ms > self.progressed_ms.saturating_add(timeout_ms))
        {
            return Some(Outcome::Failed(format!(
                "it made no progress for {timeout_ms} ms. Report progress from slow code, or raise {}",
                settings::TASK_TIMEOUT.name
            )));
        }
        if self.heard_ms.is_none() && heard_ms > self.sent_ms + HEARTBEAT_INTERVAL_MS / 2 {
            self.sent_ms = turn.now_ms;
            turn.trackers.send(&self.tracker, TaskTrackerAction::LaunchTask(self.launch));
        }
        None
    }
}
