//! What happens because nothing did: lost launches, hung tasks and stragglers.

use mayflow_protocol::{AttemptId, TaskSet, log::Decision, message::HEARTBEAT_INTERVAL_MS, settings};

use super::{Running, attempt::LiveAttempt};
use crate::turn::Turn;

/// An attempt runs at least this long before it can be called a straggler.
const SPECULATE_AFTER_MS: u64 = 3_000;
/// A job may always have this many backups running, or 1% of its tasks if that is more.
const MIN_BACKUPS: usize = 10;

impl Running {
    pub(in crate::phase) fn on_tick(&mut self, turn: &mut Turn<'_>) {
        let now_ms = turn.now_ms;
        let timeout_ms = self.job.spec.settings.get(&settings::TASK_TIMEOUT);
        let expired =
            |(attempt, running): (&AttemptId, &mut LiveAttempt)| Some((*attempt, running.check(timeout_ms, turn)?));
        for (attempt, outcome) in self.attempts.iter_mut().filter_map(expired).collect::<Vec<_>>() {
            self.stop(attempt, outcome, turn);
        }
        for (task, _) in self.delayed.extract_if(.., |_, due_ms| *due_ms <= now_ms).collect::<Vec<_>>() {
            self.requeue(task, now_ms);
        }
        if let Some(decision) = self.job.judge_cost(self.usage()) {
            self.decide(decision, turn);
        }
        self.check_too_long(turn);
        self.stragglers.clear();
        self.share_slow_map(turn);
        for set in self.open_sets(now_ms).filter(|set| self.pending(*set).is_empty()).collect::<Vec<_>>() {
            self.find_stragglers(set, now_ms);
        }
    }

    /// Fails the job if a task needs a container, and every tracker has had time to report that it is none.
    fn check_too_long(&mut self, turn: &mut Turn<'_>) {
        if let Some(task) = self.too_long.first()
            && turn.now_ms >= self.opens_ms + 2 * HEARTBEAT_INTERVAL_MS
            && !turn.trackers.has_container(&self.job.needs)
        {
            let (smaller, opt_in, unit) = if task.kind.reads_shuffle() {
                (format!("Raise {} for smaller partitions", settings::REDUCES.name), &settings::REDUCE_HAND_BACK, "key")
            } else {
                (format!("Lower {} for smaller splits", settings::SPLIT_MAX.name), &settings::HAND_BACK, "record")
            };
            let reason = format!(
                "{task} does not finish within the worker function's time limit, and cannot be cut. {smaller}. \
                 If your code keeps nothing from one {unit} to the next, set {}=true, which lets it be cut between \
                 {unit}s. Or raise the function's timeout or memory, or start a container worker, which has no limit",
                opt_in.name
            );
            self.decide(Decision::Failed(reason), turn);
        }
    }

    /// As in Hadoop 2: back up the attempts that should end later than a fresh one would.
    fn find_stragglers(&mut self, set: TaskSet, now_ms: u64) {
        let tasks = self.job.ledger.tasks_of(set);
        let setting = if set.kind.reads_shuffle() { &settings::REDUCE_SPECULATIVE } else { &settings::MAP_SPECULATIVE };
        let is_wanted = self.job.spec.settings.get(setting) && self.job.spec.stage(set.stage).settings.get(setting);
        if !is_wanted || (tasks.won as usize) < tasks.all.len().div_ceil(20).max(1) {
            return;
        }
        let mean_ms = tasks.won_ms / u64::from(tasks.won);
        let mut backups = 0;
        let mut slow = Vec::new();
        for (attempt, running) in self.attempts_in(set) {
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
        let room = MIN_BACKUPS.max(tasks.all.len() / 100).saturating_sub(backups / 2);
        self.stragglers.extend(slow.into_iter().take(room).map(|(_, task)| task));
    }
}
