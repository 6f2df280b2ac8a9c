//! Committing to a Delta or an Iceberg table, which other engines may write to meanwhile.
//!
//! A commit holds only on top of the version that it was worked out for, and carries a note of its run. Each try opens
//! the table and looks for that note first. So of any number of tries, at most one takes effect, whatever answers are lost.
//!
//! Before a try, its JobTracker stores an [`Intent`], and then looks whether the commit has been given up. Whoever gives
//! it up says so, and then reads the intents. One of the two sees the other, so no file is deleted that a try may yet add.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use mayflow_io::{Clock, fs::if_found, store::PARALLEL_REQUESTS};
use mayflow_protocol::{
    Error, ErrorKind, Location, OutputMode, Result,
    file::PendingUpload,
    output::replaced_partitions,
    settings::OUTPUT_PARTITIONS,
    status::{JobState, ReplacedPartition},
    table::{Notes, TableFormat, TableOutput},
};
use mayflow_tables::{
    Change, Draft, Filter, Layout, Scope, Version, has_changed, key_note, name_of_partition, open_output, run_note,
};
use serde::{Deserialize, Serialize};

use super::{
    Committer, KnownUploads, Remains, Writer, conflict, marker,
    take_back::{abort_all, delete_all, describe, or_maybe_left},
};
use crate::retry::unless_refused;

/// After this many other writers have got ahead in a row, the commit waits as it does in an outage.
const MAX_TRIES: usize = 10;

pub(super) struct Table<'a> {
    pub(super) writer: Writer<'a>,
    pub(super) table: &'a TableOutput,
    pub(super) clock: &'a Clock,
}

/// A try that may have been made.
#[derive(Serialize, Deserialize)]
struct Intent {
    /// The [place](mayflow_tables::Scannable::place) of the version that it goes on top of.
    place: (u64, String),
    /// Its files of metadata.
    files: Vec<Location>,
    replaced: Vec<ReplacedPartition>,
    /// The tags of the jobs whose last rows it replaces.
    gone: BTreeSet<String>,
}

