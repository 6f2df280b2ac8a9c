//! Idempotency keys that mean "make sure that this has run".
//!
//! Each run of such a key has a key of its own, with the next number. Creating that file decides between racing callers,
//! as it does for any key.
//!
//! An append's key is also kept in its table's `_SUCCESS`, which outlasts the job's files, its spec and its store.

use mayflow_protocol::{
    Error, ErrorKind, JobId, Location, OutputMode, Result,
    counters::{FILE_OUTPUT, FILES_WRITTEN},
    file::FileStatus,
    output::{Append, BAD_RECORDS_FOLDER, SuccessMarker},
    spec::JobSpec,
    status::{JobState, JobStatus},
    summary,
};

use super::{Store, stem};
use crate::fs::{has_hidden_name, if_found};

/// The latest run of a key.
pub struct Run {
    /// Its job, unless the key has never run.
    pub job: Option<JobId>,
    /// Its own key.
    pub key: String,
    /// That of the run after it.
    pub next_key: String,
}

impl Store {
    /// Earlier runs retire first, so the numbers cannot be counted up from zero.
    pub async fn latest_run(&self, key: &str) -> Result<Run> {
        let reruns = self.fs.list(&self.layout.keys().join(key), None).await?;
        let latest = reruns.iter().filter_map(|file| stem::<u64>(&file.location)).max().unwrap_or(0);
        let key_of = |run| if run == 0 { key.to_owned() } else { format!("{key}/{run}") };
        let job = if_found(self.read(&self.layout.key(&key_of(latest))).await)?;
        Ok(Run { job, key: key_of(latest), next_key: key_of(latest + 1) })
    }

    /// What the output remembers of an append that had the key of `spec`.
    pub async fn append_with_key_of(&self, spec: &JobSpec) -> Result<Option<Append>> {
        let Some(key) = spec.append_key() else { return Ok(None) };
        // A table around it takes over its keys before deleting its marker, so it is read first.
        if let Some(append) = self.success_marker(&spec.output).await?.and_then(|mut own| own.appends.remove(key)) {
            return Ok(Some(append));
        }
        let taken_over = |(table, mut marker): (Location, SuccessMarker)| {
            marker.appends.remove(&format!("{}/{key}", spec.output.below(&table)?))
        };
        Ok(self.markers_above(&spec.output).await?.into_iter().find_map(taken_over))
    }

    /// The job of this store that stands for an append which had the key of `wanted`, and whose files have this `tag`.
    ///
    /// That may have been `job`.
    pub async fn job_for(&self, job: Option<JobId>, tag: &str, wanted: &JobSpec) -> Result<JobId> {
        if let Some(job) = job
            && let Some(spec) = if_found(self.spec(job).await)?.filter(|spec| spec.tag().as_deref() == Some(tag))
        {
            return check_same_job(job, &spec, wanted).map(|()| job);
        }
        // It has retired, or is of another store. Its caller still needs a job to follow.
        let spec = JobSpec { key: None, ..wanted.clone() };
        let stand_in = self.allocate(&spec).await?;
        let mut status = summary::submitted(stand_in, &spec);
        summary::end(&mut status, JobState::Succeeded);
        let earlier = job.map_or("an earlier job".to_owned(), |job| job.to_string());
        status.diagnostic = Some(format!("it added nothing, since {earlier} has already appended with the same key"));
        self.finish(&status).await.map(|()| stand_in)
    }

