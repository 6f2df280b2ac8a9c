//! From an input's records to batches.

use std::{collections::VecDeque, ops::Range, rc::Rc};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, SchemaRef};
use base64::{Engine, prelude::BASE64_STANDARD};
use mayflow_formats::{
    columns::{Cells, Datum, Fit, Style, Typing, Written, check_conflicts, conform_batch, field, ipc, row_at},
    input::{Form, RawRecord, Record},
    types::json::scan::{Fields, GaveUp, Quoted, why_invalid},
};
use mayflow_protocol::{Error, ErrorKind, Result, table::Partition};

use super::{
    allocator::keep_freed_memory,
    pieces::{loosened, stream_in},
    rebatch::{Rebatcher, selected},
};
use crate::{
    input::Declared,
    output::Quarantine,
    python::{
        rows::{Columns, json_of, other_json},
        spelling::Spelling,
        stage::{Batching, Decoding},
    },
};

/// Rows are typed this many at a time, which stay in the CPU's cache.
const CHUNK_ROWS: usize = 2048;
const CHUNK_BYTES: usize = 4 << 20;

/// Where the records or the rows of one batch came from.
#[derive(Default)]
pub(in crate::python) struct Origins {
    pub(in crate::python) file: String,
    /// A batch has only that of its first row, unless its rows may be set aside.
    pub(in crate::python) offsets: Vec<u64>,
    /// Their bytes, if the job sets records aside.
    pub(in crate::python) contents: Vec<Vec<u8>>,
}

pub(in crate::python) struct Gatherer<'a> {
    decoding: &'a Decoding,
    batching: &'a Batching,
    typing: Typing,
    /// That of all the input's batches, if it is known.
    schema: Option<SchemaRef>,
    declared: Declared,
    columns: Columns<'a>,
    chunk: Chunk,
    batches: Rebatcher,
    /// Each stretch of the rows that those have: its file, and the offset of each.
    origins: VecDeque<(Rc<str>, Offsets)>,
    /// Whether each row must be found again. A batch then has rows of only one file.
    follows_rows: bool,
    /// The batches that are ready, for such files.
    ready: VecDeque<(RecordBatch, Origins)>,
    /// How many rows it has read.
    pub(in crate::python) rows: u64,
}

enum Offsets {
    Listed(VecDeque<u64>),
    Counted(Range<u64>),
}

/// Rows of one file that have no types yet.
#[derive(Default)]
struct Chunk {
    file: Rc<str>,
    partition: Partition,
    /// The text of those that are JSON.
    text: String,
    rows: Vec<Row>,
    offsets: Vec<u64>,
}

enum Row {
    Json(Range<usize>),
    Read(Datum<'static>),
}

impl<'a> Gatherer<'a> {
    pub(in crate::python) fn new(
        decoding: &'a Decoding,
        batching: &'a Batching,
        schema: Option<SchemaRef>,
        declared: Declared,
        sets_aside: bool,
    ) -> Result<Self> {
        keep_freed_memory();
        let typing = batching.types.typing()?;
        let given = match &typing {
            Typing::Given { columns, .. } | Typing::Chosen(columns) => Some(ipc::schema_of(columns.clone())),
            _ => None,
        };
        let is_stored = matches!(decoding, Decoding::Stored | Decoding::Listed(_));
        Ok(Self {
            decoding,
            batching,
            typing,
            schema: given.or(schema),
            declared,
            columns: Columns::new(decoding),
            chunk: Chunk::default(),
            batches: Rebatcher::new(if batching.gives_rows { Some(CHUNK_ROWS) } else { batching.rows }),
            origins: VecDeque::new(),
            follows_rows: sets_aside || (batching.gives_rows && !is_stored),
            ready: VecDeque::new(),
            rows: 0,
        })
    }

    #[inline]
    pub(in crate::python) fn push(
        &mut self,
        record: Record<'_>,
        bad: &mut Quarantine,
        names: &mut Spelling,
    ) -> Result<()> {
        if *self.chunk.file != *record.file() {
            self.end_chunk(bad)?;
            if self.follows_rows {
                self.take_batches(true, bad)?;
            }
            self.chunk.file = record.file().into();
            if let (Typing::Inferred(like), Some(_)) = (&mut self.typing, record.typed_row()) {
                *like = self.declared.borrow().clone().unwrap_or_default();
            }
            self.chunk.partition = record.partitions().map(|(key, it)| (key.into(), it.map(Into::into))).collect();
        }
        let batches = match (self.decoding, record.form()) {
            (_, Form::Batch(batch)) => vec![batch.clone()],
            (Decoding::Stored, _) => ipc::decode(stream_in(record.bytes())?)?,
            (Decoding::Listed(is_loose), _) => {
                let stream =
                    BASE64_STANDARD.decode(record.bytes()).map_err(|error| Error::corrupt(error.to_string()))?;
                let batches = ipc::decode(&stream)?.into_iter();
                batches.map(|batch| if *is_loose { loosened(&batch) } else { Ok(batch) }).collect::<Result<_>>()?
            }
            _ => return self.push_row(record, bad, names),
        };
        for batch in batches {
            let first = if matches!(record.form(), Form::Batch(_)) { record.offset() } else { self.rows };
            let offsets = Offsets::Counted(first..first + batch.num_rows() as u64);
            self.rows += batch.num_rows() as u64;
            let batch = match &self.schema {
                Some(schema) if batch.num_rows() == 0 => RecordBatch::new_empty(schema.clone()),
                Some(schema) if matches!(self.decoding, Decoding::Stored) => {
                    conform_batch(&batch, schema, Fit::Exactly)?
                }
                _ => batch,
            };
            self.add(batch, offsets, bad)?;
        }
        Ok(())
    }

