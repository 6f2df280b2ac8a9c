//! Hadoop's MapReduce with no cluster to keep.
//!
//! Implement [`MapReduce`], then run it with [`main`] as a program, or with a [`JobClient`] from an application.
//! The same job runs on the embedded cluster in this process, and on workers that share an S3 bucket.
//!
//! ```no_run
#![doc = include_str!("../examples/wordcount.rs")]
//! ```
//!
//! To unit-test a job, see [`testing`].

pub mod blocking;
mod client;
#[cfg(feature = "command")]
mod command;
#[cfg_attr(not(feature = "embedded"), path = "embedded/absent.rs")]
mod embedded;
#[cfg(feature = "command")]
#[doc(hidden)]
pub mod internal;
mod job;
mod options;
mod pipeline;
mod registry;
pub mod testing;

pub use client::{AttemptLog, JobClient, JobPlan, RunningJob, RunningPipeline};
#[cfg(feature = "command")]
pub use command::main;
pub use job::{Job, Program};
pub use mayflow_engine::{
    Result,
    api::{Combined, Combiner, Emitter, MapReduce, Partitioner, Values},
    attempt::Context,
    input::{ReadAs, Record},
    output::{Output, Target, WriteAs},
    streaming::Streaming,
    types::{AsKey, Json, Key, KeyField, Text, Value},
};
pub use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId, Priority,
    cost::Receipt,
    counters::Counters,
    spec::ProgramHash,
    status::{AttemptFailure, JobState, JobStatus, RunningAttempt, TaskCounts, WaitingFor},
};
pub use options::ClientOptions;
pub use pipeline::Pipeline;
pub use registry::Registry;

/// The traits for writing your own formats. [`ReadAs`] and [`WriteAs`] have the built-in ones.
pub mod formats {
    pub use mayflow_engine::{
        input::{InputFile, InputFormat, RawRecord, RecordReader},
        output::{OutputFile, OutputFormat, RecordWriter},
    };
}
