//! The values of Arrow's arrays.

use std::ops::Range;

use arrow_array::{
    Array, ArrowPrimitiveType, OffsetSizeTrait, RecordBatch, cast::AsArray, downcast_dictionary_array, types::*,
};
use arrow_buffer::ArrowNativeType;
use arrow_schema::{DataType, Field, TimeUnit};
use mayflow_protocol::{Error, Result};
use mayflow_tables::TableColumn;

use super::{datum::Datum, grammar::type_name};
use crate::types::logical;

/// The bytes of a UUID before which a hyphen stands.
const UUID_GROUPS: [usize; 4] = [4, 6, 8, 10];

/// The value of one row of a column. A UUID of a plain file is text.
#[inline]
pub fn datum_in<'a>(column: &Field, array: &'a dyn Array, row: usize) -> Result<Datum<'a>> {
    let digits = |(at, byte)| format!("{}{byte:02x}", if UUID_GROUPS.contains(&at) { "-" } else { "" });
    Ok(match datum_at(array, row)? {
        Datum::Bytes(bytes) if column.is_uuid() => Datum::Uuid(bytes.iter().enumerate().map(digits).collect()),
        Datum::Bytes(bytes) if column.extension_type_name() == Some("arrow.uuid") => {
            Datum::Text(bytes.iter().enumerate().map(digits).collect())
        }
        other => other,
    })
}

/// One row of a batch, as a struct.
pub fn row_at(batch: &RecordBatch, row: usize) -> Result<Datum<'_>> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let fields = columns.map(|(column, array)| Ok((column.name().into(), datum_in(column, array, row)?)));
    fields.collect::<Result<_>>().map(Datum::Struct)
}

/// One value of an array.
pub fn datum_at(array: &dyn Array, row: usize) -> Result<Datum<'_>> {
    if array.is_null(row) {
        return Ok(Datum::Null);
    }
    Ok(match *array.data_type() {
        DataType::Null => Datum::Null,
        DataType::Boolean => Datum::Bool(array.as_boolean().value(row)),
        DataType::Int8 => Datum::Int(at::<Int8Type>(array, row).into()),
        DataType::Int16 => Datum::Int(at::<Int16Type>(array, row).into()),
        DataType::Int32 => Datum::Int(at::<Int32Type>(array, row).into()),
        DataType::Int64 => Datum::Int(at::<Int64Type>(array, row)),
        DataType::UInt8 => Datum::Int(at::<UInt8Type>(array, row).into()),
        DataType::UInt16 => Datum::Int(at::<UInt16Type>(array, row).into()),
        DataType::UInt32 => Datum::Int(at::<UInt32Type>(array, row).into()),
        DataType::UInt64 => Datum::Unsigned(at::<UInt64Type>(array, row)),
        DataType::Float16 => Datum::Double(at::<Float16Type>(array, row).into()),
        DataType::Float32 => Datum::Float(at::<Float32Type>(array, row)),
        DataType::Float64 => Datum::Double(at::<Float64Type>(array, row)),
        DataType::Decimal32(_, scale) => decimal(at::<Decimal32Type>(array, row), scale),
        DataType::Decimal64(_, scale) => decimal(at::<Decimal64Type>(array, row), scale),
        DataType::Decimal128(_, scale) => decimal(at::<Decimal128Type>(array, row), scale),
        DataType::Decimal256(_, scale) => decimal(at::<Decimal256Type>(array, row), scale),
        DataType::Utf8 => Datum::Text(array.as_string::<i32>().value(row).into()),
        DataType::LargeUtf8 => Datum::Text(array.as_string::<i64>().value(row).into()),
        DataType::Utf8View => Datum::Text(array.as_string_view().value(row).into()),
        DataType::Binary => Datum::Bytes(array.as_binary::<i32>().value(row).into()),
        DataType::LargeBinary => Datum::Bytes(array.as_binary::<i64>().value(row).into()),
        DataType::BinaryView => Datum::Bytes(array.as_binary_view().value(row).into()),
        DataType::FixedSizeBinary(_) => Datum::Bytes(array.as_fixed_size_binary().value(row).into()),
        ref kind if kind.is_temporal() => of_time(array, row)?,
        _ => of_nested(array, row)?,
    })
}