impl Table<'_> {
    async fn open(&self) -> Result<(Box<dyn Version>, Notes)> {
        let version = open_output(self.writer.store, self.writer.spec, self.table).await?;
        let notes = version.notes().await?;
        Ok((version, notes))
    }

    fn is_committed(&self, notes: &Notes) -> bool {
        notes.contains_key(&run_note(self.writer.spec.write_id))
    }

    /// That of the job's files.
    fn written_layout(&self, uploads: &[PendingUpload]) -> Result<Layout> {
        let layouts: BTreeSet<_> = uploads.iter().filter_map(|file| file.entry.as_ref()?.layout.as_ref()).collect();
        if layouts.len() > 1 {
            return Err(Error::invalid("the tasks' rows have different columns or types. Give the job a schema"));
        }
        let layout = Layout::parse(layouts.first().unwrap_or(&&self.table.layout))?;
        if layout.is_blank() && matches!(self.writer.spec.mode(), OutputMode::Create | OutputMode::Overwrite) {
            return Err(Error::invalid("there is no row, so nothing says which columns it has. Give the job a schema"));
        }
        Ok(layout)
    }

    /// What the job does to this `version`. None if that is nothing at all.
    async fn change(&self, version: &dyn Version, notes: &Notes, uploads: &[PendingUpload]) -> Result<Option<Change>> {
        let Writer { job, spec, .. } = self.writer;
        if spec.mode() == OutputMode::Create && version.id().is_some() {
            return Err(conflict("another writer has created it meanwhile. Choose another table, or a mode".into()));
        }
        if spec.append_key().is_some_and(|key| notes.contains_key(&key_note(key))) {
            return Err(conflict(
                "another job has appended with the same key meanwhile, so this one adds nothing".into(),
            ));
        }
        let written = self.written_layout(uploads)?;
        if written.is_blank() {
            return Ok(None);
        }
        let layout = version.layout(spec.replaces_rows())?.merged(&Layout::parse(&self.table.layout)?, &written)?;
        let readers = self.writer.readers().await?;
        for read in if spec.replaces_rows() { readers.reads().await? } else { Vec::new() } {
            if version.id().as_ref() == Some(&read.table) && has_changed(version, &read).await? {
                return Err(conflict("another writer has changed rows that the job read. Run the job again".into()));
            }
        }
        let mut changes = readers.changes_to(notes).await?;
        changes.extend(spec.append_key().map(|key| (key_note(key), spec.write_id.cast_signed())));
        let files: Vec<_> =
            uploads.iter().filter(|file| file.entry.is_some() && !file.is_only_layout()).cloned().collect();
        let chosen = Filter::parse_exact(spec.settings.get(&OUTPUT_PARTITIONS))?;
        let scope = match spec.mode() {
            OutputMode::Overwrite => Scope::All,
            OutputMode::ReplacePartitions if !chosen.is_empty() => Scope::Chosen(chosen),
            OutputMode::ReplacePartitions => {
                Scope::Written(files.iter().map(|it| written.partition_of_file(it)).collect())
            }
            _ if files.is_empty() && changes.is_empty() && layout == version.layout(false)? => return Ok(None),
            _ => Scope::Nothing,
        };
        let now_ms = self.clock.now_ms();
        changes.insert(run_note(spec.write_id), now_ms.cast_signed());
        let (write_id, job) = (spec.write_id, job.to_string());
        Ok(Some(Change { write_id, job, now_ms, layout, written, files, scope, notes: changes }))
    }

    /// Returns false if another writer has got ahead.
    async fn try_once(&self, version: &dyn Version, change: &Change, draft: &Draft) -> Result<bool> {
        let Writer { store, job, spec } = self.writer;
        let old = draft.removed.iter().map(|(partition, rows)| (name_of_partition(partition), *rows));
        let new = change
            .files
            .iter()
            .map(|it| (name_of_partition(&change.written.partition_of_file(it)), it.rows.unwrap_or(0)));
        let intent = Intent {
            place: version.place(),
            files: draft.files.iter().map(|(file, _)| file.clone()).collect(),
            replaced: if spec.replaces_rows() { replaced_partitions(old, new) } else { Vec::new() },
            gone: &draft.removed_tags - &draft.kept_tags,
        };
        let file = store.layout.intents(job).join(format_args!("{:016x}", fastrand::u64(..)));
        store.write(&file, &intent).await?;
        // The first is deleted only once the second holds.
        if store.fs.head(&store.layout.given_up(job)).await?.is_some() || store.is_finished(job).await? {
            return Err(conflict(format!("{job} has ended")));
        }
        let put = async |(file, content): (Location, Bytes)| {
            store.fs.put(&file, content).await?;
            store.fs.sync(&file).await
        };
        let puts = futures::stream::iter(draft.files.clone()).map(put).buffered(PARALLEL_REQUESTS);
        let tried = async { puts.try_collect::<()>().await.map(|()| version.commit(draft))?.await }.await;
        if tried.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Denied | ErrorKind::Invalid)) {
            // It has been refused, and so cannot take effect later.
            self.delete_metadata(intent.files).await?;
            store.fs.delete(&file).await?;
        }
        tried
    }

    async fn delete_metadata(&self, files: Vec<Location>) -> Result<()> {
        unless_refused(delete_all(self.writer.store, files.into_iter().collect()).await?.map_or(Ok(()), Err))
    }

    async fn commit_once(&self, uploads: &[PendingUpload]) -> Result<()> {
        let Writer { store, job, spec } = self.writer;
        let visible: Vec<_> = uploads.iter().filter(|file| !file.is_only_layout()).cloned().collect();
        let mut lost = Vec::new();
        for tries in 0..MAX_TRIES {
            let (version, notes) = self.open().await?;
            if self.is_committed(&notes) || store.is_finished(job).await? {
                return Ok(());
            }
            self.delete_metadata(std::mem::take(&mut lost)).await?;
            let change = self.change(&*version, &notes, uploads).await?.map(Arc::new);
            if tries == 0 {
                self.writer.complete_all(&visible).await?;
                marker::sync_names(store, spec, &visible).await?;
            }
            let Some(change) = change else { return Ok(()) };
            let draft = version.draft(change.clone()).await?;
            if self.try_once(&*version, &change, &draft).await? {
                return Ok(());
            }
            lost.extend(draft.files.into_iter().map(|(file, _)| file));
        }
        Err(Error::new(ErrorKind::Unavailable, format!("other writers have got ahead {MAX_TRIES} times in a row")))
    }

    async fn intents(&self) -> Result<Vec<Intent>> {
        let Writer { store, job, .. } = self.writer;
        let files = store.fs.list(&store.layout.intents(job), None).await?;
        let read = |file: Location| async move { if_found(store.read(&file).await).map(Vec::from_iter) };
        futures::stream::iter(files).map(|file| read(file.location)).buffered(PARALLEL_REQUESTS).try_concat().await
    }

    async fn take_back(&self, known: &KnownUploads) -> Result<Remains> {
        let Writer { store, job, spec } = self.writer;
        store.fs.put(&store.layout.given_up(job), Bytes::new()).await?;
        let intents = self.intents().await?;
        let mut is_pending = false;
        if !intents.is_empty() {
            let (version, notes) = self.open().await?;
            if self.is_committed(&notes) {
                return Ok(Remains::MarkedOutput);
            }
            is_pending = intents.iter().any(|intent| intent.place == version.place());
        }
        // Its intents go once it has succeeded.
        if store.is_finished(job).await? {
            return Ok(Remains::Nothing);
        }
        abort_all(store, &known.uploads).await?;
        let complete = self.complete_among(&known.uploads).await?;
        let obstacle = match is_pending {
            true => Some(Error::other("an earlier try to commit them may yet take effect, so look at the table first")),
            false => {
                self.delete_metadata(intents.into_iter().flat_map(|intent| intent.files).collect()).await?;
                delete_all(store, complete.clone()).await?
            }
        };
        Ok(obstacle.map_or(Remains::Nothing, |it| Remains::Files(describe("are left", &complete, &spec.output, &it))))
    }

    async fn complete_among(&self, uploads: &[PendingUpload]) -> Result<BTreeSet<Location>> {
        let fs = &self.writer.store.fs;
        let find = |file: Location| async move { Ok::<_, Error>(Vec::from_iter(fs.head(&file).await?.map(|_| file))) };
        let files: Vec<_> = uploads.iter().map(|upload| upload.location.clone()).collect();
        Ok(futures::stream::iter(files).map(find).buffered(PARALLEL_REQUESTS).try_concat().await?.into_iter().collect())
    }
}

