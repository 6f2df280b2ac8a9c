//! A range's bytes as they are stored, and its share of a file of bzip2.

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufRead, Cursor, Read},
    ops::Range,
    os::unix::fs::FileExt,
    rc::Rc,
};

use bytes::{Buf, Bytes};
use mayflow_io::blocking::{Io, RangeReader, ReadAhead};
use mayflow_protocol::{Error, ErrorKind, Location, findings::Checksums, plan::FileRange};

use crate::codec::{Block, Blocks};

/// The first request takes in this much past the range, which usually finishes its last record.
const OVERREAD_BYTES: u64 = 4 << 10;

/// Where files are.
#[derive(Clone)]
pub enum Origin {
    /// In storage, and read this many chunks of this size ahead.
    Stored(Io, u64, usize),
    /// In memory, whatever their names.
    Memory(Bytes),
    /// In a temporary file, to which it was unpacked.
    Spooled(Rc<File>),
    /// In an archive, which gives it only once.
    Passing,
}

/// What has been counted in one stored file, by every reader of it or of anything in it.
#[derive(Default)]
pub struct Tally {
    /// How much of it has been read.
    pub stored_bytes: Cell<u64>,
    pub(super) unpacked_bytes: Cell<u64>,
    /// Rows of CSV that were passed over as blank.
    pub blank_rows: Cell<u64>,
    /// Those that were passed over as its header.
    pub repeated_headers: Cell<u64>,
    /// Whether the latest row of CSV stops short, with no line end.
    pub ends_mid_row: Cell<bool>,
    /// Whether a reader may guess where its range's first record starts. If it does, it leaves the check.
    pub may_guess: Cell<bool>,
    /// That check.
    pub is_guess_wrong: Cell<Option<Check>>,
    /// Those of a range of bzip2, once it has been read.
    pub checksums: Cell<Option<Checksums>>,
    /// The columns that the header of Avro or CSV gives, once it has been opened.
    pub columns: Cell<Option<crate::columns::Fields>>,
}

type Check = Box<dyn FnOnce() -> crate::Result<bool>>;

impl Origin {
    /// The bytes from the start of `range` to the end of its file. It starts to fetch them at once.
    pub(super) fn open(&self, range: &FileRange, tally: &Rc<Tally>) -> Box<dyn Read> {
        let FileRange { location, etag, size, start, end, .. } = range;
        let source = match self {
            Self::Memory(content) => Source::Memory(content.slice(*start as usize..)),
            Self::Spooled(file) => Source::Spooled(file.clone(), *start),
            Self::Passing => Source::Gone,
            &Self::Stored(ref io, chunk_bytes, chunks) => {
                let ahead = ReadAhead { chunk_bytes, chunks, until: end + OVERREAD_BYTES };
                let etag = Some(etag.as_str()).filter(|etag| !etag.is_empty() || range.table.is_none());
                Source::Reader(RangeReader::new(io, location.clone(), etag, *start..*size, ahead))
            }
        };
        Box::new(Stored { source, file: location.clone(), tally: tally.clone() })
    }

    /// How much opening `range` fetches before anything is read.
    pub fn bytes_ahead(&self, range: &FileRange) -> u64 {
        match self {
            Self::Stored(_, chunk_bytes, chunks) => (range.end - range.start).min(chunk_bytes * *chunks as u64),
            _ => 0,
        }
    }
}

struct Stored {
    source: Source,
    file: Location,
    tally: Rc<Tally>,
}

enum Source {
    Reader(RangeReader),
    Memory(Bytes),
    /// With the offset of the next byte.
    Spooled(Rc<File>, u64),
    Gone,
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match &mut self.source {
            Source::Memory(content) => content.reader().read(buffer)?,
            Source::Reader(reader) => reader.read_some(buffer).map_err(|error| explain(error, &self.file))?,
            Source::Spooled(file, offset) => {
                let length =
                    file.read_at(buffer, *offset).map_err(|error| Error::io("read an unpacked file", &error))?;
                *offset += length as u64;
                return Ok(length);
            }
            Source::Gone => return Err(Error::invalid("a member of an archive cannot be read twice").into()),
        };
        self.tally.stored_bytes.update(|read| read + length as u64);
        Ok(length)
    }
}

fn explain(error: Error, file: &Location) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Changed | ErrorKind::Corrupt => Error::new(
            ErrorKind::Changed,
            format!("the input {file} changed or vanished after the job was submitted. Run the job again"),
        ),
        _ => error,
    }
}

/// What one of several maps reads of a bzip2 file: the blocks that start in its range, and the rest of their last line.
pub(super) struct OwnBlocks<R> {
    /// None once there is no more to read.
    blocks: Option<Blocks<R>>,
    end: u64,
    content: Cursor<Vec<u8>>,
    /// Whether the last line has ended in a CR, which the next block's LF may belong to.
    awaits_line_feed: bool,
    tally: Rc<Tally>,
}

impl<R: Read> OwnBlocks<R> {
    /// `source` reads from the start of `range`.
    pub(super) fn new(source: R, range: Range<u64>, tally: Rc<Tally>) -> io::Result<Self> {
        let mut own = Self { blocks: None, end: range.end, content: Cursor::default(), awaits_line_feed: false, tally };
        match Blocks::starting_in(source, range)? {
            Some((first, rest)) => {
                own.blocks = Some(rest);
                own.enter(first);
            }
            None => own.stop(),
        }
        Ok(own)
    }

    /// No map sees a whole stream, so the JobTracker puts their checksums together.
    fn stop(&mut self) {
        self.tally.checksums.set(Some(self.blocks.take().map(|blocks| blocks.checksums).unwrap_or_default()));
    }

    /// It stops exactly where the next range, which passes over its first line, starts.
    fn enter(&mut self, Block { offset, mut content }: Block) {
        let length = match memchr::memchr2(b'\n', b'\r', &content) {
            _ if offset < self.end => None,
            _ if self.awaits_line_feed => Some(usize::from(content.starts_with(b"\n"))),
            Some(at) if content[at..] == *b"\r" => {
                self.awaits_line_feed = true;
                None
            }
            found => found.map(|at| at + 1 + usize::from(content[at..].starts_with(b"\r\n"))),
        };
        if let Some(length) = length {
            content.truncate(length);
            self.stop();
        }
        self.content = Cursor::new(content);
    }
}

impl<R: Read> Read for OwnBlocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.content.fill_buf()?.is_empty()
            && let Some(blocks) = &mut self.blocks
        {
            match blocks.next_block()? {
                Some(block) => self.enter(block),
                None => self.stop(),
            }
        }
        self.content.read(buffer)
    }
}
