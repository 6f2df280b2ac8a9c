//! One value of a row.

use std::borrow::Cow;

use arrow_schema::TimeUnit;
use mayflow_protocol::{Error, Result, quote};

use crate::types::json::scan::{Fields, GaveUp, Items, Quoted, why_invalid};

/// One value, of any of Arrow's types.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "most variants say what they are")]
pub enum Datum<'a> {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Unsigned(u64),
    Float(f32),
    Double(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// The text of one of Iceberg's. Only Python tells it from other text.
    Uuid(String),
    /// As text, such as `-0.05`. An integer that has more than 64 bits is one too.
    Decimal(String),
    /// Days since 1970.
    Date(i64),
    /// Since midnight.
    Time(i64, TimeUnit),
    /// Since 1970. If it has a zone, that is in UTC, and the zone is this many seconds to the east.
    Timestamp {
        units: i64,
        unit: TimeUnit,
        offset: Option<i32>,
    },
    Duration(i64, TimeUnit),
    List(Vec<Datum<'a>>),
    Struct(Vec<(Cow<'a, str>, Datum<'a>)>),
    Map(Vec<(Datum<'a>, Datum<'a>)>),
    /// Valid JSON that has not been read yet. Its column's type decides what it is, and a decimal loses no digit.
    Json(&'a str),
}

impl<'a> Datum<'a> {
    /// Whether it stands for no value.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::Json("null"))
    }

    /// The value of `json`, which must be valid. What an array or an object holds is left unread.
    #[inline]
    pub fn of_json(json: &'a str) -> Result<Self> {
        Ok(match json.as_bytes().first() {
            Some(b'"') => Self::Text(Self::text_of(Quoted::of(json))?),
            Some(b'n') => Self::Null,
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'[' | b'{') => Self::of_nested_json(json)?,
            _ => match json.parse() {
                Ok(number) => Self::Int(number),
                Err(_) if is_integer(json) => Self::Decimal(json.to_owned()),
                Err(_) => Self::Double(json.parse().map_err(|_| why_invalid(json))?),
            },
        })
    }

    fn of_nested_json(json: &'a str) -> Result<Self> {
        let invalid = |GaveUp| why_invalid(json);
        if json.starts_with('[') {
            let mut items = Items::of(json).map_err(invalid)?;
            let items = std::iter::from_fn(|| items.next_item().transpose());
            return items.map(|item| item.map(Self::Json).map_err(invalid)).collect::<Result<_>>().map(Self::List);
        }
        let mut fields = Fields::of(json).map_err(invalid)?;
        let mut read = Vec::new();
        while let Some((name, value)) = fields.next_field().map_err(invalid)? {
            read.push((Self::text_of(name)?, Self::Json(value)));
        }
        Ok(Self::Struct(read))
    }

    /// Reads all the JSON in it.
    #[inline]
    pub fn read_json(&mut self) -> Result<()> {
        if let Self::Json(json) = *self {
            *self = Self::of_json(json)?;
        }
        match self {
            Self::List(items) => items.iter_mut().try_for_each(Self::read_json),
            Self::Struct(fields) => fields.iter_mut().try_for_each(|(_, value)| value.read_json()),
            _ => Ok(()),
        }
    }

    /// The same value, borrowing nothing.
    pub fn into_owned(self) -> Result<Datum<'static>> {
        Ok(match self {
            Self::Null => Datum::Null,
            Self::Bool(flag) => Datum::Bool(flag),
            Self::Int(number) => Datum::Int(number),
            Self::Unsigned(number) => Datum::Unsigned(number),
            Self::Float(number) => Datum::Float(number),
            Self::Double(number) => Datum::Double(number),
            Self::Text(text) => Datum::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Datum::Bytes(bytes.into_owned().into()),
            Self::Uuid(text) => Datum::Uuid(text),
            Self::Decimal(text) => Datum::Decimal(text),
            Self::Date(days) => Datum::Date(days),
            Self::Time(units, unit) => Datum::Time(units, unit),
            Self::Timestamp { units, unit, offset } => Datum::Timestamp { units, unit, offset },
            Self::Duration(units, unit) => Datum::Duration(units, unit),
            Self::List(items) => Datum::List(items.into_iter().map(Self::into_owned).collect::<Result<_>>()?),
            Self::Struct(fields) => {
                let owned = |(name, value): (Cow<'_, str>, Self)| Ok((name.into_owned().into(), value.into_owned()?));
                Datum::Struct(fields.into_iter().map(owned).collect::<Result<_>>()?)
            }
            Self::Map(entries) => {
                let owned = |(key, value): (Self, Self)| Ok((key.into_owned()?, value.into_owned()?));
                Datum::Map(entries.into_iter().map(owned).collect::<Result<_>>()?)
            }
            Self::Json(json) => Self::of_json(json)?.into_owned()?,
        })
    }

    /// The text of a string of JSON.
    #[inline]
    pub fn text_of(string: Quoted<'a>) -> Result<Cow<'a, str>> {
        string.text().ok_or_else(|| {
            let shown = quote(string.inside.as_bytes());
            Error::invalid(format!(
                "{shown} has half of a surrogate pair, which no column can hold. Mend the text first"
            ))
        })
    }

    /// Text, or null.
    pub fn of_text(text: Option<&'a str>) -> Self {
        text.map_or(Self::Null, |text| Self::Text(text.into()))
    }
}

pub(super) fn is_integer(number: &str) -> bool {
    let digits = number.strip_prefix('-').unwrap_or(number);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}
