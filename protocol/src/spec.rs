//! What a job is: fixed at submission, and read by every process that works on it.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    Error, JobId, Location, OutputMode, Protocol, Queue, Result,
    file::FileStatus,
    is_default,
    output::{STAGING_FOLDER, tag_of},
    plan::{Page, Split},
    python::{self, Python},
    settings::{OUTPUT_MODE, POOL, REDUCES, Scope, Settings, WEBHOOK},
    stage::{Input, StageSpec},
    table::TableOutput,
    trace::TraceParent,
};

/// Everything about a job except its splits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSpec {
    /// The name that people see.
    pub name: String,
    /// Who submitted it; nobody, in the specs of release 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: String,
    /// When the client began to submit it.
    pub submitted_ms: u64,
    /// Tells this submission's writes from those of an identical one.
    pub write_id: u64,
    /// The digest of the idempotency key.
    pub key: Option<String>,
    /// Which JobTracker schedules it.
    pub queue: Queue,
    /// The executable that runs its tasks.
    pub program: ProgramRef,
    /// The program that embedded the cluster, as it was then, if that can replay an attempt.
    pub executable: Option<FileStatus>,
    /// The name under which that program knows the job.
    pub job_type: String,
    /// The settings that the user gave.
    pub settings: Settings,
    /// The files that its tasks get a copy of.
    pub side_files: Vec<SideFile>,
    /// The stages that come before the last, each after those that it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<StageSpec>,
    /// The stage that writes the output. Most jobs have no other.
    #[serde(flatten)]
    pub last: StageSpec,
    /// The stored [`Pins`] of a job that a setup task plans, if its run found some of its files beforehand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: Option<ProgramHash>,
    /// The folder that receives the parts.
    pub output: Location,
    /// The Delta or Iceberg table whose files those become, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub table: Option<TableOutput>,
    /// The number of the output's list of the files that it had taken in, when the job was submitted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken: Option<i64>,
    /// A digest of its code and of its input files, if `ensure` runs it again when those change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fingerprint: Option<String>,
    /// Its place in a pipeline.
    pub step: Option<PipelineStep>,
    /// The finished jobs whose intermediate outputs it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub persisted: Vec<JobId>,
    /// The span of its submission.
    pub trace: TraceParent,
    /// That of the client which submitted it. Specs of protocol 2 have another name for this, and those of 1 lack it.
    #[serde(default = "first_protocol", alias = "needs")]
    pub protocol: Protocol,
    /// What its workers must have, if its code is in Python.
    #[serde(default, skip_serializing_if = "is_default")]
    pub python: Option<Python>,
}

fn first_protocol() -> Protocol {
    Protocol(1)
}

impl JobSpec {
    /// The spec of a job that has nothing else set.
    pub fn new(job_type: &str, output: Location) -> Self {
        Self {
            name: job_type.to_owned(),
            user: String::new(),
            submitted_ms: 0,
            write_id: 0,
            key: None,
            queue: Queue::Cluster,
            program: ProgramRef::Host,
            executable: None,
            job_type: job_type.to_owned(),
            settings: Settings::default(),
            side_files: Vec::new(),
            earlier: Vec::new(),
            last: StageSpec::default(),
            pins: None,
            output,
            table: None,
            taken: None,
            fingerprint: None,
            step: None,
            persisted: Vec::new(),
            trace: TraceParent::default(),
            protocol: Protocol::CURRENT,
            python: None,
        }
    }

    /// The place of its last stage.
    pub fn last_stage(&self) -> u32 {
        self.earlier.len() as u32
    }

    /// The stage at this place, or the last.
    pub fn stage(&self, stage: u32) -> &StageSpec {
        self.earlier.get(stage as usize).unwrap_or(&self.last)
    }

    /// Its stages, in order.
    pub fn stages(&self) -> impl Iterator<Item = &StageSpec> {
        self.earlier.iter().chain([&self.last])
    }

    /// The same, to be changed.
    pub fn stages_mut(&mut self) -> impl Iterator<Item = &mut StageSpec> {
        self.earlier.iter_mut().chain([&mut self.last])
    }

