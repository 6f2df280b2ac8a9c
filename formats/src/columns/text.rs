//! Values as text and as JSON.

use std::borrow::Cow;

use arrow_schema::TimeUnit;
use base64::{Engine, prelude::BASE64_STANDARD};
use mayflow_protocol::{Error, Result};
use serde::{Serialize, Serializer, ser::Error as _};
use serde_json::value::RawValue;

use super::datum::Datum;
use crate::types::{json, logical};

/// The forms of the values that JSON has no type for. A decimal is text in each, since most readers would round a number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// What a mapper gets of Parquet and Avro. Nanoseconds stay a number, and NaN is text.
    Input,
    /// That of a column that was given a type: `2026-01-05T10:30:00.000000Z`.
    Typed,
    /// That of Python's `isoformat`: `2026-01-05T10:30:00+00:00`.
    Python,
}

/// A value that can be written. Only in the style of input can that be NaN or an infinity.
#[derive(Clone, Copy)]
pub struct Written<'a, 'b>(pub &'a Datum<'b>, pub Style);

impl<'a> Written<'a, '_> {
    /// A list, a struct or a map is JSON, and null is nothing.
    pub fn text(self) -> Result<Cow<'a, str>> {
        Ok(match self.0 {
            Datum::Null => "".into(),
            Datum::Text(text) => text.as_ref().into(),
            Datum::Uuid(text) => text.as_str().into(),
            Datum::Int(number) => number.to_string().into(),
            Datum::Float(number) if !number.is_finite() => self.non_finite((*number).into()).into(),
            Datum::Double(number) if !number.is_finite() => self.non_finite(*number).into(),
            _ if let Some(text) = self.logical() => text.into(),
            _ if self.1 == Style::Python => {
                let mut text = Vec::new();
                json::write(&Lenient(self.0), &mut text).map_err(not_json)?;
                String::from_utf8_lossy(&text).into_owned().into()
            }
            _ => serde_json::to_string(&self).map_err(not_json)?.into(),
        })
    }

    /// Appends it as JSON.
    pub fn write_json(self, out: &mut Vec<u8>) -> Result<()> {
        serde_json::to_writer(out, &self).map_err(not_json)
    }

    fn non_finite(self, number: f64) -> String {
        let word = number.to_string();
        if self.1 == Style::Python { word.replace("inf", "Infinity") } else { word }
    }

    /// The text of a value that is a string in JSON, and is not text.
    fn logical(self) -> Option<String> {
        let Self(datum, style) = self;
        let clock = |units, unit| match style {
            Style::Python => shortened(logical::time(units, unit)),
            _ => logical::time(units, unit),
        };
        Some(match *datum {
            Datum::Time(_, TimeUnit::Nanosecond) | Datum::Timestamp { unit: TimeUnit::Nanosecond, .. }
                if style == Style::Input =>
            {
                return None;
            }
            Datum::Bytes(ref bytes) => BASE64_STANDARD.encode(bytes),
            Datum::Decimal(ref text) => text.clone(),
            Datum::Date(days) => logical::date(days),
            Datum::Time(units, unit) => clock(units, unit),
            Datum::Duration(units, unit) => {
                format!("PT{}S", logical::decimal(&units.to_string(), logical::digits_of(unit) as usize))
            }
            Datum::Timestamp { units, unit, offset } => {
                let east = offset.filter(|_| style == Style::Python).unwrap_or(0);
                let local = units.saturating_add(i64::from(east) * logical::per_second(unit));
                let (days, time) = logical::days_and_time(local, unit);
                let (date, time) = (logical::date(days), clock(time, unit));
                match (style, offset) {
                    (Style::Input, _) => format!("{date} {time} +00:00"),
                    (_, None) => format!("{date}T{time}"),
                    (Style::Typed, Some(_)) => format!("{date}T{time}Z"),
                    (Style::Python, Some(_)) => format!("{date}T{time}{}", zone(east)),
                }
            }
            _ => return None,
        })
    }
}

