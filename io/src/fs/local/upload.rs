//! A local file that is being written.

use std::{fs::File, io::Write, ops::Range, sync::Arc};

use async_trait::async_trait;
use mayflow_protocol::{Error, Location, Result, file::PendingUpload};
use tokio::task::JoinHandle;

use super::{failed, in_folder_of, path};
use crate::fs::{StagedUpload, UploadOptions};

const BUFFER_BYTES: usize = 256 << 10;
/// How much is written between two evictions.
const EVICTION_BYTES: u64 = 8 << 20;

/// It blocks its caller while it writes: handing each part to another thread would cost more than the write.
pub(super) struct LocalUpload {
    file: Arc<File>,
    pending: PendingUpload,
    options: UploadOptions,
    /// The part that is being written behind, whose buffer comes back.
    writing: Option<JoinHandle<Result<Vec<u8>>>>,
    is_finished: bool,
}

impl LocalUpload {
    pub(super) fn begin(location: &Location, options: UploadOptions) -> Result<Self> {
        let staged = path(&options.staged);
        let file = in_folder_of(staged, |_| File::create(staged)).map_err(failed("write", &options.staged))?;
        let pending = PendingUpload::new(location.clone(), options.staged.to_string());
        Ok(Self { file: file.into(), pending, options, writing: None, is_finished: false })
    }

    /// Waits for any write that is under way, and returns its buffer.
    async fn settle(&mut self) -> Result<Vec<u8>> {
        let Some(writing) = self.writing.take() else { return Ok(Vec::new()) };
        writing.await.map_err(|error| Error::other(format!("a write was cut short: {error}")))?
    }
}

#[async_trait]
impl StagedUpload for LocalUpload {
    fn pending(&self) -> &PendingUpload {
        &self.pending
    }

    fn part_bytes(&self) -> usize {
        if self.options.writes_behind { BUFFER_BYTES * 4 } else { BUFFER_BYTES }
    }

    async fn append(&mut self, mut part: Vec<u8>) -> Result<Vec<u8>> {
        let spare = self.settle().await?;
        let start = self.pending.size;
        let end = start + part.len() as u64;
        self.pending.size = end;
        let is_eviction_due = self.options.is_uncached && start / EVICTION_BYTES < end / EVICTION_BYTES;
        let file = self.file.clone();
        let staged = self.options.staged.clone();
        let write = move || {
            (&*file).write_all(&part).map_err(failed("write", &staged))?;
            if is_eviction_due {
                // From the start each time: only pages that have reached the disk since an earlier call can go.
                evict(&file, 0..end);
            }
            part.clear();
            Ok(part)
        };
        if !self.options.writes_behind {
            return write();
        }
        self.writing = Some(tokio::task::spawn_blocking(write));
        Ok(spare)
    }

    async fn finish(mut self: Box<Self>, sync: bool) -> Result<PendingUpload> {
        self.settle().await?;
        if sync {
            self.file.sync_data().map_err(failed("sync", &self.options.staged))?;
        }
        self.is_finished = true;
        Ok(self.pending.clone())
    }
}

impl Drop for LocalUpload {
    fn drop(&mut self) {
        // At once, because a full disk may be why its writer failed.
        if !self.is_finished
            && let Err(error) = std::fs::remove_file(path(&self.options.staged))
        {
            tracing::debug!(%error, "left {} for whoever aborts it", self.options.staged);
        }
    }
}

/// Drops the clean pages of `range`, and starts to write the others to disk.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn evict(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    if let Some(length) = std::num::NonZero::new(range.end - range.start)
        && let Err(error) = rustix::fs::fadvise(file, range.start, Some(length), rustix::fs::Advice::DontNeed)
    {
        tracing::debug!(%error, "a file stays in the page cache");
    }
}