#[async_trait]
impl Committer for Table<'_> {
    async fn check(&self, uploads: &[PendingUpload]) -> Result<()> {
        self.written_layout(uploads)
            .map(drop)
            .map_err(|error| error.context(format_args!("cannot write to {}", self.table)))
    }

    async fn commit(&self, uploads: &[PendingUpload]) -> Result<()> {
        self.commit_once(uploads).await.map_err(|error| error.context(self.table))
    }

    async fn abort(&self, known: &KnownUploads, _: bool) -> Result<Remains> {
        match self.take_back(known).await {
            // They may be the table's, so nobody must be told to delete them.
            Err(error) if error.kind() != ErrorKind::Unavailable && !self.intents().await?.is_empty() => {
                let (job, table) = (self.writer.job, self.table);
                Ok(Remains::Files(format!(
                    "Its rows may be in {table}, which cannot be read now ({error}). Look there for a commit of {job} before it runs again"
                )))
            }
            remains => or_maybe_left(remains, self.writer.spec, known),
        }
    }

    async fn conclude(&self, state: JobState) -> Result<Vec<ReplacedPartition>> {
        let Writer { store, spec, .. } = self.writer;
        if state != JobState::Succeeded {
            return Ok(Vec::new());
        }
        // The table is right without it, and the next commit tries again.
        if self.table.format == TableFormat::Delta
            && let Err(error) = async { open_output(store, spec, self.table).await?.checkpoint().await }.await
        {
            tracing::warn!("could not write a checkpoint of {}: {error}", self.table);
        }
        if !spec.replaces_rows() {
            return Ok(Vec::new());
        }
        // Any try on a later version would have seen the note of this one.
        let Some(won) = self.intents().await?.into_iter().max_by_key(|intent| intent.place.0) else {
            return Ok(Vec::new());
        };
        unless_refused(self.writer.replace_bad_records(&won.gone).await)?;
        Ok(won.replaced)
    }
}