    #[inline]
    fn push_row(&mut self, record: Record<'_>, bad: &mut Quarantine, names: &mut Spelling) -> Result<()> {
        self.rows += 1;
        let is_plain_json = matches!(record.form(), Form::Json) && record.bytes().starts_with(b"{");
        let mut read = || -> crate::Result<_> {
            // Nearly all JSON is only copied here, and is read once, as it is typed.
            if !is_plain_json || !names.missing.is_empty() {
                let row = self.columns.row(record, names)?;
                if !is_plain_json {
                    return Ok(Row::Read(row.into_owned()?));
                }
            }
            let start = self.chunk.text.len();
            self.chunk.text.push_str(json_of(record)?);
            Ok(Row::Json(start..self.chunk.text.len()))
        };
        match read() {
            Ok(row) => self.chunk.rows.push(row),
            Err(error) => return bad.admit(record, Error::from(error).for_python()),
        }
        self.chunk.offsets.push(record.offset());
        let is_full = self.chunk.rows.len() == CHUNK_ROWS || self.chunk.text.len() >= CHUNK_BYTES;
        if is_full { self.end_chunk(bad) } else { Ok(()) }
    }

    fn end_chunk(&mut self, bad: &mut Quarantine) -> Result<()> {
        if self.chunk.rows.is_empty() {
            return Ok(());
        }
        let all = 0..self.chunk.rows.len();
        let batch = self.typed(all.clone()).or_else(|_| self.typed_without_bad(bad))?;
        let offsets = Offsets::Listed(std::mem::take(&mut self.chunk.offsets).into());
        self.chunk.text.clear();
        self.chunk.rows.clear();
        self.add(batch, offsets, bad)
    }

    /// Some of the chunk's rows.
    fn typed(&self, rows: Range<usize>) -> Result<RecordBatch> {
        let mut cells = Cells::default();
        let wanted = self.decoding.columns();
        wanted.unwrap_or_default().iter().try_for_each(|name| cells.declare(name.into()))?;
        let chosen = if let Typing::Chosen(columns) = &self.typing { Some(columns) } else { None };
        let is_inferred = matches!(self.typing, Typing::Inferred(_));
        let is_wanted = |name: &str| {
            wanted.is_none_or(|wanted| wanted.iter().any(|it| it == name))
                && chosen.is_none_or(|chosen| chosen.find(name).is_some())
        };
        for row in &self.chunk.rows[rows] {
            let json = match row {
                Row::Json(span) => &self.chunk.text[span.clone()],
                Row::Read(row) => {
                    cells.push_row(row.clone(), &self.typing)?;
                    continue;
                }
            };
            // The object's own fields win, since they come later.
            for (name, value) in self.chunk.partition.iter().filter(|(name, _)| is_wanted(name)) {
                cells.push(name.into(), Datum::of_text(value.as_deref()))?;
            }
            let mut fields = Fields::of(json).map_err(|GaveUp| why_invalid(json))?;
            while let Some((name, value)) = fields.next_field().map_err(|GaveUp| why_invalid(json))? {
                let name = Datum::text_of(name)?;
                if is_wanted(&name) {
                    // Most values are such text, and this spares them a later pass.
                    let text = (is_inferred && value.starts_with('"')).then(|| Quoted::of(value).plain()).flatten();
                    cells.push(name, text.map_or(Datum::Json(value), |text| Datum::Text(text.into())))?;
                }
            }
            cells.end_row();
        }
        if wanted.is_none() {
            cells.move_to_end(self.chunk.partition.iter().map(|(name, _)| name.as_str()));
        }
        cells.finish(&self.typing)
    }

