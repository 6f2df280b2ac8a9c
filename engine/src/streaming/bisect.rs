//! Finds the records that crash a mapper, by running it on halves of its input.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::Path,
};

use mayflow_protocol::{Error, Result};

use super::{
    command::Command,
    pipe::{OnLine, Pipe},
    shell::Shell,
};
use crate::{input::Record, output::Quarantine};

/// The place of every this-many-th record is kept in memory.
const INDEX_STEP: u64 = 1024;

/// Records on local disk, each with its offset in its input.
pub(super) struct Spool {
    file: BufWriter<File>,
    index: Vec<u64>,
    records: u64,
    bytes: u64,
}

impl Spool {
    pub(super) fn new(scratch: &Path) -> Result<Self> {
        Ok(Self {
            file: BufWriter::new(tempfile::tempfile_in(scratch).map_err(failed)?),
            index: Vec::new(),
            records: 0,
            bytes: 0,
        })
    }

    pub(super) fn push(&mut self, offset: u64, line: &[u8]) -> Result<()> {
        if self.records.is_multiple_of(INDEX_STEP) {
            self.index.push(self.bytes);
        }
        let header = [offset, line.len() as u64].map(u64::to_le_bytes);
        (self.records, self.bytes) = (self.records + 1, self.bytes + 16 + line.len() as u64);
        self.file.write_all(header.as_flattened()).and_then(|()| self.file.write_all(line)).map_err(failed)
    }

    /// Calls `visit` with the number, offset and bytes of each of `records`. Nothing may be pushed afterwards.
    fn read(&mut self, records: Range<u64>, mut visit: impl FnMut(u64, u64, &[u8]) -> Result<()>) -> Result<()> {
        let Some(&place) = self.index.get((records.start / INDEX_STEP) as usize) else { return Ok(()) };
        self.file.seek(SeekFrom::Start(place)).map_err(failed)?;
        let (mut file, mut header, mut line) = (BufReader::new(self.file.get_ref()), [[0; 8]; 2], Vec::new());
        for number in records.start / INDEX_STEP * INDEX_STEP..records.end {
            file.read_exact(header.as_flattened_mut()).map_err(failed)?;
            let [offset, length] = header.map(u64::from_le_bytes);
            line.resize(length as usize, 0);
            file.read_exact(&mut line).map_err(failed)?;
            if number >= records.start {
                visit(number, offset, &line)?;
            }
        }
        Ok(())
    }
}

fn failed(error: io::Error) -> Error {
    Error::io("keep the task's records on local disk", &error)
}

pub(super) struct Bisection<'a> {
    pub(super) shell: &'a Shell,
    pub(super) mapper: &'a Command,
    pub(super) file: &'a str,
    /// The lines that the mapper is to get.
    pub(super) input: Spool,
    pub(super) quarantine: &'a mut Quarantine,
    /// The numbers of the records that were set aside, rising.
    pub(super) bad: Vec<u64>,
}

impl Bisection<'_> {
    /// Passes on the output of one run on all the records but the bad ones.
    pub(super) fn map(mut self, scratch: &Path, on_line: &mut impl OnLine) -> Result<()> {
        let (all, mut output) = (0..self.input.records, Spool::new(scratch)?);
        let Err(failure) = self.run(all.clone(), &mut |line: &[u8]| output.push(0, line))? else {
            return output.read(0..output.records, |_, _, line| on_line(line));
        };
        drop(output);
        // One that fails with no input at all is broken, and no record is to blame.
        if self.run(0..0, &mut discard)?.is_err() {
            return Err(failure);
        }
        self.narrow(all.clone(), failure)?;
        self.run(all, on_line)?.map_err(|error| error.context("no single record is to blame"))
    }

    /// Sets aside the bad ones of `records`, on which the mapper ended with `failure`.
    fn narrow(&mut self, records: Range<u64>, failure: Error) -> Result<()> {
        if records.end - records.start <= 1 {
            return self.input.read(records, |number, offset, line| {
                self.bad.push(number);
                let record = Record::recalled(self.file, offset, line.strip_suffix(b"\n").unwrap_or(line));
                self.quarantine.admit(record, failure.clone())
            });
        }
        let middle = records.start.midpoint(records.end);
        for half in [records.start..middle, middle..records.end] {
            if let Err(failure) = self.run(half.clone(), &mut discard)? {
                self.narrow(half, failure)?;
            }
        }
        Ok(())
    }

    fn run(&mut self, records: Range<u64>, on_line: &mut impl OnLine) -> Result<Result<()>> {
        self.shell.reset()?;
        let mut pipe = Pipe::start(self.shell, self.mapper)?;
        self.input.read(records, |number, _, line| {
            if self.bad.binary_search(&number).is_err() {
                pipe.input.extend_from_slice(line);
            }
            pipe.send(on_line)
        })?;
        pipe.finish(on_line)
    }
}

fn discard(_: &[u8]) -> Result<()> {
    Ok(())
}
