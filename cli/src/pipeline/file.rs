//! A pipeline's TOML file.

use std::{collections::BTreeMap, path::Path};

use mayflow::{Job, Pipeline};
use mayflow_command::under_callers_trace;
use mayflow_protocol::{Error, Result};
use serde::Deserialize;
use toml::{Table, Value};

use crate::description::JobDescription;

const COMMANDS: [&str; 3] = ["mapper", "combiner", "reducer"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<String>,
    webhook: Option<String>,
    /// Each with its default. One that is empty must be given.
    #[serde(default)]
    parameters: BTreeMap<String, String>,
    /// Each has a job's fields, and `after`.
    step: Vec<Table>,
}

struct Parameters(BTreeMap<String, String>);

pub(super) fn read(path: &Path, given: Vec<(String, String)>) -> Result<Pipeline> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::io("read it", &error))?;
    let file: File = toml::from_str(&text).map_err(malformed)?;
    let parameters = Parameters::new(file.parameters, given)?;
    let name = file.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
    // Runs with other values are other pipelines, even if they write to one table.
    let name = parameters.0.iter().fold(name, |name, (parameter, value)| format!("{name} {parameter}={value}"));
    let mut pipeline = file.webhook.into_iter().fold(Pipeline::new(name), Pipeline::webhook);
    for mut fields in file.step {
        let name = fields.remove("name").ok_or_else(|| Error::invalid("each [[step]] needs a name"))?;
        let name: String = name.try_into().map_err(malformed)?;
        let step = read_step(fields, &parameters, path.parent());
        let (after, job) = step.map_err(|error| error.context(format_args!("step {name:?}")))?;
        pipeline = pipeline.step_after(name, after, under_callers_trace(job));
    }
    Ok(pipeline)
}

/// The steps that it is after, and its job.
fn read_step(mut fields: Table, parameters: &Parameters, folder: Option<&Path>) -> Result<(Vec<String>, Job)> {
    let after = fields.remove("after").map(Value::try_into).transpose().map_err(malformed)?.unwrap_or_default();
    for (name, value) in &mut fields {
        if COMMANDS.contains(&name.as_str()) {
            parameters.check_command(value.as_str().unwrap_or_default())?;
        } else {
            parameters.fill(value)?;
        }
    }
    Ok((after, fields.try_into::<JobDescription>().map_err(malformed)?.into_job(folder)?))
}

fn malformed(error: toml::de::Error) -> Error {
    Error::invalid(error.to_string().trim_end())
}

impl Parameters {
    fn new(mut values: BTreeMap<String, String>, given: Vec<(String, String)>) -> Result<Self> {
        for (name, value) in given {
            *values.get_mut(&name).ok_or_else(|| undeclared(&name))? = value;
        }
        match values.iter().find(|(_, value)| value.is_empty()) {
            Some((name, _)) => {
                Err(Error::invalid(format!("the parameter {name} has no value. Give --param {name}=...")))
            }
            None => Ok(Self(values)),
        }
    }

    /// A value in a command could be taken for more of the command.
    fn check_command(&self, command: &str) -> Result<()> {
        let command = command.replace(' ', "");
        let Some(name) = self.0.keys().find(|name| command.contains(&format!("{{{{{name}}}}}"))) else { return Ok(()) };
        Err(Error::invalid(format!(
            "a command cannot hold a parameter. Pass it as a variable, with env.{} = \"{{{{{name}}}}}\"",
            name.to_uppercase()
        )))
    }

    fn fill(&self, value: &mut Value) -> Result<()> {
        match value {
            // In a file with no parameters, braces are only text.
            Value::String(text) if !self.0.is_empty() => *text = self.filled(text)?,
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill(item))?,
            Value::Table(fields) => fields.iter_mut().try_for_each(|(_, field)| self.fill(field))?,
            _ => {}
        }
        Ok(())
    }

    /// `text`, with each `{{name}}` replaced.
    fn filled(&self, text: &str) -> Result<String> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("}}") {
            match before.rsplit_once("{{") {
                Some((before, name)) => {
                    filled.extend([before, self.0.get(name.trim()).ok_or_else(|| undeclared(name))?])
                }
                None => filled.extend([before, "}}"]),
            }
            rest = after;
        }
        Ok(filled + rest)
    }
}

fn undeclared(name: &str) -> Error {
    Error::invalid(format!("it has no parameter {name:?}. List it under [parameters]"))
}
