//! Parquet. A range owns the row groups that start in it, and only the columns that the job uses are fetched.

mod batch_row;
mod batches;
mod calendar;
mod cells;
mod footer;
mod logged;
mod pages;
mod row;
mod row_group;
mod schema;
mod survey;
mod thrift;

use std::rc::Rc;

use arrow_schema::Fields;
pub(crate) use batch_row::BatchRow;
use batches::{BatchRows, Batches, Scan};
use footer::{Columns, Footer};
use logged::Logged;
use mayflow_protocol::{
    Error,
    settings::{INPUT_BATCHES, INPUT_TABLE, Settings},
};
use mayflow_tables::partition_of;
use parquet::file::metadata::ParquetMetaData;
pub(crate) use row::Row;
use row_group::{Groups, Source, guarded, read_footer};
use schema::{Projection, Wanted, arrow_columns};

use crate::{
    Result,
    columns::parse_columns,
    input::{
        Declaration, Form, InputFile, InputFormat, RawRecord, RecordReader, Splitting, format::NoRecords,
        unpack::Content,
    },
};

/// A map that takes rows reads few columns of each, and these stay in the CPU's cache.
const BATCH_ROWS: usize = 2048;

pub(super) const FORMAT: Declaration = Declaration {
    splitting: Splitting::Blocks,
    gives_rows: true,
    takes_projection: true,
    shows_damage: true,
    content: Content::Indexed,
    ..Declaration::new("parquet", |settings| Ok(Rc::new(Parquet::new(settings)?)))
};

/// The files of these are Parquet. The formats differ only in how those are found.
pub(super) const DELTA: Declaration = Declaration { name: "delta", ..FORMAT };
pub(super) const ICEBERG: Declaration = Declaration { name: "iceberg", ..FORMAT };

struct Parquet {
    wanted: Wanted,
    /// The columns of all the input's files, if its plan has found them.
    table: Option<Fields>,
    gives_batches: bool,
}

impl Parquet {
    fn new(settings: &Settings) -> Result<Self, Error> {
        let table = settings.get(&INPUT_TABLE).map(parse_columns).transpose()?;
        Ok(Self { wanted: Wanted::new(settings)?, table, gives_batches: settings.get(&INPUT_BATCHES) })
    }

    fn scan(&self, file: InputFile, metadata: ParquetMetaData) -> Result<Scan> {
        let version = file.range.table_version();
        let table = match &self.table {
            Some(table) => table.clone(),
            None => {
                let mut columns = Columns::default();
                let footer = version.map_or_else(|| Footer::of(&metadata), |it| Ok(Footer::of_table(it)?))?;
                columns.add(&footer, &file.range)?;
                self.wanted.among(&columns.all([&file.range].into_iter())?)?
            }
        };
        let logged = version.map(|version| Logged::new(version, partition_of(&file.range))).transpose()?;
        let projection = match &logged {
            None => self.wanted.project_own(metadata.file_metadata(), true)?,
            Some(logged) => {
                let stored = arrow_columns(metadata.file_metadata(), false)?;
                logged.check(&stored, &table)?;
                let places = table.iter().filter_map(|column| logged.place_of(column.name(), &stored));
                let names: Vec<_> = places.map(|place| stored[place].name().as_str()).collect();
                Projection::of(metadata.file_metadata(), stored.clone(), |name| names.contains(&name))?
            }
        };
        let source = Rc::new(Source { file, metadata, projection: projection.into() });
        Scan::new(source, logged, &table, &self.wanted, !self.gives_batches)
    }
}

impl InputFormat for Parquet {
    fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>> {
        if file.size() == 0 {
            return Ok(Box::new(NoRecords));
        }
        let metadata = guarded(|| read_footer(&file))?;
        if self.gives_batches {
            return Ok(Box::new(Batches { scan: guarded(|| self.scan(file, metadata))?, batch: None }));
        }
        let has_filter = self.wanted.filter.conditions().next().is_some();
        if self.table.is_some() || has_filter || file.range.table_version().is_some() {
            return Ok(Box::new(BatchRows::new(guarded(|| self.scan(file, metadata))?)?));
        }
        let row = Row::new(guarded(|| self.wanted.project(metadata.file_metadata(), &file.range))?);
        let source = Rc::new(Source { file, metadata, projection: row.projection.clone() });
        Ok(Box::new(Rows { source, row, groups: Groups::default(), next_row: 0 }))
    }
}

/// Rows whose columns are read only if the map asks for them.
struct Rows {
    source: Rc<Source>,
    row: Row,
    groups: Groups,
    /// The number in the file of the next row.
    next_row: u64,
}

impl RecordReader for Rows {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        while !self.row.advance()? {
            let Some((group, first_row)) = guarded(|| self.groups.next(&self.source, BATCH_ROWS))? else {
                return Ok(None);
            };
            guarded(|| self.row.enter(group))?;
            self.next_row = first_row;
        }
        self.next_row += 1;
        Ok(Some(RawRecord::new(self.next_row - 1, &[]).of_form(Form::Parquet(&self.row))))
    }
}
