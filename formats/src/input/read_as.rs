//! Choosing an input's format.

use std::rc::Rc;

use mayflow_protocol::{
    Error, Remedy, Result,
    settings::{
        INPUT_BATCHES, INPUT_COLUMNS, INPUT_FILTERS, INPUT_FORMAT, INPUT_VERSION, LINES_PER_MAP, ONLY_NEW, Settings,
    },
};
use serde::{Deserialize, Serialize};

use super::{InputFormat, struct_plan::fields_of};
use crate::types::json;

/// How files become records. Compressed files and archives are unpacked first, as `docs/inputs.md` describes.
#[derive(Clone)]
#[must_use]
pub struct ReadAs {
    pub(super) settings: Result<Settings>,
    pub(super) custom: Option<Rc<dyn InputFormat>>,
}

impl ReadAs {
    fn named(format: &str) -> Self {
        Self { settings: Ok(Settings::default()), custom: None }.set(INPUT_FORMAT.name, format)
    }

    /// Each line is a record. LF, CRLF and a lone CR end a line, and a byte order mark is dropped.
    pub fn text() -> Self {
        Self::named("text")
    }

    /// Each line is a [key](super::Record::key), a tab and a record.
    pub fn key_value() -> Self {
        Self::named("keyvalue")
    }

    /// As text, with this many lines for each map.
    pub fn lines(per_map: u64) -> Self {
        Self::named("nline").set(LINES_PER_MAP.name, per_map)
    }

    /// Each file is a record.
    pub fn whole_file() -> Self {
        Self::named("wholefile")
    }

    /// Each line that is not blank is JSON, for [`Record::parse`](super::Record::parse).
    pub fn json_lines() -> Self {
        Self::named("jsonl")
    }

    /// Each JSON value, or each element of one that is an array, for [`Record::parse`](super::Record::parse).
    pub fn json() -> Self {
        Self::named("json")
    }

    /// Each record of a WARC or WET file, for [`Record::parse`](super::Record::parse).
    pub fn warc() -> Self {
        Self::named("warc")
    }

    /// Each row is a record, for [`Record::parse`](super::Record::parse). It needs the cargo feature `avro`.
    pub fn avro() -> Self {
        Self::named("avro")
    }

    /// Each row below the header is a record, for [`Record::parse`](super::Record::parse).
    pub fn csv() -> Self {
        Self::named("csv")
    }

    /// Hadoop's SequenceFile, with keys and values as text.
    pub fn sequence_file() -> Self {
        Self::named("sequencefile")
    }

    /// Each row is a record, for [`Record::parse`](super::Record::parse). It needs the cargo feature `parquet`.
    pub fn parquet() -> Self {
        Self::named("parquet")
    }

    /// Each record is a [batch](super::Record::batch) of up to 8,192 rows, and every batch has the same columns.
    ///
    /// It needs the cargo feature `parquet`.
    pub fn parquet_batches() -> Self {
        Self::parquet().set(INPUT_BATCHES.name, true)
    }

    /// Each row of the Delta table in a folder is a record, as for Parquet. It needs the cargo feature `delta`.
    pub fn delta() -> Self {
        Self::named("delta")
    }

    /// The same for `iceberg://namespace.table` in the job's catalog, or for a `metadata.json`. It needs the cargo
    /// feature `iceberg`.
    pub fn iceberg() -> Self {
        Self::named("iceberg")
    }

    /// Reads this version of a Delta table, or the Iceberg snapshot that has this ID, and not the latest.
    pub fn version(self, version: i64) -> Self {
        self.set(INPUT_VERSION.name, version)
    }

    /// Reads only the files that the job's output has not yet taken in. The job must append.
    pub fn only_new(self) -> Self {
        self.set(ONLY_NEW.name, true)
    }

    /// A format of your own. Return it from `MapReduce::input_format`.
    pub fn custom(format: impl InputFormat + 'static) -> Self {
        Self { settings: Ok(Settings::default()), custom: Some(Rc::new(format)) }
    }

    /// Sets one of the format's settings, such as `mayflow.csv.separator`.
    pub fn set(self, name: &str, value: impl ToString) -> Self {
        Self { settings: self.settings.and_then(|settings| settings.with(name, value)), ..self }
    }

    /// Reads only these Parquet columns, in this order.
    pub fn columns(self, names: &[&str]) -> Self {
        self.set(INPUT_COLUMNS.name, serde_json::Value::from(names))
    }

    /// Reads only the Parquet rows that meet this condition and the earlier ones. Files and row groups that have none are skipped.
    ///
    /// The operator is `=`, `!=`, `<`, `<=`, `>`, `>=`, or `in` or `not in` with a list. A date or a decimal may be text.
    pub fn filter(self, column: &str, operator: &str, value: impl Serialize) -> Self {
        let added = self.settings.as_ref().map_err(Clone::clone).and_then(|settings| {
            let mut condition = Vec::new();
            json::write(&(column, operator, value), &mut condition)
                .map_err(|error| Error::invalid(error.to_string()))?;
            let earlier = settings.get(&INPUT_FILTERS).strip_suffix(']').map_or("[".into(), |it| format!("{it},"));
            Ok(format!("{earlier}{}]", String::from_utf8_lossy(&condition)))
        });
        match added {
            Ok(filters) => self.set(INPUT_FILTERS.name, filters),
            Err(error) => Self { settings: Err(error), ..self },
        }
    }

    /// Reads only the Parquet columns that the struct `T` has fields for.
    pub fn columns_of<'a, T: Deserialize<'a>>(self) -> Self {
        // Whether a missing column is an error is for `T` to say.
        let optional: Vec<_> = fields_of::<T>().iter().map(|field| format!("{field}?")).collect();
        self.set(INPUT_COLUMNS.name, optional.join(","))
    }
}

/// All that there is to a format which is not code, and so can be stored.
pub fn settings_of(format: ReadAs) -> Result<Settings> {
    if format.custom.is_some() {
        return Err(Error::invalid("a custom format is code, so it must come from `MapReduce::input_format`"));
    }
    let settings = format.settings?;
    match settings.of_whole_job().next() {
        Some(name) => Err(Error::invalid(format!("{name} applies to a whole job, and not to one input"))
            .with_remedy(Remedy::GiveToJob)),
        None => Ok(settings.clone()),
    }
}
