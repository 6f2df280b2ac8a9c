//! The values that a table's log holds: those of partitions, of statistics and of defaults.
//!
//! Each has one text, whichever engine wrote it and however, so that equal partitions are found equal.

use arrow_schema::{DataType, TimeUnit};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// One that is not null. Its column's type says what it stands for.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
#[allow(missing_docs)]
pub enum Value {
    Bool(bool),
    /// Also a date's days, a time's units, or a decimal's digits.
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => NANOS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

impl Value {
    /// An instant is in UTC, and bytes are Base64. None for a time that no calendar has.
    pub fn text(&self, kind: &DataType) -> Option<String> {
        let moment = |units: i128, unit| {
            let nanos = units * nanos_in(unit);
            let seconds = nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
            Some(DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32)?.naive_utc())
        };
        Some(match (self, kind) {
            (Self::Int(days), DataType::Date32) => moment(days * 86_400, TimeUnit::Second)?.date().to_string(),
            (Self::Int(units), DataType::Time64(unit)) => moment(*units, *unit)?.time().to_string(),
            (Self::Int(units), DataType::Timestamp(unit, _)) => moment(*units, *unit)?.to_string(),
            (Self::Int(digits), &DataType::Decimal128(_, scale @ 1..)) => {
                let padded = format!("{:0width$}", digits.unsigned_abs(), width = scale as usize + 1);
                let (whole, fraction) = padded.split_at(padded.len() - scale as usize);
                format!("{}{whole}.{fraction}", if *digits < 0 { "-" } else { "" })
            }
            (Self::Int(number), _) => number.to_string(),
            (Self::Float(number), DataType::Float32) => format!("{:?}", *number as f32).replace("inf", "Infinity"),
            (Self::Float(number), _) => format!("{number:?}").replace("inf", "Infinity"),
            (Self::Bool(flag), _) => flag.to_string(),
            (Self::Text(text), _) => text.clone(),
            (Self::Bytes(bytes), _) => BASE64_STANDARD.encode(bytes),
        })
    }

    /// The reverse, which takes ISO 8601 too. None unless the type holds exactly that value.
    pub fn parse(text: &str, kind: &DataType) -> Option<Self> {
        let units = |since: TimeDelta, unit| {
            let nanos = i128::from(since.num_seconds()) * NANOS_PER_SECOND + i128::from(since.subsec_nanos());
            (nanos % nanos_in(unit) == 0).then(|| Self::Int(nanos / nanos_in(unit)))
        };
        let epoch = DateTime::UNIX_EPOCH.naive_utc();
        match kind {
            DataType::Boolean => text.parse().ok().map(Self::Bool),
            DataType::Int8 => text.parse::<i8>().ok().map(|number| Self::Int(number.into())),
            DataType::Int16 => text.parse::<i16>().ok().map(|number| Self::Int(number.into())),
            DataType::Int32 => text.parse::<i32>().ok().map(|number| Self::Int(number.into())),
            DataType::Int64 => text.parse::<i64>().ok().map(|number| Self::Int(number.into())),
            DataType::Float32 => text.parse::<f32>().ok().map(|number| Self::Float(number.into())),
            DataType::Float64 => text.parse().ok().map(Self::Float),
            DataType::Utf8 => Some(Self::Text(text.to_owned())),
            DataType::Binary | DataType::FixedSizeBinary(_) => BASE64_STANDARD.decode(text).ok().map(Self::Bytes),
            DataType::Date32 => Some(Self::Int((text.parse::<NaiveDate>().ok()? - epoch.date()).num_days().into())),
            DataType::Time64(unit) => units(text.parse::<NaiveTime>().ok()? - NaiveTime::MIN, *unit),
            DataType::Timestamp(unit, zone) => {
                let text = text.replacen(' ', "T", 1);
                let zoned = DateTime::parse_from_rfc3339(&text).ok().filter(|_| zone.is_some());
                units(zoned.map(|it| it.naive_utc()).or_else(|| text.parse::<NaiveDateTime>().ok())? - epoch, *unit)
            }
            &DataType::Decimal128(precision, scale) => {
                let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
                let (fraction, scale) = (fraction.trim_end_matches('0'), usize::try_from(scale).ok()?);
                let digits: i128 = format!("{whole}{fraction:0<scale$}").parse().ok()?;
                (fraction.len() <= scale && digits.unsigned_abs() < 10_u128.pow(precision.into()))
                    .then_some(Self::Int(digits))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_read_back_and_nothing_is_rounded() {
        let instant = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        for (kind, value, text) in [
            (&DataType::Decimal128(5, 2), -5, "-0.05"),
            (&DataType::Date32, -1, "1969-12-31"),
            (&instant, -1, "1969-12-31 23:59:59.999999"),
            (&DataType::Time64(TimeUnit::Microsecond), 61_000_000, "00:01:01"),
        ] {
            assert_eq!(Value::Int(value).text(kind).unwrap(), text);
            assert_eq!(Value::parse(text, kind), Some(Value::Int(value)));
        }
        assert_eq!(Value::parse("1970-01-01T01:00:00+01:00", &instant), Some(Value::Int(0)));
        for (kind, text) in [(&DataType::Decimal128(5, 2), "0.005"), (&DataType::Int8, "128"), (&instant, "1970-01-01")]
        {
            assert_eq!(Value::parse(text, kind), None, "{text}");
        }
    }
}
