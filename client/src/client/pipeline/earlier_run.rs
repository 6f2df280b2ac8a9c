//! Finding the run that a pipeline resumes, and choosing what to keep of it.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use mayflow_io::{
    fs::if_found,
    store::{PARALLEL_REQUESTS, PipelineRecord, Store},
};
use mayflow_protocol::{Location, Result, digest};
use serde_json::json;

use super::Draft;
use crate::{JobClient, Pipeline, pipeline::PlannedStep};

#[derive(Default)]
pub(super) struct EarlierRun {
    pub(super) record: PipelineRecord,
    /// Until a pipeline has finished, running it again resumes it, however its input has grown meanwhile.
    is_resumed: bool,
    /// Whether every step succeeded, so that its intermediate outputs are gone, or are going.
    has_succeeded: bool,
}

fn outputs_of(steps: &[PlannedStep]) -> BTreeSet<&Location> {
    steps.iter().filter_map(|step| step.job.output.as_ref()).collect()
}

pub(super) fn id_of(name: &str, steps: &[PlannedStep]) -> String {
    format!("pipeline_{}", &digest(&json!([name, outputs_of(steps)]).to_string())[..16])
}

impl EarlierRun {
    pub(super) async fn find(store: &Store, pipeline: &Pipeline) -> Result<Self> {
        let own = if_found(store.pipeline(&id_of(&pipeline.name, &pipeline.steps)).await)?;
        let is_own = own.is_some();
        let record = if is_own { own } else { find_shorter(store, pipeline).await? }.unwrap_or_default();
        let has_succeeded = store.has_succeeded(&record).await?;
        Ok(Self { record, is_resumed: is_own && !has_succeeded, has_succeeded })
    }

    /// Gives up each earlier job that cannot serve.
    pub(super) async fn choose_what_to_keep(&self, client: &JobClient, drafts: &mut [Draft]) -> Result<()> {
        let mut has_output = Vec::new();
        let mut is_outdated: Vec<bool> = Vec::new();
        for draft in &mut *drafts {
            has_output.push(!(draft.is_intermediate && self.has_succeeded) && draft.has_output(client).await?);
            let resumes = self.is_resumed && !draft.has_stale_input(client.store(), &self.record).await?;
            draft.is_kept &= resumes || !draft.has_new_input();
            is_outdated.push(!draft.is_same() || (!draft.is_kept && draft.has_new_input()));
        }
        // A step that runs again needs the outputs before it, and may outdate those after it. Either can spread.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for at in 0..drafts.len() {
                let draft = &drafts[at];
                let is_read = drafts.iter().any(|reader| reader.after.contains(&at) && !reader.is_done());
                let is_missed = draft.has_succeeded() && !has_output[at] && (is_read || !draft.is_intermediate);
                // An intermediate output that is only made again is the same as it was.
                let outdates = (is_missed && (!draft.is_intermediate || draft.has_new_input()))
                    || draft.after.iter().any(|parent| is_outdated[*parent])
                    || (!draft.has_succeeded() && draft.after.iter().any(|parent| !drafts[*parent].is_kept));
                has_changed |= (is_missed && draft.is_kept) || (outdates && !is_outdated[at]);
                is_outdated[at] |= outdates;
                drafts[at].is_kept &= !is_missed && !outdates;
            }
        }
        Ok(())
    }
}

/// The longest run of this pipeline from before it gained an output, and so a new ID.
async fn find_shorter(store: &Store, Pipeline { name, steps, .. }: &Pipeline) -> Result<Option<PipelineRecord>> {
    let outputs = outputs_of(steps);
    let mut ids: BTreeSet<_> = (1..steps.len()).map(|length| id_of(name, &steps[..length])).collect();
    for output in outputs.iter().filter(|output| output.as_table().is_none()) {
        if let Some(marker) = store.success_marker(output).await? {
            ids.extend(store.history(marker.job).await?.and_then(|status| status.pipeline));
        }
    }
    let mut records = futures::stream::iter(ids).map(|id| read_record(store, id)).buffered(PARALLEL_REQUESTS);
    let mut longest = PipelineRecord::default();
    while let Some((id, record)) = records.try_next().await? {
        let own_outputs = record.steps.iter().filter(|step| !step.intermediate).map(|step| &step.output);
        let same: Vec<_> = steps
            .iter()
            .filter(|step| own_outputs.clone().any(|it| step.job.output.as_ref() == Some(it)))
            .cloned()
            .collect();
        // Only if this pipeline has its name and all of its outputs.
        if id_of(name, &same) == id && record.steps.len() > longest.steps.len() && has_ended(store, &record).await? {
            longest = record;
        }
    }
    Ok((!longest.steps.is_empty()).then_some(longest))
}

async fn read_record(store: &Store, id: String) -> Result<(String, PipelineRecord)> {
    let record = if_found(store.pipeline(&id).await)?.unwrap_or_default();
    Ok((id, record))
}

/// One that goes on would delete its intermediate outputs when it succeeds, whoever else is reading them.
async fn has_ended(store: &Store, record: &PipelineRecord) -> Result<bool> {
    for step in &record.steps {
        if !store.is_finished(step.job).await? {
            return Ok(false);
        }
    }
    Ok(true)
}
