//! The one schema of many files, from their footers. Planning finds it, so that every task gives the same columns.

use arrow_schema::Fields;
use mayflow_protocol::{Error, ErrorKind, Result, plan::FileRange, settings::Settings};

use super::{
    batches::may_pass,
    footer::{Columns, Footer},
    row_group::{guarded, read_footer},
    schema::Wanted,
};
use crate::{
    columns::filter::Filter,
    input::{Formats, Origin, ReadAs, Unpacker, name_file},
};

/// Each waits for one request at a time.
const THREADS: usize = 64;
/// The folders' types are taken from this many, since some may be damaged.
const FILES_FOR_TYPES: usize = 4;
/// This many footers are held at once.
const FILES_AT_ONCE: usize = 4096;

/// Reads the footers of one input.
pub struct Survey<'a> {
    /// Those of the input's format.
    pub settings: &'a Settings,
    /// Gives each thread its way to the files.
    pub origin: &'a (dyn Fn() -> Origin + Sync),
    /// Is called as files are read, and may stop that.
    pub tick: &'a (dyn Fn() -> Result<()> + Sync),
}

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
            let is_remote = files.iter().any(|file| file.location.as_s3().is_some());
            let each = files.len().div_ceil(THREADS).max(if is_remote { 1 } else { THREADS });
            let footers = std::thread::scope(|scope| {
                let threads: Vec<_> = files.chunks(each).map(|files| scope.spawn(|| self.footers(files))).collect();
                let ended = |_| Err(Error::other("reading the footers ended early"));
                threads.into_iter().map(|thread| thread.join().unwrap_or_else(ended)).collect::<Result<Vec<_>>>()
            })?;
            for (footer, file) in footers.iter().flatten() {
                columns.get_or_insert_with(Columns::default).add(footer, file)?;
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
            (self.tick)()?;
            if let Some(version) = file.table_version() {
                if last_version.replace(version) != Some(version) {
                    footers.push((Footer::of_table(version)?, file));
                }
                continue;
            }
            let whole = FileRange { format: 0, ..file.clone() };
            let format = formats.of(&whole)?.clone();
            let mut members = Unpacker::new(format, whole, (self.origin)(), std::env::temp_dir().into());
            let mut read = || {
                while let Some(member) = members.next_file()?.filter(|member| member.size() > 0) {
                    let footer = guarded(|| Footer::of(&read_footer(&member)?))?;
                    footers.extend(footers.last().is_none_or(|(last, _)| *last != footer).then_some((footer, file)));
                }
                Ok::<_, Error>(())
            };
            match read() {
                Err(error) if !matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Invalid) => {
                    return Err(name_file(error, file.location.as_str()));
                }
                _ => {}
            }
        }
        Ok(footers)
    }
}
