//! Cutting and joining batches. Where the cuts fall depends only on the rows, so a function sees the same in every run.

use std::collections::VecDeque;

use arrow_array::{RecordBatch, cast::AsArray};
use arrow_schema::DataType;
use arrow_select::concat::concat_batches;
use mayflow_formats::columns::{Fit, batch_of, conform_batch, ipc::refused, logical_bytes};
use mayflow_protocol::Result;

use super::shapes::Shapes;
use crate::python::spelling::no_column;

/// A batch ends early once it has this much, whatever number of rows was asked for.
const MAX_BATCH_BYTES: usize = 64 << 20;
/// Small batches are joined only up to this.
const JOINED_BYTES: usize = 4 << 20;

pub(super) fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| logical_bytes(column)).sum()
}

/// One batch, whose schema holds those of all. None if there are none.
pub(super) fn joined(mut batches: Vec<RecordBatch>) -> Result<Option<RecordBatch>> {
    if batches.len() < 2 {
        return Ok(batches.pop());
    }
    let mut shapes = Shapes::default();
    batches.iter().try_for_each(|batch| shapes.add(0, batch))?;
    let Some(schema) = shapes.schema(0)? else { return Ok(None) };
    let filled = batches.iter().filter(|batch| batch.num_rows() > 0);
    let conformed: Vec<_> = filled.map(|batch| conform_batch(batch, &schema, Fit::Exactly)).collect::<Result<_>>()?;
    concat_batches(&schema, &conformed).map(Some).map_err(refused)
}

/// Only these columns, in this order. None stands for all.
pub(in crate::python) fn selected(batch: RecordBatch, columns: Option<&[String]>) -> Result<RecordBatch> {
    let Some(columns) = columns else { return Ok(batch) };
    let own = batch.schema_ref().fields();
    let find = |name: &String| match own.find(name) {
        Some((place, column)) => Ok((column.as_ref().clone(), batch.column(place).clone())),
        None => {
            Err(no_column(name, &Vec::from_iter(own.iter().map(|it| it.name()))).context("cannot select from a batch"))
        }
    };
    batch_of(columns.iter().map(find).collect::<Result<_>>()?, batch.num_rows())
}

/// Its rows, in pieces that have up to `max_bytes` each, or else one row.
pub(in crate::python) fn slices(batch: RecordBatch, max_bytes: usize) -> Result<Vec<RecordBatch>> {
    let rows = batch.num_rows();
    let pieces = bytes_of(&batch).div_ceil(max_bytes).min(rows);
    if pieces < 2 {
        return Ok(vec![compacted(batch)?]);
    }
    let piece = |at| batch.slice(rows * at / pieces, rows * (at + 1) / pieces - rows * at / pieces);
    Ok((0..pieces).map(|at| slices(piece(at), max_bytes)).collect::<Result<Vec<_>>>()?.concat())
}

/// A slice of views would be written with the text of all the other rows.
pub(super) fn compacted(batch: RecordBatch) -> Result<RecordBatch> {
    let is_view = |kind: &DataType| matches!(kind, DataType::Utf8View | DataType::BinaryView);
    if !batch.columns().iter().any(|array| is_view(array.data_type())) {
        return Ok(batch);
    }
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(column, array)| {
        let array: arrow_array::ArrayRef = match array.data_type() {
            DataType::Utf8View => std::sync::Arc::new(array.as_string_view().gc()),
            DataType::BinaryView => std::sync::Arc::new(array.as_binary_view().gc()),
            _ => array.clone(),
        };
        (column.as_ref().clone(), array)
    });
    batch_of(columns.collect(), batch.num_rows())
}

/// Gives batches of one number of rows, but for the last. It gives one with no rows only if it has been given no other.
pub(in crate::python) struct Rebatcher {
    rows: usize,
    /// Whether a larger batch is cut. If not, small ones are only joined.
    is_exact: bool,
    waiting: VecDeque<RecordBatch>,
    pub(super) waiting_rows: usize,
    waiting_bytes: usize,
    /// The first batch with no rows, for as long as none has had any.
    empty: Option<RecordBatch>,
    has_had_rows: bool,
}

impl Rebatcher {
    /// Without a number of `rows`, it only spares its taker many tiny batches.
    pub(in crate::python) fn new(rows: Option<usize>) -> Self {
        const FEWEST_ROWS: usize = 2048;
        let (waiting, empty) = Default::default();
        let (is_exact, rows) = (rows.is_some(), rows.unwrap_or(FEWEST_ROWS));
        Self { rows, is_exact, waiting, waiting_rows: 0, waiting_bytes: 0, empty, has_had_rows: false }
    }

    /// Only joins batches, up to a few megabytes.
    pub(in crate::python) fn at_least(rows: usize) -> Self {
        Self { rows, ..Self::new(None) }
    }

    pub(in crate::python) fn extend(&mut self, batch: Option<RecordBatch>) {
        batch.into_iter().for_each(|batch| self.push(batch));
    }

    pub(in crate::python) fn push(&mut self, batch: RecordBatch) {
        if batch.num_rows() == 0 {
            self.empty = self.empty.take().filter(|first| first.num_columns() > 0).or(Some(batch));
            return;
        }
        self.has_had_rows = true;
        self.waiting_rows += batch.num_rows();
        self.waiting_bytes += bytes_of(&batch);
        self.waiting.push_back(batch);
    }

    /// The next one that is full or, at the `end`, whatever is left.
    pub(in crate::python) fn pop(&mut self, end: bool) -> Result<Option<RecordBatch>> {
        if !self.has_had_rows {
            return Ok(self.empty.take_if(|_| end));
        }
        let max_bytes = if self.is_exact { MAX_BATCH_BYTES } else { JOINED_BYTES };
        if !end && self.waiting_rows < self.rows && self.waiting_bytes < max_bytes {
            return Ok(None);
        }
        let mut room = if self.is_exact { self.rows } else { usize::MAX };
        let mut taken = Vec::new();
        while room > 0
            && let Some(mut batch) = self.waiting.pop_front()
        {
            if batch.num_rows() > room {
                self.waiting.push_front(batch.slice(room, batch.num_rows() - room));
                batch = batch.slice(0, room);
            }
            room -= batch.num_rows();
            self.waiting_rows -= batch.num_rows();
            self.waiting_bytes = self.waiting_bytes.saturating_sub(bytes_of(&batch));
            taken.push(batch);
        }
        joined(taken)
    }
}
