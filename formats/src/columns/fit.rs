//! Giving a value its column's type. What the type has no room for is refused, and is never cut or made null.

use std::borrow::Cow;

use arrow_schema::{DataType, Fields, TimeUnit};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use mayflow_protocol::{Error, Result, abridge, quote};

use super::{
    datum::{Datum, is_integer},
    grammar::{decimal_shape, decoded, entry_types, item_type, type_name},
    text::{Style, Written},
};
use crate::types::{json::scan, logical};

/// How far a value may be converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// It stays the same value: a number stays that number, and text stays text.
    Exactly,
    /// The user has named the type. So text is parsed, a string takes any value's text, and a float is rounded.
    AsAsked,
    /// The same, and a field that the type lacks is left out.
    AsChosen,
}

/// `value` as `kind` has it. A struct then has all its fields, in order, and a time is in the type's unit.
#[inline]
pub fn fit<'a>(value: Datum<'a>, kind: &DataType, how: Fit) -> Result<Datum<'a>> {
    if fits_as_it_is(&value, kind) { Ok(value) } else { convert(value, decoded(kind), how) }
}

/// Most values do.
#[inline]
pub(super) fn fits_as_it_is(value: &Datum<'_>, kind: &DataType) -> bool {
    matches!(
        (value, kind),
        (Datum::Null, _)
            | (Datum::Text(_), DataType::Utf8)
            | (Datum::Int(_), DataType::Int64)
            | (Datum::Double(_), DataType::Float64)
    )
}

/// A value from a format that has only text. Empty text is null, except as a string or as binary.
pub fn from_text<'a>(text: Cow<'a, str>, kind: &DataType) -> Result<Datum<'a>> {
    match decoded(kind) {
        kind if kind.is_string() => Ok(Datum::Text(text)),
        kind => parse(&text, kind)?.ok_or_else(|| misfit(&Datum::Text(text), kind)),
    }
}

/// Names the column of a value that does not fit.
pub fn in_column(misfit: Error, name: &str) -> Error {
    misfit.context(format_args!("in the column {name:?}"))
}

fn convert<'a>(value: Datum<'a>, kind: &DataType, how: Fit) -> Result<Datum<'a>> {
    let is_asked = how != Fit::Exactly;
    match value {
        Datum::Json(json) if is_asked && !json.starts_with(['"', 'n']) && kind.is_string() => {
            Ok(Datum::Text(json.into()))
        }
        Datum::Json(json) if is_asked && is_number(json) && !kind.is_floating() => {
            let digits = Datum::Decimal(json.to_owned());
            scalar(&digits, kind, how).ok_or_else(|| misfit(&value, kind))
        }
        // Digits that are too large for a double are not infinity.
        Datum::Json(json) if is_number(json) && parse_double(json).is_none() => Err(misfit(&value, kind)),
        Datum::Json(json) => match Datum::of_json(json)? {
            Datum::Text(text) if is_asked => from_text(text, kind),
            read => fit(read, kind, how),
        },
        Datum::Uuid(text) => fit(Datum::Text(text.into()), kind, how),
        Datum::Text(_) if kind.is_string() => Ok(value),
        // Where bytes could have been given, text is not their Base64.
        Datum::Text(text) if is_asked && !is_binary(kind) => from_text(text, kind),
        Datum::Double(number) if kind.is_string() && number.is_nan() => Err(misfit(&value, kind)),
        Datum::Bytes(ref bytes) if has_room_for(bytes, kind) => Ok(value),
        Datum::Bytes(_) => Err(misfit(&value, kind)),
        _ if is_asked && kind.is_string() => {
            Ok(Datum::Text(Written(&value, Style::Python).text()?.into_owned().into()))
        }
        Datum::List(_) | Datum::Struct(_) | Datum::Map(_) => nested(value, kind, how),
        _ => scalar(&value, kind, how).ok_or_else(|| misfit(&value, kind)),
    }
}

fn is_number(json: &str) -> bool {
    json.strip_prefix('-').unwrap_or(json).starts_with(|letter: char| letter.is_ascii_digit())
}

fn has_room_for(bytes: &[u8], kind: &DataType) -> bool {
    match *kind {
        DataType::FixedSizeBinary(length) => bytes.len() == length as usize,
        _ => is_binary(kind),
    }
}

