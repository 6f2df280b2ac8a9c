//! A table's metadata as engines write it, which the `iceberg` crate holds to the letter of the format.

use flate2::read::GzDecoder;
use iceberg::spec::TableMetadata;
use mayflow_protocol::{Error, Result};
use serde_json::{Map, Value};

const GZIP: &[u8] = b"\x1F\x8B";

fn unreadable(error: serde_json::Error) -> Error {
    Error::invalid(format!("its metadata has what Mayflow cannot read ({error})"))
}

/// An object, which may be compressed.
pub(super) fn parse(content: &[u8]) -> Result<Value> {
    let object: serde_json::Result<Map<_, _>> = if content.starts_with(GZIP) {
        serde_json::from_reader(GzDecoder::new(content))
    } else {
        serde_json::from_slice(content)
    };
    object.map(Value::Object).map_err(unreadable)
}

/// Also returns whether it has been read as version 3, because it has defaults. pyiceberg writes those in version 2.
pub(super) fn read(mut json: Value) -> Result<(TableMetadata, bool)> {
    let is_promoted = json["format-version"] == 2 && has_default(&json["schemas"]);
    if is_promoted {
        json["format-version"] = 3.into();
    }
    // Early writers of that version did not number rows.
    if json["format-version"] == 3 && json["next-row-id"].is_null() {
        json["next-row-id"] = 0.into();
    }
    Ok((serde_json::from_value(json).map_err(unreadable)?, is_promoted))
}

fn has_default(json: &Value) -> bool {
    match json {
        Value::Array(items) => items.iter().any(has_default),
        Value::Object(fields) => !json["initial-default"].is_null() || fields.values().any(has_default),
        _ => false,
    }
}
