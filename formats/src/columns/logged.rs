//! Between the values in the log of a Delta or an Iceberg table, and those in arrays.

use arrow_array::{Array, ArrayRef, cast::AsArray, new_null_array, types::Decimal128Type};
use arrow_schema::DataType;
use mayflow_protocol::{Error, Result};
use mayflow_tables::Value;

use super::{Datum, Fit, array_of, datum_at, type_name};

/// An array of the one value that has this `text`.
pub(crate) fn array_of_text(text: Option<&str>, kind: &DataType) -> Result<ArrayRef> {
    let Some(text) = text else { return Ok(new_null_array(kind, 1)) };
    let unfit = || Error::invalid(format!("its table gives {text:.100?} as {}. Repair the table", type_name(kind)));
    let units = |number: i128| i64::try_from(number).map_err(|_| unfit());
    let datum = match (Value::parse(text, kind).ok_or_else(unfit)?, kind) {
        (_, DataType::Decimal128(..)) => Datum::Decimal(text.to_owned()),
        (Value::Int(days), DataType::Date32) => Datum::Date(units(days)?),
        (Value::Int(number), DataType::Time64(unit)) => Datum::Time(units(number)?, *unit),
        (Value::Int(number), DataType::Timestamp(unit, zone)) => {
            Datum::Timestamp { units: units(number)?, unit: *unit, offset: zone.as_ref().map(|_| 0) }
        }
        (Value::Int(number), _) => Datum::Int(units(number)?),
        (Value::Float(number), DataType::Float32) => Datum::Float(number as f32),
        (Value::Float(number), _) => Datum::Double(number),
        (Value::Bool(flag), _) => Datum::Bool(flag),
        (Value::Text(text), _) => Datum::Text(text.into()),
        (Value::Bytes(bytes), _) => Datum::Bytes(bytes.into()),
    };
    array_of(vec![datum], kind, Fit::Exactly)
}

/// One value of a column that has one of a table's plain types. None for null.
pub(crate) fn value_at(array: &dyn Array, row: usize) -> Result<Option<Value>> {
    Ok(Some(match datum_at(array, row)? {
        Datum::Bool(flag) => Value::Bool(flag),
        Datum::Int(units) | Datum::Date(units) | Datum::Time(units, _) | Datum::Timestamp { units, .. } => {
            Value::Int(units.into())
        }
        Datum::Decimal(_) => Value::Int(array.as_primitive::<Decimal128Type>().value(row)),
        Datum::Float(number) => Value::Float(number.into()),
        Datum::Double(number) => Value::Float(number),
        Datum::Text(text) => Value::Text(text.into_owned()),
        Datum::Bytes(bytes) => Value::Bytes(bytes.into_owned()),
        _ => return Ok(None),
    }))
}
