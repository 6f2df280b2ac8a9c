//! A value of an Arrow array as JSON.

use arrow_array::{Array, ArrowPrimitiveType, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};
use serde_json::Value;

use crate::{
    Result,
    input::formats::values,
    types::logical::{self, Precision},
};

/// The bytes of a UUID before which a hyphen stands.
const UUID_GROUPS: [usize; 4] = [4, 6, 8, 10];

/// Appends the value of a row's own column.
pub(super) fn write(column: &dyn Array, row: usize, is_uuid: bool, json: &mut Vec<u8>) -> Result<()> {
    match column.data_type() {
        _ if column.is_null(row) => json.extend_from_slice(b"null"),
        DataType::Utf8 => serde_json::to_writer(json, column.as_string::<i32>().value(row))?,
        DataType::FixedSizeBinary(_) if is_uuid => {
            let digits = |(at, byte)| format!("{}{byte:02x}", if UUID_GROUPS.contains(&at) { "-" } else { "" });
            let text: String = column.as_fixed_size_binary().value(row).iter().enumerate().map(digits).collect();
            serde_json::to_writer(json, &text)?;
        }
        _ => serde_json::to_writer(json, &of(column, row)?)?,
    }
    Ok(())
}

fn of(array: &dyn Array, row: usize) -> Result<Value> {
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    Ok(match array.data_type() {
        DataType::Null => Value::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int8 => at::<Int8Type>(array, row).into(),
        DataType::Int16 => at::<Int16Type>(array, row).into(),
        DataType::Int32 => at::<Int32Type>(array, row).into(),
        DataType::Int64 => at::<Int64Type>(array, row).into(),
        DataType::UInt8 => at::<UInt8Type>(array, row).into(),
        DataType::UInt16 => at::<UInt16Type>(array, row).into(),
        DataType::UInt32 => at::<UInt32Type>(array, row).into(),
        DataType::UInt64 => at::<UInt64Type>(array, row).into(),
        DataType::Float16 => values::double(at::<Float16Type>(array, row).into()),
        DataType::Float32 => values::float(at::<Float32Type>(array, row)),
        DataType::Float64 => values::double(at::<Float64Type>(array, row)),
        DataType::Decimal128(_, scale) => decimal(at::<Decimal128Type>(array, row), *scale)?,
        DataType::Decimal256(_, scale) => decimal(at::<Decimal256Type>(array, row), *scale)?,
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => values::binary(array.as_binary::<i32>().value(row)),
        DataType::FixedSizeBinary(_) => values::binary(array.as_fixed_size_binary().value(row)),
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| of(&items, item)).collect::<Result<_>>()?
        }
        DataType::Struct(fields) => {
            let columns = fields.iter().zip(array.as_struct().columns());
            columns.map(|(field, column)| Ok((field.name(), of(column, row)?))).collect::<Result<_>>()?
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let name = |key: Value| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            let entry = |at| Ok((name(of(entries.column(0), at)?), of(entries.column(1), at)?));
            (0..entries.len()).map(entry).collect::<Result<_>>()?
        }
        _ => of_time(array, row)?,
    })
}

/// Nanoseconds stay a number.
fn of_time(array: &dyn Array, row: usize) -> Result<Value> {
    use TimeUnit::{Microsecond, Millisecond, Nanosecond};
    Ok(match array.data_type() {
        DataType::Date32 => logical::date(at::<Date32Type>(array, row).into()).into(),
        DataType::Time32(Millisecond) => {
            logical::time(at::<Time32MillisecondType>(array, row).into(), Precision::MILLIS).into()
        }
        DataType::Time64(Microsecond) => {
            logical::time(at::<Time64MicrosecondType>(array, row), Precision::MICROS).into()
        }
        DataType::Time64(Nanosecond) => at::<Time64NanosecondType>(array, row).into(),
        DataType::Timestamp(Millisecond, _) => {
            values::timestamp(at::<TimestampMillisecondType>(array, row), Precision::MILLIS)
        }
        DataType::Timestamp(Microsecond, _) => {
            values::timestamp(at::<TimestampMicrosecondType>(array, row), Precision::MICROS)
        }
        DataType::Timestamp(Nanosecond, _) => at::<TimestampNanosecondType>(array, row).into(),
        other => return Err(super::schema::unreadable(other).into()),
    })
}

fn at<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
    array.as_primitive::<T>().value(row)
}

fn decimal(unscaled: impl ToString, scale: i8) -> Result<Value> {
    Ok(logical::decimal(&unscaled.to_string(), scale.try_into()?).into())
}
