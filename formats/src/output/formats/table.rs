//! The files of Delta and Iceberg tables: Parquet with the table's own names and IDs, and statistics for its log.

use std::{collections::BTreeMap, io::Write};

use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array, make_array};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, Metadata, SchemaRef};
use arrow_select::take::take_record_batch;
use mayflow_protocol::{
    Error,
    settings::Settings,
    table::{ColumnStatistics, TableFormat},
};
use mayflow_tables::{Layout, TableColumn, Value, leaves_of, partition_by};
use parquet::{
    arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY, arrow_writer::ArrowWriterOptions},
    file::{metadata::ParquetMetaData, properties::WriterProperties, statistics::Statistics},
};

pub use super::batching::Batcher;
use super::parquet::{named_columns, properties, send, write_batch};
use crate::{
    Result,
    codec::Codec,
    columns::{Fit, conform_batch, ipc::schema_of, keys, logged::value_at, portable, table::would_change},
};

/// The text of a row's value for each of a table's partition columns.
pub type PartitionValues = Vec<Option<String>>;

type Transformer = Box<dyn Fn(Value) -> Result<Option<String>, Error>>;

/// Records have the columns that the job names, or else those of the `table`.
pub fn batcher(settings: &Settings, table: &Layout) -> Result<Batcher, Error> {
    let own = || (!table.is_blank()).then(|| table.columns.iter().map(|column| portable(column)).collect());
    Ok(Batcher::new(named_columns(settings)?.or_else(own)))
}

/// How rows become the files of one table.
pub struct Shape {
    /// That of the table, with any columns that only the rows have.
    pub layout: Layout,
    /// Its columns, any of which may be null here.
    loose: SchemaRef,
    /// That of the files, and the place among the table's columns of each of its own.
    stored: SchemaRef,
    places: Vec<usize>,
    /// For each partition column, the place of its source.
    transformers: Vec<(usize, Transformer)>,
    properties: WriterProperties,
}

impl Shape {
    /// For `rows` that have these columns.
    pub fn new(table: &Layout, rows: &Fields, settings: &Settings) -> Result<Self, Error> {
        let layout = table.extended(rows, &partition_by(settings))?;
        let place_of = |name: &str| layout.columns.find(name).map_or(0, |(place, _)| place);
        let transformers = layout.partition.iter().map(|column| {
            Ok((place_of(&column.source), Box::new(column.transformer(&layout.columns)?) as Transformer))
        });
        let stored = layout.stored_columns();
        Ok(Self {
            loose: schema_of(layout.columns.iter().map(|column| portable(column)).collect()),
            stored: schema_of(stored.iter().map(as_stored).collect()),
            places: stored.iter().map(|column| place_of(column.name())).collect(),
            transformers: transformers.collect::<Result<_, Error>>()?,
            properties: properties(Codec::of_output(settings)?)?.build(),
            layout,
        })
    }

    /// The rows of `batch` by their partitions, as the files hold them.
    pub fn split(&self, batch: &RecordBatch) -> Result<Vec<(PartitionValues, RecordBatch)>> {
        let batch = conform_batch(batch, &self.loose, Fit::Exactly).map_err(would_change)?;
        let mut columns = self.layout.columns.iter().zip(batch.columns());
        if let Some((column, _)) = columns.find(|(column, array)| !column.is_nullable() && array.null_count() > 0) {
            return Err(has_null(column).into());
        }
        let arrays = self.places.iter().zip(self.stored.fields()).map(|(place, stored)| {
            relabelled(batch.column(*place), stored.data_type()).map_err(|_| has_null(&self.layout.columns[*place]))
        });
        let stored = RecordBatch::try_new(self.stored.clone(), arrays.collect::<Result<_, _>>()?)?;
        let partitions = self.rows_by_partition(&batch)?;
        let is_one = partitions.len() == 1;
        let rows =
            |rows| if is_one { Ok(stored.clone()) } else { take_record_batch(&stored, &UInt32Array::from(rows)) };
        partitions.into_iter().map(|(values, own)| Ok((values, rows(own)?))).collect()
    }