    /// Fails if files of `append` have gone by other means than a job, so that nobody can tell whether its rows have.
    pub async fn check_still_there(&self, append: &Append, output: &Location) -> Result<()> {
        let Append { job, tag, files } = append;
        let listed = self.fs.list(output, None).await?;
        let names = listed.iter().filter_map(|file| file.location.below(output));
        let found = names.filter(|name| has_tag(name, tag)).count() as u64;
        if found >= *files {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::AlreadyExists,
            format!(
                "{job} has appended to {output} with this key, and {} of its {files} files have been deleted since. \
                 If another tool compacted them, their rows are there, and running it again would add them twice. \
                 To add them anew, delete any files whose names have {tag}, and give a new key",
                files - found
            ),
        ))
    }

    /// Whether `job` has ended without leaving all of its files. It is an error if running it again would repeat rows.
    pub async fn is_lost(&self, job: JobId) -> Result<bool> {
        let Some(status) = self.history(job).await? else { return Ok(false) };
        let spec = self.spec(job).await?;
        // A table keeps every commit, whatever becomes of its files.
        if spec.table.is_some() {
            return Ok(status.state != JobState::Succeeded);
        }
        if let Some(append) = self.append_with_key_of(&spec).await? {
            return self.check_still_there(&append, &spec.output).await.map(|()| false);
        }
        let files = self.fs.list(&spec.output, None).await?;
        let names = files.iter().filter_map(|file| file.location.below(&spec.output));
        let mut own: Vec<_> = names.filter(|name| may_have_written(&spec, name)).collect();
        own.sort_unstable();
        if self.is_whole(&spec, &status, &own).await? {
            return Ok(false);
        }
        if spec.mode() == OutputMode::Append && status.state == JobState::Succeeded && own.is_empty() {
            return self.check_not_rewritten(job, &spec.output, &files).await.map(|()| true);
        }
        match own.first() {
            Some(name) if spec.mode() == OutputMode::Append => Err(Error::new(
                ErrorKind::AlreadyExists,
                format!(
                    "{} has only some of the files of {job}, and running it again would add their rows twice. \
                     Delete those whose names have {}, such as {name}",
                    spec.output,
                    spec.tag().unwrap_or_default()
                ),
            )),
            _ => Ok(true),
        }
    }

    /// Fails if a tool that writes no marker of ours has put `files` in the place of those that `job` appended.
    async fn check_not_rewritten(&self, job: JobId, output: &Location, files: &[FileStatus]) -> Result<()> {
        let mut names = files.iter().filter_map(|file| file.location.below(output));
        if names.all(has_hidden_name) || self.success_marker(output).await?.is_some() {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::AlreadyExists,
            format!(
                "another tool has rewritten {output} since {job} appended to it with this key, so running it again could \
                 add its rows twice. If they are gone, give a new key"
            ),
        ))
    }

    /// Whether the files that are its `own`, in order, are all that the job wrote.
    async fn is_whole(&self, spec: &JobSpec, status: &JobStatus, own: &[&str]) -> Result<bool> {
        if status.state != JobState::Succeeded {
            return Ok(false);
        }
        if spec.is_in_place() {
            // Later jobs write the marker anew. The count is missing if the job was closed without its manifests.
            let count = |name| status.counters.get(FILE_OUTPUT, name);
            return Ok(own.len() as i64 >= count(FILES_WRITTEN).max(count("BYTES_WRITTEN").min(1)));
        }
        let marker = self.success_marker(&spec.output).await?.filter(|marker| marker.write_id == spec.write_id);
        Ok(marker.is_some_and(|marker| marker.parts.iter().all(|name| own.binary_search(&name.as_str()).is_ok())))
    }
}

fn may_have_written(spec: &JobSpec, name: &str) -> bool {
    spec.tag().is_none_or(|tag| has_tag(name, &tag))
}

fn has_tag(name: &str, tag: &str) -> bool {
    name.contains(tag) && name.split('/').next() != Some(BAD_RECORDS_FOLDER)
}

/// Fails if the `spec` of `job` is of another job than the one that is `wanted` under its key.
pub(super) fn check_same_job(job: JobId, spec: &JobSpec, wanted: &JobSpec) -> Result<()> {
    if (&spec.job_type, &spec.last.parameters, spec.named_output())
        == (&wanted.job_type, &wanted.last.parameters, wanted.named_output())
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the key, for `ensure` or for idempotency, belongs to {job}, a different job that writes to {}. Use a new key",
        spec.named_output()
    )))
}
