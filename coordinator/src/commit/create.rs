//! Committing to an output that does not exist. Whoever creates its `_SUCCESS` has it.

use async_trait::async_trait;
use mayflow_io::store::{Created, Mark};
use mayflow_protocol::{Error, Result, file::PendingUpload, output::SUCCESS_FILE, table::Notes};

use super::{
    Committer, KnownUploads, Remains, Writer, conflict,
    marker::{self, Inheritance},
    take_back::{TakeBack, or_maybe_left, rolled_forward},
};

pub(super) struct Create<'a>(pub(super) Writer<'a>);

#[async_trait]
impl Committer for Create<'_> {
    async fn check(&self, uploads: &[PendingUpload]) -> Result<()> {
        self.0.store.check_folders(self.0.spec, uploads).await
    }

    async fn commit(&self, uploads: &[PendingUpload]) -> Result<()> {
        let writer @ Writer { store, job, spec } = self.0;
        let is_locked = writer.lock().await? == Created::Ours;
        let (mark, enclosing) = tokio::try_join!(biased; store.mark_on_output(spec), writer.enclosing_tables())?;
        let taken = || conflict(format!("another job has written to {} meanwhile. Choose another output", spec.output));
        match mark {
            Mark::Ours => return writer.update(&enclosing).await,
            Mark::Absent if is_locked => {}
            Mark::Absent | Mark::Theirs => return Err(taken()),
        }
        writer.check_unlocked(&enclosing).await?;
        writer.complete_all(uploads).await?;
        marker::sync_names(store, spec, uploads).await?;
        let notes = writer.changes_to(&Notes::new()).await?;
        let content = marker::content(job, spec, uploads, Inheritance { notes, ..Inheritance::default() })?;
        if store.create(&spec.output.join(SUCCESS_FILE), content).await? != Created::Ours {
            return Err(taken());
        }
        marker::sync(store, spec).await?;
        writer.update(&enclosing).await
    }

    async fn abort(&self, known: &KnownUploads, is_sole_committer: bool) -> Result<Remains> {
        let writer = self.0;
        let abort = async {
            let take_back = TakeBack::begin(writer, known).await?;
            match (take_back.mark, take_back.lock) {
                (Mark::Ours, _) => {
                    rolled_forward(async { writer.update(&writer.enclosing_tables().await?).await }.await)
                }
                (Mark::Theirs, _) | (_, Mark::Theirs) => Ok(Remains::Nothing),
                // Files of those names may be anyone's.
                (_, Mark::Absent) => {
                    take_back.finish(Some(Error::other("the job does not hold the output's lock"))).await
                }
                (_, Mark::Ours) => take_back.delete(take_back.complete().await?, is_sole_committer).await,
            }
        };
        or_maybe_left(abort.await, writer.spec, known)
    }
}
