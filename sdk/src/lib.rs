//! Hadoop's MapReduce with no cluster to keep.
//!
//! Implement [`MapReduce`], then run it with [`main`] as a program, or with a [`JobClient`] from an application.
//! The same job runs on the embedded cluster in this process, and on workers that share an S3 bucket.
//!
//! ```no_run
// Only for the docs, or an edit of the example would compile this crate again.
#![cfg_attr(any(doc, doctest), doc = include_str!("../examples/wordcount.rs"))]
//! ```
//!
//! To unit-test a job, see [`testing`].

pub mod blocking;
pub mod testing;

/// ```no_run
/// # use mayflow::*;
/// # fn start<Parse: MapReduce, Report: MapReduce>() {
/// Registry::new().register::<Parse>().register::<Report>().serve_if_child();
/// // The rest of `main` runs only when a person or a service manager starts the program.
/// # }
/// ```
pub use mayflow_client::Registry;
pub use mayflow_client::{
    AttemptLog, ClientOptions, Job, JobClient, JobPlan, Pipeline, Program, RunningJob, RunningPipeline,
};
pub use mayflow_engine::{
    api::{Combined, Combiner, Emitter, MapReduce, Partitioner, Values},
    attempt::Context,
    output::Output,
    streaming::Streaming,
    types::{AsKey, Key, KeyField, Value},
};
pub use mayflow_formats::{
    Result,
    input::{ReadAs, Record},
    output::{Target, WriteAs},
    types::{Json, Text},
};
pub use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId, OutputMode, Priority,
    cost::Receipt,
    counters::Counters,
    spec::ProgramHash,
    status::{
        AttemptFailure, JobState, JobStatus, ReplacedPartition, RunningAttempt, StageState, StageStatus, TaskCounts,
        WaitingFor,
    },
};

/// The version of Arrow that [`Record::batch`] gives. It needs the cargo feature `parquet`.
#[cfg(feature = "parquet")]
pub mod arrow {
    pub use arrow_array as array;
    pub use arrow_schema as schema;
}

/// The traits for writing your own formats. [`ReadAs`] and [`WriteAs`] have the built-in ones.
pub mod formats {
    pub use mayflow_formats::{
        input::{InputFile, InputFormat, RawRecord, RecordReader},
        output::{OutputFile, OutputFormat, RecordWriter},
    };
}

/// The whole `main` of a program with one job: `PROGRAM [-D k=v]... [--param k=v]... INPUT... OUTPUT`.
///
/// The program runs the job on the embedded cluster or, if the environment names a cluster, uploads itself and runs there.
#[cfg(feature = "command")]
pub fn main<J: MapReduce + Default>() -> std::process::ExitCode {
    Registry::new().register::<J>().serve_if_child();
    mayflow_command::run_program(J::NAME, || Job::new(J::default()))
}
