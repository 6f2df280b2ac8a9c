//! `mayflow doctor`.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use futures::StreamExt;
use mayflow::{ClientOptions, JobClient, JobState, JobStatus};
use mayflow_client::access::{bus_of, store_of};
use mayflow_io::{
    Clock,
    bus::{Bus, Topic},
    store::Store,
};
use mayflow_protocol::{
    Protocol, Queue, Result,
    cluster::{ClusterStatus, JobTrackerFunction, VERSION},
    message::{Health, Message},
};
use serde::Serialize;

use crate::format::{Format, count, table};

const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
/// Longer than the time between two heartbeats.
const LISTEN_TIME: Duration = Duration::from_millis(1500);
const STORE_PATIENCE: Duration = Duration::from_secs(15);
const STUCK_JOBS_SHOWN: usize = 5;

#[derive(Serialize)]
struct Check {
    check: &'static str,
    ok: bool,
    /// What was found and, if that is wrong, what to do.
    detail: String,
}

impl Check {
    fn new(check: &'static str, found: Result<String, String>) -> Self {
        Self { check, ok: found.is_ok(), detail: found.unwrap_or_else(|fault| fault) }
    }
}

pub(crate) async fn run(options: ClientOptions, format: &Format) -> Result<ExitCode> {
    let checks = match JobClient::connect(options).await {
        Ok(client) => examine(&client).await,
        Err(error) => vec![Check::new("options", Err(error.to_string()))],
    };
    let row = |check: &Check| [if check.ok { "ok" } else { "FAIL" }, check.check, &check.detail].map(String::from);
    format.print(&checks, |checks| table(checks.iter().map(row)))?;
    Ok(if checks.iter().all(|check| check.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn examine(client: &JobClient) -> Vec<Check> {
    let store = store_of(client);
    let root = store_of(client).layout.root();
    let stored = tokio::time::timeout(STORE_PATIENCE, Stored::read(store)).await;
    let stored =
        stored.map_err(|_| "it does not answer".to_owned()).and_then(|read| read.map_err(|error| error.to_string()));
    let advise = |fault| {
        format!("{fault}. Check MAYFLOW_STORE, MAYFLOW_S3_ENDPOINT and the AWS credentials, and that the bucket exists")
    };
    let mut checks = vec![Check::new("store", stored.as_ref().map(|_| format!("{root} can be read")).map_err(advise))];
    if stored.is_ok() {
        let refused = store
            .verify_conditions()
            .await
            .map(|()| "the store refuses a second create, and a stale replace".to_owned());
        checks.push(Check::new("create-only writes", refused.map_err(|error| error.to_string())));
        checks.push(Check::new("jobs", jobs(client).await));
    }
    if client.is_embedded() {
        checks.push(Check::new(
            "cluster",
            Ok("jobs run on the embedded cluster, which needs no NATS, JobTracker or worker".to_owned()),
        ));
        return checks;
    }
    let heard = match bus_of(client) {
        Some(bus) => Heard::listen(bus).await.map(Some),
        None => Ok(None),
    };
    let summary = |heard: &Option<Heard>| {
        heard.as_ref().map_or("no URL is set, and a client needs none", |_| "connected").to_owned()
    };
    checks.push(Check::new("NATS", heard.as_ref().map(summary).map_err(Clone::clone)));
    if let Ok(stored) = stored {
        let seen = heard.ok().flatten().unwrap_or_else(|| Heard::recall(&stored));
        checks.extend([
            Check::new("JobTracker", job_tracker(&stored, &seen)),
            Check::new("workers", workers(&stored, &seen)),
        ]);
        checks.push(Check::new("versions", versions(&stored, &seen)));
    }
    checks
}

/// Names the unfinished jobs that wait for someone to put something right.
async fn jobs(client: &JobClient) -> Result<String, String> {
    let jobs = client.jobs(0).await.map_err(|error| error.to_string())?;
    let is_stuck = |job: &&JobStatus| job.waiting_for.is_some() || job.state == JobState::Unknown;
    let cause = |job: &JobStatus| Some(format!("{} waits: {}", job.id, job.diagnostic.as_ref()?));
    let causes: Vec<_> = jobs.iter().filter(is_stuck).filter_map(cause).collect();
    match causes.len() {
        0 => Ok("none is held up".to_owned()),
        1..=STUCK_JOBS_SHOWN => Err(causes.join("; ")),
        all => Err(format!("{}; and {} more", causes[..STUCK_JOBS_SHOWN].join("; "), all - STUCK_JOBS_SHOWN)),
    }
}

struct Stored {
    cluster: ClusterStatus,
    live_jobs: usize,
    function: Option<JobTrackerFunction>,
}

impl Stored {
    async fn read(store: &Store) -> Result<Self> {
        Ok(Self {
            live_jobs: store.list_live(Queue::Cluster).await?.len(),
            function: store.job_tracker_function().await?,
            cluster: store.cluster(Queue::Cluster).await?.unwrap_or_default(),
        })
    }
}

/// Who is there now.
#[derive(Default)]
struct Heard {
    has_leader: bool,
    /// Each worker's name, version, and whether it takes tasks.
    workers: BTreeSet<(String, String, bool)>,
    /// The protocol of any process that has another.
    foreign: Option<Protocol>,
}

impl Heard {
    async fn listen(bus: &Bus) -> Result<Self, String> {
        if !bus.await_connection(CONNECT_PATIENCE).await {
            let fault = bus.fault().unwrap_or_else(|| "it does not answer".to_owned());
            return Err(format!("{fault}. Check that the server runs, and MAYFLOW_NATS and its credentials"));
        }
        let messages = bus.listen(&[Topic::Leader, Topic::Heartbeats]).await.map_err(|error| error.to_string())?;
        let note = async |mut heard: Self, message| {
            match message {
                Message::Heartbeat(beat) => {
                    _ = heard.workers.insert((beat.tracker.to_string(), beat.version, beat.health == Health::Ready))
                }
                Message::Foreign(protocol) => heard.foreign = Some(protocol),
                _ => heard.has_leader = true,
            }
            heard
        };
        Ok(messages.take_until(tokio::time::sleep(LISTEN_TIME)).fold(Self::default(), note).await)
    }

    /// Without NATS, the leader's last summary must do.
    fn recall(Stored { cluster, .. }: &Stored) -> Self {
        let has_leader = cluster.is_fresh(Clock::system().now_ms());
        let trackers = cluster.trackers.iter().filter(|tracker| has_leader && !tracker.silent);
        Self {
            has_leader,
            workers: trackers
                .map(|tracker| (tracker.id.clone(), tracker.version.clone(), tracker.health == Health::Ready))
                .collect(),
            foreign: None,
        }
    }
}

fn job_tracker(Stored { live_jobs, function, .. }: &Stored, heard: &Heard) -> Result<String, String> {
    let unfinished = count(*live_jobs as u64, "unfinished job");
    match (heard.has_leader, function, live_jobs) {
        (true, ..) => Ok(format!("one leads, with {unfinished}")),
        (false, Some(function), 0) => {
            Ok(format!("none runs and no job waits; the next submit wakes {}", function.name))
        }
        (false, Some(function), _) => {
            Err(format!("none leads, with {unfinished}: {}", function.excuse(Clock::system().now_ms())))
        }
        (false, None, _) => Err("none leads. Start `mayflow coordinator` with this store and this NATS".to_owned()),
    }
}

fn workers(Stored { cluster, function, .. }: &Stored, heard: &Heard) -> Result<String, String> {
    match (heard.workers.iter().filter(|(.., is_ready)| *is_ready).count(), &cluster.autoscaler_fault) {
        (_, Some(fault)) => Err(format!(
            "worker functions do not start: {fault}. Read that function's log, and check its name and its concurrency limit"
        )),
        (0, None) if cluster.autoscales || function.is_some() => {
            Ok("none runs; functions start when tasks wait".to_owned())
        }
        (0, None) if heard.workers.is_empty() => {
            Err("there is none. Start `mayflow worker` with this store and this NATS".to_owned())
        }
        (0, None) => Err("each is draining or short of disk space. Free some, or lower --min-free-mb".to_owned()),
        (ready, None) => Ok(format!("{ready} of {} take tasks", heard.workers.len())),
    }
}

fn versions(Stored { cluster, .. }: &Stored, heard: &Heard) -> Result<String, String> {
    if let Some(protocol) = heard.foreign {
        return Err(Message::advice_on_foreign(protocol));
    }
    let all = heard.workers.iter().map(|(_, version, _)| version).chain([&cluster.version]);
    match all.filter(|version| !version.is_empty() && *version != VERSION).collect::<BTreeSet<_>>() {
        others if others.is_empty() => Ok(format!("all are {VERSION}")),
        others => Err(format!(
            "this command is {VERSION}, and the cluster also has {others:?}. Upgrade the cluster and its clients to one release"
        )),
    }
}
