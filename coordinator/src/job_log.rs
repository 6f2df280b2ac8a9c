//! Reading and appending to a job's log.

use futures::TryStreamExt;
use mayflow_io::store::{Created, Store, decode, stem};
use mayflow_protocol::{Error, ErrorKind, FeatureLevel, JobId, Result, envelope::LOG, live::Ticket, log::Record};
use mayflow_scheduler::{Ledger, RECORD_WEIGHT, Replayed};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Snapshot<L> {
    epoch: u64,
    ledger: L,
}

/// Replays a job's log from its latest snapshot, for a JobTracker of `level`.
pub(crate) async fn replay(store: &Store, ticket: Ticket, level: FeatureLevel) -> Result<Replayed> {
    let job = ticket.job;
    let (spec, snapshot, submission) =
        tokio::try_join!(biased; store.spec(job), latest_snapshot(store, job), store.submission_usage(ticket))?;
    spec.check_level(level, "the JobTracker")?;
    let mut replayed = Replayed::new(store.layout.root().clone(), spec);
    if let Some((covered, Snapshot { epoch, ledger })) = snapshot {
        replayed = Replayed { ledger, epoch, sequence: covered + 1, ..replayed };
    }
    let mut records = store.read_log(job, replayed.sequence).await?;
    while let Some(record) = records.try_next().await? {
        replayed.ledger.replay(&record, |_| {})?;
        replayed.epoch = replayed.epoch.max(record.epoch);
        replayed.sequence += 1;
        replayed.since_snapshot += RECORD_WEIGHT + record.events.len() as u64;
    }
    Ok(if replayed.ledger.adoptions == 0 { Replayed { submission, ..replayed } } else { replayed })
}

/// The latest snapshot, and the number of the last record that it covers. None if there is none that can be used.
async fn latest_snapshot(store: &Store, job: JobId) -> Result<Option<(u64, Snapshot<Ledger>)>> {
    let read = async {
        let files = store.fs.list(&store.layout.snapshots(job), None).await?;
        let Some(covered) = files.iter().filter_map(|file| stem::<u64>(&file.location)).max() else { return Ok(None) };
        let file = store.layout.snapshot(job, covered);
        let snapshot = decode(LOG, &file, &store.fs.get(&file).await?)?;
        Ok::<_, Error>(Some((covered, snapshot)))
    };
    match read.await {
        // The log has all that a snapshot has.
        Err(error) if error.kind() != ErrorKind::Unavailable => {
            tracing::warn!(%job, "replaying the whole log: {error}");
            Ok(None)
        }
        result => result,
    }
}

/// Saves the state after the record `sequence`, which must already be in the log.
pub(crate) async fn save_snapshot(store: &Store, job: JobId, sequence: u64, epoch: u64, ledger: &Ledger) -> Result<()> {
    store.fs.put(&store.layout.snapshot(job, sequence), LOG.encode(&Snapshot { epoch, ledger })?).await
}

/// Appends `record`, and returns whether it is ours that the log now holds.
///
/// After an error the outcome is unknown: call again with the same record, or never append again.
pub(crate) async fn append(store: &Store, job: JobId, sequence: u64, record: &Record) -> Result<bool> {
    Ok(store.create(&store.layout.log_record(job, sequence), record.encode()?).await? == Created::Ours)
}
