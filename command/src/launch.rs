//! Submitting a job or a pipeline from a command line, and staying with it or leaving it.

use std::process::ExitCode;

use mayflow_client::{Job, JobClient, Pipeline, RunningJob, RunningPipeline, access::plan_pipeline};
use mayflow_io::process::runtime;
use mayflow_protocol::Result;

use crate::{
    ClusterArgs, JobArgs, LaunchArgs, RunArgs, detach, follow, follow_pipeline, print, print_json,
    report::{plan_lines, step_lines},
    say, stop_signal,
};

/// The conventional status after Ctrl-C.
pub const INTERRUPTED: u8 = 130;

/// Runs `job` on the paths in `args`.
pub async fn run(mut job: Job, args: RunArgs, cluster: &ClusterArgs) -> Result<ExitCode> {
    if let Some((output, inputs)) = args.paths.split_last() {
        job = inputs.iter().fold(job, Job::input).output(output);
    }
    run_job(job, &args.job, cluster).await
}

/// Submits `job` as `args` say and, unless detaching, follows it to its end.
pub async fn run_job(job: Job, args: &JobArgs, cluster: &ClusterArgs) -> Result<ExitCode> {
    let job = args.apply(job)?;
    let client = connect(&args.launch, cluster).await?;
    if args.dry_run {
        let plan = client.plan(job).await?;
        return if args.json { print_json(&plan) } else { print(plan_lines(&plan)) }.map(|()| ExitCode::SUCCESS);
    }
    launch(&client, &args.launch, async { Ok(Running::Job(client.submit(job).await?, args.json)) }).await
}

/// The same for a pipeline.
pub async fn run_pipeline(pipeline: Pipeline, args: &LaunchArgs, cluster: &ClusterArgs) -> Result<ExitCode> {
    let client = connect(args, cluster).await?;
    launch(&client, args, async { client.submit_pipeline(pipeline).await.map(Running::Pipeline) }).await
}

/// Prints what running a pipeline would do.
pub async fn show_pipeline(pipeline: Pipeline, args: &LaunchArgs, cluster: &ClusterArgs) -> Result<()> {
    let steps = plan_pipeline(&connect(args, cluster).await?, pipeline).await?;
    steps.iter().map(step_lines).try_for_each(print)
}

async fn connect(args: &LaunchArgs, cluster: &ClusterArgs) -> Result<JobClient> {
    JobClient::connect(args.slots.into_iter().fold(cluster.options(), |options, slots| options.slots(slots))).await
}

enum Running {
    /// With whether to print its final status.
    Job(RunningJob, bool),
    Pipeline(RunningPipeline),
}

impl Running {
    /// The subcommand that steers it, and its ID.
    fn names(&self) -> (&str, String) {
        match self {
            Self::Job(job, _) => ("job", job.id().to_string()),
            Self::Pipeline(pipeline) => ("pipeline", pipeline.id().to_owned()),
        }
    }

    async fn follow(&self) -> Result<ExitCode> {
        match self {
            Self::Job(job, json) => follow(job, *json).await,
            Self::Pipeline(pipeline) => follow_pipeline(pipeline).await,
        }
    }

    /// Returns whether it succeeded all the same.
    async fn kill_and_wait(&self) -> Result<bool> {
        Ok(match self {
            Self::Job(job, _) => job.kill().await.map(|()| job)?.wait().await.is_ok(),
            Self::Pipeline(pipeline) => pipeline.kill().await.map(|()| pipeline)?.wait().await.is_ok(),
        })
    }
}

async fn launch(
    client: &JobClient,
    args: &LaunchArgs,
    submit: impl Future<Output = Result<Running>>,
) -> Result<ExitCode> {
    if args.detach && client.is_embedded() && !detach::is_background() {
        return detach::run_in_background().await;
    }
    let mut stop = std::pin::pin!(stop_signal()?);
    // Dropping the client kills an embedded job that is half submitted.
    let running = tokio::select! {
        running = submit => running?,
        () = &mut stop => return Ok(INTERRUPTED.into()),
    };
    let (command, id) = running.names();
    if args.detach {
        print(&id)?;
        if !client.is_embedded() {
            return Ok(ExitCode::SUCCESS);
        }
        detach::let_go()?;
    }
    tokio::select! {
        result = running.follow() => return result,
        () = stop => {}
    }
    if client.is_embedded() {
        say(format_args!("killing {id}"));
        tokio::select! {
            succeeded = running.kill_and_wait() => return Ok(if succeeded? { ExitCode::SUCCESS } else { INTERRUPTED.into() }),
            // A second signal does not wait for the clean-up, which the next run will do.
            () = stop_signal()? => std::process::exit(INTERRUPTED.into()),
        }
    }
    say(format_args!(
        "{id} goes on. Follow it with `mayflow {command} wait {id}`, or end it with `mayflow {command} kill {id}`"
    ));
    Ok(INTERRUPTED.into())
}

/// Runs a command, and prints its error if it fails.
pub fn exit_with(command: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    mayflow_io::process::allow_more_descriptors();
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
