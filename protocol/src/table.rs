//! What records say of Delta and Iceberg tables. Only the `tables` crate reads their schemas.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Location, is_default};

/// The columns that have one value in a whole file, by name. None is null.
pub type Partition = Vec<(String, Option<String>)>;

/// What an output remembers of the jobs that wrote it. Each commit changes these with its files, in one step.
pub type Notes = BTreeMap<String, i64>;

/// A kind of table that jobs can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum TableFormat {
    Delta,
    Iceberg,
}

impl TableFormat {
    /// The one that a format of input or output is.
    pub fn named(format: &str) -> Option<Self> {
        [("delta", Self::Delta), ("iceberg", Self::Iceberg)].into_iter().find(|it| it.0 == format).map(|it| it.1)
    }
}

/// The format that the files of an input or an output have.
pub fn format_of_files(format: &str) -> &str {
    TableFormat::named(format).map_or(format, |_| "parquet")
}

impl fmt::Display for TableFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What its table's log says of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableFile {
    /// It stands in place of what the file's folders say.
    pub partition: Partition,
    /// That of its table. In a stored list, only a file whose version differs from the one before has it.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<Arc<TableVersion>>,
    /// Where to find which of its rows have been deleted, if any have.
    #[serde(skip_serializing_if = "is_default")]
    pub deletes: Option<String>,
    /// What a plan of format 2 has in place of a version: the names of the columns that the file may lack.
    #[serde(skip_serializing_if = "is_default")]
    pub columns: Option<Arc<[String]>>,
}

/// What the files of one scan of a table share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableVersion {
    /// Its columns, and how a file names them.
    pub schema: String,
    /// What it takes to apply its deletes, beside what each file says.
    pub context: String,
    /// None if the job asked for this version, and not for the latest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read: Option<TableRead>,
}

/// A scan of a table's latest version. A job that replaces rows of that table does so only if it still gives the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableRead {
    /// The table's own ID.
    pub table: String,
    /// Its version or its snapshot.
    pub version: String,
    /// The input's filters on rows.
    pub filters: String,
    /// Its filter on partitions.
    pub partitions: String,
    /// A digest of the files that those left, and of their deletes.
    pub files: String,
}

/// The table that a job writes to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableOutput {
    /// Its kind.
    pub format: TableFormat,
    /// Its folder, or its name in the job's catalog.
    pub name: Location,
    /// Its columns and its partitioning, as the job found them.
    pub layout: String,
    /// Whether it had none yet.
    pub is_new: bool,
}

impl fmt::Display for TableOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} table {}", self.format, self.name.as_table().unwrap_or(self.name.as_str()))
    }
}

/// What a table's log is to say of a file that a task has written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableEntry {
    /// The text of its value for each of the table's partition columns.
    pub partition: Vec<Option<String>>,
    /// Those of its first columns.
    pub statistics: Vec<ColumnStatistics>,
    /// The table's layout, with any columns that the task has added. Only its first file has this.
    pub layout: Option<String>,
}

/// Those of a column, or of a field of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnStatistics {
    /// Its place among the file's columns that are in no list or map.
    pub leaf: usize,
    /// How many rows have null.
    pub nulls: u64,
    /// How many have NaN, if it is of floats and that is known.
    pub nans: Option<u64>,
    /// The text of a value that none is below, and of one that none is above.
    pub bounds: Option<(String, String)>,
}
