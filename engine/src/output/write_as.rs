//! Choosing an output's format.

use std::rc::Rc;

use mayflow_protocol::{
    Result,
    settings::{COMPRESS, COMPRESS_CODEC, OUTPUT_COLUMNS, OUTPUT_FORMAT, Settings},
};

use super::OutputFormat;

/// How records become files.
///
/// For JSON Lines, CSV and Parquet, a record is a row. One that is only a [`Json`](crate::types::Json) object fills
/// columns by name. Any other fills them in order with the tab-separated fields of its key and value.
#[derive(Clone)]
#[must_use]
pub struct WriteAs {
    pub(super) settings: Result<Settings>,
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

    /// A format of your own.
    pub fn custom(format: impl OutputFormat + 'static) -> Self {
        Self { settings: Ok(Settings::default()), custom: Some(Rc::new(format)) }
    }

    /// Names the columns, as `word,count:int`. Types are `string` (the default), `int`, `double` and `bool`.
    pub fn columns(self, columns: &str) -> Self {
        self.set(OUTPUT_COLUMNS.name, columns)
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
