//! The jobs that a program has, by name.

use std::collections::BTreeMap;

use mayflow_formats::{input::Formats, output::Format};
use mayflow_protocol::{Error, Result, settings::Settings};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    api::{MapReduce, Typed},
    attempt::{Cutting, Secrets},
    code::Code,
    streaming::{self, Streaming},
};

/// A job's code and its parameters, for one attempt.
pub struct TaskCode(pub(crate) Box<dyn Code>);

impl TaskCode {
    /// Refuses settings that would fail every task. `formats` are those of the job's inputs.
    pub fn check(&self, settings: &Settings, formats: &[Settings]) -> Result<()> {
        self.formats(settings, formats)?;
        Format::of_job(self.0.output_format(), settings)?;
        Secrets::sources(settings)?;
        self.0.check(settings)
    }

    /// What it says of its output. The job's own settings override that.
    pub fn output_settings(&self) -> Result<Settings> {
        self.0.output_format().settings
    }

    pub(super) fn formats(&self, settings: &Settings, of_inputs: &[Settings]) -> Result<Formats> {
        Formats::new(self.0.input_format(), settings, of_inputs)
    }

    pub(super) fn cutting(&self, settings: &Settings, reduces: u32) -> Cutting {
        Cutting::new(self.0.may_be_cut(), settings, reduces)
    }

    /// Whether planning it runs its map.
    pub fn needs_sample(&self) -> bool {
        self.0.needs_cuts()
    }
}

/// The code of the job type `J`.
fn code_of<J: MapReduce>(parameters: &Value) -> Result<TaskCode> {
    Ok(TaskCode(Box::new(Typed(parse::<J>(J::NAME, parameters)?))))
}

/// The code of a Streaming job.
fn streaming_code(parameters: &Value) -> Result<TaskCode> {
    Ok(TaskCode(Box::new(parse::<Streaming>(streaming::JOB_TYPE, parameters)?)))
}

fn parse<T: DeserializeOwned>(job_type: &str, parameters: &Value) -> Result<T> {
    // A job that is only named has `{}` for no parameters, and a unit struct has `null`.
    let is_empty = parameters.as_object().is_some_and(|fields| fields.is_empty());
    T::deserialize(parameters)
        .or_else(|error| if is_empty { T::deserialize(Value::Null).map_err(|_| error) } else { Err(error) })
        .map_err(|error| Error::invalid(format!("the job's parameters do not fit its type {job_type:?}: {error}")))
}

/// Makes a job's code from its parameters.
pub type MakeCode = fn(&Value) -> Result<TaskCode>;

/// The job types of one program. Streaming is always among them.
#[derive(Clone, Debug)]
pub struct Registry(BTreeMap<&'static str, MakeCode>);

impl Default for Registry {
    fn default() -> Self {
        Self([(streaming::JOB_TYPE, streaming_code as MakeCode)].into())
    }
}

impl Registry {
    /// Adds a job type.
    pub fn add<J: MapReduce>(&mut self) {
        self.0.insert(J::NAME, code_of::<J>);
    }

    /// Adds the job type of the Python package.
    #[cfg(feature = "python")]
    pub fn add_python(&mut self) {
        use mayflow_protocol::python::JOB_TYPE;
        self.0.insert(JOB_TYPE, |stage| Ok(TaskCode(Box::new(parse::<crate::python::PythonStage>(JOB_TYPE, stage)?))));
    }

    /// What makes the code of `job_type`.
    pub fn find(&self, job_type: &str) -> Result<MakeCode> {
        self.0.get(job_type).copied().ok_or_else(|| {
            let known: Vec<_> = self.0.keys().collect();
            Error::invalid(format!(
                "the job's program has no job named {job_type:?}, only {known:?}. Give the job the program that has it"
            ))
        })
    }
}
