//! Parquet. Any column, and anything inside one, may be null.

use std::{io::Write, rc::Rc};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use mayflow_protocol::{
    Error,
    settings::{COMPRESS_CODEC, OUTPUT_COLUMNS, Settings},
};
use parquet::{
    arrow::ArrowWriter,
    basic::Compression,
    file::{
        metadata::KeyValue,
        properties::{WriterProperties, WriterPropertiesBuilder},
    },
};

use super::{batching::Batcher, rows::Columns};
use crate::{
    Result,
    codec::Codec,
    columns::{Fit, conform_batch, ipc, retyped, table},
    output::{OutputFile, OutputFormat, RecordWriter, format::Declaration},
};

/// A row group is built in memory, and a task may have many files open.
const ROW_GROUP_BYTES: usize = 16 << 20;
/// A column that passes this in one such row group repeats too little to pay for hashing its values.
const DICTIONARY_BYTES: usize = 256 << 10;

pub(super) const FORMAT: Declaration = Declaration {
    name: "parquet",
    compresses_inside: true,
    make: |settings, codec| Ok(Rc::new(Parquet::new(settings, codec)?)),
};

/// The engine writes these through [`table`](super::table), so they only check the job's settings.
pub(super) const DELTA: Declaration = Declaration { name: "delta", ..FORMAT };
pub(super) const ICEBERG: Declaration = Declaration { name: "iceberg", ..FORMAT };

pub(super) fn properties(codec: Option<Codec>) -> mayflow_protocol::Result<WriterPropertiesBuilder> {
    let compression = match codec.map(|codec| codec.name) {
        None => Compression::SNAPPY,
        Some("gzip" | "deflate") => Compression::GZIP(Default::default()),
        Some("zstd") => Compression::ZSTD(Default::default()),
        Some(other) => {
            return Err(Error::invalid(format!("Parquet has no {other}. Set {} to gzip or zstd", COMPRESS_CODEC.name)));
        }
    };
    Ok(WriterProperties::builder().set_compression(compression).set_dictionary_page_size_limit(DICTIONARY_BYTES))
}

/// Those that the job names, if it does.
pub(super) fn named_columns(settings: &Settings) -> mayflow_protocol::Result<Option<Fields>> {
    Ok(Some(Columns::new(settings)?.0).filter(|_| settings.has(&OUTPUT_COLUMNS)))
}

/// The library's writer owns what it writes to, so each row group passes through memory.
pub(super) fn write_batch(writer: &mut ArrowWriter<Vec<u8>>, batch: &RecordBatch, file: &mut impl Write) -> Result<()> {
    writer.write(batch)?;
    if writer.memory_size() >= ROW_GROUP_BYTES {
        writer.flush()?;
    }
    send(writer, file)
}

pub(super) fn send(writer: &mut ArrowWriter<Vec<u8>>, file: &mut impl Write) -> Result<()> {
    Ok(file.write_all(&std::mem::take(writer.inner_mut()))?)
}

struct Parquet {
    /// None if the job names none.
    columns: Option<Fields>,
    /// That of the files.
    schema: SchemaRef,
    /// Whether some of the types are those of the table that is added to.
    follows_table: bool,
    properties: WriterProperties,
}

impl Parquet {
    fn new(settings: &Settings, codec: Option<Codec>) -> mayflow_protocol::Result<Self> {
        let columns = named_columns(settings)?;
        let own = Batcher::new(columns.clone()).columns().clone();
        let fitted = table::fitted_to(&own, &table::existing_columns(settings)?)?;
        let stored = fitted.iter().map(|it| Field::clone(it).with_data_type(retyped(it.data_type(), &storable)));
        let notes = settings.get(&OUTPUT_COLUMNS).and_then(|text| ipc::unpack(text).ok()).map(|it| it.metadata);
        let notes = notes.unwrap_or_default().into_iter().map(|(key, value)| KeyValue::new(key, value));
        let properties = properties(codec)?.set_key_value_metadata(Some(notes.collect()));
        Ok(Self {
            columns,
            schema: Schema::new(stored.collect::<Fields>()).into(),
            follows_table: fitted != own,
            properties: properties.build(),
        })
    }
}

/// Parquet lacks these types. The library would write their bare numbers, which other readers would take for integers.
fn storable(kind: &DataType) -> Option<DataType> {
    match kind {
        DataType::Timestamp(TimeUnit::Second, zone) => Some(DataType::Timestamp(TimeUnit::Millisecond, zone.clone())),
        DataType::Time32(TimeUnit::Second) => Some(DataType::Time32(TimeUnit::Millisecond)),
        DataType::Date64 => Some(DataType::Date32),
        _ => None,
    }
}

impl OutputFormat for Parquet {
    fn extension(&self) -> &str {
        ".parquet"
    }

    fn begin(&self, _: &mut OutputFile) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(Writer {
            records: Batcher::new(self.columns.clone()),
            schema: self.schema.clone(),
            follows_table: self.follows_table,
            writer: ArrowWriter::try_new(Vec::new(), self.schema.clone(), Some(self.properties.clone()))?,
        }))
    }
}

struct Writer {
    records: Batcher,
    schema: SchemaRef,
    follows_table: bool,
    writer: ArrowWriter<Vec<u8>>,
}

impl RecordWriter for Writer {
    fn write(&mut self, file: &mut OutputFile, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        self.records.push(key, value)?.map_or(Ok(()), |batch| self.write_batch(file, &batch))
    }

    fn write_batch(&mut self, file: &mut OutputFile, batch: &RecordBatch) -> Result<()> {
        let stored = conform_batch(batch, &self.schema, Fit::Exactly);
        let stored = stored.map_err(|error| if self.follows_table { table::would_change(error) } else { error })?;
        write_batch(&mut self.writer, &stored, file)
    }

    fn finish(&mut self, file: &mut OutputFile) -> Result<()> {
        if let Some(rest) = self.records.take()?.filter(|rest| rest.num_rows() > 0) {
            self.write_batch(file, &rest)?;
        }
        self.writer.finish()?;
        send(&mut self.writer, file)
    }
}
