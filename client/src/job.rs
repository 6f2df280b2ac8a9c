//! Describing a job.

use std::path::{Path, PathBuf};

use mayflow_engine::{
    api::MapReduce,
    streaming::{self, Streaming},
    task::MakeCode,
};
use mayflow_formats::input::{ReadAs, settings_of};
use mayflow_io::fs::{locate, locate_path};
use mayflow_protocol::{
    Error, JobId, Location, OutputMode, Priority, Result,
    python::Python,
    settings::{self, Settings},
    spec::ProgramHash,
    stage::{Input, StageSpec},
    trace::TraceParent,
};

use crate::Registry;

/// The executable in which workers find a job's code.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Program {
    /// A file, which is uploaded with the job unless the store has it already.
    Path(PathBuf),
    /// One that [`JobClient::publish`](crate::JobClient::publish) stored.
    Published(ProgramHash),
    /// The running executable. Its `main` must begin with `mayflow::main` or [`Registry::serve_if_child`].
    CurrentExe,
    /// The workers' own `mayflow` binary, which has the built-in jobs.
    BuiltIn,
}

/// A job to submit. Mistakes in it are reported by [`JobClient::submit`](crate::JobClient::submit).
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    pub(crate) job_type: String,
    pub(crate) parameters: serde_json::Map<String, serde_json::Value>,
    /// The parameters of a job type that is not a struct with named fields.
    pub(crate) whole_parameters: Option<serde_json::Value>,
    /// Has the job type, if this process has its code.
    pub(crate) code: Registry,
    pub(crate) program: Option<Program>,
    pub(crate) inputs: Vec<Input>,
    /// The formats of the inputs that have their own.
    pub(crate) formats: Vec<Settings>,
    pub(crate) side_files: Vec<Shipped>,
    /// If set, it stands in place of the parameters, the inputs and the formats.
    pub(crate) chain: Option<Box<Chain>>,
    pub(crate) trace: Option<TraceParent>,
    pub(crate) output: Option<Location>,
    pub(crate) settings: Settings,
    pub(crate) key: Option<String>,
    /// Whether the key gives a new job if its last is lost.
    pub(crate) ensures: bool,
    /// The first mistake.
    pub(crate) fault: Option<Error>,
}

/// What a chain of Python's operators adds to its job.
#[derive(Clone, Debug)]
pub struct Chain {
    /// What its workers must have, unless no stage has a function.
    pub python: Option<Python>,
    /// Each comes after those that it reads.
    pub stages: Vec<StageSpec>,
    /// For each stage, the name of the side file that only it uses.
    pub programs: Vec<String>,
    /// The finished jobs whose intermediate outputs it reads.
    pub persisted: Vec<JobId>,
    /// The finished jobs that read the user's files, from which those outputs come.
    pub origins: Vec<JobId>,
    /// The columns that name its output's folders.
    pub partition_by: Vec<String>,
}

/// A side file, as the user named it.
#[derive(Clone, Debug)]
pub(crate) struct Shipped {
    pub(crate) source: Location,
    pub(crate) name: String,
    pub(crate) is_archive: bool,
}

impl Job {
    /// A job that runs `code`, whose fields are its parameters.
    pub fn new<J: MapReduce>(code: J) -> Self {
        Self::named(J::NAME).found_in(Registry::new().register::<J>()).with_fields(code)
    }

    /// A Hadoop Streaming job. It needs no program: ship its scripts with [`file`](Self::file).
    pub fn streaming(commands: Streaming) -> Self {
        Self::named(streaming::JOB_TYPE).program(Program::BuiltIn).with_fields(commands)
    }

    pub(crate) fn found_in(self, code: Registry) -> Self {
        Self { code, ..self }
    }

    fn with_fields(self, code: impl serde::Serialize) -> Self {
        self.attempt(|job| {
            match serde_json::to_value(code)
                .map_err(|error| Error::invalid(format!("cannot store the job's parameters: {error}")))?
            {
                serde_json::Value::Object(fields) => job.parameters = fields,
                other => job.whole_parameters = Some(other),
            }
            Ok(())
        })
    }

