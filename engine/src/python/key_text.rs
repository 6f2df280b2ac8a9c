//! A key that `keys.py` has encoded, as Python's `repr` shows it. Numbers that are equal have one code, and one text.

use std::fmt::Write;

use chrono::{DateTime, Datelike, NaiveDate, Timelike};

const END: u8 = 0;
const NONE: u8 = 1;
const NUMBER: u8 = 2;
const NAN: u8 = 3;
const STR: u8 = 4;
const BYTES: u8 = 5;
const DATE: u8 = 6;
const NAIVE_TIME: u8 = 7;
const AWARE_TIME: u8 = 8;
const TUPLE: u8 = 9;
const DURATION: u8 = 10;
const UUID: u8 = 11;
const MEMBER: u8 = 12;
const RECORD: u8 = 13;
const SET: u8 = 14;

const POSITIVE: u8 = 1;
const EXACT: u8 = 1;
const DAY_MICROS: i128 = 86_400_000_000;
/// Python's ordinal of 1970-01-01.
const EPOCH_DAY: i128 = 719_163;
/// No more is shown of a key, so no more need be looked at.
const MAX_DEPTH: usize = 50;
const MAX_INTEGER_BYTES: usize = 256;

pub(super) fn key_text(mut code: &[u8]) -> String {
    next_key(&mut code, 0).unwrap_or_else(|| "...".to_owned())
}

fn next_key(code: &mut &[u8], depth: usize) -> Option<String> {
    let tag = *code.split_off_first().filter(|_| depth < MAX_DEPTH)?;
    Some(match tag {
        NONE => "None".to_owned(),
        NUMBER => number(code)?,
        NAN => "nan".to_owned(),
        STR => quoted(&String::from_utf8_lossy(&string(code)?), char::is_control),
        BYTES => format!("b{}", quoted(&String::from_iter(string(code)?.into_iter().map(char::from)), |it| it > '~')),
        DATE => {
            let day = NaiveDate::from_num_days_from_ce_opt(unsigned(code, 4)?.try_into().ok()?)?;
            format!("datetime.date({}, {}, {})", day.year(), day.month(), day.day())
        }
        NAIVE_TIME => format!("datetime.datetime({})", time(code)?),
        AWARE_TIME => format!("datetime.datetime({}, tzinfo=datetime.timezone.utc)", time(code)?),
        TUPLE => match &members(code, depth)?[..] {
            [only] => format!("({only},)"),
            members => format!("({})", members.join(", ")),
        },
        DURATION => format!("datetime.timedelta({})", duration(code)?),
        UUID => {
            let hex = format!("{:032x}", unsigned(code, 16)?);
            format!("UUID('{}-{}-{}-{}-{}')", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
        }
        MEMBER => format!("{}({})", class(code)?, next_key(code, depth + 1)?),
        RECORD => format!("{}({})", class(code)?, code.split_off_first().and(members(code, depth))?.join(", ")),
        SET => format!("frozenset({{{}}})", members(code, depth)?.join(", ")),
        _ => return None,
    })
}

fn members(code: &mut &[u8], depth: usize) -> Option<Vec<String>> {
    let mut members = Vec::new();
    while *code.first()? != END {
        members.push(next_key(code, depth + 1)?);
    }
    code.split_off_first().and(Some(members))
}

fn unsigned(code: &mut &[u8], length: usize) -> Option<u128> {
    Some(code.split_off(..length)?.iter().fold(0, |number, byte| number << 8 | u128::from(*byte)))
}

/// Two zeros end it, and one within it is followed by 255.
fn string(code: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        match *code.split_off_first()? {
            0 if *code.split_off_first()? == 0 => return Some(bytes),
            byte => bytes.push(byte),
        }
    }
}

/// Its name, without its module's.
fn class(code: &mut &[u8]) -> Option<String> {
    code.split_off_first()?;
    String::from_utf8_lossy(&string(code)?).rsplit('.').next().map(str::to_owned)
}

