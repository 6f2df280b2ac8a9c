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
mod helpers;
mod id;
mod level;
pub mod log;
pub mod message;
pub mod plan;
pub mod platform;
mod priority;
pub mod process;
pub mod process_tree;
mod queue;
pub mod settings;
pub mod shuffle;
pub mod spec;
pub mod status;
pub mod store;
pub mod summary;
pub mod tail;
pub mod task;
pub mod telemetry;
pub mod usage;

pub use error::{BoxError, Error, ErrorKind, Result};
pub(crate) use helpers::serde_as_text;
pub use helpers::{abridge, digest, is_default, lock};
pub use id::{AttemptId, JobId, TaskId, TaskKind, TrackerId, job_id};
pub use level::FeatureLevel;
pub use priority::Priority;
