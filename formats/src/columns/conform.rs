//! Giving a batch another schema, with no loss.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, OffsetSizeTrait, RecordBatch, RecordBatchOptions, StructArray, cast::AsArray,
    new_null_array,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use mayflow_protocol::Result;

use super::{
    build::{Typing, advise, array_of, batch_of, cast, texts},
    fit::{Fit, in_column, is_binary, no_column},
    grammar::{decimal_shape, decoded, field, item_type, list_of},
    ipc::refused,
    view::{datum_at, datum_in},
};

impl Typing {
    /// Gives those types to a batch that has others.
    pub fn apply(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let own = batch.schema_ref().fields().iter().zip(batch.columns());
        let is_among = |names: &[String], column: &Field| names.contains(column.name());
        match self {
            Self::Inferred(_) => Ok(batch),
            Self::Given { columns, .. } | Self::Chosen(columns) => {
                let loose = if let Self::Given { loose, .. } = self { &loose[..] } else { &[] };
                let others =
                    own.map(|(it, _)| it).filter(|it| is_among(loose, it) && columns.find(it.name()).is_none());
                let schema = Schema::new(columns.iter().chain(others).cloned().collect::<Fields>());
                conform_batch(&batch, &schema.into(), Fit::AsAsked).map_err(advise)
            }
            Self::Text(loose) => {
                let as_text = own.map(|(column, array)| {
                    if is_among(loose, column) || *column.data_type() == DataType::Utf8 {
                        return Ok((Field::clone(column), array.clone()));
                    }
                    let values: Vec<_> =
                        (0..array.len()).map(|row| datum_in(column, array, row)).collect::<Result<_>>()?;
                    Ok((field(column.name(), DataType::Utf8), texts(&values)?))
                });
                batch_of(as_text.collect::<Result<_>>()?, batch.num_rows())
            }
        }
    }
}

/// Columns are found by name, and one that `batch` lacks is null.
pub fn conform_batch(batch: &RecordBatch, schema: &SchemaRef, how: Fit) -> Result<RecordBatch> {
    let arrays = by_name(batch.schema_ref().fields(), batch.columns(), batch.num_rows(), schema.fields(), how)?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), arrays, &options).map_err(refused)
}

fn by_name(own: &Fields, arrays: &[ArrayRef], rows: usize, wanted: &Fields, how: Fit) -> Result<Vec<ArrayRef>> {
    let mut conformed = vec![None; wanted.len()];
    for (place, (column, array)) in own.iter().zip(arrays).enumerate() {
        let name = column.name();
        let is_at = |at: &usize| wanted.get(*at).is_some_and(|it| it.name() == name);
        let at = [place].into_iter().chain(0..wanted.len()).find(is_at).ok_or_else(|| no_column(name, wanted))?;
        conformed[at] = Some(conform(array, wanted[at].data_type(), how).map_err(|error| in_column(error, name))?);
    }
    let or_null =
        |(array, column): (Option<_>, &FieldRef)| array.unwrap_or_else(|| new_null_array(column.data_type(), rows));
    Ok(conformed.into_iter().zip(wanted).map(or_null).collect())
}