fn quoted(text: &str, is_unprintable: fn(char) -> bool) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut shown = String::from(quote);
    for letter in text.chars() {
        match letter {
            '\n' | '\r' | '\t' | '\\' => shown.extend(letter.escape_default()),
            _ if letter == quote => shown.extend(['\\', quote]),
            _ if letter < ' ' || is_unprintable(letter) => _ = write!(shown, "\\x{:02x}", u32::from(letter)),
            _ => shown.push(letter),
        }
    }
    shown + quote.encode_utf8(&mut [0; 1])
}

/// The nearest float comes first and then, unless that is exact, a continued fraction.
fn number(code: &mut &[u8]) -> Option<String> {
    let is_positive = *code.split_off_first()? == POSITIVE;
    let bits = unsigned(code, 8)? as u64;
    let nearest = f64::from_bits(if is_positive { bits } else { !bits });
    let terms = if *code.split_off_first()? == EXACT { Vec::new() } else { terms(code, !is_positive)? };
    Some(match &terms[..] {
        [whole] if whole.len() <= MAX_INTEGER_BYTES => {
            format!("{}{}", if is_positive { "" } else { "-" }, decimal(whole))
        }
        _ if nearest.fract() == 0.0 && nearest.abs() < u128::MAX as f64 => format!("{nearest:.0}"),
        _ => format!("{nearest:?}"),
    })
}

/// Each term is its length and its bytes. Every second one is inverted, and all once more in a negative number.
fn terms(code: &mut &[u8], is_negative: bool) -> Option<Vec<Vec<u8>>> {
    let mut terms = Vec::new();
    loop {
        let mask = if is_negative == (terms.len() % 2 == 1) { 0 } else { u8::MAX };
        if code.first()? ^ mask == u8::MAX {
            return code.split_off_first().and(Some(terms));
        }
        let length = unsigned(code, 4)? as u32 ^ u32::from_be_bytes([mask; 4]);
        terms.push(code.split_off(..length as usize)?.iter().map(|byte| byte ^ mask).collect());
    }
}

fn decimal(big_endian: &[u8]) -> String {
    // The last digit comes first.
    let mut digits = Vec::new();
    for byte in big_endian {
        let mut carry = u32::from(*byte);
        for digit in &mut digits {
            carry += *digit * 256;
            (*digit, carry) = (carry % 10, carry / 10);
        }
        while carry > 0 {
            digits.push(carry % 10);
            carry /= 10;
        }
    }
    digits.iter().rev().filter_map(|digit| char::from_digit(*digit, 10)).collect()
}

fn time(code: &mut &[u8]) -> Option<String> {
    let micros = (unsigned(code, 9)? / 1000) as i128 - EPOCH_DAY * DAY_MICROS;
    let time = DateTime::from_timestamp_micros(micros.try_into().ok()?)?;
    let (year, micros) = (time.year().unsigned_abs(), time.timestamp_subsec_micros());
    let fields = [year, time.month(), time.day(), time.hour(), time.minute(), time.second(), micros];
    let shown = fields.iter().rposition(|field| *field != 0)?.max(4);
    Some(fields[..=shown].iter().map(u32::to_string).collect::<Vec<_>>().join(", "))
}

fn duration(code: &mut &[u8]) -> Option<String> {
    let micros = (unsigned(code, 16)? ^ (1 << 127)).cast_signed().div_euclid(1000);
    let (days, rest) = (micros.div_euclid(DAY_MICROS), micros.rem_euclid(DAY_MICROS));
    let fields = [("days", days), ("seconds", rest / 1_000_000), ("microseconds", rest % 1_000_000)];
    let shown: Vec<_> = fields.iter().filter(|(_, it)| *it != 0).map(|(name, it)| format!("{name}={it}")).collect();
    Some(if shown.is_empty() { "0".to_owned() } else { shown.join(", ") })
}
