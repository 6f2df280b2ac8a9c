//! A file of a Delta or an Iceberg table. Its table says what its columns are, and which of its rows are still there.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray, UInt32Array, cast::AsArray, new_null_array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use arrow_select::take::take;
use mayflow_protocol::{
    Error, Result,
    table::{Partition, TableVersion},
};
use mayflow_tables::{Marked, TableColumn, TableSchema, find_inside, mark_rows, parts_of};

use super::schema::unreadable;
use crate::{
    columns::{Fit, cast, conform, in_column, ipc::refused, logged::array_of_text, portable},
    input::InputFile,
};

/// What its table says of one file's columns.
pub(super) struct Logged {
    schema: TableSchema,
    partition: Partition,
}

impl Logged {
    pub(super) fn new(version: &TableVersion, partition: Partition) -> Result<Self> {
        Ok(Self { schema: TableSchema::parse(&version.schema)?, partition })
    }

    /// The table's column of this name. Another table of the same input may be the only one that has it.
    pub(super) fn column(&self, name: &str) -> Option<&FieldRef> {
        self.schema.columns.find(name).map(|(_, column)| column)
    }

    /// Fails unless the file, which has the `stored` columns, can give those that are `wanted`.
    pub(super) fn check(&self, stored: &[FieldRef], wanted: &[FieldRef]) -> Result<()> {
        let wanted: Vec<_> = wanted.iter().filter_map(|it| self.column(it.name())).cloned().collect();
        if let Some(foreign) = find_inside(&wanted, &|field| field.foreign_type().is_some()) {
            return Err(unreadable(format_args!("the type {}", foreign.foreign_type().unwrap_or_default())));
        }
        let has_no_names = self.schema.columns.iter().all(|column| column.stored_names().is_empty());
        if has_no_names && stored.iter().all(|column| column.id().is_none()) {
            return Err(Error::invalid(
                "its columns have no IDs. Give its table the property schema.name-mapping.default, which names them",
            ));
        }
        Ok(())
    }

    /// The place among `stored` of the table's column of this name, unless that has one value in the whole file.
    pub(super) fn place_of(&self, name: &str, stored: &[FieldRef]) -> Option<usize> {
        let is_in_log = self.schema.has_partitions_in_log && self.partition.iter().any(|(own, _)| own == name);
        self.find(self.column(name).filter(|_| !is_in_log)?, stored)
    }

    /// That value otherwise, as an array of one.
    pub(super) fn constant(&self, column: &Field) -> Result<ArrayRef> {
        let Some(own) = self.column(column.name()) else { return Ok(new_null_array(column.data_type(), 1)) };
        let value = match self.partition.iter().find(|(name, _)| name == own.name()) {
            Some((_, text)) => array_of_text(text.as_deref(), own.data_type()),
            None => self.lacking(own, 1),
        };
        conform(&value?, column.data_type(), Fit::Exactly)
    }

    fn find(&self, field: &Field, stored: &[FieldRef]) -> Option<usize> {
        if self.schema.goes_by_ids && field.id().is_some() && stored.iter().any(|it| it.id().is_some()) {
            return stored.iter().position(|it| it.id() == field.id());
        }
        let names = field.stored_names();
        // Spark takes names in either case for one.
        let is_alike = |it: &FieldRef| field.id().is_none() && it.name().eq_ignore_ascii_case(field.name());
        stored.iter().position(|it| names.contains(it.name())).or_else(|| stored.iter().position(is_alike))
    }

