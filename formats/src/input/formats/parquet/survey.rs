//! The one schema of many files, from their footers. Planning finds it, so that every task gives the same columns.

use arrow_schema::Fields;
use mayflow_protocol::{ErrorKind, Result, plan::FileRange};

use super::{
    batches::may_pass,
    footer::{Columns, Footer},
    row_group::{guarded, read_footer},
    schema::Wanted,
};
use crate::{
    columns::filter::Filter,
    input::{Formats, ReadAs, Survey, name_file, survey::in_threads},
};

/// The folders' types are taken from this many, since some may be damaged.
const FILES_FOR_TYPES: usize = 4;
/// This many footers are held at once.
const FILES_AT_ONCE: usize = 4096;

impl Survey<'_> {
    /// Leaves out the files whose folders fail the input's filters.
    pub fn prune(&self, files: &mut Vec<FileRange>) -> Result<()> {
        let filter = Filter::parse(self.settings.get(&mayflow_protocol::settings::INPUT_FILTERS))?;
        let Some(first) = files.first().filter(|_| filter.conditions().next().is_some()).cloned() else {
            return Ok(());
        };
        let Some(columns) = self.read(files.iter().take(FILES_FOR_TYPES))? else { return Ok(()) };
        let folders = columns.of_folders(files.iter());
        let passes: Vec<_> = files.iter().map(|file| may_pass(file, &folders, &filter)).collect::<Result<_>>()?;
        let mut passes = passes.into_iter();
        files.retain(|_| passes.next().unwrap_or(true));
        // Even a result with no rows has columns.
        files.extend(files.is_empty().then_some(first));
        Ok(())
    }

    /// The columns that the input asks for or filters by, from the footers of `read` and the folders of `files`.
    ///
    /// None if no footer can be read.
    pub fn columns(&self, read: &[&FileRange], files: &[FileRange]) -> Result<Option<Fields>> {
        let Some(columns) = self.read(read.iter().copied())? else { return Ok(None) };
        let chosen = Wanted::new(self.settings)?.among(&columns.all(files.iter())?);
        chosen.map(Some).map_err(|error| error.context(format_args!("cannot read {}", read[0].location)))
    }

    fn read<'a>(&self, files: impl Iterator<Item = &'a FileRange>) -> Result<Option<Columns>> {
        let files: Vec<_> = files.collect();
        let mut columns = None;
        for files in files.chunks(FILES_AT_ONCE) {
            for (footer, file) in in_threads(files, |files| self.footers(files))? {
                columns.get_or_insert_with(Columns::default).add(&footer, file)?;
            }
        }
        Ok(columns)
    }

    /// Those that differ from the one before. A file that cannot be read is left for its task to refuse or set aside.
    fn footers<'a>(&self, files: &[&'a FileRange]) -> Result<Vec<(Footer, &'a FileRange)>> {
        let formats = Formats::new(ReadAs::text(), self.settings, &[])?;
        let mut footers = Vec::<(Footer, _)>::new();
        let mut last_version = None;
        for &file in files {
            if let Some(version) = file.table_version() {
                (self.tick)()?;
                if last_version.replace(version) != Some(version) {
                    footers.push((Footer::of_table(version)?, file));
                }
                continue;
            }
            let read = self.visit(file, &formats, |member| {
                let footer = guarded(|| Footer::of(&read_footer(&member)?))?;
                footers.extend(footers.last().is_none_or(|(last, _)| *last != footer).then_some((footer, file)));
                Ok(())
            });
            match read {
                Err(error) if !matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Invalid) => {
                    return Err(name_file(error, file.location.as_str()));
                }
                _ => {}
            }
        }
        Ok(footers)
    }
}
