//! Finding, as a job is planned, the columns of the Parquet tables that it reads, and of the table that it adds to.

#![cfg_attr(not(feature = "parquet"), allow(unused))]

use std::collections::HashSet;

use mayflow_formats::{
    columns::Fields,
    input::{Formats, Origin, Survey, separator},
    output::header_line,
};
use mayflow_io::{blocking::Io, fs::has_hidden_name};
use mayflow_protocol::{
    ErrorKind, Location, Result, keeps_files,
    output::{SUCCESS_FILE, tag_in},
    plan::FileRange,
    settings::{
        INPUT_BATCHES, INPUT_FORMAT, INPUT_TABLE, OUTPUT_CSV_SEPARATOR, OUTPUT_FORMAT, OUTPUT_MODE, OUTPUT_TABLE,
        Settings,
    },
    spec::JobSpec,
    table::format_of_files,
};

use super::TaskCode;
use crate::{attempt::Monitor, sizes::READ_BYTES};

/// A job that reads only its first splits, as for `take`, looks at about this many of a larger table's files.
const FILES_GLANCED_AT: usize = 1000;

pub(super) struct Surveyor<'a> {
    pub(super) io: &'a Io,
    pub(super) monitor: &'a Monitor,
    pub(super) code: &'a TaskCode,
}

impl Surveyor<'_> {
    /// For each input that needs them, by the number of its format. The files that its filters rule out are taken away.
    pub(super) fn columns_of_inputs(
        &self,
        files: &mut Vec<FileRange>,
        formats: &Formats,
    ) -> Result<Vec<(u32, String)>> {
        let mut numbers: Vec<_> = files.iter().map(|file| file.format).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let mut tables = Vec::new();
        for (number, settings) in numbers.into_iter().filter_map(|number| Some((number, formats.settings_of(number)?)))
        {
            let is_needed = self.code.0.needs_whole_tables() || settings.get(&INPUT_BATCHES);
            if is_needed && format_of_files(settings.get(&INPUT_FORMAT)) == "parquet" && !settings.has(&INPUT_TABLE) {
                let mut own: Vec<_> = files.iter().filter(|file| file.format == number).cloned().collect();
                tables.extend(self.columns_of_input(&mut own, settings)?.map(|columns| (number, columns)));
                let kept: HashSet<_> = own.iter().map(|file| file.location.as_str()).collect();
                files.retain(|file| file.format != number || kept.contains(file.location.as_str()));
            }
        }
        Ok(tables)
    }

    /// None unless the job writes Parquet or CSV beside files that stay.
    pub(super) fn columns_of_output(&self, spec: &JobSpec, job: &Settings) -> Result<Option<String>> {
        let settings = self.code.0.output_format().settings?.overlaid(job);
        let keeps_own = keeps_files(settings.get(&OUTPUT_MODE));
        match settings.get(&OUTPUT_FORMAT) {
            _ if settings.has(&OUTPUT_TABLE) => Ok(None),
            "csv" => self.header_kept(&spec.output, keeps_own, separator(&settings, &OUTPUT_CSV_SEPARATOR)?),
            "parquet" if keeps_own => {
                let files = self.files_in(&spec.output, |_| true)?;
                self.columns_kept(&one_of_each_job(&files), &files, spec)
            }
            _ => Ok(None),
        }
    }

    fn header_kept(&self, output: &Location, keeps_own: bool, separator: u8) -> Result<Option<String>> {
        let Some(table) = self.table_around(output)?.or(keeps_own.then(|| output.clone())) else { return Ok(None) };
        // A folder that is no partition is a named output, which may have columns of its own.
        let mut files = self.files_in(&table, |name| name.rsplit('/').skip(1).all(|folder| folder.contains('=')))?;
        files.retain(|file| keeps_own || !file.location.is_within(output));
        let is_named_csv = |file: &FileRange| file.location.name().contains(".csv");
        if files.iter().any(is_named_csv) {
            files.retain(is_named_csv);
        }
        let names = self.survey(&Settings::default(), |survey| survey.header(&one_of_each_job(&files), separator))?;
        Ok((!names.is_empty()).then(|| header_line(&names)))
    }

    /// The table of which `output` is a partition, if a job has written that as a whole.
    fn table_around(&self, output: &Location) -> Result<Option<Location>> {
        let mut around = std::iter::successors(Some(output.clone()), Location::parent);
        let table = around.find(|folder| !folder.name().contains('=')).filter(|table| table != output);
        let Some(table) = table else { return Ok(None) };
        match self.io.block_on(self.io.storage.head(&table.join(SUCCESS_FILE))) {
            // The job's permissions may end at its output.
            Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
            marker => Ok(marker?.map(|_| table)),
        }
    }

    /// The visible ones whose names below `table` are wanted.
    fn files_in(&self, table: &Location, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<FileRange>> {
        let mut listed = self.io.block_on(self.io.storage.list(table, None))?;
        listed.retain(|file| file.location.below(table).is_some_and(|name| !has_hidden_name(name) && is_wanted(name)));
        Ok(listed.into_iter().map(FileRange::whole).collect())
    }

    fn survey<T>(&self, settings: &Settings, find: impl FnOnce(Survey<'_>) -> Result<T>) -> Result<T> {
        let Self { io, monitor, .. } = *self;
        let origin = &|| Origin::Stored(io.clone(), READ_BYTES, 1);
        let tick = &|| monitor.check().map(|()| monitor.tick());
        find(Survey { settings, origin, tick })
    }
}

/// The files of one job have the same columns.
fn one_of_each_job(files: &[FileRange]) -> Vec<&FileRange> {
    let mut tags = HashSet::new();
    files.iter().filter(|file| tag_in(file.location.name()).is_none_or(|tag| tags.insert(tag))).collect()
}

#[cfg(feature = "parquet")]
impl Surveyor<'_> {
    fn columns_of_input(&self, files: &mut Vec<FileRange>, settings: &Settings) -> Result<Option<String>> {
        self.packed(settings, |survey| {
            survey.prune(files)?;
            let step = if self.code.0.first_splits() < usize::MAX { files.len() / FILES_GLANCED_AT } else { 0 };
            let first = if step > 1 { FILES_GLANCED_AT } else { files.len() };
            let read: Vec<_> = files.iter().take(first).chain(files.iter().skip(first).step_by(step.max(1))).collect();
            survey.columns(&read, files)
        })
    }

    fn columns_kept(&self, read: &[&FileRange], files: &[FileRange], spec: &JobSpec) -> Result<Option<String>> {
        let is_above =
            |name: &str| spec.output.as_str().split('/').any(|it| it.split_once('=').is_some_and(|it| it.0 == name));
        self.packed(&Settings::default().with(INPUT_FORMAT.name, "parquet")?, |survey| {
            let columns = survey.columns(read, files)?;
            Ok(columns.map(|all| all.iter().filter(|column| !is_above(column.name())).cloned().collect()))
        })
    }

    fn packed(
        &self,
        settings: &Settings,
        find: impl FnOnce(Survey<'_>) -> Result<Option<Fields>>,
    ) -> Result<Option<String>> {
        self.survey(settings, find)?.as_ref().map(mayflow_formats::columns::ipc::pack).transpose()
    }
}

/// The job is refused before it is planned.
#[cfg(not(feature = "parquet"))]
impl Surveyor<'_> {
    fn columns_of_input(&self, _: &mut [FileRange], _: &Settings) -> Result<Option<String>> {
        Ok(None)
    }

    fn columns_kept(&self, _: &[&FileRange], _: &[FileRange], _: &JobSpec) -> Result<Option<String>> {
        Ok(None)
    }
}
