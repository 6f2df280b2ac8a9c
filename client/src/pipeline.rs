//! Describing several jobs as one graph.

use crate::Job;

/// Jobs that each read the outputs of those before them.
///
/// A step whose job has no output writes an intermediate one, which is deleted once every step has succeeded.
/// Submitting the same pipeline again resumes it after the steps that have finished.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pipeline {
    pub(crate) name: String,
    pub(crate) steps: Vec<PlannedStep>,
    pub(crate) webhook: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct PlannedStep {
    pub(crate) name: String,
    pub(crate) after: Vec<String>,
    pub(crate) job: Job,
}

impl Pipeline {
    /// A pipeline with no steps. Its name and its outputs are its identity.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), steps: Vec::new(), webhook: None }
    }

    /// Sets a URL that the JobTracker calls once every step has ended. A submit that keeps every step causes no call.
    pub fn webhook(mut self, url: impl Into<String>) -> Self {
        self.webhook = Some(url.into());
        self
    }

    /// Adds a step that can start at once.
    pub fn step(self, name: impl Into<String>, job: Job) -> Self {
        self.step_after(name, std::iter::empty::<String>(), job)
    }

    /// Adds a step that reads the outputs of `earlier` steps, beside any inputs of its own.
    pub fn step_after(
        mut self,
        name: impl Into<String>,
        earlier: impl IntoIterator<Item: Into<String>>,
        job: Job,
    ) -> Self {
        self.steps.push(PlannedStep { name: name.into(), after: earlier.into_iter().map(Into::into).collect(), job });
        self
    }
}
