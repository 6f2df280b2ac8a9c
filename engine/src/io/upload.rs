//! Writes a file in order: to local disk, to S3 as a multipart upload, or to memory.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Write},
    sync::Arc,
};

use mayflow_protocol::{
    Error, JobId, Result,
    fs::{FileSystem, Location, PendingUpload, create_local},
    store::Store,
};

use super::{InFlight, Io};

const LOCAL_BUFFER_BYTES: usize = 256 << 10;
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 3;
/// S3 allows 10,000 parts and some stores want them all one size, so they grow only past this many (39 GiB).
const FIXED_SIZE_PARTS: usize = 5_000;

/// A file being written. If it is dropped unfinished, a local file is deleted at once; the JobTracker aborts an upload.
pub(crate) struct Upload {
    buffer: Vec<u8>,
    /// How full the buffer gets.
    capacity: usize,
    flushed: u64,
    target: Target,
}

/// A file that is whole.
pub(crate) enum Written {
    /// It waits for the JobTracker to make it visible.
    Pending(PendingUpload),
    Memory(String, Vec<u8>),
}

impl Written {
    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Pending(upload) => upload.size,
            Self::Memory(_, content) => content.len() as u64,
        }
    }
}

enum Target {
    Local(LocalFile),
    S3(Box<Multipart>),
    Memory(String),
}

struct LocalFile {
    file: Arc<File>,
    location: Location,
    staged: Location,
    keep: bool,
    /// If set, another thread writes each buffer while the next is filled.
    behind: Option<Io>,
    writing: Option<InFlight<Vec<u8>>>,
}

struct Multipart {
    io: Io,
    location: Location,
    notes: Notes,
    /// The requests that begin it may overlap the filling of the first part.
    beginning: Option<InFlight<PendingUpload>>,
    upload: Option<PendingUpload>,
    parts: VecDeque<InFlight<String>>,
}

/// Where uploads are noted, before they hold any bytes that could be billed for ever.
#[derive(Clone)]
pub(super) struct Notes {
    pub(super) store: Store,
    pub(super) job: JobId,
}

impl Upload {
    /// Starts a file whose bytes go to `staged`.
    pub(super) fn local(location: Location, staged: Location) -> Result<Self> {
        let file = LocalFile {
            file: create_local(&staged)?.into(),
            location,
            staged,
            keep: false,
            behind: None,
            writing: None,
        };
        Ok(Self::new(Target::Local(file), LOCAL_BUFFER_BYTES))
    }

    pub(super) fn to_s3(io: &Io, location: Location, notes: Notes) -> Self {
        let (beginning, upload, parts) = Default::default();
        Self::new(
            Target::S3(Box::new(Multipart { io: io.clone(), location, notes, beginning, upload, parts })),
            PART_BYTES,
        )
    }

    pub(super) fn in_memory(name: &str) -> Self {
        Self::new(Target::Memory(name.to_owned()), usize::MAX)
    }

    fn new(target: Target, capacity: usize) -> Self {
        Self { buffer: Vec::new(), capacity, flushed: 0, target }
    }

    /// Says that the file will be left pending, which on S3 needs a multipart upload whatever its size.
    pub(super) fn begin_early(mut self) -> Self {
        if let Target::S3(multipart) = &mut self.target {
            multipart.beginning = Some(multipart.begin());
        }
        self
    }

    /// Lets a spare core write a local file. With none to spare, that would only add switches between threads.
    pub(super) fn write_behind(mut self, io: &Io) -> Self {
        if let Target::Local(local) = &mut self.target {
            (local.behind, self.capacity) = (Some(io.clone()), LOCAL_BUFFER_BYTES * 4);
        }
        self
    }

    pub(crate) fn len(&self) -> u64 {
        self.flushed + self.buffer.len() as u64
    }

