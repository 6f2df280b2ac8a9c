//! One stage of a chain that the Python package compiled. Python runs the functions, and all else stays here.
//!
//! Its data is items, which are Python's objects, or [batches]. A task that has no function to run starts no Python.
//! `channel.rs` describes what the two say to each other.

mod batches;
mod channel;
mod code;
mod formats;
mod interpreter;
mod key_text;
mod lines;
mod map;
mod pace;
mod pickle;
mod reduce;
mod rows;
mod sink;
mod spelling;
mod stage;
mod values;

pub(crate) use stage::PythonStage;
