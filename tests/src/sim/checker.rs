//! The rules that must hold at every step. The checker reads the logs for itself, and shares no code with the ledger.

use std::collections::{BTreeMap, BTreeSet};

use mayflow_io::store::{Layout, stem};
use mayflow_protocol::{
    AttemptId, JobId, Location, TaskId, TaskKind, TaskSet,
    envelope::STORE,
    log::{Decision, Event, Record},
    message::{Message, TaskTrackerAction},
    output::SuccessMarker,
    shuffle::{MapOutput, ShuffleInputs},
    spec::JobSpec,
    stage::StageInputs,
    status::{JobState, JobStatus},
    task::Outcome,
};

use super::{lakes::lake_folder, world::location};

/// A job, as far as its log has got.
pub(super) struct Logged {
    pub(super) spec: JobSpec,
    pub(super) decision: Option<Decision>,
    /// Whether its log has ever said `Committing`.
    pub(super) has_begun_commit: bool,
    /// Its final summary, as it was written.
    pub(super) summary: Option<JobStatus>,
    /// Whether something was done to it that may end it in a way that its log does not say, or give up its commit.
    pub(super) may_be_cut_short: bool,
    pub(super) has_damaged_spec: bool,
    pub(super) winners: BTreeMap<TaskId, AttemptId>,
    /// The files that its commit has made visible.
    pub(super) completed: BTreeSet<Location>,
    pub(super) epochs: BTreeSet<u64>,
    pub(super) rounds: u32,
    /// The compute that its log holds.
    pub(super) mb_ms: u64,
    records: u64,
    ended: BTreeSet<AttemptId>,
    /// Attempts that won at some time. A stale leader knows only such facts.
    ever_won: BTreeSet<AttemptId>,
    lost_shuffle: bool,
    /// The attempts that each of its frozen lists names.
    lists: BTreeMap<Location, Vec<AttemptId>>,
}

#[derive(Default)]
pub(super) struct Checker {
    pub(super) jobs: BTreeMap<JobId, Logged>,
    pub(super) violations: Vec<String>,
    pub(super) started: BTreeSet<AttemptId>,
    /// The jobs that have written `_SUCCESS`, in that order.
    pub(super) markings: Vec<JobId>,
    /// Tasks that cover part of a split. A result for any other part of it is dropped.
    pieces: BTreeSet<TaskId>,
}

macro_rules! require {
    ($checker:expr, $condition:expr, $($message:tt)+) => {
        if !$condition {
            $checker.violations.push(format!($($message)+));
        }
    };
}

impl Checker {
    pub(super) fn on_start(&mut self, attempt: AttemptId) {
        require!(self, self.started.insert(attempt), "{attempt} ran twice");
    }

    pub(super) fn on_shuffle_lost(&mut self, job: JobId) {
        self.jobs.get_mut(&job).unwrap().lost_shuffle = true;
    }

    pub(super) fn on_completion(&mut self, attempt: AttemptId, file: &Location) {
        let job = self.jobs.get_mut(&attempt.job()).unwrap();
        job.completed.insert(file.clone());
        require!(self, job.has_begun_commit, "the output of {attempt} is visible before the commit decision");
        require!(self, job.winners.get(&attempt.task) == Some(&attempt), "{attempt} was committed but did not win");
    }

