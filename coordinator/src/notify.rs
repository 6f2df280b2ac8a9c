//! Calling webhooks.
//!
//! A finished job keeps its live marker until its calls have arrived. So whoever leads next makes them again, and one
//! that fails is retried as any job that is set aside is.

use std::time::Duration;

use mayflow_io::webhook::host_of;
use mayflow_protocol::{
    Error, JobId, Result,
    settings::WEBHOOK,
    spec::{JobSpec, PipelineEnd},
    status::{JobState, JobStatus},
    summary,
    time::DAY_MS,
};
use serde_json::{Value, json};

use crate::{JobTracker, retry};

const STEP_POLL_INTERVAL: Duration = Duration::from_secs(1);

impl JobTracker {
    pub(crate) async fn notify(&self, spec: &JobSpec, status: &JobStatus) -> Result<()> {
        if let Some(url) = spec.settings.get(&WEBHOOK) {
            let event = json!({"event": "job.ended", "id": status.id, "state": status.state, "job": status});
            self.call(url, event, status.updated_ms).await?;
        }
        match spec.pipeline_end() {
            Some((pipeline, end)) => self.notify_of_pipeline(pipeline, end, status.id).await,
            None => Ok(()),
        }
    }

    async fn notify_of_pipeline(&self, pipeline: &str, end: &PipelineEnd, holder: JobId) -> Result<()> {
        let mut steps = Vec::new();
        let mut state = JobState::Succeeded;
        let mut ended_ms = 0;
        for (name, job) in &end.steps {
            let status = self.await_end(job.unwrap_or(holder)).await?;
            if state == JobState::Succeeded {
                state = status.state;
            }
            ended_ms = ended_ms.max(status.updated_ms);
            let state = summary::state_name(&status);
            steps.push(json!({"name": name, "job": status.id, "state": state, "diagnostic": status.diagnostic}));
        }
        // A pipeline has one ID for all of its runs, and a receiver must tell a new run from a repeated call.
        let id = format!("{pipeline}/{holder}");
        let pipeline = json!({"id": pipeline, "name": end.name, "steps": steps});
        let event = json!({"event": "pipeline.ended", "id": id, "state": state, "pipeline": pipeline});
        self.call(&end.webhook, event, ended_ms).await
    }

    async fn await_end(&self, job: JobId) -> Result<JobStatus> {
        loop {
            if let Some(status) = retry::while_unavailable(|| self.store.history(job)).await? {
                return Ok(status);
            }
            tokio::time::sleep(STEP_POLL_INTERVAL).await;
        }
    }

    async fn call(&self, url: &str, mut event: Value, ended_ms: u64) -> Result<()> {
        let webhooks = &self.config.webhooks;
        let url = match webhooks.admit(url) {
            Ok(url) => url,
            Err(refusal) => {
                tracing::warn!(id = %event["id"], "{refusal}");
                return Ok(());
            }
        };
        let now_ms = self.clock.now_ms();
        event["sent_ms"] = now_ms.into();
        let Err(error) = webhooks.post(&url, event.to_string()).await else { return Ok(()) };
        let fault = format!("cannot call the webhook at {}: {error}", host_of(&url));
        if now_ms < ended_ms + DAY_MS {
            return Err(Error::other(fault));
        }
        tracing::error!(id = %event["id"], "giving up after a day: {fault}");
        Ok(())
    }
}
