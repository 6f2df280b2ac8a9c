//! Values as Python's own objects, and JSON as those that `json.loads` would give.

use arrow_array::RecordBatch;
use arrow_schema::TimeUnit;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeDelta, Timelike};
use mayflow_formats::{
    columns::{Datum, datum_in},
    types::{
        json::scan::{Fields, GaveUp, Items, Quoted, why_invalid},
        logical::per_second,
    },
};

use super::pickle::Pickle;
use crate::Result;

const DECIMAL: &[u8] = b"\xFFdecimal\nDecimal\n";
const UUID: &[u8] = b"\xFFuuid\nUUID\n";
const DATE: &[u8] = b"\xFFdatetime\ndate\n";
const TIME: &[u8] = b"\xFFdatetime\ntime\n";
const DATETIME: &[u8] = b"\xFFdatetime\ndatetime\n";
const TIMEDELTA: &[u8] = b"\xFFdatetime\ntimedelta\n";
const UTC: &[u8] = b"\xFFdatetime\ntimezone.utc\n";
const WITH_NANOSECONDS: &[u8] = b"\xFFmayflow._task.nanoseconds\nwith_nanoseconds\n";
const OUT_OF_RANGE: &str = "it has a date or a time that Python has no value for. Leave that column out with `columns`";
/// Python refuses to read a longer integer.
const MAX_DIGITS: usize = 4300;
const MAX_TIMEDELTA_DAYS: i64 = 999_999_999;

/// Writes a dict for each row.
pub(super) fn write_rows(batch: &RecordBatch, pickle: &mut Pickle) -> Result<()> {
    let columns = batch.schema_ref().fields();
    let names: Vec<_> = columns.iter().map(|column| pickle.keep_name(column.name().as_bytes())).collect();
    for row in 0..batch.num_rows() {
        pickle.begin();
        for ((column, array), name) in columns.iter().zip(batch.columns()).zip(&names) {
            pickle.recall(*name);
            write(&datum_in(column, array, row)?, pickle)?;
        }
        pickle.end_dict();
    }
    Ok(())
}

pub(super) fn write(datum: &Datum<'_>, pickle: &mut Pickle) -> Result<()> {
    match datum {
        Datum::Null => pickle.none(),
        Datum::Bool(flag) => pickle.bool(*flag),
        Datum::Int(number) => pickle.int((*number).into()),
        Datum::Unsigned(number) => pickle.int((*number).into()),
        Datum::Float(number) => pickle.float((*number).into()),
        Datum::Double(number) => pickle.float(*number),
        Datum::Text(text) => pickle.text(text.as_bytes()),
        Datum::Bytes(bytes) => pickle.bytes(bytes),
        Datum::Uuid(text) => call(UUID, pickle, |pickle| pickle.text(text.as_bytes())),
        Datum::Decimal(text) => call(DECIMAL, pickle, |pickle| pickle.text(text.as_bytes())),
        Datum::List(items) => {
            pickle.begin();
            items.iter().try_for_each(|item| write(item, pickle))?;
            pickle.end_list();
        }
        Datum::Struct(fields) => {
            pickle.begin();
            for (name, value) in fields {
                pickle.name(name.as_bytes());
                write(value, pickle)?;
            }
            pickle.end_dict();
        }
        Datum::Map(entries) => {
            pickle.begin();
            entries.iter().flat_map(|(key, value)| [key, value]).try_for_each(|item| write(item, pickle))?;
            pickle.end_dict();
        }
        Datum::Json(json) => write_json(json, pickle)?,
        _ => write_temporal(datum, pickle).ok_or(OUT_OF_RANGE)?,
    }
    Ok(())
}

