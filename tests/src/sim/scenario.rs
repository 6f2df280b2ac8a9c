//! One run: a cluster, its clients and a spell of faults; then calm, and retirement.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use mayflow_coordinator::{JobTracker, OnDemand, Wake};
use mayflow_io::Clock;
use mayflow_protocol::{Queue, Result};
use mayflow_scheduler::{Autoscaling, Sharing};
use mayflow_worker::{Lifetime, TaskTracker};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Tally,
    clients::Plan,
    functions::{Invoke, SimFunctions},
    nats::{IDLE_TIME, Server, SimService},
    process::Process,
    tasks::SimRunner,
    verdict::Excuses,
    world::{Faults, State, World, location},
};

/// Every job must end within this time after the faults stop.
pub(super) const CALM_LIMIT: Duration = Duration::from_secs(600);
const WEEK_MS: u64 = 7 * 24 * 3600 * 1000;

/// One seed in this many has jobs that share a table, in place of the usual ones.
const LAKE_INTERVAL: u64 = 6;

pub(super) struct Simulation {
    pub(super) world: World,
    /// The running coordinators and workers, each with the token that drains it.
    servers: RefCell<Vec<(Process, CancellationToken)>>,
    lives: RefCell<u64>,
    /// How JobTrackers start functions, if they do.
    functions: RefCell<Option<Arc<SimFunctions>>>,
    /// Whether JobTrackers that start now retire a job a second after its end.
    retires_early: Cell<bool>,
}

/// How many processes of each kind run. Where there is none of a kind, functions do its work.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) coordinators: u64,
    pub(super) workers: u64,
    pub(super) autoscales: bool,
    /// How often a JobTracker that is a function is woken.
    pub(super) schedule: Duration,
    /// The least and the most that a function lives.
    pub(super) life_ms: (u64, u64),
}

impl Shape {
    pub(super) fn of(coordinators: u64, workers: u64) -> Self {
        Self { coordinators, workers, autoscales: false, schedule: Duration::from_secs(5), life_ms: (4000, 20_000) }
    }
}

pub(super) async fn run(seed: u64, trace: bool) -> (u64, Tally) {
    let simulation = Simulation::new(seed, trace);
    let world = &simulation.world;
    let faults = Faults::draw(&mut world.state().random);
    world.state().faults = faults;
    // Names of metadata are drawn from this.
    fastrand::seed(seed);
    let is_of_lake = seed.is_multiple_of(LAKE_INTERVAL);
    let plans = if is_of_lake { Vec::new() } else { simulation.plans() };
    let story = async { if is_of_lake { simulation.lake_story().await } else { simulation.story(&plans).await } };
    let autoscales = world.draw(0..3) == 0;
    let processes = || if autoscales { world.draw(0..2) } else { world.draw(1..4) };
    let shape = Shape { autoscales, ..Shape::of(processes(), processes()) };
    let story = async {
        tokio::select! {
            biased;
            ended = timeout(CALM_LIMIT, story) => ended,
            () = simulation.read_tables(&plans) => unreachable!("readers never end"),
        }
    };
    let has_ended = simulation.with_cluster(shape, story).await;
    world.state().assert_no_violation();
    has_ended.expect("a job did not end after the faults stopped");

    for weeks in 1..=2 {
        let process = simulation.process("sweeper");
        let drain = CancellationToken::new();
        drain.cancel();
        let clock = Clock::starting_at(world.state().clock.now_ms() + 2 * weeks * WEEK_MS);
        simulation.job_tracker(&process, clock).run(&drain).await;
    }
    let state = world.state();
    state.assert_no_violation();
    state.assert_nothing_left();
    (state.hash(), state.tally.clone())
}

