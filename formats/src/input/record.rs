//! What a map is given.

use mayflow_protocol::{Error, quote};
use serde::{Deserialize, de::IgnoredAny};

use super::formats::csv::row::{Row, not_utf8};
use crate::{Result, types::json};

/// One unit of input, such as a line.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    raw: RawRecord<'a>,
    file: &'a str,
    partition: &'a [(String, Option<String>)],
    /// Which of the spec's formats it has.
    #[doc(hidden)]
    pub format: u32,
}

impl<'a> Record<'a> {
    #[doc(hidden)]
    #[inline]
    pub fn new(raw: RawRecord<'a>, file: &'a str, partition: &'a [(String, Option<String>)], format: u32) -> Self {
        Self { raw, file, partition, format }
    }

    /// One whose file is of no interest.
    #[doc(hidden)]
    #[inline]
    pub fn bare(raw: RawRecord<'a>) -> Self {
        Self { raw, file: "", partition: &[], format: 0 }
    }

    /// The record, without its line end or its [key](Self::key). A row of Parquet or Avro is a JSON object.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        match self.raw.form {
            #[cfg(feature = "parquet")]
            Form::Parquet(row) => row.json(),
            #[cfg(feature = "parquet")]
            Form::BatchRow(row) => row.json(),
            _ => self.raw.bytes,
        }
    }

    /// The rows of a record of [`ReadAs::parquet_batches`](super::ReadAs::parquet_batches), as Arrow's columns.
    #[cfg(feature = "parquet")]
    #[inline]
    pub fn batch(&self) -> Result<&'a arrow_array::RecordBatch> {
        match self.raw.form {
            Form::Batch(batch) => Ok(batch),
            _ => Err(Error::invalid("it is no batch. Read the input with `ReadAs::parquet_batches`").into()),
        }
    }

    /// How many rows it stands for.
    #[doc(hidden)]
    #[inline]
    pub fn rows(&self) -> u64 {
        match self.raw.form {
            #[cfg(feature = "parquet")]
            Form::Batch(batch) => batch.num_rows() as u64,
            _ => 1,
        }
    }

    /// The record as text, if it is UTF-8.
    #[inline]
    pub fn text(&self) -> Result<&'a str> {
        str::from_utf8(self.bytes())
            .map_err(|error| format!("it is not UTF-8 ({error}). Use `bytes()` for such input").into())
    }

    /// Its key, if its format has keys: key-value text and SequenceFile do.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.raw.key
    }

    /// A row of CSV, or else JSON, as a serde type.
    ///
    /// A CSV column fills the field whose name differs from its own only in case, spacing and punctuation. A row of
    /// CSV, Parquet or Avro also has its file's [partition](Self::partition), for the types that take those columns.
    #[inline]
    pub fn parse<T: Deserialize<'a>>(&self) -> Result<T> {
        match self.raw.form {
            Form::Csv(row) => row.parse(),
            #[cfg(feature = "parquet")]
            Form::Parquet(row) => T::deserialize(json::shortcut::StructOf(row)).or_else(|_| self.parse_json()),
            _ => self.parse_json(),
        }
    }

    #[inline]
    fn parse_json<T: Deserialize<'a>>(&self) -> Result<T> {
        let text = simdutf8::basic::from_utf8(self.bytes()).map_err(|_| not_utf8())?;
        let parsed = match () {
            #[cfg(any(feature = "avro", feature = "parquet"))]
            () if let Some(row) = self.typed_row().filter(|row| !row.added().is_empty()) => {
                row.added().parse(text).map_err(Into::into)
            }
            () => json::parse(text),
        };
        parsed.map_err(|error| {
            self.fault().map_or_else(|| format!("it is not the JSON that the job expects: {error}").into(), Into::into)
        })
    }

    /// A row of Parquet or Avro.
    #[doc(hidden)]
    #[cfg(any(feature = "avro", feature = "parquet"))]
    #[inline]
    pub fn typed_row(&self) -> Option<&'a dyn super::TypedRow> {
        match self.raw.form {
            #[cfg(feature = "avro")]
            Form::Avro(row) => Some(row),
            #[cfg(feature = "parquet")]
            Form::Parquet(row) => Some(row),
            #[cfg(feature = "parquet")]
            Form::BatchRow(row) => Some(row),
            _ => None,
        }
    }

    /// Why some of it could not be read. Parquet's columns are read only as they are asked for.
    #[doc(hidden)]
    #[inline]
    pub fn fault(&self) -> Option<Error> {
        match self.raw.form {
            #[cfg(feature = "parquet")]
            Form::Parquet(row) => row.fault(),
            _ => None,
        }
    }

    /// The value of the folder `key=value` that its file is in, unescaped. None if there is no such folder, or if it is
    /// Hive's default partition.
    pub fn partition(&self, key: &str) -> Option<&'a str> {
        self.partitions().find(|(name, _)| *name == key)?.1
    }

    /// Every such key and value, from the outermost folder in.
    #[inline]
    pub fn partitions(&self) -> impl Iterator<Item = (&'a str, Option<&'a str>)> + use<'a> {
        self.partition.iter().map(|(key, value)| (key.as_str(), value.as_deref()))
    }

    /// The path or `s3://` URL of its file. That of a member of an archive goes on with the member's own.
    #[inline]
    pub fn file(&self) -> &'a str {
        self.file
    }

    /// Where it starts in that file, in bytes after decompression. For Parquet, the number of its row, and for Avro,
    /// where its block starts. In a file of bzip2 that maps share, it is only a number that rises with each record.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.raw.offset
    }

    /// Appends it as a command reads it. A row of CSV becomes JSON, which is one line and carries the header. A
    /// whole file gains no line end.
    #[doc(hidden)]
    #[inline]
    pub fn write_line(&self, out: &mut Vec<u8>) -> Result<()> {
        match self.raw.form {
            Form::Bytes => out.extend_from_slice(self.bytes()),
            Form::File => {
                out.extend_from_slice(self.bytes());
                return Ok(());
            }
            #[cfg(feature = "avro")]
            Form::Avro(_) => out.extend_from_slice(self.bytes()),
            #[cfg(feature = "parquet")]
            Form::Parquet(row) => {
                out.extend_from_slice(row.json());
                row.fault().map_or(Ok(()), Err)?;
            }
            #[cfg(feature = "parquet")]
            Form::BatchRow(row) => out.extend_from_slice(row.json()),
            #[cfg(feature = "parquet")]
            Form::Batch(_) => return Err(Error::invalid("a command takes lines, and not batches").into()),
            Form::Csv(row) => row.write_json(out)?,
            Form::Json => {
                self.parse::<IgnoredAny>()?;
                // In valid JSON a tab is only spacing, but to Streaming it would end a key.
                out.extend(self.bytes().iter().map(|&byte| if byte == b'\t' { b' ' } else { byte }));
            }
        }
        out.push(b'\n');
        Ok(())
    }

    #[doc(hidden)]
    #[inline]
    pub fn form(&self) -> Form<'a> {
        self.raw.form
    }

    /// Whether it has columns.
    #[doc(hidden)]
    #[inline]
    pub fn is_row(&self) -> bool {
        !matches!(self.raw.form, Form::Bytes | Form::File)
    }

    /// A record that was read earlier. An empty key is none.
    #[doc(hidden)]
    pub fn recalled(file: &'a str, offset: u64, key: &'a [u8], bytes: &'a [u8]) -> Self {
        Self {
            raw: RawRecord { key: Some(key).filter(|key| !key.is_empty()), ..RawRecord::new(offset, bytes) },
            file,
            partition: &[],
            format: 0,
        }
    }

    /// Names this record in `error`.
    #[doc(hidden)]
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        error.context(format_args!(
            "cannot map the record at offset {} of {}, {}",
            self.offset(),
            self.file,
            quote(self.bytes())
        ))
    }
}

