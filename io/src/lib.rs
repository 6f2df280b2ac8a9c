//! All that Mayflow's processes touch: files, the store, the bus, AWS, catalogs, clocks, child processes and telemetry.
//!
//! This crate is internal and its API changes freely. Applications use the `mayflow` crate.

pub mod aws;
pub mod blocking;
pub mod bus;
pub mod catalog;
mod clock;
pub mod fs;
mod meter;
pub mod process;
pub mod process_tree;
pub mod pythons;
pub mod shared_files;
pub mod store;
pub mod telemetry;
pub mod webhook;

pub use clock::Clock;
pub use meter::Meter;
