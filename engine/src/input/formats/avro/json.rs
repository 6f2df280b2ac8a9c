//! Avro's values as JSON, in the same forms as Parquet's.

use apache_avro::{BigDecimal, Schema, schema::NamesRef, types::Value};
use serde_json::{Value as Json, json};

use super::names::unescape;
use crate::{
    Result,
    input::formats::values,
    types::logical::{self, Precision},
};

/// No database has more, and the text of a decimal has this many digits.
const MAX_SCALE: usize = 1000;

/// `schema` is the value's own, which alone has a decimal's scale.
pub(super) fn of(value: Value, schema: &Schema, names: &NamesRef<'_>) -> Result<Json> {
    let inner = |value, schema| of(value, schema, names);
    Ok(match (value, schema) {
        (value, Schema::Ref { name }) => inner(value, names.get(name).ok_or("its schema names a type that it lacks")?)?,
        (Value::Union(at, value), Schema::Union(union)) => {
            inner(*value, union.variants().get(at as usize).ok_or("a union has no such type")?)?
        }
        (Value::Array(items), Schema::Array(array)) => {
            items.into_iter().map(|item| inner(item, &array.items)).collect::<Result<_>>()?
        }
        (Value::Map(entries), Schema::Map(map)) => {
            entries.into_iter().map(|(key, value)| Ok((key, inner(value, &map.types)?))).collect::<Result<_>>()?
        }
        (Value::Record(values), Schema::Record(record)) => {
            let fields = values.into_iter().zip(&record.fields);
            fields
                .map(|((name, value), field)| Ok((unescape(name), inner(value, &field.schema)?)))
                .collect::<Result<_>>()?
        }
        (Value::Decimal(number), Schema::Decimal(decimal)) if decimal.scale <= MAX_SCALE => {
            logical::decimal(&BigDecimal::new(number.into(), 0).to_plain_string(), decimal.scale).into()
        }
        (value, _) => of_simple(value)?,
    })
}

fn of_simple(value: Value) -> Result<Json> {
    Ok(match value {
        Value::Null => Json::Null,
        Value::Boolean(flag) => flag.into(),
        Value::Int(number) => number.into(),
        Value::Long(number) | Value::TimestampNanos(number) | Value::LocalTimestampNanos(number) => number.into(),
        Value::Float(number) => values::float(number),
        Value::Double(number) => values::double(number),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => values::binary(&bytes),
        Value::String(text) => text.into(),
        Value::Enum(_, symbol) => unescape(symbol).into(),
        Value::Date(days) => logical::date(days.into()).into(),
        Value::TimeMillis(millis) => logical::time(millis.into(), Precision::MILLIS).into(),
        Value::TimeMicros(micros) => logical::time(micros, Precision::MICROS).into(),
        Value::TimestampMillis(millis) | Value::LocalTimestampMillis(millis) => {
            values::timestamp(millis, Precision::MILLIS)
        }
        Value::TimestampMicros(micros) | Value::LocalTimestampMicros(micros) => {
            values::timestamp(micros, Precision::MICROS)
        }
        Value::BigDecimal(number) => number.to_string().into(),
        Value::Uuid(uuid) => uuid.to_string().into(),
        Value::Duration(length) => {
            let [months, days, millis]: [u32; 3] =
                [length.months().into(), length.days().into(), length.millis().into()];
            json!({"months": months, "days": days, "millis": millis})
        }
        Value::Union(..) | Value::Array(_) | Value::Map(_) | Value::Record(_) | Value::Decimal(_) => {
            return Err("a value does not fit its schema".into());
        }
    })
}
