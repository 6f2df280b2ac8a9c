//! Setting aside the records that a map cannot take, and listing the files that it cannot read.

use std::rc::Rc;

use mayflow_formats::input::Record;
use mayflow_io::blocking::Upload;
use mayflow_protocol::{
    Error, ErrorKind, Result, abridge,
    counters::{BAD_RECORDS, FRAMEWORK},
    output::BAD_RECORDS_FOLDER,
    settings::{BAD_RECORDS_MAX, FSYNC, bad_records_option},
};
use serde::Serialize;

use super::Naming;
use crate::{
    attempt::{Context, TaskEnvironment},
    input::BadFile,
};

const MAX_ERROR_BYTES: usize = 2000;
/// The most that an entry of the incremental cache holds.
const MAX_COPY_BYTES: usize = 4 << 20;

pub(crate) struct Quarantine {
    environment: Rc<TaskEnvironment>,
    name: String,
    limit: u64,
    count: u64,
    file: Option<Upload>,
    /// What the file holds, while that is little.
    copy: Option<String>,
}

#[derive(Serialize)]
struct Entry<'a> {
    file: &'a str,
    offset: u64,
    #[serde(flatten)]
    key: Option<Field<'a>>,
    #[serde(flatten)]
    record: Field<'a>,
    error: String,
    /// What Python's `read_bad_records` makes the item of.
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<&'a str>,
}

/// Bytes that are not UTF-8 are written in hex, under another name.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Field<'a> {
    Key(&'a str),
    KeyHex(String),
    Record(&'a str),
    RecordHex(String),
}

impl<'a> Field<'a> {
    fn of(bytes: &'a [u8], text: fn(&'a str) -> Self, hex: fn(String) -> Self) -> Self {
        str::from_utf8(bytes).map_or_else(|_| hex(bytes.iter().map(|byte| format!("{byte:02x}")).collect()), text)
    }
}

impl Quarantine {
    pub(crate) fn new(context: &Context) -> Self {
        let name = format!("{BAD_RECORDS_FOLDER}/{}.jsonl", Naming::WithStage.stem(context));
        Self {
            environment: context.environment.clone(),
            name,
            limit: context.settings.get(&BAD_RECORDS_MAX),
            count: 0,
            file: None,
            copy: Some(String::new()),
        }
    }

    /// One that sets nothing aside.
    #[cfg(feature = "python")]
    pub(crate) fn closed(context: &Context) -> Self {
        Self { limit: 0, ..Self::new(context) }
    }

    /// Whether the job sets records aside.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.limit > 0
    }

    /// Sets `record` aside, or fails if it may not be. Errors that are not the record's own fault are never set aside.
    #[cold]
    pub(crate) fn admit(&mut self, record: Record<'_>, error: Error) -> Result<()> {
        self.admit_item(record, None, error)
    }

    /// The same, for a record that has become an `item` of Python's.
    pub(crate) fn admit_item(&mut self, record: Record<'_>, item: Option<&str>, error: Error) -> Result<()> {
        if !self.is_open() || error.kind() != ErrorKind::Other {
            return Err(record.blame(error));
        }
        self.count += 1;
        if self.count > self.limit {
            let limit = self.limit;
            let name = bad_records_option(self.environment.is_python);
            let last = record.blame(error);
            return Err(Error::invalid(format!(
                "the bad records pass the limit of {limit}. Fix the job or its input, or raise {name} to go on. The last: {last}"
            )));
        }
        let entry = Entry {
            file: record.file(),
            offset: record.offset(),
            key: record.key().map(|key| Field::of(key, Field::Key, Field::KeyHex)),
            record: Field::of(record.bytes(), Field::Record, Field::RecordHex),
            error: abridge(&self.environment.secrets.hide_in(error.to_string()), MAX_ERROR_BYTES),
            item,
        };
        self.write_entry(&entry)
    }

    /// Lists the files that gave no record.
    pub(crate) fn list_files(&mut self, files: Vec<BadFile>) -> Result<()> {
        files.iter().try_for_each(|file| self.write_entry(file))
    }

    fn write_entry(&mut self, entry: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(entry).map_err(|error| Error::other(error.to_string()))?;
        self.write(&(line + "\n"))
    }

    /// Adds whole lines to the attempt's file of bad records.
    pub(crate) fn write(&mut self, lines: &str) -> Result<()> {
        self.copy = self.copy.take().filter(|copy| copy.len() + lines.len() <= MAX_COPY_BYTES).map(|copy| copy + lines);
        let file = self.file.take().map_or_else(|| self.environment.destination.create(&self.name), Ok)?;
        self.file.insert(file).append(lines.as_bytes())
    }

    pub(crate) fn finish(self, context: &mut Context) -> Result<()> {
        if self.is_open() {
            context.count_standard(FRAMEWORK, BAD_RECORDS, self.count);
        }
        if let Some(file) = self.file {
            context.products.files.push(file.finish_pending(context.settings.get(&FSYNC))?);
            context.products.bad_records = self.copy;
        }
        Ok(())
    }
}
