//! How a table's rows are put in partitions: by a column's own value or, in Iceberg, by a transform of that.

use std::fmt;

use arrow_schema::{DataType, Fields};
use chrono::DateTime;
use mayflow_protocol::{
    Error, Result,
    settings::{PARTITION_BY, Settings},
    table::TableFormat,
};
use serde::{Deserialize, Serialize};

use crate::Value;

pub(crate) const IDENTITY: &str = "identity";

/// One of those that a table is partitioned by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionColumn {
    /// That of its source, unless it has a transform.
    pub name: String,
    /// The table's column from which its values come.
    pub source: String,
    /// As Iceberg writes it, such as `day` or `bucket[16]`.
    pub(crate) transform: String,
    /// The type of its values.
    pub kind: DataType,
}

/// What a job's settings name.
pub fn partition_by(settings: &Settings) -> Vec<String> {
    let text = settings.get(&PARTITION_BY);
    let names = || text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
    serde_json::from_str(text).unwrap_or_else(|_| names())
}

/// The transform and the source in such as `day(time)` or `bucket(16, id)`.
fn transform_in(text: &str) -> Option<(String, &str)> {
    let (function, arguments) = text.strip_suffix(')')?.split_once('(')?;
    Some(match arguments.split_once(',') {
        Some((width, source)) => (format!("{function}[{}]", width.trim()), source.trim()),
        None => (function.to_owned(), arguments.trim()),
    })
}

impl PartitionColumn {
    pub(crate) fn identity(name: &str, kind: &DataType) -> Self {
        Self { name: name.to_owned(), source: name.to_owned(), transform: IDENTITY.to_owned(), kind: kind.clone() }
    }

    /// That of a new table which has these `columns`.
    pub(crate) fn parse(text: &str, columns: &Fields, format: TableFormat) -> Result<Self> {
        let transformed = transform_in(text).filter(|_| format == TableFormat::Iceberg && columns.find(text).is_none());
        let source = transformed.as_ref().map_or(text, |(_, source)| source);
        let Some((_, column)) = columns.find(source) else {
            let names = Vec::from_iter(columns.iter().map(|column| column.name()));
            return Err(Error::invalid(format!(
                "`partition_by` names {source:?}, but the rows have only {names:.500?}"
            )));
        };
        let kind = column.data_type();
        if kind.is_nested() || (format == TableFormat::Delta && *kind == DataType::Binary) {
            return Err(Error::invalid(format!("`partition_by` names {source:?}, which is {kind}. Make it text")));
        }
        match transformed {
            #[cfg(feature = "iceberg")]
            Some((transform, _)) => Ok(Self {
                name: format!("{source}_{}", transform.split('[').next().unwrap_or_default()),
                kind: crate::iceberg_types::transformed_type(&transform, column)?,
                source: source.to_owned(),
                transform,
            }),
            _ => Ok(Self::identity(source, kind)),
        }
    }

    pub(crate) fn is_written_as(&self, text: &str) -> bool {
        self.name == text || transform_in(text) == Some((self.transform.clone(), &self.source))
    }

    /// What gives the [text](Value::text) of its value, for one of its source, which is among `columns`.
    pub fn transformer(&self, columns: &Fields) -> Result<impl Fn(Value) -> Result<Option<String>> + use<>> {
        let transform: Box<dyn Fn(Value) -> Result<Option<Value>>> = match columns.find(&self.source) {
            #[cfg(feature = "iceberg")]
            Some((_, source)) if self.transform != IDENTITY => {
                Box::new(crate::iceberg_types::transformer(&self.transform, source)?)
            }
            _ => Box::new(|value| Ok(Some(value))),
        };
        let Self { name, kind, .. } = self.clone();
        Ok(move |value| {
            let too_far = || Error::invalid(format!("a time in {name:?} is too far off to name a partition"));
            transform(value)?.map(|value| value.text(&kind).ok_or_else(too_far)).transpose()
        })
    }

    /// Its name, and its value as people write that. Iceberg counts years, months and hours from 1970.
    pub(crate) fn shown(&self, value: Option<&str>) -> (String, Option<String>) {
        let count = value.and_then(|text| text.parse::<i64>().ok());
        let shown = match (self.transform.as_str(), count) {
            ("year", Some(years)) => Some((1970 + years).to_string()),
            ("month", Some(months)) => {
                Some(format!("{}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1))
            }
            ("hour", Some(hours)) => DateTime::from_timestamp(hours * 3600, 0)
                .map(|it| format!("{}-{:02}", it.date_naive(), hours.rem_euclid(24))),
            _ => value.map(str::to_owned),
        };
        (self.name.clone(), shown)
    }
}

impl fmt::Display for PartitionColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.transform.trim_end_matches(']').split_once('[') {
            _ if self.transform == IDENTITY => f.write_str(&self.source),
            Some((function, width)) => write!(f, "{function}({width}, {})", self.source),
            None => write!(f, "{}({})", self.transform, self.source),
        }
    }
}
