//! `mayflow python-client`: the Rust half of the Python package's `Client`, which hosts the embedded cluster too.
//!
//! Each request and each answer is a line of JSON. Both halves come in one wheel, so these change freely. When Python
//! ends, however it ends, standard input closes, and this process tidies up after it.

mod action;
mod follow;
mod stored;

use std::{cell::RefCell, collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use action::Action;
use follow::Followers;
use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use mayflow::{ClientOptions, JobClient, JobId};
use mayflow_client::access::{embedded_jobs, embedded_slots, store_of};
use mayflow_engine::task::copy_records;
use mayflow_io::{
    Clock,
    fs::{if_found, locate},
    store::Store,
};
use mayflow_protocol::{Error, Location, Queue, Result, cluster::VERSION, output::BAD_RECORDS_FOLDER, python::Python};
use serde::Deserialize;
use serde_json::{Value, json};
use stored::Stored;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::history::LogText;

/// How long a killed job of the embedded cluster is waited for.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many tasks the embedded cluster runs at once
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=4096))]
    slots: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Describe {},
    /// The Pythons that the workers have. Null if nothing is known of the workers.
    Pythons {},
    /// Answered by the job's ID, and its output if that is an intermediate one.
    Submit(Box<Action>),
    /// The job's status, once it has ended or the time is up.
    Wait {
        job: JobId,
        timeout_ms: u64,
    },
    Status {
        job: JobId,
    },
    Kill {
        job: JobId,
    },
    Logs {
        job: JobId,
    },
    /// Answered by what its attempts have printed past these offsets, the new offsets, and whether there was more.
    Printed {
        job: JobId,
        offsets: BTreeMap<String, usize>,
        max_bytes: usize,
    },
    /// Whether any record has been set aside in an output.
    HasBadRecords {
        output: String,
    },
    /// Copies an output's blocks to a local file.
    Fetch {
        output: Location,
        file: PathBuf,
        max_bytes: u64,
    },
    /// Python has no more use for these outputs.
    Release {
        outputs: Vec<Location>,
    },
}

struct Server {
    client: JobClient,
    followers: Followers,
    stored: RefCell<Stored>,
}

impl Args {
    pub(crate) async fn run(self, options: ClientOptions) -> Result<()> {
        let client = JobClient::connect(self.slots.into_iter().fold(options, ClientOptions::slots)).await?;
        let followers = Followers::new(client.clone());
        let server = Server { client, followers, stored: RefCell::default() };
        let served = server.serve().await;
        server.close().await.and(served)
    }
}

impl Server {
    async fn serve(&self) -> Result<()> {
        let broken = |error| Error::io("talk to Python", &error);
        let mut requests = BufReader::new(tokio::io::stdin()).lines();
        let mut answers = FuturesUnordered::new();
        let mut stdout = tokio::io::stdout();
        loop {
            tokio::select! {
                line = requests.next_line() => match line.map_err(broken)? {
                    Some(line) => answers.push(self.answer(line)),
                    None => break,
                },
                Some(answer) = answers.next() => {
                    // A failure means that Python has gone, which the next read shows too.
                    if stdout.write_all(format!("{answer}\n").as_bytes()).await.and(stdout.flush().await).is_err() {
                        break;
                    }
                }
            }
        }
        // A submission that is left half done would hold its output.
        answers.for_each(async |_| {}).await;
        Ok(())
    }

    async fn answer(&self, line: String) -> Value {
        let malformed = |error: serde_json::Error| Error::invalid(error.to_string());
        let (id, request): (u64, Value) = serde_json::from_str(&line).unwrap_or_default();
        match async { self.handle(Request::deserialize(request).map_err(malformed)?).await }.await {
            Ok(result) => json!({"id": id, "result": result}),
            Err(error) => {
                json!({"id": id, "kind": format!("{:?}", error.kind()), "error": error.for_python().to_string()})
            }
        }
    }

