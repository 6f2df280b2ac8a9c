//! Scheduling policy, as scripts. Safety under faults is the simulator's to test.

use std::sync::Arc;

use mayflow_protocol::{
    AttemptId,
    counters::Counters,
    fs::Location,
    message::Health,
    settings::Settings,
    spec::{JobSpec, ProgramRef},
    store::Queue,
    task::{Launch, Outcome, Progress},
};

use super::*;

/// A scheduler with one map-only job, whose appends land at once.
struct Script {
    scheduler: Scheduler,
    now_ms: u64,
    /// Launches that have not been looked at, as `tracker:map_attempt`.
    launched: Vec<String>,
    appends: u32,
    closed: Option<JobStatus>,
}

fn job() -> JobId {
    JobId::new(0, 1)
}

fn launch(name: &str) -> Launch {
    Launch { attempt: format!("attempt_197001010000_0001_m_{name}").parse().unwrap(), round: 0 }
}

fn succeeded() -> Outcome {
    Outcome::Succeeded { counters: Counters::default(), shuffle_bytes: 0 }
}

impl Script {
    fn new(maps: u32, given: &[(&str, &str)]) -> Self {
        let mut settings = Settings::default();
        given.iter().for_each(|(name, value)| settings.set(name, value).unwrap());
        let (name, submitted_ms, write_id, key, job_type, parameters, reduces, split_pages) = Default::default();
        let (queue, program, output) = (Queue::Cluster, ProgramRef::Host, Location::parse("/out").unwrap());
        let spec = JobSpec {
            name,
            submitted_ms,
            write_id,
            key,
            queue,
            program,
            job_type,
            parameters,
            settings,
            output,
            maps,
            reduces,
            split_pages,
        };
        let scheduler = Scheduler::new(1, &Config::new(queue), 0);
        let mut script = Self { scheduler, now_ms: 1000, launched: Vec::new(), appends: 0, closed: None };
        script.feed(Input::Loaded(
            job(),
            Box::new(Replayed { ledger: Ledger::new(&spec), spec: Arc::new(spec), sequence: 0, epoch: 0 }),
        ));
        script
    }

