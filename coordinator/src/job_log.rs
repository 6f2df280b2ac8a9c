//! Reading and appending to a job's log.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use mayflow_protocol::{
    Error, JobId, Result, envelope,
    fs::Location,
    log::Record,
    spec::JobSpec,
    store::{Created, PARALLEL_REQUESTS, Store, stem},
};
use serde::{Deserialize, Serialize};

use crate::scheduler::Ledger;

/// A job as its log tells it.
#[derive(Debug)]
pub(crate) struct Replayed {
    pub(crate) spec: Arc<JobSpec>,
    pub(crate) ledger: Ledger,
    /// The number of the next record.
    pub(crate) sequence: u64,
    /// The highest epoch that has written.
    pub(crate) epoch: u64,
}

#[derive(Serialize, Deserialize)]
struct Snapshot<L> {
    epoch: u64,
    ledger: L,
}

/// Replays a job's log from its latest snapshot.
pub(crate) async fn replay(store: &Store, job: JobId) -> Result<Replayed> {
    let layout = &store.layout;
    let snapshots = layout.snapshots(job);
    let (spec, snapshots) = tokio::try_join!(biased; store.spec(job), store.fs.list(&snapshots, None))?;
    let mut replayed = Replayed { ledger: Ledger::new(&spec), spec: Arc::new(spec), sequence: 0, epoch: 0 };
    let mut after = None;
    if let Some(covered) = snapshots.iter().filter_map(|file| stem::<u64>(&file.location)).max() {
        let Snapshot { epoch, ledger } = store.read(&layout.snapshot(job, covered)).await?;
        replayed = Replayed { ledger, epoch, sequence: covered + 1, ..replayed };
        after = Some(layout.log_record(job, covered));
    }
    // A listing may miss a record that is written meanwhile, so it only says where the log ends.
    let listed = store.fs.list(&layout.log(job), after.as_ref()).await?;
    let end = listed.iter().filter_map(|file| stem::<u64>(&file.location)).max().map_or(0, |last| last + 1);
    let read = |sequence| read_record(store, layout.log_record(job, sequence));
    let mut records = futures::stream::iter(replayed.sequence..end).map(read).buffered(PARALLEL_REQUESTS);
    while let Some(record) = records.try_next().await? {
        for event in &record.events {
            replayed.ledger.check(event)?;
            replayed.ledger.apply(event);
        }
        replayed.epoch = replayed.epoch.max(record.epoch);
        replayed.sequence += 1;
    }
    Ok(replayed)
}

async fn read_record(store: &Store, file: Location) -> Result<Record> {
    let record = mayflow_protocol::fs::if_found(store.read(&file).await)?;
    record.ok_or_else(|| Error::corrupt(format!("{file} is missing, though later records exist")))
}

/// Appends `record`, and returns whether it is ours that the log now holds.
///
/// After an error the outcome is unknown: call again with the same record, or never append again.
pub(crate) async fn append(store: &Store, job: JobId, sequence: u64, record: &Record) -> Result<bool> {
    Ok(store.create(&store.layout.log_record(job, sequence), envelope::encode(record)?).await? == Created::Ours)
}

/// Saves the state after the record `sequence`, which must already be in the log.
pub(crate) async fn save_snapshot(store: &Store, job: JobId, sequence: u64, epoch: u64, ledger: &Ledger) -> Result<()> {
    store.write(&store.layout.snapshot(job, sequence), &Snapshot { epoch, ledger }).await
}
