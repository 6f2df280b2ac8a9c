//! One term as leader: feeds the scheduler, and carries out its effects.

use std::time::Duration;

use futures::{FutureExt, StreamExt, TryFutureExt, future::BoxFuture, stream::FuturesUnordered};
use mayflow_protocol::{
    JobId, Result,
    bus::Topic,
    cluster::{self, ClusterStatus},
    message::Message,
    store::Queue,
    telemetry::metrics,
    usage::{Meter, Usage},
};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use crate::{
    JobTracker,
    election::{ANNOUNCE_INTERVAL, LEADER_SILENCE},
    retry,
    scheduler::{Effect, Input, Scheduler},
};

const TICK: Duration = Duration::from_millis(50);
/// The longest that a client without NATS waits for its write under `live/` to be seen.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

/// How often the cluster is measured, and its summary rewritten if it has changed.
const CENSUS_INTERVAL: Duration = Duration::from_secs(2);

/// Why a term ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TermEnd {
    /// This replica can no longer assume that it leads.
    Deposed {
        /// The highest epoch that it heard of.
        by_epoch: u64,
    },
    /// It was asked to drain, and no job is left.
    Drained,
}

/// What a piece of I/O reports when it is done.
enum Done {
    Input(Input),
    Swept,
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
}

pub(crate) async fn lead(tracker: &JobTracker, epoch: u64, drain: &CancellationToken) -> Result<TermEnd> {
    let mut messages = tracker.bus.listen(&[Topic::Leader, Topic::Probes, Topic::Nudges, Topic::Heartbeats]).await?;
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let now = Instant::now();
    let mut driver = Driver {
        tracker,
        epoch,
        scheduler: Scheduler::new(epoch, &tracker.config, tracker.clock.now_ms()),
        in_flight: FuturesUnordered::new(),
        echoed: now,
        next_announcement: now,
        next_scan: now,
        scanning: false,
        next_sweep: Some(now),
        next_census: now + ANNOUNCE_INTERVAL,
        cluster: ClusterStatus::default(),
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
            return Ok(TermEnd::Deposed { by_epoch });
        }
        if driver.in_flight.is_empty() && draining_since_ms.is_some_and(|since| driver.scheduler.is_idle_since(since)) {
            return Ok(TermEnd::Drained);
        }
    }
}

impl<'a> Driver<'a> {
    fn start_what_is_due(&mut self) {
        let (now, tracker) = (Instant::now(), self.tracker);
        if now >= self.next_announcement {
            self.next_announcement = now + ANNOUNCE_INTERVAL;
            tracker.bus.send(&Message::Leading { epoch: self.epoch, roll_call: self.scheduler.roll_call() });
        }
        if now >= self.next_scan && !self.scanning {
            (self.next_scan, self.scanning) = (now + SCAN_INTERVAL, true);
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
        let (tracker, now_ms) = (self.tracker, self.tracker.clock.now_ms());
        let (leader, updated_ms) = (tracker.config.host.clone(), self.cluster.updated_ms);
        let cluster = ClusterStatus { leader, updated_ms, ..self.scheduler.cluster() };
        metrics().cluster(cluster.backlog, cluster.slots, cluster.busy_slots);
        let due = cluster != self.cluster || now_ms >= updated_ms + cluster::REFRESH_INTERVAL_MS;
        if due && tracker.config.queue == Queue::Cluster {
            self.cluster = ClusterStatus { updated_ms: now_ms, ..cluster };
            let cluster = self.cluster.clone();
            self.start(None, async move {
                tracker.write_if_possible(&tracker.store.layout.cluster(), &cluster).await;
                Ok(Done::Nothing)
            });
        }
    }

    /// A leader that cannot hear itself cannot hear trackers either. It steps down rather than expire them.
    fn on_tick(&self) -> Option<Input> {
        Some(if self.echoed.elapsed() > LEADER_SILENCE { Input::Deposed(self.epoch) } else { Input::Tick })
    }

    fn on_done(&mut self, done: Done) -> Option<Input> {
        match done {
            Done::Input(input) => {
                self.scanning &= !matches!(input, Input::Scanned { .. });
                return Some(input);
            }
            Done::Swept => self.next_sweep = Some(Instant::now() + self.tracker.config.sweep_interval),
            Done::Nothing => {}
        }
        None
    }

    fn on_message(&mut self, message: Message) -> Option<Input> {
        match message {
            Message::Heartbeat(heartbeat) => return Some(Input::Heartbeat(heartbeat)),
            Message::Leading { epoch, .. } if epoch > self.epoch => return Some(Input::Deposed(epoch)),
            Message::Leading { epoch, .. } if epoch == self.epoch => self.echoed = Instant::now(),
            Message::Probe { .. } => self.next_announcement = Instant::now(),
            Message::Nudge => self.next_scan = Instant::now(),
            _ => {}
        }
        None
    }

    /// Runs one step of the scheduler. Returns an epoch if that step ends the term.
    fn feed(&mut self, input: Input) -> Option<u64> {
        let (tracker, epoch) = (self.tracker, self.epoch);
        for effect in self.scheduler.step(input, tracker.clock.now_ms()) {
            match effect {
                Effect::StepDown(by_epoch) => return Some(by_epoch),
                Effect::Send(to, actions) => tracker.bus.send(&Message::Actions { to, epoch, actions }),
                Effect::RollCall => self.next_announcement = Instant::now(),
                Effect::Waited(milliseconds) => metrics().task_waited(milliseconds),
                Effect::Load(job) => self.answer(job, tracker.load(job, epoch)),
                Effect::Append(append) => self.answer(append.job, tracker.append(append)),
                Effect::Freeze { job, input, content } => {
                    self.answer(job, tracker.freeze(job, input, content).map_ok(move |()| Input::Frozen(job, input)))
                }
                Effect::Check { job, earlier } => self.answer(job, tracker.check(job, earlier)),
                Effect::Report(status) => self.answer(status.id, async move {
                    tracker.write_if_possible(&tracker.store.layout.progress(status.id), &status).await;
                    Ok(Input::Reported(status.id))
                }),
                Effect::Close(closing) => {
                    let job = closing.status.id;
                    self.answer(job, tracker.close(*closing).map_ok(move |()| Input::Closed(job)))
                }
                Effect::Snapshot { job, sequence, ledger } => self.start(Some(job), async move {
                    tracker.save_snapshot(job, sequence, epoch, &ledger).await;
                    Ok(Done::Nothing)
                }),
                Effect::Invoke(token) => self
                    .start(None, tracker.start_worker(token).map(|input| Ok(input.map_or(Done::Nothing, Done::Input)))),
            }
        }
        None
    }

    fn answer(&mut self, job: JobId, work: impl Future<Output = Result<Input>> + Send + 'a) {
        self.start(Some(job), work.map_ok(Done::Input));
    }

    fn start(&mut self, job: Option<JobId>, work: impl Future<Output = Result<Done>> + Send + 'a) {
        let meter = Meter::default();
        self.in_flight.push(meter.measure(work).map(move |done| (done, job, meter.usage())).boxed());
    }
}
