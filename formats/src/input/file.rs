//! The bytes of one input file.

use std::{
    io::{self, BufReader, Cursor, Read},
    ops::Range,
    path::Path,
    rc::Rc,
    sync::Arc,
};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use mayflow_protocol::{
    BoxError, Error, ErrorKind, Location, Result,
    plan::FileRange,
    settings::{ARCHIVE_MAX, BAD_FILES_MAX, EXPANSION_MAX, RECORD_MAX, Settings},
};

use super::stored::{Origin, OwnBlocks, Tally};
use crate::codec::{BZIP2, Beside, Codec, Expansion};

/// This much of the start of a file shows what it is.
pub(super) const HEAD_BYTES: u64 = 4 << 10;
const COMPRESSED_BUFFER_BYTES: usize = 64 << 10;
/// A file this large is decompressed on a thread of its own.
const LARGE_FILE_BYTES: u64 = 8 << 20;
/// A later range of a compressed file cannot know its true offsets. They start at this many times its own, and so rise.
const OFFSETS_PER_STORED_BYTE: u64 = 1_000_000;
/// Any file may unpack to this much, however small it is.
const FREE_UNPACKED_BYTES: u64 = 1 << 30;

/// The bytes of a file from the start of a range. They go on past the range's end, so that its last record can be finished.
///
/// A compressed file is one range, and is read decompressed.
pub struct InputFile {
    #[doc(hidden)]
    pub range: FileRange,
    origin: Origin,
    limits: Limits,
    #[doc(hidden)]
    pub tally: Rc<Tally>,
    /// What its stored bytes pass through, in order.
    layers: Vec<Layer>,
    /// That of the first of those.
    expansion: Arc<Expansion>,
    /// What has been looked at, and comes before the rest.
    head: Cursor<Vec<u8>>,
    rest: Option<Box<dyn Read>>,
}

/// One step from a file's stored bytes to those that its format reads.
#[derive(Clone, Copy)]
pub(super) enum Layer {
    Codec(Codec),
    /// The range's part of a file of bzip2.
    OwnBlocks,
    Encoding(&'static Encoding),
}

#[derive(Clone, Copy)]
struct Limits {
    record_bytes: usize,
    unpacked_bytes: u64,
    spooled_bytes: u64,
}

impl InputFile {
    pub(super) fn new(range: FileRange, origin: Origin, settings: &Settings) -> Self {
        let limits = Limits {
            record_bytes: settings.get(&RECORD_MAX) as usize,
            unpacked_bytes: range.size.saturating_mul(settings.get(&EXPANSION_MAX)).max(FREE_UNPACKED_BYTES),
            spooled_bytes: settings.get(&ARCHIVE_MAX),
        };
        Self::unread(range, origin, limits, Rc::default())
    }

    fn unread(range: FileRange, origin: Origin, limits: Limits, tally: Rc<Tally>) -> Self {
        let (layers, expansion, head) = Default::default();
        Self { range, origin, limits, tally, layers, expansion, head, rest: None }
    }

    /// The file's path or `s3://` URL. That of a member of an archive goes on with the member's own.
    pub fn name(&self) -> &str {
        self.range.location.as_str()
    }

    /// The offsets of the range. That of a compressed file has no end.
    pub fn range(&self) -> Range<u64> {
        let FileRange { start, end, .. } = self.range;
        if self.layers.is_empty() { start..end } else { start.saturating_mul(OFFSETS_PER_STORED_BYTE)..u64::MAX }
    }

    /// The size of the whole file, as it is stored.
    pub fn size(&self) -> u64 {
        self.range.size
    }

    /// The job's limit on a record. Check a length against it before allocating.
    pub fn max_record_bytes(&self) -> usize {
        self.limits.record_bytes
    }

    /// Opens another range of the same file, such as its header. A compressed file opens at its start.
    #[must_use]
    pub fn reopen(&self, range: Range<u64>) -> Self {
        let start = if self.layers.is_empty() { range.start.min(self.size()) } else { 0 };
        let range = FileRange { start, end: range.end.clamp(start, self.size()), ..self.range.clone() };
        Self { layers: self.layers.clone(), ..self.relative(range, self.origin.clone()) }
    }

