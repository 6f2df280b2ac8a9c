//! `_COMMITTING`, which keeps the commits of other stores out of an output.

use bytes::Bytes;
use mayflow_io::{
    fs::if_found,
    store::{Created, Mark, Store},
};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Result,
    spec::{JobSpec, LOCK_FILE},
};

/// Takes the lock, unless another job has it.
pub(super) async fn take(store: &Store, job: JobId, spec: &JobSpec) -> Result<Created> {
    store.create(&spec.output.join(LOCK_FILE), content(job, spec)).await
}

/// Takes the lock, even from a job of this store that has ended. A JobTracker that lagged behind can leave such a one.
pub(super) async fn take_over(store: &Store, job: JobId, spec: &JobSpec) -> Result<()> {
    let Created::Theirs(theirs) = take(store, job, spec).await? else { return Ok(()) };
    let file = spec.output.join(LOCK_FILE);
    let holder = String::from_utf8_lossy(&theirs).split(' ').next().and_then(|holder| holder.parse().ok());
    let ended = match holder {
        Some(holder) => store.history(holder).await?,
        None => None,
    };
    if ended.is_some_and(|ended| ended.output == spec.output.as_str()) && !store.is_finished(job).await? {
        return store.fs.put(&file, content(job, spec)).await;
    }
    Err(Error::new(
        ErrorKind::AlreadyExists,
        format!(
            "a job of another store is committing to {}. Wait for it or, if it is gone, delete {file}",
            spec.output
        ),
    ))
}

/// Whose lock is in the job's output.
pub(super) async fn holder(store: &Store, job: JobId, spec: &JobSpec) -> Result<Mark> {
    Ok(match if_found(store.fs.get(&spec.output.join(LOCK_FILE)).await)? {
        None => Mark::Absent,
        Some(found) if found == content(job, spec) => Mark::Ours,
        Some(_) => Mark::Theirs,
    })
}

/// Deletes the lock, if this job holds it.
pub(crate) async fn unlock(store: &Store, job: JobId, spec: &JobSpec) -> Result<()> {
    if holder(store, job, spec).await? == Mark::Ours {
        store.fs.delete(&spec.output.join(LOCK_FILE)).await?;
    }
    Ok(())
}

fn content(job: JobId, spec: &JobSpec) -> Bytes {
    format!("{job} {:016x}\n", spec.write_id).into()
}
