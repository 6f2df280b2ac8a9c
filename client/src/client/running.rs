//! Following and steering one job.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt};
use mayflow_io::{Clock, store::Store};
use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId, Priority, Queue, Result, TaskId, TaskKind,
    counters::Counters,
    live::{Request, Ticket},
    spec::JobSpec,
    status::{JobStatus, REFRESH_INTERVAL_MS, WaitingFor},
    summary,
};
use tokio::sync::OnceCell;

use super::{JobClient, follower::Follower};
use crate::embedded;

/// A JobTracker reports on a new job within this time, and refreshes its report within this much of the interval.
const REPORT_SLACK_MS: u64 = 3_000;

/// A submitted job. Dropping this does nothing to a job on a cluster.
#[derive(Clone, Debug)]
pub struct RunningJob {
    pub(super) client: JobClient,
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
    pub(super) fn new(client: JobClient, id: JobId) -> Self {
        Self { client, id, submitted_ms: 0, spec: Arc::default() }
    }

    pub(super) fn just_submitted(client: JobClient, id: JobId) -> Self {
        Self { submitted_ms: Clock::system().now_ms(), ..Self::new(client, id) }
    }

    /// The job's ID, by which any client can [attach](JobClient::job) to it.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// The job now. It shows only what is in the job's log, and is at most about a second old.
    pub async fn status(&self) -> Result<JobStatus> {
        let mut status = self.poll().await?;
        if !status.state.is_finished() {
            self.note_hold(&mut status).await?;
            let requests = self.requests().await?;
            status.priority = Request::latest_priority(&requests).map_or(status.priority, |(_, priority)| priority);
            if requests.contains(&Request::Kill) && status.diagnostic.is_none() {
                status.diagnostic = Some("a kill is requested, and takes effect when a JobTracker sees it".into());
            }
        }
        Ok(status)
    }

    /// The totals of the tasks that have finished.
    pub async fn counters(&self) -> Result<Counters> {
        Ok(self.poll().await?.counters)
    }

    /// Waits for the job to end. Unless it succeeded, that is an error of kind
    /// [`JobFailed`](mayflow_protocol::ErrorKind::JobFailed) or [`JobKilled`](mayflow_protocol::ErrorKind::JobKilled).
    pub async fn wait(&self) -> Result<JobStatus> {
        self.watch(|_| {}).await.and_then(summary::into_result)
    }

    /// Calls `show` with each status, and returns the final one.
    pub(crate) async fn watch(&self, mut show: impl FnMut(&JobStatus)) -> Result<JobStatus> {
        let mut follower = Follower::new(self.clone());
        loop {
            let status = follower.next().await?;
            show(&status);
            if status.state.is_finished() {
                return Ok(status);
            }
        }
    }

    /// Adds to a job's receipt what this client's following it has used. Looking at a finished job is no part of its cost.
    pub(crate) fn bill(&self, status: &mut JobStatus, polls: mayflow_protocol::usage::Usage) {
        if let Some(spec) = self.spec.get() {
            polls.add_to(&mut status.receipt, &spec.settings);
        }
    }

    /// The job's status now and whenever it changes, ending with its final one.
    pub fn progress(&self) -> impl Stream<Item = Result<JobStatus>> + Send + Unpin + use<> {
        futures::stream::try_unfold(Some(Follower::new(self.clone())), async |follower| {
            let Some(mut follower) = follower else { return Ok(None) };
            let status = follower.next().await?;
            let rest = (!status.state.is_finished()).then_some(follower);
            Ok(Some((status, rest)))
        })
        .boxed()
    }

