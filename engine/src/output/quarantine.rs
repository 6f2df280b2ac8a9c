//! Setting aside the records that a map cannot take.

use std::rc::Rc;

use mayflow_protocol::{
    Error, ErrorKind, Result, abridge,
    counters::{BAD_RECORDS, FRAMEWORK},
    settings::{BAD_RECORDS_MAX, FSYNC},
    spec::BAD_RECORDS_FOLDER,
};
use serde::Serialize;

use super::Naming;
use crate::{
    attempt::{Context, Site},
    input::Record,
    io::Upload,
};

const MAX_ERROR_BYTES: usize = 2000;

pub(crate) struct Quarantine {
    site: Rc<Site>,
    name: String,
    limit: u64,
    count: u64,
    file: Option<Upload>,
}

#[derive(Serialize)]
struct Entry<'a> {
    file: &'a str,
    offset: u64,
    #[serde(flatten)]
    content: Content<'a>,
    error: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Content<'a> {
    Record(&'a str),
    /// For one that is not UTF-8.
    RecordHex(String),
}

impl Quarantine {
    pub(crate) fn new(context: &Context) -> Self {
        let name = format!("{BAD_RECORDS_FOLDER}/{}.jsonl", Naming::WithKind.stem(context));
        Self {
            site: context.site.clone(),
            name,
            limit: context.settings.number(&BAD_RECORDS_MAX),
            count: 0,
            file: None,
        }
    }

    /// Whether the job sets records aside.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.limit > 0
    }

    /// Sets `record` aside, or fails if it may not be. Errors that are not the record's own fault are never set aside.
    #[cold]
    pub(crate) fn admit(&mut self, record: Record<'_>, error: Error) -> Result<()> {
        if !self.is_open() || error.kind() != ErrorKind::Other {
            return Err(record.blame(error));
        }
        self.count += 1;
        if self.count > self.limit {
            let (limit, name, last) = (self.limit, BAD_RECORDS_MAX.name, record.blame(error));
            return Err(Error::invalid(format!(
                "the bad records pass the limit of {limit}. Fix the job or its input, or raise {name}. The last: {last}"
            )));
        }
        let hex = |_| Content::RecordHex(record.bytes().iter().map(|byte| format!("{byte:02x}")).collect());
        let content = str::from_utf8(record.bytes()).map_or_else(hex, Content::Record);
        let entry = Entry {
            file: record.file(),
            offset: record.offset(),
            content,
            error: abridge(&error.to_string(), MAX_ERROR_BYTES),
        };
        let file = self.file.take().map_or_else(|| self.site.destination.create(&self.name), Ok)?;
        let line = serde_json::to_string(&entry).map_err(|error| Error::other(error.to_string()))?;
        self.file.insert(file).append((line + "\n").as_bytes())
    }

    pub(crate) fn finish(self, context: &mut Context) -> Result<()> {
        if self.is_open() {
            context.count_standard(FRAMEWORK, BAD_RECORDS, self.count);
        }
        let written = self.file.map(|file| file.finish_pending(context.settings.flag(&FSYNC))).transpose()?;
        context.products.files.extend(written);
        Ok(())
    }
}
