//! The formats that a stage writes, and the one that only Python has: JSON Lines whose lines need not be objects.

use std::io::Write;

use arrow_array::RecordBatch;
use mayflow_formats::{
    columns::{Style, Written, row_at},
    output::{OutputFile, OutputFormat, RecordWriter, WriteAs},
};

use super::stage::OutputKind;
use crate::Result;

impl OutputKind {
    pub(super) fn format(self) -> WriteAs {
        match self {
            Self::Blocks | Self::Batches | Self::Count => WriteAs::sequence_file(),
            Self::Text | Self::Table => WriteAs::text(),
            Self::Json => WriteAs::custom(JsonValues),
            Self::Csv => WriteAs::csv(),
            Self::Parquet => WriteAs::parquet("value"),
        }
    }
}

struct JsonValues;

impl OutputFormat for JsonValues {
    fn extension(&self) -> &str {
        ".jsonl"
    }

    fn begin(&self, _: &mut OutputFile) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(Self))
    }
}

impl RecordWriter for JsonValues {
    fn write(&mut self, file: &mut OutputFile, _: Option<&[u8]>, json: Option<&[u8]>) -> Result<()> {
        file.write_all(json.unwrap_or_default())?;
        Ok(file.write_all(b"\n")?)
    }

    fn write_batch(&mut self, file: &mut OutputFile, batch: &RecordBatch) -> Result<()> {
        let mut json = Vec::new();
        for row in 0..batch.num_rows() {
            json.clear();
            Written(&row_at(batch, row)?, Style::Python).write_json(&mut json)?;
            self.write(file, None, Some(&json))?;
        }
        Ok(())
    }
}
