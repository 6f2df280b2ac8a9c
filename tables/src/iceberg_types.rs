//! Between Iceberg's types, values and errors, and Mayflow's.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use iceberg::{
    spec::{
        Datum, ListType, Literal, MapType, MappedField, NestedField, NestedFieldRef, PrimitiveLiteral, PrimitiveType,
        StructType, Transform, Type,
    },
    transform::create_transform_function,
};
use mayflow_protocol::{BoxError, Error, Result};

use crate::{
    TableColumn, Value,
    schema::{Traits, map_of, parts_of},
};

fn simple_types() -> [(PrimitiveType, DataType); 13] {
    let utc = |unit| DataType::Timestamp(unit, Some("UTC".into()));
    [
        (PrimitiveType::Boolean, DataType::Boolean),
        (PrimitiveType::Int, DataType::Int32),
        (PrimitiveType::Long, DataType::Int64),
        (PrimitiveType::Float, DataType::Float32),
        (PrimitiveType::Double, DataType::Float64),
        (PrimitiveType::Date, DataType::Date32),
        (PrimitiveType::Time, DataType::Time64(TimeUnit::Microsecond)),
        (PrimitiveType::Timestamp, DataType::Timestamp(TimeUnit::Microsecond, None)),
        (PrimitiveType::Timestamptz, utc(TimeUnit::Microsecond)),
        (PrimitiveType::TimestampNs, DataType::Timestamp(TimeUnit::Nanosecond, None)),
        (PrimitiveType::TimestamptzNs, utc(TimeUnit::Nanosecond)),
        (PrimitiveType::String, DataType::Utf8),
        (PrimitiveType::Binary, DataType::Binary),
    ]
}

/// The names that some fields have in files without IDs. None leaves each its own name.
type Mapping<'a> = Option<&'a [Arc<MappedField>]>;

pub(crate) fn columns_of(fields: &[NestedFieldRef], mapping: Mapping<'_>) -> Fields {
    fields.iter().map(|field| column_of(&field.name, field, mapping)).collect()
}

fn column_of(name: &str, field: &NestedField, mapping: Mapping<'_>) -> Field {
    let mapped = mapping.into_iter().flatten().find(|mapped| mapped.field_id() == Some(field.id));
    let kind = type_of(&field.field_type, mapping.map(|_| mapped.map_or(&[][..], |mapped| mapped.fields())));
    let initial_default = field.initial_default.as_ref().map(|literal| {
        // Only a struct may have such a default, and then each of its fields has its own.
        kind.as_ref().ok().and_then(|kind| text_of(Some(literal), kind)).unwrap_or_default()
    });
    let traits = Traits {
        id: Some(field.id),
        stored_names: mapping.map(|_| mapped.map(|mapped| mapped.names().to_vec()).unwrap_or_default()),
        initial_default,
        has_write_default: field.write_default.is_some(),
        is_uuid: *field.field_type == Type::Primitive(PrimitiveType::Uuid),
    };
    traits.field(name, kind, !field.required)
}

pub(crate) fn type_of(kind: &Type, mapping: Mapping<'_>) -> Result<DataType, String> {
    Ok(match kind {
        Type::Struct(inner) => DataType::Struct(columns_of(inner.fields(), mapping)),
        Type::List(list) => DataType::List(column_of("element", &list.element_field, mapping).into()),
        Type::Map(map) => {
            map_of(column_of("key", &map.key_field, mapping), column_of("value", &map.value_field, mapping))
        }
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        Type::Primitive(PrimitiveType::Uuid) => DataType::FixedSizeBinary(16),
        Type::Primitive(PrimitiveType::Fixed(length)) => DataType::FixedSizeBinary(*length as i32),
        _ => {
            let simple = simple_types().into_iter().find(|(known, _)| Some(known) == kind.as_primitive_type());
            simple.ok_or_else(|| kind.to_string())?.1
        }
    })
}

pub(crate) fn primitive_of(column: &Field) -> Result<PrimitiveType> {
    Ok(match *column.data_type() {
        DataType::Decimal128(digits, scale) => PrimitiveType::Decimal { precision: digits.into(), scale: scale as u32 },
        DataType::FixedSizeBinary(_) if column.extension_type_name().is_some() => PrimitiveType::Uuid,
        DataType::FixedSizeBinary(length) => PrimitiveType::Fixed(length as u64),
        ref kind => {
            let simple = simple_types().into_iter().find(|(_, known)| known == kind);
            simple.ok_or_else(|| Error::invalid(format!("Iceberg has no type for {:?}", column.name())))?.0
        }
    })
}

