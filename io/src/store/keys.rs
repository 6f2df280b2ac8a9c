//! Idempotency keys that mean "make sure that this has run".
//!
//! Each run of such a key has a key of its own, with the next number. Creating that file decides between racing callers,
//! as it does for any key.

use mayflow_protocol::{
    Error, ErrorKind, JobId, OutputMode, Result,
    counters::{FILE_OUTPUT, FILES_WRITTEN},
    spec::{BAD_RECORDS_FOLDER, JobSpec},
    status::{JobState, JobStatus},
};

use super::{Store, stem};
use crate::fs::if_found;

impl Store {
    /// The key of the latest run of `key` if that may yet succeed, or has and its files are there. Else that of the next.
    pub async fn key_to_ensure(&self, key: &str) -> Result<String> {
        // Earlier runs retire first, so the numbers cannot be counted up from zero.
        let reruns = self.fs.list(&self.layout.keys().join(key), None).await?;
        let latest = reruns.iter().filter_map(|file| stem::<u64>(&file.location)).max().unwrap_or(0);
        let key_of = |run| if run == 0 { key.to_owned() } else { format!("{key}/{run}") };
        let job = if_found(self.read(&self.layout.key(&key_of(latest))).await)?;
        let is_lost = match job {
            Some(job) => self.is_lost(job).await?,
            None => false,
        };
        Ok(key_of(latest + u64::from(is_lost)))
    }

    /// Whether `job` has ended without leaving all of its files. It is an error if running it again would repeat rows.
    pub async fn is_lost(&self, job: JobId) -> Result<bool> {
        let Some(status) = self.history(job).await? else { return Ok(false) };
        let spec = self.spec(job).await?;
        let files = self.fs.list(&spec.output, None).await?;
        let names = files.iter().filter_map(|file| file.location.below(&spec.output));
        let mut own: Vec<_> = names.filter(|name| may_have_written(&spec, name)).collect();
        own.sort_unstable();
        if self.is_whole(&spec, &status, &own).await? {
            return Ok(false);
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
    spec.tag().is_none_or(|tag| name.contains(&tag) && name.split('/').next() != Some(BAD_RECORDS_FOLDER))
}
