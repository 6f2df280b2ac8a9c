//! Submitting a pipeline. Each step is an ordinary job that the JobTracker holds back until its inputs exist.

use std::collections::BTreeSet;

use mayflow_io::{
    fs::if_found,
    store::{PipelineRecord, StepRecord, check_spares_inputs},
};
use mayflow_protocol::{
    Error, ErrorKind, Location, OutputMode, Result, abridge, digest, keeps_files,
    settings::{JOB_NAME, OUTPUT_MODE},
    spec::{Input, PipelineStep, SUCCESS_FILE, SuccessMarker},
    status::JobState,
};
use serde_json::json;

use super::{JobClient, RunningJob, RunningPipeline, submission::Submission};
use crate::{Pipeline, pipeline::PlannedStep};

pub(super) const MAX_STEPS: usize = 200;
pub(super) const MAX_NAME_BYTES: usize = 100;

/// A step, and what an earlier submission left of it.
struct Draft {
    name: String,
    /// The places of the steps that it reads.
    after: Vec<usize>,
    definition: String,
    /// A digest of the files of its own inputs. A step that is kept needs none.
    inputs: Result<String>,
    input_files: Vec<Location>,
    is_intermediate: bool,
    submission: Submission,
    earlier: Option<(StepRecord, JobState)>,
    is_kept: bool,
}

pub(super) async fn submit(client: &JobClient, Pipeline { name, steps }: Pipeline) -> Result<RunningPipeline> {
    let outputs: BTreeSet<_> = steps.iter().filter_map(|step| step.job.output.as_ref()).collect();
    let id = format!("pipeline_{}", &digest(&json!([name, outputs]).to_string())[..16]);
    check_graph(&steps)?;
    let store = client.store();
    let mut drafts = Vec::new();
    let earlier = if_found(store.pipeline(&id).await)?.unwrap_or_default();
    for step in steps {
        let context = format!("step {:?}", step.name);
        drafts.push(Draft::new(client, &name, step, &drafts, &earlier).await.map_err(|error| error.context(context))?);
    }
    choose_what_to_keep(client, &mut drafts, &earlier).await?;

    let kept = drafts.iter().filter(|draft| draft.is_kept).map(|draft| draft.name.clone()).collect();
    let mut record = PipelineRecord { name: abridge(&name, MAX_NAME_BYTES), steps: Vec::new() };
    for draft in drafts {
        let context = format!("step {:?}", draft.name);
        record.steps.push(draft.submit(client, &id, &record.steps).await.map_err(|error| error.context(context))?);
    }
    store.write(&store.layout.pipeline(&id), &record).await?;
    // The steps may all have finished before the JobTracker could know which they are.
    store.clean_pipeline(&id).await?;
    client.nudge().await;
    Ok(RunningPipeline { client: client.clone(), id, record, kept })
}

fn check_graph(steps: &[PlannedStep]) -> Result<()> {
    if !(1..=MAX_STEPS).contains(&steps.len()) {
        return Err(Error::invalid(format!("a pipeline has from 1 to {MAX_STEPS} steps")));
    }
    for (at, PlannedStep { name, after, job }) in steps.iter().enumerate() {
        let is_earlier = |name: &String| steps[..at].iter().any(|step| step.name == *name);
        let fault = if name.is_empty() || name.len() > MAX_NAME_BYTES || is_earlier(name) {
            format!("needs a name of its own, of up to {MAX_NAME_BYTES} bytes")
        } else if let Some(unknown) = after.iter().find(|name| !is_earlier(name)) {
            format!("is after {unknown:?}, which is no earlier step. List each step below those that it reads")
        } else if job.output.is_none() && !steps.iter().any(|step| step.after.contains(name)) {
            "has no output, and no step reads it. Give it an output".to_owned()
        } else if job.output.is_some() && steps[..at].iter().any(|step| step.job.output == job.output) {
            "has the output of an earlier step. Give it its own".to_owned()
        } else {
            continue;
        };
        return Err(Error::invalid(format!("the step {name:?} {fault}")));
    }
    Ok(())
}