    /// Asks for the job to be killed, without waiting. A job that is already committing still succeeds,
    /// unless its output refuses the commit.
    pub async fn kill(&self) -> Result<()> {
        self.store().kill(self.id, Clock::system().now_ms()).await?;
        self.client.nudge().await;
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
        let store = self.store().clone();
        let id = self.id;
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

    async fn ticket(&self) -> Result<Ticket> {
        Ok(Ticket::of(self.id, self.spec().await?))
    }

    /// The job's queue if its spec has been read, and else the likeliest.
    fn queue(&self) -> Queue {
        self.spec.get().map_or(Queue::Cluster, |spec| spec.queue)
    }

    async fn requests(&self) -> Result<Vec<Request>> {
        let listed = self.store().list_live(self.queue()).await?.remove(&self.id);
        Ok(listed.map(|listed| listed.requests).unwrap_or_default())
    }

    async fn request(&self, request: Request) -> Result<()> {
        self.store().request(self.ticket().await?, request).await?;
        self.client.nudge().await;
        Ok(())
    }

    async fn check_live(&self) -> Result<()> {
        if !self.store().is_finished(self.id).await? && self.store().is_live(self.ticket().await?).await? {
            return Ok(());
        }
        Err(Error::invalid(format!("{} is not waiting or running", self.id)))
    }

    async fn check_attempt(&self, attempt: AttemptId) -> Result<()> {
        self.check_live().await?;
        let status = self.poll().await?;
        let TaskId { job, stage, kind, index } = attempt.task;
        let of_stage = status.stages.get(stage as usize).map(|stage| (stage.maps, stage.reduces));
        let tasks =
            of_stage.or((stage == 0).then_some((status.maps, status.reduces))).map(|(maps, reduces)| match kind {
                TaskKind::Setup => 1,
                TaskKind::Map => maps.total,
                TaskKind::Index | TaskKind::Merge => status.merges.total,
                TaskKind::Reduce => reduces.total,
            });
        if job == self.id && tasks.is_some_and(|tasks| index < tasks) {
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
        let untouched = match self.spec().await {
            Ok(spec) => summary::submitted(self.id, spec),
            Err(error) if is_own_trouble(&error) => troubled(summary::without_spec(self.id), &error),
            Err(error) => return Err(error),
        };
        if let Some(status) = self.end_if_orphaned().await? {
            return Ok(status);
        }
        let (mut status, fresh_for_ms) = match store.read(&store.layout.progress(self.id)).await {
            Ok(status) => (status, REFRESH_INTERVAL_MS + REPORT_SLACK_MS),
            Err(error) if error.kind() == ErrorKind::NotFound => (untouched, REPORT_SLACK_MS),
            Err(error) if is_own_trouble(&error) => (troubled(untouched, &error), REPORT_SLACK_MS),
            Err(error) => return Err(error),
        };
        if Clock::system().now_ms() > status.updated_ms.max(self.submitted_ms) + fresh_for_ms {
            if status.diagnostic.is_none() || status.waiting_for == Some(WaitingFor::Function) {
                self.note_absence(&mut status).await?;
            }
            self.note_hold(&mut status).await?;
        }
        Ok(status)
    }

    /// Ends the job if it belongs to an embedded cluster that has died, and returns its final summary.
    async fn end_if_orphaned(&self) -> Result<Option<JobStatus>> {
        let own_queue = self.client.embedded().map(|cluster| cluster.queue()).transpose()?;
        if own_queue != Some(self.queue()) && embedded::end_if_orphaned(self.store(), self.queue()).await? {
            return self.store().history(self.id).await;
        }
        Ok(None)
    }

    /// Adds why no JobTracker reports on the job.
    async fn note_absence(&self, status: &mut JobStatus) -> Result<()> {
        let function = if self.queue() == Queue::Cluster { self.store().job_tracker_function().await? } else { None };
        let lacks_nats = match &function {
            Some(function) => function.obstacle.as_ref().is_some_and(|obstacle| obstacle.is_awaited),
            None => self.client.bus().is_some_and(|bus| !bus.is_connected()),
        };
        status.waiting_for = Some(if lacks_nats { WaitingFor::Nats } else { WaitingFor::JobTracker });
        status.diagnostic = function.map(|function| function.excuse(Clock::system().now_ms()));
        Ok(())
    }

    /// Adds why the JobTracker has set the job aside, if it has.
    async fn note_hold(&self, status: &mut JobStatus) -> Result<()> {
        let cluster = self.store().cluster(self.queue()).await?.unwrap_or_default();
        if let Some(held) = cluster.hold_on(self.id, Clock::system().now_ms()) {
            status.waiting_for = Some(held.waiting_for);
            status.diagnostic = Some(held.diagnostic.clone());
        }
        Ok(())
    }
}

/// Whether a read failed for a cause in one job's own files. The job may go on all the same.
fn is_own_trouble(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Denied | ErrorKind::Newer)
}

fn troubled(mut status: JobStatus, error: &Error) -> JobStatus {
    status.waiting_for = Some(WaitingFor::Store);
    status.diagnostic = Some(error.to_string());
    status
}
