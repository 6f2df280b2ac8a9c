//! Mayflow's shared vocabulary: IDs, settings, the job spec, messages, the store and the bus.
//!
//! This crate is internal and its API changes freely. Applications use the `mayflow` crate.

pub mod aws;
pub mod bus;
pub mod child;
pub mod clock;
pub mod cluster;
pub mod cost;
pub mod counters;
pub mod envelope;
mod error;
pub mod fs;
mod id;
pub mod log;
pub mod message;
pub mod plan;
pub mod platform;
pub mod settings;
pub mod shuffle;
pub mod spec;
pub mod status;
pub mod store;
pub mod tail;
pub mod task;
pub mod telemetry;

pub use error::{BoxError, Error, ErrorKind, Result};
pub use id::{AttemptId, JobId, TaskId, TaskKind, TrackerId};

/// Implements `Serialize` and `Deserialize` through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}
pub(crate) use serde_as_text;

/// A short name for `text` that is safe in a key or a subject, whatever `text` holds.
pub fn digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}

/// Cuts `text` to about `max_bytes`, keeping both ends: causes come first and last.
pub fn abridge(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(max_bytes / 2);
    let tail = text.ceil_char_boundary(text.len() - max_bytes / 2);
    format!("{} [...] {}", &text[..head], &text[tail..])
}

/// Locks `mutex`. Nothing that Mayflow guards can be left half-changed by a panic.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Whether a field can be left out of a record.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