    /// A job whose code is only in its [program](Self::program), under this [name](MapReduce::NAME).
    ///
    /// A setup task plans it, since planning needs the code.
    pub fn named(job_type: impl Into<String>) -> Self {
        Self {
            job_type: job_type.into(),
            parameters: serde_json::Map::new(),
            whole_parameters: None,
            code: Registry::new(),
            program: None,
            inputs: Vec::new(),
            formats: Vec::new(),
            side_files: Vec::new(),
            chain: None,
            trace: None,
            output: None,
            settings: Settings::default(),
            key: None,
            ensures: false,
            fault: None,
        }
    }

    /// Sets one field of the job type.
    pub fn parameter(self, name: &str, value: impl serde::Serialize) -> Self {
        self.attempt(|job| {
            if job.whole_parameters.is_some() {
                return Err(Error::invalid(format!(
                    "the job {:?} has no parameters, so it cannot take {name}",
                    job.job_type
                )));
            }
            let value = serde_json::to_value(value)
                .map_err(|error| Error::invalid(format!("cannot store the parameter {name}: {error}")))?;
            job.parameters.insert(name.to_owned(), value);
            Ok(())
        })
    }

    /// Says where workers find the code. A cluster needs this; the embedded cluster runs the job on threads without it.
    pub fn program(mut self, program: Program) -> Self {
        self.program = Some(program);
        self
    }

    /// Adds an input: a file, a folder or a glob, as a path or an `s3://` URL, or `iceberg://namespace.table`.
    pub fn input(self, input: impl AsRef<Path>) -> Self {
        self.attempt(|job| locate_data(input.as_ref()).map(|location| job.inputs.push(Input { location, format: 0 })))
    }

    /// Adds an input that has a format of its own.
    pub fn input_as(self, input: impl AsRef<Path>, format: ReadAs) -> Self {
        self.attempt(|job| {
            let location = locate_data(input.as_ref())?;
            let format = settings_of(format)?;
            let known = job.formats.iter().position(|known| *known == format).unwrap_or_else(|| {
                job.formats.push(format);
                job.formats.len() - 1
            });
            job.inputs.push(Input { location, format: known as u32 + 1 });
            Ok(())
        })
    }

    /// Gives each task a copy of a file or a local folder, under its own name or, after `path#name`, under `name`.
    ///
    /// A command finds it in its working folder, and other code with [`Context::side_file`](mayflow_engine::attempt::Context::side_file).
    pub fn file(self, path: impl AsRef<Path>) -> Self {
        self.ship(path.as_ref(), false)
    }

    /// The same for a `.zip`, `.jar`, `.tar`, `.tar.gz` or `.tgz`, which is unpacked into a folder of that name.
    pub fn archive(self, path: impl AsRef<Path>) -> Self {
        self.ship(path.as_ref(), true)
    }

    fn ship(self, path: &Path, is_archive: bool) -> Self {
        self.attempt(|job| {
            let renamed = path.to_str().and_then(|path| path.rsplit_once('#'));
            let source = locate_given(renamed.map_or(path, |(path, _)| Path::new(path)))?;
            let name = renamed.map_or(source.name(), |(_, name)| name).to_owned();
            if name.split('/').any(|part| ["", ".", ".."].contains(&part)) || name.contains('\0') {
                return Err(Error::invalid(format!(
                    "a side file cannot be named {name:?}. Give a plain name after the #"
                )));
            }
            let is_within = |inner: &str, outer: &str| Path::new(inner).starts_with(outer);
            match job.side_files.iter().find(|other| is_within(&other.name, &name) || is_within(&name, &other.name)) {
                Some(other) if (&other.source, &other.name) == (&source, &name) => {}
                Some(other) => {
                    return Err(Error::invalid(format!(
                        "{source} and {} would both be {name}. Rename one with #name",
                        other.source
                    )));
                }
                None => job.side_files.push(Shipped { source, name, is_archive }),
            }
            Ok(())
        })
    }

