//! Following and steering a pipeline.

use mayflow_io::store::PipelineRecord;
use mayflow_protocol::{Result, status::JobStatus};

use super::{JobClient, RunningJob};

/// A submitted pipeline. Dropping this does nothing to one on a cluster.
#[derive(Clone, Debug)]
pub struct RunningPipeline {
    pub(super) client: JobClient,
    pub(super) id: String,
    pub(super) record: PipelineRecord,
    /// The steps that this submission took over from an earlier one.
    pub(super) kept: Vec<String>,
}

impl RunningPipeline {
    pub(super) async fn attach(client: &JobClient, id: &str) -> Result<Self> {
        Ok(Self {
            client: client.clone(),
            id: id.to_owned(),
            record: client.store().pipeline(id).await?,
            kept: Vec::new(),
        })
    }

    /// The pipeline's ID, by which any client can [attach](JobClient::pipeline) to it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Each step's name and job, in the order in which they were added.
    pub fn steps(&self) -> impl Iterator<Item = (&str, RunningJob)> {
        self.record.steps.iter().map(|step| (step.name.as_str(), RunningJob::new(self.client.clone(), step.job)))
    }

    pub(crate) fn is_kept(&self, step: &str) -> bool {
        self.kept.iter().any(|kept| kept == step)
    }

    /// Waits for every step to end, and returns their statuses. If any did not succeed, the first of those is the error.
    pub async fn wait(&self) -> Result<Vec<JobStatus>> {
        let mut results = Vec::new();
        for (name, job) in self.steps() {
            results.push(job.wait().await.map_err(|error| error.context(format_args!("step {name:?}"))));
        }
        // The JobTracker does this too, but only after it has said that the last step is done.
        self.client.store().clean_pipeline(&self.id).await?;
        results.into_iter().collect()
    }

    /// Asks for every unfinished step to be killed, without waiting.
    pub async fn kill(&self) -> Result<()> {
        for step in self.record.steps.iter().rev() {
            RunningJob::new(self.client.clone(), step.job).kill().await?;
        }
        Ok(())
    }
}
