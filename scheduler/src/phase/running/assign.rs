//! Giving a job's tasks to free slots.

use std::cell::LazyCell;

use mayflow_protocol::{TaskId, TaskKind, TaskSet, TrackerId, log::Decision, settings, task::Launch};

use super::{Running, attempt::LiveAttempt};
use crate::{Effect, tasks::TaskInProgress, trackers::Trackers, turn::Turn};

/// Each JobTracker that adopts a job numbers attempts in its own range of this size, so a launch needs no write.
const ATTEMPTS_PER_ADOPTION: u32 = 1000;
/// How long a retry waits for a tracker on which its task has not failed.
const RETRY_ELSEWHERE_MS: u64 = 5_000;
/// A task that has been throttled this often waits for another tracker however long it takes: its own may be cut off.
const THROTTLES_BEFORE_MOVING: u32 = 3;
/// After this many throttled attempts with none that got through between, the store seems out of reach, and each more is billed.
const THROTTLES_BEFORE_PROBING: u32 = 10;
/// The job then starts only one attempt in this time, until one gets through.
const PROBE_INTERVAL_MS: u64 = 30_000;
/// The longest that a slot is kept free for a job's next phase.
const OPENING_MS: u64 = 500;

impl Running {
    /// Launches an attempt, if the job has one to start that a free slot suits.
    pub(crate) fn assign_task(&mut self, turn: &mut Turn<'_>) -> bool {
        let next = self.open_sets(turn.now_ms).find_map(|set| self.next_assignment(set, turn.trackers, turn.now_ms));
        let Some((task, tracker)) = next else { return false };
        self.launch(task, tracker, turn);
        true
    }

    pub(crate) fn running(&self) -> usize {
        self.attempts.len()
    }

    /// Whether a phase has just ended, and the next waits only for a write or two.
    pub(crate) fn is_opening(&self, now_ms: u64) -> bool {
        self.open_sets(now_ms).next().is_none() && now_ms.abs_diff(self.job.ledger.last_ended_ms) < OPENING_MS
    }

    /// How many attempts the job would start now on worker functions.
    pub(crate) fn waiting_for_functions(&self, now_ms: u64) -> usize {
        self.waiting(now_ms).saturating_sub(self.too_long.len())
    }

    fn next_assignment(&self, set: TaskSet, trackers: &Trackers, now_ms: u64) -> Option<(TaskId, TrackerId)> {
        if self.room_for(set.kind.reads_shuffle(), now_ms) == 0 || self.waiting_in(set) == 0 {
            return None;
        }
        let avoided = self.avoided(trackers);
        let end_ms = LazyCell::new(|| now_ms + self.likely_duration_ms(set, now_ms));
        let is_usable = |tracker: &&TrackerId| {
            !avoided.contains(tracker)
                && trackers.meets(tracker, &self.job.needs)
                && trackers.has_time(tracker, || *end_ms)
        };
        let free = || trackers.with_free_slot().filter(is_usable);
        free().next()?;
        let able = |task| {
            let needs = self.job.ledger.task(task).needs;
            free().filter(move |tracker| trackers.time_left_of(tracker) >= needs)
        };
        let first_try = self.pending(set).iter().find_map(|(&task, &since_ms)| {
            let TaskInProgress { failed_on, throttles, .. } = self.job.ledger.task(task);
            let nowhere_else = || trackers.ready().iter().filter(is_usable).all(|tracker| failed_on.contains(tracker));
            let has_waited = now_ms >= since_ms + RETRY_ELSEWHERE_MS && *throttles < THROTTLES_BEFORE_MOVING;
            let elsewhere = able(task).find(|tracker| !failed_on.contains(tracker));
            let anywhere = || able(task).next().filter(|_| has_waited || nowhere_else());
            Some((task, elsewhere.or_else(anywhere)?))
        });
        let backup = || {
            self.stragglers.iter().filter(|task| task.set() == set).find_map(|&task| {
                let elsewhere =
                    able(task).find(|tracker| self.attempts_of(task).all(|(_, running)| running.tracker != **tracker));
                Some((task, elsewhere?))
            })
        };
        first_try.or_else(backup).map(|(task, tracker)| (task, tracker.clone()))
    }

    /// Half as long again as a finished task took, on average. Until one has, as the oldest attempt has taken so far.
    fn likely_duration_ms(&self, set: TaskSet, now_ms: u64) -> u64 {
        let tasks = self.job.ledger.tasks_of(set);
        let longest_so_far =
            || self.attempts_in(set).map(|(_, attempt)| now_ms.saturating_sub(attempt.started_ms)).max();
        tasks.won_ms.checked_div(tasks.won.into()).or_else(longest_so_far).unwrap_or(0) * 3 / 2
    }

