//! Between Delta's schemas, which are JSON, and Arrow's.

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use serde_json::{Value, json};

use crate::schema::{Traits, map_of, parts_of};

fn simple_types() -> [(&'static str, DataType); 13] {
    [
        ("string", DataType::Utf8),
        ("long", DataType::Int64),
        ("integer", DataType::Int32),
        ("short", DataType::Int16),
        ("byte", DataType::Int8),
        ("float", DataType::Float32),
        ("double", DataType::Float64),
        ("boolean", DataType::Boolean),
        ("binary", DataType::Binary),
        ("date", DataType::Date32),
        ("timestamp", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        ("timestamp_ntz", DataType::Timestamp(TimeUnit::Microsecond, None)),
        ("void", DataType::Null),
    ]
}

pub(super) fn fields_in(kind: &Value) -> &[Value] {
    kind["fields"].as_array().map_or(&[], Vec::as_slice)
}

/// The fields of a struct. Unless the table `is_mapped`, any physical names that they have mean nothing.
pub(super) fn columns_of(kind: &Value, is_mapped: bool) -> Fields {
    let column = |field: &Value| {
        let mapping = |key: &str| field["metadata"].get(format!("delta.columnMapping.{key}")).filter(|_| is_mapped);
        let traits = Traits {
            id: mapping("id").and_then(|id| id.as_i64()?.try_into().ok()),
            stored_names: mapping("physicalName").and_then(Value::as_str).map(|name| vec![name.to_owned()]),
            has_write_default: field["metadata"].get("CURRENT_DEFAULT").is_some(),
            ..Traits::default()
        };
        traits.field(
            field["name"].as_str().unwrap_or_default(),
            type_of(&field["type"], is_mapped),
            field["nullable"] != false,
        )
    };
    fields_in(kind).iter().map(column).collect()
}

fn type_of(kind: &Value, is_mapped: bool) -> Result<DataType, String> {
    let part = |name, key: &str, nulls: &str| {
        Traits::default().field(name, type_of(&kind[key], is_mapped), kind[nulls] != false)
    };
    match kind.as_str().or(kind["type"].as_str()).unwrap_or_default() {
        "struct" => Ok(DataType::Struct(columns_of(kind, is_mapped))),
        "array" => Ok(DataType::List(part("element", "elementType", "containsNull").into())),
        "map" => Ok(map_of(part("key", "keyType", ""), part("value", "valueType", "valueContainsNull"))),
        "variant" => Ok(DataType::Struct(
            ["metadata", "value"].map(|name| Field::new(name, DataType::Binary, true)).into_iter().collect(),
        )),
        name => {
            let simple = simple_types().into_iter().find(|(known, _)| *known == name).map(|(_, kind)| kind);
            let decimal = || {
                let (digits, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
                Some(DataType::Decimal128(digits.trim().parse().ok()?, scale.trim().parse().ok()?))
            };
            simple.or_else(decimal).ok_or_else(|| name.to_owned())
        }
    }
}

/// `kind` as JSON. What the `existing` one says of a field, such as its comment, stays.
pub(super) fn json_of_type(kind: &DataType, existing: &Value) -> Value {
    let part = |field: &Field, key: &str| json_of_type(field.data_type(), &existing[key]);
    match (kind, parts_of(kind)) {
        _ if existing.is_string() => existing.clone(),
        (DataType::Struct(_), fields) => {
            let field = |field: &Field| {
                let old = fields_in(existing).iter().find(|old| old["name"] == **field.name());
                let mut json =
                    old.cloned().unwrap_or_else(|| json!({"name": field.name(), "nullable": true, "metadata": {}}));
                json["type"] = json_of_type(field.data_type(), &json["type"]);
                json
            };
            json!({"type": "struct", "fields": Vec::from_iter(fields.iter().map(|it| field(it)))})
        }
        (_, [item]) => {
            json!({"type": "array", "elementType": part(item, "elementType"), "containsNull": item.is_nullable()})
        }
        (_, [key, value]) => json!({
            "type": "map",
            "keyType": part(key, "keyType"),
            "valueType": part(value, "valueType"),
            "valueContainsNull": value.is_nullable(),
        }),
        (DataType::Decimal128(digits, scale), _) => format!("decimal({digits},{scale})").into(),
        _ => simple_types().into_iter().find(|(_, known)| known == kind).map(|(name, _)| name).into(),
    }
}
