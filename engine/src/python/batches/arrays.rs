//! NumPy's arrays. Numbers and times keep their bytes, and any other column is a list of objects.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, FixedSizeListArray, Int64Array, cast::AsArray, make_array, types::*};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::{DataType, Field, TimeUnit};
use mayflow_formats::columns::{Datum, Fields, Fit, array_of, datum_in, field, ipc};
use mayflow_protocol::{Error, Result};

use crate::python::{pickle::Pickle, values};

/// NumPy's value for a time that is missing.
const NOT_A_TIME: i64 = i64::MIN;

/// Each type that NumPy stores as Arrow does, with its name there.
fn shared_types() -> Vec<(String, DataType)> {
    use DataType::{Float16, Float32, Float64, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64};
    let numbers = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64];
    let units = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
    let times = units.into_iter().zip(["s", "ms", "us", "ns"]).flat_map(|(unit, name)| {
        [(format!("M8[{name}]"), DataType::Timestamp(unit, None)), (format!("m8[{name}]"), DataType::Duration(unit))]
    });
    let names = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"].map(str::to_owned);
    names.into_iter().zip(numbers).chain(times).collect()
}

thread_local! {
    static SHARED_TYPES: Vec<(String, DataType)> = shared_types();
}

/// Writes the columns whose types NumPy loses, as text, and a list with a tuple for each column: its name, its type, its
/// values, its width and its mask.
pub(super) fn write_arrays(batch: &arrow_array::RecordBatch, pickle: &mut Pickle) -> crate::Result<()> {
    let lost: Fields = batch.schema_ref().fields().iter().filter(|it| is_lost(it.data_type())).cloned().collect();
    let lost = (!lost.is_empty()).then(|| ipc::pack(&lost)).transpose()?;
    pickle.begin();
    pickle.text_or_none(lost.as_deref().map(str::as_bytes));
    pickle.begin();
    for (column, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        pickle.begin();
        pickle.text(column.name().as_bytes());
        let matrix = array.as_fixed_size_list_opt().filter(|list| list.null_count() == 0);
        let cells = matrix.map_or(array, |list| list.values());
        match bytes_of(cells) {
            Some((name, bytes)) => {
                pickle.text(name.as_bytes());
                pickle.bytes(&bytes);
                match matrix {
                    Some(list) => pickle.int(list.value_length().into()),
                    None => pickle.none(),
                }
                match cells.nulls().filter(|nulls| nulls.null_count() > 0) {
                    Some(nulls) => pickle.bytes(&Vec::from_iter(nulls.iter().map(|is_valid| u8::from(!is_valid)))),
                    None => pickle.none(),
                }
            }
            None => {
                pickle.none();
                pickle.begin();
                write_objects(column, array, pickle)?;
                pickle.end_list();
                pickle.none();
                pickle.none();
            }
        }
        pickle.end_tuple();
    }
    pickle.end_list();
    pickle.end_tuple();
    Ok(())
}

fn write_objects(column: &Field, array: &ArrayRef, pickle: &mut Pickle) -> crate::Result<()> {
    let Some(texts) = array.as_string_opt::<i32>() else {
        return (0..array.len()).try_for_each(|row| values::write(&datum_in(column, array, row)?, pickle));
    };
    // A group's key is the same in all its rows, and Python need make only one string of it.
    let mut last = None;
    for text in texts {
        match last.replace(text) == Some(text) {
            true => pickle.again(),
            false => pickle.text_or_none(text.map(str::as_bytes)),
        }
    }
    Ok(())
}

/// Whether its values, as NumPy has them, would be inferred to have another type.
fn is_lost(kind: &DataType) -> bool {
    let is_shared = SHARED_TYPES.with(|types| types.iter().any(|(_, shared)| shared == kind));
    !is_shared && !matches!(kind, DataType::Utf8 | DataType::Boolean | DataType::Date32)
}

/// NumPy's name for the type, and the values as it stores them. None if it has no such type.
fn bytes_of(array: &ArrayRef) -> Option<(String, Buffer)> {
    let kind = match array.data_type() {
        DataType::Boolean => {
            return Some(("b1".into(), Vec::from_iter(array.as_boolean().values().iter().map(u8::from)).into()));
        }
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().values().iter().map(|days| i64::from(*days));
            return Some(("M8[D]".into(), Buffer::from_iter(days)));
        }
        DataType::Timestamp(unit, _) => &DataType::Timestamp(*unit, None),
        kind => kind,
    };
    let name = SHARED_TYPES.with(|types| Some(types.iter().find(|(_, shared)| shared == kind)?.0.clone()))?;
    let (data, width) = (array.to_data(), kind.primitive_width()?);
    Some((name, data.buffers().first()?.slice_with_length(data.offset() * width, data.len() * width)))
}

/// The array that NumPy has as `bytes`. Each further dimension makes lists of one length.
pub(super) fn array_from(name: &str, shape: &[usize], bytes: &[u8], mask: Option<&[u8]>) -> Result<ArrayRef> {
    let count = shape.iter().product();
    let mut nulls = mask.map(|mask| mask.iter().map(|is_masked| *is_masked == 0).collect::<NullBuffer>());
    let as_units = || Int64Array::from_iter_values(bytes.as_chunks().0.iter().map(|it| i64::from_le_bytes(*it)));
    if name.starts_with(['M', 'm']) {
        let are_times = as_units().values().iter().map(|units| *units != NOT_A_TIME).collect();
        nulls = NullBuffer::union(nulls.as_ref(), Some(&are_times));
    }
    let mut array: ArrayRef = match name {
        "b1" => Arc::new(BooleanArray::new(bytes.iter().map(|flag| *flag != 0).collect(), nulls)),
        "M8[D]" => {
            let days = Int64Array::new(as_units().into_parts().1, nulls);
            array_of(
                days.iter().map(|it| it.map_or(Datum::Null, Datum::Date)).collect(),
                &DataType::Date32,
                Fit::Exactly,
            )?
        }
        _ => {
            let kind = SHARED_TYPES.with(|types| Some(types.iter().find(|(shared, _)| shared == name)?.1.clone()));
            let kind =
                kind.ok_or_else(|| Error::invalid(format!("no format has NumPy's type {name}. Convert it first")))?;
            let data = arrow_array::new_empty_array(&kind).into_data().into_builder();
            make_array(data.len(count).buffers(vec![Buffer::from(bytes)]).nulls(nulls).build().map_err(ipc::refused)?)
        }
    };
    for (place, length) in shape.iter().enumerate().skip(1).rev() {
        let item = field("element", array.data_type().clone()).into();
        let rows = shape[..place].iter().product();
        array = Arc::new(
            FixedSizeListArray::try_new_with_length(item, *length as i32, array, None, rows).map_err(ipc::refused)?,
        );
    }
    Ok(array)
}

/// Times that come back under the name of a column which had a zone have that zone again.
pub(super) fn with_zone_of(array: ArrayRef, name: &str, like: &Fields) -> Result<ArrayRef> {
    match (array.data_type(), like.find(name).map(|(_, column)| column.data_type())) {
        (DataType::Timestamp(unit, None), Some(DataType::Timestamp(_, zone))) => {
            let data = array.to_data().into_builder().data_type(DataType::Timestamp(*unit, zone.clone()));
            data.build().map(make_array).map_err(ipc::refused)
        }
        _ => Ok(array),
    }
}
