//! A pipeline at one moment.

use mayflow::{JobClient, JobStatus};
use mayflow_client::access::store_of;
use mayflow_protocol::{Error, Result};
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
    pub(crate) status: JobStatus,
}

impl PipelineStatus {
    pub(crate) async fn read(client: &JobClient, id: &str) -> Result<Self> {
        let record = store_of(client).pipeline(id).await?;
        let steps = record.steps.into_iter().map(|step| async move {
            Ok::<_, Error>(StepStatus {
                name: step.name,
                after: step.after,
                status: client.job(step.job).await?.status().await?,
            })
        });
        Ok(Self { id: id.to_owned(), name: record.name, steps: futures::future::try_join_all(steps).await? })
    }
}
