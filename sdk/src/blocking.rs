//! The client, for programs with no async runtime. Its methods must not be called from async code.

use std::{path::Path, sync::Arc};

use futures::{Stream, StreamExt};
use mayflow_io::process::runtime;
use mayflow_protocol::Result;
use tokio::runtime::Runtime;

use crate::{
    AttemptId, AttemptLog, ClientOptions, Counters, Error, Job, JobId, JobPlan, JobStatus, Pipeline, Priority,
    ProgramHash,
};

/// The blocking form of [`crate::JobClient`].
#[derive(Clone, Debug)]
pub struct JobClient {
    inner: crate::JobClient,
    runtime: Arc<Runtime>,
}

/// The blocking form of [`crate::RunningJob`].
#[derive(Clone, Debug)]
pub struct RunningJob {
    inner: crate::RunningJob,
    runtime: Arc<Runtime>,
}

/// The blocking form of [`crate::RunningPipeline`].
#[derive(Clone, Debug)]
pub struct RunningPipeline {
    inner: crate::RunningPipeline,
    runtime: Arc<Runtime>,
}

macro_rules! forward {
    ($owner:ident: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        #[doc = concat!("See [`crate::", stringify!($owner), "::", stringify!($name), "`].")]
        pub fn $name(&self, $($argument: $type),*) -> Result<$result> {
            self.runtime.block_on(self.inner.$name($($argument),*))
        }
    )+};
}

impl JobClient {
    /// See [`crate::JobClient::from_env`].
    pub fn from_env() -> Result<Self> {
        Self::connect(ClientOptions::from_env())
    }

    /// See [`crate::JobClient::connect`].
    pub fn connect(options: ClientOptions) -> Result<Self> {
        if tokio::runtime::Handle::try_current().is_ok() {
            return Err(Error::invalid("the blocking client cannot be used in async code. Use `mayflow::JobClient`"));
        }
        let runtime = Arc::new(runtime(1)?);
        Ok(Self { inner: runtime.block_on(crate::JobClient::connect(options))?, runtime })
    }

    /// See [`crate::JobClient::submit`].
    pub fn submit(&self, job: Job) -> Result<RunningJob> {
        Ok(RunningJob { inner: self.runtime.block_on(self.inner.submit(job))?, runtime: self.runtime.clone() })
    }

    /// See [`crate::JobClient::job`].
    pub fn job(&self, id: JobId) -> Result<RunningJob> {
        Ok(RunningJob { inner: self.runtime.block_on(self.inner.job(id))?, runtime: self.runtime.clone() })
    }

    /// See [`crate::JobClient::submit_pipeline`].
    pub fn submit_pipeline(&self, pipeline: Pipeline) -> Result<RunningPipeline> {
        Ok(RunningPipeline {
            inner: self.runtime.block_on(self.inner.submit_pipeline(pipeline))?,
            runtime: self.runtime.clone(),
        })
    }

    /// See [`crate::JobClient::pipeline`].
    pub fn pipeline(&self, id: &str) -> Result<RunningPipeline> {
        Ok(RunningPipeline { inner: self.runtime.block_on(self.inner.pipeline(id))?, runtime: self.runtime.clone() })
    }

    forward! { JobClient:
        fn plan(job: Job) -> JobPlan;
        fn jobs(finished: usize) -> Vec<JobStatus>;
        fn publish(program: impl AsRef<Path>) -> ProgramHash;
    }
}

impl RunningJob {
    /// See [`crate::RunningJob::id`].
    pub fn id(&self) -> JobId {
        self.inner.id()
    }

    forward! { RunningJob:
        fn status() -> JobStatus;
        fn counters() -> Counters;
        fn wait() -> JobStatus;
        fn kill() -> ();
        fn set_priority(priority: Priority) -> ();
        fn kill_task(attempt: AttemptId) -> ();
        fn fail_task(attempt: AttemptId) -> ();
    }

    /// See [`crate::RunningJob::progress`].
    pub fn progress(&self) -> impl Iterator<Item = Result<JobStatus>> {
        self.iterate(self.inner.progress())
    }

    /// See [`crate::RunningJob::logs`].
    pub fn logs(&self) -> impl Iterator<Item = Result<AttemptLog>> {
        self.iterate(self.inner.logs())
    }

    fn iterate<S: Stream + Unpin>(&self, mut stream: S) -> impl Iterator<Item = S::Item> {
        std::iter::from_fn(move || self.runtime.block_on(stream.next()))
    }
}

impl RunningPipeline {
    /// See [`crate::RunningPipeline::id`].
    pub fn id(&self) -> &str {
        self.inner.id()
    }

    /// See [`crate::RunningPipeline::steps`].
    pub fn steps(&self) -> impl Iterator<Item = (&str, RunningJob)> {
        self.inner.steps().map(|(name, inner)| (name, RunningJob { inner, runtime: self.runtime.clone() }))
    }

    forward! { RunningPipeline:
        fn wait() -> Vec<JobStatus>;
        fn kill() -> ();
    }
}
