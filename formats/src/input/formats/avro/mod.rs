//! Avro's container files, whose values get the same forms as Parquet's.
//!
//! A range owns the blocks whose sync mark, the one before them, starts in it.

mod container;
mod names;
mod types;

use std::{borrow::Cow, collections::VecDeque, io::Cursor, rc::Rc};

use apache_avro::{
    BigDecimal, Schema,
    reader::datum::GenericDatumReader,
    schema::{NamesRef, ResolvedSchema},
    types::Value,
};
use arrow_schema::{DataType, TimeUnit};
use container::{Block, Header};
use names::unescape;

use super::marked::Source;
use crate::{
    Result,
    columns::{Datum, Style, Written, field},
    input::{
        Declaration, Form, InputFile, InputFormat, RawRecord, RecordReader, Splitting,
        file::damaged,
        format::NoRecords,
        typed_row::{AddedColumns, TypedRow},
        unpack::Content,
    },
    types::logical,
};

/// The library's reader borrows the schema, so one is made for each batch of this many rows.
const BATCH_ROWS: u64 = 256;

pub(super) const FORMAT: Declaration = Declaration {
    splitting: Splitting::Blocks,
    gives_rows: true,
    shows_damage: true,
    content: Content::Stream,
    ..Declaration::new("avro", |_| Ok(Rc::new(Avro)))
};

struct Avro;

impl InputFormat for Avro {
    fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>> {
        if file.size() == 0 {
            return Ok(Box::new(NoRecords));
        }
        let range = file.range();
        let start = (range.start > 0).then(|| Source::new(file.reopen_start()));
        let mut source = Source::new(file);
        let header = match start {
            Some(mut start) => Header::read(&mut start),
            None => Header::read(&mut source),
        }?;
        let has_block = match range.start {
            0 => header.sync_offset < range.end,
            _ => source.find_mark(&header.sync, header.sync_offset, range.end).map_err(damaged)?,
        };
        let own: Vec<_> = match &header.schema {
            Schema::Record(record) => record.fields.iter().map(|field| unescape(field.name.clone())).collect(),
            _ => Vec::new(),
        };
        let own: Vec<_> = own.iter().map(String::as_str).collect();
        let added = AddedColumns::new(own.len(), AddedColumns::candidates(&source.file().range, &own))?;
        let of_folders = added.columns.iter().map(|(name, _)| field(name, DataType::Utf8).into());
        source
            .file()
            .tally
            .columns
            .set(Some(types::columns_of(&header.schema).iter().cloned().chain(of_folders).collect()));
        let block = Block { offset: 0, rows: 0, bytes: Cursor::default() };
        Ok(Box::new(Rows {
            source,
            header,
            row: Row { fields: Vec::new(), added },
            end: range.end,
            has_block,
            block,
            batch: VecDeque::new(),
            json: Vec::new(),
        }))
    }
}

struct Rows {
    source: Source,
    header: Header,
    row: Row,
    end: u64,
    /// Whether the block after the one at hand is the range's.
    has_block: bool,
    block: Block,
    /// Its next values.
    batch: VecDeque<Datum<'static>>,
    json: Vec<u8>,
}

/// The row at hand.
#[derive(Debug)]
struct Row {
    fields: Vec<(Cow<'static, str>, Datum<'static>)>,
    added: AddedColumns,
}

impl TypedRow for Row {
    fn width(&self) -> usize {
        self.fields.len()
    }

    fn name(&self, place: usize) -> &str {
        &self.fields[place].0
    }

    fn value(&self, place: usize) -> Result<Datum<'_>> {
        Ok(match &self.fields[place].1 {
            Datum::Text(text) => Datum::Text(text.as_ref().into()),
            other => other.clone(),
        })
    }

    fn added(&self) -> &AddedColumns {
        &self.added
    }
}

impl Rows {
    /// Returns whether there are any.
    fn decode_batch(&mut self) -> Result<bool> {
        while self.block.rows == 0 {
            if self.block.bytes.position() < self.block.bytes.get_ref().len() as u64 {
                return Err("a block holds more than its rows".into());
            }
            if !self.has_block || self.source.is_at_end()? {
                return Ok(false);
            }
            self.block = Block::read(&mut self.source, &self.header)?;
            self.has_block = self.source.offset() - (self.header.sync.len() as u64) < self.end;
        }
        let schema = &self.header.schema;
        let resolved = ResolvedSchema::new(schema)?;
        let reader = GenericDatumReader::builder(schema).build()?;
        for _ in 0..self.block.rows.min(BATCH_ROWS) {
            let value = reader.read_value(&mut self.block.bytes)?;
            self.batch.push_back(datum_of(value, schema, resolved.get_names())?);
            self.block.rows -= 1;
        }
        Ok(true)
    }
}

