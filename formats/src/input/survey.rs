//! Looking at the start or the end of many files at once, as a job is planned.

use std::io::Read;

use arrow_schema::{DataType, Fields};
use mayflow_protocol::{BoxError, Error, ErrorKind, Result, plan::FileRange, settings::Settings};

use super::{Formats, InputFile, Origin, ReadAs, Unpacker, name_file};
use crate::columns::field;

/// Each waits for one request at a time.
const THREADS: usize = 64;
const MAX_HEADER_BYTES: u64 = 16 << 20;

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
    /// The columns in the headers of CSV `files`, as they are spelt there. Each stands where it first appears.
    pub fn headers(&self, files: &[&FileRange], separator: u8) -> Result<Fields> {
        let read = |files: &[&FileRange]| {
            let formats = Formats::new(ReadAs::text(), self.settings, &[])?;
            let mut headers = Vec::new();
            for file in files {
                self.visit(file, &formats, |member| first_row(member, separator).map(|names| headers.push(names)))?;
            }
            Ok(headers)
        };
        let mut names = Vec::new();
        for header in in_threads(files, read)? {
            // One that shares no name with those before it is a row of a file that has no header.
            if names.is_empty() || header.iter().any(|name| names.contains(name)) {
                header.into_iter().for_each(|name| names.extend((!names.contains(&name)).then_some(name)));
            }
        }
        Ok(names.iter().map(|name| field(name, DataType::Utf8)).collect())
    }

    /// Shows `look` what `file` holds. One that cannot be read is left for a task to refuse or set aside.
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
        let mut read = || {
            while let Some(member) = members.next_file()?.filter(|member| member.size() > 0) {
                look(member)?;
            }
            Ok::<_, Error>(())
        };
        match read() {
            Err(error) if !matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Invalid) => {
                Err(name_file(error, file.location.as_str()))
            }
            _ => Ok(()),
        }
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

fn first_row(file: InputFile, separator: u8) -> Result<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().delimiter(separator).from_reader(file.take(MAX_HEADER_BYTES));
    let names = reader.byte_headers().map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => Error::from(BoxError::from(error)),
        other => Error::corrupt(format!("{other:?}")),
    })?;
    Ok(names.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect())
}
