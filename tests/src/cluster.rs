//! A cluster of real processes: its own NATS server, and a store on S3 behind a fault proxy.

use std::{fs, ops::Deref};

use mayflow::{
    ClientOptions, Job, Program,
    blocking::{JobClient, RunningJob},
};

use crate::{
    probe::Probe,
    process::{Process, built, eventually, until},
    proxy::Proxy,
    sandbox::{Sandbox, s3_endpoint},
};

pub struct Cluster {
    nats: Option<Process>,
    nats_port: String,
    /// Coordinators and workers reach S3 through this; the test's own client does not.
    pub proxy: Proxy,
    pub client: JobClient,
    pub sandbox: Sandbox,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// Starts `nats-server` on `port`, or on any if that is `-1`. Returns it and its port.
pub fn start_nats(sandbox: &Sandbox, port: &str, args: &[&str]) -> (Process, String) {
    let server = sandbox.spawn(sandbox.command("nats-server", &["-a", "127.0.0.1", "-p", port]).args(args));
    let port = server.says("client connections on 127.0.0.1:");
    (server, port)
}

/// The ID of an attempt of `job`, such as `m_000000_0`.
pub fn attempt_id(job: &RunningJob, attempt: &str) -> String {
    format!("{}_{attempt}", job.id()).replace("job", "attempt")
}

impl Default for Cluster {
    /// NATS runs; no coordinator or worker does yet.
    fn default() -> Self {
        let mut sandbox = Sandbox::default();
        let proxy = Proxy::start(&s3_endpoint());
        let (nats, nats_port) = start_nats(&sandbox, "-1", &[]);
        let store = sandbox.s3("store");
        let url = format!("nats://127.0.0.1:{nats_port}");
        let client =
            JobClient::connect(ClientOptions::new().store(&store).nats(&url).s3_endpoint(s3_endpoint())).unwrap();
        sandbox.env.extend([
            ("MAYFLOW_STORE", store),
            ("MAYFLOW_NATS", url),
            ("MAYFLOW_S3_ENDPOINT", proxy.endpoint()),
        ]);
        fs::create_dir(sandbox.path("notes")).unwrap();
        Self { nats: Some(nats), nats_port, proxy, client, sandbox }
    }
}

impl Cluster {
    pub fn coordinator(&self, args: &[&str]) -> Process {
        self.start(&[&["coordinator", "--listen", "127.0.0.1:0"], args].concat())
    }

    /// Starts a coordinator, and waits until it leads.
    pub fn leader(&self, args: &[&str]) -> Process {
        let leader = self.coordinator(args);
        leader.says("leading");
        leader
    }

    pub fn worker(&self, slots: u32, args: &[&str]) -> Process {
        let worker =
            self.start(&[&["worker", "--listen", "127.0.0.1:0", "--slots", &slots.to_string()], args].concat());
        worker.says("taking tasks");
        worker
    }

    /// Starts a leader and one worker. They run until the result is dropped.
    #[must_use]
    pub fn serve(&self, slots: u32) -> [Process; 2] {
        [self.leader(&[]), self.worker(slots, &[])]
    }

    pub fn stop_nats(&mut self) {
        self.nats = None;
    }

    pub fn restart_nats(&mut self) {
        self.stop_nats();
        self.nats = Some(start_nats(&self.sandbox, &self.nats_port, &[]).0);
    }

    /// A probe that takes notes and waits at the gate.
    pub fn probe(&self) -> Probe {
        Probe { notes: Some(self.path("notes")), map_gate: Some(self.path("gate")), ..Probe::default() }
    }

    /// A job with one map for each of `files`, which writes to `name` on S3.
    pub fn job(&self, name: &str, probe: Probe, files: &[impl AsRef<str>]) -> Job {
        let input = self.s3(&format!("{name}-input"));
        for (index, content) in files.iter().enumerate() {
            self.write(&format!("{input}/{index:04}"), content.as_ref());
        }
        let job = Job::new(probe).program(Program::Path(built("mayflow-lab"))).input(input).output(self.s3(name));
        job.set("mayflow.input.pack", false)
            .set("mapreduce.map.speculative", false)
            .set("mapreduce.reduce.speculative", false)
    }

    pub fn submit(&self, job: Job) -> RunningJob {
        self.client.submit(job).unwrap()
    }

    pub fn open_gate(&self) {
        self.write("gate", "");
    }

    /// The attempts of `job` that have started, as `m_000000_0`.
    pub fn started(&self, job: &RunningJob) -> Vec<String> {
        let prefix = attempt_id(job, "");
        self.list("notes").iter().filter_map(|name| Some(name.strip_prefix(&prefix)?.to_owned())).collect()
    }

    /// Waits for an attempt such as `m_000000_0` to start, and returns the IDs of its processes.
    #[track_caller]
    pub fn await_attempt(&self, job: &RunningJob, attempt: &str) -> Vec<u32> {
        let note = self.path("notes").join(attempt_id(job, attempt));
        eventually(attempt, || fs::read_to_string(&note).ok()).split(' ').map(|id| id.parse().unwrap()).collect()
    }

    /// Waits until nothing of any job is left under way in the store.
    #[track_caller]
    pub fn await_clean_store(&self) {
        until("a clean store", || {
            ["live", "scratch", "claims"]
                .iter()
                .all(|folder| self.list(&self.s3(&format!("store/{folder}"))).is_empty())
        });
    }
}
