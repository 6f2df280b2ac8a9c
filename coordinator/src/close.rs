//! Ending a job whose fate is settled: tidy the output, then summary, claim, webhooks, live marker and scratch data.

use mayflow_io::{Meter, fs::locate, telemetry::Span};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Result,
    counters::{Count, FILE_OUTPUT, FILES_WRITTEN},
    live::Request,
    message::Message,
    output::BAD_RECORDS_FOLDER,
    spec::JobSpec,
    status::{JobState, JobStatus},
    summary,
    usage::{RequestKind, Usage},
};
use mayflow_scheduler::{Closing, Output};

use crate::{
    JobTracker,
    commit::{self, KnownUploads, Remains, Writer},
    retry::{self, unless_refused},
    tidy,
};

/// What `finish` asks of the store, which the receipt that it writes must foresee.
const REQUESTS_TO_FINISH: &[(RequestKind, u64)] =
    &[(RequestKind::Put, 1), (RequestKind::List, 2), (RequestKind::Delete, 3)];

impl JobTracker {
    pub(crate) async fn close(&self, closing: Closing) -> Result<()> {
        let Closing { spec, mut status, usage, output } = closing;
        let store = &self.store;
        let job = status.id;
        let mut committed = Vec::new();
        match &output {
            Output::Untouched => {}
            Output::Committed(uploads) => committed.extend(uploads.iter().filter(|it| !it.is_only_layout()).cloned()),
            Output::GivenUp { winners, is_sole_committer } => {
                let known = retry::while_unavailable(|| commit::read_manifests(store, winners)).await?;
                self.take_back(&mut status, &spec, &known, *is_sole_committer).await?;
            }
        }
        if spec.is_in_place() && !committed.is_empty() {
            let bad_records = spec.output.join(BAD_RECORDS_FOLDER);
            let parts = committed.iter().filter(|it| !it.is_only_layout() && !it.location.is_within(&bad_records));
            status.counters.add(FILE_OUTPUT, FILES_WRITTEN, parts.count() as i64);
        }
        let writing = store.writing(&spec);
        let (writer, state) = (Writer { store: &writing, job, spec: &spec }, status.state);
        let committer = writer.committer(&self.clock);
        let replaced = retry::while_unavailable(|| committer.conclude(state)).await;
        unless_refused(replaced.map(|replaced| status.replaced = replaced))?;
        retry::while_unavailable(|| tidy::clear_output(writer, state, &committed)).await?;
        let to_come = if store.is_billed() { Usage::of(REQUESTS_TO_FINISH) } else { Usage::default() };
        status.receipt = (usage + Meter::current().usage() + to_come).receipt(&spec.settings);
        let span =
            Span::start(spec.trace, "job", spec.submitted_ms).with("mayflow.job", job).with("mayflow.name", &spec.name);
        span.with("mayflow.state", status.state).end(self.clock.now_ms(), status.diagnostic.as_deref());
        self.finish(status, Some(&spec)).await
    }

    /// Ends a job without its log: as failed if `cause` is damage, and else as killed, which a user has asked for.
    pub(crate) async fn close_without_log(&self, job: JobId, cause: &Error) -> Result<()> {
        let store = &self.store;
        let spec = retry::while_unavailable(|| store.readable_spec(job)).await?;
        let mut status = spec.as_ref().map_or_else(|| summary::without_spec(job), |spec| summary::submitted(job, spec));
        if is_damage(cause) {
            summary::end(&mut status, JobState::Failed);
            status.diagnostic = Some(format!("the job's stored state is unusable, so submit it again: {cause}"));
        } else {
            summary::end(&mut status, JobState::Killed);
            status.diagnostic = Some(format!("{}, while it waited: {cause}", Request::KILL_REASON));
        }
        let known = retry::while_unavailable(|| commit::read_all_manifests(store, job)).await?;
        match &spec {
            Some(spec) => {
                self.take_back(&mut status, spec, &known, false).await?;
                if status.state == JobState::Succeeded {
                    add_line(&mut status, &format!("its output is whole, but its counters are lost: {cause}"));
                }
                let store = &store.writing(spec);
                retry::while_unavailable(|| tidy::clear_output(Writer { store, job, spec }, status.state, &[])).await?;
            }
            None => {
                if !known.uploads.is_empty() {
                    add_line(&mut status, &commit::describe_unchecked(&known.uploads));
                }
                unless_refused(retry::while_unavailable(|| store.release_any_claim(job)).await)?;
            }
        }
        self.finish(status, spec.as_ref()).await
    }

