//! Everything outside the simulated processes.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hasher},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use mayflow_io::{Clock, fs::locate};
use mayflow_protocol::Location;

use super::{Tally, bus::Subscriber, checker::Checker, memory::Files, nats::Server, trouble::Denial};

const START_MS: u64 = 1_767_367_815_000;
/// How far a clock may be ahead or behind.
const SKEW_MS: u64 = 8 * 60 * 1000;

/// Chances, in parts per thousand. Each seed draws its own, so that some runs have only one kind of fault.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub(super) message_lost: u32,
    pub(super) message_repeated: u32,
    pub(super) message_late: u32,
    pub(super) call_fails_before: u32,
    pub(super) call_fails_after: u32,
    pub(super) call_lands_late: u32,
    pub(super) false_conflict: u32,
    pub(super) crash_at_step: u32,
    pub(super) pause_at_step: u32,
    pub(super) task_fails: u32,
    pub(super) task_straggles: u32,
    pub(super) shuffle_lost: u32,
    pub(super) hand_back: u32,
    pub(super) clock_skewed: u32,
    pub(super) server_is_foreign: u32,
}

impl Faults {
    pub(super) fn draw(random: &mut fastrand::Rng) -> Self {
        let mut up_to = |most| if random.u32(..3) == 0 { 0 } else { random.u32(..=most) };
        Self {
            message_lost: up_to(200),
            message_repeated: up_to(150),
            message_late: up_to(150),
            call_fails_before: up_to(100),
            call_fails_after: up_to(100),
            call_lands_late: up_to(50),
            false_conflict: up_to(100),
            crash_at_step: up_to(8),
            pause_at_step: up_to(15),
            task_fails: up_to(150),
            task_straggles: up_to(100),
            shuffle_lost: up_to(60),
            hand_back: up_to(400),
            clock_skewed: up_to(1000),
            server_is_foreign: up_to(30),
        }
    }
}

/// An unfinished multipart upload.
pub(super) struct OpenUpload {
    pub(super) content: Vec<u8>,
    pub(super) attempt: Option<mayflow_protocol::AttemptId>,
}

pub(super) struct State {
    pub(super) random: fastrand::Rng,
    pub(super) faults: Faults,
    pub(super) files: Files,
    pub(super) uploads: BTreeMap<String, OpenUpload>,
    pub(super) subscribers: BTreeMap<String, Vec<Subscriber>>,
    /// None while NATS always runs.
    pub(super) nats: Option<Server>,
    pub(super) denials: Vec<Denial>,
    pub(super) checker: Checker,
    pub(super) tally: Tally,
    pub(super) clock: Clock,
    history: DefaultHasher,
    trace: bool,
}

#[derive(Clone)]
pub(super) struct World(Arc<Mutex<State>>);

impl World {
    pub(super) fn new(seed: u64, trace: bool) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            faults: Faults::default(),
            files: BTreeMap::new(),
            uploads: BTreeMap::new(),
            subscribers: BTreeMap::new(),
            nats: None,
            denials: Vec::new(),
            checker: Checker::default(),
            tally: Tally::new(),
            clock: Clock::starting_at(START_MS),
            history: DefaultHasher::new(),
            trace,
        })))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn draw(&self, range: std::ops::Range<u64>) -> u64 {
        self.state().random.u64(range)
    }

    pub(super) fn choose<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.draw(0..choices.len() as u64) as usize]
    }

    /// The clock of a process that starts now.
    pub(super) fn new_clock(&self) -> Clock {
        let now_ms = self.state().clock.now_ms();
        if !self.strikes("clocks skewed", |faults| faults.clock_skewed) {
            return Clock::starting_at(now_ms);
        }
        Clock::starting_at(self.draw(now_ms - SKEW_MS..now_ms + SKEW_MS))
    }

    pub(super) fn is_nats_up(&self) -> bool {
        self.state().nats.as_ref().is_none_or(Server::is_up)
    }

    pub(super) fn sleep(&self, milliseconds: std::ops::Range<u64>) -> tokio::time::Sleep {
        tokio::time::sleep(Duration::from_millis(self.draw(milliseconds)))
    }

    /// Whether the fault that `chance` picks happens now.
    pub(super) fn strikes(&self, what: &'static str, chance: fn(&Faults) -> u32) -> bool {
        self.state().strikes(what, chance)
    }
}

impl State {
    pub(super) fn strikes(&mut self, what: &'static str, chance: fn(&Faults) -> u32) -> bool {
        let strikes = self.random.u32(..1000) < chance(&self.faults);
        if strikes {
            self.count(what);
        }
        strikes
    }

    pub(super) fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
        self.record(what, b"");
    }

    /// Adds a step to the run's hash.
    pub(super) fn record(&mut self, what: impl fmt::Display, detail: &[u8]) {
        let now_ms = self.clock.now_ms() - START_MS;
        self.history.write_u64(now_ms);
        self.history.write(detail);
        if self.trace {
            println!("{now_ms:>7} {what} {}", String::from_utf8_lossy(detail));
        }
    }

    pub(super) fn hash(&self) -> u64 {
        self.history.finish()
    }
}

pub(super) fn location(key: &str) -> Location {
    locate(&format!("s3://sim/{key}")).unwrap()
}