pub(super) fn is_binary(kind: &DataType) -> bool {
    matches!(kind, DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_))
}

fn nested<'a>(value: Datum<'a>, kind: &DataType, how: Fit) -> Result<Datum<'a>> {
    let entries = |entries: Vec<(Datum<'a>, Datum<'a>)>, (key_type, value_type)| {
        let entry = |(key, value): (Datum<'a>, _)| match key.is_null() {
            true => Err(Error::invalid("a map cannot have null as a key")),
            false => Ok((fit(key, key_type, how)?, fit(value, value_type, how)?)),
        };
        entries.into_iter().map(entry).collect::<Result<_>>().map(Datum::Map)
    };
    match (value, kind) {
        (Datum::List(items), DataType::FixedSizeList(_, length)) if items.len() != *length as usize => {
            Err(misfit(&Datum::List(items), kind))
        }
        (Datum::List(items), _) if let Some(item) = item_type(kind) => {
            items.into_iter().map(|it| fit(it, item, how)).collect::<Result<_>>().map(Datum::List)
        }
        (Datum::Struct(fields), DataType::Struct(columns)) => by_name(fields, columns, how).map(Datum::Struct),
        (Datum::Struct(fields), _) if let Some(types) = entry_types(kind) => {
            entries(fields.into_iter().map(|(name, value)| (Datum::Text(name), value)).collect(), types)
        }
        (Datum::Map(given), _) if let Some(types) = entry_types(kind) => entries(given, types),
        // Serde writes a `Vec<u8>` so.
        (Datum::List(items), _) if is_binary(kind) && items.iter().all(|item| matches!(item, Datum::Json(_))) => {
            let byte = |item: &Datum<'_>| if let Datum::Json(json) = item { json.parse::<u8>().ok() } else { None };
            let bytes: Option<Vec<_>> = items.iter().map(byte).collect();
            convert(Datum::Bytes(bytes.ok_or_else(|| misfit(&Datum::List(items), kind))?.into()), kind, how)
        }
        (value, _) => Err(misfit(&value, kind)),
    }
}

type Named<'a> = Vec<(Cow<'a, str>, Datum<'a>)>;

/// A value for each of `columns`, which is null if `fields` lack it.
fn by_name<'a>(fields: Named<'a>, columns: &Fields, how: Fit) -> Result<Named<'a>> {
    let mut fitted: Named<'a> = columns.iter().map(|_| Default::default()).collect();
    for (place, (name, value)) in fields.into_iter().enumerate() {
        let is_at = |at: &usize| columns.get(*at).is_some_and(|column| *column.name() == name);
        let at = match [place].into_iter().chain(0..columns.len()).find(is_at) {
            Some(at) => at,
            None if how == Fit::AsChosen => continue,
            None => return Err(no_column(&name, columns)),
        };
        let value = fit(value, columns[at].data_type(), how).map_err(|error| in_column(error, &name))?;
        fitted[at] = (name, value);
    }
    for ((name, _), column) in fitted.iter_mut().zip(columns).filter(|((name, _), _)| name.is_empty()) {
        *name = column.name().clone().into();
    }
    Ok(fitted)
}

pub(super) fn no_column(name: &str, columns: &Fields) -> Error {
    let names = abridge(&format!("{:?}", Vec::from_iter(columns.iter().map(|column| column.name()))), 500);
    Error::invalid(format!("a record has the field {name:?}, but the columns are {names}"))
}

