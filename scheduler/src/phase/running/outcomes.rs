//! What follows when an attempt ends.

use mayflow_protocol::{
    AttemptId, TaskId, TaskKind, TrackerId,
    counters::{self, MAX_USER_COUNTERS},
    log::{Decision, Ended, Event},
    plan::{MapInput, Plan},
    settings::{self, bad_records_option},
    task::{Launch, Outcome, Progress},
};

use super::Running;
use crate::{Stage, turn::Turn};

/// It doubles with each throttle.
const FIRST_THROTTLE_DELAY_MS: u64 = 250;
const MAX_THROTTLE_DELAY_MS: u64 = 30_000;

impl Running {
    /// Kills an attempt, if it is running, and ends it with `outcome` without waiting to hear that it stopped.
    pub(in crate::phase) fn stop(&mut self, attempt: AttemptId, outcome: Outcome, turn: &mut Turn<'_>) {
        if let Some(running) = self.attempts.get(&attempt) {
            let progress = Progress { elapsed_ms: turn.now_ms - running.started_ms, ..running.progress.clone() };
            let launch = running.launch;
            let tracker = running.tracker.clone();
            turn.trackers.kill(&tracker, attempt, turn.now_ms);
            self.end(launch, tracker, outcome, progress, turn);
        }
    }

    pub(super) fn release(&mut self, attempts: Vec<AttemptId>, reason: &str, turn: &mut Turn<'_>) {
        for attempt in attempts {
            self.stop(attempt, Outcome::Released(reason.to_owned()), turn);
        }
    }

    /// Records an attempt's end, and all that follows from it.
    pub(in crate::phase) fn end(
        &mut self,
        launch: Launch,
        tracker: TrackerId,
        outcome: Outcome,
        last: Progress,
        turn: &mut Turn<'_>,
    ) {
        let attempt = launch.attempt;
        let task = launch.attempt.task;
        let tasks = self.job.ledger.tasks_of(task.set()).len();
        self.attempts.remove(&attempt);
        turn.trackers.vacate(&tracker, attempt);
        self.job.record(Event::AttemptEnded(Box::new(Ended {
            // The spec has the trace.
            launch: Launch { trace: Default::default(), ..launch },
            tracker,
            time_ms: turn.now_ms,
            duration_ms: last.elapsed_ms,
            activities: last.activities,
            usage: last.usage,
            outcome: outcome.clone(),
        })));
        match outcome {
            Outcome::Succeeded(_) => self.on_settled(task, "another attempt finished first", turn),
            Outcome::Failed(diagnostic) | Outcome::Killed(diagnostic) => self.check_limits(attempt, &diagnostic, turn),
            Outcome::Fatal(diagnostic) => self.fail(attempt, format!("{attempt} failed: {diagnostic}"), turn),
            Outcome::FetchFailed(writer, diagnostic) => self.on_fetch_failed(writer, diagnostic, turn),
            Outcome::Throttled(diagnostic) => self.on_throttled(task, &diagnostic, turn),
            Outcome::OutOfTime { .. } if launch.portion != self.job.ledger.task(task).portion => {
                self.release_attempts_of(task, "its task was cut", turn)
            }
            Outcome::OutOfTime { .. } | Outcome::Released(_) => {}
        }
        if task.kind == TaskKind::Setup {
            return self.requeue_all(turn.now_ms);
        }
        self.requeue(task, turn.now_ms);
        for remainder in tasks..self.job.ledger.tasks_of(task.set()).len() {
            self.requeue(task.set().task(task.job, remainder), turn.now_ms);
        }
    }

    fn on_throttled(&mut self, task: TaskId, diagnostic: &str, turn: &mut Turn<'_>) {
        let throttles = self.job.ledger.task(task).throttles;
        if u64::from(throttles) >= self.job.spec.settings.get(&settings::MAX_THROTTLES) {
            let reason = format!(
                "{task} could not use the store {}. Check that workers can reach it and the job's buckets, or raise {}. \
                 The last time: {diagnostic}",
                times(throttles),
                settings::MAX_THROTTLES.name
            );
            self.decide(Decision::Failed(reason), turn);
        } else if self.attempts_of(task).next().is_none() {
            let delay_ms = FIRST_THROTTLE_DELAY_MS.saturating_mul(2u64.saturating_pow(throttles));
            // It is pending if an earlier JobTracker launched the attempt.
            self.dequeue(task);
            self.delayed.insert(task, turn.now_ms + MAX_THROTTLE_DELAY_MS.min(delay_ms));
        }
    }

    fn release_attempts_of(&mut self, task: TaskId, reason: &str, turn: &mut Turn<'_>) {
        self.release(self.attempts_of(task).map(|(attempt, _)| *attempt).collect(), reason, turn);
    }

    /// Such a job would put nothing in the place of a table.
    fn has_no_good_record(&self, stage: &Stage) -> bool {
        let spec = &self.job.spec;
        let bad = stage.framework_total(counters::BAD_RECORDS);
        let is_allowed = spec.settings.get(&settings::ALL_RECORDS_BAD).unwrap_or(!spec.replaces_rows());
        let has_read_all = stage.tasks_of(TaskKind::Map).is_complete();
        !is_allowed && has_read_all && bad > 0 && bad == stage.framework_total("MAP_INPUT_RECORDS")
    }

