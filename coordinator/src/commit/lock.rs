//! `_COMMITTING`, which keeps the commits of other stores out of an output.
//!
//! It also tells readers, and the next job, that the output has files which are no part of its table. So a job whose
//! commit was given up keeps its lock for as long as such files remain.

use std::collections::BTreeSet;

use bytes::Bytes;
use mayflow_io::{
    fs::{has_hidden_name, if_found},
    store::{Created, Mark},
};
use mayflow_protocol::{
    Location, OutputMode, Result,
    output::{CommitLock, LOCK_FILE, SUCCESS_FILE, tag_of},
    status::{JobState, JobStatus},
};

use super::{Writer, conflict};

/// What a commit that did not finish has left beside its table.
enum Strays {
    /// Its own files, which no marker names.
    Unmarked(Vec<Location>),
    /// Files that its marker does not name. They are those that it replaced, unless someone has added more.
    Replaced(Vec<Location>),
}

impl Writer<'_> {
    /// Takes the lock, unless another job has it.
    pub(super) async fn lock(self) -> Result<Created> {
        self.store.create(&self.spec.output.join(LOCK_FILE), self.lock_content()).await
    }

    /// Takes the lock, even from a job of this store that has ended, once nothing of that job's commit is left.
    pub(super) async fn take_over_lock(self) -> Result<()> {
        let Self { store, job, spec } = self;
        let Created::Theirs(theirs) = self.lock().await? else { return Ok(()) };
        let file = spec.output.join(LOCK_FILE);
        let (holder, write_id) = self.ended_holder(&spec.output, &theirs).await?;
        let strays = if holder.state == JobState::Succeeded { None } else { self.strays_of(write_id).await? };
        // This JobTracker may lag behind, and have seen the lock and the files of a later job.
        if store.is_finished(job).await? {
            return Err(conflict(format!("{job} has ended")));
        }
        match strays {
            Some(Strays::Unmarked(files)) => store.fs.delete_files(&spec.output, files).await.map_err(|error| {
                error.context(format_args!("{} has left files in {}, which must go first", holder.id, spec.output))
            })?,
            Some(Strays::Replaced(files)) if spec.mode() != OutputMode::Overwrite => {
                return Err(conflict(format!(
                    "{} could not delete the files that it replaced, such as {}. Delete those, and then {file}",
                    holder.id, files[0]
                )));
            }
            Some(Strays::Replaced(_)) | None => {}
        }
        store.fs.put(&file, self.lock_content()).await
    }

    /// Answers a conflict if a job of another store has locked any of `outputs`.
    pub(super) async fn check_unlocked(self, outputs: &[Location]) -> Result<()> {
        for output in outputs {
            if let Some(content) = if_found(self.store.fs.get(&output.join(LOCK_FILE)).await)? {
                self.ended_holder(output, &content).await?;
            }
        }
        Ok(())
    }

    /// Whose lock is in the job's output.
    pub(super) async fn lock_holder(self) -> Result<Mark> {
        Ok(match if_found(self.store.fs.get(&self.spec.output.join(LOCK_FILE)).await)? {
            None => Mark::Absent,
            Some(found) if found == self.lock_content() => Mark::Ours,
            Some(_) => Mark::Theirs,
        })
    }

    /// Deletes the lock of a job that has ended in `state`, if it holds it.
    pub(crate) async fn unlock(self, state: JobState) -> Result<()> {
        match self.lock_holder().await? {
            Mark::Ours if state == JobState::Succeeded => self.store.fs.delete(&self.spec.output.join(LOCK_FILE)).await,
            Mark::Ours => self.unlock_unless_spoilt().await,
            Mark::Absent | Mark::Theirs => Ok(()),
        }
    }

    pub(super) async fn unlock_unless_spoilt(self) -> Result<()> {
        if self.strays_of(self.spec.write_id).await?.is_none() {
            self.store.fs.delete(&self.spec.output.join(LOCK_FILE)).await?;
        }
        Ok(())
    }

    /// The summary and the write ID of the job whose lock on `output` has this `content`. It is a conflict if that job
    /// is of another store, or has not ended.
    async fn ended_holder(self, output: &Location, content: &[u8]) -> Result<(JobStatus, u64)> {
        if let Some(CommitLock { job: holder, write_id }) = CommitLock::parse(content)
            && let Some(ended) = self.store.history(holder).await?
            && ended.output == output.as_str()
        {
            return Ok((ended, write_id));
        }
        // Without the lock, what its commit has left would be read as part of the table.
        let strays = match CommitLock::parse(content) {
            Some(lock) if self.store.success_marker(output).await?.is_none() => {
                format!("any files whose names have {}", tag_of(lock.write_id))
            }
            _ => format!("any data files that {SUCCESS_FILE} does not name"),
        };
        Err(conflict(format!(
            "a job of another store is committing to {output}. Wait for it, or run any job with its store, which ends \
             it. If that store is gone, delete {strays}, and only then {}",
            output.join(LOCK_FILE)
        )))
    }

    /// None if the commit with this write ID has left none in the job's output.
    async fn strays_of(self, write_id: u64) -> Result<Option<Strays>> {
        let Self { store, spec, .. } = self;
        let marker = store.success_marker(&spec.output).await?;
        let is_marked = marker.as_ref().is_some_and(|marker| marker.write_id == write_id);
        let parts: BTreeSet<_> = marker.into_iter().flat_map(|marker| marker.parts).collect();
        let tag = tag_of(write_id);
        let is_holders = |name: &str| is_marked || !spec.is_in_place() || name.contains(&tag);
        let is_stray = |name: &str| !has_hidden_name(name) && !parts.contains(name) && is_holders(name);
        let listed = store.fs.list(&spec.output, None).await?.into_iter().filter(|file| file.size > 0);
        let files: Vec<_> =
            listed.map(|file| file.location).filter(|file| file.below(&spec.output).is_some_and(is_stray)).collect();
        Ok((!files.is_empty()).then_some(if is_marked { Strays::Replaced(files) } else { Strays::Unmarked(files) }))
    }

    fn lock_content(self) -> Bytes {
        CommitLock { job: self.job, write_id: self.spec.write_id }.to_string().into()
    }
}
