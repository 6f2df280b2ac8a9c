//! Where everything is in the store. `docs/upgrades.md` has the same tree.

mod tasks;

use mayflow_protocol::{
    AttemptId, JobId, Location, Queue, digest,
    spec::{ProgramHash, ProgramRef},
};

/// The two logs of an attempt.
pub const LOG_STREAMS: [&str; 2] = ["stdout", "stderr"];

/// Names the files of a store.
#[derive(Clone, Debug)]
pub struct Layout {
    root: Location,
}

#[allow(missing_docs)]
impl Layout {
    pub fn new(root: Location) -> Self {
        Self { root }
    }

    pub fn root(&self) -> &Location {
        &self.root
    }

    pub fn embedded_queues(&self) -> Location {
        self.root.join("embedded")
    }

    pub fn queue(&self, queue: Queue) -> Location {
        match queue {
            Queue::Cluster => self.root.clone(),
            Queue::Embedded(number) => self.embedded_queues().join(number),
        }
    }

    pub fn live(&self, queue: Queue) -> Location {
        self.queue(queue).join("live")
    }

    pub fn epochs(&self, queue: Queue) -> Location {
        self.queue(queue).join("epochs")
    }

    pub(super) fn probe(&self) -> Location {
        self.root.join("probe")
    }

    pub fn keys(&self) -> Location {
        self.root.join("keys")
    }

    pub fn key(&self, key_digest: &str) -> Location {
        self.keys().join(format_args!("{key_digest}.json"))
    }

    pub(super) fn all_claims(&self) -> Location {
        self.root.join("claims")
    }

    pub fn claims(&self, output: &Location) -> Location {
        self.all_claims().join(digest(output.as_str()))
    }

    pub(super) fn unreported(&self, output: &Location) -> Location {
        self.root.join(format_args!("unreported/{}", digest(output.as_str())))
    }

    pub fn histories(&self) -> Location {
        self.root.join("history")
    }

    /// The final summary. Its existence is what makes a job finished.
    pub fn history(&self, job: JobId) -> Location {
        self.histories().join(format_args!("{job}.json"))
    }

    pub fn progress(&self, job: JobId) -> Location {
        self.job(job).join("progress.json")
    }

    pub fn log(&self, job: JobId) -> Location {
        self.job(job).join("log")
    }

    pub fn log_record(&self, job: JobId, sequence: u64) -> Location {
        self.log(job).join(format_args!("{sequence:010}.json"))
    }

    pub fn snapshots(&self, job: JobId) -> Location {
        self.job(job).join("snapshots")
    }

    /// The state after the record `sequence`.
    pub fn snapshot(&self, job: JobId, sequence: u64) -> Location {
        self.snapshots(job).join(format_args!("{sequence:010}.json"))
    }

    pub fn attempt_logs(&self, job: JobId) -> Location {
        self.job(job).join("logs")
    }

    pub fn attempt_log(&self, attempt: AttemptId, stream: &str) -> Location {
        self.attempt_logs(attempt.job()).join(format_args!("{attempt}.{stream}"))
    }

    pub fn cluster(&self, queue: Queue) -> Location {
        self.queue(queue).join("cluster.json")
    }

    pub fn pipeline(&self, id: &str) -> Location {
        self.root.join(format_args!("pipelines/{id}.json"))
    }

    /// What the templates say of the worker function's Python, which clients must know while no function runs.
    pub fn function_python(&self) -> Location {
        self.root.join("function-python.json")
    }

    /// What a JobTracker that is a function says of itself while it does not lead.
    pub fn job_tracker_function(&self) -> Location {
        self.root.join("jobtracker-function.json")
    }

    /// What `hdfs:///` means to the commands that stand in for Hadoop's.
    pub fn hdfs(&self) -> Location {
        self.root.join("hdfs")
    }

    pub fn intermediates(&self) -> Location {
        self.root.join("intermediate")
    }

    /// Whether an output is only for later jobs, and is deleted once they have read it.
    pub fn is_intermediate(&self, output: &Location) -> bool {
        output.below(&self.intermediates()).is_some()
    }

    pub fn intermediate(&self, key_digest: &str) -> Location {
        self.intermediates().join(key_digest)
    }

    /// The executable and its hash, unless the host process has the code.
    pub fn program(&self, program: &ProgramRef) -> Option<(Location, ProgramHash)> {
        match *program {
            ProgramRef::Host => None,
            ProgramRef::Published(hash) => Some((self.root.join(format_args!("programs/published/{hash}")), hash)),
            ProgramRef::Cached(hash, day) => Some((self.cached_programs().join(format_args!("{day}/{hash}")), hash)),
        }
    }
}

/// What a file's name says before its first dot: a job, an attempt or a number.
pub fn stem<T: std::str::FromStr>(file: &Location) -> Option<T> {
    file.name().split('.').next()?.parse().ok()
}
