//! One term as leader: feeds the scheduler, and carries out its effects.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryFutureExt, future::BoxFuture, stream::FuturesUnordered};
use mayflow_io::{Meter, bus::Topic, telemetry::metrics};
use mayflow_protocol::{
    JobId, Queue, Result,
    cluster::{self, ClusterStatus},
    message::Message,
    usage::Usage,
};
use mayflow_scheduler::{Effect, Input, Scheduler};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use crate::{
    JobTracker,
    election::{ANNOUNCE_INTERVAL, LEADER_SILENCE},
    job_log, retry,
};

const TICK: Duration = Duration::from_millis(50);
/// The longest that a client without NATS waits for its write under `live/` to be seen.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

/// How often the cluster is measured, and its summary rewritten if it has changed.
const CENSUS_INTERVAL: Duration = Duration::from_secs(2);

/// Why a term ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TermEnd {
    /// This replica can no longer assume that it leads.
    LeadLost {
        /// The highest epoch that it heard of.
        by_epoch: u64,
    },
    /// It was asked to drain, and no job is left that it can work on.
    Drained {
        /// The jobs that it cannot work on.
        held: BTreeSet<JobId>,
    },
}

/// What a piece of I/O reports when it is done.
enum Done {
    Input(Input),
    /// The answer to an effect of the job that was loaded as `load`.
    Answer {
        job: JobId,
        load: u64,
        input: Input,
    },
    Swept,
    ClusterWritten,
    Nothing,
}

/// How a piece of I/O ended, the job that its requests were for, and those requests.
type Metered = (Result<Done>, Option<JobId>, Usage);

struct Driver<'a> {
    tracker: &'a JobTracker,
    epoch: u64,
    scheduler: Scheduler,
    in_flight: FuturesUnordered<BoxFuture<'a, Metered>>,
    /// When this replica last heard its own announcement.
    echoed: Instant,
    next_announcement: Instant,
    next_scan: Instant,
    scanning: bool,
    /// None while a sweep runs.
    next_sweep: Option<Instant>,
    next_census: Instant,
    /// The cluster's summary as last written.
    cluster: ClusterStatus,
    is_writing_cluster: bool,
    /// Which load of each job the scheduler has. An answer to an earlier one would be taken for this one's.
    loads: BTreeMap<JobId, u64>,
    last_load: u64,
}

/// Schedules until the term ends.
///
/// It is boxed so that it is compiled here, and not again in each crate that awaits it.
pub(crate) fn lead<'a>(
    tracker: &'a JobTracker,
    epoch: u64,
    drain: &'a CancellationToken,
) -> BoxFuture<'a, Result<TermEnd>> {
    drive(tracker, epoch, drain).boxed()
}

async fn drive(tracker: &JobTracker, epoch: u64, drain: &CancellationToken) -> Result<TermEnd> {
    let mut messages = tracker.bus.listen(&[Topic::Leader, Topic::Probes, Topic::Nudges, Topic::Heartbeats]).await?;
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let now = Instant::now();
    let mut driver = Driver {
        tracker,
        epoch,
        scheduler: Scheduler::new(epoch, &tracker.config.scheduler, tracker.clock.now_ms()),
        in_flight: FuturesUnordered::new(),
        echoed: now,
        next_announcement: now,
        next_scan: now,
        scanning: false,
        next_sweep: Some(now),
        next_census: now + ANNOUNCE_INTERVAL,
        cluster: ClusterStatus::default(),
        is_writing_cluster: false,
        loads: BTreeMap::new(),
        last_load: 0,
    };
    let mut draining_since_ms = None;
    loop {
        driver.start_what_is_due();
        // The tick comes first, so that a replica that wakes from a pause steps down before it acts.
        let input = tokio::select! {
            biased;
            _ = ticks.tick() => driver.on_tick(),
            () = drain.cancelled(), if draining_since_ms.is_none() => {
                draining_since_ms = Some(tracker.clock.now_ms());
                driver.next_scan = Instant::now();
                None
            }
            Some((done, job, usage)) = driver.in_flight.next() => {
                driver.scheduler.charge(job, usage);
                driver.on_done(done?)
            }
            Some(message) = messages.next() => driver.on_message(message),
        };
        if let Some(by_epoch) = input.and_then(|input| driver.feed(input)) {
            return Ok(TermEnd::LeadLost { by_epoch });
        }
        if driver.in_flight.is_empty() && draining_since_ms.is_some_and(|since| driver.scheduler.is_idle_since(since)) {
            let held = driver.scheduler.held_jobs();
            if held == driver.cluster.held_jobs {
                return Ok(TermEnd::Drained { held: held.iter().map(|job| job.id).collect() });
            }
            // Nobody will be here to say why they wait.
            driver.take_census();
        }
    }
}

