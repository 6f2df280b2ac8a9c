//! Feeds a split's records to a map.

use std::{collections::VecDeque, sync::Arc};

use mayflow_protocol::{
    Error, Result,
    counters::{FILE_INPUT, FRAMEWORK},
    plan::{FileRange, Portion, Split, total_bytes},
    settings,
    task::Stage,
};

use super::{Formats, InputFile, Origin, Record};
use crate::{
    attempt::{Context, Monitor},
    io::Io,
    sizes::READ_BYTES,
};

const CHUNKS_AHEAD: usize = 4;
/// Files are opened ahead, up to this many and until they would fetch one reader's worth.
const FILES_AHEAD: usize = 32;
const SAMPLE_CHUNK_BYTES: u64 = 64 << 10;

/// The unread part of a split.
pub(crate) struct SplitReader {
    formats: Formats,
    unopened: VecDeque<(FileRange, Origin)>,
    opened: VecDeque<InputFile>,
    total_bytes: u64,
    records_per_range: u64,
    monitor: Arc<Monitor>,
    portion: Portion,
    may_hand_back: bool,
    /// The number in the split of the next record.
    next: u64,
    has_handed_back: bool,
}

impl SplitReader {
    pub(crate) fn new(io: &Io, split: Split, formats: Formats, context: &Context) -> Self {
        let origin = Origin::Stored(io.clone(), READ_BYTES, CHUNKS_AHEAD);
        Self::of(split.into_iter().map(|range| (range, origin.clone())).collect(), formats, context)
    }

    /// Reads only the first few records of each range.
    pub(crate) fn sampling(
        io: &Io,
        ranges: Split,
        records_per_range: u64,
        formats: Formats,
        context: &Context,
    ) -> Self {
        let origin = Origin::Stored(io.clone(), SAMPLE_CHUNK_BYTES, 1);
        let ranges = ranges.into_iter().map(|range| (range, origin.clone())).collect();
        Self { records_per_range, may_hand_back: false, ..Self::of(ranges, formats, context) }
    }

    pub(crate) fn of(unopened: VecDeque<(FileRange, Origin)>, formats: Formats, context: &Context) -> Self {
        Self {
            formats,
            total_bytes: total_bytes(unopened.iter().map(|(range, _)| range)),
            unopened,
            opened: VecDeque::new(),
            records_per_range: u64::MAX,
            monitor: context.monitor.clone(),
            portion: context.launch.portion(),
            may_hand_back: context.settings.get(&settings::HAND_BACK),
            next: 0,
            has_handed_back: false,
        }
    }

    /// The range that is read first.
    pub(crate) fn first_range(&self) -> Option<&FileRange> {
        self.unopened.front().map(|(range, _)| range)
    }

    /// Whether Streaming sends that range's keys by default.
    pub(crate) fn is_keyed(&self) -> Result<bool> {
        self.first_range().map_or(Ok(false), |range| Ok(self.formats.of(range)?.is_keyed))
    }

    /// Calls `map` for each record of the attempt's portion, or until its time is up.
    #[inline]
    pub(crate) fn for_each(&mut self, mut map: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        let monitor = self.monitor.clone();
        let Portion { first, end, .. } = self.portion;
        let mut done_bytes = 0;
        let end = end.unwrap_or(u64::MAX);
        monitor.enter(Stage::Map);
        monitor.set_total(self.total_bytes);
        while let Some(input) = self.next_file()? {
            let range = input.range.clone();
            let read_bytes = input.progress.clone();
            let file = range.location.as_str();
            let format = self.formats.of(&range)?;
            let unreadable = |error| name_file(Error::from(error), file);
            let mut reader = format.reader.open(input).map_err(unreadable)?;
            for _ in 0..self.records_per_range {
                let Some(raw) = reader.next_record().map_err(unreadable)? else { break };
                // Each attempt maps at least one record, so that the job always moves on.
                self.has_handed_back = monitor.is_late() && self.may_hand_back && (first + 1..end).contains(&self.next);
                if self.has_handed_back || self.next == end {
                    return Ok(());
                }
                let position = if format.is_sequential { raw.offset.saturating_sub(range.start) } else { u64::MAX };
                monitor.advance_to(done_bytes + position.min(read_bytes.get()));
                self.next += 1;
                if self.next > first {
                    monitor.reach(if self.may_hand_back { self.next } else { 0 });
                    map(Record { raw, file })?;
                }
            }
            done_bytes += range.end - range.start;
        }
        monitor.advance_to(done_bytes);
        Ok(())
    }

    /// Reports what was read, and where it stopped if that was early.
    pub(crate) fn count(&self, context: &mut Context) {
        context.count_standard(FRAMEWORK, "MAP_INPUT_RECORDS", self.next.saturating_sub(self.portion.first));
        context.count_standard(FILE_INPUT, "BYTES_READ", if self.portion.first == 0 { self.total_bytes } else { 0 });
        context.products.success.stopped_at = self.has_handed_back.then_some(self.next);
    }

    fn next_file(&mut self) -> Result<Option<InputFile>> {
        let fetching = |(range, origin): (&FileRange, &Origin)| match origin {
            Origin::Stored(_, chunk_bytes, chunks) => (range.end - range.start).min(chunk_bytes * *chunks as u64),
            Origin::Memory(_) => 0,
        };
        let mut ahead: u64 = self.opened.iter().map(|file| fetching((&file.range, &file.origin))).sum();
        while self.opened.len() < FILES_AHEAD && ahead < READ_BYTES * CHUNKS_AHEAD as u64 {
            let Some((range, origin)) = self.unopened.pop_front() else { break };
            ahead += fetching((&range, &origin));
            let mut file = self.formats.open(range, origin)?;
            if self.formats.of(&file.range)?.is_sequential {
                file.prefetch();
            }
            self.opened.push_back(file);
        }
        Ok(self.opened.pop_front())
    }
}

pub(super) fn name_file(error: Error, file: &str) -> Error {
    if error.to_string().contains(file) { error } else { error.context(format_args!("cannot read {file}")) }
}
