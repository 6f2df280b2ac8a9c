//! Making a job's output visible.
//!
//! A [`Committer`] is asked to `check` the winners' files, and then, once the job's log says `Committing`, to `commit`
//! them. If that is given up, it is asked to `abort`. Each of the three may be repeated, by any number of JobTrackers at
//! once, and by one that lags far behind. Whatever they do, a reader gets the old table or the new one.

mod bad_records;
mod create;
mod enclosing;
mod in_place;
mod lock;
mod manifests;
mod marker;
mod notes;
mod table;
mod take_back;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
pub(crate) use manifests::{KnownUploads, read_all_manifests, read_checked_manifests, read_manifests};
use mayflow_io::{
    Clock,
    store::{PARALLEL_REQUESTS, Store},
};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Result,
    file::PendingUpload,
    spec::JobSpec,
    status::{JobState, ReplacedPartition},
};
pub(crate) use take_back::{Remains, describe_unchecked};

use crate::retry;

/// One way to put a job's files in its output.
#[async_trait]
pub(crate) trait Committer: Send + Sync {
    /// Fails as `Invalid` if committing `uploads` could not give the right table. It changes nothing in that.
    async fn check(&self, uploads: &[PendingUpload]) -> Result<()>;

    /// Makes `uploads` part of the table. It answers a [`conflict`] if another writer has made that impossible.
    async fn commit(&self, uploads: &[PendingUpload]) -> Result<()>;

    /// Undoes what any commit has done, or finishes one that has gone too far for that. Only an outage is an error.
    async fn abort(&self, known: &KnownUploads, is_sole_committer: bool) -> Result<Remains>;

    /// Does what is left once the job is known to end in `state`. Returns the partitions that it has replaced.
    async fn conclude(&self, _state: JobState) -> Result<Vec<ReplacedPartition>> {
        Ok(Vec::new())
    }
}

/// A job, and the store through which it reaches its output.
#[derive(Clone, Copy)]
pub(crate) struct Writer<'a> {
    pub(crate) store: &'a Store,
    pub(crate) job: JobId,
    pub(crate) spec: &'a JobSpec,
}

impl<'a> Writer<'a> {
    pub(crate) fn committer(self, clock: &'a Clock) -> Box<dyn Committer + 'a> {
        match &self.spec.table {
            Some(table) => Box::new(table::Table { writer: self, table, clock }),
            None if self.spec.is_in_place() => Box::new(in_place::InPlace(self)),
            None => Box::new(create::Create(self)),
        }
    }

    async fn complete_all(self, uploads: &[PendingUpload]) -> Result<()> {
        let completions = futures::stream::iter(uploads.to_vec()).map(|upload| complete(self.store, upload));
        completions.buffer_unordered(PARALLEL_REQUESTS).try_collect().await
    }
}

/// The scheduler does not try such a commit again.
fn conflict(message: String) -> Error {
    Error::new(ErrorKind::AlreadyExists, message)
}

/// A missing upload is asked about for a while, because another JobTracker's completion may be under way.
async fn complete(store: &Store, upload: PendingUpload) -> Result<()> {
    retry::on(&[ErrorKind::NotFound, ErrorKind::AlreadyExists], || store.fs.complete_once(&upload)).await
}
