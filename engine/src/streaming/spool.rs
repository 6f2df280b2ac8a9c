//! Records on local disk, to be read again in any range.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::Path,
};

use mayflow_protocol::{Error, Result};

/// The place of every this-many-th record is kept in memory.
const INDEX_STEP: u64 = 1024;

/// Each record has `FIELDS` strings of bytes.
pub(super) struct Spool<const FIELDS: usize> {
    file: BufWriter<File>,
    index: Vec<u64>,
    records: u64,
    bytes: u64,
}

impl<const FIELDS: usize> Spool<FIELDS> {
    pub(super) fn new(scratch: &Path) -> Result<Self> {
        let file = BufWriter::new(tempfile::tempfile_in(scratch).map_err(failed)?);
        Ok(Self { file, index: Vec::new(), records: 0, bytes: 0 })
    }

    pub(super) fn all(&self) -> Range<u64> {
        0..self.records
    }

    pub(super) fn push(&mut self, fields: [&[u8]; FIELDS]) -> Result<()> {
        if self.records.is_multiple_of(INDEX_STEP) {
            self.index.push(self.bytes);
        }
        self.records += 1;
        let lengths = fields.map(|field| (field.len() as u64).to_le_bytes());
        for piece in [lengths.as_flattened()].into_iter().chain(fields) {
            self.file.write_all(piece).map_err(failed)?;
            self.bytes += piece.len() as u64;
        }
        Ok(())
    }

    /// Calls `visit` with the number and the fields of each of `records`. Nothing may be pushed afterwards.
    pub(super) fn read(
        &mut self,
        records: Range<u64>,
        mut visit: impl FnMut(u64, &[Vec<u8>; FIELDS]) -> Result<()>,
    ) -> Result<()> {
        let Some(&place) = self.index.get((records.start / INDEX_STEP) as usize) else { return Ok(()) };
        self.file.seek(SeekFrom::Start(place)).map_err(failed)?;
        let mut file = BufReader::new(self.file.get_ref());
        let mut lengths = [[0; 8]; FIELDS];
        let mut fields = [const { Vec::new() }; FIELDS];
        for number in records.start / INDEX_STEP * INDEX_STEP..records.end {
            file.read_exact(lengths.as_flattened_mut()).map_err(failed)?;
            for (field, length) in fields.iter_mut().zip(lengths) {
                field.resize(u64::from_le_bytes(length) as usize, 0);
                file.read_exact(field).map_err(failed)?;
            }
            if number >= records.start {
                visit(number, &fields)?;
            }
        }
        Ok(())
    }
}

fn failed(error: io::Error) -> Error {
    Error::io("keep the task's records on local disk", &error)
}
