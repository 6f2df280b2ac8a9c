//! Writes a file in order: to local disk, or to S3 as a multipart upload.

use std::{collections::VecDeque, fs::File, io::Write, sync::Arc};

use mayflow_protocol::{
    Error, Result,
    fs::{FileSystem, Location, PendingUpload, create_local},
};

use super::InFlight;
use crate::task::JobContext;

const LOCAL_BUFFER_BYTES: usize = 256 << 10;
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 3;
/// S3 allows 10,000 parts and some stores want them all one size, so they grow only past this many (39 GiB).
const FIXED_SIZE_PARTS: usize = 5_000;

/// A file being written. If it is dropped unfinished, a local file is deleted at once; the JobTracker aborts an upload.
pub(crate) struct Upload {
    job: Arc<JobContext>,
    location: Location,
    buffer: Vec<u8>,
    /// How full the buffer gets.
    capacity: usize,
    flushed: u64,
    target: Target,
}

enum Target {
    Local(LocalFile),
    S3 { upload: Option<PendingUpload>, parts: VecDeque<InFlight<String>> },
}

struct LocalFile {
    file: File,
    path: Location,
    keep: bool,
}

impl Upload {
    /// Starts a file at `location`. If that is local, the bytes go to `staged`.
    pub(crate) fn new(job: &Arc<JobContext>, location: Location, staged: Location) -> Result<Self> {
        let (target, capacity) = match location.as_path() {
            Some(_) => (
                Target::Local(LocalFile { file: create_local(&staged)?, path: staged, keep: false }),
                LOCAL_BUFFER_BYTES,
            ),
            None => (Target::S3 { upload: None, parts: VecDeque::new() }, PART_BYTES),
        };
        Ok(Self { job: job.clone(), location, buffer: Vec::new(), capacity, flushed: 0, target })
    }

    pub(crate) fn len(&self) -> u64 {
        self.flushed + self.buffer.len() as u64
    }

    #[inline]
    pub(crate) fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some((head, tail)) = bytes.split_at_checked(self.capacity - self.buffer.len()) {
            self.buffer.extend_from_slice(head);
            self.flush()?;
            bytes = tail;
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes the rest, and leaves the file for the JobTracker to make visible.
    pub(crate) fn finish_pending(mut self, sync: bool) -> Result<PendingUpload> {
        // An upload needs a part, even an empty one.
        if !self.buffer.is_empty() || self.flushed == 0 {
            self.flush()?;
        }
        let (id, parts) = match &mut self.target {
            Target::Local(local) => {
                if sync {
                    local.file.sync_data().map_err(|error| Error::io(format_args!("sync {}", local.path), &error))?;
                }
                local.keep = true;
                (local.path.to_string(), Vec::new())
            }
            Target::S3 { upload, parts } => {
                let (id, mut done) = upload.take().map(|upload| (upload.id, upload.parts)).unwrap_or_default();
                for part in parts.drain(..) {
                    done.push(self.job.io.wait(part)?);
                }
                (id, done)
            }
        };
        Ok(PendingUpload { location: self.location, id, parts, size: self.flushed })
    }

    /// Writes the rest and makes the file visible. A local one must have been staged in place.
    pub(crate) fn finish(self) -> Result<()> {
        let io = self.job.io.clone();
        match self.target {
            Target::Local(_) => self.finish_pending(false).map(drop),
            Target::S3 { upload: None, .. } => io.block_on(io.storage.put(&self.location, self.buffer.into())),
            Target::S3 { .. } => {
                let upload = self.finish_pending(false)?;
                io.block_on(io.storage.complete_once(&upload))
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.flushed += self.buffer.len() as u64;
        let (job, io) = (&self.job, &self.job.io);
        match &mut self.target {
            Target::Local(local) => {
                local
                    .file
                    .write_all(&self.buffer)
                    .map_err(|error| Error::io(format_args!("write {}", local.path), &error))?;
                self.buffer.clear();
            }
            Target::S3 { upload, parts } => {
                let upload = match upload {
                    Some(upload) => upload,
                    None => upload.insert(io.block_on(begin(job, &self.location))?),
                };
                if parts.len() == PARTS_IN_FLIGHT {
                    upload.parts.extend(parts.pop_front().map(|part| io.wait(part)).transpose()?);
                }
                let index = upload.parts.len() + parts.len();
                let (storage, file, id) = (io.storage.clone(), self.location.clone(), upload.id.clone());
                let next = Vec::with_capacity(self.buffer.len());
                let content = std::mem::replace(&mut self.buffer, next).into();
                parts.push_back(io.start(async move { storage.s3().put_part(&file, &id, index, content).await }));
                self.capacity =
                    PART_BYTES << (index + 1000).saturating_sub(FIXED_SIZE_PARTS).min(5000).div_euclid(1000);
            }
        }
        Ok(())
    }
}

/// Starts a multipart upload and notes it, before it holds any bytes that could be billed for ever.
async fn begin(job: &JobContext, location: &Location) -> Result<PendingUpload> {
    let upload = job.io.storage.s3().begin_upload(location).await?;
    job.store.write(&job.store.layout.upload_note(job.id, &upload.id), &upload).await?;
    Ok(upload)
}

impl Drop for LocalFile {
    fn drop(&mut self) {
        // At once, because a full disk may be why the attempt failed.
        if !self.keep
            && let Err(error) = std::fs::remove_file(self.path.as_str())
        {
            tracing::debug!(%error, "left {} for the JobTracker to delete", self.path);
        }
    }
}
