//! The bytes of one input file.

use std::{
    cell::Cell,
    io::{self, BufReader, Read},
    ops::Range,
    rc::Rc,
};

use bytes::{Buf, Bytes};
use mayflow_protocol::{Error, ErrorKind, plan::FileRange};

use crate::{
    codec::Codec,
    io::{Io, RangeReader, ReadAhead},
};

/// The first request takes in this much past the range, which usually finishes its last record.
const OVERREAD_BYTES: u64 = 4 << 10;
const COMPRESSED_BUFFER_BYTES: usize = 64 << 10;

/// Where files are.
#[derive(Clone)]
pub(crate) enum Origin {
    /// In storage, and read this many chunks of this size ahead.
    Stored(Io, u64, usize),
    Memory(Bytes),
}

/// The bytes of a file from the start of a range. They go on past the range's end, so that its last record can be finished.
///
/// A compressed file is one range, and is read decompressed.
pub struct InputFile {
    pub(super) range: FileRange,
    pub(super) codec: Option<Codec>,
    max_record_bytes: usize,
    pub(super) origin: Origin,
    /// How many stored bytes have been read, by this and by what was reopened from it.
    pub(super) progress: Rc<Cell<u64>>,
    stored: Option<Stored>,
    decoder: Option<Box<dyn Read>>,
}

pub(super) struct Stored {
    source: Source,
    name: String,
    progress: Rc<Cell<u64>>,
}

enum Source {
    Reader(RangeReader),
    Memory(Bytes),
}

impl InputFile {
    pub(super) fn new(range: FileRange, codec: Option<Codec>, max_record_bytes: usize, origin: Origin) -> Self {
        // Tools make empty files whatever the extension.
        let codec = codec.filter(|_| range.size > 0);
        Self { range, codec, max_record_bytes, origin, progress: Rc::default(), stored: None, decoder: None }
    }

    /// The file's path or `s3://` URL.
    pub fn name(&self) -> &str {
        self.range.location.as_str()
    }

    /// The offsets of the range. That of a compressed file has no end.
    pub fn range(&self) -> Range<u64> {
        self.range.start..if self.codec.is_some() { u64::MAX } else { self.range.end }
    }

    /// The size of the whole file, as it is stored.
    pub fn size(&self) -> u64 {
        self.range.size
    }

    /// The job's limit on a record. Check a length against it before allocating.
    pub fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }

    /// Opens another range of the same file, such as its header. A compressed file opens at its start.
    #[must_use]
    pub fn reopen(&self, range: Range<u64>) -> Self {
        let start = if self.codec.is_some() { 0 } else { range.start.min(self.size()) };
        let range = FileRange { start, end: range.end.clamp(start, self.size()), ..self.range.clone() };
        Self {
            progress: self.progress.clone(),
            ..Self::new(range, self.codec, self.max_record_bytes, self.origin.clone())
        }
    }

    /// The whole file, of which only the start is fetched ahead.
    pub(super) fn reopen_start(&self) -> Self {
        let mut file = self.reopen(0..1);
        file.prefetch();
        file.range.end = file.range.size;
        file
    }

    /// Starts to fetch, so that the waits for several files overlap.
    pub(super) fn prefetch(&mut self) -> &mut Stored {
        let FileRange { location, etag, size, start, end, .. } = &self.range;
        self.stored.get_or_insert_with(|| {
            let source = match &self.origin {
                Origin::Memory(content) => Source::Memory(content.slice(*start as usize..)),
                &Origin::Stored(ref io, chunk_bytes, chunks) => {
                    let ahead = ReadAhead { chunk_bytes, chunks, until: end + OVERREAD_BYTES };
                    Source::Reader(RangeReader::new(io, location.clone(), Some(etag), *start..*size, ahead))
                }
            };
            Stored { source, name: location.to_string(), progress: self.progress.clone() }
        })
    }
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(codec) = self.codec else { return self.prefetch().read(buffer) };
        if self.decoder.is_none() {
            self.prefetch();
            let stored = self.stored.take().map(|stored| BufReader::with_capacity(COMPRESSED_BUFFER_BYTES, stored));
            self.decoder = stored.map(|stored| codec.decoder(stored)).transpose()?;
        }
        self.decoder.as_mut().map_or(Ok(0), |decoder| decoder.read(buffer)).map_err(|error| damaged(error).into())
    }
}

/// Blames the file for a decoder's error, unless that only passes on one of ours.
pub(super) fn damaged(error: io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(ours) => ours.clone(),
        None => Error::invalid(format!(
            "it is cut short, damaged, or not in the format that its name says ({error}). Replace it, or leave it out"
        )),
    }
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match &mut self.source {
            Source::Memory(content) => content.reader().read(buffer)?,
            Source::Reader(reader) => reader.read_some(buffer).map_err(|error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::Changed => Error::new(
                    ErrorKind::Changed,
                    format!(
                        "the input {} changed or vanished after the job was submitted. Run the job again",
                        self.name
                    ),
                ),
                _ => error,
            })?,
        };
        self.progress.update(|read| read + length as u64);
        Ok(length)
    }
}
