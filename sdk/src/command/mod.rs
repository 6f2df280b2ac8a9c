//! The command line of a job's program, which the `mayflow` binary shares.

mod args;
mod detach;
mod launch;
mod report;
mod terminal;

use std::process::ExitCode;

pub use args::{ClusterArgs, JobArgs, LaunchArgs, RunArgs, pair, under_callers_trace};
use clap::{CommandFactory, FromArgMatches, Parser};
pub use launch::{INTERRUPTED, run, run_job, run_pipeline};
use mayflow_io::process::runtime;
use mayflow_protocol::{Error, Result};
pub use report::{counter_lines, follow, follow_pipeline, progress_line};
pub use terminal::{init_logging, print, print_bytes, print_json, say, stop_signal};

use crate::{Job, MapReduce, Program, Registry};

#[derive(Parser)]
#[command(about = "Runs this MapReduce job", long_about = None)]
struct ProgramArgs {
    /// Sets a field of the job. The value is JSON, or else text
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = args::pair)]
    parameters: Vec<(String, String)>,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// The whole `main` of a program with one job: `PROGRAM [-D k=v]... [--param k=v]... INPUT... OUTPUT`.
///
/// The program runs the job on the embedded cluster or, if the environment names a cluster, uploads itself and runs there.
pub fn main<J: MapReduce + Default>() -> ExitCode {
    Registry::new().register::<J>().serve_if_child();
    let matches = ProgramArgs::command().name(J::NAME).get_matches();
    let args = ProgramArgs::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    init_logging("warn");
    exit_with(async {
        let mut job = Job::new(J::default()).program(Program::CurrentExe);
        for (name, text) in args.parameters {
            job = set_parameter(job, &name, text)?;
        }
        run(job, args.run, &args.cluster).await
    })
}

fn set_parameter(job: Job, name: &str, text: String) -> Result<Job> {
    let Some(current) = job.parameters.get(name) else {
        let known: Vec<_> = job.parameters.keys().collect();
        return Err(Error::invalid(format!("the job has no parameter {name:?}. It has {known:?}")));
    };
    let json = serde_json::from_str::<serde_json::Value>(&text).ok().filter(|_| !current.is_string());
    Ok(job.parameter(name, json.unwrap_or(text.into())))
}

/// Runs a command, and prints its error if it fails.
pub fn exit_with(command: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    let result = runtime(1).and_then(|runtime| {
        let result = runtime.block_on(command);
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        say(format_args!("error: {error}"));
        ExitCode::FAILURE
    })
}
