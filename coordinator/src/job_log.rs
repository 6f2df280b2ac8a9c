//! Reading and appending to a job's log.

use futures::TryStreamExt;
use mayflow_protocol::{
    ErrorKind, JobId, Result, envelope,
    log::Record,
    store::{Created, Queue, Store, stem},
};
use serde::{Deserialize, Serialize};

use crate::scheduler::{RECORD_WEIGHT, Replayed};

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot<L> {
    pub(crate) epoch: u64,
    pub(crate) ledger: L,
}

/// Replays a job's log from its latest snapshot.
pub(crate) async fn replay(store: &Store, job: JobId, queue: Queue) -> Result<Replayed> {
    let folder = store.layout.snapshots(job);
    let (spec, snapshots, submission) =
        tokio::try_join!(biased; store.spec(job), store.fs.list(&folder, None), store.submission_usage(job, queue))?;
    let mut replayed = Replayed::new(store.layout.root().clone(), spec);
    if let Some(covered) = snapshots.iter().filter_map(|file| stem::<u64>(&file.location)).max() {
        match store.read(&store.layout.snapshot(job, covered)).await {
            Ok(Snapshot { epoch, ledger }) => replayed = Replayed { ledger, epoch, sequence: covered + 1, ..replayed },
            // The log has all that a snapshot has.
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                tracing::warn!(%job, "replaying the whole log: {error}")
            }
            Err(error) => return Err(error),
        }
    }
    let mut records = store.read_log(job, replayed.sequence).await?;
    while let Some(record) = records.try_next().await? {
        for event in &record.events {
            replayed.ledger.check(event)?;
            replayed.ledger.apply(event);
        }
        replayed.epoch = replayed.epoch.max(record.epoch);
        replayed.sequence += 1;
        replayed.since_snapshot += RECORD_WEIGHT + record.events.len() as u64;
    }
    Ok(if replayed.ledger.adoptions == 0 { Replayed { submission, ..replayed } } else { replayed })
}

/// Appends `record`, and returns whether it is ours that the log now holds.
///
/// After an error the outcome is unknown: call again with the same record, or never append again.
pub(crate) async fn append(store: &Store, job: JobId, sequence: u64, record: &Record) -> Result<bool> {
    Ok(store.create(&store.layout.log_record(job, sequence), envelope::encode(record)?).await? == Created::Ours)
}
