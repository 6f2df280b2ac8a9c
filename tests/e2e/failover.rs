//! Losing the JobTracker, NATS or a worker.

use mayflow::{JobState, blocking::RunningJob};
use mayflow_tests::{
    cluster::Cluster,
    probe::Probe,
    process::{Signal, is_alive, until},
};

const FILES: [&str; 3] = ["done", "wait", "later"];
const QUICK_EXPIRY: &[&str] = &["--tracker-expiry", "3s"];

/// Submits a job whose first map is logged and whose second is running, on a worker with one slot.
fn half_done(cluster: &Cluster, probe: Probe) -> RunningJob {
    let job = cluster.submit(cluster.job("out", probe, &FILES));
    cluster.await_attempt(&job, "m_000001_0");
    until("the first map to be logged", || job.status().unwrap().maps.done >= 1);
    job
}

#[track_caller]
fn finish(cluster: &Cluster, job: &RunningJob) -> mayflow::Counters {
    cluster.open_gate();
    let counters = job.wait().unwrap().counters;
    assert_eq!(cluster.text(&cluster.s3("out")), "done\t1\nlater\t1\nwait\t1\n");
    assert_eq!(counters.get("Probe", "LINES"), 3);
    counters
}

#[test]
fn a_standby_adopts_running_attempts_and_repeats_no_logged_task() {
    let cluster = Cluster::default();
    let leader = cluster.leader(&[]);
    let standby = cluster.coordinator(&[]);
    let _worker = cluster.worker(1, &[]);
    standby.says("standing by");
    let job = half_done(&cluster, cluster.probe());
    drop(leader);
    standby.says("leading");
    finish(&cluster, &job);
    assert_eq!(cluster.started(&job), ["m_000000_0", "m_000001_0", "m_000002_1000", "r_000000_1000"]);
    cluster.await_clean_store();
}

#[test]
fn a_frozen_leader_that_wakes_changes_nothing() {
    let cluster = Cluster::default();
    let leader = cluster.leader(&[]);
    let standby = cluster.coordinator(&[]);
    let _worker = cluster.worker(1, &[]);
    let job = half_done(&cluster, cluster.probe());
    leader.signal(Signal::STOP);
    standby.says("leading");
    finish(&cluster, &job);
    cluster.await_clean_store();
    let state = || (cluster.list(&cluster.s3("")), job.status().unwrap(), cluster.started(&job));
    let before = state();
    leader.signal(Signal::CONT);
    leader.says("standing by");
    assert_eq!(state(), before);
}

#[test]
fn a_kill_and_a_result_both_wait_for_the_next_jobtracker() {
    let cluster = Cluster::default();
    let leader = cluster.leader(&[]);
    let _worker = cluster.worker(1, &[]);
    let job = half_done(&cluster, cluster.probe());
    let doomed = cluster.submit(cluster.job("doomed", cluster.probe(), &FILES));
    until("the job to be adopted", || doomed.status().unwrap().waiting_for.is_some());
    drop(leader);
    doomed.kill().unwrap();
    assert!(doomed.status().unwrap().diagnostic.unwrap().contains("kill is requested"));
    cluster.open_gate();
    let _next = cluster.leader(&[]);
    assert_eq!(finish(&cluster, &job).get("Job Counters", "TOTAL_LAUNCHED_MAPS"), 3);
    assert_eq!((doomed.status().unwrap().state, cluster.started(&doomed).len()), (JobState::Killed, 0));
}

#[test]
fn an_outage_of_nats_longer_than_the_expiry_loses_no_attempt() {
    let mut cluster = Cluster::default();
    let leader = cluster.leader(QUICK_EXPIRY);
    let _worker = cluster.worker(1, &[]);
    let job = half_done(&cluster, cluster.probe());
    cluster.stop_nats();
    leader.says("cannot reach NATS");
    std::thread::sleep(std::time::Duration::from_secs(4));
    cluster.restart_nats();
    finish(&cluster, &job);
    assert_eq!(cluster.started(&job).len(), 4);
}

#[test]
fn a_killed_worker_leaves_no_process_and_loses_no_finished_map() {
    let cluster = Cluster::default();
    let _leader = cluster.leader(QUICK_EXPIRY);
    let worker = cluster.worker(1, &[]);
    let job = half_done(&cluster, Probe { grandchild: true, ..cluster.probe() });
    let processes = cluster.await_attempt(&job, "m_000001_0");
    let scratch = cluster.list("tmp");
    drop(worker);
    until("its processes to end", || !processes.iter().any(|id| is_alive(*id)));
    let _next = cluster.worker(1, &[]);
    assert!(!scratch.is_empty() && scratch.iter().all(|file| !cluster.path("tmp").join(file).exists()));
    let counters = finish(&cluster, &job);
    assert_eq!(cluster.started(&job), ["m_000000_0", "m_000001_0", "m_000001_1", "m_000002_0", "r_000000_0"]);
    assert_eq!(["NUM_KILLED_MAPS", "NUM_FAILED_MAPS"].map(|name| counters.get("Job Counters", name)), [1, 0]);
}

#[test]
fn a_paused_worker_that_wakes_after_its_replacement_counts_once() {
    let cluster = Cluster::default();
    let _leader = cluster.leader(QUICK_EXPIRY);
    let paused = cluster.worker(1, &[]);
    let job = half_done(&cluster, Probe { reduce_gate: Some(cluster.path("reduce-gate")), ..cluster.probe() });
    paused.signal(Signal::STOP);
    let _replacement = cluster.worker(1, &[]);
    cluster.open_gate();
    cluster.await_attempt(&job, "r_000000_0");
    paused.signal(Signal::CONT);
    // Only the woken worker has a slot, so this ends after the leader has heard its stale result.
    cluster.submit(cluster.job("other", Probe::default(), &["a"])).wait().unwrap();
    cluster.write("reduce-gate", "");
    finish(&cluster, &job);
}

#[test]
fn sigterm_lets_a_task_finish_and_then_hands_back_what_cannot() {
    let cluster = Cluster::default();
    let _leader = cluster.leader(&[]);
    let mut hasty = cluster.worker(1, &["--drain-timeout", "0s"]);
    let job = half_done(&cluster, cluster.probe());
    hasty.signal(Signal::TERM);
    assert!(hasty.wait().success());
    let mut patient = cluster.worker(1, &[]);
    cluster.await_attempt(&job, "m_000001_1");
    patient.signal(Signal::TERM);
    patient.says("draining");
    cluster.open_gate();
    assert!(patient.wait().success());
    assert!(cluster.list("tmp").is_empty());
    let _last = cluster.worker(1, &[]);
    finish(&cluster, &job);
    assert_eq!(cluster.started(&job), ["m_000000_0", "m_000001_0", "m_000001_1", "m_000002_0", "r_000000_0"]);
    assert_eq!(job.status().unwrap().failures, []);
}