/// The library's casts round and truncate, so it does only those that cannot. The rest go value by value.
pub fn conform(array: &ArrayRef, to: &DataType, how: Fit) -> Result<ArrayRef> {
    let from = array.data_type();
    if from == to {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    match (from, to) {
        (DataType::Dictionary(_, own), DataType::Dictionary(_, values)) if own == values => cast(array, to),
        _ if decoded(from) != from => conform(&cast(array, decoded(from))?, to, how),
        _ if decoded(to) != to => cast(&conform(array, decoded(to), how)?, to),
        // No format of tables has an object without fields, so its text stands for it.
        (DataType::Struct(own), _) if own.is_empty() && to.is_string() && how == Fit::Exactly => {
            conform(array, to, Fit::AsAsked)
        }
        (DataType::Struct(own), DataType::Struct(wanted)) => {
            let arrays = by_name(own, array.as_struct().columns(), array.len(), wanted, how)?;
            let nulls = array.nulls().cloned();
            Ok(Arc::new(StructArray::try_new_with_length(wanted.clone(), arrays, nulls, array.len()).map_err(refused)?))
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) if let DataType::Struct(pair) = entry.data_type() => {
            let map = array.as_map();
            let (offsets, start, length) = rebased(map.offsets());
            let sides = [map.keys(), map.values()].into_iter().zip(pair);
            let sides = sides.map(|(side, field)| conform(&side.slice(start, length), field.data_type(), how));
            let entries = StructArray::try_new(pair.clone(), sides.collect::<Result<_>>()?, None).map_err(refused)?;
            let map = MapArray::try_new(entry.clone(), offsets, entries, map.nulls().cloned(), *is_sorted);
            Ok(Arc::new(map.map_err(refused)?))
        }
        (DataType::List(_), _) if let Some(item) = item_type(to) => {
            let list = array.as_list::<i32>();
            let (offsets, start, length) = rebased(list.offsets());
            let items = conform(&list.values().slice(start, length), item, how)?;
            let list = ListArray::try_new(field("element", item.clone()).into(), offsets, items, list.nulls().cloned());
            cast(&(Arc::new(list.map_err(refused)?) as ArrayRef), to)
        }
        _ if let Some((item, _)) = item_type(from).zip(item_type(to)) => {
            conform(&cast(array, &list_of(item.clone()))?, to, how)
        }
        _ if never_rounds(from, to)
            && let Ok(cast) = cast(array, to) =>
        {
            Ok(cast)
        }
        _ => array_of((0..array.len()).map(|row| datum_at(array, row)).collect::<Result<_>>()?, to, how),
    }
}

/// Whether the library either keeps each value or fails.
fn never_rounds(from: &DataType, to: &DataType) -> bool {
    let scale = |kind: &DataType| decimal_shape(kind).map(|(_, scale)| scale).or(kind.is_integer().then_some(0));
    let is_finer = scale(from).zip(scale(to)).is_some_and(|(own, wanted)| own <= wanted);
    let is_exact_as_float = from.is_floating() || (from.is_integer() && *to == DataType::Float64);
    let is_wider = is_exact_as_float && to.is_floating() && from.primitive_width() < to.primitive_width();
    is_finer || is_wider || (from.is_string() && to.is_string()) || (is_binary(from) && is_binary(to))
}

/// Offsets that start at 0, and the start and the number of the items that they span.
fn rebased(offsets: &OffsetBuffer<i32>) -> (OffsetBuffer<i32>, usize, usize) {
    let (start, length) = span(offsets);
    (if start == 0 { offsets.clone() } else { OffsetBuffer::from_lengths(offsets.lengths()) }, start, length)
}

fn span<O: OffsetSizeTrait>(offsets: &[O]) -> (usize, usize) {
    let at = |offset: Option<&O>| offset.map_or(0, |offset| offset.as_usize());
    (at(offsets.first()), at(offsets.last()) - at(offsets.first()))
}

/// About how much memory the values of `array` take. It is a sum over the rows, so it does not matter how they are batched.
pub fn logical_bytes(array: &dyn Array) -> usize {
    fn of_list<O: OffsetSizeTrait>(offsets: &[O], items: &dyn Array) -> usize {
        let (start, length) = span(offsets);
        (offsets.len() - 1) * size_of::<O>() + logical_bytes(&items.slice(start, length))
    }
    fn of_bytes<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
        (offsets.len() - 1) * size_of::<O>() + span(offsets).1
    }
    let of_views = |lengths: &mut dyn Iterator<Item = u32>| lengths.map(|length| length as usize + 4).sum();
    match array.data_type() {
        DataType::Utf8 => of_bytes(array.as_string::<i32>().value_offsets()),
        DataType::LargeUtf8 => of_bytes(array.as_string::<i64>().value_offsets()),
        DataType::Binary => of_bytes(array.as_binary::<i32>().value_offsets()),
        DataType::LargeBinary => of_bytes(array.as_binary::<i64>().value_offsets()),
        DataType::Utf8View => of_views(&mut array.as_string_view().lengths()),
        DataType::BinaryView => of_views(&mut array.as_binary_view().lengths()),
        DataType::FixedSizeBinary(length) => array.len() * *length as usize,
        DataType::List(_) => of_list(array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()),
        DataType::LargeList(_) => of_list(array.as_list::<i64>().value_offsets(), array.as_list::<i64>().values()),
        DataType::FixedSizeList(..) => logical_bytes(array.as_fixed_size_list().values()),
        DataType::Map(..) => of_list(array.as_map().value_offsets(), array.as_map().entries()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| logical_bytes(column)).sum(),
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            array.len() * logical_bytes(values).div_ceil(values.len().max(1))
        }
        kind => array.len() * kind.primitive_width().unwrap_or(1),
    }
}
