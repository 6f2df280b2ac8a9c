//! Following jobs in the background, so that Python can ask often and the store is polled no more for it.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use futures::{StreamExt, future::select_all};
use mayflow::{JobClient, JobId, JobState, JobStatus};
use mayflow_protocol::Result;
use tokio::{sync::watch, task::JoinSet, time::Instant};

/// None until the first poll has answered.
type Latest = watch::Receiver<Option<Result<JobStatus>>>;

pub(super) struct Followers {
    client: JobClient,
    latest: RefCell<BTreeMap<JobId, Latest>>,
    /// They hold the client, and with it the embedded cluster, so they end when this is dropped.
    tasks: RefCell<JoinSet<()>>,
}

impl Followers {
    pub(super) fn new(client: JobClient) -> Self {
        Self { client, latest: RefCell::default(), tasks: RefCell::default() }
    }

    /// The statuses of `jobs`, once all have ended, one has not succeeded, or `patience` is spent.
    pub(super) async fn wait(&self, jobs: &[JobId], patience: Duration) -> Result<Vec<JobStatus>> {
        let deadline = Instant::now() + patience;
        let mut followed: Vec<_> = jobs.iter().map(|job| self.follow(*job)).collect();
        loop {
            let statuses: Option<Result<Vec<_>>> =
                followed.iter_mut().map(|it| it.borrow_and_update().clone()).collect();
            let statuses = statuses.transpose().inspect_err(|_| self.forget(jobs))?;
            let is_known = statuses.is_some();
            match statuses {
                Some(statuses) if is_settled(&statuses) => {
                    self.forget(jobs);
                    return Ok(statuses);
                }
                Some(statuses) if Instant::now() >= deadline => return Ok(statuses),
                _ => {}
            }
            tokio::select! {
                _ = select_all(followed.iter_mut().map(|latest| Box::pin(changed(latest)))) => {}
                () = tokio::time::sleep_until(deadline), if is_known => {}
            }
        }
    }

    fn follow(&self, job: JobId) -> Latest {
        let start = || {
            let (sender, latest) = watch::channel(None);
            let mut tasks = self.tasks.borrow_mut();
            while tasks.try_join_next().is_some() {}
            tasks.spawn(follow(self.client.clone(), job, sender));
            latest
        };
        self.latest.borrow_mut().entry(job).or_insert_with(start).clone()
    }

    fn forget(&self, jobs: &[JobId]) {
        self.latest.borrow_mut().retain(|job, _| !jobs.contains(job));
    }
}

fn is_settled(statuses: &[JobStatus]) -> bool {
    let is_lost = |status: &JobStatus| status.state.is_finished() && status.state != JobState::Succeeded;
    statuses.iter().any(is_lost) || statuses.iter().all(|status| status.state.is_finished())
}

/// A job that has ended never changes.
async fn changed(latest: &mut Latest) {
    if latest.changed().await.is_err() {
        std::future::pending().await
    }
}

async fn follow(client: JobClient, job: JobId, sender: watch::Sender<Option<Result<JobStatus>>>) {
    let mut statuses = match client.job(job).await {
        Ok(job) => job.progress(),
        Err(error) => return drop(sender.send_replace(Some(Err(error)))),
    };
    while let Some(status) = statuses.next().await
        && sender.send(Some(status)).is_ok()
    {}
}
