//! Choosing an output's format.

use std::rc::Rc;

use arrow_schema::Fields;
use mayflow_protocol::{
    Error, Result,
    settings::{COMPRESS, COMPRESS_CODEC, OUTPUT_COLUMNS, OUTPUT_FORMAT, PARTITION_BY, Settings},
};
use serde::Deserialize;

use super::{OutputFormat, row_type::columns_of};
use crate::columns::{parse_columns, write_columns};

/// How records become files.
///
/// For JSON Lines, CSV and Parquet, a record is a row. One that is only a [`Json`](crate::types::Json) object fills
/// columns by name. Any other fills them in order with the tab-separated fields of its key and value.
#[derive(Clone)]
#[must_use]
pub struct WriteAs {
    #[doc(hidden)]
    pub settings: Result<Settings>,
    pub(super) custom: Option<Rc<dyn OutputFormat>>,
}

impl WriteAs {
    fn named(format: &str) -> Self {
        Self { settings: Ok(Settings::default()), custom: None }.set(OUTPUT_FORMAT.name, format)
    }

    /// Each record is a line: key, tab, value.
    pub fn text() -> Self {
        Self::named("text")
    }

    /// Each record is a line of JSON.
    pub fn json_lines() -> Self {
        Self::named("jsonl")
    }

    /// CSV, with a header.
    pub fn csv() -> Self {
        Self::named("csv")
    }

    /// Hadoop's SequenceFile, with `Text` keys and values.
    pub fn sequence_file() -> Self {
        Self::named("sequencefile")
    }

    /// Parquet, with these [columns](Self::columns). It needs the cargo feature `parquet`.
    pub fn parquet(columns: &str) -> Self {
        Self::named("parquet").columns(columns)
    }

    /// Rows of the Delta table in the job's output. A new table needs [columns](Self::columns), and the job needs the
    /// cargo feature `delta`.
    pub fn delta() -> Self {
        Self::named("delta")
    }

    /// The same for the output `iceberg://namespace.table` in the job's catalog. It needs the cargo feature `iceberg`.
    pub fn iceberg() -> Self {
        Self::named("iceberg")
    }

    /// Partitions a new Delta or Iceberg table by these columns. For Iceberg, one may be such as `day(time)`.
    pub fn partition_by(self, columns: &[&str]) -> Self {
        self.set(PARTITION_BY.name, serde_json::Value::from(columns))
    }

    /// A format of your own.
    pub fn custom(format: impl OutputFormat + 'static) -> Self {
        Self { settings: Ok(Settings::default()), custom: Some(Rc::new(format)) }
    }

    /// Names the columns, as `word,count:int`.
    ///
    /// Types are `string` (the default), `int`, `double`, `bool`, `timestamp`, `date`, `binary`, `decimal(10,2)`,
    /// `list<int>`, `struct<x:int,y:int>` and `map<string,int>`. `docs/outputs.md` has the narrower ones.
    pub fn columns(self, columns: &str) -> Self {
        self.set(OUTPUT_COLUMNS.name, columns)
    }

    /// Parquet, with the [columns of](Self::columns_of) `T`.
    pub fn parquet_of<T: Deserialize<'static>>() -> Self {
        Self::named("parquet").columns_of::<T>()
    }

    /// Takes the columns from the fields of the struct `T`, whose values are then written as [`Json`](crate::types::Json).
    ///
    /// A type that reads itself from a date, such as `chrono`'s, is a `date`, and so for a `timestamp` and for a
    /// `decimal(38,18)`. A `Vec<u8>` is `binary`. An enum is a `string`, and so is a map, which holds its JSON.
    pub fn columns_of<T: Deserialize<'static>>(self) -> Self {
        self.with_columns(columns_of::<T>())
    }

    /// Changes the types of some of the columns, as `price:decimal(10,2)`.
    pub fn retype(self, columns: &str) -> Self {
        let retyped = self.settings.clone().and_then(|settings| {
            let mut all = settings.get(&OUTPUT_COLUMNS).map(parse_columns).transpose()?.unwrap_or_default().to_vec();
            for retyped in &parse_columns(columns)? {
                let name = retyped.name();
                let unknown = || Error::invalid(format!("there is no column {name:?} to retype. Check its name"));
                *all.iter_mut().find(|column| column.name() == name).ok_or_else(unknown)? = retyped.clone();
            }
            Ok(all.into())
        });
        self.with_columns(retyped)
    }

    fn with_columns(self, columns: Result<Fields>) -> Self {
        match columns {
            Ok(columns) => self.columns(&write_columns(&columns)),
            Err(error) => Self { settings: Err(error), ..self },
        }
    }

    /// Compresses with `gzip`, `bzip2`, `zstd` or `deflate`.
    pub fn compressed(self, codec: &str) -> Self {
        self.set(COMPRESS.name, true).set(COMPRESS_CODEC.name, codec)
    }

    /// Sets one of the format's settings, such as `mayflow.output.csv.separator`.
    pub fn set(self, name: &str, value: impl ToString) -> Self {
        Self { settings: self.settings.and_then(|settings| settings.with(name, value)), ..self }
    }
}