impl RecordReader for Rows {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        if self.batch.is_empty() && !self.decode_batch().map_err(damaged)? {
            return Ok(None);
        }
        self.json.clear();
        let form = match (self.batch.pop_front().unwrap_or(Datum::Null), &self.header.schema) {
            (Datum::Struct(fields), Schema::Record(_)) => {
                self.row.fields = fields;
                self.row.write_json(&mut self.json)?;
                Form::Avro(&self.row)
            }
            (value, _) => {
                Written(&value, Style::Input).write_json(&mut self.json)?;
                Form::Json
            }
        };
        Ok(Some(RawRecord::new(self.block.offset, &self.json).of_form(form)))
    }
}

/// No database has more, and the text of a decimal has this many digits.
const MAX_SCALE: usize = 1000;

/// `schema` is the value's own, which alone has a decimal's scale.
fn datum_of(value: Value, schema: &Schema, names: &NamesRef<'_>) -> Result<Datum<'static>> {
    let inner = |value, schema| datum_of(value, schema, names);
    Ok(match (value, schema) {
        (value, Schema::Ref { name }) => inner(value, names.get(name).ok_or("its schema names a type that it lacks")?)?,
        (Value::Union(at, value), Schema::Union(union)) => {
            inner(*value, union.variants().get(at as usize).ok_or("a union has no such type")?)?
        }
        (Value::Array(items), Schema::Array(array)) => {
            Datum::List(items.into_iter().map(|item| inner(item, &array.items)).collect::<Result<_>>()?)
        }
        (Value::Map(entries), Schema::Map(map)) => {
            // The library's order differs from run to run.
            let mut entries = Vec::from_iter(entries);
            entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            let entries = entries.into_iter().map(|(key, value)| Ok((text(key), inner(value, &map.types)?)));
            Datum::Map(entries.collect::<Result<_>>()?)
        }
        (Value::Record(values), Schema::Record(record)) => {
            let fields = values.into_iter().zip(&record.fields);
            let entries =
                fields.map(|((name, value), field)| Ok((unescape(name).into(), inner(value, &field.schema)?)));
            Datum::Struct(entries.collect::<Result<_>>()?)
        }
        (Value::Decimal(number), Schema::Decimal(decimal)) if decimal.scale <= MAX_SCALE => {
            Datum::Decimal(logical::decimal(&BigDecimal::new(number.into(), 0).to_plain_string(), decimal.scale))
        }
        (value, _) => simple_datum_of(value)?,
    })
}

fn simple_datum_of(value: Value) -> Result<Datum<'static>> {
    let utc = |units, unit| Datum::Timestamp { units, unit, offset: Some(0) };
    let local = |units, unit| Datum::Timestamp { units, unit, offset: None };
    Ok(match value {
        Value::Null => Datum::Null,
        Value::Boolean(flag) => Datum::Bool(flag),
        Value::Int(number) => Datum::Int(number.into()),
        Value::Long(number) => Datum::Int(number),
        Value::Float(number) => Datum::Float(number),
        Value::Double(number) => Datum::Double(number),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => Datum::Bytes(bytes.into()),
        Value::String(string) => text(string),
        Value::Enum(_, symbol) => text(unescape(symbol)),
        Value::Date(days) => Datum::Date(days.into()),
        Value::TimeMillis(millis) => Datum::Time(millis.into(), TimeUnit::Millisecond),
        Value::TimeMicros(micros) => Datum::Time(micros, TimeUnit::Microsecond),
        Value::TimestampMillis(millis) => utc(millis, TimeUnit::Millisecond),
        Value::TimestampMicros(micros) => utc(micros, TimeUnit::Microsecond),
        Value::TimestampNanos(nanos) => utc(nanos, TimeUnit::Nanosecond),
        Value::LocalTimestampMillis(millis) => local(millis, TimeUnit::Millisecond),
        Value::LocalTimestampMicros(micros) => local(micros, TimeUnit::Microsecond),
        Value::LocalTimestampNanos(nanos) => local(nanos, TimeUnit::Nanosecond),
        Value::BigDecimal(number) => Datum::Decimal(number.to_string()),
        Value::Uuid(uuid) => text(uuid.to_string()),
        Value::Duration(length) => {
            let parts: [(&str, u32); 3] = [
                ("months", length.months().into()),
                ("days", length.days().into()),
                ("millis", length.millis().into()),
            ];
            Datum::Struct(parts.map(|(name, count)| (name.into(), Datum::Int(count.into()))).into())
        }
        Value::Union(..) | Value::Array(_) | Value::Map(_) | Value::Record(_) | Value::Decimal(_) => {
            return Err("a value does not fit its schema".into());
        }
    })
}

fn text(text: String) -> Datum<'static> {
    Datum::Text(text.into())
}
