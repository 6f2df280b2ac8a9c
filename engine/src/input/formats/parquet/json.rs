//! Parquet's values as JSON, where the library's own rendering would lose something.

use parquet::{basic::LogicalType, record::Field, schema::types::Type};
use serde_json::Value;

pub(super) fn of_column(field: &Field, kind: &Type) -> Value {
    match field {
        Field::Bytes(bytes) if kind.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid) => {
            let digits =
                |(at, byte): (usize, &u8)| format!("{}{byte:02x}", if [4, 6, 8, 10].contains(&at) { "-" } else { "" });
            bytes.data().iter().enumerate().map(digits).collect::<String>().into()
        }
        _ => of(field),
    }
}

fn of(field: &Field) -> Value {
    match field {
        // By way of its shortest text, so that 0.1 stays 0.1.
        Field::Float(number) => of(&Field::Double(number.to_string().parse().unwrap_or(f64::from(*number)))),
        Field::Double(number) if !number.is_finite() => number.to_string().into(),
        Field::Decimal(_) => field.to_string().trim_end_matches('.').into(),
        Field::Group(row) => row.get_column_iter().map(|(name, field)| (name, of(field))).collect(),
        Field::ListInternal(list) => list.elements().iter().map(of).collect(),
        Field::MapInternal(map) => {
            let name = |key: Value| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            map.entries().iter().map(|(key, value)| (name(of(key)), of(value))).collect()
        }
        _ => field.to_json_value(),
    }
}
