//! Looking at the start or the end of many files at once, as a job is planned.

use mayflow_protocol::{Error, Result, plan::FileRange, settings::Settings};

use super::{Formats, InputFile, Origin, ReadAs, Unpacker, formats::csv::layout::given_names};

/// Each waits for one request at a time.
const THREADS: usize = 64;

/// Reads the footers or the headers of one table.
pub struct Survey<'a> {
    /// Those of the table's format.
    pub settings: &'a Settings,
    /// Gives each thread its way to the files.
    pub origin: &'a (dyn Fn() -> Origin + Sync),
    /// Is called as files are read, and may stop that.
    pub tick: &'a (dyn Fn() -> Result<()> + Sync),
}

impl Survey<'_> {
    /// The longest header among CSV `files`, as it is spelt there, and then the names that only others have.
    pub fn header(&self, files: &[&FileRange], separator: u8) -> Result<Vec<String>> {
        let read = |files: &[&FileRange]| {
            let formats = Formats::new(ReadAs::csv(), self.settings, &[])?;
            let mut headers = Vec::new();
            for file in files {
                self.visit(file, &formats, |member| Ok(given_names(member, separator).map(|it| headers.push(it))?))
                    .map_err(|error| error.context(format_args!("cannot add CSV beside {}", file.location)))?;
            }
            headers.dedup();
            Ok(headers)
        };
        let mut headers = in_threads(files, read)?;
        headers.sort_by_key(|header| std::cmp::Reverse(header.len()));
        let merged = headers.into_iter().reduce(|mut names, header| {
            let own: Vec<_> = header.iter().filter(|name| !names.contains(name)).cloned().collect();
            // One that shares no name is the first row of a file that has no header.
            names.extend(if own.len() < header.len() { own } else { Vec::new() });
            names
        });
        Ok(merged.unwrap_or_default())
    }

    /// Shows `look` what `file` holds.
    pub(super) fn visit(
        &self,
        file: &FileRange,
        formats: &Formats,
        mut look: impl FnMut(InputFile) -> Result<()>,
    ) -> Result<()> {
        (self.tick)()?;
        let whole = FileRange { format: 0, ..file.clone() };
        let format = formats.of(&whole)?.clone();
        let mut members = Unpacker::new(format, whole, (self.origin)(), std::env::temp_dir().into());
        while let Some(member) = members.next_file()?.filter(|member| member.size() > 0) {
            look(member)?;
        }
        Ok(())
    }
}

/// What `read` finds in each share of `files`, in their order.
pub(super) fn in_threads<'a, T: Send>(
    files: &[&'a FileRange],
    read: impl Fn(&[&'a FileRange]) -> Result<Vec<T>> + Sync,
) -> Result<Vec<T>> {
    let is_remote = files.iter().any(|file| file.location.as_s3().is_some());
    let each = files.len().div_ceil(THREADS).max(if is_remote { 1 } else { THREADS });
    let found = std::thread::scope(|scope| {
        let threads: Vec<_> = files.chunks(each).map(|files| scope.spawn(|| read(files))).collect();
        let ended = |_| Err(Error::other("reading the table's files ended early"));
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(ended)).collect::<Result<Vec<_>>>()
    })?;
    Ok(found.into_iter().flatten().collect())
}