/// The virtual time from the leader's crash, or its freezing, until another's first launch runs.
pub fn failover_ms(seed: u64, freeze: bool) -> u64 {
    super::on_virtual_time(async {
        let simulation = Simulation::new(seed, false);
        let world = &simulation.world;
        let story = async {
            simulation.submit(&simulation.spec("job", "out", 400)).await;
            world.sleep(3000..4000).await;
            let leader = world
                .state()
                .files
                .iter()
                .rfind(|(file, _)| file.as_str().contains("/epochs/"))
                .map(|(_, content)| content.clone());
            let leader =
                format!("coordinator-{}", mayflow_protocol::envelope::STORE.decode::<u64>(&leader.unwrap()).unwrap());
            let leader =
                simulation.servers.borrow().iter().find(|(process, _)| *process.name == leader).unwrap().0.clone();
            if freeze {
                leader.pause(600_000)
            } else {
                leader.crash()
            }
            let struck = Instant::now();
            while !world.state().checker.started.iter().any(|attempt| attempt.number >= 1000) {
                sleep(Duration::from_millis(10)).await;
            }
            struck.elapsed().as_millis() as u64
        };
        simulation.with_cluster(Shape::of(2, 2), timeout(CALM_LIMIT, story)).await.unwrap()
    })
}

/// Submits short jobs behind two long ones, and requires that each ends while those still run.
pub fn check_that_no_job_starves(seed: u64) {
    super::on_virtual_time(async {
        let simulation = Simulation::new(seed, false);
        let world = &simulation.world;
        let submit = async |name: &str, maps| simulation.submit(&simulation.spec("job", name, maps)).await.unwrap();
        let story = async {
            let long = [submit("long-1", 500).await, submit("long-2", 500).await];
            for number in 0..3 {
                world.sleep(0..2000).await;
                let short = submit(&format!("short-{number}"), 2).await;
                simulation.until(|state| state.history(short).is_some()).await;
            }
            let state = world.state();
            for job in long {
                let started = state.checker.started.iter().filter(|attempt| attempt.job() == job).count();
                assert!(started > 1 && state.history(job).is_none(), "seed {seed}: {job} started {started} attempts");
            }
        };
        let shape = Shape::of(1, world.draw(1..3));
        simulation.with_cluster(shape, timeout(CALM_LIMIT, story)).await.unwrap();
    });
}

impl Simulation {
    pub(super) fn new(seed: u64, trace: bool) -> Self {
        Self {
            world: World::new(seed, trace),
            servers: RefCell::default(),
            lives: RefCell::default(),
            functions: RefCell::default(),
            retires_early: Cell::new(false),
        }
    }

    /// Runs the clients through a spell of faults, and judges their jobs.
    async fn story(&self, plans: &[Plan]) {
        let world = &self.world;
        let sound_jobs = RefCell::new(None);
        let sound_clients = async {
            let sound = plans.iter().filter(|plan| plan.trouble.is_none());
            let jobs = join_all(sound.map(|plan| self.client(plan))).await;
            sound_jobs.replace(Some(jobs.clone()));
            jobs
        };
        let have_sound_jobs_ended = |state: &State| {
            let jobs = sound_jobs.borrow();
            jobs.as_ref().is_some_and(|jobs| jobs.iter().flatten().all(|job| state.history(*job).is_some()))
        };
        let troubled: Vec<_> = plans.iter().filter(|plan| plan.trouble.is_some()).collect();
        let submitting = Cell::new(troubled.len());
        let troubled_client = async |plan: &Plan| {
            let job = self.client(plan).await;
            submitting.set(submitting.get() - 1);
            let (job, (trouble, ending)) = job.zip(plan.trouble)?;
            self.cause(job, trouble, ending, self.until(have_sound_jobs_ended)).await;
            Some(job)
        };
        let rerun = Cell::new(None);
        // Until then, a client that crashes needs its idempotency key.
        let hasten_retirement = async {
            self.until(|_| sound_jobs.borrow().is_some() && submitting.get() == 0).await;
            let first = sound_jobs.borrow().iter().flatten().next().copied().flatten();
            let is_alone = plans[1..].iter().all(|plan| plan.spec.output != plans[0].spec.output);
            if let Some(first) = first.filter(|_| plans[0].spec.is_in_place() && is_alone) {
                rerun.set(self.overwrite_after(first).await);
            }
            self.retires_early.set(world.draw(0..2) == 0);
        };
        let troubled_clients = join_all(troubled.iter().map(|plan| troubled_client(plan)));
        let (sound, troubled, (), ()) =
            tokio::join!(biased; sound_clients, troubled_clients, hasten_retirement, self.nemesis());

        // Whatever is late or paused must have had its chance to do harm.
        let settled = sleep(Duration::from_secs(9));
        let submitted = [sound, troubled.clone()].concat();
        let is_queue_empty = |state: &State| state.below(&location("store/live")).is_empty();
        let all: Vec<_> = submitted.iter().flatten().copied().chain(rerun.get()).collect();
        self.until(|state| all.iter().all(|job| state.history(*job).is_some()) && is_queue_empty(state)).await;
        settled.await;
        self.judge(plans, &submitted);
        if let Some(rerun) = rerun.get() {
            world.state().count("tables rerun at once");
            world.state().judge(rerun, Excuses::default());
        }

        for ended in troubled.into_iter().flatten() {
            let Some(job) = self.reuse_output(ended).await else { continue };
            self.until(|state| state.history(job).is_some() && is_queue_empty(state)).await;
            world.state().judge(job, Excuses::default());
        }
    }

