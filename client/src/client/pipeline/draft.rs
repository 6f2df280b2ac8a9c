//! One step of a pipeline that is being submitted.

use std::collections::{BTreeMap, BTreeSet};

use mayflow_io::{
    fs::if_found,
    store::{PipelineRecord, StepRecord, Store, check_spares_inputs},
};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Location, OutputMode, Result, digest, keeps_files,
    plan::FileRange,
    settings::{JOB_NAME, OUTPUT_MODE},
    spec::{Pinned, PipelineEnd, PipelineStep},
    stage::Input,
    status::JobState,
};
use serde_json::json;

use super::StepPlan;
use crate::{JobClient, RunningJob, client::submission::Submission, pipeline::PlannedStep};

/// A step, and what an earlier submission left of it.
pub(super) struct Draft {
    pub(super) name: String,
    /// The places of the steps that it reads.
    pub(super) after: Vec<usize>,
    definition: String,
    /// A digest of the files of its own inputs. A step that is kept needs none.
    inputs: Result<String>,
    /// Those files, with their ETags.
    input_files: BTreeMap<Location, String>,
    pub(super) is_intermediate: bool,
    pub(super) submission: Submission,
    pub(super) earlier: Option<(StepRecord, JobState)>,
    pub(super) is_kept: bool,
}

impl Draft {
    pub(super) async fn new(
        client: &JobClient,
        pipeline: &str,
        step: PlannedStep,
        before: &[Self],
        earlier: &PipelineRecord,
    ) -> Result<Self> {
        let PlannedStep { name, after, mut job } = step;
        let after: Vec<_> = (0..before.len()).filter(|at| after.contains(&before[*at].name)).collect();
        let is_intermediate = job.output.is_none();
        if is_intermediate && job.settings.get(&OUTPUT_MODE) != OutputMode::Create {
            return Err(Error::invalid("it has a mode but no output. Give it an output, or leave the mode out"));
        }
        // Each step gets a key of its own, which does the same.
        job.ensures = false;
        let own_inputs = job.inputs.len();
        if !job.settings.has(&JOB_NAME) {
            job = job.name(format_args!("{pipeline}: {name}"));
        }
        // Where intermediate outputs go is settled only as each step is submitted.
        let unsettled = client.store().layout.intermediate("unsettled");
        job.inputs.extend(after.iter().map(|_| Input { location: unsettled.clone(), format: 0 }));
        job.output.get_or_insert(unsettled);
        let mut submission = Submission::new(client, job).await?;
        submission.spec.last.inputs.truncate(own_inputs);
        submission.open_output(client.store()).await?;

        // The program is left out: rebuilding it to mend a later step must not rerun this one.
        let spec = &submission.spec;
        let parents: Vec<_> = after.iter().map(|at| &before[*at].definition).collect();
        let said = json!([
            spec.job_type,
            spec.last.parameters,
            spec.settings.deciding(),
            spec.side_files,
            spec.last.inputs,
            spec.last.formats,
            spec.named_output(),
            parents
        ]);
        let files = submission.find_inputs().await.map(|of_stages| of_stages.concat());
        check_spares_inputs(&submission.spec, before.iter().flat_map(|earlier| earlier.input_files.keys()))?;
        let files_found = || files.iter().flatten().map(|file| &file.location);
        // Such a step may run before the one that replaces them, or after it.
        for (_, other) in before.iter().enumerate().filter(|(at, _)| !is_after(&after, *at, before)) {
            check_spares_inputs(&other.submission.spec, files_found())?;
        }
        let mut draft = Self {
            name,
            after,
            definition: digest(&said.to_string()),
            input_files: files.iter().flatten().map(|file| (file.location.clone(), file.etag.clone())).collect(),
            inputs: files.map(|files| digest(&json!(Pinned(files)).to_string())),
            is_intermediate,
            submission,
            earlier: None,
            is_kept: false,
        };
        if let Some(record) = earlier.steps.iter().find(|record| record.name == draft.name) {
            let status = if_found(RunningJob::new(client.clone(), record.job).poll().await)?;
            let state = status.map_or(JobState::Failed, |status| status.state);
            draft.is_kept = record.definition == draft.definition && !is_lost(state);
            draft.earlier = Some((record.clone(), state));
        }
        Ok(draft)
    }

    pub(super) fn has_succeeded(&self) -> bool {
        matches!(self.earlier, Some((_, JobState::Succeeded)))
    }

    pub(super) fn is_same(&self) -> bool {
        self.earlier.as_ref().is_some_and(|(record, _)| record.definition == self.definition)
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_kept && self.has_succeeded()
    }

    pub(super) fn kept_job(&self) -> Option<JobId> {
        self.earlier.as_ref().filter(|_| self.is_kept).map(|(record, _)| record.job)
    }

    pub(super) fn has_new_input(&self) -> bool {
        let earlier = self.earlier.as_ref().map(|(record, _)| &record.inputs);
        self.inputs.as_ref().ok() != earlier
    }