    pub(super) fn on_message(&mut self, message: &Message) {
        let Message::Actions { epoch, actions, .. } = message else { return };
        for action in actions {
            match *action {
                TaskTrackerAction::Acknowledge(attempt) => {
                    let job = &self.jobs[&attempt.job()];
                    let superseded = self.pieces.contains(&attempt.task)
                        || job.ever_won.iter().any(|won| won.task == attempt.task)
                        || ((attempt.task.kind.reads_shuffle() || attempt.task.stage > 0) && job.rounds > 0);
                    require!(
                        self,
                        job.ended.contains(&attempt) || superseded || job.decision.is_some(),
                        "{attempt} was acknowledged before it was logged"
                    );
                }
                TaskTrackerAction::LaunchTask(launch) => {
                    let attempt = launch.attempt;
                    let job = &self.jobs[&launch.attempt.job()];
                    require!(
                        self,
                        job.epochs.contains(epoch),
                        "{attempt} was launched before epoch {epoch} was logged"
                    );
                    self.pieces.extend(launch.portion.map(|_| attempt.task));
                    let task = attempt.task;
                    let of_stages = job.spec.stage(task.stage).reads_stages().then_some(TaskKind::Map);
                    for kind in of_stages.into_iter().chain(task.kind.reads_shuffle().then_some(task.kind)) {
                        let list = Layout::new(location("store")).frozen(task.job, launch.frozen_for(kind));
                        let is_logged = |named: &Vec<AttemptId>| named.iter().all(|it| job.ever_won.contains(it));
                        let is_sound = job.lists.get(&list).is_some_and(is_logged);
                        require!(self, is_sound, "{attempt} was launched before {list} was stored and logged");
                    }
                    for earlier in job.spec.step.iter().flat_map(|step| &step.after) {
                        require!(
                            self,
                            self.jobs[earlier].decision == Some(Decision::Committing),
                            "{attempt} was launched before {earlier} succeeded"
                        );
                    }
                    let knows_all = job.epochs.last() == Some(epoch) && !job.lost_shuffle;
                    require!(
                        self,
                        !(knows_all && job.winners.contains_key(&attempt.task)),
                        "{attempt} repeats a logged task"
                    );
                }
                TaskTrackerAction::KillJob(job) => require!(
                    self,
                    self.jobs[&job].decision.is_some() || self.jobs[&job].summary.is_some(),
                    "trackers were told to drop {job}, which is live"
                ),
                TaskTrackerAction::KillTask(_) => {}
            }
        }
    }

    pub(super) fn on_write(&mut self, file: &Location, content: &[u8]) {
        match file.as_str().split('/').skip(3).collect::<Vec<_>>()[..] {
            ["store", "specs", ..] => self.on_spec(stem(file).unwrap(), STORE.decode(content).unwrap()),
            ["store", "jobs", job, "log", _] => {
                self.on_record(job.parse().unwrap(), stem(file).unwrap(), STORE.decode(content).unwrap())
            }
            ["store", "jobs", _, "progress.json"] | ["store", "history", _] => {
                self.on_summary(STORE.decode(content).unwrap())
            }
            ["store", "scratch", job, name] if name.contains("-inputs-") => {
                let job: JobId = job.parse().unwrap();
                let readers = name.split('-').next().unwrap().parse().unwrap();
                self.jobs.get_mut(&job).unwrap().lists.insert(file.clone(), attempts_named(job, readers, content));
            }
            [.., "_SUCCESS"] => {
                let job = serde_json::from_slice::<SuccessMarker>(content).unwrap().job;
                require!(self, self.jobs[&job].has_begun_commit, "{job} is marked _SUCCESS with no commit decision");
                let is_repeat = self.jobs[&job].spec.is_in_place() && self.markings.contains(&job);
                require!(self, !is_repeat, "{job} wrote its marker again, perhaps over a later job's");
                self.markings.push(job);
            }
            _ => {}
        }
    }

    fn on_spec(&mut self, job: JobId, spec: JobSpec) {
        let logged = Logged {
            // Such a job may find, as it commits, that another has taken its files.
            may_be_cut_short: spec.output.is_within(&lake_folder()),
            spec,
            decision: None,
            has_begun_commit: false,
            summary: None,
            has_damaged_spec: false,
            winners: BTreeMap::new(),
            completed: BTreeSet::new(),
            epochs: BTreeSet::new(),
            rounds: 0,
            mb_ms: 0,
            records: 0,
            ended: BTreeSet::new(),
            ever_won: BTreeSet::new(),
            lost_shuffle: false,
            lists: BTreeMap::new(),
        };
        require!(self, self.jobs.insert(job, logged).is_none(), "the ID {job} was used twice");
    }

    fn on_summary(&mut self, status: JobStatus) {
        let id = status.id;
        let job = self.jobs.get_mut(&id).unwrap();
        require!(
            self,
            (status.maps.done + status.reduces.done) as usize <= job.ever_won.len(),
            "{id} shows results that are not logged"
        );
        let agrees = match status.state {
            JobState::Succeeded => job.has_begun_commit,
            _ if job.may_be_cut_short => true,
            JobState::Failed => matches!(job.decision, Some(Decision::Failed(_))),
            JobState::Killed => matches!(job.decision, Some(Decision::Killed(_))),
            _ => true,
        };
        require!(
            self,
            agrees,
            "{id} is shown as {} ({:?}), but its log says {:?}",
            status.state,
            status.diagnostic,
            job.decision
        );
        if status.state.is_finished() {
            job.summary = Some(status);
        }
    }

