//! A file on local disk that an attempt writes.

use std::{fs::File, io::Write, sync::Arc};

use mayflow_io::fs::create_local;
use mayflow_protocol::{Error, Location, Result, file::PendingUpload};

use super::{InFlight, Io, page_cache};

const BUFFER_BYTES: usize = 256 << 10;
/// How much is written between two evictions.
const EVICTION_BYTES: u64 = 8 << 20;

/// If it is dropped unfinished, it is deleted.
pub(super) struct LocalFile {
    file: Arc<File>,
    location: Location,
    staged: Location,
    size: u64,
    keep: bool,
    is_cached: bool,
    behind: Option<Io>,
    writing: Option<InFlight<Vec<u8>>>,
}

impl LocalFile {
    /// Starts a file whose bytes go to `staged`.
    pub(super) fn create(location: Location, staged: Location) -> Result<Self> {
        let file = create_local(&staged)?.into();
        Ok(Self { file, location, staged, size: 0, keep: false, is_cached: true, behind: None, writing: None })
    }

    /// Lets a spare core write each buffer while the next is filled. With none to spare, that only adds switches between threads.
    pub(super) fn write_behind(&mut self, io: &Io) {
        self.behind = Some(io.clone());
    }

    /// Keeps what is written out of the page cache.
    pub(super) fn evict_behind(&mut self) {
        self.is_cached = false;
    }

    pub(super) fn buffer_bytes(&self) -> usize {
        if self.behind.is_some() { BUFFER_BYTES * 4 } else { BUFFER_BYTES }
    }

    /// Returns an empty buffer to fill next.
    pub(super) fn write(&mut self, mut buffer: Vec<u8>) -> Result<Vec<u8>> {
        let (spare, file, staged, before) = (self.settle()?, self.file.clone(), self.staged.clone(), self.size);
        self.size += buffer.len() as u64;
        // From the start each time: only pages that have reached the disk since an earlier call can go.
        let spent = (!self.is_cached && before / EVICTION_BYTES < self.size / EVICTION_BYTES).then_some(0..self.size);
        let write = move || {
            (&*file).write_all(&buffer).map_err(|error| Error::io(format_args!("write {staged}"), &error))?;
            spent.into_iter().for_each(|spent| page_cache::evict(&file, spent));
            buffer.clear();
            Ok(buffer)
        };
        let Some(io) = &self.behind else { return write() };
        self.writing = Some(io.start_blocking(write));
        Ok(spare)
    }

    pub(super) fn finish(mut self, sync: bool) -> Result<PendingUpload> {
        self.settle()?;
        if sync {
            self.file.sync_data().map_err(|error| Error::io(format_args!("sync {}", self.staged), &error))?;
        }
        self.keep = true;
        Ok(PendingUpload {
            location: self.location.clone(),
            id: self.staged.to_string(),
            parts: Vec::new(),
            size: self.size,
        })
    }

    /// Waits for any write that is under way, and returns its buffer.
    fn settle(&mut self) -> Result<Vec<u8>> {
        self.behind.as_ref().zip(self.writing.take()).map_or(Ok(Vec::new()), |(io, writing)| io.wait(writing))
    }
}

impl Drop for LocalFile {
    fn drop(&mut self) {
        // At once, because a full disk may be why the attempt failed.
        if !self.keep
            && let Err(error) = std::fs::remove_file(self.staged.as_str())
        {
            tracing::debug!(%error, "left {} for the JobTracker to delete", self.staged);
        }
    }
}