    pub(super) async fn until(&self, holds: impl Fn(&State) -> bool) {
        while !holds(&self.world.state()) {
            self.world.state().assert_no_violation();
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub(super) fn process(&self, role: &str) -> Process {
        *self.lives.borrow_mut() += 1;
        Process::new(&self.world, format!("{role}-{}", self.lives.borrow()))
    }

    fn job_tracker(&self, process: &Process, clock: Clock) -> JobTracker {
        let defaults = mayflow_coordinator::Config::new(Queue::Cluster);
        let functions = self.functions.borrow().clone();
        let pools = vec![self.world.choose(&["ada=1", "ada=3", "ada=1/2"]).parse().unwrap()];
        let scheduler = mayflow_scheduler::Config {
            sharing: Sharing { is_fair: true, pools },
            replica: *self.lives.borrow(),
            tracker_expiry: Duration::from_secs(5),
            snapshot_interval: self.world.draw(2..8),
            jobs_at_full_pace: self.world.choose(&[1, 50]).try_into().unwrap(),
            autoscaling: functions.as_ref().map(|_| Autoscaling { max_workers: 3, slots_per_worker: 1 }),
            checks_invariants: true,
        };
        let config = mayflow_coordinator::Config {
            scheduler,
            sweep_interval: Duration::from_secs(7),
            host: process.name.to_string(),
            retire_after: if self.retires_early.get() { Duration::from_secs(1) } else { defaults.retire_after },
            ..defaults
        };
        functions
            .into_iter()
            .fold(JobTracker::new(process.job_trackers_store(), process.bus(), clock, config), |tracker, functions| {
                tracker.with_functions(functions)
            })
    }

    /// As S3 does when a job is submitted.
    pub(super) fn invoke(&self, invoke: Invoke) {
        if !self.world.strikes("invokes lost", |faults| faults.message_lost) {
            self.functions.borrow().as_ref().unwrap().1.send(invoke).unwrap();
        }
    }

    pub(super) async fn with_cluster<T>(&self, shape: Shape, story: impl Future<Output = T>) -> T {
        self.world.state().nats = (shape.coordinators == 0).then(Server::asleep);
        let (invoker, mut invokes) = mpsc::unbounded_channel();
        self.functions.replace(shape.autoscales.then(|| Arc::new(SimFunctions(self.world.clone(), invoker.clone()))));
        let coordinators = (0..shape.coordinators).map(|_| self.supervise(true));
        let servers = coordinators.chain((0..shape.workers).map(|_| self.supervise(false)));
        let lambda = async {
            let mut running = FuturesUnordered::new();
            let mut schedule = tokio::time::interval(shape.schedule);
            loop {
                tokio::select! {
                    biased;
                    Some(()) = running.next() => {}
                    Some(invoke) = invokes.recv() => running.push(self.function(invoke, shape)),
                    _ = schedule.tick(), if shape.coordinators == 0 => running.push(self.function(Invoke::JobTracker(None), shape)),
                }
            }
        };
        let result = tokio::select! {
            biased;
            result = story => result,
            _ = join_all(servers), if shape.coordinators + shape.workers > 0 => unreachable!("supervisors never end"),
            () = lambda => unreachable!("Lambda never ends"),
        };
        self.functions.take();
        self.world.state().nats = None;
        result
    }

    /// Keeps one server running. Each life starts with nothing.
    async fn supervise(&self, is_coordinator: bool) {
        loop {
            if is_coordinator {
                let clock = self.world.new_clock();
                self.live("coordinator", async |process, drain| self.job_tracker(process, clock).run(drain).await)
                    .await;
            } else {
                self.live("worker", async |process, drain| self.work(process, None, drain).await).await;
            }
            self.world.sleep(1..2000).await;
        }
    }

    async fn function(&self, invoke: Invoke, Shape { life_ms: (least, most), .. }: Shape) {
        self.world.sleep(20..1500).await;
        let life = Duration::from_millis(self.world.draw(least..most));
        let clock = self.world.new_clock();
        self.world.state().count("functions");
        let body = async |process: &Process, drain: &CancellationToken| match invoke {
            Invoke::Worker(token) => self.work(process, Some(Lifetime::new(token, life)), drain).await,
            // It fails if the store does, and then the schedule wakes another.
            Invoke::JobTracker(succeeds) => drop(self.lead(process, clock, succeeds, life).await),
        };
        self.live("function", body).await;
    }

    async fn lead(&self, process: &Process, clock: Clock, succeeds: Option<u64>, life: Duration) -> Result<()> {
        let end = Instant::now() + life;
        // Before anything else starts, since it is named after the last process that did.
        let mut tracker = self.job_tracker(process, clock);
        let nats = Some(OnDemand { service: Arc::new(SimService(process.clone())), idle_time: Some(IDLE_TIME) });
        let wake = Wake { store: process.job_trackers_store(), clock, name: "jobtracker".into(), nats };
        match wake.run(async { Ok(process.bus()) }, life).await {
            Ok(Some(_)) => tracker.run_function(succeeds, end.saturating_duration_since(Instant::now())).await,
            Ok(None) => Ok(()),
            Err(error) => wake.declare(Some(&error)).await,
        }
    }

    async fn work(&self, process: &Process, lifetime: Option<Lifetime>, drain: &CancellationToken) {
        let config = mayflow_worker::Config::new(process.name.to_string().into(), self.world.draw(1..4) as u32);
        let config = mayflow_worker::Config { drain_timeout: Duration::from_secs(1), lifetime, ..config };
        let runner = SimRunner { process: process.clone() };
        TaskTracker::new(process.bus(), Arc::new(runner), config).run(drain).await.unwrap();
    }

    /// Runs one life of a server, where the nemesis can reach it.
    async fn live(&self, role: &str, body: impl AsyncFnOnce(&Process, &CancellationToken)) {
        let process = self.process(role);
        let drain = CancellationToken::new();
        self.servers.borrow_mut().push((process.clone(), drain.clone()));
        process.run(body(&process, &drain)).await;
        self.servers.borrow_mut().retain(|(other, _)| other.name != process.name);
    }

    /// Strikes servers at random moments for a while, then ends every fault.
    pub(super) async fn nemesis(&self) {
        let end = Instant::now() + Duration::from_millis(self.world.draw(2000..20_000));
        while Instant::now() < end {
            self.world.sleep(100..4000).await;
            let servers = self.servers.borrow();
            let Some((process, drain)) = servers.get(self.world.draw(0..6) as usize) else { continue };
            let (what, strike): (_, &dyn Fn()) = match self.world.draw(0..4) {
                0 => ("crashes", &|| process.crash()),
                1 => ("pauses", &|| process.pause(self.world.draw(1..9000))),
                2 => ("partitions", &|| process.cut_off(self.world.draw(1..9000))),
                _ => ("drains", &|| drain.cancel()),
            };
            strike();
            self.world.state().count(what);
        }
        self.world.state().faults = Faults::default();
    }
}