    /// The inputs of all of its stages.
    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.stages().flat_map(|stage| &stage.inputs)
    }

    /// The settings as a stage's tasks see them.
    pub fn settings_of(&self, stage: u32) -> Result<Settings> {
        let mut settings = self.settings.overlaid(&self.stage(stage).settings);
        if stage < self.last_stage() {
            settings.take(Scope::Output);
        }
        self.stage(stage)
            .reduces
            .into_iter()
            .try_fold(settings, |settings, reduces| settings.with(REDUCES.name, reduces))
    }

    /// Whether its code is a chain of Python's operators.
    pub fn is_python(&self) -> bool {
        self.job_type == python::JOB_TYPE
    }

    /// The pool whose share of the slots it uses.
    pub fn pool(&self) -> &str {
        self.settings.get(&POOL).unwrap_or(&self.user)
    }

    /// The URLs to call when it ends, and when its pipeline does.
    pub fn webhooks(&self) -> impl Iterator<Item = &str> {
        self.settings.get(&WEBHOOK).into_iter().chain(self.pipeline_end().map(|(_, end)| end.webhook.as_str()))
    }

    /// Its pipeline's ID and webhook, if this step holds that.
    pub fn pipeline_end(&self) -> Option<(&str, &PipelineEnd)> {
        let step = self.step.as_ref()?;
        Some((&step.pipeline, step.end.as_ref()?))
    }

    /// The jobs that must have succeeded, and whose outputs must still be there, before it starts.
    pub fn after(&self) -> impl Iterator<Item = JobId> {
        self.step.iter().flat_map(|step| &step.after).chain(&self.persisted).copied()
    }

    /// What it does with an output that already has files.
    pub fn mode(&self) -> OutputMode {
        self.settings.get(&OUTPUT_MODE)
    }

    /// Its output, as a later job would name that.
    pub fn named_output(&self) -> &Location {
        self.table.as_ref().map_or(&self.output, |table| &table.name)
    }

    /// Whether its output may already have files.
    pub fn is_in_place(&self) -> bool {
        self.mode() != OutputMode::Create || self.table.is_some()
    }

    /// Whether its commit takes rows away.
    pub fn replaces_rows(&self) -> bool {
        matches!(self.mode(), OutputMode::Overwrite | OutputMode::ReplacePartitions)
    }

    /// Whether it deletes their files, which a table keeps for its earlier versions.
    pub fn replaces_files(&self) -> bool {
        self.replaces_rows() && self.table.is_none()
    }

    /// What stands in the name of each file that it writes in place, so that none takes the place of another job's.
    pub fn tag(&self) -> Option<String> {
        self.is_in_place().then(|| tag_of(self.write_id))
    }

    /// Whether the file `name` in its output is its own, as far as the name shows.
    pub fn has_written(&self, name: &str) -> bool {
        self.tag().is_none_or(|tag| name.contains(&tag))
    }

    /// The digest of its key, if it appends. The runs of one `ensure` share it.
    pub fn append_key(&self) -> Option<&str> {
        self.key.as_deref().filter(|_| self.mode() == OutputMode::Append)?.split('/').next()
    }

    /// How many of its `files` a stage may set aside. A plan of protocol 1 may have cut such a file among several maps.
    pub fn bad_files_allowed(&self, stage: u32, files: u64) -> u64 {
        let may_not = self.protocol == Protocol(1) || self.stage(stage).needs_every_file;
        if may_not { 0 } else { self.settings.bad_files_allowed(files) }
    }

    /// Where attempts stage a local output's files: on the same disk, so that commit is a rename.
    pub fn staging_folder(&self) -> Location {
        self.output.join(format_args!("{STAGING_FOLDER}/{:016x}", self.write_id))
    }
}

/// The files of some of a job's inputs, by their place in its spec. Each step of a run reads a source as it was then.
pub type Pins = BTreeMap<usize, Pinned>;

/// The files of one input. They are stored as a [`Page`] is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Split", into = "Split")]
pub struct Pinned(pub Split);

impl From<Split> for Pinned {
    fn from(stored: Split) -> Self {
        Self(Page::from(vec![stored]).0.concat())
    }
}

impl From<Pinned> for Split {
    fn from(Pinned(files): Pinned) -> Self {
        Vec::from(Page(vec![files])).concat()
    }
}

/// A file of Hadoop's distributed cache. It is stored beside the programs of its job's day.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SideFile {
    /// Its path in a task's folder.
    pub name: String,
    /// Its content.
    pub hash: ProgramHash,
    /// How to unpack it, if it is an archive.
    pub archive: Option<Archive>,
    /// The one stage that uses it, unless any may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Option<u32>,
}

/// A kind of archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Archive {
    Zip,
    Tar,
    TarGz,
}

/// A job's place in a pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipelineStep {
    /// The pipeline's ID.
    pub pipeline: String,
    /// The jobs that must succeed before it starts.
    pub after: Vec<JobId>,
    /// Whom to tell when the pipeline ends. Only the step that was submitted last has it, as only that knows every job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end: Option<PipelineEnd>,
}

/// What it takes to call a pipeline's webhook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipelineEnd {
    /// The URL.
    pub webhook: String,
    /// The pipeline's name.
    pub name: String,
    /// Each step's name and job. The step that holds this has no ID yet.
    pub steps: Vec<(String, Option<JobId>)>,
}

/// Where a job's code is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramRef {
    /// In the process that hosts the TaskTracker: the `mayflow` binary, or an application that embeds the cluster.
    Host,
    /// In the store, until the user deletes it.
    Published(ProgramHash),
    /// In the store's cache for one UTC day (`yyyyMMdd`). No submit uses a past day's, so deleting those races with none.
    Cached(ProgramHash, u64),
}

impl ProgramRef {
    /// That of its content, if it is stored.
    pub fn hash(&self) -> Option<ProgramHash> {
        match self {
            Self::Host => None,
            Self::Published(hash) | Self::Cached(hash, _) => Some(*hash),
        }
    }
}

/// The BLAKE3 hash of an executable or a side file, which names it in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramHash(blake3::Hash);

/// The hash of an executable or a side file.
pub fn hash_of(content: &[u8]) -> ProgramHash {
    ProgramHash(blake3::hash(content))
}

impl fmt::Display for ProgramHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for ProgramHash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed = |_| Error::invalid(format!("{text:?} is not a program's hash, which is 64 hexadecimal digits"));
        text.parse().map(Self).map_err(malformed)
    }
}

crate::serde_as_text!(ProgramHash);
