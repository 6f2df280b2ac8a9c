//! CSV, with a header in each file.

use std::{io::Write, rc::Rc};

use mayflow_protocol::settings::{OUTPUT_CSV_SEPARATOR, Settings};

use super::{Declaration, rows::Columns};
use crate::{
    Result,
    input::separator,
    output::{OutputFile, OutputFormat, RecordWriter},
};

const BATCH_BYTES: usize = 64 << 10;

pub(super) const FORMAT: Declaration =
    Declaration { name: "csv", compresses_inside: false, make: |settings, _| Ok(Rc::new(Csv::new(settings)?)) };

struct Csv {
    columns: Columns,
    separator: u8,
}

impl Csv {
    fn new(settings: &Settings) -> mayflow_protocol::Result<Self> {
        Ok(Self { columns: Columns::new(settings)?, separator: separator(settings, &OUTPUT_CSV_SEPARATOR)? })
    }
}

impl OutputFormat for Csv {
    fn extension(&self) -> &str {
        ".csv"
    }

    fn begin(&self, _: &mut OutputFile) -> Result<Box<dyn RecordWriter>> {
        let columns = self.columns.clone();
        let separator = self.separator;
        Ok(Box::new(Writer { columns, separator, batch: batch(separator), has_header: false }))
    }
}

fn batch(separator: u8) -> csv::Writer<Vec<u8>> {
    csv::WriterBuilder::new().delimiter(separator).has_headers(false).from_writer(Vec::new())
}

struct Writer {
    columns: Columns,
    separator: u8,
    /// The library's writer owns what it writes to, so rows pass through memory.
    batch: csv::Writer<Vec<u8>>,
    has_header: bool,
}

impl Writer {
    fn write_header(&mut self) -> Result<()> {
        if !self.columns.0.is_empty() && !std::mem::replace(&mut self.has_header, true) {
            self.batch.write_record(self.columns.0.iter().map(|(name, _)| name))?;
        }
        Ok(())
    }

    fn send(&mut self, file: &mut OutputFile) -> Result<()> {
        Ok(file.write_all(&std::mem::replace(&mut self.batch, batch(self.separator)).into_inner()?)?)
    }
}

impl RecordWriter for Writer {
    fn write(&mut self, file: &mut OutputFile, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let cells = self.columns.row(key, value)?;
        self.write_header()?;
        self.batch.serialize(cells)?;
        if self.batch.get_ref().len() >= BATCH_BYTES { self.send(file) } else { Ok(()) }
    }

    fn finish(&mut self, file: &mut OutputFile) -> Result<()> {
        self.write_header()?;
        self.send(file)
    }
}