impl<'a> Driver<'a> {
    fn start_what_is_due(&mut self) {
        let now = Instant::now();
        let tracker = self.tracker;
        if now >= self.next_announcement {
            self.next_announcement = now + ANNOUNCE_INTERVAL;
            tracker.bus.send(&Message::Leading {
                epoch: self.epoch,
                roll_call: self.scheduler.roll_call(),
                repeat_ms: self.scheduler.repeat_ms(),
            });
        }
        if now >= self.next_scan && !self.scanning {
            self.next_scan = now + SCAN_INTERVAL;
            self.scanning = true;
            self.start(None, async move {
                let started_ms = tracker.clock.now_ms();
                let listing = retry::while_unavailable(|| tracker.store.list_live(tracker.config.queue)).await?;
                Ok(Done::Input(Input::Scanned { listing, started_ms }))
            });
        }
        if self.next_sweep.take_if(|due| now >= *due).is_some() {
            self.start(None, tracker.sweep().map(|()| Ok(Done::Swept)));
        }
        if now >= self.next_census {
            self.next_census = now + CENSUS_INTERVAL;
            self.take_census();
        }
    }

    fn take_census(&mut self) {
        let tracker = self.tracker;
        let now_ms = self.tracker.clock.now_ms();
        let leader = tracker.config.host.clone();
        let updated_ms = self.cluster.updated_ms;
        let cluster = ClusterStatus { leader, updated_ms, ..self.scheduler.cluster() };
        metrics().cluster(cluster.backlog, cluster.slots, cluster.busy_slots);
        let is_due = cluster != self.cluster || now_ms >= updated_ms + cluster::REFRESH_INTERVAL_MS;
        let queue = tracker.config.queue;
        // Nobody looks at an embedded cluster, except to learn why a job waits.
        let is_read = queue == Queue::Cluster || !cluster.held_jobs.is_empty() || !self.cluster.held_jobs.is_empty();
        if !is_due || !is_read || self.is_writing_cluster {
            return;
        }
        self.is_writing_cluster = true;
        self.cluster = ClusterStatus { updated_ms: now_ms, ..cluster };
        let cluster = self.cluster.clone();
        self.start(None, async move {
            let written = tracker.store.write(&tracker.store.layout.cluster(queue), &cluster).await;
            match queue {
                Queue::Cluster => warn_if_lost(written),
                // If it cannot even say why, as on a full disk, it stops, and its client gets the error.
                Queue::Embedded(_) => written?,
            }
            Ok(Done::ClusterWritten)
        });
    }

    /// A leader that cannot hear itself cannot hear trackers either. It steps down rather than expire them.
    fn on_tick(&self) -> Option<Input> {
        Some(if self.echoed.elapsed() > LEADER_SILENCE { Input::LeadLost(self.epoch) } else { Input::Tick })
    }

    fn on_done(&mut self, done: Done) -> Option<Input> {
        match done {
            Done::Input(input) => {
                self.scanning &= !matches!(input, Input::Scanned { .. });
                return Some(input);
            }
            Done::Answer { job, load, input } if self.loads.get(&job) == Some(&load) => {
                if matches!(input, Input::Closed(_) | Input::Failed(..)) {
                    self.loads.remove(&job);
                }
                return Some(input);
            }
            Done::ClusterWritten => self.is_writing_cluster = false,
            Done::Swept => self.next_sweep = Some(Instant::now() + self.tracker.config.sweep_interval),
            Done::Answer { .. } | Done::Nothing => {}
        }
        None
    }

