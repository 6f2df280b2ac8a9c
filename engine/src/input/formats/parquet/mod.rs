//! Parquet. A range owns the row groups that start in it, and only the columns that the job uses are fetched.

mod json;
mod pages;
mod row_group;

use std::{io::Read, rc::Rc, sync::Arc};

use bytes::Bytes;
use mayflow_protocol::{
    Error, ErrorKind,
    settings::{INPUT_COLUMNS, Settings},
};
use parquet::{
    file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader},
    record::reader::{ReaderIter, TreeBuilder},
    schema::types::{SchemaDescPtr, SchemaDescriptor, Type},
};
use row_group::RowGroup;

use super::Declaration;
use crate::{
    Result,
    attempt::catch_panic,
    input::{InputFile, InputFormat, RawRecord, RecordReader, format::Form},
};

const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// This much of the end of a file usually holds its footer, which saves a request.
const TAIL_BYTES: u64 = 64 << 10;

pub(super) const FORMAT: Declaration = Declaration {
    gives_rows: true,
    takes_projection: true,
    compression: super::Compression::Inside,
    ..Declaration::new("parquet", |settings| Ok(Rc::new(Parquet::new(settings))))
};

struct Parquet {
    /// Each name, and whether a file may lack it. None stands for all.
    columns: Vec<(String, bool)>,
}

impl Parquet {
    fn new(settings: &Settings) -> Self {
        let names = settings.get(&INPUT_COLUMNS).split(',').map(str::trim).filter(|name| !name.is_empty());
        Self { columns: names.map(|name| (name.trim_end_matches('?').to_owned(), name.ends_with('?'))).collect() }
    }

    fn project(&self, schema: &Type) -> Result<SchemaDescPtr> {
        let is_used =
            |field: &&Arc<Type>| self.columns.is_empty() || self.columns.iter().any(|(name, _)| name == field.name());
        let fields: Vec<_> = schema.get_fields().iter().filter(is_used).cloned().collect();
        let is_missing = |(name, optional): &&(String, bool)| {
            fields.is_empty() || !(*optional || fields.iter().any(|field| field.name() == name))
        };
        if let Some((name, _)) = self.columns.iter().find(is_missing) {
            let known: Vec<_> = schema.get_fields().iter().map(|field| field.name()).collect();
            return Err(Error::invalid(format!(
                "it has no column {name:?}, only {known:?}. Check {}",
                INPUT_COLUMNS.name
            ))
            .into());
        }
        let projection = Type::group_type_builder(schema.name()).with_fields(fields).build()?;
        Ok(Arc::new(SchemaDescriptor::new(Arc::new(projection))))
    }
}

impl InputFormat for Parquet {
    fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>> {
        let metadata = guarded(|| read_footer(&file))?;
        let projection = self.project(metadata.file_metadata().schema())?;
        Ok(Box::new(Rows { file, metadata, projection, next_group: 0, rows: None, next_row: 0, json: Vec::new() }))
    }
}

/// The library panics on some damaged files and rare types.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_panic(|| Ok(read())).unwrap_or_else(|_| Err("a value cannot be decoded".into()));
    result.map_err(|error| match Error::from(error) {
        error if error.kind() == ErrorKind::Other => Error::invalid(format!(
            "it is damaged, or has what Mayflow cannot read, such as intervals, endless dates or Brotli ({error}). Rewrite it, or choose other columns with {}",
            INPUT_COLUMNS.name
        ))
        .into(),
        error => error.into(),
    })
}

fn read_range(mut file: InputFile) -> Result<Bytes> {
    let mut bytes = vec![0; (file.range().end - file.range().start) as usize];
    file.read_exact(&mut bytes)?;
    Ok(bytes.into())
}

fn read_footer(file: &InputFile) -> Result<ParquetMetaData> {
    let size = file.size();
    let mut tail = read_range(file.reopen(size.saturating_sub(TAIL_BYTES)..size))?;
    let Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) = tail.last_chunk() else {
        return Err("it does not end as Parquet does".into());
    };
    let length = u64::from(u32::from_le_bytes([a, b, c, d])) + 8;
    if length > size {
        return Err("the length of its footer is wrong".into());
    }
    if length > MAX_FOOTER_BYTES {
        return Err(Error::invalid(format!(
            "its footer has {} MiB, which passes the limit of {} MiB. Rewrite it as several files, or with larger row groups",
            length.div_ceil(1 << 20),
            MAX_FOOTER_BYTES >> 20
        ))
        .into());
    }
    if length > tail.len() as u64 {
        tail = read_range(file.reopen(size - length..size))?;
    }
    Ok(ParquetMetaDataReader::decode_metadata(&tail[tail.len() - length as usize..tail.len() - 8])?)
}

fn chunk_start(column: &ColumnChunkMetaData) -> u64 {
    column.dictionary_page_offset().unwrap_or(column.data_page_offset()).cast_unsigned()
}

struct Rows {
    file: InputFile,
    metadata: ParquetMetaData,
    projection: SchemaDescPtr,
    next_group: usize,
    rows: Option<ReaderIter>,
    next_row: u64,
    json: Vec<u8>,
}

impl Rows {
    fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some(row) = self.rows.as_mut().and_then(Iterator::next).transpose()? {
                self.json.clear();
                let fields = row.get_column_iter().zip(self.projection.root_schema().get_fields());
                let fields = fields.map(|((name, field), kind)| (name, json::of_column(field, kind)));
                serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut self.json), fields)?;
                self.next_row += 1;
                return Ok(true);
            }
            self.rows = None;
            let Some(group) = self.metadata.row_groups().get(self.next_group) else { return Ok(false) };
            self.next_group += 1;
            // One that claims to start past the end must still be read, and so refused, by some range.
            let start = group.columns().iter().map(chunk_start).min().unwrap_or(0).min(self.file.size() - 1);
            if self.file.range().contains(&start) && group.num_rows() != 0 {
                let group = RowGroup::fetch(&self.file, group, &self.projection)?;
                self.rows = Some(TreeBuilder::new().as_iter(self.projection.clone(), &group)?);
            } else {
                self.next_row += group.num_rows().cast_unsigned();
            }
        }
    }
}

impl RecordReader for Rows {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        Ok(guarded(|| self.advance())?.then(|| RawRecord::new(self.next_row - 1, &self.json).of_form(Form::Json)))
    }
}
