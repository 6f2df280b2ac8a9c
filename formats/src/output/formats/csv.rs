//! CSV, with a header in each file.

use std::{borrow::Cow, collections::HashMap, io::Write, rc::Rc};

use csv::QuoteStyle;
use mayflow_protocol::{
    Error,
    settings::{OUTPUT_CSV_SEPARATOR, OUTPUT_TABLE, Settings},
};

use super::rows::Columns;
use crate::{
    Result,
    columns::{Datum, Style, Written, parse_columns},
    input::{letters_of, separator},
    output::{OutputFile, OutputFormat, RecordWriter, format::Declaration},
};

const BATCH_BYTES: usize = 64 << 10;
/// Those that a reader looks for.
const SEPARATORS: [char; 5] = [',', ';', '\t', '|', '\u{1}'];

pub(super) const FORMAT: Declaration =
    Declaration { name: "csv", compresses_inside: false, make: |settings, _| Ok(Rc::new(Csv::new(settings)?)) };

struct Csv {
    columns: Columns,
    /// Those of the table that it adds to.
    table: Columns,
    separator: u8,
}

impl Csv {
    fn new(settings: &Settings) -> mayflow_protocol::Result<Self> {
        let table = settings.get(&OUTPUT_TABLE).filter(|text| !text.is_empty()).map(parse_columns).transpose()?;
        Ok(Self {
            columns: Columns::new(settings)?,
            table: Columns(table.unwrap_or_default()),
            separator: separator(settings, &OUTPUT_CSV_SEPARATOR)?,
        })
    }
}

impl OutputFormat for Csv {
    fn extension(&self) -> &str {
        ".csv"
    }

    fn begin(&self, _: &mut OutputFile) -> Result<Box<dyn RecordWriter>> {
        let batch = batch(self.separator, QuoteStyle::Necessary);
        let lines = Lines { separator: self.separator, batch, table: self.table.clone(), header: Vec::new() };
        Ok(Box::new(Writer { columns: self.columns.clone(), lines }))
    }
}

fn batch(separator: u8, style: QuoteStyle) -> csv::Writer<Vec<u8>> {
    csv::WriterBuilder::new().delimiter(separator).quote_style(style).has_headers(false).from_writer(Vec::new())
}

struct Writer {
    columns: Columns,
    lines: Lines,
}

struct Lines {
    separator: u8,
    /// The library's writer owns what it writes to, so rows pass through memory.
    batch: csv::Writer<Vec<u8>>,
    table: Columns,
    /// Empty until it is written.
    header: Header,
}

/// The name of each of a file's columns, and which of a row's cells fills it, if any does.
type Header = Vec<(String, Option<usize>)>;

/// The table's columns keep their places, since Athena and Spark go by those, and new ones follow them.
fn header_of(columns: &Columns, table: &Columns) -> Result<Header, Error> {
    let mut header: Header = table.names().map(|name| (name.to_owned(), None)).collect();
    let mut new = Vec::from_iter(columns.names().enumerate());
    // A reader takes `User ID` and `user_id` for one column.
    for spelling in [str::to_owned, letters_of] {
        let free = header.iter_mut().filter(|(_, cell)| cell.is_none());
        let mut free: HashMap<_, _> = free.map(|(name, cell)| (spelling(name), cell)).collect();
        free.remove("");
        new.retain(|(own, name)| free.remove(&spelling(name)).map(|cell| *cell = Some(*own)).is_none());
    }
    if !header.is_empty() && new.len() == columns.0.len() {
        let (ours, theirs) = (Vec::from_iter(columns.names()), Vec::from_iter(table.names()));
        return Err(Error::invalid(format!(
            "the rows have the columns {ours:.100?}, but the CSV files that they are added to have {theirs:.100?}. \
             Use the table's names and separator, or write to another folder"
        )));
    }
    header.extend(new.into_iter().map(|(own, name)| (name.to_owned(), Some(own))));
    Ok(header)
}

impl Lines {
    fn write_header(&mut self, columns: &Columns, file: &mut OutputFile) -> Result<()> {
        if columns.0.is_empty() || !self.header.is_empty() {
            return Ok(());
        }
        self.header = header_of(columns, &self.table)?;
        let names: Vec<_> = self.header.iter().map(|(name, _)| Cow::from(name.clone())).collect();
        self.write(&names, names.iter().any(|name| name.contains(SEPARATORS)), file)
    }

    fn write_row(&mut self, columns: &Columns, cells: &[Datum<'_>], file: &mut OutputFile) -> Result<()> {
        self.write_header(columns, file)?;
        let text = |cell: Option<usize>| cell.map_or(Ok("".into()), |cell| Written(&cells[cell], Style::Typed).text());
        let fields = self.header.iter().map(|(_, cell)| text(*cell)).collect::<Result<Vec<_>, _>>()?;
        // Unquoted, a reader would drop the first two, and take the third for a sign of more columns.
        let is_blank = fields.iter().all(|field| field.trim_ascii().is_empty());
        let names = self.header.iter().map(|(name, _)| name);
        let is_header = fields.iter().map(|field| field.trim_start_matches('\u{FEFF}')).eq(names);
        let seems_wider = matches!(&fields[..], [only] if only.contains(SEPARATORS));
        self.write(&fields, is_blank || is_header || seems_wider, file)
    }

    fn write(&mut self, fields: &[Cow<'_, str>], is_quoted: bool, file: &mut OutputFile) -> Result<()> {
        let fields = fields.iter().map(|field| field.as_bytes());
        if is_quoted {
            self.send(file)?;
            let mut quoted = batch(self.separator, QuoteStyle::Always);
            quoted.write_record(fields)?;
            return Ok(file.write_all(&quoted.into_inner()?)?);
        }
        self.batch.write_record(fields)?;
        if self.batch.get_ref().len() >= BATCH_BYTES { self.send(file) } else { Ok(()) }
    }

    fn send(&mut self, file: &mut OutputFile) -> Result<()> {
        let full = std::mem::replace(&mut self.batch, batch(self.separator, QuoteStyle::Necessary));
        Ok(file.write_all(&full.into_inner()?)?)
    }
}

impl RecordWriter for Writer {
    fn write(&mut self, file: &mut OutputFile, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        self.columns.with_row(key, value, |columns, cells| self.lines.write_row(columns, &cells, file))
    }

    #[cfg(feature = "parquet")]
    fn write_batch(&mut self, file: &mut OutputFile, batch: &arrow_array::RecordBatch) -> Result<()> {
        for row in 0..batch.num_rows() {
            let columns = batch.schema_ref().fields().iter().zip(batch.columns());
            let cells = columns.map(|(column, array)| crate::columns::datum_in(column, array, row));
            self.lines.write_row(&self.columns, &cells.collect::<Result<Vec<_>, _>>()?, file)?;
        }
        Ok(())
    }

    fn finish(&mut self, file: &mut OutputFile) -> Result<()> {
        self.lines.write_header(&self.columns, file)?;
        self.lines.send(file)
    }
}