    fn on_message(&mut self, message: Message) -> Option<Input> {
        match message {
            Message::Heartbeat(heartbeat) => return Some(Input::Heartbeat(heartbeat)),
            Message::Leading { epoch, .. } if epoch > self.epoch => return Some(Input::LeadLost(epoch)),
            Message::Leading { epoch, .. } if epoch == self.epoch => self.echoed = Instant::now(),
            Message::Foreign(protocol) => return Some(Input::Foreign(protocol)),
            Message::Probe { .. } => self.next_announcement = Instant::now(),
            Message::Nudge => self.next_scan = Instant::now(),
            _ => {}
        }
        None
    }

    /// Runs one step of the scheduler. Returns an epoch if that step ends the term.
    fn feed(&mut self, input: Input) -> Option<u64> {
        let tracker = self.tracker;
        let epoch = self.epoch;
        for effect in self.scheduler.step(input, tracker.clock.now_ms()) {
            match effect {
                Effect::StepDown(by_epoch) => return Some(by_epoch),
                Effect::Send(to, actions) => tracker.bus.send(&Message::Actions { to, epoch, actions }),
                Effect::RollCall => self.next_announcement = Instant::now(),
                Effect::Waited(milliseconds) => metrics().task_waited(milliseconds),
                Effect::Load(ticket) => {
                    self.begin_afresh(ticket.job);
                    self.answer(ticket.job, tracker.load(ticket, epoch));
                }
                Effect::Abandon { job, cause } => {
                    self.begin_afresh(job);
                    self.answer(job, tracker.abandon(job, cause));
                }
                Effect::CheckFiles { job, spec, winners } => self.answer(job, tracker.check_files(job, spec, winners)),
                Effect::Commit(commit) => self.answer(commit.job, tracker.commit(commit).map(Ok)),
                Effect::Append(append) => self.answer(append.job, tracker.append(append)),
                Effect::Freeze { job, input, content } => {
                    self.answer(job, tracker.freeze(job, input, content).map_ok(move |()| Input::Frozen(job, input)))
                }
                Effect::Check { job, earlier } => self.answer(job, tracker.check(job, earlier)),
                Effect::Report(status) => self.answer(status.id, async move {
                    warn_if_lost(tracker.store.write(&tracker.store.layout.progress(status.id), &status).await);
                    Ok(Input::Reported(status.id))
                }),
                Effect::Close(closing) => {
                    let job = closing.status.id;
                    self.begin_afresh(job);
                    self.answer(job, tracker.close(*closing).map_ok(move |()| Input::Closed(job)))
                }
                Effect::Snapshot { job, sequence, ledger } => self.start(Some(job), async move {
                    warn_if_lost(job_log::save_snapshot(&tracker.store, job, sequence, epoch, ledger).await);
                    Ok(Done::Nothing)
                }),
                Effect::Invoke(token) => self.ask_lambda(tracker.start_worker(token)),
                Effect::TryWorker => self.ask_lambda(tracker.try_worker()),
            }
        }
        None
    }

    fn ask_lambda(&mut self, call: impl Future<Output = Option<Input>> + Send + 'a) {
        self.start(None, call.map(|input| Ok(input.map_or(Done::Nothing, Done::Input))));
    }

    fn begin_afresh(&mut self, job: JobId) {
        self.last_load += 1;
        self.loads.insert(job, self.last_load);
    }

    /// Does I/O for one job. If that fails, the trouble is that job's, and the term goes on.
    fn answer(&mut self, job: JobId, work: impl Future<Output = Result<Input>> + Send + 'a) {
        let load = self.loads.get(&job).copied().unwrap_or_default();
        self.start(Some(job), async move {
            let input = work.await.unwrap_or_else(|error| {
                tracing::warn!(%job, "set aside for now: {error}");
                Input::Failed(job, error)
            });
            Ok(Done::Answer { job, load, input })
        });
    }

    fn start(&mut self, job: Option<JobId>, work: impl Future<Output = Result<Done>> + Send + 'a) {
        let meter = Meter::default();
        self.in_flight.push(meter.measure(work).map(move |done| (done, job, meter.usage())).boxed());
    }
}

/// For writes that only save time, and that a later one replaces.
fn warn_if_lost(written: Result<()>) {
    if let Err(error) = written {
        tracing::warn!("{error}");
    }
}
