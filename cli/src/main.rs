//! The `mayflow` command.

mod builtin;
mod daemon;
mod description;
mod doctor;
mod format;
mod fs;
mod hadoop;
mod history;
mod job;
mod pipeline;
mod python;
mod streaming;
mod telemetry;
mod web;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use mayflow::JobClient;
use mayflow_command::ClusterArgs;
use mayflow_protocol::Result;
use telemetry::Telemetry;

const EXAMPLES: &str = "Examples:
  mayflow run wordcount books/ counts/
  mayflow streaming -files map.py -input logs/ -output out/ -mapper map.py -reducer 'uniq -c'
  mayflow job list
  mayflow ui

With MAYFLOW_STORE=s3://bucket/prefix, jobs go to that cluster. Otherwise they run in this process.";

/// Hadoop's MapReduce with no cluster to keep.
#[derive(Parser)]
#[command(name = "mayflow", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a built-in job
    #[command(subcommand, after_help = builtin::EXAMPLES)]
    Run(builtin::BuiltIn),
    /// Runs a Hadoop Streaming job, with Hadoop's flags
    #[command(after_help = streaming::EXAMPLES)]
    Streaming(Box<streaming::StreamingArgs>),
    /// The same, as `hadoop jar` is called and with its log lines, for tools such as mrjob
    #[command(after_help = "Example:\n  mayflow jar hadoop-streaming.jar -input logs/ -output out/ -mapper cat")]
    Jar(hadoop::JarArgs),
    /// Prints the version, as `hadoop version` does
    Version,
    /// What `fs -ls` and the like become
    #[command(hide = true)]
    HadoopFs(hadoop::FsArgs),
    /// Runs several jobs as one graph
    #[command(subcommand, after_help = pipeline::EXAMPLES)]
    Pipeline(pipeline::PipelineCommand),
    /// Lists, follows, steers and diagnoses jobs
    #[command(subcommand, after_help = job::EXAMPLES)]
    Job(job::JobCommand),
    /// Lists, copies and deletes files, local or on S3
    #[command(after_help = fs::EXAMPLES)]
    Fs(fs::FsArgs),
    /// Stores a job's program and prints its hash, by which applications can submit it
    #[command(after_help = "Example:\n  mayflow publish target/release/sessionize")]
    Publish {
        /// An executable built with the mayflow crate
        program: PathBuf,
        #[command(flatten)]
        format: format::Format,
    },
    /// Serves the status pages and the HTTP API from the store alone
    #[command(after_help = "Example:\n  mayflow ui --store s3://bucket/mayflow")]
    Ui(web::ListenArgs),
    /// Checks the store, NATS, the JobTracker and the workers, and says how to fix what fails
    #[command(after_help = "Example:\n  mayflow doctor --store s3://bucket/mayflow --nats nats://127.0.0.1:4222")]
    Doctor(format::Format),
    /// Runs a JobTracker. Start as many as you like: one schedules, and the rest stand by
    #[command(after_help = "Example:\n  mayflow coordinator --store s3://bucket/mayflow --nats nats://127.0.0.1:4222")]
    Coordinator(daemon::CoordinatorArgs),
    /// Runs a TaskTracker
    #[command(
        after_help = "Example:\n  mayflow worker --slots 4 --store s3://bucket/mayflow --nats nats://127.0.0.1:4222"
    )]
    Worker(daemon::WorkerArgs),
    /// Serves as a Lambda function. On Lambda, this is what runs when there is no command
    #[command(hide = true)]
    Function(daemon::FunctionArgs),
    /// Serves the Python package, which starts it, over standard input and output
    #[command(hide = true)]
    PythonClient(python::Args),
    /// Prints a script that completes commands and flags
    #[command(after_help = "Example:\n  source <(mayflow completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    builtin::registry().serve_if_child();
    let mut arguments: Vec<_> = std::env::args_os().collect();
    // A managed runtime gives its wrapper the command that it would have run itself.
    let is_wrapper = std::env::var_os("AWS_LAMBDA_EXEC_WRAPPER").as_ref() == arguments.first();
    if (arguments.len() == 1 || is_wrapper) && std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_some() {
        arguments.truncate(1);
        arguments.push("function".into());
    }
    let command = from_command_on(&mut arguments);
    let is_streaming = command.first().is_some_and(|name| name == "streaming");
    if is_streaming {
        streaming::respell(command);
    }
    hadoop::respell_fs(command);
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) if is_streaming && error.use_stderr() => return streaming::refuse_usage(&error),
        Err(error) => error.exit(),
    };
    let is_server =
        matches!(cli.command, Command::Coordinator(_) | Command::Worker(_) | Command::Function(_) | Command::Ui(_));
    mayflow_command::init_logging(if is_server { "info" } else { "warn" });
    // Before the runtime starts: the exporters have threads of their own, and block.
    let telemetry = Telemetry::install(is_server);
    let status = mayflow_command::exit_with(dispatch(cli, &telemetry));
    telemetry.flush();
    status
}

/// Before the command there can be only the cluster's flags, and all but one of those take a value.
fn from_command_on(arguments: &mut [OsString]) -> &mut [OsString] {
    let mut at = 1;
    while let Some(flag) = arguments.get(at).and_then(|word| word.to_str()?.strip_prefix("--")) {
        at += if flag == "local" || flag.contains('=') { 1 } else { 2 };
    }
    arguments.get_mut(at..).unwrap_or_default()
}

async fn dispatch(Cli { command, cluster }: Cli, telemetry: &Telemetry) -> Result<ExitCode> {
    let options = cluster.options();
    match command {
        Command::Run(built_in) => return built_in.run(&cluster).await,
        Command::Streaming(args) => return Ok(args.run(&cluster).await),
        Command::Jar(args) => return args.run(&cluster).await,
        Command::HadoopFs(args) => return args.run(&options).await,
        Command::Version => hadoop::version()?,
        Command::Pipeline(command) => return command.run(&cluster).await,
        Command::Job(command) => return command.run(options).await,
        Command::Doctor(format) => return doctor::run(options, &format).await,
        Command::Fs(command) => command.run(&options).await?,
        Command::Publish { program, format } => {
            format.print(&JobClient::connect(options).await?.publish(program).await?, ToString::to_string)?;
        }
        Command::Ui(args) => daemon::serve_ui(args, options, telemetry).await?,
        Command::Coordinator(args) => args.run(options, telemetry).await?,
        Command::Worker(args) => args.run(options, telemetry).await?,
        Command::Function(args) => args.run(options, telemetry).await?,
        Command::PythonClient(args) => args.run(options).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mayflow", &mut script);
            mayflow_command::print_bytes(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
