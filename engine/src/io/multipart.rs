//! An object on S3 that an attempt writes.

use std::collections::VecDeque;

use mayflow_io::{fs::FileSystem, store::Store};
use mayflow_protocol::{JobId, Location, Result, file::PendingUpload};

use super::{InFlight, Io};
use crate::sizes::PART_BYTES;

const PARTS_IN_FLIGHT: usize = 3;
/// S3 allows 10,000 parts and some stores want them all one size, so they grow only past this many (39 GiB).
const FIXED_SIZE_PARTS: usize = 5_000;

/// If it is dropped unfinished, the JobTracker aborts it.
pub(super) struct Multipart {
    io: Io,
    location: Location,
    /// Where it is noted, before it holds any bytes that could be billed for ever.
    store: Store,
    job: JobId,
    beginning: Option<InFlight<PendingUpload>>,
    upload: Option<PendingUpload>,
    parts: VecDeque<InFlight<String>>,
}

impl Multipart {
    pub(super) fn new(io: Io, location: Location, store: Store, job: JobId) -> Self {
        Self { io, location, store, job, beginning: None, upload: None, parts: VecDeque::new() }
    }

    /// For a file that will be left pending, which needs an upload whatever its size: begins that while the first part fills.
    pub(super) fn begin_early(mut self) -> Self {
        self.beginning = Some(self.begin());
        self
    }

    /// The size of the next part.
    pub(super) fn part_bytes(&self) -> usize {
        let sent = self.upload.as_ref().map_or(0, |upload| upload.parts.len()) + self.parts.len();
        (PART_BYTES as usize) << ((sent + 999).saturating_sub(FIXED_SIZE_PARTS).min(5000) / 1000)
    }

    pub(super) fn send(&mut self, content: Vec<u8>) -> Result<()> {
        let mut upload = self.take_upload()?;
        if self.parts.len() == PARTS_IN_FLIGHT {
            upload.parts.extend(self.parts.pop_front().map(|part| self.io.wait(part)).transpose()?);
        }
        upload.size += content.len() as u64;
        let index = upload.parts.len() + self.parts.len();
        let (storage, file, id) = (self.io.storage.clone(), self.location.clone(), upload.id.clone());
        self.parts
            .push_back(self.io.start(async move { storage.s3().put_part(&file, &id, index, content.into()).await }));
        self.upload = Some(upload);
        Ok(())
    }

    /// Waits for every part.
    pub(super) fn finish(&mut self) -> Result<PendingUpload> {
        let mut upload = self.take_upload()?;
        for part in self.parts.drain(..) {
            upload.parts.push(self.io.wait(part)?);
        }
        Ok(upload)
    }

    /// Sends `rest`, and makes the object visible. If that is all there is, it takes one request.
    pub(super) fn complete(mut self, rest: Vec<u8>) -> Result<()> {
        if self.upload.is_none() {
            return self.io.block_on(self.io.storage.put(&self.location, rest.into()));
        }
        if !rest.is_empty() {
            self.send(rest)?;
        }
        let upload = self.finish()?;
        self.io.block_on(self.io.storage.complete_once(&upload))
    }

    fn begin(&self) -> InFlight<PendingUpload> {
        let (storage, location, store, job) =
            (self.io.storage.clone(), self.location.clone(), self.store.clone(), self.job);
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
}

impl Drop for Multipart {
    fn drop(&mut self) {
        // Cancelled half way, it could leave an upload that has no note.
        if let Some(Err(error)) = self.beginning.take().map(|beginning| self.io.wait(beginning)) {
            tracing::debug!(%error, "an upload that was not needed did not begin");
        }
    }
}
