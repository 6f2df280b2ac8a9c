//! A pipeline: ordinary jobs that wait for each other, and a record of which they are.

use mayflow_protocol::{
    Error, JobId, Location, Result,
    output::{BAD_RECORDS_FOLDER, SUCCESS_FILE},
    status::JobState,
};
use serde::{Deserialize, Serialize};

use super::Store;
use crate::fs::if_found;

/// The latest submission of a pipeline.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipelineRecord {
    /// The name that people see.
    pub name: String,
    /// Its steps, each after those that it reads.
    pub steps: Vec<StepRecord>,
}

/// One step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRecord {
    /// Its name.
    pub name: String,
    /// The steps whose outputs it reads.
    pub after: Vec<String>,
    /// A digest of all that the user said of it and of those steps.
    pub definition: String,
    /// A digest of the files of its own inputs, when it was submitted.
    pub inputs: String,
    /// Its job.
    pub job: JobId,
    /// That job's output.
    pub output: Location,
    /// Whether the output is only for later steps.
    pub intermediate: bool,
}

impl Store {
    /// A pipeline's record.
    pub async fn pipeline(&self, id: &str) -> Result<PipelineRecord> {
        if !id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(Error::invalid(format!("{id:?} is not a pipeline's ID")));
        }
        self.read_known(&self.layout.pipeline(id), id).await
    }

    /// Whether every step of `pipeline` has succeeded.
    pub async fn has_succeeded(&self, pipeline: &PipelineRecord) -> Result<bool> {
        for step in pipeline.steps.iter().rev() {
            if self.history(step.job).await?.is_none_or(|status| status.state != JobState::Succeeded) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Deletes a pipeline's intermediate outputs if every step has succeeded. Until then a resubmit may need them.
    pub async fn clean_pipeline(&self, id: &str) -> Result<()> {
        let record = if_found(self.pipeline(id).await)?.unwrap_or_default();
        if !self.has_succeeded(&record).await? {
            return Ok(());
        }
        for step in record.steps.iter().filter(|step| step.intermediate) {
            self.delete_intermediate(&step.output).await?;
        }
        Ok(())
    }

    /// Deletes an intermediate output that nothing reads, but for its bad records, which stay until its job retires.
    pub async fn delete_intermediate(&self, output: &Location) -> Result<()> {
        // First, so that nothing takes the rest for whole.
        self.fs.delete(&output.join(SUCCESS_FILE)).await?;
        let bad_records = output.join(BAD_RECORDS_FOLDER);
        let files = self.fs.list(output, None).await?.into_iter().map(|file| file.location);
        self.fs.delete_files(output, files.filter(|file| file.below(&bad_records).is_none()).collect()).await
    }
}
