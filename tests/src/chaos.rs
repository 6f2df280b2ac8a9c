//! Jobs on a real cluster whose processes are killed and frozen, and whose NATS and S3 fail and refuse.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use mayflow::OutputMode;

use crate::{
    cluster::Cluster,
    probe::Probe,
    process::{Process, Signal, built, is_alive, until},
    proxy::Fault,
    sandbox::{project, s3_endpoint},
    text::{counted, sorted_lines},
};

const MODES: [OutputMode; 4] =
    [OutputMode::Create, OutputMode::Append, OutputMode::ReplacePartitions, OutputMode::Overwrite];
const MAPS: usize = 8;
const LINES_PER_MAP: usize = 500;
const COORDINATOR_ARGS: &[&str] = &["--tracker-expiry", "4s"];
/// Strikes stop after this many in one job, so that each job can end.
const STRIKES_PER_JOB: u32 = 5;
/// Requests that only a JobTracker makes. A task that is denied just fails.
const DENIALS: [&[&str]; 7] = [
    &["/log/"],
    &["PUT", "/log/"],
    &["/history/"],
    &["_COMMITTING"],
    &["POST", "uploadId="],
    &["PUT", "_SUCCESS"],
    &["?delete"],
];

struct Chaos {
    random: fastrand::Rng,
    /// Two coordinators, then three workers.
    processes: Vec<Process>,
    /// When each frozen process wakes, by its place.
    frozen: BTreeMap<usize, Instant>,
    heal_at: Instant,
    strikes: BTreeMap<&'static str, u32>,
    /// The lines that the latest table should hold.
    table: String,
    cluster: Cluster,
}

/// Runs `jobs` jobs one after another, and a Python script after most, checking each.
/// Returns how many strikes of each kind there were.
pub fn run(jobs: u32, seed: u64) -> BTreeMap<&'static str, u32> {
    let random = fastrand::Rng::with_seed(seed);
    let cluster = Cluster::default();
    let mut chaos = Chaos {
        random,
        processes: Vec::new(),
        frozen: BTreeMap::new(),
        heal_at: Instant::now(),
        strikes: BTreeMap::new(),
        table: String::new(),
        cluster,
    };
    chaos.processes = (0..5).map(|place| chaos.start(place)).collect();
    for number in 0..jobs {
        chaos.run_job(number);
        match number as usize % MODES.len() {
            0 => chaos.run_python("chaos_join.py", number),
            1 => chaos.run_python("chaos_tables.py", number),
            2 => chaos.run_python("checked_revenue.py", number),
            _ => {}
        }
    }
    chaos.strikes
}

impl Chaos {
    fn start(&self, place: usize) -> Process {
        if place < 2 {
            self.cluster.coordinator(COORDINATOR_ARGS)
        } else {
            self.cluster.start(&["worker", "--listen", "127.0.0.1:0", "--slots", "1"])
        }
    }

    fn run_job(&mut self, number: u32) {
        let file = |map| (0..LINES_PER_MAP).map(|line| format!("{number} {map} {line}\n")).collect::<String>();
        let name = format!("out-{number}");
        // Each fourth job makes a table, which the next three then write in place.
        let mode = MODES[number as usize % MODES.len()];
        let output = self.cluster.s3(&format!("table-{}", number as usize / MODES.len()));
        let files = (0..MAPS).map(file).collect::<Vec<_>>();
        // Scattered lines come out once each only if every reduce read the same attempt of every map.
        let probe = Probe { scatter: true, delay_ms: 300, ..Probe::default() };
        let job = self.cluster.job(&name, probe, &files).reducers(3).set("mapreduce.map.speculative", true);
        let job = self.cluster.submit(job.set("mapreduce.reduce.speculative", true).output(&output).mode(mode));
        let started = Instant::now();
        let strikes = self.strike_until(|| job.status().unwrap().state.is_finished());
        let counters = job.wait().unwrap().counters;
        if mode != OutputMode::Append {
            self.table.clear();
        }
        self.table += &files.concat();
        // A lock that may not be deleted stays, until the next job takes it over or its own retires.
        let parts = self.cluster.parts_beside(&output, &["_COMMITTING"]);
        let text = String::from_utf8(parts.into_values().flatten().collect()).unwrap();
        assert_eq!(sorted_lines(&text), counted(self.table.lines()));
        assert_eq!(counters.get("Probe", "LINES"), (MAPS * LINES_PER_MAP) as i64);
        assert_eq!(counters.get("Map-Reduce Framework", "REDUCE_OUTPUT_RECORDS"), (MAPS * LINES_PER_MAP) as i64);
        println!("{} ({mode}) is exact after {strikes} strikes and {:.1} s", job.id(), started.elapsed().as_secs_f32());
    }

