//! Writes a file in order: to storage, or to memory.

use std::io::{self, Write};

use mayflow_protocol::{JobId, Location, Result, file::PendingUpload, table::TableEntry};

use super::{InFlight, Io};
use crate::{
    fs::{StagedUpload, UploadOptions},
    store::Store,
};

/// A file being written. If it is dropped unfinished, a local file is deleted at once; the JobTracker aborts an upload.
pub struct Upload {
    buffer: Vec<u8>,
    /// How full the buffer gets.
    capacity: usize,
    flushed: u64,
    target: Target,
}

/// A file that is whole.
pub enum Written {
    /// It waits for the JobTracker to make it visible.
    Pending(PendingUpload),
    /// Its name and its content.
    Memory(String, Vec<u8>),
}

impl Written {
    /// The same, known to be a part that has this many `rows`, and what any table's log is to say of it.
    #[must_use]
    pub fn described(self, rows: u64, entry: Option<TableEntry>) -> Self {
        match self {
            Self::Pending(upload) => {
                Self::Pending(PendingUpload { rows: Some(rows), entry: entry.map(Box::new), ..upload })
            }
            in_memory => in_memory,
        }
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        match self {
            Self::Pending(upload) => upload.size,
            Self::Memory(_, content) => content.len() as u64,
        }
    }
}

enum Target {
    Stored(Box<StoredFile>),
    Memory(String),
}

impl Upload {
    /// One that goes to storage.
    pub fn stored(file: StoredFile) -> Self {
        let capacity = file.part_bytes();
        Self::new(Target::Stored(Box::new(file)), capacity)
    }

    /// One that stays in memory.
    pub fn in_memory(name: &str) -> Self {
        Self::new(Target::Memory(name.to_owned()), usize::MAX)
    }

    fn new(target: Target, capacity: usize) -> Self {
        Self { buffer: Vec::new(), capacity, flushed: 0, target }
    }

    /// Where the file will be.
    pub fn name(&self) -> &str {
        match &self.target {
            Target::Stored(file) => file.location.as_str(),
            Target::Memory(name) => name,
        }
    }

    /// How many bytes have been written.
    #[inline]
    pub fn size(&self) -> u64 {
        self.flushed + self.buffer.len() as u64
    }

    /// Sends each part as it fills.
    #[inline]
    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some((head, tail)) = bytes.split_at_checked(self.capacity - self.buffer.len()) {
            self.buffer.extend_from_slice(head);
            self.send_buffer()?;
            bytes = tail;
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes the rest, and leaves the file for the JobTracker to make visible.
    pub fn finish_pending(mut self, sync: bool) -> Result<Written> {
        // An upload needs a part, even an empty one.
        if !self.buffer.is_empty() || self.flushed == 0 {
            self.send_buffer()?;
        }
        Ok(match self.target {
            Target::Stored(mut file) => Written::Pending(file.finish(sync)?),
            Target::Memory(name) => Written::Memory(name, self.buffer),
        })
    }

    /// Writes the rest and makes the file visible. One in memory is returned.
    pub fn finish(self) -> Result<Option<Written>> {
        match self.target {
            Target::Stored(file) => file.complete(self.buffer).map(|()| None),
            Target::Memory(_) => self.finish_pending(false).map(Some),
        }
    }

    fn send_buffer(&mut self) -> Result<()> {
        if let Target::Stored(file) = &mut self.target {
            self.flushed += self.buffer.len() as u64;
            self.buffer = file.send(std::mem::take(&mut self.buffer))?;
            self.capacity = file.part_bytes();
        }
        Ok(())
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

/// Where an [`Upload`] sends its parts.
pub struct StoredFile {
    io: Io,
    location: Location,
    options: UploadOptions,
    /// Where the upload is noted, before it holds any bytes that could be billed for ever.
    notes: Option<(Store, JobId)>,
    beginning: Option<InFlight<Box<dyn StagedUpload>>>,
    upload: Option<Box<dyn StagedUpload>>,
}

impl StoredFile {
    /// A local file, which is created at once. If it is dropped unfinished, it is deleted.
    pub fn local(io: &Io, location: Location, options: UploadOptions) -> Result<Self> {
        let upload = io.block_on(io.storage.begin_upload(&location, options.clone()))?;
        Ok(Self { io: io.clone(), location, options, notes: None, beginning: None, upload: Some(upload) })
    }

    /// A remote file, for which no request is made yet. If it is dropped unfinished, the JobTracker aborts it.
    pub fn remote(io: &Io, location: Location, options: UploadOptions, store: Store, job: JobId) -> Self {
        Self { io: io.clone(), location, options, notes: Some((store, job)), beginning: None, upload: None }
    }

    /// For a file that will be left pending, which needs an upload whatever its size: begins that while the first part fills.
    pub fn begin_early(&mut self) {
        if self.upload.is_none() {
            self.beginning = Some(self.begin());
        }
    }

    /// The size of the next part.
    fn part_bytes(&self) -> usize {
        self.upload.as_ref().map_or(self.options.part_bytes as usize, |upload| upload.part_bytes())
    }

    /// Returns an empty buffer to fill next.
    fn send(&mut self, part: Vec<u8>) -> Result<Vec<u8>> {
        let upload = self.take_upload()?;
        self.io.block_on(self.upload.insert(upload).append(part))
    }

    /// Waits for every part.
    fn finish(&mut self, sync: bool) -> Result<PendingUpload> {
        let upload = self.take_upload()?;
        self.io.block_on(upload.finish(sync))
    }

    /// Sends `rest`, and makes the file visible. If that is all of a remote one, it takes one request.
    fn complete(mut self, rest: Vec<u8>) -> Result<()> {
        if self.upload.is_none() {
            return self.io.block_on(self.io.storage.put(&self.location, rest.into()));
        }
        if !rest.is_empty() {
            self.send(rest)?;
        }
        let pending = self.finish(false)?;
        let is_in_place = pending.id == self.location.as_str();
        if is_in_place { Ok(()) } else { self.io.block_on(self.io.storage.complete_once(&pending)) }
    }

    fn begin(&self) -> InFlight<Box<dyn StagedUpload>> {
        let storage = self.io.storage.clone();
        let location = self.location.clone();
        let options = self.options.clone();
        let notes = self.notes.clone();
        self.io.start(async move {
            let upload = storage.begin_upload(&location, options).await?;
            if let Some((store, job)) = notes {
                let pending = upload.pending().clone();
                store.write(&store.layout.upload_note(job, &pending.id), &pending).await?;
            }
            Ok(upload)
        })
    }

    fn take_upload(&mut self) -> Result<Box<dyn StagedUpload>> {
        if let Some(upload) = self.upload.take() {
            return Ok(upload);
        }
        let beginning = self.beginning.take().unwrap_or_else(|| self.begin());
        self.io.wait(beginning)
    }
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        // Cancelled half way, it could leave an upload that has no note.
        if let Some(Err(error)) = self.beginning.take().map(|beginning| self.io.wait(beginning)) {
            tracing::debug!(%error, "an upload that was not needed did not begin");
        }
    }
}
