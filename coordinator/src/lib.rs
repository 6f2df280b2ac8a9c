//! Mayflow's JobTracker: a pure state machine, and the driver that feeds it.
//!
//! This crate is internal and its API changes freely. Applications use the `mayflow` crate.

mod close;
mod commit;
mod config;
mod daemon;
mod driver;
mod effects;
mod election;
mod expire;
mod function;
mod job_log;
mod retire;
mod retry;
mod scheduler;
mod tidy;
mod tracker;

pub use config::{Autoscaling, Config};
pub use driver::TermEnd;
pub use tracker::{Functions, JobTracker};
