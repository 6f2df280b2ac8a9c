//! Feeds a split's records to a map.

use std::{collections::VecDeque, sync::Arc};

use mayflow_protocol::{
    Error, Result,
    counters::{FILE_INPUT, FRAMEWORK},
    fs::Location,
    settings::{self, Settings},
    spec::{FileRange, Split},
};

use super::{InputFile, InputFormat, Record, format::Source};
use crate::{
    api::Context,
    io::{Io, RangeReader, ReadAhead},
    task::{Monitor, catch_panic, quote},
};

const CHUNK_BYTES: u64 = 4 << 20;
const CHUNKS_AHEAD: usize = 4;
/// The first request takes in this much past the range, which usually finishes its last record.
const OVERREAD_BYTES: u64 = 4 << 10;
/// Files are opened ahead, up to this many and until they would fetch one reader's worth.
const FILES_AHEAD: usize = 32;
const SAMPLE_CHUNK_BYTES: u64 = 64 << 10;

/// The unread part of a split.
pub(crate) struct SplitReader {
    unopened: Option<Unopened>,
    opened: VecDeque<InputFile>,
    total_bytes: u64,
    records_per_range: u64,
    records: u64,
}

struct Unopened {
    io: Io,
    ranges: std::vec::IntoIter<FileRange>,
    max_record_bytes: usize,
    chunk_bytes: u64,
    chunks: usize,
}

impl SplitReader {
    pub(crate) fn new(io: &Io, split: Split, settings: &Settings) -> Self {
        let total_bytes = split.iter().map(|range| range.end - range.start).sum();
        let max_record_bytes = settings.number(&settings::RECORD_MAX) as usize;
        let unopened = Unopened {
            io: io.clone(),
            ranges: split.into_iter(),
            max_record_bytes,
            chunk_bytes: CHUNK_BYTES,
            chunks: CHUNKS_AHEAD,
        };
        Self { unopened: Some(unopened), opened: VecDeque::new(), total_bytes, records_per_range: u64::MAX, records: 0 }
    }

    /// Reads only the first few records of each range.
    pub(crate) fn sampling(mut self, records_per_range: u64) -> Self {
        if let Some(unopened) = &mut self.unopened {
            (unopened.chunk_bytes, unopened.chunks) = (SAMPLE_CHUNK_BYTES, 1);
        }
        Self { records_per_range, ..self }
    }

    /// Reads files that are in memory.
    pub(crate) fn of_memory(files: Vec<(Location, Vec<u8>)>, settings: &Settings) -> Self {
        let open = |(location, content): (Location, Vec<u8>)| {
            let size = content.len() as u64;
            let range = FileRange { location, etag: String::new(), size, start: 0, end: size };
            InputFile::new(
                range,
                settings.number(&settings::RECORD_MAX) as usize,
                Source::Memory(std::io::Cursor::new(content)),
            )
        };
        let opened: VecDeque<_> = files.into_iter().map(open).collect();
        let total_bytes = opened.iter().map(InputFile::size).sum();
        Self { unopened: None, opened, total_bytes, records_per_range: u64::MAX, records: 0 }
    }

    /// Calls `map` for each record. An error or a panic names the record.
    pub(crate) fn for_each(
        &mut self,
        format: &dyn InputFormat,
        monitor: &Arc<Monitor>,
        mut map: impl FnMut(Record<'_>) -> crate::Result<()>,
    ) -> Result<()> {
        monitor.set_total(self.total_bytes);
        let mut done_bytes = 0;
        while let Some(input) = self.next_file() {
            let (file, range) = (input.name().to_owned(), input.range());
            let unreadable = |error| name_file(Error::from(error), &file);
            let mut reader = format.open(input).map_err(unreadable)?;
            for _ in 0..self.records_per_range {
                let Some((offset, bytes)) = reader.next_record().map_err(unreadable)? else { break };
                self.records += 1;
                monitor.advance_to(done_bytes + offset.clamp(range.start, range.end) - range.start);
                catch_panic(|| map(Record { bytes, file: &file, offset })).map_err(|error| {
                    error.context(format_args!("cannot map the record at offset {offset} of {file}, {}", quote(bytes)))
                })?;
            }
            done_bytes += range.end - range.start;
        }
        monitor.advance_to(done_bytes);
        Ok(())
    }

    pub(crate) fn count(&self, context: &mut Context) {
        context.count_standard(FRAMEWORK, "MAP_INPUT_RECORDS", self.records);
        context.count_standard(FILE_INPUT, "BYTES_READ", self.total_bytes);
    }

    fn next_file(&mut self) -> Option<InputFile> {
        if let Some(unopened) = &mut self.unopened {
            let window = unopened.chunk_bytes * unopened.chunks as u64;
            let fetching = |opened: &VecDeque<InputFile>| {
                opened.iter().map(|file| (file.range().count() as u64).min(window)).sum::<u64>()
            };
            while self.opened.len() < FILES_AHEAD && fetching(&self.opened) < CHUNK_BYTES * CHUNKS_AHEAD as u64 {
                let Some(range) = unopened.ranges.next() else { break };
                self.opened.push_back(unopened.open(range));
            }
        }
        self.opened.pop_front()
    }
}

impl Unopened {
    fn open(&self, range: FileRange) -> InputFile {
        let ahead = ReadAhead { chunk_bytes: self.chunk_bytes, chunks: self.chunks, until: range.end + OVERREAD_BYTES };
        let reader =
            RangeReader::new(&self.io, range.location.clone(), Some(&range.etag), range.start..range.size, ahead);
        InputFile::new(range, self.max_record_bytes, Source::Stored(reader))
    }
}

fn name_file(error: Error, file: &str) -> Error {
    if error.to_string().contains(file) { error } else { error.context(format_args!("cannot read {file}")) }
}
