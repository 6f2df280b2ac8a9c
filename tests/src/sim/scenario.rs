//! One run: a cluster, its clients and a spell of faults; then calm, and retirement.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::{join_all, select_all};
use mayflow_coordinator::JobTracker;
use mayflow_protocol::{
    ErrorKind, JobId, Result,
    clock::Clock,
    message::Message,
    settings::Settings,
    spec::{JobSpec, ProgramRef},
    status::Priority,
    store::{Queue, Request, Submission},
};
use mayflow_worker::TaskTracker;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Tally,
    process::Process,
    tasks::{POISONED, SimRunner},
    world::{Faults, World, location},
};

/// Every job must end within this time after the faults stop.
const CALM_LIMIT: Duration = Duration::from_secs(300);
const WEEK_MS: u64 = 7 * 24 * 3600 * 1000;

struct Simulation {
    world: World,
    /// The running coordinators and workers, each with the token that drains it.
    servers: RefCell<Vec<(Process, CancellationToken)>>,
    lives: RefCell<u64>,
}

/// What a client sets out to do.
struct Plan {
    submission: Submission,
    kills: bool,
}

pub(super) async fn run(seed: u64, trace: bool) -> (u64, Tally) {
    let simulation = Simulation::new(seed, trace);
    let world = &simulation.world;
    let faults = Faults::draw(&mut world.state().random);
    world.state().faults = faults;
    let plans = simulation.plans();
    let (coordinators, workers) = (world.draw(1..4), world.draw(1..4));
    let story = async {
        let (submitted, ()) =
            tokio::join!(biased; join_all(plans.iter().map(|plan| simulation.client(plan))), simulation.nemesis());
        // Whatever is late or paused must have had its chance to do harm.
        let settled = sleep(Duration::from_secs(9));
        while !submitted.iter().flatten().all(|job| world.state().history(*job).is_some())
            || !world.state().below(&location("store/live")).is_empty()
        {
            world.state().assert_no_violation();
            sleep(Duration::from_millis(250)).await;
        }
        settled.await;
        submitted
    };
    let submitted = simulation.with_cluster(coordinators, workers, timeout(CALM_LIMIT, story)).await;
    world.state().assert_no_violation();
    simulation.judge(&plans, &submitted.expect("a job did not end after the faults stopped"));

    for weeks in 1..=2 {
        let (process, drain) = (simulation.process("sweeper"), CancellationToken::new());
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
        let (world, plan) =
            (&simulation.world, Plan { submission: simulation.submission("job", "out", 400), kills: false });
        let story = async {
            simulation.submit(&plan).await;
            world.sleep(3000..4000).await;
            let leader = world
                .state()
                .files
                .iter()
                .rfind(|(file, _)| file.as_str().contains("/epochs/"))
                .map(|(_, content)| content.clone());
            let leader =
                format!("coordinator-{}", mayflow_protocol::envelope::decode::<u64>(&leader.unwrap()).unwrap());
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
        simulation.with_cluster(2, 2, timeout(CALM_LIMIT, story)).await.unwrap()
    })
}

impl Simulation {
    fn new(seed: u64, trace: bool) -> Self {
        Self { world: World::new(seed, trace), servers: RefCell::default(), lives: RefCell::default() }
    }

    fn process(&self, role: &str) -> Process {
        *self.lives.borrow_mut() += 1;
        Process::new(&self.world, format!("{role}-{}", self.lives.borrow()))
    }

    fn job_tracker(&self, process: &Process, clock: Clock) -> JobTracker {
        let config = mayflow_coordinator::Config {
            replica: *self.lives.borrow(),
            tracker_expiry: Duration::from_secs(5),
            sweep_interval: Duration::from_secs(7),
            snapshot_interval: self.world.draw(2..8),
            ..mayflow_coordinator::Config::new(Queue::Cluster)
        };
        JobTracker::new(process.store(), process.bus(), clock, config)
    }

    async fn with_cluster<T>(&self, coordinators: u64, workers: u64, story: impl Future<Output = T>) -> T {
        let servers = (0..coordinators + workers).map(|place| Box::pin(self.supervise(place < coordinators)));
        tokio::select! {
            biased;
            result = story => result,
            _ = select_all(servers) => unreachable!("supervisors never end"),
        }
    }

    /// Keeps one server running. Each life starts with nothing.
    async fn supervise(&self, coordinator: bool) {
        loop {
            let (process, drain) =
                (self.process(if coordinator { "coordinator" } else { "worker" }), CancellationToken::new());
            self.servers.borrow_mut().push((process.clone(), drain.clone()));
            if coordinator {
                let clock = self.world.state().clock;
                process.run(self.job_tracker(&process, clock).run(&drain)).await;
            } else {
                let (id, slots) = (process.name.to_string().into(), self.world.draw(1..4) as u32);
                let config = mayflow_worker::Config { id, slots, drain_timeout: Duration::from_secs(1) };
                process
                    .run(TaskTracker::new(process.bus(), Arc::new(SimRunner(process.clone())), config).run(&drain))
                    .await;
            }
            self.servers.borrow_mut().retain(|(other, _)| other.name != process.name);
            self.world.sleep(1..2000).await;
        }
    }