fn scalar(value: &Datum<'_>, kind: &DataType, how: Fit) -> Option<Datum<'static>> {
    let is_asked = how != Fit::Exactly;
    match (value, kind) {
        (Datum::Bool(flag), DataType::Boolean) => Some(Datum::Bool(*flag)),
        (Datum::Date(days), DataType::Date32 | DataType::Date64) => {
            i32::try_from(*days).ok().map(|_| Datum::Date(*days))
        }
        (Datum::Date(days), DataType::Timestamp(..)) if is_asked => {
            let units = days.checked_mul(logical::DAY_SECONDS)?;
            scalar(&Datum::Timestamp { units, unit: TimeUnit::Second, offset: None }, kind, how)
        }
        (&Datum::Time(units, unit), &(DataType::Time32(to) | DataType::Time64(to))) => {
            Some(Datum::Time(rescale(units.into(), unit, to)?, to))
        }
        (&Datum::Duration(units, unit), &DataType::Duration(to)) => {
            Some(Datum::Duration(rescale(units.into(), unit, to)?, to))
        }
        // A time with no zone is taken to be in UTC, but one that has a zone does not lose it.
        (&Datum::Timestamp { units, unit, offset }, DataType::Timestamp(to, zone)) => {
            let units = rescale(units.into(), unit, *to).filter(|_| zone.is_some() || offset.is_none())?;
            Some(Datum::Timestamp { units, unit: *to, offset: zone.as_ref().map(|_| 0) })
        }
        (Datum::Text(text), DataType::FixedSizeBinary(16)) => parse_uuid(text),
        (&Datum::Int(number), _) if kind.is_integer() => integer(number.into(), kind),
        (&Datum::Float(number), _) if kind.is_floating() => float(number.into(), kind, how),
        (&Datum::Double(number), _) if kind.is_floating() => float(number, kind, how),
        _ if kind.is_numeric() => number(value, kind, how),
        _ => None,
    }
}

/// By way of its digits.
fn number(value: &Datum<'_>, kind: &DataType, how: Fit) -> Option<Datum<'static>> {
    let digits = match value {
        Datum::Int(number) => number.to_string(),
        Datum::Unsigned(number) => number.to_string(),
        Datum::Float(number) => number.to_string(),
        Datum::Double(number) => number.to_string(),
        Datum::Decimal(text) => text.clone(),
        _ => return None,
    };
    if let Some((precision, scale)) = decimal_shape(kind) {
        return with_scale(&digits, precision, scale.try_into().ok()?).map(Datum::Decimal);
    }
    if kind.is_integer() {
        return integer(with_scale(&digits, 20, 0)?.parse().ok()?, kind);
    }
    let rounded = parse_double(&digits)?;
    // An integer may be an ID, whose last digits count as much as its first.
    let is_kept = || rounded.to_string() == digits || format!("{rounded:.0}") == digits;
    match is_integer(&digits) {
        true => is_kept().then(|| float(rounded, kind, Fit::Exactly))?,
        false => (how != Fit::Exactly).then(|| float(rounded, kind, how))?,
    }
}

fn integer(number: i128, kind: &DataType) -> Option<Datum<'static>> {
    let bits = 8 * kind.primitive_width()?;
    let range = if kind.is_signed_integer() { -(1 << (bits - 1))..1 << (bits - 1) } else { 0..1 << bits };
    range.contains(&number).then(|| i64::try_from(number).map_or(Datum::Unsigned(number as u64), Datum::Int))
}

fn float(number: f64, kind: &DataType, how: Fit) -> Option<Datum<'static>> {
    const HALF_MAX: f64 = 65_504.0;
    // A half has 11 bits, of which the last is worth at least this much.
    const HALF_STEP: f64 = 1.0 / (1 << 24) as f64;
    let (is_in_range, is_exact) = match kind {
        DataType::Float32 => ((number as f32).is_finite(), f64::from(number as f32) == number),
        DataType::Float16 => {
            (number.abs() <= HALF_MAX, number.to_bits().trailing_zeros() >= 42 && number % HALF_STEP == 0.0)
        }
        _ => (true, true),
    };
    (!number.is_finite() || (is_in_range && (is_exact || how != Fit::Exactly))).then_some(Datum::Double(number))
}

fn rescale(units: i128, from: TimeUnit, to: TimeUnit) -> Option<i64> {
    let (scaled, divisor) = (units * i128::from(logical::per_second(to)), i128::from(logical::per_second(from)));
    (scaled % divisor == 0).then(|| (scaled / divisor).try_into().ok())?
}