    /// Undoes what a commit did, and puts in `status` what could not be undone.
    async fn take_back(
        &self,
        status: &mut JobStatus,
        spec: &JobSpec,
        known: &KnownUploads,
        is_sole: bool,
    ) -> Result<()> {
        let store = &self.store.writing(spec);
        let committer = Writer { store, job: status.id, spec }.committer(&self.clock);
        match retry::while_unavailable(|| committer.abort(known, is_sole)).await? {
            Remains::Nothing => {}
            Remains::MarkedOutput => {
                summary::end(status, JobState::Succeeded);
                status.diagnostic = None;
            }
            Remains::Files(sentence) => add_line(status, &sentence),
        }
        Ok(())
    }

    async fn finish(&self, mut status: JobStatus, spec: Option<&JobSpec>) -> Result<()> {
        let webhooks = spec.into_iter().flat_map(JobSpec::webhooks);
        for refusal in webhooks.filter_map(|url| self.config.webhooks.admit(url).err()) {
            add_line(&mut status, &refusal.to_string());
        }
        status.updated_ms = self.clock.now_ms();
        retry::while_unavailable(|| self.store.finish(&status)).await?;
        tracing::info!(job = %status.id, state = %status.state, "finished");
        self.bus.send(&Message::Finished(status.id));
        self.forget(status.id, Some(&status), spec).await
    }

    /// Does what a JobTracker that died after finishing `job` may have left undone.
    pub(crate) async fn forget_finished(&self, job: JobId) -> Result<()> {
        let spec = retry::while_unavailable(|| self.store.readable_spec(job)).await?;
        match retry::while_unavailable(|| self.store.history(job)).await {
            Ok(status) => self.forget(job, status.as_ref(), spec.as_ref()).await,
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            Err(error) => {
                tracing::warn!(%job, "forgetting a job whose summary cannot be read: {error}");
                self.forget(job, None, None).await
            }
        }
    }

    /// Removes a finished job from the queue, and deletes the data that only it or its pipeline needed.
    async fn forget(&self, job: JobId, status: Option<&JobStatus>, spec: Option<&JobSpec>) -> Result<()> {
        if let Some(pipeline) = status.and_then(|status| status.pipeline.as_ref()) {
            unless_refused(retry::while_unavailable(|| self.store.clean_pipeline(pipeline)).await)?;
        }
        // Not before the summary: a JobTracker that took the job over would commit it again, over a later job's files.
        if let Some(output) = status.and_then(|status| locate(&status.output).ok()) {
            // A claim that stays is harmless: rivals pass over that of a finished job.
            unless_refused(retry::while_unavailable(|| self.store.release_claim(job, &output)).await)?;
        }
        if let Some((spec, status)) = spec.zip(status) {
            self.notify(spec, status).await?;
        }
        retry::while_unavailable(|| self.store.remove_live(job, self.config.queue)).await?;
        if !status.is_some_and(summary::keeps_scratch)
            && let Err(error) = tidy::delete_scratch(&self.store, job).await
        {
            tracing::warn!(%job, "left scratch data for the next sweep: {error}");
        }
        Ok(())
    }
}

/// Whether `error` says that a job's own records are missing or unreadable.
pub(crate) fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::NotFound)
}

fn add_line(status: &mut JobStatus, line: &str) {
    status.diagnostic = Some(match status.diagnostic.take() {
        Some(earlier) => format!("{earlier}\n{line}"),
        None => line.to_owned(),
    });
}
