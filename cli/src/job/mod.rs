//! `mayflow job`.

mod logs;
mod replay;
mod text;

use std::{process::ExitCode, time::Duration};

use clap::Subcommand;
use futures::TryStreamExt;
use mayflow::{AttemptId, ClientOptions, JobClient, JobId, JobState, JobStatus, Priority, RunningJob, WaitingFor};
use mayflow_client::access::store_of;
use mayflow_command::{counter_lines, follow};
use mayflow_protocol::Result;

use crate::{
    format::Format,
    history::{History, Report},
};

pub(crate) const EXAMPLES: &str = "Examples:
  mayflow job list
  mayflow job history job_202601050900_0001
  mayflow job logs --follow job_202601050900_0001
  mayflow job replay --debugger 'gdb --args' attempt_202601050900_0001_m_000003_0";

/// How long `kill` waits to see the job end.
const KILL_WAIT: Duration = Duration::from_secs(6);

#[derive(Subcommand)]
pub(crate) enum JobCommand {
    /// Lists every unfinished job, and the latest finished ones
    List {
        /// How many finished jobs to show
        #[arg(long, value_name = "N", default_value_t = 100)]
        finished: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Shows a job's state, progress, running attempts and latest failures
    Status(Query),
    /// Follows a job to its end. Exits 0 only if it succeeded
    Wait(Query),
    /// Kills a job, unless it is already committing
    Kill(Query),
    /// Changes a job's place in the queue
    SetPriority {
        /// The job's ID
        id: JobId,
        /// VERY_HIGH, HIGH, NORMAL, LOW or VERY_LOW
        priority: Priority,
    },
    /// Stops a running attempt, without charging its task a failure
    KillTask {
        /// The attempt's ID, as `job status` shows it
        attempt: AttemptId,
    },
    /// Stops a running attempt, and charges its task a failure
    FailTask {
        /// The attempt's ID, as `job status` shows it
        attempt: AttemptId,
    },
    /// Shows a job's counters
    Counters(Query),
    /// Shows where the time went, the slowest tasks, skew, failures by cause, and what to change
    History(Query),
    /// Shows why attempts failed, and what each wrote to standard output and standard error. Failed ones come first
    Logs(logs::LogsArgs),
    /// Runs a map or a reduce attempt again on this machine, and touches nothing in its job
    Replay(replay::ReplayArgs),
}

#[derive(clap::Args)]
pub(crate) struct Query {
    /// The job's ID
    id: JobId,
    #[command(flatten)]
    format: Format,
}

impl JobCommand {
    pub(crate) async fn run(self, options: ClientOptions) -> Result<ExitCode> {
        let client = &JobClient::connect(options.clone()).await?;
        match self {
            Self::List { finished, format } => format.print(&client.jobs(finished).await?, |jobs| text::jobs(jobs))?,
            Self::Status(Query { id, format }) => format.print(&client.job(id).await?.status().await?, text::status)?,
            Self::Wait(Query { id, format }) => return follow(&client.job(id).await?, format.json).await,
            Self::Kill(Query { id, format }) => format.print(&kill(&client.job(id).await?).await?, after_kill)?,
            Self::SetPriority { id, priority } => client.job(id).await?.set_priority(priority).await?,
            Self::KillTask { attempt } => client.job(attempt.job()).await?.kill_task(attempt).await?,
            Self::FailTask { attempt } => client.job(attempt.job()).await?.fail_task(attempt).await?,
            Self::Counters(Query { id, format }) => {
                format.print(&client.job(id).await?.counters().await?, counter_lines)?
            }
            Self::History(Query { id, format }) => {
                let status = client.job(id).await?.status().await?;
                let report = Report::new(&History::read(store_of(client), &status).await?, &status);
                format.print(&report, |report| text::report(report, &status))?;
            }
            Self::Logs(args) => args.run(client).await?,
            Self::Replay(args) => return args.run(client, &options).await,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn kill(job: &RunningJob) -> Result<JobStatus> {
    job.kill().await?;
    let unattended = |status: &JobStatus| matches!(status.waiting_for, Some(WaitingFor::JobTracker | WaitingFor::Nats));
    let ended = job.progress().try_any(async |status| unattended(&status));
    // The request is in the store, so it takes effect whether or not we stay to see it.
    if let Ok(result) = tokio::time::timeout(KILL_WAIT, ended).await {
        result?;
    }
    job.status().await
}

fn after_kill(status: &JobStatus) -> String {
    match status.state {
        JobState::Killed => format!("Killed {}", status.id),
        state if state.is_finished() => format!("{} had already ended as {state}", status.id),
        _ => format!("{} will be killed as soon as a JobTracker sees the request", status.id),
    }
}
