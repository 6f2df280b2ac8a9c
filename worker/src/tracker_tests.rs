//! What a tracker's heartbeats say when it has worked for many jobs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::StreamExt;
use mayflow_io::bus::{Bus, InProcess, Topic};
use mayflow_protocol::{
    FeatureLevel, JobId, Location, TaskId, TaskKind, TrackerId, job_id,
    message::{Heartbeat, Message, TaskTrackerAction},
    task::{Launch, Outcome},
};
use tokio_util::sync::CancellationToken;

use crate::{Attempt, Config, TaskRunner, TaskTracker};

struct Instantly;

#[async_trait]
impl TaskRunner for Instantly {
    async fn run(&self, _: &Attempt) -> Outcome {
        Outcome::Succeeded(Box::default())
    }

    fn end_job(&self, _: JobId) {}
}

/// The heartbeats of 11.5 s, in which it runs one task for each of 20 jobs, and no result is acknowledged.
async fn heartbeats(repeat_ms: u64) -> Vec<Heartbeat> {
    let bus = Bus::new(Arc::new(InProcess::default()), &Location::on_s3("store").unwrap());
    let mut messages = bus.listen(&[Topic::Heartbeats]).await.unwrap();
    let id = TrackerId::from("tracker".to_owned());
    let tracker = TaskTracker::new(bus.clone(), Arc::new(Instantly), Config::new(id.clone(), 20));
    let running = tokio::spawn(async move { tracker.run(&CancellationToken::new()).await });
    messages.next().await.unwrap();

    let level = FeatureLevel::CURRENT;
    bus.send(&Message::Leading { epoch: 1, roll_call: 0, repeat_ms, level });
    messages.next().await.unwrap();
    let launch = |job| Launch::new(TaskId { job: job_id(0, job), kind: TaskKind::Map, index: 0 }.attempt(0));
    let actions = (0..20).map(launch).map(TaskTrackerAction::LaunchTask).collect();
    bus.send(&Message::Actions { to: id, epoch: 1, actions, level });

    let messages: Vec<_> = messages.take_until(tokio::time::sleep(Duration::from_millis(11_500))).collect().await;
    running.abort();
    let heartbeat = |message| if let Message::Heartbeat(heartbeat) = message { Some(heartbeat) } else { None };
    messages.into_iter().filter_map(heartbeat).collect()
}

#[tokio::test(start_paused = true)]
async fn heartbeats_name_a_few_jobs_each_and_all_in_turn() {
    let heartbeats = heartbeats(0).await;
    assert!(heartbeats.iter().all(|heartbeat| heartbeat.jobs.len() == 4));
    let named: BTreeSet<_> = heartbeats.iter().rev().take(5).flat_map(|heartbeat| &heartbeat.jobs).collect();
    assert_eq!(named.len(), 20);
}

#[tokio::test(start_paused = true)]
async fn results_are_repeated_as_often_as_the_job_tracker_asks() {
    for (repeat_ms, times) in [(0, 12), (5_000, 3), (u64::MAX, 1)] {
        let sent: usize = heartbeats(repeat_ms).await.iter().map(|heartbeat| heartbeat.results.len()).sum();
        assert_eq!(sent, 20 * times, "{repeat_ms}");
    }
}
