//! Describing a job.

use std::path::{Path, PathBuf};

use mayflow_protocol::{
    Error, Result,
    fs::Location,
    settings::{self, Settings},
    spec::ProgramHash,
    status::Priority,
};

use crate::{MapReduce, Registry};

/// The executable in which workers find a job's code.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Program {
    /// A file, which is uploaded with the job unless the store has it already.
    Path(PathBuf),
    /// One that [`JobClient::publish`](crate::JobClient::publish) stored.
    Published(ProgramHash),
    /// The running executable. Its `main` must begin with [`main`](crate::main) or [`Registry::serve_if_child`].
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
    pub(crate) inputs: Vec<Location>,
    pub(crate) output: Option<Location>,
    pub(crate) settings: Settings,
    pub(crate) key: Option<String>,
    /// The first mistake.
    pub(crate) fault: Option<Error>,
}

impl Job {
    /// A job that runs `code`, whose fields are its parameters.
    pub fn new<J: MapReduce>(code: J) -> Self {
        let job = Self { code: Registry::new().register::<J>(), ..Self::named(J::NAME) };
        job.attempt(|job| {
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
    /// Without the code, the client plans the input as lines, and cannot sample for a total order.
    pub fn named(job_type: impl Into<String>) -> Self {
        Self {
            job_type: job_type.into(),
            parameters: serde_json::Map::new(),
            whole_parameters: None,
            code: Registry::new(),
            program: None,
            inputs: Vec::new(),
            output: None,
            settings: Settings::default(),
            key: None,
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

    /// Adds an input: a file, a folder or a glob, as a path or an `s3://` URL.
    pub fn input(self, input: impl AsRef<Path>) -> Self {
        self.attempt(|job| locate(input.as_ref()).map(|input| job.inputs.push(input)))
    }

    /// Sets the folder for the parts, which must not exist.
    pub fn output(self, output: impl AsRef<Path>) -> Self {
        self.attempt(|job| locate(output.as_ref()).map(|output| job.output = Some(output)))
    }

    /// Sets one of the settings in `docs/settings.md`, or any other for [`Context::setting`](crate::Context::setting).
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
        self
    }

    pub(crate) fn parameters(&self) -> serde_json::Value {
        self.whole_parameters.clone().unwrap_or_else(|| self.parameters.clone().into())
    }

    fn attempt(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if let Err(error) = change(&mut self) {
            self.fault.get_or_insert(error);
        }
        self
    }
}

/// Reads a path or a URL.
pub(crate) fn locate(path: &Path) -> Result<Location> {
    path.to_str().map_or_else(|| Location::from_path(path), Location::parse)
}
