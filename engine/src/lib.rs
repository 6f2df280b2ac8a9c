//! What happens inside a task: formats, map, sort, combine, shuffle, merge and reduce.
//!
//! Below the typed [`api`], keys and values are bytes, and keys sort as bytes.
//!
//! This crate is internal and its API changes freely. Applications use the `mayflow` crate.

pub mod api;
pub mod input;
mod io;
pub mod output;
mod shuffle;
pub mod task;

/// The result of a job's own code. Any error converts into it with `?`.
pub type Result<T, E = mayflow_protocol::BoxError> = std::result::Result<T, E>;

/// Locks `mutex`. Nothing that this crate guards can be left half-changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
