//! The store: the only truth about every job.

mod cache;
mod claim;
mod conditions;
mod in_place;
mod keys;
mod layout;
mod live;
mod log;
mod output;
mod partitioning;
mod pipeline;
mod submit;
mod unreported;

use std::{fmt::Display, str::FromStr, sync::Arc, time::Duration};

use bytes::Bytes;
pub use cache::CacheEntry;
pub use in_place::{check_apart_from, check_replaceable, check_spares_inputs};
pub use keys::Run;
pub use layout::{LOG_STREAMS, Layout, stem};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Location, Queue, Result,
    cluster::{ClusterStatus, JobTrackerFunction},
    envelope::STORE,
    plan::Plan,
    settings::REQUESTER_PAYS,
    spec::JobSpec,
    stage::StageSpec,
    status::{JobState, JobStatus},
    summary,
};
pub use output::Mark;
pub use partitioning::spelt_alike;
pub use pipeline::{PipelineRecord, StepRecord};
use serde::{Serialize, de::DeserializeOwned};

pub use crate::fs::PARALLEL_REQUESTS;
use crate::{
    catalog::{Catalogs, Rest},
    fs::{FileSystem, Protection, if_found},
};

/// How often a create is sent before its outcome is given up as unknown.
const CREATE_TRIES: u32 = 4;

/// Who wrote a create-only file.
#[derive(Debug, PartialEq, Eq)]
pub enum Created {
    /// This call did, or an earlier one with the same bytes.
    Ours,
    /// Someone else did, and wrote these bytes.
    Theirs(Bytes),
}

/// A file system and the layout of Mayflow's state on it.
#[derive(Clone)]
pub struct Store {
    /// The files, of the store and of jobs' outputs.
    pub fs: Arc<dyn FileSystem>,
    /// Their names.
    pub layout: Layout,
    /// What reaches the catalogs of the tables that jobs write.
    pub catalogs: Arc<dyn Catalogs>,
}

impl Store {
    /// The store under `root`.
    pub fn new(fs: Arc<dyn FileSystem>, root: Location) -> Self {
        Self { fs, layout: Layout::new(root), catalogs: Arc::new(Rest) }
    }

    /// The file system through which a job reaches its own files.
    pub fn fs_for(&self, spec: &JobSpec) -> Arc<dyn FileSystem> {
        let Self { fs, .. } = self.writing(spec);
        let payer = if spec.settings.get(&REQUESTER_PAYS) { fs.as_payer() } else { None };
        payer.unwrap_or(fs)
    }

    /// The same store, through which the output of a job is written as its settings say.
    pub fn writing(&self, spec: &JobSpec) -> Self {
        let protection = Protection::of_output(&spec.settings);
        let is_plain = protection == Protection::default() || spec.output.is_within(self.layout.root());
        let fs = if is_plain { None } else { self.fs.protecting(&spec.output, protection) };
        Self { fs: fs.unwrap_or_else(|| self.fs.clone()), ..self.clone() }
    }

    /// Whether its requests cost money.
    pub fn is_billed(&self) -> bool {
        self.layout.root().as_s3().is_some()
    }

    /// Reads a record.
    pub async fn read<T: DeserializeOwned>(&self, file: &Location) -> Result<T> {
        decode(file, &self.fs.get(file).await?)
    }

    /// Writes a record, replacing any.
    pub async fn write(&self, file: &Location, record: &impl Serialize) -> Result<()> {
        self.fs.put(file, STORE.encode(record)?).await
    }

