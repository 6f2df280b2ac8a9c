//! Parquet, with flat columns that may hold nulls.

use std::{io::Write, rc::Rc, sync::Arc};

use bytes::Bytes;
use mayflow_protocol::{
    Error,
    settings::{COMPRESS_CODEC, Settings},
};
use parquet::{
    basic::{Compression, LogicalType, Repetition, Type as Physical},
    data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type},
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::types::Type,
};

use super::{
    Declaration,
    rows::{Cell, Columns, Kind, lone_object, unnamed_fields},
};
use crate::{
    Result,
    codec::Codec,
    output::{OutputFile, OutputFormat, RecordWriter},
};

/// A row group is built in memory, and a task may have many files open.
const ROW_GROUP_BYTES: usize = 16 << 20;
const STRINGS_PER_BATCH: usize = 1024;

pub(super) const FORMAT: Declaration = Declaration {
    name: "parquet",
    compresses_inside: true,
    make: |settings, codec| Ok(Rc::new(Parquet::new(settings, codec)?)),
};

struct Parquet {
    columns: Columns,
    compression: Compression,
}

impl Parquet {
    fn new(settings: &Settings, codec: Option<Codec>) -> mayflow_protocol::Result<Self> {
        let compression = match codec.map(|codec| codec.name) {
            None => Compression::SNAPPY,
            Some("gzip" | "deflate") => Compression::GZIP(Default::default()),
            Some("zstd") => Compression::ZSTD(Default::default()),
            Some(other) => {
                return Err(Error::invalid(format!(
                    "Parquet has no {other}. Set {} to gzip or zstd",
                    COMPRESS_CODEC.name
                )));
            }
        };
        Ok(Self { columns: Columns::new(settings)?, compression })
    }
}

impl OutputFormat for Parquet {
    fn extension(&self) -> &str {
        ".parquet"
    }

    fn begin(&self, _: &mut OutputFile) -> Result<Box<dyn RecordWriter>> {
        // Every part needs the same schema, an empty one too, so no record can decide it.
        let has_columns = !self.columns.0.is_empty();
        let default = || Columns(["key", "value"].map(|name| (name.to_owned(), Kind::String)).into());
        let columns = if has_columns { self.columns.clone() } else { default() };
        let fields = columns.0.iter().map(|(name, kind)| field(name, *kind)).collect::<Result<_>>()?;
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        let properties = WriterProperties::builder().set_compression(self.compression).build();
        let writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties))?;
        let buffers = columns.0.iter().map(|_| Buffer::default()).collect();
        Ok(Box::new(Writer { columns, has_columns, writer, buffers, buffered_bytes: 0 }))
    }
}

fn field(name: &str, kind: Kind) -> Result<Arc<Type>> {
    let (physical, logical) = match kind {
        Kind::String => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Kind::Int => (Physical::INT64, None),
        Kind::Double => (Physical::DOUBLE, None),
        Kind::Bool => (Physical::BOOLEAN, None),
    };
    let field =
        Type::primitive_type_builder(name, physical).with_logical_type(logical).with_repetition(Repetition::OPTIONAL);
    Ok(Arc::new(field.build()?))
}

struct Writer {
    columns: Columns,
    has_columns: bool,
    /// The library's writer owns what it writes to, so each row group passes through memory.
    writer: SerializedFileWriter<Vec<u8>>,
    buffers: Vec<Buffer>,
    buffered_bytes: usize,
}

/// One column of a row group. Only the list for its kind is used.
#[derive(Default)]
struct Buffer {
    /// For each row, 1 if it has a value.
    levels: Vec<i16>,
    text: Vec<u8>,
    text_ends: Vec<usize>,
    ints: Vec<i64>,
    doubles: Vec<f64>,
    bools: Vec<bool>,
}

impl Buffer {
    fn push(&mut self, cell: Cell<'_>) {
        self.levels.push(i16::from(!matches!(cell, Cell::Null)));
        match cell {
            Cell::Null => {}
            Cell::String(text) => {
                self.text.extend_from_slice(text.as_bytes());
                self.text_ends.push(self.text.len());
            }
            Cell::Int(number) => self.ints.push(number),
            Cell::Double(number) => self.doubles.push(number),
            Cell::Bool(flag) => self.bools.push(flag),
        }
    }

    fn write(self, kind: Kind, mut column: SerializedColumnWriter<'_>) -> Result<()> {
        let levels = Some(&self.levels[..]);
        match kind {
            Kind::Int => drop(column.typed::<Int64Type>().write_batch(&self.ints, levels, None)?),
            Kind::Double => drop(column.typed::<DoubleType>().write_batch(&self.doubles, levels, None)?),
            Kind::Bool => drop(column.typed::<BoolType>().write_batch(&self.bools, levels, None)?),
            Kind::String => {
                let text = Bytes::from(self.text);
                let mut start = 0;
                let mut strings = self
                    .text_ends
                    .iter()
                    .map(|&end| ByteArray::from(text.slice(std::mem::replace(&mut start, end)..end)));
                for levels in self.levels.chunks(STRINGS_PER_BATCH) {
                    let batch: Vec<_> =
                        strings.by_ref().take(levels.iter().filter(|level| **level == 1).count()).collect();
                    column.typed::<ByteArrayType>().write_batch(&batch, Some(levels), None)?;
                }
            }
        }
        Ok(column.close()?)
    }
}

impl Writer {
    fn write_row_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.buffered_bytes) == 0 {
            return Ok(());
        }
        let mut group = self.writer.next_row_group()?;
        for (buffer, (_, kind)) in self.buffers.iter_mut().zip(&self.columns.0) {
            std::mem::take(buffer).write(*kind, group.next_column()?.ok_or("the schema has too few columns")?)?;
        }
        Ok(group.close().map(drop)?)
    }

    fn send(&mut self, file: &mut OutputFile) -> Result<()> {
        Ok(file.write_all(&std::mem::take(self.writer.inner_mut()))?)
    }
}

impl RecordWriter for Writer {
    fn write(&mut self, file: &mut OutputFile, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        if !self.has_columns && lone_object(key, value).is_some() {
            return Err(unnamed_fields().into());
        }
        let (key, value) = if self.has_columns { (key, value) } else { (key.or(Some(b"")), value.or(Some(b""))) };
        self.buffers.iter_mut().zip(self.columns.row(key, value)?).for_each(|(buffer, cell)| buffer.push(cell));
        self.buffered_bytes += 10 * self.buffers.len() + key.into_iter().chain(value).map(<[u8]>::len).sum::<usize>();
        if self.buffered_bytes >= ROW_GROUP_BYTES {
            self.write_row_group()?;
            self.send(file)?;
        }
        Ok(())
    }

    fn finish(&mut self, file: &mut OutputFile) -> Result<()> {
        self.write_row_group()?;
        self.writer.finish()?;
        self.send(file)
    }
}
