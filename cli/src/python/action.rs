//! An action, as Python describes it, and the job that it becomes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use futures::{StreamExt, TryStreamExt};
use mayflow::{Job, JobClient, JobId, OutputMode, Program, ReadAs};
use mayflow_client::access::{Chain, cache_file, job_in, store_of, with_chain};
use mayflow_command::under_callers_trace;
use mayflow_formats::input::settings_of;
use mayflow_io::{fs::locate, store::PARALLEL_REQUESTS};
use mayflow_protocol::{
    Error, Location, Result,
    python::{JOB_TYPE, Python},
    settings::{self, Scope, Settings},
    stage::{self, Parent, StageSpec},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::builtin;

/// A split of this size holds any file whole.
const UNCUT_BYTES: u64 = 1 << 60;

type Given = BTreeMap<String, String>;

#[derive(Deserialize)]
pub(super) struct Action {
    name: String,
    python: Python,
    /// Whether any task runs it.
    needs_python: bool,
    /// On the embedded cluster, the script's own.
    interpreter: Option<PathBuf>,
    env: Given,
    /// Those of the script's `Client`.
    settings: Given,
    /// Each as `PATH#NAME`.
    files: Vec<PathBuf>,
    archives: Vec<PathBuf>,
    stages: Vec<Stage>,
    destination: Destination,
    /// Whether its tasks may want only their first records, as for `take`.
    stops_early: bool,
    /// If so, how many splits are read, unless all are.
    first_splits: Option<usize>,
    carries_types: bool,
    /// The jobs that read the user's files, from which its persisted inputs come.
    origins: Vec<JobId>,
}

#[derive(Deserialize)]
struct Stage {
    name: String,
    operators: Vec<String>,
    /// Those in which it differs from the job.
    settings: Given,
    /// The file of its pickled functions, unless it has none.
    program: Option<String>,
    inputs: Vec<Input>,
    /// What the engine makes of each one's records. It reads this, the partitioner and the output itself.
    readings: Vec<Value>,
    broadcasts: Vec<(String, u32)>,
    broadcasts_to_reduces: bool,
    partitioner: Value,
    partitions: Option<u32>,
    output: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Input {
    /// The user's files.
    Source { paths: Vec<String>, settings: Given },
    /// A local file for each partition of `from_items`.
    Items { files: Vec<PathBuf> },
    /// The output of a job that has succeeded.
    Persisted { job: JobId, location: Location, is_uncut: bool },
    /// The output of an earlier stage.
    Stage { stage: u32, keeps_empty: bool, is_packed: bool },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Destination {
    /// An intermediate output, for the script to fetch or for later jobs to read.
    Store {
        keeps_empty: bool,
    },
    Files(Files),
}

#[derive(Deserialize)]
struct Files {
    path: String,
    mode: String,
    compression: Option<String>,
    partition_by: Vec<String>,
    ensure: Option<String>,
    settings: Given,
}

impl Action {
    /// The intermediate outputs that it reads, each with its job.
    pub(super) fn persisted(&self) -> impl Iterator<Item = (JobId, &Location)> {
        self.stages.iter().flat_map(|stage| &stage.inputs).filter_map(|input| match input {
            Input::Persisted { job, location, .. } => Some((*job, location)),
            _ => None,
        })
    }

    /// Also returns the job's output, if that is an intermediate one.
    pub(super) async fn into_job(self, client: &JobClient) -> Result<(Job, Option<Location>)> {
        let mut settings = Settings::default()
            .with(settings::JOB_NAME.name, &self.name)?
            .with(settings::AUTO_REDUCES.name, true)?
            // A typo would otherwise give an empty result. The first splits are too few to judge by.
            .with(settings::ALL_RECORDS_BAD.name, self.first_splits.is_some())?;
        self.settings.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        // These are meant for the user's own files, and not for those that Mayflow keeps between jobs.
        let (of_sources, of_output) = (settings.take(Scope::Input), settings.take(Scope::Output));

        let stages = self.stages.iter().enumerate().map(|(place, _)| self.stage(place, &of_sources, client));
        let mut chain = Chain {
            python: self.needs_python.then(|| self.python.clone()),
            stages: futures::future::try_join_all(stages).await?,
            programs: (0..self.stages.len()).map(|place| format!(".mayflow/program-{place}")).collect(),
            persisted: self.persisted().map(|(job, _)| job).collect(),
            origins: self.origins,
            partition_by: Vec::new(),
        };
        let mut job = with_settings(job_in(builtin::registry(), JOB_TYPE).program(Program::BuiltIn), settings.iter());
        let programs = self.stages.iter().zip(&chain.programs);
        let programs = programs.filter_map(|(stage, name)| Some(format!("{}#{name}", stage.program.as_ref()?)));
        job = programs.fold(job, Job::file);
        job = self.files.iter().fold(job, Job::file);
        job = self.archives.iter().fold(job, Job::archive);
        let mut intermediate = None;
        job = match self.destination {
            Destination::Store { keeps_empty } => {
                let name = format!("{:032x}", fastrand::u128(..));
                let output = intermediate.insert(store_of(client).layout.intermediate(&name));
                job.output(output.as_str())
                    .set(settings::OUTPUT_LAZY.name, !keeps_empty)
                    .set(settings::FSYNC.name, false)
            }
            Destination::Files(files) => {
                chain.partition_by.clone_from(&files.partition_by);
                files.written_by(with_settings(job, of_output.iter()))?
            }
        };
        Ok((under_callers_trace(with_chain(job, chain)), intermediate))
    }

    async fn stage(&self, place: usize, of_sources: &Settings, client: &JobClient) -> Result<StageSpec> {
        let stage = &self.stages[place];
        let is_last = place + 1 == self.stages.len();
        let mut spec = StageSpec {
            name: stage.name.clone(),
            operators: stage.operators.clone(),
            settings: pairs(&stage.settings)
                .try_fold(Settings::default(), |all, (name, value)| all.with(name, value))?,
            parameters: json!({
                "version": self.python.version,
                "interpreter": self.interpreter,
                "env": self.env,
                "inputs": stage.readings,
                "partitioner": stage.partitioner,
                "output": stage.output,
                "stops_early": is_last && self.stops_early,
                "first_splits": self.first_splits,
                "carries_types": self.carries_types,
            }),
            needs_every_file: !stage.inputs.iter().any(|input| matches!(input, Input::Source { .. })),
            broadcasts: stage.broadcasts.clone(),
            broadcasts_to_reduces: stage.broadcasts_to_reduces,
            reduces: stage.partitions,
            ..StageSpec::default()
        };
        // Each input has a format of its own, whose number tells Python which it is.
        for (format, input) in (1..).zip(&stage.inputs) {
            spec.formats.push(input.format(of_sources)?);
            let locations = input.locations(client).await?.into_iter();
            spec.inputs.extend(locations.map(|location| stage::Input { location, format }));
            if let Input::Stage { stage, keeps_empty, is_packed } = *input {
                spec.parents.push(Parent { stage, format, keeps_empty, is_packed });
            }
        }
        Ok(spec)
    }
}

impl Input {
    fn format(&self, of_sources: &Settings) -> Result<Settings> {
        // Each file stays a partition of its own, as in Spark, wherever that can be seen.
        let own = |format: ReadAs| format.set(settings::PACK.name, false).set(settings::INPUT_CODEC.name, "none");
        let uncut = |format: ReadAs| format.set(settings::SPLIT_MIN.name, UNCUT_BYTES);
        settings_of(match self {
            Self::Source { settings, .. } => {
                let given = of_sources.iter().chain(pairs(settings));
                given.fold(ReadAs::text(), |format, (name, value)| format.set(name, value))
            }
            Self::Items { .. } => uncut(own(ReadAs::text())),
            Self::Persisted { is_uncut: true, .. } => uncut(own(ReadAs::sequence_file())),
            Self::Persisted { .. } => own(ReadAs::sequence_file()),
            Self::Stage { .. } => ReadAs::text(),
        })
    }

    async fn locations(&self, client: &JobClient) -> Result<Vec<Location>> {
        match self {
            Self::Source { paths, .. } => {
                paths.iter().map(|path| Location::of_table(path).unwrap_or_else(|| locate(path))).collect()
            }
            Self::Items { files } => {
                let uploads = futures::stream::iter(files).map(|file| upload(client, file));
                uploads.buffered(PARALLEL_REQUESTS).try_collect().await
            }
            Self::Persisted { location, .. } => Ok(vec![location.clone()]),
            Self::Stage { .. } => Ok(Vec::new()),
        }
    }
}

impl Files {
    fn written_by(self, job: Job) -> Result<Job> {
        let mut job = job.output(&self.path).mode(self.mode.parse::<OutputMode>()?);
        if let Some(codec) = &self.compression {
            job = job.set(settings::COMPRESS.name, true).set(settings::COMPRESS_CODEC.name, codec);
        }
        if !self.partition_by.is_empty() {
            // An empty part would stand beside the folders.
            job = job.set(settings::OUTPUT_LAZY.name, true);
        }
        Ok(self.ensure.into_iter().fold(with_settings(job, pairs(&self.settings)), Job::ensure))
    }
}

fn pairs(given: &Given) -> impl Iterator<Item = (&str, &str)> {
    given.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}

fn with_settings<'a>(job: Job, settings: impl Iterator<Item = (&'a str, &'a str)>) -> Job {
    settings.fold(job, |job, (name, value)| job.set(name, value))
}

/// Workers can read what Python has made only from the store.
async fn upload(client: &JobClient, file: &Path) -> Result<Location> {
    let unreadable = |error| Error::io(format_args!("read {}", file.display()), &error);
    cache_file(client, tokio::fs::read(file).await.map_err(unreadable)?).await
}
