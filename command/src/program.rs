//! The command line of a program with one job.

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use mayflow_client::{Job, Program, access::parameters_of};
use mayflow_protocol::{Error, Result};

use crate::{
    args::{self, ClusterArgs, RunArgs},
    launch::{exit_with, run},
    terminal::init_logging,
};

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

/// Runs the job that `make_job` gives, as the command line says.
///
/// It is not generic, so that it is compiled once, and not again after each edit of a user's job.
pub fn run_program(name: &'static str, make_job: fn() -> Job) -> ExitCode {
    let matches = ProgramArgs::command().name(name).get_matches();
    let args = ProgramArgs::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    init_logging("warn");
    exit_with(async {
        let mut job = make_job().program(Program::CurrentExe);
        for (name, text) in args.parameters {
            job = set_parameter(job, &name, text)?;
        }
        run(job, args.run, &args.cluster).await
    })
}

fn set_parameter(job: Job, name: &str, text: String) -> Result<Job> {
    let Some(current) = parameters_of(&job).get(name) else {
        let known: Vec<_> = parameters_of(&job).keys().collect();
        return Err(Error::invalid(format!("the job has no parameter {name:?}. It has {known:?}")));
    };
    let json = serde_json::from_str::<serde_json::Value>(&text).ok().filter(|_| !current.is_string());
    Ok(job.parameter(name, json.unwrap_or(text.into())))
}
