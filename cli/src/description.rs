//! A job as data: the body of a submit over HTTP, and a step of a pipeline's file.

use std::{collections::BTreeMap, path::Path};

use mayflow::{Job, Program, ProgramHash, ReadAs};
use mayflow_protocol::{Error, Result, settings::INPUT_FORMAT};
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
    inputs: Vec<InputDescription>,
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
    /// In place of that: a key that gives a new job if its last one failed, or its files are gone.
    ensure: Option<String>,
}

/// A file, a folder or a glob.
#[derive(Deserialize, ToSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "an input is a path, or has `path`, `format` and perhaps `settings`"
)]
enum InputDescription {
    /// In the job's format.
    Path(String),
    /// In a format of its own.
    Formatted {
        path: String,
        format: String,
        #[serde(default)]
        settings: BTreeMap<String, Value>,
    },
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
        for input in &self.inputs {
            job = match input {
                InputDescription::Path(path) => job.input(place(path)?),
                InputDescription::Formatted { path, format, settings } => {
                    let format = ReadAs::text().set(INPUT_FORMAT.name, format);
                    let format = flatten(settings)?.iter().fold(format, |format, (name, text)| format.set(name, text));
                    job.input_as(place(path)?, format)
                }
            };
        }
        job = places(self.output.as_slice())?.into_iter().fold(job, Job::output);
        job = places(&self.files)?.into_iter().fold(job, Job::file);
        job = places(&self.archives)?.into_iter().fold(job, Job::archive);
        job = flatten(&self.settings)?.iter().fold(job, |job, (name, text)| job.set(name, text));
        job = self.reducers.into_iter().fold(self.name.iter().fold(job, Job::name), Job::reducers);
        job = self.mode.as_deref().map(str::parse).transpose()?.into_iter().fold(job, Job::mode);
        match (self.idempotency_key, self.ensure) {
            (Some(_), Some(_)) => Err(Error::invalid("give an idempotency key or `ensure`, and not both")),
            (Some(key), None) => Ok(job.idempotency_key(key)),
            (None, key) => Ok(key.into_iter().fold(job, Job::ensure)),
        }
    }
}

/// Each setting's name and text.
fn flatten<'a>(settings: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Result<Vec<(String, String)>> {
    let mut flat = Vec::new();
    for (name, value) in settings {
        match value {
            Value::String(text) => flat.push((name.clone(), text.clone())),
            Value::Number(_) | Value::Bool(_) => flat.push((name.clone(), value.to_string())),
            // TOML reads a name with dots in it as nested tables.
            Value::Object(inner) => {
                flat.extend(flatten(inner)?.into_iter().map(|(rest, text)| (format!("{name}.{rest}"), text)))
            }
            Value::Null | Value::Array(_) => {
                return Err(Error::invalid(format!("the setting {name} must be text, a number or a flag")));
            }
        }
    }
    Ok(flat)
}