    /// Creates a file unless it exists, and finds out whose it is.
    ///
    /// A refusal proves nothing: it may answer our own retry, or a race that nobody has won. Only
    /// reading back decides, so `content` must differ from any rival's. After an error the outcome is unknown.
    pub async fn create(&self, file: &Location, content: Bytes) -> Result<Created> {
        // The error of a try that may yet take effect, which no later refusal may hide.
        let mut doubt = None;
        for tries in 1..=CREATE_TRIES {
            match self.fs.create(file, content.clone()).await {
                Ok(()) => return Ok(Created::Ours),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) if error.kind() == ErrorKind::Unavailable => doubt = Some(error),
                Err(error) => return Err(doubt.unwrap_or(error)),
            }
            match if_found(self.fs.get(file).await).map_err(|error| doubt.clone().unwrap_or(error))? {
                Some(found) if found == content => return Ok(Created::Ours),
                Some(found) => return Ok(Created::Theirs(found)),
                None => tokio::time::sleep(Duration::from_millis(20) * tries).await,
            }
        }
        Err(Error::new(ErrorKind::Unavailable, format!("cannot write {file}: the store keeps refusing it. Try again")))
    }

    /// A job's spec.
    pub async fn spec(&self, job: JobId) -> Result<JobSpec> {
        self.read_known(&self.layout.spec(job), job).await
    }

    /// A job's spec, for work that must go on without it. Only an outage is an error.
    pub async fn readable_spec(&self, job: JobId) -> Result<Option<JobSpec>> {
        match self.spec(job).await {
            Ok(spec) => Ok(Some(spec)),
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            Err(error) => {
                tracing::debug!(%job, "going on without its spec: {error}");
                Ok(None)
            }
        }
    }

    /// The plan of a stage's files, which is in the spec unless a setup task made it.
    pub async fn plan(&self, job: JobId, stage: &StageSpec) -> Result<Plan> {
        match &stage.plan {
            Some(plan) => Ok(plan.clone()),
            None => self.read(&self.layout.plan(job)).await,
        }
    }

    /// Reads a record that only saves work, unless it is missing, damaged or newer.
    pub async fn read_if_sound<T: DeserializeOwned>(&self, file: &Location) -> Result<Option<T>> {
        match self.read(file).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Corrupt | ErrorKind::Newer) => {
                Ok(None)
            }
            record => record.map(Some),
        }
    }

    /// Reads the record of something that a user named by its `id`.
    async fn read_known<T: DeserializeOwned>(&self, file: &Location, id: impl Display) -> Result<T> {
        let unknown = || format!("there is no {id} in {}. Check the ID and the store", self.layout.root());
        if_found(self.read(file).await)?.ok_or_else(|| Error::new(ErrorKind::NotFound, unknown()))
    }

    /// A job's final summary, if it has finished.
    pub async fn history(&self, job: JobId) -> Result<Option<JobStatus>> {
        match self.read(&self.layout.history(job)).await {
            Err(damage) if damage.kind() == ErrorKind::Corrupt => self.salvage_history(job, &damage).await.map(Some),
            read => if_found(read),
        }
    }

    /// What the spec and the output tell of a job whose summary is damaged.
    async fn salvage_history(&self, job: JobId, damage: &Error) -> Result<JobStatus> {
        let Some(spec) = self.readable_spec(job).await? else {
            return Ok(summary::unreadable(summary::without_spec(job), damage));
        };
        let mut status = summary::unreadable(summary::submitted(job, &spec), damage);
        match self.mark_on_output(&spec).await {
            Ok(Mark::Ours) => status.state = JobState::Succeeded,
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Ok(_) | Err(_) => {}
        }
        Ok(status)
    }

    /// The leader's latest summary of the cluster, if one has ever led.
    pub async fn cluster(&self, queue: Queue) -> Result<Option<ClusterStatus>> {
        self.read_if_sound(&self.layout.cluster(queue)).await
    }

    /// What the JobTracker last said of itself, if it is a function.
    pub async fn job_tracker_function(&self) -> Result<Option<JobTrackerFunction>> {
        self.read_if_sound(&self.layout.job_tracker_function()).await
    }

    /// Makes a job finished. The first summary stands, so a stale JobTracker cannot change it.
    pub async fn finish(&self, status: &JobStatus) -> Result<()> {
        self.create(&self.layout.history(status.id), STORE.encode(status)?).await.map(drop)
    }

    /// Whether a job has finished.
    pub async fn is_finished(&self, job: JobId) -> Result<bool> {
        Ok(self.fs.head(&self.layout.history(job)).await?.is_some())
    }

    /// The folders in `parent` that are named after a `T`.
    pub async fn folders_in<T: FromStr>(&self, parent: &Location) -> Result<Vec<(T, Location)>> {
        let folders = self.fs.children(parent).await?.unwrap_or_default().folders;
        Ok(folders.into_iter().filter_map(|folder| Some((stem(&folder)?, folder))).collect())
    }

    /// The jobs that files below `folder` are named after, in order.
    pub async fn jobs_in(&self, folder: &Location) -> Result<Vec<JobId>> {
        let mut jobs: Vec<_> =
            self.fs.list(folder, None).await?.iter().filter_map(|file| stem(&file.location)).collect();
        jobs.sort();
        Ok(jobs)
    }
}

/// Decodes `content`, naming `file` in any error.
pub fn decode<T: DeserializeOwned>(file: &Location, content: &[u8]) -> Result<T> {
    STORE.decode(content).map_err(|error| error.context(format_args!("cannot read {file}")))
}
