//! Batches as bytes, in Arrow's own format for streams, and a schema as text.

use std::io::{Read, Write};

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::{
    MetadataVersion,
    convert::try_schema_from_ipc_buffer,
    reader::StreamDecoder,
    writer::{IpcWriteOptions, StreamWriter},
};
use arrow_schema::{ArrowError, Fields, Schema, SchemaRef};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::ZlibDecoder, write::ZlibEncoder};
use mayflow_protocol::{BoxError, Error, Result};

/// No name is empty, so this starts a schema that has been packed into text.
pub(super) const PACKED: char = ':';
/// Rust reads a decimal in place only from such an address. The default of 64 would pad small batches more.
const ALIGNMENT: usize = 16;
const MAX_SCHEMA_BYTES: u64 = 64 << 20;

/// One of the library's errors, as ours.
pub fn refused(error: ArrowError) -> Error {
    Error::invalid(error.to_string())
}

/// Starts a stream of batches that have `schema`.
pub fn writer<W: Write>(out: W, schema: &Schema) -> Result<StreamWriter<W>> {
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5).map_err(refused)?;
    StreamWriter::try_new_with_options(out, schema, options).map_err(refused)
}

/// Appends a whole stream, which has one batch.
pub fn encode(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let mut writer = writer(out, batch.schema_ref())?;
    writer.write(batch).and_then(|()| writer.finish()).map_err(refused)
}

/// The batches of a whole stream. If it has none, there is one with no rows, so that its schema is not lost.
pub fn decode(stream: &[u8]) -> Result<Vec<RecordBatch>> {
    let unreadable = |cause| Error::invalid(format!("a batch is not Arrow that Mayflow can read ({cause})"));
    let mut buffer = Buffer::from(stream);
    let mut decoder = StreamDecoder::new();
    let mut batches = Vec::new();
    while !buffer.is_empty() {
        batches.extend(decoder.decode(&mut buffer).map_err(unreadable)?);
    }
    decoder.finish().map_err(unreadable)?;
    batches.extend(decoder.schema().filter(|_| batches.is_empty()).map(RecordBatch::new_empty));
    Ok(batches)
}

/// Text that [`parse_columns`](super::parse_columns) reads, for columns of any of Arrow's types.
pub fn pack(columns: &Fields) -> Result<String> {
    pack_schema(&Schema::new(columns.clone()))
}

/// The same, with the schema's metadata.
pub fn pack_schema(schema: &Schema) -> Result<String> {
    let stream = writer(ZlibEncoder::new(Vec::new(), Compression::fast()), schema)?.into_inner().map_err(refused)?;
    let packed = stream.finish().map_err(|error| Error::io("pack a schema", &error))?;
    Ok(format!("{PACKED}{}", BASE64_STANDARD.encode(packed)))
}

/// The reverse.
pub fn unpack(text: &str) -> Result<Schema> {
    let read = || -> Result<_, BoxError> {
        let packed = BASE64_STANDARD.decode(text.strip_prefix(PACKED).unwrap_or(text))?;
        let mut stream = Vec::new();
        ZlibDecoder::new(&packed[..]).take(MAX_SCHEMA_BYTES).read_to_end(&mut stream)?;
        Ok(try_schema_from_ipc_buffer(&stream)?)
    };
    read().map_err(|error| Error::invalid(format!("the columns {text:.60?} are no schema of Arrow's ({error})")))
}

/// The schema of batches that have these columns.
pub fn schema_of(columns: Fields) -> SchemaRef {
    Schema::new(columns).into()
}