fn parse(text: &str, kind: &DataType) -> Result<Option<Datum<'static>>> {
    let word = text.trim();
    let read = match kind {
        DataType::FixedSizeBinary(16) if let Some(uuid) = parse_uuid(word) => Some(uuid),
        _ if is_binary(kind) => {
            let bytes = BASE64_STANDARD.decode(word).ok().filter(|bytes| has_room_for(bytes, kind));
            return Ok(bytes.map(|bytes| Datum::Bytes(bytes.into())));
        }
        _ if word.is_empty() => return Ok(Some(Datum::Null)),
        _ if kind.is_nested() => {
            let is_nested = word.starts_with(['[', '{']) && scan::check(word).is_ok();
            return is_nested.then(|| fit(Datum::Json(word), kind, Fit::AsAsked)?.into_owned()).transpose();
        }
        _ if kind.is_floating() => parse_double(word).map(Datum::Double),
        // pandas writes 1.0 in a column of integers that has nulls.
        _ if kind.is_numeric() => Some(word.parse().map_or_else(|_| Datum::Decimal(word.to_owned()), Datum::Int)),
        DataType::Boolean => word.to_ascii_lowercase().parse().ok().map(Datum::Bool),
        DataType::Timestamp(unit, _) => parse_timestamp(word, *unit),
        DataType::Date32 | DataType::Date64 => parse_date(word),
        DataType::Time32(_) | DataType::Time64(_) => parse_time(word),
        DataType::Duration(unit) => parse_duration(word, *unit),
        _ => None,
    };
    Ok(match read {
        Some(Datum::Bytes(_)) | None => read,
        Some(value) => scalar(&value, kind, Fit::AsAsked),
    })
}

pub(super) fn misfit(value: &Datum<'_>, kind: &DataType) -> Error {
    let form = match (value, kind) {
        (Datum::Double(number), _) if number.is_nan() => ". If it stands for no value, as in pandas, make it null",
        (Datum::Bytes(_), _) if !is_binary(kind) => ", since it is bytes",
        (Datum::Int(_) | Datum::Unsigned(_), _) if kind.is_floating() => ", which would round it",
        (Datum::Timestamp { offset: Some(_), .. }, DataType::Timestamp(_, None)) => ", which has no zone",
        (_, DataType::Timestamp(TimeUnit::Microsecond, Some(_))) => {
            ", which is written as 2026-01-05T10:30:00.123456Z and has no finer digits"
        }
        (_, DataType::Date32) => ", which is written as 2026-01-05",
        (Datum::Text(_), DataType::Binary) => ", which needs bytes or, in a format of text, Base64",
        _ => "",
    };
    let text = match value {
        Datum::Json(json) => (*json).into(),
        _ => Written(value, Style::Python).text().unwrap_or_default(),
    };
    Error::invalid(format!("{} does not fit the type {}{form}", quote(text.as_bytes()), type_name(kind)))
}

/// Digits that are too large for it are not infinity.
fn parse_double(text: &str) -> Option<f64> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() || !text.contains(|letter: char| letter.is_ascii_digit()))
}

fn parse_uuid(text: &str) -> Option<Datum<'static>> {
    let is_uuid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let number = u128::from_str_radix(&text.replace('-', ""), 16).ok().filter(|_| is_uuid)?;
    Some(Datum::Bytes(number.to_be_bytes().to_vec().into()))
}

fn parse_timestamp(text: &str, unit: TimeUnit) -> Option<Datum<'static>> {
    let unzoned = || text.replacen(' ', "T", 1).parse::<NaiveDateTime>().ok();
    let midnight = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN));
    if !has_whole_year(text) {
        return None;
    }
    // DuckDB and PostgreSQL leave out an offset's minutes.
    let zoned_by_hours = |_| DateTime::parse_from_str(&text.replacen(' ', "T", 1), "%FT%T%.f%#z");
    let zoned = text.parse::<DateTime<FixedOffset>>().or_else(zoned_by_hours).ok().map(|time| time.naive_utc());
    let time = zoned.or_else(unzoned).or_else(midnight)?.and_utc();
    let nanos = i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos());
    Some(Datum::Timestamp { units: rescale(nanos, TimeUnit::Nanosecond, unit)?, unit, offset: zoned.map(|_| 0) })
}

fn parse_date(text: &str) -> Option<Datum<'static>> {
    let date = text.parse::<NaiveDate>().ok().filter(|_| has_whole_year(text))?;
    Some(Datum::Date((date - NaiveDate::default()).num_days()))
}

fn parse_time(text: &str) -> Option<Datum<'static>> {
    let time = text.parse::<NaiveTime>().ok()?;
    let nanos = i64::from(time.num_seconds_from_midnight()) * 1_000_000_000 + i64::from(time.nanosecond());
    Some(Datum::Time(nanos, TimeUnit::Nanosecond))
}

