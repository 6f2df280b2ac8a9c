//! Records as batches, for the formats that store columns.

use arrow_array::RecordBatch;
use arrow_schema::{Field, Fields};

use super::rows::{Columns, LoneObject, unnamed_fields};
use crate::{
    Result,
    columns::{Datum, Fit, array_of, batch_of},
};

const BATCH_BYTES: usize = 1 << 20;

/// The records that are not yet a batch.
pub struct Batcher {
    columns: Columns,
    has_columns: bool,
    /// Column by column.
    cells: Vec<Vec<Datum<'static>>>,
    /// About how much those take.
    bytes: usize,
}

impl Batcher {
    /// Every part needs the same schema, an empty one too, so no record can decide it. The default is a key and a value.
    pub(super) fn new(named: Option<Fields>) -> Self {
        let has_columns = named.is_some();
        let columns = named.map_or_else(|| Columns::named(["key", "value"]), Columns);
        Self { cells: vec![Vec::new(); columns.0.len()], columns, has_columns, bytes: 0 }
    }

    pub(super) fn columns(&self) -> &Fields {
        &self.columns.0
    }

    /// Returns a batch once it has enough for one.
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<Option<RecordBatch>> {
        if !self.has_columns && LoneObject::of(key, value).is_some() {
            return Err(unnamed_fields().into());
        }
        let (key, value) = if self.has_columns { (key, value) } else { (key.or(Some(b"")), value.or(Some(b""))) };
        self.columns.with_row(key, value, |_, row| {
            let mut cells = self.cells.iter_mut().zip(row);
            Ok(cells.try_for_each(|(cells, cell)| cell.into_owned().map(|cell| cells.push(cell)))?)
        })?;
        self.bytes += size_of::<Datum<'_>>() * self.cells.len();
        self.bytes += key.into_iter().chain(value).map(<[u8]>::len).sum::<usize>();
        if self.bytes >= BATCH_BYTES { self.take() } else { Ok(None) }
    }

    /// What is left. If its columns have been named, that may be a batch with no rows.
    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        if std::mem::take(&mut self.bytes) == 0 && !self.has_columns {
            return Ok(None);
        }
        let rows = self.cells.first().map_or(0, Vec::len);
        let columns = self.cells.iter_mut().zip(&self.columns.0).map(|(cells, column)| {
            Ok((Field::clone(column), array_of(std::mem::take(cells), column.data_type(), Fit::AsAsked)?))
        });
        Ok(Some(batch_of(columns.collect::<mayflow_protocol::Result<_>>()?, rows)?))
    }
}
