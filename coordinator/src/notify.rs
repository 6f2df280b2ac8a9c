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
            self.call(url, event, status.updated_ms, status).await?;
        }
        match spec.pipeline_end() {
            Some((pipeline, end)) => self.notify_of_pipeline(pipeline, end, status).await,
            None => Ok(()),
        }
    }

    async fn notify_of_pipeline(&self, pipeline: &str, end: &PipelineEnd, holder: &JobStatus) -> Result<()> {
        let mut steps = Vec::new();
        let mut state = JobState::Succeeded;
        let mut ended_ms = 0;
        for (name, job) in &end.steps {
            let status = self.await_end(job.unwrap_or(holder.id)).await?;
            if state == JobState::Succeeded {
                state = status.state;
            }
            ended_ms = ended_ms.max(status.updated_ms);
            let state = summary::state_name(&status);
            steps.push(json!({"name": name, "job": status.id, "state": state, "diagnostic": status.diagnostic}));
        }
        // A pipeline has one ID for all of its runs, and a receiver must tell a new run from a repeated call.
        let id = format!("{pipeline}/{}", holder.id);
        let pipeline = json!({"id": pipeline, "name": end.name, "steps": steps});
        let event = json!({"event": "pipeline.ended", "id": id, "state": state, "pipeline": pipeline});
        self.call(&end.webhook, event, ended_ms, holder).await
    }

    async fn await_end(&self, job: JobId) -> Result<JobStatus> {
        loop {
            if let Some(status) = retry::while_unavailable(|| self.store.history(job)).await? {
                return Ok(status);
            }
            tokio::time::sleep(STEP_POLL_INTERVAL).await;
        }
    }

    async fn call(&self, url: &str, mut event: Value, ended_ms: u64, holder: &JobStatus) -> Result<()> {
        let webhooks = &self.config.webhooks;
        let now_ms = self.clock.now_ms();
        event["sent_ms"] = now_ms.into();
        let is_in_summary =
            |refusal: &Error| holder.diagnostic.as_ref().is_some_and(|text| text.contains(&refusal.to_string()));
        let fault = match webhooks.admit(url) {
            Ok(url) => match webhooks.post(&url, event.to_string()).await {
                Ok(()) => return Ok(()),
                Err(error) => format!("cannot call the webhook at {}: {error}", host_of(&url)),
            },
            Err(refusal) if is_in_summary(&refusal) => return Ok(()),
            // Nobody has been told, and another JobTracker may be allowed to call.
            Err(refusal) => format!("has a job that has ended, but {refusal}"),
        };
        if now_ms < ended_ms + DAY_MS {
            return Err(Error::other(fault));
        }
        tracing::error!(id = %event["id"], "giving up after a day: {fault}");
        Ok(())
    }
}
