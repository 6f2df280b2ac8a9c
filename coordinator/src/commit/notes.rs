//! What a commit has its output remember of the job's input, so that a later job can take only new files.

use std::collections::BTreeSet;

use mayflow_protocol::{
    JobId, Location, OutputMode, Result,
    plan::FileRange,
    spec::JobSpec,
    table::{Notes, TableRead},
};
use mayflow_tables::{TAKEN_NOTE, Taken, note_sources, source_of};

use super::{Writer, conflict};

/// The job, and those whose intermediate outputs it reads.
pub(super) struct Readers<'a> {
    writer: Writer<'a>,
    earlier: Vec<(JobId, JobSpec)>,
}

impl<'a> Writer<'a> {
    pub(super) async fn readers(self) -> Result<Readers<'a>> {
        Ok(Readers { writer: self, earlier: self.store.lineage(self.spec).await? })
    }

    /// The notes that the commit adds or changes, in an output that has these.
    pub(super) async fn changes_to(self, notes: &Notes) -> Result<Notes> {
        if self.store.layout.is_intermediate(&self.spec.output) {
            return Ok(Notes::new());
        }
        self.readers().await?.changes_to(notes).await
    }
}

impl Readers<'_> {
    fn each(&self) -> impl Iterator<Item = (JobId, &JobSpec)> {
        self.earlier.iter().map(|(job, spec)| (*job, spec)).chain([(self.writer.job, self.writer.spec)])
    }

    /// Their scans of tables.
    pub(super) async fn reads(&self) -> Result<Vec<TableRead>> {
        let mut reads = Vec::new();
        for (job, spec) in self.each() {
            for stage in spec.stages() {
                reads.extend(self.writer.store.plan(job, stage).await?.tables.reads);
            }
        }
        Ok(reads)
    }

    pub(super) async fn files(&self) -> Result<Vec<FileRange>> {
        let mut files = Vec::new();
        for (job, spec) in self.each() {
            for stage in spec.stages().filter(|stage| !stage.inputs.is_empty()) {
                files.extend(self.writer.store.files_read_by(job, stage).await?);
            }
        }
        Ok(files)
    }

    /// The folders from which the job takes only new files, and those files.
    async fn new_files(&self) -> Result<(BTreeSet<Location>, Vec<FileRange>)> {
        let Writer { store, job, spec } = self.writer;
        let (mut sources, mut files) = (BTreeSet::new(), Vec::new());
        for stage in spec.stages().filter(|_| spec.mode() == OutputMode::Append) {
            let followed = store.plan(job, stage).await?.tables.followed;
            if !followed.is_empty() {
                let formats: BTreeSet<_> = followed.iter().map(|(format, _)| *format).collect();
                files.extend(
                    store.files_read_by(job, stage).await?.into_iter().filter(|it| formats.contains(&it.format)),
                );
                sources.extend(followed.into_iter().map(|(_, source)| source));
            }
        }
        Ok((sources, files))
    }

    pub(super) async fn changes_to(&self, notes: &Notes) -> Result<Notes> {
        let Writer { store, spec, .. } = self.writer;
        let (followed, new_files) = self.new_files().await?;
        let inputs = self.each().flat_map(|(_, spec)| spec.inputs());
        let (own, mut sources): (BTreeSet<_>, BTreeSet<_>) = inputs
            .map(|input| source_of(&input.location))
            .partition(|source| source.is_within(&source_of(spec.named_output())));
        sources.retain(|it| {
            !followed.contains(it) && !it.is_within(&source_of(store.layout.root())) && it.as_table().is_none()
        });
        // A job that reads its own output keeps rows of whatever that came from.
        let mut changes =
            note_sources(notes, sources.into_iter(), spec.mode() == OutputMode::Overwrite && own.is_empty());
        let latest = notes.get(TAKEN_NOTE).copied();
        let list = match () {
            () if !followed.is_empty() => self.list_after_taking(followed, &new_files, notes).await?,
            () if latest.is_some() => self.list_after_rereading(latest, own.is_empty()).await?,
            () => None,
        };
        changes.extend(list.map(|number| (TAKEN_NOTE.to_owned(), number)));
        Ok(changes)
    }

    /// The number of the list that has `files` too. None if the one that `notes` name will do.
    async fn list_after_taking(
        &self,
        sources: BTreeSet<Location>,
        files: &[FileRange],
        notes: &Notes,
    ) -> Result<Option<i64>> {
        let Writer { store, spec, .. } = self.writer;
        let latest = notes.get(TAKEN_NOTE).copied();
        if files.is_empty() && latest.is_some() {
            return Ok(None);
        }
        let mut taken = Taken::load(&*store.fs, &spec.output, latest).await?;
        sources.iter().try_for_each(|source| taken.check_source(source, notes))?;
        if let Some(FileRange { location, .. }) = files.iter().find(|file| taken.find(file).is_some()) {
            return Err(conflict(format!(
                "another job has taken in {location} meanwhile, so this one adds nothing. Run it again for any files that are left"
            )));
        }
        taken.store(&*store.fs, &spec.output, spec.write_id, sources, files).await.map(Some)
    }

    /// The same for a job that reads its input whole, and that `starts_afresh` unless it reads its own output.
    async fn list_after_rereading(&self, latest: Option<i64>, starts_afresh: bool) -> Result<Option<i64>> {
        let Writer { store, spec, .. } = self.writer;
        if spec.replaces_rows() && latest != spec.taken {
            return Err(conflict(
                "another job has taken in new files meanwhile, whose rows this one could replace. Run it again".into(),
            ));
        }
        let mut taken = Taken::load(&*store.fs, &spec.output, latest).await?;
        let mut files = self.files().await?;
        files.retain(|file| taken.follows(file));
        match spec.mode() {
            OutputMode::Overwrite if starts_afresh && !files.is_empty() => taken.clear(),
            OutputMode::Overwrite => {}
            _ => taken.check_replacing(&files)?,
        }
        // A changed file may have rows in other partitions than a job replaces, so only an overwrite takes it in again.
        files.retain(|file| spec.mode() == OutputMode::Overwrite && taken.find(file) != Some(true));
        if files.is_empty() {
            return Ok(None);
        }
        taken.store(&*store.fs, &spec.output, spec.write_id, BTreeSet::new(), &files).await.map(Some)
    }
}
