//! The command line of a job's program. The `mayflow` binary shares it; it is not part of the stable API.

mod args;
mod detach;
mod report;
mod terminal;

use std::{path::PathBuf, process::ExitCode};

pub use args::{ClusterArgs, RunArgs};
use clap::{CommandFactory, FromArgMatches, Parser};
use mayflow_protocol::{Error, Result};
pub use report::{counter_lines, follow, progress_line};
pub use terminal::{init_logging, print, print_bytes, printable, say, stop_signal};

use crate::{Job, JobClient, MapReduce, Program, Registry, blocking};

/// The conventional status after Ctrl-C.
const INTERRUPTED: u8 = 130;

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
    let result = blocking::runtime(1).and_then(|runtime| {
        let result = runtime.block_on(command);
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        say(format_args!("error: {error}"));
        ExitCode::FAILURE
    })
}

/// Submits `job` as `args` say and, unless detaching, follows it to its end.
pub async fn run(job: Job, args: RunArgs, cluster: &ClusterArgs) -> Result<ExitCode> {
    let RunArgs { settings, reducers, idempotency_key, detach, slots, paths } = args;
    let mut job = settings.iter().fold(job, |job, (name, value)| job.set(name, value));
    job.key = idempotency_key;
    if let Some(reducers) = reducers {
        job = job.reducers(reducers);
    }
    if let Some((output, inputs)) = paths.split_last() {
        job = inputs.iter().fold(job, |job, input: &PathBuf| job.input(input)).output(output);
    }
    let options = slots.into_iter().fold(cluster.options(), |options, slots| options.slots(slots));
    submit_and_follow(JobClient::connect(options).await?, job, detach).await
}

/// Submits `job`, and prints its ID if `detach`, or else its progress and result.
pub async fn submit_and_follow(client: JobClient, job: Job, detach: bool) -> Result<ExitCode> {
    if detach && client.is_embedded() && !detach::is_background() {
        return detach::run_in_background().await;
    }
    let mut stop = std::pin::pin!(stop_signal()?);
    // Dropping the client kills an embedded job that is half submitted.
    let running = tokio::select! {
        running = client.submit(job) => running?,
        () = &mut stop => return Ok(INTERRUPTED.into()),
    };
    let id = running.id();
    if detach {
        print(id)?;
        if !client.is_embedded() {
            return Ok(ExitCode::SUCCESS);
        }
        detach::let_go()?;
    }
    tokio::select! {
        result = follow(&running) => return result,
        () = stop => {}
    }
    if client.is_embedded() {
        say(format_args!("killing {id}"));
        running.kill().await?;
        tokio::select! {
            result = running.wait() => return Ok(if result.is_ok() { ExitCode::SUCCESS } else { INTERRUPTED.into() }),
            // A second signal does not wait for the clean-up, which the next run will do.
            () = stop_signal()? => std::process::exit(INTERRUPTED.into()),
        }
    }
    say(format_args!("{id} goes on. Follow it with `mayflow job wait {id}`, or end it with `mayflow job kill {id}`"));
    Ok(INTERRUPTED.into())
}