/// A time has no fraction, or six digits of one, unless it needs nine.
fn shortened(time: String) -> String {
    let (whole, fraction) = time.split_once('.').unwrap_or((&time, ""));
    match fraction.trim_end_matches('0') {
        "" => whole.to_owned(),
        digits => format!("{whole}.{digits:0<width$}", width = if digits.len() > 6 { 9 } else { 6 }),
    }
}

fn zone(seconds_east: i32) -> String {
    let time = logical::time(seconds_east.abs().into(), TimeUnit::Second);
    format!("{}{}", if seconds_east < 0 { '-' } else { '+' }, time.strip_suffix(":00").unwrap_or(&time))
}

impl Serialize for Written<'_, '_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let style = self.1;
        let non_finite = match *self.0 {
            Datum::Float(number) => Some(f64::from(number)),
            Datum::Double(number) => Some(number),
            _ => None,
        };
        match non_finite.filter(|number| !number.is_finite()) {
            Some(number) if style == Style::Input => out.collect_str(&number),
            Some(number) => Err(S::Error::custom(format_args!("JSON has no {number}"))),
            None => serialize(self.0, style, |inner| Written(inner, style), out),
        }
    }
}

/// A value in Python's style that may hold NaN, for [`json::write`].
struct Lenient<'a, 'b>(&'a Datum<'b>);

impl Serialize for Lenient<'_, '_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        serialize(self.0, Style::Python, Lenient, out)
    }
}

/// That of an input has its names in order, so that equal values are equal as a Streaming job's keys.
fn object<S: Serializer>(
    mut entries: Vec<(impl Ord + Serialize, impl Serialize)>,
    style: Style,
    out: S,
) -> Result<S::Ok, S::Error> {
    if style == Style::Input {
        entries.sort_by(|one, other| one.0.cmp(&other.0));
    }
    out.collect_map(entries)
}

fn serialize<'a, 'b, S: Serializer, T: Serialize>(
    datum: &'a Datum<'b>,
    style: Style,
    wrap: impl Fn(&'a Datum<'b>) -> T,
    out: S,
) -> Result<S::Ok, S::Error> {
    match datum {
        Datum::Text(text) => out.serialize_str(text),
        Datum::Uuid(text) => out.serialize_str(text),
        Datum::Int(number) => out.serialize_i64(*number),
        Datum::Bool(flag) => out.serialize_bool(*flag),
        Datum::Unsigned(number) => out.serialize_u64(*number),
        Datum::Float(number) if style == Style::Python => out.serialize_f64((*number).into()),
        // By way of its shortest text, so that 0.1 stays 0.1.
        Datum::Float(number) => out.serialize_f64(number.to_string().parse().unwrap_or((*number).into())),
        Datum::Double(number) => out.serialize_f64(*number),
        Datum::List(items) => out.collect_seq(items.iter().map(wrap)),
        Datum::Struct(fields) => object(fields.iter().map(|(name, it)| (name, wrap(it))).collect(), style, out),
        Datum::Map(entries) => {
            let named = entries.iter().map(|(key, value)| Ok((Written(key, style).text()?, wrap(value))));
            object(named.collect::<Result<_>>().map_err(S::Error::custom)?, style, out)
        }
        Datum::Json(json) => match serde_json::from_str::<&RawValue>(json) {
            Ok(raw) => raw.serialize(out),
            Err(_) => Err(S::Error::custom(format_args!("JSON has no NaN or Infinity, as in {json:.100}"))),
        },
        _ if let Some(text) = Written(datum, style).logical() => out.serialize_str(&text),
        Datum::Time(units, _) | Datum::Timestamp { units, .. } => out.serialize_i64(*units),
        _ => out.serialize_none(),
    }
}

/// `fault` says which value JSON lacks.
fn not_json(fault: serde_json::Error) -> Error {
    Error::invalid(format!("{fault}. Write null in its place, or write Parquet, which has such numbers"))
}