impl Draft {
    async fn new(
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
        let own_inputs = job.inputs.len();
        if !job.settings.has(&JOB_NAME) {
            job = job.name(format_args!("{pipeline}: {name}"));
        }
        // Where intermediate outputs go is settled only as each step is submitted.
        let unsettled = client.store().layout.intermediate("unsettled");
        job.inputs.extend(after.iter().map(|_| Input { location: unsettled.clone(), format: 0 }));
        job.output.get_or_insert(unsettled);
        let mut submission = Submission::new(client, job).await?;
        submission.spec.inputs.truncate(own_inputs);

        // The program is left out: rebuilding it to mend a later step must not rerun this one.
        let spec = &submission.spec;
        let parents: Vec<_> = after.iter().map(|at| &before[*at].definition).collect();
        let said = json!([
            spec.job_type,
            spec.parameters,
            spec.settings.deciding(),
            spec.side_files,
            spec.inputs,
            spec.formats,
            spec.output,
            parents
        ]);
        let files = submission.find_inputs().await;
        check_spares_inputs(&submission.spec, before.iter().flat_map(|earlier| &earlier.input_files))?;
        let mut draft = Self {
            name,
            after,
            definition: digest(&said.to_string()),
            input_files: files.iter().flatten().map(|file| file.location.clone()).collect(),
            inputs: files.map(|files| digest(&json!(files).to_string())),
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

    fn has_succeeded(&self) -> bool {
        matches!(self.earlier, Some((_, JobState::Succeeded)))
    }

    fn has_new_input(&self) -> bool {
        let earlier = self.earlier.as_ref().map(|(record, _)| &record.inputs);
        self.inputs.as_ref().ok() != earlier
    }

    /// Whether the earlier job's output is there, and is still that job's.
    async fn has_output(&self, client: &JobClient) -> Result<bool> {
        let Some((record, JobState::Succeeded)) = &self.earlier else { return Ok(false) };
        // Other jobs add to such an output too, and each writes the marker anew.
        let is_shared = keeps_files(self.submission.spec.mode());
        let marker = if_found(client.store().fs.get(&record.output.join(SUCCESS_FILE)).await)?;
        Ok(marker
            .and_then(|marker| serde_json::from_slice::<SuccessMarker>(&marker).ok())
            .is_some_and(|marker| marker.job == record.job || is_shared))
    }

    async fn check(&self, client: &JobClient) -> Result<()> {
        if let Some((record, JobState::Prep | JobState::Running)) = &self.earlier {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("its earlier run has not ended. Wait for {}, or kill it", record.job),
            ));
        }
        self.inputs.clone()?;
        if self.is_intermediate { Ok(()) } else { client.store().check_output(&self.submission.spec).await }
    }

    async fn submit(self, client: &JobClient, pipeline: &str, before: &[StepRecord]) -> Result<StepRecord> {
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
        spec.inputs.extend(parents().map(|parent| Input { location: parent.output.clone(), format: 0 }));
        spec.step = Some(PipelineStep { pipeline: pipeline.to_owned(), after: jobs, intermediate: is_intermediate });
        let output = spec.output.clone();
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

/// Gives up each earlier job that cannot serve, and checks the steps that will run before any starts.
async fn choose_what_to_keep(client: &JobClient, drafts: &mut [Draft], earlier: &PipelineRecord) -> Result<()> {
    let mut has_output = Vec::new();
    for draft in &*drafts {
        has_output.push(draft.has_output(client).await?);
    }
    // Until a pipeline has finished, running it again resumes it, however its input has grown meanwhile.
    let has_finished = client.store().has_succeeded(earlier).await?;
    // A step that runs again needs the outputs before it, and outdates those after it. Either can spread.
    let is_unfit = |drafts: &[Draft], at: usize| {
        let is_read =
            drafts.iter().any(|reader| reader.after.contains(&at) && !(reader.is_kept && reader.has_succeeded()));
        let is_missed = drafts[at].has_succeeded() && !has_output[at] && (is_read || !drafts[at].is_intermediate);
        is_missed
            || (has_finished && drafts[at].has_new_input())
            || drafts[at].after.iter().any(|parent| !drafts[*parent].is_kept)
    };
    while let Some(at) = (0..drafts.len()).find(|at| drafts[*at].is_kept && is_unfit(drafts, *at)) {
        drafts[at].is_kept = false;
    }
    for draft in drafts.iter().filter(|draft| !draft.is_kept) {
        let why = if draft.earlier.is_some() {
            " must run again, since it, its input, its output or a step before it has changed"
        } else {
            ""
        };
        draft.check(client).await.map_err(|error| error.context(format_args!("step {:?}{why}", draft.name)))?;
    }
    Ok(())
}
