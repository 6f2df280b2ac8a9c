//! Keys, which are compared by value: an int32 meets an int64, text meets a dictionary of it, and null meets null.
//!
//! Each value has a *code*, which is the same bytes for equal values of any two types that [can meet](can_meet).

use arrow_array::{Array, ArrayRef, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};
use foldhash::HashMap;
use mayflow_protocol::Result;
use twox_hash::XxHash64;

use super::{
    datum::Datum,
    fit::{digits_of, is_binary},
    grammar::{decoded, item_type},
    view::datum_at,
};
use crate::types::logical;

/// No text has this byte, and no number is so short. Bytes that start with it are given another in front.
const NULL: u8 = 0xFF;

/// Whether a value of one type can equal one of the other.
pub fn can_meet(one: &DataType, other: &DataType) -> bool {
    use DataType::{Date32, Date64, Duration, Struct, Time32, Time64, Timestamp};
    let (one, other) = (decoded(one), decoded(other));
    let is_both = |is_it: fn(&DataType) -> bool| is_it(one) && is_it(other);
    let is_either = |is_it: fn(&DataType) -> bool| is_it(one) || is_it(other);
    match (one, other) {
        _ if one == other || is_either(DataType::is_null) || is_both(DataType::is_string) || is_both(is_binary) => true,
        // Libraries differ on which float 0.1 is.
        _ if is_both(DataType::is_numeric) => !(is_either(DataType::is_floating) && is_either(DataType::is_decimal)),
        (Date32 | Date64, Date32 | Date64) | (Time32(_) | Time64(_), Time32(_) | Time64(_)) => true,
        (Duration(_), Duration(_)) => true,
        (Timestamp(_, zone), Timestamp(_, other_zone)) => zone.is_some() == other_zone.is_some(),
        (Struct(own), Struct(others)) => {
            let meets = |name, kind| others.find(name).is_some_and(|(_, it)| can_meet(kind, it.data_type()));
            own.len() == others.len() && own.iter().all(|field| meets(field.name(), field.data_type()))
        }
        _ => item_type(one).zip(item_type(other)).is_some_and(|(own, others)| can_meet(own, others)),
    }
}

/// The hash of each row's key. Every machine gets the same.
pub fn hashes(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    for column in columns {
        for_each_code(column, |row, code| hashes[row] = XxHash64::oneshot(hashes[row], code))?;
    }
    Ok(hashes)
}

/// For each row, the number of its key. Keys are numbered as they first come.
pub fn groups(columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
    let mut groups = vec![0_u32; rows];
    let mut key = Vec::new();
    for column in columns {
        let mut numbers = HashMap::<Box<[u8]>, u32>::default();
        for_each_code(column, |row, code| {
            key.clear();
            key.extend_from_slice(&groups[row].to_le_bytes());
            key.extend_from_slice(code);
            let next = numbers.len() as u32;
            groups[row] = numbers.get(&key[..]).copied().unwrap_or(next);
            if groups[row] == next {
                numbers.insert(key[..].into(), next);
            }
        })?;
    }
    Ok(groups)
}

/// Calls `take` with each row's number and code.
pub(super) fn for_each_code(array: &dyn Array, mut take: impl FnMut(usize, &[u8])) -> Result<()> {
    macro_rules! each {
        ($values:expr, $value:ident => $code:expr) => {
            for (row, value) in $values.iter().enumerate() {
                match value {
                    Some($value) => take(row, $code),
                    None => take(row, &[NULL]),
                }
            }
        };
    }
    match array.data_type() {
        DataType::Int64 => each!(array.as_primitive::<Int64Type>(), it => &i128::from(it).to_le_bytes()),
        DataType::Int32 => each!(array.as_primitive::<Int32Type>(), it => &i128::from(it).to_le_bytes()),
        DataType::Utf8 => each!(array.as_string::<i32>(), text => text.as_bytes()),
        _ => {
            let mut code = Vec::new();
            for row in 0..array.len() {
                code.clear();
                write_code(&datum_at(array, row)?, &mut code);
                take(row, &code);
            }
        }
    }
    Ok(())
}