    /// The values of a field that is newer than the file.
    fn lacking(&self, field: &Field, rows: usize) -> Result<ArrayRef> {
        let kind = portable(field).data_type().clone();
        match (field.initial_default(), &kind) {
            (Some(_), DataType::Struct(fields)) => {
                let inner = parts_of(field.data_type()).iter().map(|it| self.lacking(it, rows));
                let arrays = inner.collect::<Result<_>>()?;
                Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), arrays, None, rows).map_err(refused)?))
            }
            (text, _) => repeated(&array_of_text(text, &kind)?, rows),
        }
    }

    /// A stored `array`, with the type that its table gives `field` now.
    pub(super) fn as_in_table(&self, array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
        let kind = portable(field).data_type().clone();
        let (parts, nulls) = (parts_of(field.data_type()), array.nulls().cloned());
        Ok(match (array.data_type(), &kind, parts) {
            (DataType::Struct(stored), DataType::Struct(fields), _) => {
                let inner = parts.iter().map(|part| match self.find(part, stored) {
                    Some(place) => self.as_in_table(array.as_struct().column(place), part),
                    None => self.lacking(part, array.len()),
                });
                let inner = inner.zip(parts).map(|(array, part)| array.map_err(|it| in_column(it, part.name())));
                let arrays = inner.collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), arrays, nulls, array.len()).map_err(refused)?)
            }
            (DataType::List(_), DataType::List(element), [item]) => {
                let list = array.as_list::<i32>();
                let items = self.as_in_table(list.values(), item)?;
                Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), items, nulls).map_err(refused)?)
            }
            (DataType::Map(..), DataType::Map(entry, _), [key, value]) => {
                let map = array.as_map();
                let sides = vec![self.as_in_table(map.keys(), key)?, self.as_in_table(map.values(), value)?];
                let entries = StructArray::try_new(parts_of(&kind).into(), sides, None).map_err(refused)?;
                Arc::new(
                    MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, false).map_err(refused)?,
                )
            }
            _ => as_plain(array, &kind)?,
        })
    }
}

/// Writers differ in what a footer says of a type, and a table may have widened one.
fn as_plain(array: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    let relabelled = |own: DataType| cast(&cast(&cast(array, &own)?, &DataType::Int64)?, kind);
    match (array.data_type(), kind) {
        (own, _) if own == kind => Ok(array.clone()),
        (_, DataType::Null) => Ok(new_null_array(kind, array.len())),
        (DataType::Timestamp(_, zone), DataType::Timestamp(unit, _)) => {
            relabelled(DataType::Timestamp(*unit, zone.clone()))
        }
        (DataType::Date32, DataType::Timestamp(unit, _)) => relabelled(DataType::Timestamp(*unit, None)),
        (DataType::Int64, DataType::Timestamp(TimeUnit::Microsecond, _))
        | (DataType::Int32, DataType::Date32)
        | (DataType::Binary, DataType::Utf8)
        | (DataType::Utf8, DataType::Binary) => cast(array, kind),
        _ => conform(array, kind, Fit::Exactly),
    }
}

/// Whether each of the file's `rows` is still in its table. None if no delete applies to it.
pub(super) fn kept_rows(file: &InputFile, rows: usize) -> Result<Option<BooleanBuffer>> {
    if file.range.table.as_ref().is_none_or(|table| table.deletes.is_none()) {
        return Ok(None);
    }
    let io = file.io().ok_or_else(|| Error::invalid("a table's file that has deletes cannot be packed. Rewrite it"))?;
    let mut marks = BooleanBufferBuilder::new(rows);
    marks.append_n(rows, false);
    let mut mark = |row: u64| match usize::try_from(row).ok().filter(|row| *row < rows) {
        Some(row) => {
            marks.set_bit(row, true);
            Ok(())
        }
        None => Err(Error::invalid(format!("its table deletes the row {row}, but it has {rows}. Repair the table"))),
    };
    let marked = io.block_on(mark_rows(&io.storage, &file.range, &mut mark))?;
    Ok(Some(if marked == Marked::Kept { marks.finish() } else { !&marks.finish() }))
}

pub(super) fn repeated(value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    if value.logical_null_count() > 0 || *value.data_type() == DataType::Null {
        return Ok(new_null_array(value.data_type(), rows));
    }
    take(value, &UInt32Array::from_value(0, rows), None).map_err(|error| Error::invalid(error.to_string()))
}