    /// The whole file, of which only the start is fetched ahead.
    pub(super) fn reopen_start(&self) -> Self {
        let mut file = self.reopen(0..1);
        file.prefetch();
        file.range.end = file.range.size;
        file
    }

    /// The member of this archive that `content` reads.
    pub(super) fn member(&self, location: Location, size: u64, content: impl Read + 'static) -> Self {
        let range = FileRange { location, size, start: 0, end: size, ..self.range.clone() };
        Self { rest: Some(self.checked(content)), ..self.relative(range, Origin::Passing) }
    }

    /// A file that has the same limits and the same tally.
    fn relative(&self, range: FileRange, origin: Origin) -> Self {
        Self::unread(range, origin, self.limits, self.tally.clone())
    }

    /// If it is a stored file with one codec, how it grows.
    #[doc(hidden)]
    pub fn expansion(&self) -> Option<Arc<Expansion>> {
        (self.is_repeatable() && matches!(self.layers[..], [Layer::Codec(_)])).then(|| self.expansion.clone())
    }

    /// Roughly how long its codecs take for each byte that they give.
    #[doc(hidden)]
    pub fn nanos_per_byte(&self) -> u32 {
        let of_layer = |layer: &Layer| match layer {
            Layer::Codec(codec) => codec.nanos_per_byte,
            Layer::OwnBlocks => BZIP2.nanos_per_byte,
            Layer::Encoding(_) => 1,
        };
        self.layers.iter().map(of_layer).sum()
    }

    /// What reaches the files beside it, if it is stored.
    #[cfg(feature = "parquet")]
    pub(super) fn io(&self) -> Option<&mayflow_io::blocking::Io> {
        if let Origin::Stored(io, ..) = &self.origin { Some(io) } else { None }
    }

    /// Whether it can be reopened.
    pub(super) fn is_repeatable(&self) -> bool {
        !matches!(self.origin, Origin::Passing)
    }

    /// Whether it can be reopened at any offset.
    #[doc(hidden)]
    pub fn is_seekable(&self) -> bool {
        self.is_repeatable() && self.layers.is_empty()
    }

    /// Starts to fetch, so that the waits for several files overlap.
    pub(super) fn prefetch(&mut self) {
        if self.rest.is_none() && self.layers.is_empty() {
            self.rest = Some(self.origin.open(&self.range, &self.tally));
        }
    }

    /// Its first bytes, which can still be read afterwards. Nothing may have been read yet.
    pub(super) fn peek(&mut self) -> Result<&[u8]> {
        if self.head.get_ref().is_empty() {
            let mut head = Vec::with_capacity(HEAD_BYTES as usize);
            self.take(HEAD_BYTES).read_to_end(&mut head).map_err(damaged)?;
            self.head = Cursor::new(head);
        }
        Ok(self.head.get_ref())
    }

    /// From now on, reads its bytes through `layer`.
    pub(super) fn add_layer(&mut self, layer: Layer) -> Result<()> {
        let rest = self.take_rest()?;
        let whole = std::mem::take(&mut self.head).chain(rest);
        self.rest = Some(self.pass_through(layer, Box::new(whole))?);
        self.layers.push(layer);
        Ok(())
    }

    /// Copies it to a temporary file in `folder`, which is [seekable](Self::is_seekable).
    pub(super) fn spool(mut self, folder: &Path) -> Result<Self> {
        let failed = |error: io::Error| match error.downcast::<Error>() {
            Ok(ours) => ours,
            Err(error) => Error::io("unpack it to disk", &error),
        };
        let limit = self.limits.spooled_bytes;
        let mut copy = tempfile::tempfile_in(folder).map_err(failed)?;
        let size = io::copy(&mut self.by_ref().take(limit.saturating_add(1)), &mut copy).map_err(failed)?;
        if size > limit {
            let advice = format!("Store it unpacked, or raise {}", ARCHIVE_MAX.name);
            return Err(Error::invalid(format!("it must be unpacked to disk, and has over {limit} bytes. {advice}")));
        }
        let range = FileRange { size, start: 0, end: size, ..self.range.clone() };
        Ok(self.relative(range, Origin::Spooled(copy.into())))
    }