    /// Whether the earlier job has succeeded on files that have since been corrected or withdrawn, and not just added to.
    ///
    /// An input that is gone altogether has only been tidied away.
    pub(super) async fn has_stale_input(&self, store: &Store, run: &PipelineRecord) -> Result<bool> {
        let Some((record, JobState::Succeeded)) = &self.earlier else { return Ok(false) };
        // The files that such a step has taken are no longer its input.
        let takes_only_new = self.submission.takes_only_new()?;
        if !self.is_kept || self.input_files.is_empty() || !self.has_new_input() || takes_only_new {
            return Ok(false);
        }
        let parents: Vec<_> = run.steps.iter().filter(|step| record.after.contains(&step.name)).collect();
        let is_own = |file: &&FileRange| !parents.iter().any(|parent| file.location.is_within(&parent.output));
        let is_changed = |file: &FileRange| self.input_files.get(&file.location) != Some(&file.etag);
        // Nothing says what a job read once it has retired.
        let read =
            if_found(async { store.files_read_by(record.job, &store.spec(record.job).await?.last).await }.await)?;
        let is_stale = read.is_none_or(|files| files.iter().filter(is_own).any(is_changed));
        if is_stale && self.submission.spec.mode() == OutputMode::Append {
            return Err(Error::invalid(format!(
                "the step {:?} has appended to {}, and its input has changed since. To resume, restore that input. To \
                 append it all again, give the pipeline a new name",
                self.name, record.output
            )));
        }
        Ok(is_stale)
    }

    /// Whether the earlier job's output is there, and is still that job's.
    pub(super) async fn has_output(&self, client: &JobClient) -> Result<bool> {
        let Some((record, JobState::Succeeded)) = &self.earlier else { return Ok(false) };
        if let Some(table) = &self.submission.spec.table {
            return Ok(!table.is_new);
        }
        // Other jobs add to such an output too, and each writes the marker anew.
        let is_shared = keeps_files(self.submission.spec.mode());
        // Only the marker is left to go by once the job has retired.
        if is_shared && let Some(is_lost) = if_found(client.store().is_lost(record.job).await)? {
            return Ok(!is_lost);
        }
        Ok(client
            .store()
            .success_marker(&record.output)
            .await?
            .is_some_and(|marker| marker.job == record.job || is_shared))
    }

    pub(super) async fn check(&self, client: &JobClient) -> Result<()> {
        if let Some((record, JobState::Prep | JobState::Running)) = &self.earlier {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("its earlier run has not ended. Wait for {}, or kill it", record.job),
            ));
        }
        self.inputs.clone()?;
        if self.is_intermediate { Ok(()) } else { self.submission.check_output(client.store()).await }
    }

    pub(super) async fn show(self, client: &JobClient) -> Result<StepPlan> {
        let kept = self.kept_job();
        let output = (!self.is_intermediate).then(|| self.submission.spec.named_output().clone());
        let can_plan = kept.is_none() && self.after.is_empty() && self.submission.has_code();
        let plan = if can_plan { Some(self.submission.show(client).await?) } else { None };
        Ok(StepPlan { name: self.name, kept, files: self.input_files.len(), plan, output })
    }

    pub(super) async fn submit(
        self,
        client: &JobClient,
        pipeline: &str,
        before: &[StepRecord],
        end: Option<PipelineEnd>,
    ) -> Result<StepRecord> {
        let Self { name, after, definition, inputs, is_intermediate, mut submission, earlier, is_kept, .. } = self;
        let earlier = match earlier {
            Some((record, _)) if is_kept => return Ok(record),
            earlier => earlier.map(|(record, _)| record.job),
        };
        let inputs = inputs?;
        submission.waits = !after.is_empty();
        let spec = &mut submission.spec;
        let parents = || after.iter().map(|at| &before[*at]);
        let jobs: Vec<_> = parents().map(|parent| parent.job).collect();
        // A client that dies before it writes the record finds the same jobs when it is run again, unless they died too.
        let store = client.store();
        let mut key = digest(&json!([pipeline, name, definition, inputs, earlier, jobs]).to_string());
        while let Some(job) = if_found(store.read(&store.layout.key(&key)).await)?
            && is_lost(RunningJob::new(client.clone(), job).poll().await?.state)
        {
            key = digest(&key);
        }
        let key = spec.key.insert(key);
        if is_intermediate {
            spec.output = client.store().layout.intermediate(key);
        }
        spec.last.inputs.extend(parents().map(|parent| Input { location: parent.output.clone(), format: 0 }));
        spec.step = Some(PipelineStep { pipeline: pipeline.to_owned(), after: jobs, end });
        let output = spec.named_output().clone();
        let after = parents().map(|parent| parent.name.clone()).collect();
        Ok(StepRecord {
            name,
            after,
            definition,
            inputs,
            job: submission.submit(client).await?,
            output,
            intermediate: is_intermediate,
        })
    }
}

/// Whether a job in this state will never have an output.
fn is_lost(state: JobState) -> bool {
    state.is_finished() && state != JobState::Succeeded
}

/// Whether a step that is directly `after` some of `before` waits for the one at `place`.
pub(super) fn is_after(after: &[usize], place: usize, before: &[Draft]) -> bool {
    let mut awaited: BTreeSet<_> = after.iter().copied().collect();
    for at in (place..before.len()).rev() {
        if awaited.contains(&at) {
            awaited.extend(&before[at].after);
        }
    }
    awaited.contains(&place)
}
