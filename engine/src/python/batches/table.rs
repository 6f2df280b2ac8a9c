//! Writing batches to the job's files, with some columns as folders.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, SchemaRef};
use mayflow_formats::{
    columns::{Datum, Fields, Fit, Typing, conform, conform_batch, datum_in, in_column, ipc, keys, retyped, table},
    output::{Target, WriteAs},
};
use mayflow_protocol::{Error, Result};

use super::{
    rebatch::{bytes_of, joined, selected},
    scatter::cut_by,
};
use crate::{
    attempt::Context,
    output::{Naming, Parts},
    python::stage::{Output, OutputKind},
    sizes::budget,
};

pub(in crate::python) struct TableWriter<'a> {
    output: &'a Output,
    typing: Typing,
    /// Those of the Parquet table that it adds to.
    existing: Fields,
    /// That of the files, which the first batch decides. Every task's first batch has the same. JSON needs none.
    stored: Option<SchemaRef>,
    /// The engine keeps only some files open, so each folder's rows are gathered and written together.
    folders: BTreeMap<Vec<Option<String>>, Vec<RecordBatch>>,
    gathered_bytes: usize,
    max_gathered_bytes: usize,
}

impl<'a> TableWriter<'a> {
    pub(in crate::python) fn new(output: &'a Output, context: &Context) -> Result<Self> {
        Ok(Self {
            output,
            typing: output.types.typing()?,
            existing: match output.kind {
                OutputKind::Parquet => table::existing_columns(&context.settings)?,
                _ => Fields::empty(),
            },
            stored: None,
            folders: BTreeMap::new(),
            gathered_bytes: 0,
            max_gathered_bytes: budget(&context.settings) as usize / 2,
        })
    }

    /// A batch with no rows that has the columns which the user has given, if any were.
    pub(in crate::python) fn declared(&self) -> Option<RecordBatch> {
        let Typing::Given { columns, .. } = &self.typing else { return None };
        Some(RecordBatch::new_empty(ipc::schema_of(columns.clone())))
    }

    /// Begins `parts` if they have not been.
    pub(in crate::python) fn write(
        &mut self,
        batch: RecordBatch,
        parts: &mut Option<Parts>,
        context: &Context,
    ) -> Result<()> {
        let batch = self.typing.apply(batch)?;
        if self.output.kind == OutputKind::Table {
            let begun =
                parts.take().map_or_else(|| Parts::new(context, self.output.kind.format(), Naming::WithKind), Ok);
            return Ok(parts.insert(begun?).write_batch(None, &batch)?);
        }
        let (folders, rest) = self.taken_apart(&batch)?;
        let parts = match parts {
            Some(parts) => parts,
            None => parts.insert(Parts::new(context, self.format(&folders, &rest)?, Naming::WithKind)?),
        };
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let rest = self.stored.as_ref().map_or(Ok(rest.clone()), |schema| self.as_stored(&rest, schema))?;
        if self.output.partition_by.is_empty() {
            return Ok(parts.write_batch(None, &rest)?);
        }
        let groups = keys::groups(folders.columns(), folders.num_rows())?;
        let count = groups.iter().max().map_or(0, |last| *last as usize + 1);
        let mut firsts = vec![0; count];
        groups.iter().enumerate().rev().for_each(|(row, group)| firsts[*group as usize] = row);
        for (group, rows) in cut_by(&rest, &groups, count)? {
            self.folders.entry(folder_of(&folders, firsts[group as usize])?).or_default().push(rows);
        }
        // Each slice has a cost of its own.
        self.gathered_bytes += bytes_of(&rest) + count * rest.num_columns() * 100;
        if self.gathered_bytes >= self.max_gathered_bytes { self.flush(parts) } else { Ok(()) }
    }

    pub(in crate::python) fn flush(&mut self, parts: &mut Parts) -> Result<()> {
        self.gathered_bytes = 0;
        for (values, batches) in std::mem::take(&mut self.folders) {
            let names = self.output.partition_by.iter().zip(values.into_iter().map(Option::unwrap_or_default));
            let target = target_of(names.map(|(name, value)| (name.clone(), value)).collect());
            let batches = if self.stored.is_some() { Vec::from_iter(joined(batches)?) } else { batches };
            batches.iter().try_for_each(|batch| parts.write_batch(target.as_ref(), batch))?;
        }
        Ok(())
    }

