//! What happens inside a task: formats, map, sort, combine, shuffle, merge and reduce.
//!
//! Below the typed [`api`], keys and values are bytes, and keys sort as bytes. From the bottom up, each module
//! uses only those before it: `sizes`, `types`, `codec`, `format_name`, `arena`, `io`, `subprocess`, `attempt`, `input`, `output`, `shuffle`,
//! `code`, `api`, `streaming`, `python`, `task`.
//!
//! This crate is internal and its API changes freely. Applications use the `mayflow` crate.

pub mod api;
mod arena;
pub mod attempt;
mod code;
mod codec;
mod format_name;
pub mod input;
mod io;
pub mod output;
pub mod python;
mod shuffle;
pub mod sizes;
pub mod streaming;
mod subprocess;
pub mod task;
pub mod types;

/// The result of a job's own code. Any error converts into it with `?`.
pub type Result<T, E = mayflow_protocol::BoxError> = std::result::Result<T, E>;