    /// How many records are bad and how many may be, if the job or a `stage` that has its own limit has too many.
    fn too_many_bad(&self, stage: u32) -> Option<(u64, u64)> {
        let (spec, ledger) = (&self.job.spec, &self.job.ledger);
        let own = Some(&spec.stage(stage).settings).filter(|own| own.has(&settings::BAD_RECORDS_MAX));
        let of_stage = own.map(|own| (ledger.stage(stage).framework_total(counters::BAD_RECORDS), own));
        let totals = of_stage.into_iter().chain([(ledger.framework_total(counters::BAD_RECORDS), &spec.settings)]);
        totals.map(|(bad, settings)| (bad, settings.get(&settings::BAD_RECORDS_MAX))).find(|(bad, most)| bad > most)
    }

    fn on_settled(&mut self, task: TaskId, reason: &str, turn: &mut Turn<'_>) {
        self.dequeue(task);
        self.release_attempts_of(task, reason, turn);
        let stage = self.job.ledger.stage(task.stage);
        let bad_files = self.job.ledger.framework_total(counters::BAD_FILES);
        let files = self.job.spec.stages().filter_map(|stage| stage.plan.as_ref()).map(|plan| plan.files).sum::<u64>();
        // A setup task's plan is not in the spec.
        let files = files.max(stage.plan.as_ref().map_or(0, |plan| plan.files));
        let files_allowed = self.job.spec.settings.bad_files_allowed(files);
        let fault = if self.job.ledger.user_counters() > MAX_USER_COUNTERS {
            counters::too_many()
        } else if let Some((bad, allowed)) = self.too_many_bad(task.stage) {
            let setting = bad_records_option(self.job.spec.is_python());
            format!(
                "{bad} records are bad, which passes the limit of {allowed}. Raise {setting} to get them all listed"
            )
        } else if self.has_no_good_record(stage) {
            let bad = stage.framework_total(counters::BAD_RECORDS);
            let setting = settings::ALL_RECORDS_BAD.name;
            format!(
                "every one of the {bad} records is bad, so the code is probably wrong. Set {} to 0 to see the error, or {setting} to true if that is expected",
                bad_records_option(self.job.spec.is_python())
            )
        } else if bad_files > files_allowed {
            let setting = settings::BAD_FILES_MAX.name;
            format!(
                "{bad_files} files are damaged, which passes the limit of {files_allowed}. Raise {setting} to get them all listed"
            )
        } else if task.kind == TaskKind::Map
            && stage.tasks_of(TaskKind::Map).is_complete()
            && let Some(fault) = stage.findings.fault()
        {
            fault
        } else {
            return;
        };
        self.decide(Decision::Failed(fault), turn);
    }

    fn check_limits(&mut self, attempt: AttemptId, diagnostic: &str, turn: &mut Turn<'_>) {
        let task = self.job.ledger.task(attempt.task);
        let settings = &self.job.spec.settings;
        let limit =
            if attempt.task.kind.reads_shuffle() { &settings::REDUCE_ATTEMPTS } else { &settings::MAP_ATTEMPTS };
        let history = if u64::from(task.failures) >= settings.get(limit) {
            format!("failed {}", times(task.failures))
        } else if u64::from(task.kills) >= settings.get(&settings::MAX_KILLS) {
            format!("was lost or killed {}", times(task.kills))
        } else {
            return;
        };
        if self.may_give_up(attempt.task) {
            self.job.record(Event::GaveUp(attempt));
            self.on_settled(attempt.task, "the task was given up", turn);
        } else {
            self.fail(attempt, format!("{} {history}. {attempt}: {diagnostic}", attempt.task), turn);
        }
    }

    /// Only a map of the user's files may be: what an earlier stage has left stands for any number of those.
    fn may_give_up(&self, task: TaskId) -> bool {
        let maps = self.job.ledger.tasks_of(task.set());
        let allowed = self.job.spec.settings.get(&settings::MAP_FAILURES_PERCENT) * u64::from(maps.len()) / 100;
        let reads_split = |plan: &Plan| matches!(plan.input_of(maps.portion(task.index).split), MapInput::Split(_));
        task.kind == TaskKind::Map
            && u64::from(maps.given_up) < allowed
            && !self.job.spec.stage(task.stage).needs_every_file
            && self.job.ledger.stage(task.stage).plan.as_ref().is_some_and(reads_split)
    }

    fn fail(&mut self, attempt: AttemptId, mut reason: String, turn: &mut Turn<'_>) {
        if let (TaskKind::Map | TaskKind::Reduce, Ok(store)) =
            (attempt.task.kind, shlex::try_quote(self.job.store.as_str()))
        {
            reason += &format!("\nTo run it again on this machine: mayflow job replay {attempt} --store {store}");
        }
        self.decide(Decision::Failed(reason), turn);
    }

    fn on_fetch_failed(&mut self, writer: AttemptId, diagnostic: String, turn: &mut Turn<'_>) {
        if writer.job() != self.job.id || self.job.ledger.winner(writer.task) != Some(writer) {
            return;
        }
        self.job.record(Event::MapOutputLost { attempt: writer, diagnostic: diagnostic.clone() });
        let outdated = self.attempts.iter().filter(|(_, attempt)| !self.wants(attempt.launch));
        let outdated = outdated.map(|(id, _)| *id).collect();
        self.release(outdated, "a task's output was lost, so the tasks after it start again", turn);
        self.stragglers.clear();
        self.check_limits(writer, &diagnostic, turn);
        self.requeue_all(turn.now_ms);
    }
}

fn times(count: u32) -> String {
    if count == 1 { "once".to_owned() } else { format!("{count} times") }
}
