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
#[doc(hidden)]
pub mod command;
#[cfg_attr(not(feature = "embedded"), path = "embedded/absent.rs")]
mod embedded;
mod job;
mod registry;
pub mod testing;

pub use client::{AttemptLog, ClientOptions, JobClient, RunningJob};
#[cfg(feature = "command")]
pub use command::main;
pub use job::{Job, Program};
pub use mayflow_engine::{
    Result,
    api::{
        AsKey, Combined, Combiner, Context, Emitter, Json, Key, KeyField, MapReduce, Partitioner, Text, Value, Values,
    },
    input::Record,
    output::Output,
};
pub use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId,
    counters::Counters,
    spec::ProgramHash,
    status::{AttemptFailure, JobState, JobStatus, Priority, RunningAttempt, TaskCounts, WaitingFor},
};
pub use registry::Registry;

/// Input and output formats, and the traits for writing your own.
pub mod formats {
    pub use mayflow_engine::{
        input::{InputFile, InputFormat, RecordReader, TextInputFormat},
        output::{OutputFile, OutputFormat, RecordWriter, TextOutputFormat},
    };
}