    /// Strikes servers at random moments for a while, then ends every fault.
    async fn nemesis(&self) {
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

    /// Some plans repeat the one before with the same key, and some are rivals for its output.
    fn plans(&self) -> Vec<Plan> {
        let mut plans: Vec<Plan> = Vec::new();
        for number in 0..self.world.draw(1..4) {
            let name = if self.world.draw(0..10) == 0 { POISONED } else { "job" };
            let mut submission = self.submission(name, &format!("out-{number}"), self.world.draw(1..7) as usize);
            match (plans.last(), self.world.draw(0..6)) {
                (Some(last), 0) => submission = last.submission.clone(),
                (Some(last), 1) => submission.spec.output = last.submission.spec.output.clone(),
                _ => {}
            }
            plans.push(Plan { submission, kills: self.world.draw(0..4) == 0 });
        }
        plans
    }

    fn submission(&self, name: &str, output: &str, maps: usize) -> Submission {
        let mut settings = Settings::default();
        // Limits so high that only a poisoned job reaches them.
        let attempts = if name == POISONED { "4" } else { "100" };
        for (name, value) in [
            ("mapred.map.max.attempts", attempts),
            ("mapred.reduce.max.attempts", "100"),
            ("mayflow.task.maxkills", "500"),
            ("mapred.task.timeout", "8000"),
        ] {
            settings.set(name, value).unwrap();
        }
        let spec = JobSpec {
            name: name.into(),
            submitted_ms: 0,
            write_id: 0,
            key: Some(output.into()),
            queue: Queue::Cluster,
            program: ProgramRef::Host,
            job_type: name.into(),
            parameters: ().into(),
            settings,
            output: location(output),
            maps: 0,
            reduces: self.world.draw(0..4) as u32,
            split_pages: Vec::new(),
        };
        Submission { spec, splits: vec![Vec::new(); maps], cuts: None }
    }

    /// Repeats `call` in a new process until one survives it and finds the store available.
    async fn persist<T>(&self, call: impl AsyncFn(&Process) -> Result<T>) -> Result<T> {
        loop {
            let process = self.process("client");
            match process.run(call(&process)).await {
                Some(Err(error)) if error.kind() == ErrorKind::Unavailable => {}
                Some(result) => return result,
                None => {}
            }
            self.world.sleep(1..500).await;
        }
    }

    /// Returns none if a rival has the output.
    async fn submit(&self, plan: &Plan) -> Option<JobId> {
        let submit = async |process: &Process| {
            let (store, mut submission) = (process.store(), plan.submission.clone());
            submission.spec.write_id = self.world.draw(0..u64::MAX);
            submission.spec.submitted_ms = self.world.state().clock.now_ms();
            let job = match store.resume_by_key(&submission.spec).await? {
                Some(job) => job,
                None => store.submit(submission).await?,
            };
            process.bus().send(&Message::Nudge);
            Ok(job)
        };
        self.persist(submit)
            .await
            .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::AlreadyExists, "{error}"))
            .ok()
    }

    async fn client(&self, plan: &Plan) -> Option<JobId> {
        self.world.sleep(0..[50, 3000][self.world.draw(0..2) as usize]).await;
        let job = self.submit(plan).await?;
        self.world.sleep(0..2000).await;
        let latest = self.world.state().checker.started.iter().rfind(|attempt| attempt.job() == job).copied();
        let request = match (latest, self.world.draw(0..3)) {
            _ if plan.kills => Request::Kill,
            (Some(attempt), 0) => Request::KillTask(attempt),
            (Some(attempt), 1) => Request::FailTask(attempt),
            _ => Request::SetPriority(0, Priority::High),
        };
        if plan.kills && self.world.draw(0..2) == 0 {
            self.await_last_task(job).await;
        }
        let steer = async |process: &Process| {
            let (store, now_ms) = (process.store(), self.world.state().clock.now_ms());
            if plan.kills {
                store.kill(job, &store.spec(job).await?, now_ms).await?;
            } else if store.is_live(job, Queue::Cluster).await? {
                store.request(job, Queue::Cluster, request).await?;
            }
            process.bus().send(&Message::Nudge);
            Ok(())
        };
        self.persist(steer).await.unwrap();
        Some(job)
    }

    /// Waits until the job is about to commit, so that a kill races with that.
    async fn await_last_task(&self, job: JobId) {
        let is_near = || {
            let state = self.world.state();
            let (spec, manifests) =
                (&state.checker.jobs[&job].spec, state.below(&location(&format!("store/scratch/{job}/manifests"))));
            manifests.len() as u32 + 1 >= spec.tasks(spec.last_phase()).max(2) || state.history(job).is_some()
        };
        while !is_near() {
            self.world.sleep(20..60).await;
        }
    }

    fn judge(&self, plans: &[Plan], submitted: &[Option<JobId>]) {
        let mut judged = BTreeSet::new();
        for (plan, job) in plans.iter().zip(submitted) {
            let spec = &plan.submission.spec;
            let same_output =
                || plans.iter().zip(submitted).filter(|(other, _)| other.submission.spec.output == spec.output);
            let has_rival = same_output().any(|(other, _)| other.submission.spec.key != spec.key);
            assert!(job.is_some() || has_rival, "a job with no rival was refused its output");
            let Some(job) = job else { continue };
            let mut twins =
                same_output().filter(|(other, _)| other.submission.spec.key == spec.key).filter_map(|(_, twin)| *twin);
            assert!(twins.all(|twin| twin == *job), "one idempotency key gave two jobs");
            if judged.insert(job) {
                self.world.state().judge(*job, has_rival || same_output().any(|(other, _)| other.kills));
            }
        }
    }
}
