//! The JSON of the values of Parquet and Avro that JSON has no type for.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::types::logical::{Precision, date_and_time};

pub(super) fn double(number: f64) -> Value {
    if number.is_finite() { number.into() } else { number.to_string().into() }
}

/// By way of its shortest text, so that 0.1 stays 0.1.
pub(super) fn float(number: f32) -> Value {
    double(number.to_string().parse().unwrap_or(f64::from(number)))
}

pub(super) fn binary(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

pub(super) fn timestamp(units: i64, precision: Precision) -> Value {
    let (date, time) = date_and_time(units, precision);
    format!("{date} {time} +00:00").into()
}
