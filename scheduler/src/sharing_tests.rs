//! How jobs share the slots.

use std::{collections::VecDeque, sync::Arc};

use mayflow_protocol::{
    FeatureLevel, Location, job_id,
    message::{Health, Heartbeat, TaskTrackerAction},
    number_of,
    plan::Plan,
    spec::JobSpec,
    task::{Launch, Outcome, Progress},
};

use crate::*;

/// One tracker, whose attempts end in the order in which they began.
struct Team {
    scheduler: Scheduler,
    slots: u32,
    now_ms: u64,
    running: VecDeque<Launch>,
    jobs: u32,
    invokes: usize,
}

impl Team {
    fn new(slots: u32, pools: &[&str], change: fn(&mut Config)) -> Self {
        let mut config = Config::new(1);
        config.sharing.pools = pools.iter().map(|pool| pool.parse().unwrap()).collect();
        change(&mut config);
        let scheduler = Scheduler::new(1, &config, 0);
        let mut team = Self { scheduler, slots, now_ms: 1000, running: VecDeque::new(), jobs: 0, invokes: 0 };
        team.beat(None);
        team
    }

    /// Jobs are numbered from 0.
    fn submit(&mut self, user: &str, maps: u32, reduces: u32, settings: &[(&str, &str)]) {
        let plan = Some(Plan { id: 0, maps, reduces, bytes: 0, files: 0, pages: vec![0] });
        let mut spec = JobSpec { plan, user: user.into(), ..JobSpec::new("job", Location::on_s3("out").unwrap()) };
        settings.iter().for_each(|(name, value)| spec.settings.set(name, value).unwrap());
        self.feed(Input::Loaded(
            job_id(0, self.jobs),
            Box::new(Replayed::new(Location::on_s3("store").unwrap(), spec)),
        ));
        self.jobs += 1;
    }

    fn feed(&mut self, input: Input) {
        for effect in self.scheduler.step(input, self.now_ms) {
            match effect {
                Effect::Append(append) => self.feed(Input::Appended(append.job)),
                Effect::Freeze { job, input, .. } => self.feed(Input::Frozen(job, input)),
                Effect::CheckFiles { job, .. } => self.feed(Input::FilesChecked(job, Ok(Arc::default()))),
                Effect::Invoke(_) => self.invokes += 1,
                Effect::Send(_, actions) => {
                    self.running.extend(actions.into_iter().filter_map(|action| match action {
                        TaskTrackerAction::LaunchTask(launch) => Some(launch),
                        _ => None,
                    }))
                }
                _ => {}
            }
        }
    }

    fn beat(&mut self, ended: Option<Launch>) {
        self.now_ms += 1;
        let succeeded = |launch| (launch, Outcome::Succeeded(Box::default()), Progress::default());
        self.feed(Input::Heartbeat(Heartbeat {
            tracker: "tracker".to_owned().into(),
            sequence: self.now_ms,
            epoch: 1,
            slots: self.slots,
            version: String::new(),
            level: FeatureLevel::CURRENT,
            pythons: Vec::new(),
            function: None,
            health: Health::Ready,
            jobs: Vec::new(),
            running: self.running.iter().map(|launch| (*launch, Progress::default())).collect(),
            results: ended.map(succeeded).into_iter().collect(),
        }));
    }

    /// Lets this many attempts end, and returns their jobs.
    fn finish(&mut self, attempts: usize) -> Vec<u32> {
        let mut finish_one = || {
            let ended = self.running.pop_front();
            self.beat(ended);
            number_of(ended.unwrap().attempt.job())
        };
        (0..attempts).map(|_| finish_one()).collect()
    }

    /// How many slots each job has, once all have changed hands.
    fn settle(&mut self) -> Vec<usize> {
        self.finish(2 * self.running.len());
        let slots_of = |job| self.running.iter().filter(|launch| number_of(launch.attempt.job()) == job).count();
        (0..self.jobs).map(slots_of).collect()
    }
}

#[test]
fn pools_share_by_weight_and_their_jobs_share_equally() {
    let mut team = Team::new(12, &["nightly=4"], |_| {});
    team.submit("ada", 999, 0, &[]);
    assert_eq!(team.settle(), [12]);
    team.submit("ada", 999, 0, &[]);
    team.submit("bob", 999, 0, &[]);
    assert_eq!(team.running.len(), 12, "nothing is preempted");
    assert_eq!(team.settle(), [3, 3, 6]);
    team.submit("ada", 999, 0, &[("mapreduce.job.queuename", "nightly")]);
    assert_eq!(team.settle(), [1, 1, 2, 8]);
    team.submit("cy", 999, 0, &[("mapreduce.job.priority", "HIGH")]);
    assert_eq!(team.settle(), [0, 0, 0, 0, 12]);
}

#[test]
fn jobs_take_turns_at_one_slot_and_a_short_one_keeps_it_for_its_reduce() {
    let mut team = Team::new(1, &[], |_| {});
    team.submit("ada", 999, 0, &[]);
    team.submit("bob", 999, 0, &[]);
    assert_eq!(team.finish(4), [0, 1, 0, 1]);

    let mut team = Team::new(2, &[], |_| {});
    team.submit("ada", 999, 0, &[]);
    team.submit("ada", 1, 1, &[]);
    team.finish(1);
    team.running.rotate_right(1);
    assert_eq!(team.finish(1), [1]);
    assert_eq!(number_of(team.running[1].attempt.job()), 1);
}

#[test]
fn first_come_first_served_can_be_kept() {
    let mut team = Team::new(4, &[], |config| config.sharing.is_fair = false);
    team.submit("ada", 999, 0, &[]);
    team.submit("bob", 999, 0, &[]);
    assert_eq!(team.settle(), [4, 0]);
}

#[test]
fn a_cap_holds_for_slots_for_the_backlog_and_for_the_autoscaler() {
    let autoscaled =
        |config: &mut Config| config.autoscaling = Some(Autoscaling { max_workers: 99, slots_per_worker: 1 });
    for (slots, running, invokes) in [(8, 5, 0), (2, 2, 3)] {
        let mut team = Team::new(slots, &["ada=1/5"], autoscaled);
        team.submit("ada", 999, 0, &[]);
        team.submit("ada", 999, 0, &[]);
        team.feed(Input::Tick);
        assert_eq!((team.running.len(), team.invokes, team.scheduler.cluster().backlog), (running, invokes, 5));
    }
}

#[test]
fn a_pool_that_is_badly_written_is_refused() {
    for text in ["ada", "=1", "ada=0", "ada=1.5", "ada=1/", "ada=1/0"] {
        assert!(text.parse::<Pool>().is_err(), "{text}");
    }
}
