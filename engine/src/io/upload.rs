//! Writes a file in order: to local disk, to S3 as a multipart upload, or to memory.

use std::io::{self, Write};

use mayflow_protocol::{Result, file::PendingUpload};

use super::{local_file::LocalFile, multipart::Multipart};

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

impl Upload {
    pub(super) fn local(file: LocalFile) -> Self {
        let capacity = file.buffer_bytes();
        Self::new(Target::Local(file), capacity)
    }

    pub(super) fn to_s3(multipart: Multipart) -> Self {
        let capacity = multipart.part_bytes();
        Self::new(Target::S3(Box::new(multipart)), capacity)
    }

    pub(super) fn in_memory(name: &str) -> Self {
        Self::new(Target::Memory(name.to_owned()), usize::MAX)
    }

    fn new(target: Target, capacity: usize) -> Self {
        Self { buffer: Vec::new(), capacity, flushed: 0, target }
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
        Ok(match self.target {
            Target::Local(local) => Written::Pending(local.finish(sync)?),
            Target::S3(mut multipart) => Written::Pending(multipart.finish()?),
            Target::Memory(name) => Written::Memory(name, self.buffer),
        })
    }

    /// Writes the rest and makes the file visible; a local one must have been staged in place. One in memory is returned.
    pub(crate) fn finish(self) -> Result<Option<Written>> {
        match self.target {
            Target::S3(multipart) => multipart.complete(self.buffer).map(|()| None),
            Target::Local(_) => self.finish_pending(false).map(|_| None),
            Target::Memory(_) => self.finish_pending(false).map(Some),
        }
    }

    fn send_buffer(&mut self) -> Result<()> {
        let length = self.buffer.len();
        match &mut self.target {
            Target::Local(local) => self.buffer = local.write(std::mem::take(&mut self.buffer))?,
            Target::S3(multipart) => {
                let next = Vec::with_capacity(if length == self.capacity { length } else { 0 });
                multipart.send(std::mem::replace(&mut self.buffer, next))?;
                self.capacity = multipart.part_bytes();
            }
            Target::Memory(_) => return Ok(()),
        }
        self.flushed += length as u64;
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
