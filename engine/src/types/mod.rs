//! Keys and values: how they are encoded for the shuffle, and how they are written as text.

pub(crate) mod java;
pub(crate) mod json;
mod key;
pub(crate) mod logical;
mod text;
mod value;

pub use key::{AsKey, Key, KeyField};
pub use text::{Json, Text};
pub use value::Value;
pub(crate) use value::ValueText;
