//! How long scheduling stops when the leader is lost.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    cluster::Cluster,
    probe::Probe,
    process::{Signal, until},
};

/// Prints the time from a signal to the leader until the next leader's first attempt starts, with default settings.
pub fn measure() {
    for (name, signal) in [("SIGKILL", Signal::KILL), ("SIGSTOP", Signal::STOP)] {
        let measure = |_| {
            let cluster = Cluster::default();
            let leader = cluster.leader(&[]);
            let standby = cluster.coordinator(&[]);
            let _worker = cluster.worker(1, &[]);
            standby.says("standing by");
            let job = cluster.submit(cluster.job("out", Probe { delay_ms: 100, ..cluster.probe() }, &["line"; 100]));
            cluster.await_attempt(&job, "m_000002_0");
            thread::sleep(Duration::from_millis(fastrand::u64(..400)));
            leader.signal(signal);
            let struck = Instant::now();
            until("the next leader", || cluster.started(&job).iter().any(|attempt| attempt.ends_with("_1000")));
            struck.elapsed()
        };
        let mut times: Vec<_> = (0..5).map(measure).collect();
        times.sort();
        println!("{name}: scheduling resumed after {:.1?} (median of 5), at worst {:.1?}", times[2], times[4]);
    }
}
