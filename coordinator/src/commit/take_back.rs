//! Undoing a commit that has been given up.
//!
//! An earlier JobTracker may still be committing. If it wrote `_SUCCESS` while this one deleted parts, readers would
//! trust an output that is not whole. So parts are deleted only once nobody can write that marker: either one of the
//! uploads has been aborted, which stops every commit, or no other JobTracker has ever been committing.

use std::collections::BTreeSet;

use futures::StreamExt;
use mayflow_io::store::{Mark, PARALLEL_REQUESTS, Store};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Location, Result,
    file::PendingUpload,
    spec::{JobSpec, LOCK_FILE, STAGING_FOLDER},
};

use super::{
    KnownUploads,
    in_place::{Contents, is_written_by},
    lock,
};

const NAMES_SHOWN: usize = 20;

/// What is left in the output.
pub(crate) enum Remains {
    Nothing,
    /// A commit got there first, so the job has succeeded after all.
    MarkedOutput,
    /// Some of the job's files, as a sentence that names them and says what to do.
    Files(String),
}

/// Aborts the `known` uploads, and deletes those that are complete. Only an outage is an error.
pub(crate) async fn take_back(
    store: &Store,
    job: JobId,
    spec: &JobSpec,
    known: &KnownUploads,
    is_sole_committer: bool,
) -> Result<Remains> {
    match try_take_back(store, job, spec, known, is_sole_committer).await {
        Err(error) if error.kind() != ErrorKind::Unavailable => {
            let names = known.uploads.iter().map(|upload| upload.location.clone()).collect();
            Ok(Remains::Files(describe("may be left", &names, &spec.output, &error)))
        }
        result => result,
    }
}

async fn try_take_back(
    store: &Store,
    job: JobId,
    spec: &JobSpec,
    known: &KnownUploads,
    is_sole_committer: bool,
) -> Result<Remains> {
    let KnownUploads { uploads, gap } = known;
    let unaborted = abort_all(store, uploads).await?;
    // The lock is read first, because a commit deletes it only after writing the marker.
    let lock = lock::holder(store, job, spec).await?;
    match (store.mark_on_output(spec).await?, lock) {
        (Mark::Ours, _) if spec.replaces_files() => return roll_forward(store, job, spec).await,
        (Mark::Ours, _) => return Ok(Remains::MarkedOutput),
        _ if spec.is_in_place() => {}
        (Mark::Theirs, _) | (_, Mark::Theirs) => return Ok(Remains::Nothing),
        (Mark::Absent, _) => {}
    }
    let mut ours: BTreeSet<_> = uploads.iter().map(|upload| upload.location.clone()).collect();
    let complete = &list_output(store, spec).await? & &ours;
    if spec.is_in_place() && store.is_finished(job).await? {
        // It may have succeeded, under a marker that a later job has replaced.
        return Ok(Remains::Nothing);
    }
    // With a gap, what was aborted may be a loser's upload, whose winner is unknown.
    let is_stopped = gap.is_none() && ours.iter().any(|file| !complete.contains(file) && !unaborted.contains(file));
    let mut obstacle = if lock == Mark::Absent && !spec.is_in_place() {
        Some(Error::other("the job does not hold the output's lock"))
    } else if is_stopped || is_sole_committer {
        delete_all(store, complete).await?
    } else {
        Some(Error::other("they are whole, and an earlier JobTracker may yet mark them"))
    };

    if lock == Mark::Ours {
        let lock_file = spec.output.join(LOCK_FILE);
        obstacle = obstacle.or(delete_all(store, [lock_file.clone()].into()).await?);
        ours.insert(lock_file);
        // This deletes no file, only the folders that are now empty.
        store.fs.delete_files(&spec.output, Vec::new()).await?;
    }
    let mut left = list_output(store, spec).await?;
    if gap.is_none() {
        left.retain(|file| ours.contains(file));
    }
    Ok(match gap.clone().or(obstacle) {
        Some(obstacle) if !left.is_empty() => Remains::Files(describe("are left", &left, &spec.output, &obstacle)),
        _ => Remains::Nothing,
    })
}

/// Once its marker is there, the new table stands. The job has succeeded only when the old files are gone too.
async fn roll_forward(store: &Store, job: JobId, spec: &JobSpec) -> Result<Remains> {
    let Some(contents) = Contents::list(store, job, spec).await? else { return Ok(Remains::Nothing) };
    let Some(obstacle) = refusal_in(contents.delete_replaced(store, spec).await)? else {
        return Ok(Remains::MarkedOutput);
    };
    let left = describe("that it replaces are left", &contents.replaced, &spec.output, &obstacle);
    Ok(Remains::Files(format!("Its own files are whole, and marked. {left}")))
}

/// Returns the files that have an upload which could not be aborted.
async fn abort_all(store: &Store, uploads: &[PendingUpload]) -> Result<BTreeSet<Location>> {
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
async fn delete_all(store: &Store, files: BTreeSet<Location>) -> Result<Option<Error>> {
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
    let may_be_ours = |file: &Location| file.name() == LOCK_FILE || is_written_by(spec, file.name());
    let files = listed.into_iter().map(|file| file.location);
    Ok(files.filter(|file| file.below(&staging).is_none() && may_be_ours(file)).collect())
}

fn describe(fate: &str, files: &BTreeSet<Location>, output: &Location, cause: &Error) -> String {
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