    #[inline]
    pub(crate) fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some((head, tail)) = bytes.split_at_checked(self.capacity - self.buffer.len()) {
            self.buffer.extend_from_slice(head);
            self.send_buffer()?;
            bytes = tail;
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes the rest, and leaves the file for the JobTracker to make visible.
    pub(crate) fn finish_pending(mut self, sync: bool) -> Result<Written> {
        // An upload needs a part, even an empty one.
        if !self.buffer.is_empty() || self.flushed == 0 {
            self.send_buffer()?;
        }
        let size = self.flushed;
        match self.target {
            Target::Local(mut local) => {
                local.settle()?;
                if sync {
                    local.file.sync_data().map_err(|error| Error::io(format_args!("sync {}", local.staged), &error))?;
                }
                local.keep = true;
                let (location, id) = (local.location.clone(), local.staged.to_string());
                Ok(Written::Pending(PendingUpload { location, id, parts: Vec::new(), size }))
            }
            Target::S3(mut multipart) => {
                let mut upload = multipart.take_upload()?;
                for part in multipart.parts.drain(..) {
                    upload.parts.push(multipart.io.wait(part)?);
                }
                Ok(Written::Pending(PendingUpload { size, ..upload }))
            }
            Target::Memory(name) => Ok(Written::Memory(name, self.buffer)),
        }
    }

    /// Writes the rest and makes the file visible; a local one must have been staged in place. One in memory is returned.
    pub(crate) fn finish(self) -> Result<Option<Written>> {
        let io = match &self.target {
            Target::S3(multipart) if self.flushed == 0 => {
                let Multipart { io, location, .. } = &**multipart;
                return io.block_on(io.storage.put(location, self.buffer.into())).map(|()| None);
            }
            Target::S3(multipart) => Some(multipart.io.clone()),
            _ => None,
        };
        match (self.finish_pending(false)?, io) {
            (Written::Pending(upload), Some(io)) => io.block_on(io.storage.complete_once(&upload)).map(|()| None),
            (Written::Pending(_), None) => Ok(None),
            (in_memory, _) => Ok(Some(in_memory)),
        }
    }

    fn send_buffer(&mut self) -> Result<()> {
        let length = self.buffer.len();
        match &mut self.target {
            Target::Local(local) => self.buffer = local.write(std::mem::take(&mut self.buffer))?,
            Target::S3(multipart) => {
                let next = Vec::with_capacity(if length == self.capacity { length } else { 0 });
                let sent = multipart.send(std::mem::replace(&mut self.buffer, next))?;
                self.capacity = PART_BYTES << ((sent + 999).saturating_sub(FIXED_SIZE_PARTS).min(5000) / 1000);
            }
            Target::Memory(_) => return Ok(()),
        }
        self.flushed += length as u64;
        Ok(())
    }
}

impl LocalFile {
    /// Returns an empty buffer to fill next.
    fn write(&mut self, mut buffer: Vec<u8>) -> Result<Vec<u8>> {
        let (spare, file, staged) = (self.settle()?, self.file.clone(), self.staged.clone());
        let write = move || {
            (&*file).write_all(&buffer).map_err(|error| Error::io(format_args!("write {staged}"), &error))?;
            buffer.clear();
            Ok(buffer)
        };
        let Some(io) = &self.behind else { return write() };
        self.writing = Some(io.start_blocking(write));
        Ok(spare)
    }

    /// Waits for any write that is under way, and returns its buffer.
    fn settle(&mut self) -> Result<Vec<u8>> {
        self.behind.as_ref().zip(self.writing.take()).map_or(Ok(Vec::new()), |(io, writing)| io.wait(writing))
    }
}

impl Multipart {
    fn begin(&self) -> InFlight<PendingUpload> {
        let (storage, location, Notes { store, job }) =
            (self.io.storage.clone(), self.location.clone(), self.notes.clone());
        self.io.start(async move {
            let upload = storage.s3().begin_upload(&location).await?;
            store.write(&store.layout.upload_note(job, &upload.id), &upload).await.map(|()| upload)
        })
    }

    fn take_upload(&mut self) -> Result<PendingUpload> {
        match (self.upload.take(), self.beginning.take()) {
            (Some(upload), _) => Ok(upload),
            (None, beginning) => self.io.wait(beginning.unwrap_or_else(|| self.begin())),
        }
    }

    /// Returns how many parts there are now.
    fn send(&mut self, content: Vec<u8>) -> Result<usize> {
        let mut upload = self.take_upload()?;
        if self.parts.len() == PARTS_IN_FLIGHT {
            upload.parts.extend(self.parts.pop_front().map(|part| self.io.wait(part)).transpose()?);
        }
        let index = upload.parts.len() + self.parts.len();
        let (storage, file, id) = (self.io.storage.clone(), self.location.clone(), upload.id.clone());
        self.parts
            .push_back(self.io.start(async move { storage.s3().put_part(&file, &id, index, content.into()).await }));
        self.upload = Some(upload);
        Ok(index + 1)
    }
}

impl Drop for Multipart {
    fn drop(&mut self) {
        // Cancelled half way, it could leave an upload that has no note.
        if let Some(Err(error)) = self.beginning.take().map(|beginning| self.io.wait(beginning)) {
            tracing::debug!(%error, "an upload that was not needed did not begin");
        }
    }
}

impl Write for Upload {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.append(bytes).map(|()| bytes.len())?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
