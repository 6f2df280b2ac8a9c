//! Describing jobs, submitting them and following them, and the embedded cluster.
//!
//! This crate is internal. Applications use the `mayflow` crate, which passes on all but [`access`].

pub mod access;
mod client;
#[cfg_attr(not(feature = "embedded"), path = "embedded/absent.rs")]
mod embedded;
mod job;
mod options;
mod pipeline;
mod registry;
mod test_job;

pub use client::{AttemptLog, JobClient, JobPlan, RunningJob, RunningPipeline};
pub use job::{Job, Program};
pub use options::ClientOptions;
pub use pipeline::Pipeline;
pub use registry::Registry;
pub use test_job::{TestJob, TestRun};
