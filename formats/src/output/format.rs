//! The traits that turn records into files, the file that they write, and what a built-in format says of itself.

use std::{
    io::{self, BufWriter, IntoInnerError, Write},
    rc::Rc,
};

use mayflow_io::blocking::Upload;
use mayflow_protocol::{settings::Settings, table::Partition};
use mayflow_tables::partition_in;

use crate::{
    Result,
    codec::{Codec, Compressor},
};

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
    /// Writes a record, given as the [text](crate::types::Text) of its key and value.
    fn write(&mut self, file: &mut OutputFile, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()>;

    #[doc(hidden)]
    #[cfg(feature = "parquet")]
    fn write_batch(&mut self, _file: &mut OutputFile, _batch: &arrow_array::RecordBatch) -> Result<()> {
        Err("this output format takes no batches".into())
    }

    /// Writes any footer.
    fn finish(&mut self, _file: &mut OutputFile) -> Result<()> {
        Ok(())
    }
}

/// What a built-in output format says of itself.
pub(super) struct Declaration {
    /// Its name in `mayflow.output.format`.
    pub(super) name: &'static str,
    /// Whether it applies the job's codec to pieces of a file. If not, each file is compressed as a whole.
    pub(super) compresses_inside: bool,
    pub(super) make: fn(&Settings, Option<Codec>) -> mayflow_protocol::Result<Writer>,
}

pub(super) type Writer = Rc<dyn OutputFormat>;

/// A buffered file that becomes visible when the job commits. It compresses if the job's settings say so.
pub struct OutputFile {
    sink: Sink,
    /// What its folders say of its rows.
    pub(super) partition: Partition,
}

enum Sink {
    Plain(Upload),
    Compressed(Box<BufWriter<Compressor<Upload>>>),
}

impl OutputFile {
    pub(super) fn new(upload: Upload, codec: Option<Codec>) -> io::Result<Self> {
        let partition = partition_in(upload.name().rsplit_once('/').map_or("", |(folder, _)| folder));
        let sink = match codec {
            Some(codec) => Sink::Compressed(Box::new(BufWriter::with_capacity(64 << 10, codec.compressor(upload)?))),
            None => Sink::Plain(upload),
        };
        Ok(Self { sink, partition })
    }

    #[doc(hidden)]
    pub fn into_upload(self) -> io::Result<Upload> {
        match self.sink {
            Sink::Plain(upload) => Ok(upload),
            Sink::Compressed(buffer) => buffer.into_inner().map_err(IntoInnerError::into_error)?.finish(),
        }
    }
}

impl Write for OutputFile {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.sink {
            Sink::Plain(upload) => Ok(upload.append(bytes)?),
            Sink::Compressed(buffer) => buffer.write_all(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
