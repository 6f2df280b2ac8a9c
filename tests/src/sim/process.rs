//! A simulated process: one future, which can crash or pause between any two of its steps.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
    task::{Poll, Waker},
    time::Duration,
};

use mayflow_io::{bus::Bus, store::Store};
use tokio::time::{Instant, sleep_until};

use super::{
    bus::SimBus,
    fs::SimFs,
    world::{World, location},
};

#[derive(Clone)]
pub(super) struct Process {
    pub(super) world: World,
    pub(super) name: Arc<str>,
    fate: Arc<Mutex<Fate>>,
}

struct Fate {
    crashed: bool,
    paused_until: Instant,
    cut_off_until: Instant,
    waker: Option<Waker>,
}

impl Process {
    pub(super) fn new(world: &World, name: String) -> Self {
        let fate = Fate { crashed: false, paused_until: Instant::now(), cut_off_until: Instant::now(), waker: None };
        Self { world: world.clone(), name: name.into(), fate: Arc::new(Mutex::new(fate)) }
    }

    pub(super) fn store(&self) -> Store {
        self.fs().into_store()
    }

    pub(super) fn job_trackers_store(&self) -> Store {
        SimFs { is_job_tracker: true, ..self.fs() }.into_store()
    }

    pub(super) fn fs(&self) -> SimFs {
        SimFs { process: self.clone(), is_job_tracker: false }
    }

    pub(super) fn bus(&self) -> Bus {
        Bus::new(Arc::new(SimBus(self.clone())), &location("store"))
    }

    /// Runs `body` until it ends, or until the process crashes.
    pub(super) async fn run<T>(&self, body: impl Future<Output = T>) -> Option<T> {
        let mut body = pin!(body);
        let mut pause = pin!(sleep_until(Instant::now()));
        poll_fn(|context| {
            let mut fate = self.fate.lock().unwrap();
            fate.waker = Some(context.waker().clone());
            if fate.crashed {
                return Poll::Ready(None);
            }
            if Instant::now() < fate.paused_until {
                pause.as_mut().reset(fate.paused_until);
                if pause.as_mut().poll(context).is_pending() {
                    return Poll::Pending;
                }
            }
            drop(fate);
            body.as_mut().poll(context).map(Some)
        })
        .await
    }

    /// A point between two steps, at which a fault may strike.
    pub(super) async fn step(&self) {
        if self.world.strikes("crashes", |faults| faults.crash_at_step) {
            self.crash();
            std::future::pending::<()>().await;
        }
        if self.world.strikes("pauses", |faults| faults.pause_at_step) {
            self.pause(self.world.draw(1..9000));
            tokio::task::yield_now().await;
        }
    }

    pub(super) fn crash(&self) {
        let mut fate = self.fate.lock().unwrap();
        fate.crashed = true;
        fate.waker.take().inspect(|waker| waker.wake_by_ref());
    }

    pub(super) fn pause(&self, milliseconds: u64) {
        self.fate.lock().unwrap().paused_until = Instant::now() + Duration::from_millis(milliseconds);
    }

    /// Cuts the process off from the bus, but not from the store.
    pub(super) fn cut_off(&self, milliseconds: u64) {
        self.fate.lock().unwrap().cut_off_until = Instant::now() + Duration::from_millis(milliseconds);
    }

    pub(super) fn is_cut_off(&self) -> bool {
        let fate = self.fate.lock().unwrap();
        fate.crashed || Instant::now() < fate.cut_off_until
    }
}