    /// Each script checks its own answer, and says when it is ready for strikes.
    fn run_python(&mut self, name: &str, number: u32) {
        let script = project("tests/python").join(name);
        let output = self.cluster.s3(&format!("python-{number}"));
        let mut command = self.cluster.command("sdk-python", &[script.to_str().unwrap(), &output]);
        command.env("PYTHONPATH", project("sdk/python")).env("MAYFLOW_BINARY", built("mayflow"));
        command.env("MAYFLOW_S3_ENDPOINT", s3_endpoint()).env("XDG_CACHE_HOME", self.cluster.path("cache"));
        let mut client = self.cluster.spawn(&mut command);
        until("the script to start", || client.log().contains("ready") || !is_alive(client.id()));
        let strikes = self.strike_until(|| !is_alive(client.id()));
        assert!(client.wait().success(), "{}", client.log());
        println!("{name} is exact after {strikes} strikes");
    }

    /// Returns how many strikes there were.
    fn strike_until(&mut self, has_ended: impl Fn() -> bool) -> u32 {
        let mut strikes = 0;
        let mut next_strike = Instant::now();
        until("the job to end", || {
            self.recover();
            if strikes < STRIKES_PER_JOB && Instant::now() >= next_strike {
                self.strike();
                strikes += 1;
                next_strike = Instant::now() + Duration::from_millis(self.random.u64(200..1200));
            }
            has_ended()
        });
        strikes
    }

    fn strike(&mut self) {
        let place = self.random.usize(..self.processes.len());
        let pause = Duration::from_millis(self.random.u64(500..6000));
        let kind = match self.random.u32(..13) {
            0..4 => {
                self.frozen.remove(&place);
                self.processes[place] = self.start(place);
                if place < 2 { "SIGKILL of a coordinator" } else { "SIGKILL of a worker" }
            }
            4..7 => {
                self.processes[place].signal(Signal::STOP);
                self.frozen.insert(place, Instant::now() + pause);
                if place < 2 { "SIGSTOP of a coordinator" } else { "SIGSTOP of a worker" }
            }
            7 => {
                self.cluster.restart_nats();
                "restart of NATS"
            }
            8..11 => {
                self.cluster.proxy.deny(&[DENIALS[self.random.usize(..DENIALS.len())]]);
                self.heal_at = Instant::now() + pause;
                "spell of denials"
            }
            _ => {
                let mut random = self.random.fork();
                let percent = [20, 50, 100][self.random.usize(..3)];
                let faults = [Fault::Throttle, Fault::CutBefore, Fault::CutAfter];
                self.cluster
                    .proxy
                    .set(move |_| if random.u32(..100) < percent { faults[random.usize(..3)] } else { Fault::None });
                self.heal_at = Instant::now() + pause / 2;
                "spell of S3 faults"
            }
        };
        *self.strikes.entry(kind).or_default() += 1;
    }

    /// Ends the faults that are due to end and, as a supervisor would, restarts what could not start through one.
    fn recover(&mut self) {
        let now = Instant::now();
        for (place, _) in self.frozen.extract_if(.., |_, wake| now >= *wake) {
            self.processes[place].signal(Signal::CONT);
        }
        if now >= self.heal_at {
            self.cluster.proxy.heal();
        }
        for place in 0..self.processes.len() {
            if !is_alive(self.processes[place].id()) {
                assert!(
                    !self.processes[place].log().contains("listening"),
                    "a process died by itself: {}",
                    self.processes[place].log()
                );
                self.frozen.remove(&place);
                self.processes[place] = self.start(place);
            }
        }
    }
}