fn write_temporal(datum: &Datum<'_>, pickle: &mut Pickle) -> Option<()> {
    match *datum {
        Datum::Date(days) => {
            let date = NaiveDate::default().checked_add_signed(TimeDelta::try_days(days)?).filter(is_in_range)?;
            call(DATE, pickle, |pickle| write_date(date, pickle));
        }
        Datum::Time(units, unit) => {
            let time = instant(units, unit).filter(|time| time.date() == NaiveDate::default())?;
            call_exactly(TIME, time.nanosecond(), pickle, |pickle| write_time(time, pickle));
        }
        Datum::Timestamp { units, unit, offset } => {
            let time = instant(units, unit).filter(is_in_range)?;
            call_exactly(DATETIME, time.nanosecond(), pickle, |pickle| {
                write_date(time, pickle);
                write_time(time, pickle);
                if offset.is_some() { pickle.global(UTC) } else { pickle.none() }
            });
        }
        Datum::Duration(units, unit) => {
            let (seconds, nanos) = seconds_and_nanos(units, unit);
            (seconds.abs() / 86_400 < MAX_TIMEDELTA_DAYS).then_some(())?;
            let parts = [0, seconds, i64::from(nanos / 1000)];
            call_exactly(TIMEDELTA, nanos, pickle, |pickle| parts.iter().for_each(|part| pickle.int((*part).into())));
        }
        _ => return None,
    }
    Some(())
}

fn call(class: &[u8], pickle: &mut Pickle, write_arguments: impl FnOnce(&mut Pickle)) {
    pickle.global(class);
    pickle.begin();
    write_arguments(pickle);
    pickle.end_call();
}

/// Python has nothing finer than a microsecond, so a value that is finer is of a subclass which has the rest.
fn call_exactly(class: &[u8], nanos: u32, pickle: &mut Pickle, write_arguments: impl FnOnce(&mut Pickle)) {
    match nanos % 1000 {
        0 => call(class, pickle, write_arguments),
        rest => call(WITH_NANOSECONDS, pickle, |pickle| {
            call(class, pickle, write_arguments);
            pickle.int(rest.into());
        }),
    }
}

fn seconds_and_nanos(units: i64, unit: TimeUnit) -> (i64, u32) {
    let nanos = units.rem_euclid(per_second(unit)) * (per_second(TimeUnit::Nanosecond) / per_second(unit));
    (units.div_euclid(per_second(unit)), nanos as u32)
}

fn instant(units: i64, unit: TimeUnit) -> Option<NaiveDateTime> {
    let (seconds, nanos) = seconds_and_nanos(units, unit);
    Some(DateTime::from_timestamp(seconds, nanos)?.naive_utc())
}

fn is_in_range(date: &impl Datelike) -> bool {
    (1..=9999).contains(&date.year())
}

fn write_date(date: impl Datelike, pickle: &mut Pickle) {
    pickle.int(date.year().into());
    pickle.int(date.month().into());
    pickle.int(date.day().into());
}

fn write_time(time: impl Timelike, pickle: &mut Pickle) {
    for part in [time.hour(), time.minute(), time.second(), time.nanosecond() / 1000] {
        pickle.int(part.into());
    }
}

/// Writes one value, which the scanner has passed. Unlike a column, it may have a lone surrogate or any integer.
#[inline]
pub(super) fn write_json(json: &str, pickle: &mut Pickle) -> Result<()> {
    match json.as_bytes() {
        [b'"', ..] => pickle.text(&Quoted::of(json).bytes()),
        [b'n', ..] => pickle.none(),
        [b't', ..] => pickle.bool(true),
        [b'f', ..] => pickle.bool(false),
        [b'{' | b'[', ..] => write_nested_json(json, pickle)?,
        _ => write_number(json, pickle)?,
    }
    Ok(())
}

fn write_nested_json(json: &str, pickle: &mut Pickle) -> Result<()> {
    let invalid = |GaveUp| why_invalid(json);
    pickle.begin();
    if let Ok(mut items) = Items::of(json) {
        while let Some(item) = items.next_item().map_err(invalid)? {
            write_json(item, pickle)?;
        }
        pickle.end_list();
        return Ok(());
    }
    let mut fields = Fields::of(json).map_err(invalid)?;
    while let Some((name, value)) = fields.next_field().map_err(invalid)? {
        pickle.name(&name.bytes());
        write_json(value, pickle)?;
    }
    pickle.end_dict();
    Ok(())
}

fn write_number(token: &str, pickle: &mut Pickle) -> Result<()> {
    let digits = token.strip_prefix('-').unwrap_or(token);
    match token.parse::<i64>() {
        Ok(number) => pickle.int(number.into()),
        Err(_) if !digits.bytes().all(|byte| byte.is_ascii_digit()) => pickle.float(token.parse()?),
        Err(_) if digits.len() <= MAX_DIGITS => pickle.digits(token),
        Err(_) => return Err(format!("it has an integer of more than {MAX_DIGITS} digits").into()),
    }
    Ok(())
}
