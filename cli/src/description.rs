//! A job as data: the body of a submit over HTTP, and a step of a pipeline's file.

use std::{collections::BTreeMap, path::Path};

use mayflow::{Job, Program, ProgramHash};
use mayflow_protocol::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{builtin, streaming};

/// A Streaming job, unless it names a `job`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobDescription {
    /// The name in listings.
    name: Option<String>,
    /// `wordcount`, `sort`, `grep`, or the name of a job in `program`.
    job: Option<String>,
    /// The hash that `mayflow publish` printed. A pipeline's file may give a path instead.
    program: Option<String>,
    /// The fields of that job.
    #[serde(default)]
    parameters: BTreeMap<String, Value>,
    /// Streaming: the command that maps.
    mapper: Option<String>,
    /// Streaming: the command that combines.
    combiner: Option<String>,
    /// Streaming: the command that reduces, `NONE` or `aggregate`.
    reducer: Option<String>,
    /// Streaming: variables for the commands.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Side files, as `PATH` or `PATH#NAME`.
    #[serde(default)]
    files: Vec<String>,
    /// The same for archives, which are unpacked.
    #[serde(default)]
    archives: Vec<String>,
    /// Files, folders or globs.
    #[serde(default)]
    inputs: Vec<String>,
    /// The folder for the parts. It must not exist, unless there is a `mode`.
    output: Option<String>,
    /// What to do if it does: `overwrite`, `replace-partitions` or `append`.
    mode: Option<String>,
    /// How many reduces.
    reducers: Option<u32>,
    /// Settings, as text, numbers or flags.
    #[serde(default)]
    settings: BTreeMap<String, Value>,
    /// Makes the submit safe to repeat: the same key gives the same job.
    pub(crate) idempotency_key: Option<String>,
}

impl JobDescription {
    /// Relative paths start from `folder`. Without one, they are refused, and so is a program that is not published.
    pub(crate) fn into_job(self, folder: Option<&Path>) -> Result<Job> {
        let place = |path: &String| match folder {
            _ if path.contains("://") || Path::new(path).is_absolute() => Ok(path.into()),
            Some(folder) => Ok(folder.join(path)),
            None => Err(Error::invalid(format!("{path:?} is a relative path. Give an s3:// URL, or an absolute path"))),
        };
        let places = |paths: &[String]| paths.iter().map(place).collect::<Result<Vec<_>>>();
        let commands = [&self.mapper, &self.combiner, &self.reducer];
        let has_commands = commands.iter().any(|command| command.is_some());
        let mut job = match (&self.job, &self.program, has_commands) {
            (None, None, true) => Job::streaming(streaming::commands(commands, self.env)),
            (Some(name), None, false) => builtin::named(name)?,
            (Some(name), Some(program), false) => Job::named(name).program(match program.parse::<ProgramHash>() {
                Err(_) if folder.is_some() => Program::Path(place(program)?),
                hash => Program::Published(hash?),
            }),
            _ => {
                return Err(Error::invalid(
                    "give either `job`, with `program` unless it is built in, or `mapper` and `reducer`",
                ));
            }
        };
        job = self.parameters.iter().fold(job, |job, (name, value)| job.parameter(name, value));
        job = places(&self.inputs)?.into_iter().fold(job, Job::input);
        job = places(self.output.as_slice())?.into_iter().fold(job, Job::output);
        job = places(&self.files)?.into_iter().fold(job, Job::file);
        job = places(&self.archives)?.into_iter().fold(job, Job::archive);
        job = self.settings.iter().try_fold(job, |job, (name, value)| set(job, name, value))?;
        job = self.reducers.into_iter().fold(self.name.iter().fold(job, Job::name), Job::reducers);
        job = self.mode.as_deref().map(str::parse).transpose()?.into_iter().fold(job, Job::mode);
        Ok(self.idempotency_key.into_iter().fold(job, Job::idempotency_key))
    }
}

fn set(job: Job, name: &str, value: &Value) -> Result<Job> {
    match value {
        Value::String(text) => Ok(job.set(name, text)),
        Value::Number(_) | Value::Bool(_) => Ok(job.set(name, value)),
        // TOML reads a name with dots in it as nested tables.
        Value::Object(inner) => {
            inner.iter().try_fold(job, |job, (rest, value)| set(job, &format!("{name}.{rest}"), value))
        }
        Value::Null | Value::Array(_) => {
            Err(Error::invalid(format!("the setting {name} must be text, a number or a flag")))
        }
    }
}
