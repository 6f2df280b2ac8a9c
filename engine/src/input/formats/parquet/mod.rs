//! Parquet. A range owns the row groups that start in it, and only the columns that the job uses are fetched.

mod pages;
mod row_group;
mod schema;
mod values;

use std::{io::Read, rc::Rc};

use arrow_array::ArrayRef;
use bytes::Bytes;
use mayflow_protocol::Error;
use parquet::{
    arrow::arrow_reader::ParquetRecordBatchReader,
    file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader},
};
use schema::{Projection, Wanted};

use super::{Declaration, NoRecords, Splitting};
use crate::{
    Result,
    attempt::catch_panic,
    input::{
        InputFile, InputFormat, RawRecord, RecordReader,
        added_columns::AddedColumns,
        datum::{Datum, TypedRow},
        file::damaged,
        format::Form,
        unpack::Content,
    },
};

const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// This much of the end of a file usually holds its footer, which saves a request.
const TAIL_BYTES: u64 = 64 << 10;

pub(super) const FORMAT: Declaration = Declaration {
    splitting: Splitting::Blocks,
    gives_rows: true,
    takes_projection: true,
    takes_partition: true,
    shows_damage: true,
    content: Content::Indexed,
    ..Declaration::new("parquet", |settings| Ok(Rc::new(Parquet(Wanted::new(settings)))))
};

struct Parquet(Wanted);

impl InputFormat for Parquet {
    fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>> {
        if file.size() == 0 {
            return Ok(Box::new(NoRecords));
        }
        let metadata = guarded(|| read_footer(&file))?;
        let projection = guarded(|| self.0.project(metadata.file_metadata().schema_descr(), &file.range))?;
        let row = Row { projection, columns: Vec::new(), at: 0 };
        Ok(Box::new(Rows { file, metadata, row, next_group: 0, group: None, next_row: 0, json: Vec::new() }))
    }
}

/// The library panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_panic(|| Ok(read())).unwrap_or_else(|_| Err("a value cannot be decoded".into()));
    Ok(result.map_err(damaged)?)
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

/// Some writers give 0 as the offset of a dictionary that is not there.
fn chunk_start(column: &ColumnChunkMetaData) -> u64 {
    column.dictionary_page_offset().filter(|offset| *offset > 0).unwrap_or(column.data_page_offset()).cast_unsigned()
}

struct Rows {
    file: InputFile,
    metadata: ParquetMetaData,
    row: Row,
    next_group: usize,
    group: Option<Group>,
    /// The number in the file of the next row.
    next_row: u64,
    json: Vec<u8>,
}

/// The row group at hand.
struct Group {
    batches: ParquetRecordBatchReader,
    rows_left: u64,
    /// How many of those are in the batch at hand.
    batch_rows_left: usize,
}

/// The row at hand.
#[derive(Debug)]
struct Row {
    projection: Projection,
    /// Those of its batch.
    columns: Vec<ArrayRef>,
    at: usize,
}

impl TypedRow for Row {
    fn width(&self) -> usize {
        self.columns.len()
    }

    fn name(&self, place: usize) -> &str {
        &self.projection.columns[place].0
    }

    fn value(&self, place: usize) -> Result<Datum<'_>> {
        let (_, is_uuid) = self.projection.columns[place];
        if is_uuid { values::uuid(&self.columns[place], self.at) } else { values::of(&self.columns[place], self.at) }
    }

    fn added(&self) -> &AddedColumns {
        &self.projection.added
    }
}

impl Group {
    fn advance(&mut self, row: &mut Row) -> Result<()> {
        row.at += 1;
        while self.batch_rows_left == 0 {
            let batch = self.batches.next().ok_or("a row group has fewer rows than it says")??;
            self.batch_rows_left = batch.num_rows();
            row.columns = batch.columns().to_vec();
            row.at = 0;
        }
        self.batch_rows_left -= 1;
        self.rows_left -= 1;
        Ok(())
    }
}

impl Rows {
    fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some(group) = self.group.as_mut().filter(|group| group.rows_left > 0) {
                group.advance(&mut self.row)?;
                self.json.clear();
                self.row.write_json(&mut self.json)?;
                self.next_row += 1;
                return Ok(true);
            }
            self.group = None;
            let Some(group) = self.metadata.row_groups().get(self.next_group) else { return Ok(false) };
            self.next_group += 1;
            let rows = u64::try_from(group.num_rows())?;
            // One that claims to start past the end must still be read, and so refused, by some range.
            let start = group.columns().iter().map(chunk_start).min().unwrap_or(0).min(self.file.size() - 1);
            if self.file.range().contains(&start) && rows > 0 {
                let batches = row_group::read(&self.file, &self.metadata, group, &self.row.projection)?;
                self.group = Some(Group { batches, rows_left: rows, batch_rows_left: 0 });
            } else {
                self.next_row = self.next_row.saturating_add(rows);
            }
        }
    }
}

impl RecordReader for Rows {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        let has_row = guarded(|| self.advance())?;
        Ok(has_row.then(|| RawRecord::new(self.next_row - 1, &self.json).of_form(Form::Row(&self.row))))
    }
}
