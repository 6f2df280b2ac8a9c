//! A file as batches that have Arrow's types, the table's columns, and only the rows that pass the filters.

use std::{cell::OnceCell, rc::Rc};

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{Field, FieldRef, Fields, Schema};
use arrow_select::filter::filter_record_batch;
use mayflow_protocol::{Error, plan::FileRange};
use mayflow_tables::partition_of;
use parquet::{arrow::arrow_reader::statistics::StatisticsConverter, basic::Type as Physical};

use super::{
    batch_row::BatchRow,
    logged::{Logged, kept_rows, repeated},
    row_group::{Groups, RowGroup, Source, guarded},
    schema::Wanted,
};
use crate::{
    Result,
    columns::{
        Datum, Fit, array_of, batch_of, check_conflicts, conform,
        filter::{Filter, Test},
        from_text, in_column, portable,
    },
    input::{Form, RawRecord, RecordReader, typed_row::AddedColumns},
};

const BATCH_ROWS: usize = 8192;

/// Where a column's values come from.
enum Values {
    /// The file has them, at this place in its projection.
    Own(usize),
    /// All its rows have the one value of this array.
    Constant(ArrayRef),
}

/// A file's part in a scan of its table.
pub(super) struct Scan {
    source: Rc<Source>,
    /// If it is of Delta or Iceberg: what that says of its columns, and the table's own for each of its projection's.
    logged: Option<(Logged, Vec<FieldRef>)>,
    /// Whether each of its rows is still in that table, unless all are.
    kept: Option<BooleanBuffer>,
    columns: Vec<(Field, Values)>,
    filter: Filter,
    tests: Vec<(Values, Test)>,
    groups: Groups,
    group: Option<RowGroup>,
    /// The number in the file of the next row.
    next_row: u64,
}

/// The value that the folders of `file` give to `column`, as an array of one. None if they give none.
fn folder_value(file: &FileRange, column: &Field) -> Result<Option<ArrayRef>, Error> {
    let Some((_, text)) = partition_of(file).into_iter().find(|(name, _)| name == column.name()) else {
        return Ok(None);
    };
    let value = text.map_or(Ok(Datum::Null), |text| from_text(text.into(), column.data_type()));
    let array = value.and_then(|value| array_of(vec![value], column.data_type(), Fit::AsAsked));
    array.map(Some).map_err(|error| in_column(error, column.name()))
}

/// Whether its folders leave it possible that a row of `file` passes. `folders` are the columns that only those give.
pub(super) fn may_pass(file: &FileRange, folders: &Fields, filter: &Filter) -> Result<bool, Error> {
    let conditions: Vec<_> = filter.conditions().collect();
    let passes = filter.combine(1, |place| {
        let condition = conditions[place];
        let value = folders.find(&condition.column).map(|(_, column)| folder_value(file, column)).transpose()?;
        match value.flatten() {
            Some(value) => condition.test(value.data_type(), true)?.passes(&value),
            None => Ok(BooleanBuffer::new_set(1)),
        }
    });
    Ok(passes?.value(0))
}

impl Scan {
    /// `table` has every column that is `wanted` or filtered by. Unless `keeps_own_types`, each gets the table's type.
    pub(super) fn new(
        source: Rc<Source>,
        logged: Option<Logged>,
        table: &Fields,
        wanted: &Wanted,
        keeps_own_types: bool,
    ) -> Result<Self> {
        let (filter, wanted) = (wanted.filter.clone(), wanted.given(table));
        let stored: Vec<_> = source.projection.columns.iter().map(|column| column.field.clone()).collect();
        let place_of = |column: &Field| match &logged {
            Some(logged) => logged.place_of(column.name(), &stored),
            None => stored.iter().position(|it| it.name() == column.name()),
        };
        let mut in_table = stored.clone();
        for own in table.iter().filter_map(|column| logged.as_ref()?.column(column.name())) {
            place_of(own).into_iter().for_each(|place| in_table[place] = own.clone());
        }
        let own_field =
            |place: usize| if logged.is_some() { portable(&in_table[place]) } else { Field::clone(&stored[place]) };
        let values_of = |column: &Field| -> Result<_, Error> {
            Ok(match (place_of(column), &logged) {
                (Some(place), _) => Values::Own(place),
                (None, Some(logged)) => {
                    Values::Constant(logged.constant(column).map_err(|error| in_column(error, column.name()))?)
                }
                (None, None) => Values::Constant(
                    folder_value(&source.file.range, column)?.unwrap_or_else(|| new_null_array(column.data_type(), 1)),
                ),
            })
        };
        if !keeps_own_types {
            check_conflicts(&wanted)?;
        }
        let columns = wanted.iter().map(|column| {
            Ok(match values_of(column)? {
                Values::Own(place) if keeps_own_types => (own_field(place), Values::Own(place)),
                values => (Field::clone(column), values),
            })
        });
        let tests = filter.conditions().map(|condition| {
            let (_, column) = table.find(&condition.column).ok_or("a filter's column is unknown")?;
            let values = values_of(column)?;
            let test = match &values {
                Values::Own(place) => condition.test(own_field(*place).data_type(), false)?,
                Values::Constant(value) => condition.test(value.data_type(), true)?,
            };
            Ok((values, test))
        });
        let (columns, tests) = (columns.collect::<Result<_>>()?, tests.collect::<Result<_>>()?);
        let rows = source.metadata.row_groups().iter().map(|group| group.num_rows()).sum::<i64>();
        let (kept, logged) = (kept_rows(&source.file, rows.try_into()?)?, logged.map(|it| (it, in_table)));
        let groups = Groups::default();
        let mut scan = Self { groups, logged, kept, columns, tests, filter, source, group: None, next_row: 0 };
        scan.groups.skipped = Some(!&scan.groups_that_may_pass()?);
        Ok(scan)
    }

