//! `mayflow job`.

use std::{
    io::IsTerminal,
    process::ExitCode,
    time::{Duration, SystemTime},
};

use clap::Subcommand;
use futures::TryStreamExt;
use mayflow::{
    AttemptId, JobClient, JobId, JobState, JobStatus, Priority, RunningJob, WaitingFor,
    command::{counter_lines, follow, print, print_bytes, progress_line, say},
};
use mayflow_protocol::{Error, Result};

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
    /// Shows why attempts failed, and what each wrote to standard output and standard error
    Logs(Query),
}

#[derive(clap::Args)]
pub(crate) struct Query {
    /// The job's ID
    id: JobId,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    fn print<T: serde::Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json { print_json(value) } else { print(as_text(value)) }
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_bytes((serde_json::to_string(value).map_err(|error| Error::other(error.to_string()))? + "\n").as_bytes())
}

impl JobCommand {
    pub(crate) async fn run(self, client: &JobClient) -> Result<ExitCode> {
        match self {
            Self::List { finished, format } => format.print(&client.jobs(finished).await?, |jobs| table(jobs))?,
            Self::Status(Query { id, format }) => format.print(&client.job(id).await?.status().await?, describe)?,
            Self::Wait(Query { id, format }) => {
                let job = client.job(id).await?;
                let result = follow(&job).await;
                if format.json {
                    print_json(&job.status().await?)?;
                }
                return result;
            }
            Self::Kill(Query { id, format }) => format.print(&kill(&client.job(id).await?).await?, after_kill)?,
            Self::SetPriority { id, priority } => client.job(id).await?.set_priority(priority).await?,
            Self::KillTask { attempt } => client.job(attempt.job()).await?.kill_task(attempt).await?,
            Self::FailTask { attempt } => client.job(attempt.job()).await?.fail_task(attempt).await?,
            Self::Counters(Query { id, format }) => {
                format.print(&client.job(id).await?.counters().await?, counter_lines)?
            }
            Self::Logs(Query { id, format }) => logs(&client.job(id).await?, &format).await?,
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

async fn logs(job: &RunningJob, format: &Format) -> Result<()> {
    let failures = job.status().await?.failures;
    let mut shown = failures.len();
    let show = |attempt: AttemptId, stream: &str, content: &[u8]| {
        let text = String::from_utf8_lossy(content);
        if format.json {
            return print_json(&serde_json::json!({"attempt": attempt, "stream": stream, "text": text}));
        }
        print(format_args!("==> {attempt} {stream} <=="))?;
        let content = content.strip_suffix(b"\n").unwrap_or(content);
        if std::io::stdout().is_terminal() { print(text.trim_end()) } else { print_bytes(&[content, b"\n"].concat()) }
    };
    for failure in failures {
        show(failure.attempt, "diagnostic", failure.diagnostic.as_bytes())?;
    }
    let mut logs = job.logs();
    while let Some(log) = logs.try_next().await? {
        show(log.attempt, log.stream, &log.content)?;
        shown += 1;
    }
    if shown == 0 {
        say(format_args!("no attempt of {} has failed or left a log", job.id()));
    }
    Ok(())
}

fn time(time_ms: u64) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms))
}

fn table(jobs: &[JobStatus]) -> String {
    let row = |[id, state, priority, submitted, maps, reduces, name]: [&str; 7]| {
        format!(
            "{id:<21}  {state:<9}  {priority:<9}  {submitted:<20}  {maps:>11}  {reduces:>9}  {}",
            name.escape_debug()
        )
    };
    let rows = jobs.iter().map(|job| {
        let [maps, reduces] = [job.maps, job.reduces].map(|tasks| format!("{}/{}", tasks.done, tasks.total));
        row([
            &job.id.to_string(),
            &job.state.to_string(),
            &job.priority.to_string(),
            &time(job.submitted_ms).to_string(),
            &maps,
            &reduces,
            &job.name,
        ])
    });
    std::iter::once(row(["JOB", "STATE", "PRIORITY", "SUBMITTED", "MAPS", "REDUCES", "NAME"]))
        .chain(rows)
        .collect::<Vec<_>>()
        .join("\n")
}

fn describe(status: &JobStatus) -> String {
    let mut fields = vec![
        ("Job", status.id.to_string()),
        ("Name", status.name.clone()),
        ("State", status.state.to_string()),
        ("Priority", status.priority.to_string()),
        ("Submitted", time(status.submitted_ms).to_string()),
        (if status.state.is_finished() { "Finished" } else { "As of" }, time(status.updated_ms).to_string()),
        ("Output", status.output.clone()),
        ("Progress", progress_line(status)),
    ];
    for (label, tasks) in [("Maps", status.maps), ("Reduces", status.reduces)] {
        fields.push((label, format!("{} of {} done, {} running", tasks.done, tasks.total, tasks.running)));
    }
    for running in &status.running {
        fields.push((
            "Running",
            format!("{} {:.0}% on {} {}", running.attempt, running.progress * 100.0, running.tracker, running.status),
        ));
    }
    fields.extend(
        status.failures.iter().map(|failure| ("Failure", format!("{}: {}", failure.attempt, failure.diagnostic))),
    );
    fields.extend(status.diagnostic.clone().map(|diagnostic| ("Reason", diagnostic)));
    fields
        .iter()
        .map(|(label, value)| format!("{:<11}{}", format!("{label}:"), value.trim_end()))
        .collect::<Vec<_>>()
        .join("\n")
}
