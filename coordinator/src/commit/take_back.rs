//! Undoing a commit that has been given up.
//!
//! An earlier JobTracker may still be committing. If it wrote `_SUCCESS` while this one deleted parts, readers would
//! trust an output that is not whole. So parts are deleted only once nobody can write that marker: either one of the
//! uploads has been aborted, which stops every commit, or no other JobTracker has ever been committing.

use std::collections::BTreeSet;

use futures::StreamExt;
use mayflow_io::store::{Mark, PARALLEL_REQUESTS, Store};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::PendingUpload,
    output::{LOCK_FILE, STAGING_FOLDER},
    spec::JobSpec,
};

use super::{KnownUploads, Writer};

const NAMES_SHOWN: usize = 20;

/// What is left in the output.
pub(crate) enum Remains {
    Nothing,
    /// A commit got there first, so the job has succeeded after all.
    MarkedOutput,
    /// Some of the job's files, as a sentence that names them and says what to do.
    Files(String),
}

/// A commit whose uploads have been aborted, as far as they could be.
pub(super) struct TakeBack<'a> {
    writer: Writer<'a>,
    known: &'a KnownUploads,
    ours: BTreeSet<Location>,
    unaborted: BTreeSet<Location>,
    /// Whose lock and whose marker were in the output after that.
    pub(super) lock: Mark,
    pub(super) mark: Mark,
}

impl<'a> TakeBack<'a> {
    pub(super) async fn begin(writer: Writer<'a>, known: &'a KnownUploads) -> Result<Self> {
        let ours = known.uploads.iter().map(|upload| upload.location.clone()).collect();
        let unaborted = abort_all(writer.store, &known.uploads).await?;
        // The lock is read first, because a commit deletes it only after writing the marker.
        let lock = writer.lock_holder().await?;
        let mark = writer.store.mark_on_output(writer.spec).await?;
        Ok(Self { writer, known, ours, unaborted, lock, mark })
    }

    /// The job's files that are visible.
    pub(super) async fn complete(&self) -> Result<BTreeSet<Location>> {
        Ok(&list_output(self.writer.store, self.writer.spec).await? & &self.ours)
    }

    /// Deletes the files that are `complete`, if nobody can mark them any more.
    pub(super) async fn delete(&self, complete: BTreeSet<Location>, is_sole_committer: bool) -> Result<Remains> {
        let is_aborted = |file| !complete.contains(file) && !self.unaborted.contains(file);
        // With a gap, what was aborted may be a loser's upload, whose winner is unknown.
        let is_stopped = self.known.gap.is_none() && self.ours.iter().any(is_aborted);
        if is_stopped || is_sole_committer {
            self.finish(delete_all(self.writer.store, complete).await?).await
        } else {
            self.finish(Some(Error::other("they are whole, and an earlier JobTracker may yet mark them"))).await
        }
    }

    /// Names what is left, and the `obstacle` to deleting that.
    pub(super) async fn finish(&self, mut obstacle: Option<Error>) -> Result<Remains> {
        let Writer { store, spec, .. } = self.writer;
        let gap = &self.known.gap;
        if self.lock == Mark::Ours {
            obstacle = obstacle.or(refusal_in(self.writer.unlock_unless_spoilt().await)?);
            // This deletes no file, only the folders that are now empty.
            store.fs.delete_files(&spec.output, Vec::new()).await?;
        }
        let mut left = list_output(store, spec).await?;
        if gap.is_none() {
            left.retain(|file| self.ours.contains(file) || (self.lock == Mark::Ours && file.name() == LOCK_FILE));
        }
        Ok(match gap.clone().or(obstacle) {
            Some(obstacle) if !left.is_empty() => Remains::Files(describe("are left", &left, &spec.output, &obstacle)),
            _ => Remains::Nothing,
        })
    }
}

/// What remains of a commit that had written its marker, and whose last steps have ended as `rest`.
pub(super) fn rolled_forward(rest: Result<()>) -> Result<Remains> {
    let unfinished = |obstacle| Remains::Files(format!("Its own files are whole, and marked. {obstacle}"));
    Ok(refusal_in(rest)?.map_or(Remains::MarkedOutput, unfinished))
}

/// If the output could not even be looked at, any of the `known` files may be in it.
pub(super) fn or_maybe_left(remains: Result<Remains>, spec: &JobSpec, known: &KnownUploads) -> Result<Remains> {
    match remains {
        Err(error) if error.kind() != ErrorKind::Unavailable => {
            let names = known.uploads.iter().map(|upload| upload.location.clone()).collect();
            Ok(Remains::Files(describe("may be left", &names, &spec.output, &error)))
        }
        remains => remains,
    }
}

/// Returns the files that have an upload which could not be aborted.
pub(super) async fn abort_all(store: &Store, uploads: &[PendingUpload]) -> Result<BTreeSet<Location>> {
    let abort = async |upload: PendingUpload| (store.fs.abort(&upload).await, upload.location);
    let mut aborts = futures::stream::iter(uploads.to_vec()).map(abort).buffer_unordered(PARALLEL_REQUESTS);
    let mut unaborted = BTreeSet::new();
    while let Some((result, file)) = aborts.next().await {
        if refusal_in(result)?.is_some() {
            unaborted.insert(file);
        }
    }
    Ok(unaborted)
}

/// Deletes all that it may, and returns the first refusal.
pub(super) async fn delete_all(store: &Store, files: BTreeSet<Location>) -> Result<Option<Error>> {
    let delete = async |file| store.fs.delete(&file).await;
    let mut deletions = futures::stream::iter(files).map(delete).buffered(PARALLEL_REQUESTS);
    let mut first = None;
    while let Some(result) = deletions.next().await {
        first = first.or(refusal_in(result)?);
    }
    Ok(first)
}

fn refusal_in(result: Result<()>) -> Result<Option<Error>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        result => Ok(result.err()),
    }
}

/// The files in the output that may be the job's, but for those that are only staged.
async fn list_output(store: &Store, spec: &JobSpec) -> Result<BTreeSet<Location>> {
    let staging = spec.output.join(STAGING_FOLDER);
    let listed = store.fs.list(&spec.output, None).await?;
    let may_be_ours = |file: &Location| file.name() == LOCK_FILE || spec.has_written(file.name());
    let files = listed.into_iter().map(|file| file.location);
    Ok(files.filter(|file| file.below(&staging).is_none() && may_be_ours(file)).collect())
}

pub(super) fn describe(fate: &str, files: &BTreeSet<Location>, output: &Location, cause: &Error) -> String {
    let names = name_some(files.iter().filter_map(|file| file.below(output)).collect());
    format!("These files {fate} in {output}: {names}. Delete them before the job runs again. The cause: {cause}")
}

/// What to say of a job whose spec is unusable. Without that, no lock or marker can be told to be the job's.
pub(crate) fn describe_unchecked(uploads: &[PendingUpload]) -> String {
    let names = name_some(uploads.iter().map(|upload| upload.location.as_str()).collect());
    format!("Its output was not checked, and may hold {LOCK_FILE} and {names}. Check it before the job runs again")
}

fn name_some(names: BTreeSet<&str>) -> String {
    let shown = Vec::from_iter(names.iter().copied().take(NAMES_SHOWN)).join(", ");
    match names.len().saturating_sub(NAMES_SHOWN) {
        0 => shown,
        others => format!("{shown} and {others} more"),
    }
}
