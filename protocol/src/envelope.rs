//! The wrapper of every stored record and every message:
//! `{"version":1,"crc32":...,"body":...}`, where the checksum covers the body's exact bytes.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Error, Result};

/// The version of all formats that this release writes.
pub const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Envelope<'a> {
    version: u32,
    // Optional, so that a later version that drops them is still reported as later.
    crc32: Option<u32>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

/// Wraps `value`. The result is one line of JSON, with no line end.
pub fn encode(value: &impl Serialize) -> Result<Bytes> {
    let body = serde_json::to_string(value).map_err(|error| Error::invalid(format!("cannot encode: {error}")))?;
    let crc32 = crc32fast::hash(body.as_bytes());
    Ok(format!(r#"{{"version":{VERSION},"crc32":{crc32},"body":{body}}}"#).into())
}

/// Checks and unwraps what [`encode`] wrote.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = |error| Error::corrupt(format!("it is damaged ({error})"));
    let Envelope { version, crc32, body } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version > VERSION {
        return Err(Error::corrupt(format!(
            "it has format version {version}, and this Mayflow reads up to {VERSION}. Upgrade Mayflow here"
        )));
    }
    match body.map(RawValue::get) {
        Some(body) if crc32 == Some(crc32fast::hash(body.as_bytes())) => serde_json::from_str(body).map_err(damaged),
        _ => Err(Error::corrupt("it is damaged (wrong checksum)")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_is_fixed() {
        assert_eq!(encode(&[1, 2]).unwrap(), r#"{"version":1,"crc32":143347903,"body":[1,2]}"#);
    }

    #[test]
    fn damage_that_is_still_json_is_caught() {
        let error = decode::<Vec<u8>>(br#"{"version":1,"crc32":143347903,"body":[1,3]}"#).unwrap_err();
        assert!(error.to_string().contains("checksum"), "{error}");
    }

    #[test]
    fn a_later_version_asks_for_an_upgrade() {
        let error = decode::<u8>(br#"{"version":2,"other":true}"#).unwrap_err();
        assert!(error.to_string().contains("Upgrade"), "{error}");
    }
}