    fn rows_by_partition(&self, batch: &RecordBatch) -> Result<BTreeMap<PartitionValues, Vec<u32>>, Error> {
        let sources: Vec<_> = self.transformers.iter().map(|(place, _)| batch.column(*place).clone()).collect();
        let mut numbers = BTreeMap::new();
        let mut rows = Vec::new();
        // Rows that have the same sources are transformed once.
        let mut number_of_group = Vec::new();
        for (row, group) in (0..).zip(keys::groups(&sources, batch.num_rows())?) {
            if group as usize == number_of_group.len() {
                let number = *numbers.entry(self.partition_of(&sources, row as usize)?).or_insert(rows.len());
                rows.resize_with(numbers.len(), Vec::new);
                number_of_group.push(number);
            }
            rows[number_of_group[group as usize]].push(row);
        }
        Ok(numbers.into_iter().map(|(values, number)| (values, std::mem::take(&mut rows[number]))).collect())
    }

    fn partition_of(&self, sources: &[ArrayRef], row: usize) -> Result<PartitionValues, Error> {
        let each = sources.iter().zip(&self.transformers).zip(&self.layout.partition);
        let texts = each.map(|((source, (_, transform)), column)| {
            match value_at(source, row)?.map(transform).transpose()?.flatten() {
                Some(text) if text.is_empty() && self.layout.format == TableFormat::Delta => Err(Error::invalid(format!(
                    "{:?} has empty text, which a partition of Delta cannot tell from null. Make that null, or other text",
                    column.name
                ))),
                text => Ok(text),
            }
        });
        texts.collect()
    }

    /// Starts a file.
    pub fn begin(&self) -> Result<Writer> {
        // The table's schema says what the types are.
        let options = ArrowWriterOptions::new().with_properties(self.properties.clone()).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), self.stored.clone(), options)?;
        Ok(Writer { writer, schema: self.stored.clone() })
    }
}

fn has_null(column: &Field) -> Error {
    Error::invalid(format!("the table allows no null in {:?}. Give each row a value there", column.name()))
}

/// It has the name that files have for it, and of its metadata only what Parquet stores.
fn as_stored(column: &FieldRef) -> FieldRef {
    let kind = match column.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(as_stored).collect()),
        DataType::List(item) => DataType::List(as_stored(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(as_stored(entry), *is_sorted),
        plain => plain.clone(),
    };
    let is_stored = |key: &str| key == PARQUET_FIELD_ID_META_KEY || key.starts_with("ARROW:");
    let notes = column.metadata().iter().filter(|(key, _)| is_stored(key));
    let notes: Metadata = notes.map(|(key, value)| (key.clone(), value.clone())).collect();
    Field::new(column.stored_names().concat(), kind, column.is_nullable()).with_metadata(notes).into()
}

