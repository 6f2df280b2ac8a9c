//! Mayflow's JobTracker: it wins the election, feeds the scheduler, and does the I/O that the scheduler asks for.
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
mod notify;
mod retire;
mod retry;
mod tidy;
mod tracker;
mod wake;

pub use config::Config;
pub use driver::TermEnd;
pub use tracker::{Functions, JobTracker};
pub use wake::{NatsService, OnDemand, Wake};
