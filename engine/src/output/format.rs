//! The traits that turn records into files.

use std::io::{self, Write};

use crate::{Result, io::Upload};

/// Turns records into files.
pub trait OutputFormat {
    /// What follows `part-r-00000` in a file's name, such as `.xml`.
    fn extension(&self) -> &str {
        ""
    }

    /// Starts a file, writing any header.
    fn begin(&self, file: &mut OutputFile) -> Result<Box<dyn RecordWriter>>;
}

/// Writes the records of one file.
pub trait RecordWriter {
    /// Writes a record, given as the [text](crate::api::Text) of its key and value.
    fn write(&mut self, file: &mut OutputFile, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()>;

    /// Writes any footer.
    fn finish(&mut self, _file: &mut OutputFile) -> Result<()> {
        Ok(())
    }
}

/// A buffered file that becomes visible when the job commits.
pub struct OutputFile(pub(crate) Target);

pub(crate) enum Target {
    Stored(Box<Upload>),
    Memory(Vec<u8>),
}

impl Write for OutputFile {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.0 {
            Target::Stored(upload) => Ok(upload.write(bytes)?),
            Target::Memory(content) => content.write_all(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each record is a line: key, tab, value.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TextOutputFormat;

impl OutputFormat for TextOutputFormat {
    fn begin(&self, _: &mut OutputFile) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(LineWriter))
    }
}

struct LineWriter;

impl RecordWriter for LineWriter {
    fn write(&mut self, file: &mut OutputFile, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        match (key, value) {
            (None, None) => return Ok(()),
            (Some(only), None) | (None, Some(only)) => file.write_all(only)?,
            (Some(key), Some(value)) => [key, b"\t", value].into_iter().try_for_each(|piece| file.write_all(piece))?,
        }
        Ok(file.write_all(b"\n")?)
    }
}
