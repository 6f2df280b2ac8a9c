//! Following and steering one job.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId, Result, TaskKind,
    bus::{Bus, Topic},
    clock::Clock,
    counters::Counters,
    fs::if_found,
    message::Message,
    spec::JobSpec,
    status::{JobStatus, Priority, REFRESH_INTERVAL_MS, WaitingFor},
    store::{Request, Store},
};
use tokio::sync::OnceCell;

use super::JobClient;
use crate::embedded;

const FIRST_POLL: Duration = Duration::from_millis(25);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// Polls of S3 cost money, and NATS says at once when the job ends.
const POLL_WITH_NATS: Duration = Duration::from_secs(1);
/// How many polls in a row may find the store unavailable before following the job fails.
const MAX_FAILED_POLLS: u32 = 60;
/// A JobTracker reports on a new job within this time, and refreshes its report within this much of the interval.
const REPORT_SLACK_MS: u64 = 3_000;

/// A submitted job. Dropping this does nothing to a job on a cluster.
#[derive(Clone, Debug)]
pub struct RunningJob {
    client: JobClient,
    id: JobId,
    /// When this client finished submitting it, if it did.
    submitted_ms: u64,
    spec: Arc<OnceCell<JobSpec>>,
}

/// What one attempt wrote to one of its standard streams.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttemptLog {
    /// The attempt.
    pub attempt: AttemptId,
    /// `stdout` or `stderr`.
    pub stream: &'static str,
    /// The last mebibyte of what it wrote.
    pub content: Vec<u8>,
}

impl RunningJob {
    pub(super) fn new(client: JobClient, id: JobId, submitted_ms: u64) -> Self {
        Self { client, id, submitted_ms, spec: Arc::default() }
    }

    /// The job's ID, by which any client can [attach](JobClient::job) to it.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// The job now. It shows only what is in the job's log, and is at most about a second old.
    pub async fn status(&self) -> Result<JobStatus> {
        let mut status = self.poll().await?;
        if !status.state.is_finished() {
            let requests = self.requests().await?;
            status.priority = Request::latest_priority(&requests).map_or(status.priority, |(_, priority)| priority);
            if requests.contains(&Request::Kill) {
                status.diagnostic = Some("a kill is requested, and takes effect when a JobTracker sees it".into());
            }
        }
        Ok(status)
    }

    /// The totals of the tasks that have finished.
    pub async fn counters(&self) -> Result<Counters> {
        Ok(self.poll().await?.counters)
    }

    /// Waits for the job to end. Unless it succeeded, that is an error of kind [`ErrorKind::JobFailed`] or [`ErrorKind::JobKilled`].
    pub async fn wait(&self) -> Result<JobStatus> {
        let last = self.progress().try_fold(None, async |_, status| Ok(Some(status))).await?;
        last.ok_or_else(|| Error::other(format!("lost track of {}", self.id)))?.into_result()
    }

    /// The job's status now and whenever it changes, ending with its final one.
    pub fn progress(&self) -> impl Stream<Item = Result<JobStatus>> + Send + Unpin + use<> {
        let follower = Follower { job: self.clone(), finished: None, last: None, delay: FIRST_POLL };
        futures::stream::try_unfold(follower, async |mut follower| {
            Ok(follower.next().await?.map(|status| (status, follower)))
        })
        .boxed()
    }

    /// Asks for the job to be killed, without waiting. A job that is already committing still succeeds.
    pub async fn kill(&self) -> Result<()> {
        // A retired job has no spec.
        if !self.store().is_finished(self.id).await? {
            self.store().kill(self.id, self.spec().await?, Clock::system().now_ms()).await?;
            self.client.nudge().await;
        }
        Ok(())
    }

    /// Changes the job's place in the queue. Running attempts are not disturbed.
    pub async fn set_priority(&self, priority: Priority) -> Result<()> {
        self.check_live().await?;
        let number = Request::latest_priority(&self.requests().await?).map_or(0, |(number, _)| number + 1);
        self.request(Request::SetPriority(number, priority)).await
    }

    /// Stops a running attempt. Its task runs again, and is not charged a failure.
    pub async fn kill_task(&self, attempt: AttemptId) -> Result<()> {
        self.check_attempt(attempt).await?;
        self.request(Request::KillTask(attempt)).await
    }

    /// Stops a running attempt, and charges its task a failure.
    pub async fn fail_task(&self, attempt: AttemptId) -> Result<()> {
        self.check_attempt(attempt).await?;
        self.request(Request::FailTask(attempt)).await
    }