    async fn handle(&self, request: Request) -> Result<Value> {
        let store = store_of(&self.client);
        Ok(match request {
            Request::Describe {} => json!({
                "version": VERSION,
                "is_embedded": self.client.is_embedded(),
                "slots": embedded_slots(&self.client),
                "store": store.layout.root(),
            }),
            Request::Pythons {} => json!(self.pythons().await?),
            Request::Submit(action) => json!(self.submit(*action).await?),
            Request::Wait { job, timeout_ms } => {
                json!(self.followers.wait(job, Duration::from_millis(timeout_ms)).await?)
            }
            Request::Status { job } => json!(self.client.job(job).await?.status().await?),
            Request::Kill { job } => json!(self.kill(job).await?),
            Request::Logs { job } => json!(self.logs(job).await?),
            Request::Printed { job, offsets, max_bytes } => json!(printed(store, job, offsets, max_bytes).await?),
            Request::HasBadRecords { output } => json!(has_bad_records(store, &locate(&output)?).await?),
            Request::Fetch { output, file, max_bytes } => {
                let storage = store.fs.clone();
                let copy = move || copy_records(storage, &output, &file, max_bytes, &Arc::default());
                json!(tokio::task::spawn_blocking(copy).await.map_err(|error| Error::other(error.to_string()))??)
            }
            Request::Release { outputs } => {
                self.stored.borrow_mut().release(&outputs);
                json!(stored::delete_unused(&self.stored, store).await?)
            }
        })
    }

    async fn pythons(&self) -> Result<Option<Vec<Python>>> {
        let store = store_of(&self.client);
        let cluster = store.cluster(Queue::Cluster).await?.filter(|cluster| cluster.is_fresh(Clock::system().now_ms()));
        let trackers = cluster.map(|cluster| cluster.trackers).unwrap_or_default();
        let of_function: Option<Python> = if_found(store.read(&store.layout.function_python()).await)?;
        let is_known = !trackers.is_empty() || of_function.is_some();
        Ok(is_known.then(|| trackers.into_iter().flat_map(|tracker| tracker.pythons).chain(of_function).collect()))
    }

    async fn submit(&self, action: Action) -> Result<(JobId, Option<Location>)> {
        let reads = action.persisted().map(|(_, location)| location.clone()).collect();
        let (job, intermediate) = action.into_job(&self.client).await?;
        let job = self.client.submit(job).await?.id();
        self.stored.borrow_mut().note(job, intermediate.clone(), reads);
        Ok((job, intermediate))
    }

    async fn kill(&self, job: JobId) -> Result<()> {
        if store_of(&self.client).is_finished(job).await? {
            return Ok(());
        }
        store_of(&self.client).note_unreported(job).await?;
        self.client.job(job).await?.kill().await
    }

    async fn logs(&self, job: JobId) -> Result<Vec<(String, String)>> {
        let attempts = self.client.job(job).await?.logs();
        attempts
            .map_ok(|log| (log.attempt.to_string(), String::from_utf8_lossy(&log.content).into()))
            .try_collect()
            .await
    }

    /// Embedded jobs end with this process. Those on a cluster go on, and keep what they read until they retire.
    async fn close(&self) -> Result<()> {
        let jobs = embedded_jobs(&self.client).await?;
        for job in &jobs {
            self.kill(*job).await?;
        }
        for job in jobs {
            self.followers.wait(job, CLOSE_PATIENCE).await?;
        }
        self.stored.borrow_mut().release_all();
        stored::delete_unused(&self.stored, store_of(&self.client)).await
    }
}

async fn printed(
    store: &Store,
    job: JobId,
    mut offsets: BTreeMap<String, usize>,
    max_bytes: usize,
) -> Result<(String, BTreeMap<String, usize>, bool)> {
    let mut text = Vec::new();
    for (attempt, stream, _) in store.attempt_logs(job).await? {
        let offset = offsets.entry(format!("{attempt}.{stream}")).or_default();
        let log = LogText::read(store, attempt, stream, *offset).await?;
        *offset = log.end();
        text.extend(log.content);
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        if text.len() > max_bytes {
            break;
        }
    }
    Ok((String::from_utf8_lossy(&text[..text.len().min(max_bytes)]).into_owned(), offsets, text.len() > max_bytes))
}

async fn has_bad_records(store: &Store, output: &Location) -> Result<bool> {
    if store.fs.children(output).await?.is_none() {
        return Err(Error::invalid(format!("there is no folder {output}. Name the one that a job has written to")));
    }
    Ok(store.fs.list(&output.join(BAD_RECORDS_FOLDER), None).await?.iter().any(|file| file.size > 0))
}
