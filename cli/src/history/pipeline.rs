//! A pipeline at one moment.

use futures::future::try_join_all;
use mayflow::{JobClient, JobState, JobStatus};
use mayflow_client::access::store_of;
use mayflow_io::store::StepRecord;
use mayflow_protocol::{Result, summary};
use serde::Serialize;
use utoipa::ToSchema;

/// The latest submission of a pipeline.
#[derive(Serialize, ToSchema)]
pub(crate) struct PipelineStatus {
    pub(crate) id: String,
    pub(crate) name: String,
    /// Each comes after those that it reads.
    pub(crate) steps: Vec<StepStatus>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct StepStatus {
    pub(crate) name: String,
    /// The steps whose outputs it reads.
    pub(crate) after: Vec<String>,
    /// That of its job, or `SKIPPED` if it never ran because a step before it did not succeed.
    pub(crate) state: String,
    /// Its job's diagnostic, with the names of steps in place of their jobs.
    pub(crate) note: Option<String>,
    pub(crate) status: JobStatus,
}

impl PipelineStatus {
    pub(crate) async fn read(client: &JobClient, id: &str) -> Result<Self> {
        let record = store_of(client).pipeline(id).await?;
        let statuses = record.steps.iter().map(async |step| client.job(step.job).await?.status().await);
        let statuses = try_join_all(statuses).await?;
        let mut steps = Vec::new();
        for (step, status) in record.steps.into_iter().zip(statuses) {
            steps.push(StepStatus::new(step, status, &steps));
        }
        Ok(Self { id: id.to_owned(), name: record.name, steps })
    }
}

impl StepStatus {
    fn new(StepRecord { name, after, .. }: StepRecord, status: JobStatus, before: &[Self]) -> Self {
        let is_lost = |status: &JobStatus| status.state.is_finished() && status.state != JobState::Succeeded;
        let lost_parent = before.iter().find(|step| after.contains(&step.name) && is_lost(&step.status));
        let (state, note) = match lost_parent.filter(|_| is_lost(&status)) {
            Some(parent) => {
                ("SKIPPED".to_owned(), Some(format!("It reads the step {:?}, which did not succeed.", parent.name)))
            }
            None => {
                let rename = |text: String, step: &Self| {
                    text.replace(&step.status.id.to_string(), &format!("the step {:?}", step.name))
                };
                (summary::state_name(&status), status.diagnostic.clone().map(|text| before.iter().fold(text, rename)))
            }
        };
        Self { name, after, state, note, status }
    }
}
