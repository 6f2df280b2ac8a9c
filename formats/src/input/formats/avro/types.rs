//! Avro's types, as Arrow's.

use apache_avro::{
    Schema,
    schema::{NamesRef, RecordSchema, ResolvedSchema},
};
use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};

use super::names::unescape;
use crate::columns::{MAX_DEPTH, field, list_of, map_of};

/// More are a sign of a type that holds itself.
const MAX_TYPES: usize = 10_000;

/// Those columns of a file that have one type. Any other is left to its values, as a union of text and numbers is.
pub(super) fn columns_of(schema: &Schema) -> Fields {
    let (Schema::Record(record), Ok(resolved)) = (schema, ResolvedSchema::new(schema)) else { return Fields::empty() };
    let mut types = Types { names: resolved.get_names(), room: MAX_TYPES };
    types.of_fields(record, 0).flatten().collect()
}

struct Types<'a> {
    names: &'a NamesRef<'a>,
    room: usize,
}

impl Types<'_> {
    fn of_fields(&mut self, record: &RecordSchema, depth: usize) -> impl Iterator<Item = Option<Field>> {
        record.fields.iter().map(move |it| Some(field(&unescape(it.name.clone()), self.of(&it.schema, depth + 1)?)))
    }

    fn of(&mut self, schema: &Schema, depth: usize) -> Option<DataType> {
        self.room = self.room.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        let utc = |unit| DataType::Timestamp(unit, Some("UTC".into()));
        Some(match schema {
            Schema::Ref { name } => self.of(self.names.get(name)?, depth)?,
            Schema::Union(union) => match union.variants() {
                [only] | [Schema::Null, only] | [only, Schema::Null] => self.of(only, depth)?,
                _ => return None,
            },
            Schema::Record(record) => DataType::Struct(self.of_fields(record, depth).collect::<Option<_>>()?),
            Schema::Array(array) => list_of(self.of(&array.items, depth + 1)?),
            Schema::Map(map) => map_of(DataType::Utf8, self.of(&map.types, depth + 1)?),
            Schema::Null => DataType::Null,
            Schema::Boolean => DataType::Boolean,
            Schema::Int => DataType::Int32,
            Schema::Long => DataType::Int64,
            Schema::Float => DataType::Float32,
            Schema::Double => DataType::Float64,
            Schema::Bytes => DataType::Binary,
            Schema::Fixed(fixed) => DataType::FixedSizeBinary(fixed.size.try_into().ok()?),
            Schema::String | Schema::Enum(_) | Schema::Uuid(_) => DataType::Utf8,
            Schema::Decimal(decimal) if decimal.precision.get() <= DECIMAL128_MAX_PRECISION.into() => {
                DataType::Decimal128(decimal.precision.get().try_into().ok()?, decimal.scale.try_into().ok()?)
            }
            Schema::Date => DataType::Date32,
            Schema::TimeMillis => DataType::Time32(TimeUnit::Millisecond),
            Schema::TimeMicros => DataType::Time64(TimeUnit::Microsecond),
            Schema::TimestampMillis => utc(TimeUnit::Millisecond),
            Schema::TimestampMicros => utc(TimeUnit::Microsecond),
            Schema::TimestampNanos => utc(TimeUnit::Nanosecond),
            Schema::LocalTimestampMillis => DataType::Timestamp(TimeUnit::Millisecond, None),
            Schema::LocalTimestampMicros => DataType::Timestamp(TimeUnit::Microsecond, None),
            Schema::LocalTimestampNanos => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Schema::Decimal(_) | Schema::BigDecimal | Schema::Duration(_) => return None,
        })
    }
}