    fn on_record(&mut self, id: JobId, sequence: u64, record: Record) {
        let job = self.jobs.get_mut(&id).unwrap();
        require!(self, sequence == job.records, "{id} has record {sequence} after {} records", job.records);
        require!(
            self,
            job.epochs.last() <= Some(&record.epoch),
            "epoch {} appended to {id} after a higher one",
            record.epoch
        );
        job.records += 1;
        job.epochs.insert(record.epoch);
        for event in record.events {
            let is_in_order = match event {
                Event::Adopted | Event::Spent(_) => true,
                Event::CommitGivenUp(_) => job.may_be_cut_short && job.decision == Some(Decision::Committing),
                _ => job.decision.is_none(),
            };
            require!(self, is_in_order, "{id} logged {event:?} after the decision {:?}", job.decision);
            match event {
                Event::Spent(usage) => job.mb_ms += usage.mb_ms,
                Event::AttemptEnded(ended) => {
                    let attempt = ended.launch.attempt;
                    let outcome = ended.outcome;
                    job.mb_ms += ended.usage.mb_ms;
                    let is_cut = matches!(outcome, Outcome::OutOfTime { fresh: true, .. });
                    self.pieces.extend(is_cut.then_some(attempt.task));
                    require!(self, job.ended.insert(attempt), "{attempt} ended twice");
                    if matches!(outcome, Outcome::Succeeded { .. }) {
                        require!(
                            self,
                            job.winners.insert(attempt.task, attempt).is_none(),
                            "{} has two winners",
                            attempt.task
                        );
                        job.ever_won.insert(attempt);
                    }
                }
                Event::MapOutputLost { attempt, .. } => {
                    let spec = &job.spec;
                    job.winners.retain(|task, _| !may_follow_from(spec, *task, attempt.task));
                    job.rounds += 1;
                }
                Event::Decided(decision) | Event::CommitGivenUp(decision) => {
                    job.has_begun_commit |= decision == Decision::Committing;
                    job.decision = Some(decision);
                }
                _ => {}
            }
        }
        let output = job.spec.output.clone();
        let is_writing = |job: &&Logged| {
            let has_lost = job.summary.as_ref().is_some_and(|summary| summary.state != JobState::Succeeded);
            let has_made_way = has_lost || (job.summary.is_some() && job.spec.is_in_place());
            let may_write = matches!(job.decision, None | Some(Decision::Committing)) && !has_made_way;
            job.spec.output == output && job.spec.table.is_none() && job.records > 0 && may_write
        };
        require!(self, self.jobs.values().filter(is_writing).count() <= 1, "two jobs are writing to {output}");
    }
}

/// The attempts whose objects a frozen list for `readers` names.
fn attempts_named(job: JobId, readers: TaskSet, content: &[u8]) -> Vec<AttemptId> {
    let of = |writers, outputs: Vec<MapOutput>| outputs.into_iter().map(move |output| output.attempt(job, writers));
    if readers.kind.reads_shuffle() {
        let ShuffleInputs { producer, outputs, indexes, .. } = STORE.decode(content).unwrap();
        return of(readers.of_kind(producer), outputs).chain(of(readers.of_kind(TaskKind::Index), indexes)).collect();
    }
    let StageInputs { parents, broadcasts, .. } = STORE.decode(content).unwrap();
    let outputs = parents.into_iter().chain(broadcasts);
    outputs.flat_map(|output| of(output.writers, output.objects.into_iter().map(|(_, it)| it).collect())).collect()
}

/// Whether `task` must run again once the output of `lost` is gone.
fn may_follow_from(spec: &JobSpec, task: TaskId, lost: TaskId) -> bool {
    if task.stage != lost.stage {
        let of_parent = |stage| stage == lost.stage || may_follow_from(spec, TaskId { stage, ..task }, lost);
        return spec.stage(task.stage).after().any(of_parent);
    }
    task == lost || (task.kind.reads_shuffle() && lost.kind != TaskKind::Reduce)
}
