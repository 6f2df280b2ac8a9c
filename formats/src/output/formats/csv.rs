//! CSV, with a header in each file.

use std::{borrow::Cow, io::Write, rc::Rc};

use csv::QuoteStyle;
use mayflow_protocol::settings::{OUTPUT_CSV_SEPARATOR, OUTPUT_TABLE, Settings};

use super::{
    csv_header::{Fill, Header, header_of, parse_header},
    rows::Columns,
};
use crate::{
    Result,
    columns::{Datum, Style, Written},
    input::separator,
    output::{OutputFile, OutputFormat, RecordWriter, format::Declaration},
};

const BATCH_BYTES: usize = 64 << 10;
/// Those that a reader looks for.
const SEPARATORS: [char; 5] = [',', ';', '\t', '|', '\u{1}'];

pub(super) const FORMAT: Declaration =
    Declaration { name: "csv", compresses_inside: false, make: |settings, _| Ok(Rc::new(Csv::new(settings)?)) };

struct Csv {
    columns: Columns,
    /// The header of the table that it adds to.
    table: Rc<[String]>,
    separator: u8,
}

impl Csv {
    fn new(settings: &Settings) -> mayflow_protocol::Result<Self> {
        let table = parse_header(settings.get(&OUTPUT_TABLE).unwrap_or_default())?.into();
        Ok(Self { columns: Columns::new(settings)?, table, separator: separator(settings, &OUTPUT_CSV_SEPARATOR)? })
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
    table: Rc<[String]>,
    /// Empty until it is written.
    header: Header,
}

impl Lines {
    fn write_header(&mut self, columns: &Columns, file: &mut OutputFile) -> Result<()> {
        if columns.0.is_empty() || !self.header.is_empty() {
            return Ok(());
        }
        self.header = header_of(&Vec::from_iter(columns.names()), &self.table, &file.partition)?;
        let names: Vec<_> = self.header.iter().map(|(name, _)| Cow::from(name.clone())).collect();
        self.write(&names, names.iter().any(|name| name.contains(SEPARATORS)), file)
    }

    fn write_row(&mut self, columns: &Columns, cells: &[Datum<'_>], file: &mut OutputFile) -> Result<()> {
        self.write_header(columns, file)?;
        let fields = self.header.iter().map(|(_, fill)| match fill {
            Fill::Cell(place) => Written(&cells[*place], Style::Typed).text(),
            Fill::Text(text) => Ok(text.clone().into()),
        });
        let fields = fields.collect::<Result<Vec<_>, _>>()?;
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