/// The same values under a `kind` whose parts have other names. It fails if one of those allows no null, and has one.
fn relabelled(array: &ArrayRef, kind: &DataType) -> Result<ArrayRef, ArrowError> {
    let parts = match kind {
        DataType::Struct(fields) => &fields[..],
        DataType::List(part) | DataType::Map(part, _) => std::slice::from_ref(part),
        _ => return Ok(array.clone()),
    };
    let data = array.to_data();
    let children = data.child_data().iter().zip(parts);
    let children =
        children.map(|(child, part)| Ok(relabelled(&make_array(child.clone()), part.data_type())?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    data.into_builder().data_type(kind.clone()).child_data(children).build().map(make_array)
}

/// Writes one file.
pub struct Writer {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
}

impl Writer {
    /// Takes one of the batches that [`Shape::split`] has given.
    pub fn write(&mut self, batch: &RecordBatch, file: &mut impl Write) -> Result<()> {
        write_batch(&mut self.writer, batch, file)
    }

    /// Returns how many rows it has, and their statistics.
    pub fn finish(mut self, file: &mut impl Write) -> Result<(u64, Vec<ColumnStatistics>)> {
        let footer = self.writer.finish()?;
        send(&mut self.writer, file)?;
        let columns = footer.file_metadata().schema_descr().columns().iter().enumerate();
        let columns = columns.filter(|(_, column)| column.max_rep_level() == 0).map(|(column, _)| column);
        let leaves = columns.zip(leaves_of(self.schema.fields())).enumerate().take(LEAVES_WITH_STATISTICS);
        let statistics = leaves.filter_map(|(leaf, (column, it))| statistics_of(&footer, column, leaf, it.data_type()));
        Ok((footer.file_metadata().num_rows().try_into()?, statistics.collect()))
    }
}

/// As in Iceberg. Each is stored for every file.
const LEAVES_WITH_STATISTICS: usize = 100;

/// Those of one `column` of Parquet's, over all its row groups.
fn statistics_of(footer: &ParquetMetaData, column: usize, leaf: usize, kind: &DataType) -> Option<ColumnStatistics> {
    let groups = footer.row_groups().iter();
    let groups: Vec<_> =
        groups.map(|it| Some((it.column(column).statistics()?, it.num_rows()))).collect::<Option<_>>()?;
    let nulls = groups.iter().map(|(it, _)| it.null_count_opt()).sum::<Option<_>>()?;
    let nans = groups.iter().map(|(it, _)| it.nan_count_opt()).sum::<Option<_>>().filter(|_| kind.is_floating());
    let filled = groups.iter().filter(|(it, rows)| it.null_count_opt() != Some(rows.cast_unsigned()));
    let widest = |(least, greatest): (Value, Value), (low, high)| {
        (if low < least { low } else { least }, if high > greatest { high } else { greatest })
    };
    let bounds: Option<Vec<_>> = filled.map(|(it, _)| bounds_of(it, kind)).collect();
    let bounds = bounds.and_then(|all| all.into_iter().reduce(widest));
    let bounds = bounds.and_then(|(least, greatest)| least.text(kind).zip(greatest.text(kind)));
    Some(ColumnStatistics { leaf, nulls, nans, bounds })
}

fn bounds_of(statistics: &Statistics, kind: &DataType) -> Option<(Value, Value)> {
    let of_float = |number: f64| (!number.is_nan()).then_some(Value::Float(number));
    let of_bytes = |bytes: &[u8]| match kind {
        DataType::Utf8 => str::from_utf8(bytes).ok().map(|text| Value::Text(text.to_owned())),
        DataType::Decimal128(..) => {
            let sign = if bytes.first()?.cast_signed() < 0 { -1 } else { 0 };
            Some(Value::Int(bytes.iter().fold(sign, |number, byte| (number << 8) | i128::from(*byte))))
        }
        // A long one has been cut short.
        DataType::FixedSizeBinary(length) if bytes.len() != *length as usize => None,
        _ => Some(Value::Bytes(bytes.to_vec())),
    };
    macro_rules! both {
        ($own:expr, $bound:ident => $value:expr) => {
            [$own.min_opt()?, $own.max_opt()?].map(|$bound| $value)
        };
    }
    let [least, greatest] = match statistics {
        Statistics::Boolean(own) => both!(own, it => Some(Value::Bool(*it))),
        Statistics::Int32(own) => both!(own, it => Some(Value::Int((*it).into()))),
        Statistics::Int64(own) => both!(own, it => Some(Value::Int((*it).into()))),
        Statistics::Float(own) => both!(own, it => of_float((*it).into())),
        Statistics::Double(own) => both!(own, it => of_float(*it)),
        Statistics::ByteArray(own) => both!(own, it => of_bytes(it.data())),
        Statistics::FixedLenByteArray(own) => both!(own, it => of_bytes(it.data())),
        Statistics::Int96(_) => return None,
    };
    least.zip(greatest)
}
