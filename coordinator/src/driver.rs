//! One term as leader: feeds the scheduler, and carries out its effects.

use std::time::Duration;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use mayflow_protocol::{ErrorKind, JobId, Result, bus::Topic, message::Message};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use crate::{
    JobTracker, close,
    election::{ANNOUNCE_INTERVAL, LEADER_SILENCE},
    job_log, retry,
    scheduler::{Append, Effect, Input, Scheduler},
};

const TICK: Duration = Duration::from_millis(50);
/// The longest that a client without NATS waits for its write under `live/` to be seen.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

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

struct Driver<'a> {
    tracker: &'a JobTracker,
    epoch: u64,
    scheduler: Scheduler,
    in_flight: FuturesUnordered<BoxFuture<'a, Result<Done>>>,
    /// When this replica last heard its own announcement.
    echoed: Instant,
    next_announcement: Instant,
    next_scan: Instant,
    scanning: bool,
    /// None while a sweep runs.
    next_sweep: Option<Instant>,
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
            Some(done) = driver.in_flight.next() => driver.on_done(done?),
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
            self.start(async move {
                let started_ms = tracker.clock.now_ms();
                let listing = retry::while_unavailable(|| tracker.store.list_live(tracker.config.queue)).await?;
                Ok(Done::Input(Input::Scanned { listing, started_ms }))
            });
        }
        if self.next_sweep.take_if(|due| now >= *due).is_some() {
            self.start(tracker.sweep().map(|()| Ok(Done::Swept)));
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
                Effect::Load(job) => self.start(load(tracker, job).map(|input| input.map(Done::Input))),
                Effect::Append(append) => self.start(append_record(tracker, append)),
                Effect::Snapshot { job, sequence, ledger } => self.start(async move {
                    warn_if_failed(job_log::save_snapshot(&tracker.store, job, sequence, epoch, &ledger).await);
                    Ok(Done::Nothing)
                }),
                Effect::Report(status) => self.start(async move {
                    warn_if_failed(tracker.store.write(&tracker.store.layout.progress(status.id), &status).await);
                    Ok(Done::Input(Input::Reported(status.id)))
                }),
                Effect::Freeze { job, round, outputs } => self.start(async move {
                    let file = tracker.store.layout.map_outputs(job, round);
                    retry::while_unavailable(|| tracker.store.write(&file, &outputs)).await?;
                    Ok(Done::Input(Input::Frozen { job, round }))
                }),
                Effect::Close(closing) => self.start(async move {
                    let job = closing.status.id;
                    tracker.close(*closing).await?;
                    Ok(Done::Input(Input::Closed(job)))
                }),
            }
        }
        None
    }

    fn start(&mut self, work: impl Future<Output = Result<Done>> + Send + 'a) {
        self.in_flight.push(work.boxed());
    }
}

/// For writes that only save time, and that a later one replaces.
fn warn_if_failed(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("{error}");
    }
}

async fn load(tracker: &JobTracker, job: JobId) -> Result<Input> {
    let store = &tracker.store;
    let (finished, replayed) = tokio::join!(
        biased;
        retry::while_unavailable(|| store.is_finished(job)),
        retry::while_unavailable(|| job_log::replay(store, job)),
    );
    match replayed {
        _ if finished? => tracker.forget(job).await?,
        Ok(replayed) => return Ok(Input::Loaded(job, Box::new(replayed))),
        Err(error) if close::is_damage(&error) => tracker.close_damaged(job, &error).await?,
        Err(error) => return Err(error),
    }
    Ok(Input::Closed(job))
}

async fn append_record(tracker: &JobTracker, append: Append) -> Result<Done> {
    let Append { job, sequence, record } = append;
    // A full disk is worth waiting out too: the attempts that filled it are failing, and deleting their files.
    let patient_with = [ErrorKind::Unavailable, ErrorKind::Other];
    let ours = retry::on(&patient_with, || job_log::append(&tracker.store, job, sequence, &record)).await?;
    Ok(Done::Input(if ours { Input::Appended(job) } else { Input::Outrun(job) }))
}
