//! A NATS server that runs only while it is wanted, and the race of its stops with submits.

use std::time::Duration;

use async_trait::async_trait;
use mayflow_coordinator::NatsService;
use mayflow_io::aws::ServiceState;
use mayflow_protocol::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout};

use super::{
    functions::Invoke,
    process::Process,
    scenario::{CALM_LIMIT, Shape, Simulation},
    verdict::Excuses,
    world::{Faults, State, World},
};

pub(super) const IDLE_TIME: Duration = Duration::from_secs(4);
/// So seldom that a job which had to wait for the schedule shows.
const SLOW_SCHEDULE: Duration = Duration::from_secs(120);

pub(super) struct Server {
    is_wanted: bool,
    /// When it will have followed that wish.
    settled: Instant,
    /// How many calls to stop it have been sent.
    stops: u64,
}

impl Server {
    pub(super) fn asleep() -> Self {
        Self { is_wanted: false, settled: Instant::now(), stops: 0 }
    }

    pub(super) fn is_up(&self) -> bool {
        self.is_wanted == (Instant::now() >= self.settled)
    }
}

/// ECS, as one process calls it.
pub(super) struct SimService(pub(super) Process);

impl SimService {
    async fn reach(&self) -> Result<()> {
        self.0.step().await;
        self.0.world.sleep(1..1500).await;
        refuse_if(self.0.world.strikes("calls to ECS refused", |faults| faults.call_fails_before))
    }
}

fn refuse_if(fails: bool) -> Result<()> {
    if fails { Err(Error::new(ErrorKind::Unavailable, "the simulated ECS did not answer")) } else { Ok(()) }
}

#[async_trait]
impl NatsService for SimService {
    async fn state(&self) -> Result<ServiceState> {
        self.reach().await?;
        let state = self.0.world.state();
        let describe = |server: &Server| ServiceState {
            is_wanted: server.is_wanted,
            is_running: server.is_up(),
            last_event: None,
        };
        Ok(state.nats.as_ref().map(describe).unwrap_or_default())
    }

    async fn set_wanted(&self, is_wanted: bool) -> Result<()> {
        let world = self.0.world.clone();
        world.state().nats.iter_mut().for_each(|server| server.stops += u64::from(!is_wanted));
        self.reach().await?;
        if world.strikes("calls to ECS landed late", |faults| faults.call_lands_late) {
            tokio::spawn(async move {
                world.sleep(1..9000).await;
                switch(&world, is_wanted);
            });
            return refuse_if(true);
        }
        switch(&world, is_wanted);
        self.0.step().await;
        refuse_if(world.strikes("answers of ECS lost", |faults| faults.call_fails_after))
    }
}

fn switch(world: &World, is_wanted: bool) {
    let delay = Duration::from_millis(world.draw(1..if is_wanted { 5000 } else { 2000 }));
    let mut state = world.state();
    let Some(server) = state.nats.as_mut().filter(|server| server.is_wanted != is_wanted) else { return };
    // One that is stopped while it starts never comes up.
    server.settled = Instant::now() + if is_wanted || server.is_up() { delay } else { Duration::ZERO };
    server.is_wanted = is_wanted;
    state.count(if is_wanted { "starts of NATS" } else { "stops of NATS" });
}

/// Submits each job just as NATS is being stopped. Every job must succeed, and NATS must be asleep in the end.
///
/// With no faults, which is so for even seeds, no job may have to wait for the schedule.
pub fn race_stops_with_submits(seed: u64) {
    super::on_virtual_time(async {
        let simulation = Simulation::new(seed, false);
        let world = &simulation.world;
        let is_calm = seed.is_multiple_of(2);
        let stops = |state: &State| state.nats.as_ref().unwrap().stops;
        let story = async {
            for number in 0..4 {
                if !is_calm {
                    let faults = Faults::draw(&mut world.state().random);
                    world.state().faults = Faults { task_fails: 0, shuffle_lost: 0, clock_skewed: 0, ..faults };
                }
                if number > 0 {
                    let before = stops(&world.state());
                    world.sleep(4000..6000).await;
                    simulation.invoke(Invoke::JobTracker(None));
                    // Sometimes before that wake has even looked for jobs.
                    let patience = Duration::from_millis(world.draw(0..6000));
                    _ = timeout(patience, simulation.until(|state| stops(state) > before)).await;
                    world.sleep(0..world.choose(&[1, 2500])).await;
                }
                let job = simulation.submit(&simulation.spec("job", &format!("out-{number}"), 2)).await.unwrap();
                simulation.invoke(Invoke::JobTracker(None));
                let ended = || simulation.until(|state| state.history(job).is_some());
                let was_prompt = timeout(SLOW_SCHEDULE / 3, ended()).await.is_ok();
                assert!(was_prompt || !is_calm, "seed {seed}: {job} was left waiting");
                world.state().faults = Faults::default();
                timeout(CALM_LIMIT, ended()).await.unwrap_or_else(|_| panic!("seed {seed}: {job} never ended"));
                world.state().judge(job, Excuses::default());
            }
            let is_asleep = |state: &State| state.nats.as_ref().is_some_and(|it| !it.is_wanted && !it.is_up());
            timeout(CALM_LIMIT, simulation.until(is_asleep))
                .await
                .unwrap_or_else(|_| panic!("seed {seed}: NATS stays"));
        };
        let shape = Shape { autoscales: true, schedule: SLOW_SCHEDULE, life_ms: (40_000, 60_000), ..Shape::of(0, 0) };
        simulation.with_cluster(shape, story).await;
        world.state().assert_no_violation();
    });
}