fn of_nested(array: &dyn Array, row: usize) -> Result<Datum<'_>> {
    fn list(values: &dyn Array, items: Range<usize>) -> Result<Datum<'_>> {
        items.map(|item| datum_at(values, item)).collect::<Result<_>>().map(Datum::List)
    }
    fn of_list<O: OffsetSizeTrait>(array: &dyn Array, row: usize) -> Result<Datum<'_>> {
        list(array.as_list::<O>().values(), span(array.as_list::<O>().value_offsets(), row))
    }
    match array.data_type() {
        DataType::List(_) => of_list::<i32>(array, row),
        DataType::LargeList(_) => of_list::<i64>(array, row),
        DataType::FixedSizeList(_, length) => {
            let length = length.as_usize();
            list(array.as_fixed_size_list().values(), row * length..(row + 1) * length)
        }
        DataType::Struct(fields) => {
            let columns = fields.iter().zip(array.as_struct().columns());
            let values = columns.map(|(field, column)| Ok((field.name().into(), datum_at(column, row)?)));
            values.collect::<Result<_>>().map(Datum::Struct)
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let entry = |at| Ok((datum_at(map.keys(), at)?, datum_at(map.values(), at)?));
            span(map.value_offsets(), row).map(entry).collect::<Result<_>>().map(Datum::Map)
        }
        _ => downcast_dictionary_array! {
            array => datum_at(array.values(), array.keys().value(row).as_usize()),
            kind => Err(has_no_rows(kind)),
        },
    }
}

fn of_time(array: &dyn Array, row: usize) -> Result<Datum<'static>> {
    use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
    let offset = matches!(array.data_type(), DataType::Timestamp(_, Some(_))).then_some(0);
    let timestamp = |units, unit| Datum::Timestamp { units, unit, offset };
    Ok(match array.data_type() {
        DataType::Date32 => Datum::Date(at::<Date32Type>(array, row).into()),
        DataType::Date64 => Datum::Date(logical::days_and_time(at::<Date64Type>(array, row), Millisecond).0),
        DataType::Time32(Second) => Datum::Time(at::<Time32SecondType>(array, row).into(), Second),
        DataType::Time32(Millisecond) => Datum::Time(at::<Time32MillisecondType>(array, row).into(), Millisecond),
        DataType::Time64(Microsecond) => Datum::Time(at::<Time64MicrosecondType>(array, row), Microsecond),
        DataType::Time64(Nanosecond) => Datum::Time(at::<Time64NanosecondType>(array, row), Nanosecond),
        DataType::Timestamp(Second, _) => timestamp(at::<TimestampSecondType>(array, row), Second),
        DataType::Timestamp(Millisecond, _) => timestamp(at::<TimestampMillisecondType>(array, row), Millisecond),
        DataType::Timestamp(Microsecond, _) => timestamp(at::<TimestampMicrosecondType>(array, row), Microsecond),
        DataType::Timestamp(Nanosecond, _) => timestamp(at::<TimestampNanosecondType>(array, row), Nanosecond),
        DataType::Duration(Second) => Datum::Duration(at::<DurationSecondType>(array, row), Second),
        DataType::Duration(Millisecond) => Datum::Duration(at::<DurationMillisecondType>(array, row), Millisecond),
        DataType::Duration(Microsecond) => Datum::Duration(at::<DurationMicrosecondType>(array, row), Microsecond),
        DataType::Duration(Nanosecond) => Datum::Duration(at::<DurationNanosecondType>(array, row), Nanosecond),
        kind => return Err(has_no_rows(kind)),
    })
}

pub(super) fn has_no_rows(kind: &DataType) -> Error {
    Error::invalid(format!("a row cannot hold the type {}. Cast that column, or leave it out", type_name(kind)))
}

fn at<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
    array.as_primitive::<T>().value(row)
}

/// Where the items of one row are, among those of all.
fn span<O: ArrowNativeType>(offsets: &[O], row: usize) -> Range<usize> {
    offsets[row].as_usize()..offsets[row + 1].as_usize()
}

fn decimal(unscaled: impl ToString, scale: i8) -> Datum<'static> {
    Datum::Decimal(match usize::try_from(scale) {
        Ok(scale) => logical::decimal(&unscaled.to_string(), scale),
        Err(_) => format!("{}E+{}", unscaled.to_string(), scale.unsigned_abs()),
    })
}