pub(super) fn write_code(value: &Datum<'_>, code: &mut Vec<u8>) {
    let nanos = |units: i64, unit| {
        i128::from(units) * i128::from(logical::per_second(TimeUnit::Nanosecond) / logical::per_second(unit))
    };
    match *value {
        Datum::Null => code.push(NULL),
        Datum::Bool(flag) => code.push(flag.into()),
        Datum::Int(number) | Datum::Date(number) => code.extend(i128::from(number).to_le_bytes()),
        Datum::Unsigned(number) => code.extend(i128::from(number).to_le_bytes()),
        Datum::Float(number) => write_code(&Datum::Double(number.into()), code),
        Datum::Double(number) if number.fract() == 0.0 && number.abs() < 1e38 => {
            code.extend((number as i128).to_le_bytes());
        }
        Datum::Double(number) => code.extend(if number.is_nan() { f64::NAN } else { number }.to_le_bytes()),
        Datum::Text(ref text) => code.extend_from_slice(text.as_bytes()),
        Datum::Uuid(ref text) => code.extend_from_slice(text.as_bytes()),
        Datum::Json(text) => code.extend_from_slice(text.as_bytes()),
        Datum::Bytes(ref bytes) => {
            code.extend(bytes.first().filter(|first| **first == NULL).into_iter().chain(&**bytes))
        }
        Datum::Decimal(ref text) => write_decimal(text, code),
        Datum::Time(units, unit) | Datum::Duration(units, unit) | Datum::Timestamp { units, unit, .. } => {
            code.extend(nanos(units, unit).to_le_bytes());
        }
        Datum::List(ref items) => items.iter().for_each(|item| write_part(item, code)),
        Datum::Map(ref entries) => entries.iter().flat_map(|(key, it)| [key, it]).for_each(|it| write_part(it, code)),
        Datum::Struct(ref fields) => {
            // Batches whose types were inferred may have the fields in another order, and lack those that are null.
            let mut fields: Vec<_> = fields.iter().filter(|(_, value)| !value.is_null()).collect();
            fields.sort_by_key(|(name, _)| name);
            for (name, value) in fields {
                write_part(&Datum::Text(name.as_ref().into()), code);
                write_part(value, code);
            }
        }
    }
}

fn write_part(value: &Datum<'_>, code: &mut Vec<u8>) {
    let start = code.len();
    write_code(value, code);
    code.extend(((code.len() - start) as u32).to_le_bytes());
}

/// A whole one has an integer's code. Any other has its digits, padded to more bytes than that.
fn write_decimal(text: &str, code: &mut Vec<u8>) {
    let (is_negative, digits, scale) = digits_of(text).unwrap_or_default();
    let significant = digits.trim_end_matches('0');
    let zeros = if significant.is_empty() { 0 } else { (digits.len() - significant.len()) as i64 - scale };
    let sign = if is_negative { "-" } else { "" };
    let whole = usize::try_from(zeros).ok().and_then(|it| format!("{sign}0{significant}{:0<it$}", "").parse().ok());
    match whole {
        Some(whole) => code.extend(i128::to_le_bytes(whole)),
        None => code.extend(format!("{sign}{significant}e{zeros:<17}").bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::columns::{Fit, array_of};

    #[test]
    fn equal_values_of_types_that_meet_have_one_hash() {
        let dictionary = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
        let numbers =
            [DataType::Int32, DataType::UInt64, DataType::Float32, DataType::Decimal128(9, 2), DataType::Int64];
        let instants = [TimeUnit::Second, TimeUnit::Nanosecond].map(|unit| DataType::Timestamp(unit, None));
        for (texts, kinds) in [
            (["0", "7", "100"], &numbers[..]),
            (["0.5", "-1.25", "0"], &[DataType::Decimal128(5, 2), DataType::Decimal256(50, 9)]),
            (["a", "é", "ab"], &[DataType::Utf8, DataType::Utf8View, DataType::LargeUtf8, dictionary]),
            (["1969-01-01", "2026-01-05", "1970-01-01"], &instants),
        ] {
            let hash = |kind| {
                let values = texts.iter().map(|text| Datum::of_text(Some(text))).chain([Datum::Null]).collect();
                let column = [array_of(values, kind, Fit::AsAsked).unwrap()];
                assert_eq!(groups(&column, 4).unwrap(), [0, 1, 2, 3]);
                hashes(&column, 4).unwrap()
            };
            kinds.iter().for_each(|kind| assert_eq!(hash(kind), hash(&kinds[0]), "{kind}"));
        }
        assert!(!can_meet(&DataType::Utf8, &DataType::Int64));
    }
}
