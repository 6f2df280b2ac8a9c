//! What the package's `_submission.py` says of a stage.

use std::{collections::BTreeMap, path::PathBuf};

use mayflow_formats::columns::{Fields, Typing, parse_columns};
use mayflow_protocol::Result;
use serde::Deserialize;

/// A stage's parameters. Its functions are among its side files.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PythonStage {
    /// Such as `3.13`.
    pub(super) version: String,
    /// On the embedded cluster, the client's own.
    pub(super) interpreter: Option<PathBuf>,
    /// Variables for Python's process.
    pub(super) env: BTreeMap<String, String>,
    /// One for each of its formats.
    pub(super) inputs: Vec<Input>,
    /// None if it has no reduces.
    pub(super) partitioner: Option<Partitioner>,
    pub(super) output: Output,
    /// Whether Python may want only its first records, as for `take`.
    pub(super) stops_early: bool,
    /// If so, how many splits to read.
    pub(super) first_splits: Option<usize>,
    /// Whether rows must take along the types that they had as batches, since they will be batches again.
    pub(super) carries_types: bool,
}

/// What one input's records become.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    pub(super) decoding: Decoding,
    /// None if each record is an item. Otherwise the records become batches first.
    pub(super) batching: Option<Batching>,
    /// The most items or rows that a map takes.
    pub(super) limit: Option<u64>,
    /// Which of the shuffle's datasets it belongs to.
    pub(super) side: u8,
    pub(super) needs_python: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Decoding {
    Text,
    Bytes,
    /// Dicts, with only these columns if any are given.
    Rows(Option<Vec<String>>),
    /// Dicts of these fields of JSON, which has no header to check them against.
    Json(Vec<String>),
    /// Batches that a task has stored.
    Stored,
    /// Batches of the client's, each a line of Base64, and whether they are of Polars or pandas.
    Listed(bool),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Batching {
    pub(super) types: Types,
    /// How many rows a function gets at once. None if no function sees that.
    pub(super) rows: Option<usize>,
    /// The columns to keep, if the reader has not chosen them.
    pub(super) columns: Option<Vec<String>>,
    /// Whether the rows of the batches are then items.
    pub(super) gives_rows: bool,
}

/// A [`Typing`], with its columns as text.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Types {
    #[default]
    Inferred,
    Like(String),
    Given(String, Vec<String>),
    Chosen(String),
    Text(Vec<String>),
}

/// How a key's reduce is chosen.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Partitioner {
    Hash,
    Range,
    /// The key has the reduce's number, in decimal digits.
    Number,
    /// The same, where no function sees the records. The shuffle has their lines, which each reduce reads as this input.
    Dealt(Input),
    /// Batches are shuffled.
    Columns(Exchange),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Exchange {
    /// The columns of each side's key. With none, the rows are dealt out in turn.
    pub(super) keys: Vec<Vec<String>>,
    pub(super) reading: Reading,
    pub(super) needs_python: bool,
}

/// How a reduce gives its batches.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reading {
    /// As they come, with only these columns, and up to this many rows in all.
    Streamed { batching: Batching, limit: Option<u64> },
    /// As partitions, each with all the rows of its keys from every side.
    Whole,
    /// As one group for each key, sorted by these columns. Each says whether it descends.
    Groups(Vec<(String, bool)>),
}

/// What the stage writes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Output {
    pub(super) kind: OutputKind,
    pub(super) types: Types,
    pub(super) partition_by: Vec<String>,
    /// Whether a column that has only ever been null is written as text.
    pub(super) nulls_are_text: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OutputKind {
    /// Pickled lists of items, for a later stage or for the client.
    Blocks,
    /// The same, with one batch in each.
    Batches,
    /// One such list, of the number of rows.
    Count,
    Text,
    Json,
    Csv,
    Parquet,
    /// Delta or Iceberg, as the job's settings say.
    Table,
}

impl PythonStage {
    pub(super) fn exchange(&self) -> Option<&Exchange> {
        if let Some(Partitioner::Columns(exchange)) = &self.partitioner { Some(exchange) } else { None }
    }
}

impl Decoding {
    /// The columns that no header can show to be misspelt.
    pub(super) fn unchecked_columns(&self) -> &[String] {
        if let Self::Json(columns) = self { columns } else { &[] }
    }

    pub(super) fn columns(&self) -> Option<&[String]> {
        match self {
            Self::Rows(Some(columns)) | Self::Json(columns) => Some(columns),
            _ => None,
        }
    }
}

impl Types {
    pub(super) fn typing(&self) -> Result<Typing> {
        Ok(match self {
            Self::Inferred => Typing::Inferred(Fields::empty()),
            Self::Like(columns) => Typing::Inferred(parse_columns(columns)?),
            Self::Given(columns, loose) => Typing::Given { columns: parse_columns(columns)?, loose: loose.clone() },
            Self::Chosen(columns) => Typing::Chosen(parse_columns(columns)?),
            Self::Text(loose) => Typing::Text(loose.clone()),
        })
    }
}
