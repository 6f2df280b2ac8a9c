//! The traits that turn files into records, and what a built-in format says of itself.

use std::rc::Rc;

use mayflow_protocol::settings::Settings;

use super::{InputFile, RawRecord, unpack::Content};
use crate::Result;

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
    /// The next record, or none at the end of the range.
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>>;
}

/// The reader of a range that has none.
pub(super) struct NoRecords;

impl RecordReader for NoRecords {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        Ok(None)
    }
}

/// An input format, and what it can do. A test keeps `docs/inputs.md` equal to these.
pub struct Declaration {
    /// Its name in `mayflow.input.format`.
    pub name: &'static str,
    /// How a file is shared among maps.
    pub splitting: Splitting,
    /// Whether its records have named fields.
    pub gives_rows: bool,
    /// Whether it reads only the columns in `mayflow.input.columns`. It then jumps about in a file.
    pub takes_projection: bool,
    /// Whether Streaming sends keys by default.
    pub(super) is_keyed: bool,
    /// Whether it can tell that a file is damaged, as plain lines cannot.
    pub(super) shows_damage: bool,
    /// Whether it can be cut even where its reader says no, by looking back for the start of a row.
    pub(super) finds_rows: bool,
    /// Whether each line is a record.
    pub(super) reads_lines: bool,
    pub(super) content: Content,
    pub(super) make: fn(&Settings) -> mayflow_protocol::Result<Rc<dyn InputFormat>>,
}

/// How a file is shared among maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Splitting {
    /// It is not.
    Never,
    /// At any byte, unless its reader [says no](InputFormat::is_splittable).
    Bytes,
    /// Between its blocks, so a small piece of it may hold no record.
    Blocks,
    /// By counting its lines.
    Lines,
}

impl Declaration {
    /// That of plain lines, for the others to differ from.
    pub(super) const fn new(
        name: &'static str,
        make: fn(&Settings) -> mayflow_protocol::Result<Rc<dyn InputFormat>>,
    ) -> Self {
        Self {
            name,
            splitting: Splitting::Bytes,
            gives_rows: false,
            takes_projection: false,
            is_keyed: false,
            shows_damage: false,
            finds_rows: false,
            reads_lines: false,
            content: Content::Lines,
            make,
        }
    }
}