    fn take_rest(&mut self) -> Result<Box<dyn Read>> {
        match self.rest.take() {
            Some(rest) => Ok(rest),
            None => {
                let stored = self.origin.open(&self.range, &self.tally);
                self.layers.iter().try_fold(stored, |bytes, layer| self.pass_through(*layer, bytes))
            }
        }
    }

    fn pass_through(&self, layer: Layer, bytes: Box<dyn Read>) -> Result<Box<dyn Read>> {
        Ok(match layer {
            Layer::Codec(codec) if self.size() >= LARGE_FILE_BYTES => {
                let beside = Beside::start(codec, bytes, self.expansion.clone());
                self.checked(beside.map_err(|error| Error::io("start a thread", &error))?)
            }
            Layer::Codec(codec) => {
                let bytes = BufReader::with_capacity(COMPRESSED_BUFFER_BYTES, bytes);
                self.checked(self.expansion.clone().decoder(codec, bytes).map_err(damaged)?)
            }
            Layer::OwnBlocks => self
                .checked(OwnBlocks::new(bytes, self.range.start..self.range.end, self.tally.clone()).map_err(damaged)?),
            Layer::Encoding(encoding) => {
                Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).bom_override(true).build(bytes))
            }
        })
    }

    fn checked(&self, unpacked: impl Read + 'static) -> Box<dyn Read> {
        Box::new(Checked { unpacked, tally: self.tally.clone(), max_bytes: self.limits.unpacked_bytes, fault: None })
    }
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.head.read(buffer)?;
        if length > 0 || buffer.is_empty() {
            return Ok(length);
        }
        let rest = self.take_rest()?;
        self.rest.insert(rest).read(buffer)
    }
}

/// Keeps what a library unpacks within the limit, and gives its errors as ours.
struct Checked<R> {
    unpacked: R,
    tally: Rc<Tally>,
    max_bytes: u64,
    /// After an error, a library may seem to be at the end.
    fault: Option<Error>,
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone().into());
        }
        let length = self.unpacked.read(buffer).map_err(|error| self.fault.insert(damaged(error)).clone())?;
        self.tally.unpacked_bytes.update(|bytes| bytes + length as u64);
        if self.tally.unpacked_bytes.get() > self.max_bytes {
            let advice = format!("Check that it is what you think, or raise {}", EXPANSION_MAX.name);
            return Err(Error::invalid(format!("it unpacks to more than {} bytes. {advice}", self.max_bytes)).into());
        }
        Ok(length)
    }
}

/// Blames the file for a library's error, unless that only passes on one of ours.
///
/// Among the errors of input, `Corrupt` means exactly this: that a file is damaged, and so may be set aside.
pub fn damaged(error: impl Into<BoxError>) -> Error {
    let error = error.into();
    let first: &(dyn std::error::Error + 'static) = &*error;
    let mut causes = std::iter::successors(Some(first), |cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => cause.source(),
    });
    match causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        Some(ours) => ours.clone(),
        None => Error::corrupt(format!("it is cut short or damaged ({error})")),
    }
}

/// Damage becomes `Invalid` here, because another attempt would find the same.
pub fn name_file(mut error: Error, file: &str) -> Error {
    if error.kind() == ErrorKind::Corrupt {
        error = Error::invalid(format!("{error}. Replace it, or let {} set it aside", BAD_FILES_MAX.name));
    }
    if error.to_string().contains(file) { error } else { error.context(format_args!("cannot read {file}")) }
}

/// The error for a record, or a part of one, that passes the limit.
pub(super) fn too_long(what: &str, offset: u64, max_bytes: usize) -> Error {
    Error::invalid(format!(
        "the {what} at offset {offset} is longer than {max_bytes} bytes. Check the file's format, or raise {}",
        RECORD_MAX.name
    ))
}
