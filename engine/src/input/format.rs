//! The traits that turn files into records.

use std::io::{self, Read};

use mayflow_protocol::{Error, ErrorKind, spec::FileRange};

use crate::{Result, io::RangeReader};

/// One unit of input, such as a line.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) file: &'a str,
    pub(crate) offset: u64,
}

impl<'a> Record<'a> {
    /// The record, without its line end.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The record as text, if it is UTF-8.
    #[inline]
    pub fn text(&self) -> Result<&'a str> {
        str::from_utf8(self.bytes)
            .map_err(|error| format!("it is not UTF-8 ({error}). Use `bytes()` for such input").into())
    }

    /// The path or `s3://` URL of its file.
    pub fn file(&self) -> &'a str {
        self.file
    }

    /// Where it starts in that file, in bytes.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

/// Turns files into records.
pub trait InputFormat {
    /// Whether several maps can share the file with this name. If not, one map reads all of it.
    fn is_splittable(&self, _file: &str) -> bool {
        true
    }

    /// Starts to read one range of one file. Each record must belong to exactly one of the file's ranges, wherever they are cut.
    fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>>;
}

/// Reads the records of one range.
pub trait RecordReader {
    /// The next record's offset in the file and its bytes, or none at the end of the range.
    fn next_record(&mut self) -> Result<Option<(u64, &[u8])>>;
}

/// The bytes of a file from the start of a range. They go on past the range's end, so that its last record can be finished.
pub struct InputFile {
    range: FileRange,
    max_record_bytes: usize,
    source: Source,
}

pub(crate) enum Source {
    Stored(RangeReader),
    Memory(io::Cursor<Vec<u8>>),
}

impl InputFile {
    pub(crate) fn new(range: FileRange, max_record_bytes: usize, source: Source) -> Self {
        Self { range, max_record_bytes, source }
    }

    /// The file's path or `s3://` URL.
    pub fn name(&self) -> &str {
        self.range.location.as_str()
    }

    /// The offsets of the range.
    pub fn range(&self) -> std::ops::Range<u64> {
        self.range.start..self.range.end
    }

    /// The size of the whole file.
    pub fn size(&self) -> u64 {
        self.range.size
    }

    /// The job's limit on a record. Check a length against it before allocating.
    pub fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.source {
            Source::Memory(bytes) => bytes.read(buffer),
            Source::Stored(reader) => reader.read(buffer).map_err(|error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::Changed => {
                    let message = format!(
                        "the input {} changed or vanished after the job was submitted. Run the job again",
                        self.name()
                    );
                    Error::new(ErrorKind::Changed, message).into()
                }
                _ => error.into(),
            }),
        }
    }
}
