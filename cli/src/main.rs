//! The `mayflow` command.

mod builtin;
mod daemon;
mod fs;
mod job;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};
use mayflow::{
    JobClient,
    command::{self, ClusterArgs},
};
use mayflow_protocol::Result;

/// Hadoop's MapReduce with no cluster to keep.
#[derive(Parser)]
#[command(name = "mayflow", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a built-in job
    #[command(subcommand)]
    Run(builtin::BuiltIn),
    /// Lists, follows and steers jobs
    #[command(subcommand)]
    Job(job::JobCommand),
    /// Lists, copies and deletes files, local or on S3
    #[command(subcommand)]
    Fs(fs::FsCommand),
    /// Stores a job's program and prints its hash, by which applications can submit it
    Publish {
        /// An executable built with the mayflow crate
        program: PathBuf,
    },
    /// Runs a JobTracker. Start as many as you like: one schedules, and the rest stand by
    Coordinator(daemon::CoordinatorArgs),
    /// Runs a TaskTracker
    Worker(daemon::WorkerArgs),
}

fn main() -> ExitCode {
    builtin::registry().serve_if_child();
    let cli = Cli::parse();
    command::init_logging(if matches!(cli.command, Command::Coordinator(_) | Command::Worker(_)) {
        "info"
    } else {
        "warn"
    });
    command::exit_with(dispatch(cli))
}

async fn dispatch(Cli { command, cluster }: Cli) -> Result<ExitCode> {
    let options = cluster.options();
    match command {
        Command::Run(built_in) => return built_in.run(&cluster).await,
        Command::Job(command) => return command.run(&JobClient::connect(options).await?).await,
        Command::Fs(command) => command.run(&options).await?,
        Command::Publish { program } => command::print(JobClient::connect(options).await?.publish(program).await?)?,
        Command::Coordinator(args) => args.run(&options).await?,
        Command::Worker(args) => args.run(options).await?,
    }
    Ok(ExitCode::SUCCESS)
}
