//! Waiting for each change of a job's status.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use mayflow_io::bus::{Bus, Topic};
use mayflow_protocol::{ErrorKind, Result, message::Message, status::JobStatus};

use super::RunningJob;

const FIRST_POLL: Duration = Duration::from_millis(25);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// Polls of S3 cost money, and NATS says at once when the job ends.
const POLL_WITH_NATS: Duration = Duration::from_secs(1);
/// How many polls in a row may find the store unavailable before following the job fails.
const MAX_FAILED_POLLS: u32 = 60;

/// Polls the store. A message that the job has finished only cuts a wait short.
pub(super) struct Follower {
    job: RunningJob,
    finished: Option<BoxStream<'static, Message>>,
    last: Option<JobStatus>,
    delay: Duration,
}

impl Follower {
    pub(super) fn new(job: RunningJob) -> Self {
        Self { job, finished: None, last: None, delay: FIRST_POLL }
    }

    /// The next status that differs from the last.
    pub(super) async fn next(&mut self) -> Result<JobStatus> {
        match (&self.last, self.job.client.bus()) {
            (Some(_), _) => self.pause().await,
            (None, Some(bus)) => self.finished = Some(bus.listen(&[Topic::Job(self.job.id())]).await?),
            (None, None) => {}
        }
        let mut failed_polls = 0;
        loop {
            match self.job.poll().await {
                Ok(status) if self.last.as_ref() != Some(&status) => return Ok(self.last.insert(status).clone()),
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
