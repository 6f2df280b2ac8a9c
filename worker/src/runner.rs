//! What the TaskTracker needs of whatever runs its tasks.

use std::sync::Mutex;

use async_trait::async_trait;
use mayflow_protocol::{
    JobId,
    task::{Launch, Outcome, Progress},
};
use tokio_util::sync::CancellationToken;

use crate::lock;

/// Runs attempts: in child processes, on threads, or in a simulation.
#[async_trait]
pub trait TaskRunner: Send + Sync {
    /// Runs one attempt to its end, which must come promptly once it is killed.
    async fn run(&self, attempt: &Attempt) -> Outcome;

    /// Drops what is kept for a job, none of whose attempts is running.
    fn end_job(&self, job: JobId);

    /// Called about once a second: tidies up, and says whether there is disk space for more tasks.
    fn has_room(&self) -> bool {
        true
    }
}

/// An attempt in a slot, shared by the tracker and the runner.
#[derive(Debug)]
pub struct Attempt {
    /// What to run.
    pub launch: Launch,
    pub(crate) kill: CancellationToken,
    progress: Mutex<Progress>,
}

impl Attempt {
    pub(crate) fn new(launch: Launch) -> Self {
        Self { launch, kill: CancellationToken::new(), progress: Mutex::default() }
    }

    /// Resolves when the attempt must stop, with the outcome to report.
    pub async fn killed(&self) -> Outcome {
        self.kill.cancelled().await;
        Outcome::Released("its worker was told to stop it".into())
    }

    /// Sets what the next heartbeat says.
    pub fn report(&self, progress: Progress) {
        *lock(&self.progress) = progress;
    }

    pub(crate) fn progress(&self) -> Progress {
        lock(&self.progress).clone()
    }
}
