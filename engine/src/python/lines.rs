//! Records that no function sees, as lines: each is its text, or its row as JSON.

use std::collections::BTreeMap;

use mayflow_formats::{
    columns::{Datum, Style, Written},
    input::{Form, Record},
};
use mayflow_protocol::{Error, Result};

use super::{
    batches::{folder_name, target_of},
    rows::{Columns, other_json, text_of},
    spelling::Spelling,
    stage::Decoding,
};
use crate::{attempt::Context, output::Parts, sizes::budget};

/// Each name in `partition_by`, with its value. That is empty for null.
pub(super) type Folder = Vec<(String, String)>;

/// One record, which may yet be unfit for the job's files.
pub(super) enum Line<'a> {
    Whole(&'a str),
    Row(Datum<'a>),
}

impl<'a> Line<'a> {
    /// An error is the record's own fault. Unless it `must_be_read`, JSON is only checked.
    pub(super) fn of<'c: 'a>(
        record: Record<'a>,
        decoding: &Decoding,
        must_be_read: bool,
        columns: &mut Columns<'c>,
        spelling: &mut Spelling,
    ) -> crate::Result<Self> {
        let is_plain_json = matches!(record.form(), Form::Json) && record.partitions().next().is_none();
        match decoding {
            Decoding::Text => text_of(record).map(Self::Whole),
            Decoding::Rows(None) if is_plain_json && !must_be_read => other_json(record).map(Self::Whole),
            _ => columns.row(record, spelling).map(Self::Row),
        }
    }

    /// For a shuffle, after which it is read again. So it may hold NaN.
    pub(super) fn in_transit(self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        match self {
            Self::Whole(text) => line.extend(text.bytes()),
            Self::Row(row) => write_as_it_is(&row, &mut line)?,
        }
        Ok(line)
    }

    /// For the job's files. The columns of `partition_by` become its folder.
    pub(super) fn in_folder(self, partition_by: &[String]) -> Result<(Folder, Vec<u8>)> {
        let Self::Row(mut row) = self else { return Ok((Folder::new(), self.in_transit()?)) };
        let folder = partition_by.iter().map(|name| Ok((name.clone(), take_folder_name(&mut row, name)?)));
        let folder = folder.collect::<Result<_>>()?;
        let mut line = Vec::new();
        Written(&row, Style::Python).write_json(&mut line).map(|()| (folder, line))
    }
}

fn write_as_it_is(value: &Datum<'_>, line: &mut Vec<u8>) -> Result<()> {
    let mut separator = "";
    match value {
        Datum::Json(json) => line.extend(json.bytes()),
        Datum::Struct(fields) => {
            line.push(b'{');
            for (name, value) in fields {
                line.extend(std::mem::replace(&mut separator, ",").bytes());
                write_as_it_is(&Datum::Text(name.as_ref().into()), line)?;
                line.push(b':');
                write_as_it_is(value, line)?;
            }
            line.push(b'}');
        }
        Datum::List(items) => {
            line.push(b'[');
            for item in items {
                line.extend(std::mem::replace(&mut separator, ",").bytes());
                write_as_it_is(item, line)?;
            }
            line.push(b']');
        }
        Datum::Double(number) if !number.is_finite() => line.extend(Written(value, Style::Python).text()?.bytes()),
        _ => Written(value, Style::Python).write_json(line)?,
    }
    Ok(())
}

fn take_folder_name(row: &mut Datum<'_>, name: &str) -> Result<String> {
    let Datum::Struct(fields) = row else { return Err(Error::invalid("it is not a row, so it has no folder")) };
    // Of two fields with one name, the last wins.
    let Some((_, mut value)) = fields.extract_if(.., |(own, _)| own == name).last() else {
        let names = Vec::from_iter(fields.iter().map(|(name, _)| name));
        return Err(Error::invalid(format!("`partition_by` names {name:?}, but a row has only {names:.500?}")));
    };
    if let Datum::Json(json) = value {
        value = Datum::of_json(json)?;
    }
    Ok(folder_name(name, &value)?.unwrap_or_default())
}

/// The engine keeps only some files open, so each folder's lines are gathered and written together.
pub(super) struct Gathered {
    folders: BTreeMap<Folder, Vec<Vec<u8>>>,
    bytes: usize,
    max_bytes: usize,
}

impl Gathered {
    pub(super) fn new(context: &Context) -> Self {
        Self { folders: BTreeMap::new(), bytes: 0, max_bytes: budget(&context.settings) as usize / 2 }
    }

    /// Returns whether it is full.
    pub(super) fn push(&mut self, folder: Folder, line: Vec<u8>) -> bool {
        self.bytes += line.capacity() + size_of::<Vec<u8>>();
        self.folders.entry(folder).or_default().push(line);
        self.bytes >= self.max_bytes
    }

    pub(super) fn flush(&mut self, parts: &mut Parts) -> Result<()> {
        self.bytes = 0;
        for (folder, lines) in std::mem::take(&mut self.folders) {
            let target = target_of(folder);
            lines.iter().try_for_each(|line| parts.write_bytes(target.as_ref(), None, Some(line)))?;
        }
        Ok(())
    }
}