    /// Sets the folder for the parts, or a table as `iceberg://namespace.table`. It must not exist, unless the job has a [mode](Self::mode).
    pub fn output(self, output: impl AsRef<Path>) -> Self {
        self.attempt(|job| locate_data(output.as_ref()).map(|output| job.output = Some(output)))
    }

    /// Says what to do if the output already has files.
    pub fn mode(self, mode: OutputMode) -> Self {
        self.set(settings::OUTPUT_MODE.name, mode)
    }

    /// Replaces exactly these partitions, such as `day=2026-01-05`, even by nothing. A record outside them fails the job.
    pub fn replace_partitions(self, partitions: &str) -> Self {
        self.mode(OutputMode::ReplacePartitions).set(settings::OUTPUT_PARTITIONS.name, partitions)
    }

    /// Names the Iceberg catalog of its tables by its REST properties, such as `uri`. A token is kept out of the store.
    pub fn catalog(self, properties: &[(&str, &str)]) -> Self {
        self.set(settings::CATALOG.name, serde_json::Value::from_iter(properties.iter().copied()))
    }

    /// Sets one of the settings in `docs/settings.md`, or any other for [`Context::setting`](mayflow_engine::attempt::Context::setting).
    /// Settings are stored with the job, so keep secrets out of them.
    pub fn set(self, name: &str, value: impl ToString) -> Self {
        self.attempt(|job| job.settings.set(name, &value.to_string()))
    }

    /// Sets the number of reduces, and so of parts. The default is 1; 0 makes the job map-only.
    pub fn reducers(self, count: u32) -> Self {
        self.set(settings::REDUCES.name, count)
    }

    /// Sets the name that listings show.
    pub fn name(self, name: impl ToString) -> Self {
        self.set(settings::JOB_NAME.name, name)
    }

    /// Sets the job's place in the queue.
    pub fn priority(self, priority: Priority) -> Self {
        self.set(settings::PRIORITY.name, priority)
    }

    /// Makes submitting safe to repeat: until the job retires, every submit with this key gives the same job.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self.ensures = false;
        self
    }

    /// Makes sure that the job with this key has run. A submit gives the key's last job if that is unfinished, or has
    /// succeeded and its files are still there. Otherwise it runs the job again. Submits that race get one job.
    ///
    /// In a mode that replaces rows, it also runs again if its input files or its code have changed.
    pub fn ensure(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ensures: true, ..self }
    }

    /// Puts the job's trace under this W3C `traceparent`. By default it is under the caller's active OpenTelemetry span.
    pub fn traceparent(self, header: &str) -> Self {
        self.attempt(|job| header.parse().map(|trace| job.trace = Some(trace)))
    }

    /// What makes the job's code, if this process has it.
    pub(crate) fn local_code(&self) -> Option<MakeCode> {
        self.code.0.find(&self.job_type).ok()
    }

    pub(crate) fn parameters(&self) -> serde_json::Value {
        self.whole_parameters.clone().unwrap_or_else(|| self.parameters.clone().into())
    }

    pub(crate) fn stages(&self) -> Vec<StageSpec> {
        let only = || StageSpec {
            parameters: self.parameters(),
            inputs: self.inputs.clone(),
            formats: self.formats.clone(),
            ..StageSpec::default()
        };
        self.chain.as_ref().map_or_else(|| vec![only()], |chain| chain.stages.clone())
    }

    fn attempt(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if let Err(error) = change(&mut self) {
            self.fault.get_or_insert(error);
        }
        self
    }
}

/// Reads the name of an input or an output.
fn locate_data(path: &Path) -> Result<Location> {
    path.to_str().and_then(Location::of_table).unwrap_or_else(|| locate_given(path))
}

/// Reads a path or a URL.
pub(crate) fn locate_given(path: &Path) -> Result<Location> {
    path.to_str().map_or_else(|| locate_path(path), locate)
}
