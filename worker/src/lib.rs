//! Mayflow's TaskTracker: heartbeats, slots, and the processes that run tasks.
//!
//! This crate is internal and its API changes freely. Applications use the `mayflow` crate.

mod child;
mod child_runner;
mod log_tail;
mod programs;
mod runner;
mod scratch;
mod tracker;

pub use child_runner::{ChildOptions, ChildRunner};
pub use runner::{Attempt, TaskRunner};
pub use scratch::Scratch;
pub use tracker::{Config, TaskTracker};

/// Locks `mutex`. Nothing that this crate guards can be left half-changed by a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