    /// How many attempts the job would start now if there were slots.
    pub(crate) fn waiting(&self, now_ms: u64) -> usize {
        let of_side = |reads_shuffle| {
            let sets = self.open_sets(now_ms).filter(|set| set.kind.reads_shuffle() == reads_shuffle);
            sets.map(|set| self.waiting_in(set)).sum::<usize>().min(self.room_for(reads_shuffle, now_ms))
        };
        let waiting = of_side(false) + of_side(true);
        if self.is_probing() { waiting.min(1) } else { waiting }
    }

    /// A stage may have a limit of its own, for its maps to share a rate of calls.
    fn waiting_in(&self, set: TaskSet) -> usize {
        let wanted = self.pending(set).len() + self.stragglers.iter().filter(|task| task.set() == set).count();
        match self.job.spec.stage(set.stage).settings.get(&settings::MAP_LIMIT) {
            limit if limit == 0 || set.kind != TaskKind::Map => wanted,
            limit => wanted.min((limit as usize).saturating_sub(self.attempts_in(set).count())),
        }
    }

    /// How many more attempts may start on one side of the shuffle. The limits are for all stages together.
    fn room_for(&self, reads_shuffle: bool, now_ms: u64) -> usize {
        if self.is_probing() && now_ms < self.next_probe_ms {
            return 0;
        }
        let running = || self.attempts.keys().filter(|id| id.task.kind.reads_shuffle() == reads_shuffle).count();
        match self.job.spec.settings.get(if reads_shuffle { &settings::REDUCE_LIMIT } else { &settings::MAP_LIMIT }) {
            0 => usize::MAX,
            limit => (limit as usize).saturating_sub(running()),
        }
    }

    pub(super) fn is_probing(&self) -> bool {
        self.job.ledger.throttles_in_a_row >= THROTTLES_BEFORE_PROBING
    }

    /// The trackers that keep failing this job. If most do, the fault is the job's, and none is avoided.
    fn avoided(&self, trackers: &Trackers) -> Vec<&TrackerId> {
        if self.job.ledger.tracker_failures.is_empty() {
            return Vec::new();
        }
        let limit = self.job.spec.settings.get(&settings::TRACKER_FAILURES);
        let failing = self.job.ledger.tracker_failures.iter().filter(|(_, failures)| u64::from(**failures) >= limit);
        let needs = &self.job.needs;
        let is_able = |tracker: &&TrackerId| trackers.ready().contains(tracker) && trackers.meets(tracker, needs);
        let avoided: Vec<_> = failing.map(|(tracker, _)| tracker).filter(is_able).collect();
        if avoided.len() * 2 > trackers.ready_for(needs) { Vec::new() } else { avoided }
    }

    fn launch(&mut self, task: TaskId, tracker: TrackerId, turn: &mut Turn<'_>) {
        let first = (self.job.ledger.adoptions - 1) * ATTEMPTS_PER_ADOPTION;
        let ours = first..first + ATTEMPTS_PER_ADOPTION;
        let used = self
            .job
            .ledger
            .task(task)
            .ended
            .iter()
            .copied()
            .chain(self.attempts_of(task).map(|(attempt, _)| attempt.number));
        let number = used.filter(|number| ours.contains(number)).max().map_or(first, |last| last + 1);
        if !ours.contains(&number) {
            let last = self.job.ledger.recent_failures.back().map_or("", |failure| &failure.diagnostic);
            return self.decide(
                Decision::Failed(format!("{task} did not finish in {ATTEMPTS_PER_ADOPTION} attempts. {last}")),
                turn,
            );
        }
        if let Some(since_ms) = self.pending(task.set()).get(&task) {
            turn.effects.push(Effect::Waited(turn.now_ms.saturating_sub(self.opens_ms.max(*since_ms))));
        }
        let (round, adoption) = (self.job.ledger.round, self.job.ledger.adoptions);
        let portion = self.job.ledger.task(task).portion;
        let launch = Launch { attempt: task.attempt(number), round, adoption, portion, trace: self.job.spec.trace };
        self.next_probe_ms = turn.now_ms + PROBE_INTERVAL_MS;
        turn.trackers.launch(&tracker, launch);
        self.start(LiveAttempt::new(tracker, launch, turn.now_ms));
    }
}
