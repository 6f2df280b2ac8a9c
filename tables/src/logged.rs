//! A table of another engine, whose log names its files.
//!
//! The log alone decides. A listing may be older than the log, so it only saves asking for the files' ETags.

use std::sync::Arc;

use async_trait::async_trait;
use mayflow_io::fs;
use mayflow_protocol::{
    Error, ErrorKind, Result,
    file::FileStatus,
    plan::FileRange,
    settings::{INPUT_FILTERS, INPUT_VERSION, PARTITION_FILTER, Settings},
    table::{TableFile, TableVersion},
};

use crate::{
    Filter,
    listing::in_parallel,
    pattern::starting_with,
    snapshot::{Snapshot, Table, View},
    version::{Version, file_of, scan},
};

/// What a log adds up to.
pub(crate) struct Logged {
    pub(crate) table: fs::Table,
    /// That of its last commit, if it has had one.
    pub(crate) version: Option<String>,
    /// In order. They have no ETags yet.
    pub(crate) files: Vec<FileRange>,
    /// What those share, if the table has a schema.
    pub(crate) shared: Option<Arc<TableVersion>>,
}

impl Logged {
    /// The files of a Delta or an Iceberg table that an input with these `settings` may need.
    pub(crate) async fn scan(table: fs::Table, version: &dyn Version, settings: &Settings) -> Result<Self> {
        if version.id().is_none() {
            return Err(Error::new(ErrorKind::NotFound, "there is no such table. Check its name"));
        }
        let (filters, partitions) = (settings.get(&INPUT_FILTERS), settings.get(&PARTITION_FILTER));
        let (files, shared) = scan(version, filters, partitions, !settings.has(&INPUT_VERSION)).await?;
        Ok(Self { table, version: Some(version.place().1), files, shared: Some(shared) })
    }

    /// All of it, with no listing. It costs no request to ask a local file for its size, which a log may have wrong.
    pub(crate) fn whole(mut self, filter: &Filter) -> Result<Snapshot> {
        let mut files = filter.keep(std::mem::take(&mut self.files).into_iter())?;
        for file in &mut files {
            let size = file.location.as_path().and_then(|path| path.metadata().ok()).map_or(file.size, |it| it.len());
            // A file that has been emptied must not pass for one that has no rows.
            (file.size, file.end) = if size > 0 { (size, size) } else { (file.size, file.end) };
        }
        Ok(self.with_files(files))
    }

    /// Even a table that has no rows has columns, so an empty file then stands for it.
    fn with_files(&self, mut files: Vec<FileRange>) -> Snapshot {
        if files.is_empty() && self.shared.is_some() {
            let file = TableFile { version: self.shared.clone(), ..TableFile::default() };
            files.push(file_of(FileStatus::new(self.table.root.clone(), 0, String::new()), file));
        }
        match self.version.clone() {
            Some(version) => Snapshot { version, files },
            None => Snapshot::of_files(files),
        }
    }

    /// The files that `view` names. All of a table includes any files outside its folder, as a clone has.
    fn named(&self, view: &View<'_>) -> Vec<FileRange> {
        let pattern = &view.listing.pattern;
        if pattern.covers(&self.table.root) {
            return self.files.clone();
        }
        let near = starting_with(pattern.prefix(), &self.files, |file| &file.location);
        near.iter().filter(|file| view.listing.covers(&file.location)).cloned().collect()
    }

    async fn pin(&self, file: FileRange, view: &View<'_>) -> Result<FileRange> {
        let status = match view.listing.find(&file.location) {
            Some(listed) => Some(listed.clone()),
            None => view.fs.head(&file.location).await?,
        };
        let Self { table, .. } = self;
        let gone =
            || Error::invalid(format!("{table} has the file {}, which is gone. Repair the table", file.location));
        Ok(FileRange { table: file.table.clone(), ..FileRange::whole(status.ok_or_else(gone)?) })
    }
}

#[async_trait]
impl Table for Logged {
    async fn snapshot(&self, view: &View<'_>) -> Result<Snapshot> {
        let wanted = view.filter.keep(self.named(view).into_iter())?;
        Ok(self.with_files(in_parallel(wanted, |file| self.pin(file, view)).await?))
    }
}
