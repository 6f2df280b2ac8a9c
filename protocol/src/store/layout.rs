//! Where everything is in the store. `docs/storage.md` has the same tree.

use crate::{
    AttemptId, JobId, TaskKind,
    clock::day_stamp,
    digest,
    fs::Location,
    plan::Plan,
    queue::Queue,
    shuffle::MapOutput,
    spec::{JobSpec, ProgramHash, ProgramRef},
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

    pub(super) fn create_probe(&self) -> Location {
        self.root.join("probe")
    }

    pub fn specs(&self) -> Location {
        self.root.join("specs")
    }

    /// Grouped by minute, so that choosing an ID lists only that minute's jobs.
    pub(super) fn specs_beside(&self, job: JobId) -> Location {
        self.specs().join(job.minute())
    }

    pub fn spec(&self, job: JobId) -> Location {
        self.specs_beside(job).join(format_args!("{job}.json"))
    }

    pub fn key(&self, key_digest: &str) -> Location {
        self.root.join(format_args!("keys/{key_digest}.json"))
    }

    pub fn claims(&self, output: &Location) -> Location {
        self.root.join(format_args!("claims/{}", digest(output.as_str())))
    }

    pub fn histories(&self) -> Location {
        self.root.join("history")
    }

    /// The final summary. Its existence is what makes a job finished.
    pub fn history(&self, job: JobId) -> Location {
        self.histories().join(format_args!("{job}.json"))
    }

    /// What is kept until the job retires.
    pub fn job(&self, job: JobId) -> Location {
        self.root.join(format_args!("jobs/{job}"))
    }

    /// The plan of a job whose spec has none.
    pub fn plan(&self, job: JobId) -> Location {
        self.job(job).join("plan.json")
    }

    pub fn splits(&self, job: JobId, plan: &Plan, page: usize) -> Location {
        self.job(job).join(format_args!("plans/{}/splits-{page}.json", plan.id))
    }

    pub fn cuts(&self, job: JobId, plan: &Plan) -> Location {
        self.job(job).join(format_args!("plans/{}/cuts.json", plan.id))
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

    pub fn scratches(&self) -> Location {
        self.root.join("scratch")
    }

    /// What is deleted as soon as the job ends.
    pub fn scratch(&self, job: JobId) -> Location {
        self.scratches().join(job)
    }

    pub fn shuffle_object(&self, attempt: AttemptId) -> Location {
        self.scratch(attempt.job()).join(format_args!("shuffle/{attempt}"))
    }

    /// The object of `output`, which an attempt of `kind` wrote.
    pub fn map_output(&self, job: JobId, spec: &JobSpec, kind: TaskKind, output: &MapOutput) -> Location {
        match (&spec.cache, &output.cached) {
            (Some(cache), Some(name)) => self.cache(cache).join(name),
            _ => self.shuffle_object(output.attempt(job, kind)),
        }
    }

    pub fn shuffle_inputs(&self, job: JobId, reader: TaskKind, round: u32) -> Location {
        self.scratch(job).join(format_args!("{}-inputs-{round}.json", reader.name()))
    }

    pub fn manifest(&self, attempt: AttemptId) -> Location {
        self.scratch(attempt.job()).join(format_args!("manifests/{attempt}.json"))
    }

    /// A note of each multipart upload, written before its first part, so that it can be aborted whoever dies.
    pub fn upload_notes(&self, job: JobId) -> Location {
        self.scratch(job).join("uploads")
    }

    pub fn upload_note(&self, job: JobId, upload_id: &str) -> Location {
        self.upload_notes(job).join(format_args!("{}.json", digest(upload_id)))
    }

    pub fn cluster(&self) -> Location {
        self.root.join("cluster.json")
    }

    pub fn caches(&self) -> Location {
        self.root.join("cache")
    }

    /// The kept map outputs of one version of one job. Each is in a folder named after the day on which it expires.
    pub fn cache(&self, name: &str) -> Location {
        self.caches().join(name)
    }

    pub fn cache_catalog(&self, name: &str) -> Location {
        self.cache(name).join("catalog.json")
    }

    pub fn cache_marker(&self, name: &str, expiry_day: u64) -> Location {
        self.cache(name).join(format_args!("{expiry_day}/planned"))
    }

    pub fn cache_entry(&self, name: &str, key: &str) -> Location {
        self.cache(name).join(format_args!("entries/{key}.json"))
    }

    pub fn pipeline(&self, id: &str) -> Location {
        self.root.join(format_args!("pipelines/{id}.json"))
    }

    pub fn intermediate(&self, key_digest: &str) -> Location {
        self.root.join(format_args!("intermediate/{key_digest}"))
    }

    pub fn side_file(&self, hash: ProgramHash, submitted_ms: u64) -> Location {
        self.cached_programs().join(format_args!("{}/{hash}", day_stamp(submitted_ms)))
    }

    pub fn cached_programs(&self) -> Location {
        self.root.join("programs/cache")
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