    /// The attempts' logs so far. Code on the embedded cluster's threads has none: it writes to this process's streams.
    pub fn logs(&self) -> impl Stream<Item = Result<AttemptLog>> + Send + Unpin + use<> {
        let (store, id) = (self.store().clone(), self.id);
        let files = async move {
            Ok::<_, Error>(futures::stream::iter(store.attempt_logs(id).await?).then(move |(attempt, stream, file)| {
                let fs = store.fs.clone();
                async move { Ok(AttemptLog { attempt, stream, content: fs.get(&file.location).await?.into() }) }
            }))
        };
        futures::stream::once(files).try_flatten().boxed()
    }

    fn store(&self) -> &Store {
        &self.client.0.store
    }

    async fn spec(&self) -> Result<&JobSpec> {
        self.spec.get_or_try_init(|| self.store().spec(self.id)).await
    }

    async fn requests(&self) -> Result<Vec<Request>> {
        Ok(self.store().list_live(self.spec().await?.queue).await?.remove(&self.id).unwrap_or_default())
    }

    async fn request(&self, request: Request) -> Result<()> {
        self.store().request(self.id, self.spec().await?.queue, request).await?;
        self.client.nudge().await;
        Ok(())
    }

    async fn check_live(&self) -> Result<()> {
        if !self.store().is_finished(self.id).await? && self.store().is_live(self.id, self.spec().await?.queue).await? {
            return Ok(());
        }
        Err(Error::invalid(format!("{} is not waiting or running", self.id)))
    }

    async fn check_attempt(&self, attempt: AttemptId) -> Result<()> {
        self.check_live().await?;
        let status = self.poll().await?;
        let tasks = match attempt.task.kind {
            TaskKind::Setup => 1,
            TaskKind::Map => status.maps.total,
            TaskKind::Index | TaskKind::Merge => status.merges.total,
            TaskKind::Reduce => status.reduces.total,
        };
        if attempt.job() == self.id && attempt.task.index < tasks {
            return Ok(());
        }
        Err(Error::invalid(format!("{} has no {}. Its status lists the running attempts", self.id, attempt.task)))
    }

    /// The stored summary, with what can be told from its age.
    pub(super) async fn poll(&self) -> Result<JobStatus> {
        let store = self.store();
        if let Some(status) = store.history(self.id).await? {
            return Ok(status);
        }
        let spec = self.spec().await?;
        match self.client.embedded() {
            Some(cluster) if cluster.queue()? == spec.queue => {}
            _ if embedded::end_if_orphaned(store, spec.queue).await? => {
                if let Some(status) = store.history(self.id).await? {
                    return Ok(status);
                }
            }
            _ => {}
        }
        let (mut status, fresh_for_ms) = match if_found(store.read(&store.layout.progress(self.id)).await)? {
            Some(status) => (status, REFRESH_INTERVAL_MS + REPORT_SLACK_MS),
            None => (JobStatus::submitted(self.id, spec), REPORT_SLACK_MS),
        };
        if Clock::system().now_ms() > status.updated_ms.max(self.submitted_ms) + fresh_for_ms {
            let cut_off = self.client.bus().is_some_and(|bus| !bus.is_connected());
            status.waiting_for = Some(if cut_off { WaitingFor::Nats } else { WaitingFor::JobTracker });
        }
        Ok(status)
    }
}

/// Polls the store. A message that the job has finished only cuts a wait short.
struct Follower {
    job: RunningJob,
    finished: Option<BoxStream<'static, Message>>,
    last: Option<JobStatus>,
    delay: Duration,
}

impl Follower {
    async fn next(&mut self) -> Result<Option<JobStatus>> {
        match (&self.last, self.job.client.bus()) {
            (Some(last), _) if last.state.is_finished() => return Ok(None),
            (Some(_), _) => self.pause().await,
            (None, Some(bus)) => self.finished = Some(bus.listen(&[Topic::Job(self.job.id)]).await?),
            (None, None) => {}
        }
        let mut failed_polls = 0;
        loop {
            match self.job.poll().await {
                Ok(status) if self.last.as_ref() != Some(&status) => return Ok(Some(self.last.insert(status).clone())),
                Ok(_) => failed_polls = 0,
                Err(error) if error.kind() == ErrorKind::Unavailable && failed_polls < MAX_FAILED_POLLS => {
                    failed_polls += 1;
                    tracing::warn!("will retry: {error}");
                }
                Err(error) => return Err(error),
            }
            self.pause().await;
        }
    }

    async fn pause(&mut self) {
        let client = &self.job.client;
        let is_told = client.store().is_billed() && client.bus().is_some_and(Bus::is_connected);
        let delay = if is_told { POLL_WITH_NATS } else { self.delay };
        self.delay = LONGEST_POLL.min(self.delay + self.delay / 4);
        let told = async {
            match &mut self.finished {
                Some(finished) => finished.next().await,
                None => None,
            }
        };
        tokio::select! {
            Some(_) = told => {}
            () = tokio::time::sleep(delay) => {}
        }
    }
}