    fn feed(&mut self, input: Input) {
        for effect in self.scheduler.step(input, self.now_ms) {
            match effect {
                Effect::Append(_) => {
                    self.appends += 1;
                    self.feed(Input::Appended(job()));
                }
                Effect::Close(closing) => self.closed = Some(closing.status),
                Effect::Send(tracker, actions) => {
                    for action in actions {
                        if let TaskTrackerAction::LaunchTask(Launch { attempt: AttemptId { task, number }, .. }) =
                            action
                        {
                            self.launched.push(format!("{tracker}:{}_{number}", task.index));
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Sends the heartbeat of a tracker with one slot, and returns the launches since the last.
    fn beat(&mut self, tracker: &str, running: Option<&str>, result: Option<(&str, Outcome)>) -> Vec<String> {
        self.now_ms += 1;
        self.feed(Input::Heartbeat(Heartbeat {
            tracker: tracker.to_owned().into(),
            sequence: self.now_ms,
            epoch: 1,
            slots: 1,
            health: Health::Ready,
            jobs: vec![job()],
            running: running
                .map(|name| (launch(name), Progress { ticks: self.now_ms, ..Progress::default() }))
                .into_iter()
                .collect(),
            results: result.map(|(name, outcome)| (launch(name), outcome)).into_iter().collect(),
        }));
        std::mem::take(&mut self.launched)
    }

    fn idle(&mut self, tracker: &str) -> Vec<String> {
        self.beat(tracker, None, None)
    }

    fn end(&mut self, tracker: &str, attempt: &str, outcome: Outcome) -> Vec<String> {
        self.beat(tracker, None, Some((attempt, outcome)))
    }

    fn fail(&mut self, tracker: &str, attempt: &str) -> Vec<String> {
        self.end(tracker, attempt, Outcome::Failed("broken".into()))
    }

    fn wait(&mut self, milliseconds: u64) {
        self.now_ms += milliseconds;
        self.feed(Input::Tick);
    }

    fn diagnostic(&self) -> String {
        self.closed.clone().and_then(|status| status.diagnostic).unwrap_or_default()
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_retry_waits_for_another_tracker_while_new_work_goes_on() {
    let mut script = Script::new(3, &[]);
    assert_eq!([script.idle("a"), script.idle("b")], [["a:0_0"], ["b:1_0"]]);
    assert_eq!(script.fail("a", "0_0"), ["a:2_0"]);
    assert_eq!(script.end("a", "2_0", succeeded()), NOTHING);
    assert_eq!(script.end("b", "1_0", succeeded()), ["b:0_1"]);
    assert_eq!(script.fail("b", "0_1"), ["a:0_2"]);
}

#[test]
fn a_tracker_that_keeps_failing_is_avoided_unless_it_is_the_only_one() {
    let mut script = Script::new(9, &[("mapred.max.tracker.failures", "2")]);
    assert_eq!([script.idle("a"), script.idle("b")], [["a:0_0"], ["b:1_0"]]);
    assert_eq!(script.fail("a", "0_0"), ["a:2_0"]);
    assert_eq!(script.fail("a", "2_0"), NOTHING);
    assert_eq!(script.end("b", "1_0", succeeded()), ["b:0_1"]);
    script.wait(4000);
    assert_eq!(script.idle("a"), ["a:2_1"]);
}

#[test]
fn a_lost_launch_is_repeated_and_at_last_expires() {
    let mut script = Script::new(1, &[("mayflow.task.maxkills", "1")]);
    assert_eq!(script.idle("a"), ["a:0_0"]);
    let mut repeats = Vec::new();
    for _ in 0..20 {
        script.wait(1000);
        repeats.extend(script.idle("a"));
    }
    assert!(repeats.len() > 5 && repeats.iter().all(|launch| launch == "a:0_0"), "{repeats:?}");
    assert!(script.diagnostic().contains("never started it"), "{:?}", script.closed);
}

#[test]
fn a_silent_tracker_expires_after_fifteen_seconds_and_charges_no_failure() {
    let mut script = Script::new(1, &[("mapreduce.map.maxattempts", "1")]);
    script.idle("a");
    script.wait(14_900);
    assert_eq!(script.idle("b"), NOTHING);
    script.wait(200);
    assert_eq!(script.idle("b"), ["b:0_1"]);
    // The expired attempt's result comes too late to count.
    script.end("a", "0_0", succeeded());
    assert!(script.closed.is_none());
}

#[test]
fn kills_have_their_own_cap() {
    let mut script = Script::new(1, &[("mayflow.task.maxkills", "6")]);
    script.idle("a");
    for number in 0..6 {
        assert!(script.closed.is_none());
        script.end("a", &format!("0_{number}"), Outcome::Killed("gone".into()));
    }
    assert!(script.diagnostic().contains("was lost or killed 6 times"));
}

#[test]
fn a_throttled_task_backs_off_and_is_not_retried_for_ever() {
    let mut script = Script::new(1, &[]);
    script.idle("a");
    for number in 0..1000 {
        assert!(script.closed.is_none());
        assert_eq!(script.end("a", &format!("0_{number}"), Outcome::Throttled("slow down".into())), NOTHING);
        script.wait(30_000);
        script.idle("a");
    }
    script.wait(50);
    assert!(script.diagnostic().contains("did not finish in 1000 attempts. slow down"));
}

#[test]
fn a_backup_needs_a_finished_task_to_compare_with_and_can_be_turned_off() {
    for (speculative, expected) in [("true", &["b:0_1"][..]), ("false", &[])] {
        let mut script = Script::new(2, &[("mapreduce.map.speculative", speculative)]);
        script.idle("a");
        script.idle("b");
        assert_eq!(script.end("b", "1_0", succeeded()), NOTHING);
        let mut launched = Vec::new();
        for _ in 0..4 {
            launched.extend([script.beat("a", Some("0_0"), None), script.idle("b")].concat());
            script.wait(900);
        }
        assert_eq!([launched, script.launched].concat(), expected);
    }
}

#[test]
fn results_are_batched_into_four_appends_a_second() {
    let mut script = Script::new(1001, &[]);
    script.idle("a");
    for map in 0..1000 {
        script.end("a", &format!("{map}_0"), succeeded());
    }
    assert_eq!(script.appends, 1 + 4);
    script.end("a", "1000_0", succeeded());
    assert!(script.closed.is_some(), "the end of a phase waits for no batch");
}
