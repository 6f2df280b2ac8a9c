//! The wrapper of every stored record and every message:
//! `{"version":1,"crc32":...,"body":...}`, where the checksum covers the body's exact bytes.
//!
//! Each [`Format`] has versions of its own. A writer uses the lowest that an older reader cannot misread, so a new
//! field that such a reader may ignore needs none.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Error, ErrorKind, Result};

/// Records that have the same readers, and so change together.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    name: &'static str,
    /// The highest version that this release reads.
    newest: u32,
}

/// Specs, plans, manifests and summaries. Users' programs read them, and those are never upgraded.
pub const STORE: Format = Format { name: "store", newest: 1 };
/// A job's log and its snapshots. Version 2 can give up a commit, and cut a reduce.
pub const LOG: Format = Format { name: "log", newest: 2 };
/// What travels on the bus. Version 2 can cut a reduce.
pub const MESSAGE: Format = Format { name: "message", newest: 2 };
/// What a worker and its child say to each other.
pub const CHANNEL: Format = Format { name: "channel", newest: 1 };

#[derive(Deserialize)]
struct Envelope<'a> {
    version: u32,
    // Optional, so that a later version that drops them is still reported as later.
    crc32: Option<u32>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

impl Format {
    /// Wraps `value` as version 1. The result is one line of JSON, with no line end.
    pub fn encode(self, value: &impl Serialize) -> Result<Bytes> {
        self.encode_as(1, value)
    }

    /// Wraps a `value` that readers older than `version` must not use.
    pub fn encode_as(self, version: u32, value: &impl Serialize) -> Result<Bytes> {
        debug_assert!(version <= self.newest);
        let body = serde_json::to_string(value).map_err(|error| Error::invalid(format!("cannot encode: {error}")))?;
        let crc32 = crc32fast::hash(body.as_bytes());
        Ok(format!(r#"{{"version":{version},"crc32":{crc32},"body":{body}}}"#).into())
    }

    /// Checks and unwraps a record.
    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T> {
        let damaged = |error| Error::corrupt(format!("it is damaged ({error})"));
        let Envelope { version, crc32, body } = serde_json::from_slice(bytes).map_err(damaged)?;
        let Self { name, newest } = self;
        if version > newest {
            return Err(Error::new(
                ErrorKind::Newer,
                format!(
                    "it has {name} format version {version}, and this Mayflow reads up to {newest}. Upgrade Mayflow here"
                ),
            ));
        }
        match body.map(RawValue::get) {
            Some(body) if crc32 == Some(crc32fast::hash(body.as_bytes())) => {
                serde_json::from_str(body).map_err(damaged)
            }
            _ => Err(Error::corrupt("it is damaged (wrong checksum)")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_is_fixed() {
        assert_eq!(STORE.encode(&[1, 2]).unwrap(), r#"{"version":1,"crc32":143347903,"body":[1,2]}"#);
    }

    #[test]
    fn damage_that_is_still_json_is_caught() {
        let error = STORE.decode::<Vec<u8>>(br#"{"version":1,"crc32":143347903,"body":[1,3]}"#).unwrap_err();
        assert!(error.to_string().contains("checksum"), "{error}");
    }

    #[test]
    fn each_format_has_its_own_versions() {
        let record = LOG.encode_as(2, &7).unwrap();
        assert_eq!(LOG.decode::<u8>(&record).unwrap(), 7);
        assert_eq!(CHANNEL.decode::<u8>(&record).unwrap_err().kind(), ErrorKind::Newer);
    }

    #[test]
    fn a_later_version_asks_for_an_upgrade() {
        let error = MESSAGE.decode::<u8>(br#"{"version":3,"other":true}"#).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Newer);
        assert!(error.to_string().contains("Upgrade"), "{error}");
    }
}
