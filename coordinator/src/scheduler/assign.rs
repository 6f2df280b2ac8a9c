//! Giving tasks to free slots: by priority, then submit time.

use mayflow_protocol::{TaskId, TaskKind, TrackerId, log::Decision, settings, task::Launch};

use super::{
    Scheduler, Step,
    job::{JobInProgress, Running},
    trackers::Trackers,
};

/// Each JobTracker that adopts a job numbers attempts in its own range of this size, so a launch needs no write.
const ATTEMPTS_PER_ADOPTION: u32 = 1000;
/// How long a retry waits for a tracker on which its task has not failed.
const RETRY_ELSEWHERE_MS: u64 = 5_000;

impl Scheduler {
    pub(super) fn assign_tasks(&mut self) {
        let mut step = Step { now_ms: self.now_ms, trackers: &mut self.trackers, effects: &mut self.effects };
        for (.., id) in &self.order {
            if step.trackers.with_free_slot().next().is_none() {
                break;
            }
            if let Some(job) = self.jobs.get_mut(id) {
                while let Some((task, tracker)) = job.next_assignment(step.trackers, step.now_ms) {
                    job.launch(task, tracker, &mut step);
                }
            }
        }
    }
}

impl JobInProgress {
    fn next_assignment(&self, trackers: &Trackers, now_ms: u64) -> Option<(TaskId, TrackerId)> {
        let kind = self.open_phase(now_ms)?;
        let mut pending = self.pending_in(kind).peekable();
        if pending.peek().is_none() && self.stragglers.is_empty() {
            return None;
        }
        let avoided = self.avoided(trackers);
        let free = || trackers.with_free_slot().filter(|tracker| !avoided.contains(tracker));
        free().next()?;
        let first_try = pending.find_map(|(&task, &since_ms)| {
            let failed_on = &self.ledger.task(task).failed_on;
            let nowhere_else =
                || trackers.ready().iter().all(|tracker| failed_on.contains(tracker) || avoided.contains(&tracker));
            let elsewhere = free().find(|tracker| !failed_on.contains(tracker));
            let anywhere = || free().next().filter(|_| now_ms >= since_ms + RETRY_ELSEWHERE_MS || nowhere_else());
            Some((task, elsewhere.or_else(anywhere)?))
        });
        let backup = || {
            self.stragglers.iter().find_map(|&task| {
                let elsewhere =
                    free().find(|tracker| self.attempts_of(task).all(|(_, running)| running.tracker != **tracker));
                Some((task, elsewhere?))
            })
        };
        first_try.or_else(backup).map(|(task, tracker)| (task, tracker.clone()))
    }

    pub(super) fn pending_in(&self, kind: TaskKind) -> impl Iterator<Item = (&TaskId, &u64)> {
        self.pending.range(self.task(kind, 0)..=self.task(kind, u32::MAX))
    }

    /// The trackers that keep failing this job. If most do, the fault is the job's, and none is avoided.
    fn avoided(&self, trackers: &Trackers) -> Vec<&TrackerId> {
        if self.ledger.tracker_failures.is_empty() {
            return Vec::new();
        }
        let limit = self.spec.settings.number(&settings::TRACKER_FAILURES);
        let failing = self.ledger.tracker_failures.iter().filter(|(_, failures)| u64::from(**failures) >= limit);
        let avoided: Vec<_> =
            failing.map(|(tracker, _)| tracker).filter(|tracker| trackers.ready().contains(tracker)).collect();
        if avoided.len() * 2 > trackers.ready().len() { Vec::new() } else { avoided }
    }

    fn launch(&mut self, task: TaskId, tracker: TrackerId, step: &mut Step<'_>) {
        let first = (self.ledger.adoptions - 1) * ATTEMPTS_PER_ADOPTION;
        let ours = first..first + ATTEMPTS_PER_ADOPTION;
        let used = self
            .ledger
            .task(task)
            .ended
            .iter()
            .copied()
            .chain(self.attempts_of(task).map(|(attempt, _)| attempt.number));
        let number = used.filter(|number| ours.contains(number)).max().map_or(first, |last| last + 1);
        if !ours.contains(&number) {
            let last = self.ledger.recent_failures.back().map_or("", |failure| &failure.diagnostic);
            return self.decide(
                Decision::Failed(format!("{task} did not finish in {ATTEMPTS_PER_ADOPTION} attempts. {last}")),
                step,
            );
        }
        let launch = Launch { attempt: task.attempt(number), round: self.ledger.round };
        step.trackers.launch(&tracker, launch);
        self.start(launch.attempt, Running::new(tracker, launch.round, step.now_ms));
    }
}