/// The reverse of [`column_of`]. What the table's `existing` field with its ID says, such as a comment, stays.
pub(crate) fn field_of(column: &Field, existing: &dyn Fn(i32) -> Option<NestedField>) -> Result<NestedFieldRef> {
    let parts = parts_of(column.data_type()).iter().map(|part| field_of(part, existing)).collect::<Result<Vec<_>>>()?;
    let kind = match (column.data_type(), &parts[..]) {
        (DataType::Struct(_), _) => Type::Struct(StructType::new(parts)),
        (_, [item]) => Type::List(ListType::new(item.clone())),
        (_, [key, value]) => Type::Map(MapType::new(key.clone(), value.clone())),
        _ => Type::Primitive(primitive_of(column)?),
    };
    let id = column.id().ok_or_else(|| Error::corrupt(format!("the column {:?} has no ID", column.name())))?;
    let field =
        existing(id).unwrap_or_else(|| NestedField::new(id, column.name(), kind.clone(), !column.is_nullable()));
    Ok(NestedField { field_type: kind.into(), ..field }.into())
}

fn value_of(literal: PrimitiveLiteral) -> Option<Value> {
    Some(match literal {
        PrimitiveLiteral::Boolean(flag) => Value::Bool(flag),
        PrimitiveLiteral::Int(number) => Value::Int(number.into()),
        PrimitiveLiteral::Long(number) => Value::Int(number.into()),
        PrimitiveLiteral::Int128(digits) => Value::Int(digits),
        PrimitiveLiteral::Float(number) => Value::Float(number.0.into()),
        PrimitiveLiteral::Double(number) => Value::Float(number.0),
        PrimitiveLiteral::String(text) => Value::Text(text),
        PrimitiveLiteral::Binary(bytes) => Value::Bytes(bytes),
        PrimitiveLiteral::UInt128(uuid) => Value::Bytes(uuid.to_be_bytes().into()),
        PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => return None,
    })
}

pub(crate) fn text_of(literal: Option<&Literal>, kind: &DataType) -> Option<String> {
    value_of(literal?.as_primitive_literal()?)?.text(kind)
}

/// It goes by way of the bytes that a manifest has for it.
pub(crate) fn datum_of(value: Value, kind: &PrimitiveType) -> Result<Datum> {
    let bytes = match (value, kind) {
        (Value::Bool(flag), _) => vec![flag.into()],
        (Value::Int(digits), PrimitiveType::Decimal { .. }) => digits.to_be_bytes().into(),
        (Value::Int(number), PrimitiveType::Int | PrimitiveType::Date) => (number as i32).to_le_bytes().into(),
        (Value::Int(number), _) => (number as i64).to_le_bytes().into(),
        (Value::Float(number), PrimitiveType::Float) => (number as f32).to_le_bytes().into(),
        (Value::Float(number), _) => number.to_le_bytes().into(),
        (Value::Text(text), _) => text.into_bytes(),
        (Value::Bytes(bytes), _) => bytes,
    };
    Datum::try_from_bytes(&bytes, kind.clone()).map_err(refusal)
}

pub(crate) fn transform_of(name: &str) -> Result<Transform> {
    let known = "year, month, day, hour, bucket or truncate";
    let unknown = || Error::invalid(format!("a table cannot be partitioned by {name:?}. Use {known}"));
    let is_usable = |it: &Transform| !matches!(it, Transform::Unknown | Transform::Bucket(0) | Transform::Truncate(0));
    name.parse().ok().filter(is_usable).ok_or_else(unknown)
}

/// The type of what the transform with this `name` makes of `source`.
pub(crate) fn transformed_type(name: &str, source: &Field) -> Result<DataType> {
    let result = transform_of(name)?.result_type(&Type::Primitive(primitive_of(source)?)).map_err(refusal)?;
    type_of(&result, None).map_err(Error::invalid)
}

pub(crate) fn transformer(name: &str, source: &Field) -> Result<impl Fn(Value) -> Result<Option<Value>> + use<>> {
    let (function, kind) = (create_transform_function(&transform_of(name)?).map_err(refusal)?, primitive_of(source)?);
    Ok(move |value| {
        let result = function.transform_literal(&datum_of(value, &kind)?).map_err(refusal)?;
        Ok(result.and_then(|datum| value_of(datum.into())))
    })
}

/// An error of the storage's own keeps its kind.
pub(crate) fn refusal(error: iceberg::Error) -> Error {
    let first: &(dyn std::error::Error + 'static) = &error;
    let own =
        std::iter::successors(Some(first), |cause| cause.source()).find_map(|cause| cause.downcast_ref::<Error>());
    own.cloned().unwrap_or_else(|| Error::invalid(Error::from(BoxError::from(error)).to_string()))
}
