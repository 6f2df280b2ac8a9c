//! Those of an input's filters by which a table's statistics can safely rule out a file. The reader applies them all.

use arrow_schema::{DataType, FieldRef, Fields};
use serde_json::value::RawValue;

use crate::Value;

/// Some writers keep a decimal's statistics as doubles.
const EXACT_DIGITS: u8 = 15;
/// A longer list costs more than it saves.
const MAX_VALUES: usize = 200;

/// A row passes only if it meets all the conditions of any one of these.
pub(crate) type Conditions = Vec<Vec<Condition>>;

/// The column compares so with any of the values.
pub(crate) struct Condition {
    pub(crate) column: FieldRef,
    pub(crate) operator: Operator,
    pub(crate) values: Vec<Value>,
}

#[derive(Clone, Copy)]
pub(crate) enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

type Written<'a> = (String, String, &'a RawValue);

/// Reads the setting's JSON. What cannot be read here rules out nothing.
pub(crate) fn conditions_of(filters: &str, columns: &Fields) -> Conditions {
    let nested = serde_json::from_str::<Vec<Vec<Written<'_>>>>(filters);
    let alternatives = nested.or_else(|_| serde_json::from_str(filters).map(|all| vec![all]));
    let alternatives = alternatives.ok().filter(|all| !all.is_empty()).unwrap_or_else(|| vec![Vec::new()]);
    alternatives.iter().map(|all| all.iter().filter_map(|it| condition_of(it, columns)).collect()).collect()
}

fn condition_of((name, operator, value): &Written<'_>, columns: &Fields) -> Option<Condition> {
    let (_, column) = columns.find(name)?;
    let (operator, values): (_, Vec<&RawValue>) = match operator.as_str() {
        "in" => (Operator::Equal, serde_json::from_str(value.get()).ok()?),
        "=" | "==" => (Operator::Equal, vec![value]),
        // Statistics leave out NaN, which differs from everything.
        "!=" if !column.data_type().is_floating() => (Operator::NotEqual, vec![value]),
        "<" => (Operator::Less, vec![value]),
        "<=" => (Operator::AtMost, vec![value]),
        ">" => (Operator::Greater, vec![value]),
        ">=" => (Operator::AtLeast, vec![value]),
        _ => return None,
    };
    let values = values.iter().map(|json| literal(json.get(), column.data_type())).collect::<Option<Vec<_>>>()?;
    (1..=MAX_VALUES).contains(&values.len()).then(|| Condition { column: column.clone(), operator, values })
}

fn literal(json: &str, kind: &DataType) -> Option<Value> {
    let text = serde_json::from_str::<String>(json).ok();
    match kind {
        DataType::Utf8 => text.map(Value::Text),
        // A float is compared as a double, and bytes are not given as Base64.
        DataType::Float32 | DataType::Binary | DataType::FixedSizeBinary(_) => None,
        DataType::Decimal128(digits, _) if *digits > EXACT_DIGITS => None,
        // Statistics tell -0 from 0.
        _ => Value::parse(text.as_deref().unwrap_or(json), kind)
            .filter(|value| !matches!(value, Value::Float(number) if !number.is_normal())),
    }
}
