//! Runs the embedded cluster's attempts: on threads if this process has their code, so that tests and debuggers see them.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use mayflow_engine::task::{JobContext, Monitor};
use mayflow_protocol::{Error, JobId, Result, fs::Storage, spec::ProgramRef, store::Store, task::Outcome};
use mayflow_worker::{Attempt, ChildOptions, ChildRunner, Scratch, TaskRunner};
use tokio::sync::{OnceCell, oneshot};

use crate::{ClientOptions, Registry};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A thread cannot be killed. One that does not reach its next record in this time is left behind.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// As much as a child process has on its main thread.
const STACK_BYTES: usize = 8 << 20;

pub(super) struct ThreadRunner {
    storage: Arc<Storage>,
    store: Store,
    scratch: PathBuf,
    children: ChildRunner,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the spec's write ID, which is known before the job's.
    code: HashMap<u64, Registry>,
    jobs: HashMap<JobId, Arc<OnceCell<Arc<JobContext>>>>,
}

impl ThreadRunner {
    pub(super) fn new(storage: Arc<Storage>, store: Store, options: &ClientOptions) -> Result<Self> {
        let folder = Scratch::create(&std::env::temp_dir())?;
        let scratch = folder.path().to_owned();
        // With no other worker to take the task, a full disk should fail the job and not stall it.
        let options = ChildOptions {
            host_program: PathBuf::new(),
            s3_endpoint: options.s3_endpoint.clone(),
            slots: options.slot_count(),
            min_free_bytes: 0,
        };
        Ok(Self {
            children: ChildRunner::new(store.clone(), folder, options),
            storage,
            store,
            scratch,
            state: Mutex::default(),
        })
    }

    pub(super) fn register(&self, write_id: u64, code: Registry) {
        self.state().code.insert(write_id, code);
    }

    pub(super) fn unregister(&self, write_id: u64) {
        self.state().code.remove(&write_id);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn try_run(&self, attempt: &Attempt) -> Result<Outcome> {
        let (launch, id) = (attempt.launch, attempt.launch.attempt.job());
        let cell = self.state().jobs.entry(id).or_default().clone();
        let load =
            || JobContext::load(self.storage.clone(), self.store.layout.root().clone(), id, self.scratch.clone());
        let job = cell.get_or_try_init(load).await?.clone();
        if job.spec().program != ProgramRef::Host {
            return Ok(self.children.run(attempt).await);
        }
        let code = self.state().code.get(&job.spec().write_id).cloned();
        let code =
            code.ok_or_else(|| Error::invalid("the process that had this job's code has ended. Submit the job again"))?;

        let (monitor, (sender, mut ended)) = (StopOnDrop(Arc::default()), oneshot::channel());
        let shared = monitor.0.clone();
        let thread = std::thread::Builder::new().name(launch.attempt.to_string()).stack_size(STACK_BYTES);
        thread
            .spawn(move || sender.send(job.run(&code.0, launch, &shared)))
            .map_err(|error| Error::io("start a thread", &error))?;
        loop {
            tokio::select! {
                outcome = &mut ended => return outcome.map_err(|_| Error::other("the task's thread ended with no result")),
                () = tokio::time::sleep(REPORT_INTERVAL) => attempt.report(monitor.0.progress()),
                outcome = attempt.killed() => {
                    drop(monitor);
                    if tokio::time::timeout(STOP_TIMEOUT, ended).await.is_err() {
                        tracing::debug!(attempt = %launch.attempt, "left a killed attempt's thread running");
                    }
                    return Ok(outcome);
                }
            }
        }
    }
}

struct StopOnDrop(Arc<Monitor>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

#[async_trait]
impl TaskRunner for ThreadRunner {
    async fn run(&self, attempt: &Attempt) -> Outcome {
        self.try_run(attempt).await.unwrap_or_else(|error| Outcome::from_error(&error))
    }

    fn end_job(&self, job: JobId) {
        self.children.end_job(job);
        let context = self.state().jobs.remove(&job);
        if let Some(context) = context.as_deref().and_then(OnceCell::get) {
            self.unregister(context.spec().write_id);
        }
    }

    fn has_room(&self) -> bool {
        self.children.has_room()
    }
}
