//! What a built-in input format says of itself.

use std::rc::Rc;

use mayflow_protocol::{Result, settings::Settings};

use crate::input::InputFormat;

/// An input format, and what it can do. A test keeps `docs/formats.md` equal to these.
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
    pub(in crate::input) is_keyed: bool,
    pub(super) compression: Compression,
    pub(super) make: fn(&Settings) -> Result<Rc<dyn InputFormat>>,
}

/// How a file is shared among maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Splitting {
    /// It is not.
    Never,
    /// At any byte, unless its reader [says no](InputFormat::is_splittable).
    Bytes,
    /// By counting its lines.
    Lines,
}

/// How a file's codec is known.
#[derive(Clone, Copy)]
pub(super) enum Compression {
    ByExtension,
    /// The job's own code interprets the file, which may be an archive of any kind.
    ByKnownExtension,
    /// The file says inside.
    Inside,
}

impl Declaration {
    /// That of plain lines, for the others to differ from.
    pub(super) const fn new(name: &'static str, make: fn(&Settings) -> Result<Rc<dyn InputFormat>>) -> Self {
        Self {
            name,
            splitting: Splitting::Bytes,
            gives_rows: false,
            takes_projection: false,
            is_keyed: false,
            compression: Compression::ByExtension,
            make,
        }
    }
}