    fn groups_that_may_pass(&self) -> Result<BooleanBuffer, Error> {
        let count = self.source.metadata.num_row_groups();
        self.filter.combine(count, |place| {
            Ok(match &self.tests[place] {
                (Values::Constant(value), test) => all_or_none(count, test.passes(value)?.value(0)),
                // Statistics only save work, so those that cannot be read are done without.
                (Values::Own(place), test) => self.by_statistics(*place, test).unwrap_or(all_or_none(count, true)),
            })
        })
    }

    fn by_statistics(&self, place: usize, test: &Test) -> Option<BooleanBuffer> {
        let Source { metadata, projection, .. } = &*self.source;
        let column = &projection.columns[place];
        let (&[leaf], groups) = (&column.leaves[..], metadata.row_groups()) else { return None };
        if self.logged.as_ref().is_some_and(|(_, fields)| fields[place].data_type() != column.field.data_type()) {
            return None;
        }
        let descriptor = metadata.file_metadata().schema_descr();
        // Early writers ordered bytes and unsigned numbers as if they had a sign.
        let is_early = groups.iter().filter_map(|it| it.column(leaf).statistics()).any(|it| it.is_min_max_deprecated());
        if is_early || descriptor.column(leaf).physical_type() == Physical::INT96 {
            return None;
        }
        let schema = Schema::new([column.field.clone()]);
        let statistics = StatisticsConverter::try_new(column.field.name(), &schema, descriptor).ok()?;
        statistics.parquet_column_index().filter(|index| *index == leaf)?;
        test.may_pass(&statistics.row_group_mins(groups).ok()?, &statistics.row_group_maxes(groups).ok()?).ok()
    }

    /// The next rows, which of them pass, and the number in the file of the first.
    fn next_batch(&mut self) -> Result<Option<(RecordBatch, BooleanBuffer, u64)>> {
        let (group, rows) = loop {
            if let Some(group) = &mut self.group
                && let rows @ 1.. = group.next_batch()
            {
                break (group, rows);
            }
            let Some((group, first_row)) = self.groups.next(&self.source, BATCH_ROWS)? else { return Ok(None) };
            group.fetch((0..self.source.projection.columns.len()).collect())?;
            (self.group, self.next_row) = (Some(group), first_row);
        };
        let own = (0..self.source.projection.columns.len()).map(|place| Ok(group.decode(place)?.slice(0, rows)));
        let mut own: Vec<_> = own.collect::<Result<_>>()?;
        if let Some((logged, fields)) = &self.logged {
            for (array, field) in own.iter_mut().zip(fields) {
                *array = logged.as_in_table(array, field).map_err(|error| in_column(error, field.name()))?;
            }
        }
        let mut passes = self.filter.combine(rows, |place| match &self.tests[place] {
            (Values::Own(place), test) => test.passes(&own[*place]),
            (Values::Constant(value), test) => Ok(all_or_none(rows, test.passes(value)?.value(0))),
        })?;
        if let Some(kept) = &self.kept {
            passes = &passes & &kept.slice(self.next_row as usize, rows);
        }
        let column = |(field, values): &(Field, Values)| {
            let array = match values {
                Values::Own(place) => conform(&own[*place], field.data_type(), Fit::Exactly),
                Values::Constant(value) => repeated(value, rows),
            };
            Ok((field.clone(), array.map_err(|error| in_column(error, field.name()))?))
        };
        let batch = batch_of(self.columns.iter().map(column).collect::<Result<_, Error>>()?, rows)?;
        self.next_row += rows as u64;
        Ok(Some((batch, passes, self.next_row - rows as u64)))
    }
}

fn all_or_none(count: usize, is_set: bool) -> BooleanBuffer {
    if is_set { BooleanBuffer::new_set(count) } else { BooleanBuffer::new_unset(count) }
}

/// Each record is a batch, which has at least one row.
pub(super) struct Batches {
    pub(super) scan: Scan,
    pub(super) batch: Option<RecordBatch>,
}

impl RecordReader for Batches {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        while let Some((batch, passes, first_row)) = guarded(|| self.scan.next_batch())? {
            let batch = match passes.count_set_bits() {
                0 => continue,
                rows if rows == batch.num_rows() => batch,
                _ => filter_record_batch(&batch, &BooleanArray::new(passes, None))?,
            };
            return Ok(Some(RawRecord::new(first_row, &[]).of_form(Form::Batch(self.batch.insert(batch)))));
        }
        Ok(None)
    }
}

/// Each record is a row of those batches.
pub(super) struct BatchRows {
    scan: Scan,
    row: BatchRow,
    /// The rows of the batch at hand that pass, and are yet to be given.
    rest: std::vec::IntoIter<usize>,
    first_row: u64,
}

impl BatchRows {
    pub(super) fn new(scan: Scan) -> Result<Self> {
        let added = AddedColumns::new(scan.columns.len(), Vec::new())?;
        let row = BatchRow { batch: batch_of(Vec::new(), 0)?, at: 0, json: OnceCell::new(), added };
        Ok(Self { scan, row, rest: Vec::new().into_iter(), first_row: 0 })
    }
}

impl RecordReader for BatchRows {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        self.row.at = loop {
            if let Some(at) = self.rest.next() {
                break at;
            }
            let Some((batch, passes, first_row)) = guarded(|| self.scan.next_batch())? else { return Ok(None) };
            (self.row.batch, self.first_row) = (batch, first_row);
            self.rest = Vec::from_iter(passes.set_indices()).into_iter();
        };
        self.row.json.take();
        Ok(Some(RawRecord::new(self.first_row + self.row.at as u64, &[]).of_form(Form::BatchRow(&self.row))))
    }
}
