//! Taking out of `_bad_records` what a job that replaces rows has made out of date.
//!
//! That is every entry of a job whose rows have all gone, and every entry of a file that has now been read again.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, TryStreamExt};
use mayflow_io::fs::if_found;
use mayflow_protocol::{
    ErrorKind, Location, OutputMode, Result,
    file::FileStatus,
    output::{BAD_RECORDS_FOLDER, tag_in},
};
use serde::Deserialize;

use super::Writer;

/// Each is held whole.
const FILES_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Entry {
    file: Location,
}

/// A file that has no tag is of the job that created the output.
pub(super) fn tag_or_none(name: &str) -> String {
    tag_in(name).unwrap_or_default().to_owned()
}

impl Writer<'_> {
    /// `gone` has the [tag](tag_or_none) of each job whose last rows this one has replaced.
    pub(super) async fn replace_bad_records(self, gone: &BTreeSet<String>) -> Result<()> {
        let Self { store, job, spec } = self;
        let folder = spec.output.join(BAD_RECORDS_FOLDER);
        let mut old = store.fs.list(&folder, None).await?;
        old.retain(|file| file.size > 0 && !spec.has_written(file.location.name()));
        // A JobTracker that lags behind may have listed the files of a later job.
        if old.is_empty() || store.is_finished(job).await? {
            return Ok(());
        }
        let is_gone = |file: &FileStatus| {
            spec.mode() == OutputMode::Overwrite || gone.contains(&tag_or_none(file.location.name()))
        };
        let (gone, kept): (Vec<_>, Vec<_>) = old.into_iter().partition(is_gone);
        let read = if kept.is_empty() { Vec::new() } else { self.readers().await?.files().await? };
        let read = &read.into_iter().map(|file| file.location).collect();
        let thinned = futures::stream::iter(kept).map(|file| self.thin(file, read)).buffered(FILES_AT_ONCE);
        let mut spent: Vec<_> = thinned.try_concat().await?;
        spent.extend(gone.into_iter().map(|file| file.location));
        if spent.is_empty() { Ok(()) } else { store.fs.delete_files(&folder, spent).await }
    }

    /// Takes the entries of the files that have been `read` out of `file`. Returns it if those are all that it has.
    async fn thin(self, file: FileStatus, read: &HashSet<Location>) -> Result<Vec<Location>> {
        let Some(content) = if_found(self.store.fs.get(&file.location).await)? else { return Ok(Vec::new()) };
        // A member's name goes on from that of its archive.
        let is_read =
            |entry: Entry| std::iter::successors(Some(entry.file), Location::parent).any(|it| read.contains(&it));
        let lines = content.split_inclusive(|byte| *byte == b'\n');
        let kept = lines.filter(|line| !serde_json::from_slice(line).is_ok_and(is_read)).collect::<Vec<_>>().concat();
        if kept.is_empty() {
            return Ok(vec![file.location]);
        }
        if kept.len() < content.len() {
            match self.store.fs.replace(&file.location, kept.into(), &file.etag).await {
                // Another JobTracker has done the same.
                Err(error) if matches!(error.kind(), ErrorKind::Changed | ErrorKind::NotFound) => {}
                replaced => replaced?,
            }
        }
        Ok(Vec::new())
    }
}