    /// The columns that become folders, with the table's types for them, and the others.
    fn taken_apart(&self, batch: &RecordBatch) -> Result<(RecordBatch, RecordBatch)> {
        let (own, partition_by) = (batch.schema_ref().fields(), &self.output.partition_by);
        let names: Vec<_> = own.iter().map(|column| column.name().clone()).collect();
        let (present, missing): (Vec<_>, Vec<_>) = partition_by.iter().cloned().partition(|name| names.contains(name));
        if let Some(name) = missing.first().filter(|_| batch.num_rows() > 0) {
            return Err(Error::invalid(format!("`partition_by` names {name:?}, but the rows have only {names:.500?}")));
        }
        let folders = selected(batch.clone(), Some(&present))?;
        // A table that does not know the types of its folders has text there, which any value becomes.
        let typed = self.existing.iter().filter(|column| !column.data_type().is_string()).cloned().collect();
        let schema = ipc::schema_of(table::fitted_to(folders.schema_ref().fields(), &typed)?);
        let rest = Vec::from_iter(names.into_iter().filter(|name| !partition_by.contains(name)));
        Ok((
            conform_batch(&folders, &schema, Fit::Exactly).map_err(table::would_change)?,
            selected(batch.clone(), Some(&rest))?,
        ))
    }

    fn format(&mut self, folders: &RecordBatch, rest: &RecordBatch) -> Result<WriteAs> {
        let format = self.output.kind.format();
        if self.output.kind == OutputKind::Json || (rest.num_columns() == 0 && rest.num_rows() == 0) {
            return Ok(format);
        }
        if rest.num_columns() == 0 {
            return Err(Error::invalid("the rows have no column to write, beside those of `partition_by`. Add one"));
        }
        let own = table::fitted_to(rest.schema_ref().fields(), &self.existing)?;
        let is_lacking = |name: &String| own.find(name).is_none() && !self.output.partition_by.contains(name);
        let lacking = self.existing.iter().filter(|column| is_lacking(column.name()));
        let mut columns: Vec<_> = own.iter().chain(lacking).map(|column| self.writable(column)).collect();
        // In the table's order, since some readers go by that.
        columns.sort_by_key(|column| self.existing.find(column.name()).map_or(usize::MAX, |(place, _)| place));
        let of_folder =
            |column: &Field| self.existing.find(column.name()).map_or(column.clone(), |(_, it)| Field::clone(it));
        let partition = folders.schema_ref().fields().iter().map(|column| of_folder(column)).collect();
        let stored = self.stored.insert(ipc::schema_of(columns.into()));
        Ok(format.columns(&table::describe(stored.fields().clone(), &partition)?))
    }

    /// Parquet has no struct without fields.
    fn writable(&self, column: &Field) -> Field {
        let as_text = |kind: &DataType| match kind {
            DataType::Null if self.output.nulls_are_text => Some(DataType::Utf8),
            DataType::Struct(fields) if fields.is_empty() => Some(DataType::Utf8),
            _ => None,
        };
        column.clone().with_data_type(retyped(column.data_type(), &as_text)).with_nullable(true)
    }

    fn as_stored(&self, batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(column, array)| {
            let writable = self.writable(column);
            let array =
                conform(array, writable.data_type(), Fit::AsAsked).map_err(|it| in_column(it, column.name()))?;
            Ok((writable, array))
        });
        let writable = mayflow_formats::columns::batch_of(columns.collect::<Result<_>>()?, batch.num_rows())?;
        conform_batch(&writable, schema, Fit::Exactly).map_err(table::would_change)
    }
}

/// The text of each of one row's values.
fn folder_of(folders: &RecordBatch, row: usize) -> Result<Vec<Option<String>>> {
    let columns = folders.schema_ref().fields().iter().zip(folders.columns());
    columns.map(|(column, array)| folder_name(column.name(), &datum_in(column, array, row)?)).collect()
}

/// What stands for the `value` of a `column` of `partition_by`. None for null.
pub(in crate::python) fn folder_name(column: &str, value: &Datum<'_>) -> Result<Option<String>> {
    let text = table::folder_text(value)?;
    let fault = match value {
        _ if text.as_deref() == Some("") => "empty text, which a folder's name cannot tell from null",
        _ if text.as_deref() == Some(mayflow_tables::DEFAULT_PARTITION) => "the name of the folder for null",
        Datum::Float(_) | Datum::Double(_) if text.as_deref() == Some("NaN") => "NaN",
        Datum::List(_) | Datum::Struct(_) | Datum::Map(_) => "a list or a dict",
        _ => return Ok(text),
    };
    Err(Error::invalid(format!("`partition_by` names {column:?}, which has {fault}. Make that None, or other text")))
}

/// The folder of these names and values. An empty value is null.
pub(in crate::python) fn target_of(names: Vec<(String, String)>) -> Option<Target> {
    let ((name, value), inner) = names.split_first()?;
    Some(inner.iter().fold(Target::folder(name, value), |outer, (name, value)| outer.subfolder(name, value)))
}