/// A record as a [`RecordReader`](super::RecordReader) gives it.
#[derive(Clone, Copy, Debug)]
pub struct RawRecord<'a> {
    #[doc(hidden)]
    pub offset: u64,
    bytes: &'a [u8],
    key: Option<&'a [u8]>,
    form: Form<'a>,
}

/// What a record's bytes are known to be.
#[derive(Clone, Copy, Debug)]
pub enum Form<'a> {
    /// Anything.
    Bytes,
    /// All of a file.
    File,
    /// What should be JSON.
    Json,
    /// A row of Avro, as valid JSON.
    #[cfg(feature = "avro")]
    Avro(&'a dyn super::TypedRow),
    /// Nothing: the row writes its JSON when that is asked for.
    #[cfg(feature = "parquet")]
    Parquet(&'a super::formats::parquet::Row),
    /// The same, for a row whose columns have all been read.
    #[cfg(feature = "parquet")]
    BatchRow(&'a super::formats::parquet::BatchRow),
    /// Nothing: it is many rows.
    #[cfg(feature = "parquet")]
    Batch(&'a arrow_array::RecordBatch),
    /// A row of CSV, which has been cut into fields.
    Csv(&'a Row),
}

impl<'a> RawRecord<'a> {
    /// The record that starts at `offset` in its file.
    #[inline]
    pub fn new(offset: u64, bytes: &'a [u8]) -> Self {
        Self { offset, bytes, key: None, form: Form::Bytes }
    }

    /// One that should be JSON.
    #[doc(hidden)]
    pub fn json(offset: u64, bytes: &'a [u8]) -> Self {
        Self::new(offset, bytes).of_form(Form::Json)
    }

    pub(super) fn of_form(self, form: Form<'a>) -> Self {
        Self { form, ..self }
    }

    /// Gives it a key.
    #[must_use]
    pub fn with_key(self, key: &'a [u8]) -> Self {
        Self { key: Some(key), ..self }
    }
}