/// ISO 8601's, in seconds: `PT1.5S`.
fn parse_duration(text: &str, unit: TimeUnit) -> Option<Datum<'static>> {
    let seconds = with_scale(text.strip_prefix("PT")?.strip_suffix('S')?, 19, logical::digits_of(unit) as u8)?;
    Some(Datum::Duration(seconds.replace('.', "").parse().ok()?, unit))
}

/// The library would take 05-01-26 for a day of the year 5.
fn has_whole_year(text: &str) -> bool {
    text.find('-').is_some_and(|at| at == 0 || at >= 4)
}

/// A number's sign, its digits without zeros in front, and how many of those follow its point. That may be negative.
pub(super) fn digits_of(text: &str) -> Option<(bool, String, i64)> {
    let (number, exponent) = text
        .split_once(['e', 'E'])
        .map_or(Some((text, 0)), |(number, exponent)| Some((number, exponent.parse::<i16>().ok()?)))?;
    let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    let scale = fraction.len() as i64 - i64::from(exponent);
    let is_valid = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_valid.then(|| (number.starts_with('-'), digits.trim_start_matches('0').to_owned(), scale))
}

/// The same number with exactly `scale` digits after its point. It is never rounded.
fn with_scale(text: &str, precision: u8, scale: u8) -> Option<String> {
    let (is_negative, digits, own_scale) = digits_of(text)?;
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Some(logical::decimal("0", scale.into()));
    }
    let length = usize::try_from(digits.len() as i64 + i64::from(scale) - own_scale).ok()?;
    let sign = if is_negative { "-" } else { "" };
    let fits = (significant.len()..=precision.into()).contains(&length);
    fits.then(|| logical::decimal(&format!("{sign}{significant:0<length$}"), scale.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::columns::utc_micros;

    #[test]
    fn a_decimal_is_exact_or_refused() {
        let parse = |text| with_scale(text, 5, 2);
        let exact = ["1.5", "-.25", "999.990", "1e2", "1500E-3", "0e99", "+7.", ".0"];
        let written = ["1.50", "-0.25", "999.99", "100.00", "1.50", "0.00", "7.00", "0.00"];
        assert_eq!(exact.map(parse), written.map(|text| Some(text.to_owned())));
        assert!(
            ["1.234", "1000", "1e-3", "1,5", "1.-5", ".", "-", "NaN", "1e9999"].iter().all(|it| parse(it).is_none())
        );
    }

    #[test]
    fn a_timestamp_is_an_instant_to_the_microsecond() {
        let read = |text: &'static str| fit(Datum::Text(text.into()), &utc_micros(), Fit::AsAsked).ok();
        let day = Datum::Timestamp { units: 86_400_000_000, unit: TimeUnit::Microsecond, offset: Some(0) };
        for text in [
            "1970-01-02T00:00:00Z",
            "1970-01-02 01:00:00.000 +01:00",
            "1970-01-02 02:00:00+02",
            "1970-01-02 00:00:00",
            "1970-01-02",
        ] {
            assert_eq!(read(text), Some(day.clone()), "{text}");
        }
        assert!(
            ["1970-01-02T00:00:00.0000001Z", "86400", "01/02/1970", "05-01-26"].iter().all(|it| read(it).is_none())
        );
    }

    #[test]
    fn no_number_changes_in_silence() {
        for (value, kind) in [
            (Datum::Int((1 << 53) + 1), DataType::Float64),
            (Datum::Json("9007199254740993"), DataType::Float64),
            (Datum::Int((1 << 24) + 1), DataType::Float32),
            (Datum::Double(1e300), DataType::Float32),
            (Datum::Double(1.5), DataType::Int64),
            (Datum::Int(128), DataType::Int8),
            (Datum::Int(-1), DataType::UInt64),
            (Datum::Double(f64::NAN), DataType::Utf8),
        ] {
            assert!(fit(value.clone(), &kind, Fit::AsAsked).is_err(), "{value:?}");
        }
        assert!(fit(Datum::Double(0.1), &DataType::Float32, Fit::Exactly).is_err());
        assert_eq!(fit(Datum::Int(1 << 60), &DataType::Float64, Fit::Exactly).unwrap(), Datum::Double(2_f64.powi(60)));
    }
}
