//! Mayflow's shared vocabulary: IDs, settings, the job spec, log records and messages. It does no I/O.
//!
//! This crate is internal and its API changes freely. Applications use the `mayflow` crate.

pub mod child;
pub mod cluster;
pub mod cost;
pub mod counters;
pub mod envelope;
mod error;
pub mod file;
pub mod findings;
mod helpers;
mod id;
pub mod live;
mod location;
pub mod log;
pub mod message;
mod mode;
pub mod output;
pub mod plan;
pub mod platform;
mod priority;
pub mod python;
mod queue;
mod remedy;
pub mod settings;
pub mod shuffle;
pub mod spec;
pub mod stage;
pub mod status;
pub mod summary;
pub mod table;
pub mod tail;
pub mod task;
pub mod time;
pub mod trace;
pub mod usage;

pub use envelope::Protocol;
pub use error::{BoxError, Error, ErrorKind, Result};
pub(crate) use helpers::serde_as_text;
pub use helpers::{abridge, digest, is_default, lock, quote};
pub use id::{AttemptId, JobId, TaskId, TaskKind, TaskSet, TrackerId, job_id, minute_of, number_of};
pub use location::Location;
pub use mode::{OutputMode, keeps_files};
pub use priority::Priority;
pub use queue::Queue;
pub use remedy::Remedy;