    /// Finds the rows that are at fault by themselves, and sets them aside or fails on the first.
    #[cold]
    fn typed_without_bad(&mut self, bad: &mut Quarantine) -> Result<RecordBatch> {
        let mut is_good = Vec::new();
        for (place, (row, offset)) in self.chunk.rows.iter().zip(&self.chunk.offsets).enumerate() {
            let fault = self.typed(place..place + 1).err();
            is_good.push(fault.is_none());
            let Some(fault) = fault else { continue };
            let text = match row {
                Row::Json(span) => self.chunk.text[span.clone()].into(),
                Row::Read(row) => Written(row, Style::Python).text()?,
            };
            let record = Record::new(RawRecord::new(*offset, text.as_bytes()), &self.chunk.file, &[], 0);
            // What the output cannot take is a mistake of the job's, and not of the record's.
            let is_records = fault.kind() == ErrorKind::Other || !matches!(self.typing, Typing::Given { .. });
            let fault = other_json(record).err().filter(|_| matches!(row, Row::Json(_))).map_or(fault, Error::from);
            bad.admit(record, if is_records { Error::other(fault.for_python().to_string()) } else { fault })?;
        }
        let mut is_kept = is_good.iter().chain(&is_good);
        self.chunk.rows.retain(|_| is_kept.next() == Some(&true));
        self.chunk.offsets.retain(|_| is_kept.next() == Some(&true));
        self.typed(0..self.chunk.rows.len())
            .map_err(|error| error.context(format_args!("cannot read {}", self.chunk.file)))
    }

    fn add(&mut self, batch: RecordBatch, offsets: Offsets, bad: &Quarantine) -> Result<()> {
        if batch.num_rows() > 0 {
            self.origins.push_back((self.chunk.file.clone(), offsets));
        }
        self.batches.push(selected(batch, self.batching.columns.as_deref())?);
        self.take_batches(false, bad)
    }

    fn take_batches(&mut self, end: bool, bad: &Quarantine) -> Result<()> {
        while let Some(batch) = self.batches.pop(end)? {
            let mut origins = self.origins_of(batch.num_rows());
            if bad.is_open() {
                origins.contents = (0..batch.num_rows()).map(|row| json_of_row(&batch, row)).collect::<Result<_>>()?;
            }
            self.ready.push_back((batch, origins));
        }
        Ok(())
    }

    /// Those of the next `rows`.
    fn origins_of(&mut self, mut rows: usize) -> Origins {
        let file = self.origins.front().map_or(&self.chunk.file, |(file, _)| file);
        let mut origins = Origins { file: file.to_string(), ..Origins::default() };
        while rows > 0
            && let Some((_, offsets)) = self.origins.front_mut()
        {
            let kept = if self.follows_rows { rows } else { usize::from(origins.offsets.is_empty()) };
            let (taken, is_spent) = match offsets {
                Offsets::Listed(listed) => {
                    let taken = rows.min(listed.len());
                    origins.offsets.extend(listed.drain(..taken).take(kept));
                    (taken, listed.is_empty())
                }
                Offsets::Counted(range) => {
                    let taken = (rows as u64).min(range.end - range.start);
                    origins.offsets.extend((range.start..range.start + taken).take(kept));
                    range.start += taken;
                    (taken as usize, range.is_empty())
                }
            };
            rows -= taken;
            self.origins.pop_front_if(|_| is_spent);
        }
        origins
    }

    /// How many rows are not yet in a batch that is ready.
    pub(in crate::python) fn waiting_rows(&self) -> u64 {
        (self.chunk.rows.len() + self.batches.waiting_rows) as u64
    }

    /// Makes those ready.
    pub(in crate::python) fn flush(&mut self, bad: &mut Quarantine) -> Result<()> {
        self.end_chunk(bad)?;
        self.take_batches(true, bad)
    }

    /// Makes the rest ready. An input that has had no rows gives one batch with none, if its columns are known.
    pub(in crate::python) fn finish(&mut self, bad: &mut Quarantine) -> Result<()> {
        self.end_chunk(bad)?;
        if let Some(schema) = self.schema.clone().or_else(|| self.declared_schema()).filter(|_| self.rows == 0) {
            check_conflicts(schema.fields())?;
            let read = selected(RecordBatch::new_empty(schema), self.decoding.columns())?;
            self.batches.push(selected(read, self.batching.columns.as_deref())?);
        }
        self.take_batches(true, bad)
    }

    /// A column of CSV is named as it was asked for.
    fn declared_schema(&self) -> Option<SchemaRef> {
        let declared = self.declared.borrow().clone()?;
        let column =
            |name: &String| declared.find(name).map_or(field(name, DataType::Utf8), |(_, it)| Field::clone(it));
        Some(ipc::schema_of(
            self.decoding.columns().map_or(declared.clone(), |names| names.iter().map(column).collect()),
        ))
    }

    /// The next batch that is ready.
    pub(in crate::python) fn pop(&mut self) -> Option<(RecordBatch, Origins)> {
        self.ready.pop_front()
    }
}

fn json_of_row(batch: &RecordBatch, row: usize) -> Result<Vec<u8>> {
    Ok(Written(&row_at(batch, row)?, Style::Python).text()?.into_owned().into())
}
