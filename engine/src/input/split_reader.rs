//! Feeds a split's records to a map.

use std::{cell::RefCell, collections::VecDeque, path::Path, rc::Rc, sync::Arc};

use mayflow_formats::{
    columns::Fields,
    input::{Format, Formats, InputFile, Origin, Record, Tally, Unpacker, name_file},
};
use mayflow_io::blocking::Io;
use mayflow_protocol::{
    Error, ErrorKind, Result,
    counters::{BAD_FILES, FILE_INPUT, FRAMEWORK},
    findings::BlockRange,
    plan::{FileRange, Portion, Split, total_bytes},
    settings::BAD_FILES_MAX,
    task::Activity,
};
use mayflow_tables::partition_of;

use super::bad_files::{BadFile, find_damage};
use crate::{
    attempt::{Context, Monitor, Reading, Verdict},
    shuffle::StageReader,
    sizes::READ_BYTES,
};

const CHUNKS_AHEAD: usize = 4;
/// Files are opened ahead, up to this many and until they would fetch one reader's worth.
const FILES_AHEAD: usize = 32;
const SAMPLE_CHUNK_BYTES: u64 = 64 << 10;
/// Roughly how long it takes to fetch a byte, and to pass over it in search of a record's end.
const S3_NANOS_PER_BYTE: u32 = 13;
const SCAN_NANOS_PER_BYTE: u32 = 1;

/// The columns that the header of the file at hand gives, as Avro's and CSV's do.
pub(crate) type Declared = Rc<RefCell<Option<Fields>>>;

/// The unread part of a split.
pub(crate) struct SplitReader {
    formats: Formats,
    unopened: VecDeque<(FileRange, Origin)>,
    opened: VecDeque<Opened>,
    /// What it reads in place of files, and the number that those records bear.
    of_stage: Option<(StageReader, u32)>,
    scratch: Rc<Path>,
    total_bytes: u64,
    /// The size of the ranges that have been read.
    done_bytes: u64,
    /// If it only samples, how many records it takes from each range.
    sample_size: Option<u64>,
    bad_files_allowed: u64,
    monitor: Arc<Monitor>,
    portion: Portion,
    may_hand_back: bool,
    may_be_shared: bool,
    /// Only a task's first attempt guesses, so a wrong guess is not made twice.
    may_guess: bool,
    /// The number in the split of the next record.
    next: u64,
    /// How many more rows than one each the records that are batches have had.
    more_rows: u64,
    has_stopped: bool,
    has_handed_back: bool,
    omitted: Omitted,
    block_ranges: Vec<BlockRange>,
    declared: Declared,
}

struct Opened {
    range: FileRange,
    origin: Origin,
    files: Unpacker,
}

/// What gave no record. Each belongs to the portion that has the record before it.
#[derive(Default)]
struct Omitted {
    files: Vec<BadFile>,
    blank_rows: u64,
    repeated_headers: u64,
}

impl Omitted {
    fn take_from(&mut self, tally: &Tally) {
        self.blank_rows += tally.blank_rows.take();
        self.repeated_headers += tally.repeated_headers.take();
    }
}

impl SplitReader {
    pub(crate) fn new(io: &Io, split: Split, formats: Formats, context: &Context) -> Self {
        let origin = Origin::Stored(io.clone(), READ_BYTES, CHUNKS_AHEAD);
        Self::of(split.into_iter().map(|range| (range, origin.clone())).collect(), formats, context)
    }

    /// Reads only the first few records of each range.
    pub(crate) fn sampling(io: &Io, ranges: Split, sample_size: u64, formats: Formats, context: &Context) -> Self {
        let origin = Origin::Stored(io.clone(), SAMPLE_CHUNK_BYTES, 1);
        let ranges = ranges.into_iter().map(|range| (range, origin.clone())).collect();
        Self {
            sample_size: Some(sample_size),
            may_hand_back: false,
            may_guess: false,
            ..Self::of(ranges, formats, context)
        }
    }

    /// Reads what an earlier stage has left.
    pub(crate) fn of_stage(reader: StageReader, format: u32, formats: Formats, context: &Context) -> Self {
        Self { of_stage: Some((reader, format)), ..Self::of(VecDeque::new(), formats, context) }
    }

    pub(crate) fn of(unopened: VecDeque<(FileRange, Origin)>, formats: Formats, context: &Context) -> Self {
        Self {
            formats,
            total_bytes: total_bytes(unopened.iter().map(|(range, _)| range)),
            done_bytes: 0,
            unopened,
            opened: VecDeque::new(),
            of_stage: None,
            scratch: context.environment.scratch.as_path().into(),
            sample_size: None,
            bad_files_allowed: context.environment.bad_files_allowed,
            monitor: context.monitor.clone(),
            portion: context.launch.portion(),
            may_hand_back: context.environment.cutting.cuts_maps,
            may_be_shared: context.environment.cutting.shares_maps,
            may_guess: context.attempt().number == 0,
            next: 0,
            more_rows: 0,
            has_stopped: false,
            has_handed_back: false,
            omitted: Omitted::default(),
            block_ranges: Vec::new(),
            declared: Declared::default(),
        }
    }

    /// Its range, unless it has several.
    pub(crate) fn only_range(&self) -> Option<&FileRange> {
        self.unopened.front().map(|(range, _)| range).filter(|_| self.unopened.len() == 1)
    }

    /// The number in the spec of its first file's format.
    pub(crate) fn first_format(&self) -> Option<u32> {
        let of_file = || self.unopened.front().map(|(range, _)| range.format);
        self.of_stage.as_ref().map(|(_, format)| *format).or_else(of_file)
    }

    /// The number of each of its files' formats.
    #[cfg(feature = "python")]
    pub(crate) fn format_numbers(&self) -> impl Iterator<Item = u32> {
        self.of_stage.iter().map(|(_, format)| *format).chain(self.unopened.iter().map(|(range, _)| range.format))
    }

    #[cfg(feature = "python")]
    pub(crate) fn formats(&self) -> &Formats {
        &self.formats
    }

    #[cfg(feature = "python")]
    pub(crate) fn declared_columns(&self) -> Declared {
        self.declared.clone()
    }

    /// Whether Streaming sends its keys by default.
    pub(crate) fn is_keyed(&self) -> Result<bool> {
        self.unopened.front().map_or(Ok(false), |(range, _)| Ok(self.formats.of(range)?.is_keyed))
    }

    /// Calls `map` for each record of the attempt's portion, or until its time is up.
    #[inline]
    pub(crate) fn for_each(&mut self, mut map: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        self.monitor.enter(Activity::Map);
        if let Some((reader, format)) = self.of_stage.take() {
            return self.read_stage(reader, format, &mut map);
        }
        self.monitor.set_total(self.total_bytes);
        while let Some(mut opened) = self.next_range()? {
            let format = self.formats.of(&opened.range)?.clone();
            let limit = self.sample_size.map_or(u64::MAX, |size| self.next + size);
            while self.next < limit
                && let Some(file) = self.or_skipped(opened.files.next_file(), opened.files.current.as_str())?
            {
                let tally = file.tally.clone();
                tally.may_guess.set(self.may_guess);
                let result = self.read_file(file, &format, limit, &mut map);
                // A wrong guess may be why it failed.
                self.check_guess(&tally)?;
                result?;
                self.omitted.take_from(&tally);
                if let Some(checksums) = tally.checksums.take() {
                    let FileRange { location: file, start, end, .. } = opened.range.clone();
                    self.block_ranges.push(BlockRange { file, start, end, checksums });
                }
                if self.has_stopped {
                    self.monitor.set_reading(None);
                    return Ok(());
                }
            }
            self.done_bytes += opened.range.end - opened.range.start;
        }
        if self.portion.first > 0 && self.next <= self.portion.first {
            self.omitted = Omitted::default();
        }
        self.monitor.set_reading(None);
        self.monitor.advance_to(self.done_bytes);
        Ok(())
    }

    #[inline]
    fn read_file(
        &mut self,
        input: InputFile,
        format: &Format,
        limit: u64,
        map: &mut impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let monitor = self.monitor.clone();
        let first = self.portion.first;
        let range = input.range.clone();
        let file = range.location.as_str();
        let partition = partition_of(&range);
        let tally = input.tally.clone();
        let offsets_show_progress = format.is_sequential && input.is_seekable();
        let expansion = input.expansion().filter(|_| format.is_sequential && !format.is_opaque);
        monitor.set_reading(self.reading_of(&input, format));
        let Some(mut reader) = self.or_skipped(format.open(input).map(Some), file)? else { return Ok(()) };
        tally.columns.take().into_iter().for_each(|columns| _ = self.declared.replace(Some(columns)));
        while self.next < limit {
            let raw = match reader.next_record() {
                Ok(Some(raw)) => raw,
                Ok(None) => break,
                Err(error) => return self.or_skipped::<()>(Err(error.into()), file).map(drop),
            };
            if self.stops_here() {
                break;
            }
            let position = match &expansion {
                _ if offsets_show_progress => raw.offset.saturating_sub(range.start),
                Some(expansion) => (raw.offset as f64 * expansion.shrinkage()) as u64,
                None => u64::MAX,
            };
            monitor.advance_to(self.done_bytes + position.min(tally.stored_bytes.get()));
            self.next += 1;
            if self.next > first {
                if first > 0 && self.next == first + 1 {
                    self.omitted.take_from(&tally);
                    self.omitted = Omitted::default();
                }
                monitor.reach(if self.may_hand_back { self.next } else { 0 });
                let record = Record::new(raw, file, &partition, range.format);
                self.more_rows += record.rows() - 1;
                if let Err(error) = map(record) {
                    // The map cannot be blamed for a record that it was given only a part of.
                    return record
                        .fault()
                        .map_or(Err(error), |fault| self.or_skipped::<()>(Err(fault), file).map(drop));
                }
            }
        }
        Ok(())
    }

    fn read_stage(
        &mut self,
        mut reader: StageReader,
        format: u32,
        map: &mut dyn FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        self.monitor.set_total(reader.total_bytes);
        while let Some(record) = reader.next_record()?
            && !self.stops_here()
        {
            self.next += 1;
            if self.next > self.portion.first {
                self.monitor.reach(if self.may_hand_back { self.next } else { 0 });
                let mut record = Record::recalled(record.object, record.number, record.key, record.value);
                record.format = format;
                map(record)?;
            }
            self.monitor.advance_to(reader.read_bytes);
        }
        Ok(())
    }

    /// Whether the next record is another attempt's. Each maps at least one, so that the job always moves on.
    #[inline]
    fn stops_here(&mut self) -> bool {
        let end = self.portion.end.unwrap_or(u64::MAX);
        self.has_handed_back =
            self.monitor.is_late() && self.may_hand_back && (self.portion.first + 1..end).contains(&self.next);
        self.has_stopped = self.has_handed_back || self.next == end;
        self.has_stopped
    }

    fn reading_of(&self, file: &InputFile, format: &Format) -> Option<Reading> {
        (self.may_be_shared && format.is_sequential && !format.is_opaque).then(|| Reading {
            portion: self.portion,
            nanos_per_stored_byte: if file.range.location.as_s3().is_some() { S3_NANOS_PER_BYTE } else { 0 },
            nanos_per_unpacked_byte: file.nanos_per_byte() + SCAN_NANOS_PER_BYTE,
            expansion: file.expansion(),
        })
    }

    fn check_guess(&self, tally: &Tally) -> Result<()> {
        if tally.is_guess_wrong.take().map_or(Ok(false), |check| check())? {
            self.monitor.judge(Verdict::WrongGuess);
            // Even code that can do without the rest of its input must not succeed.
            self.monitor.kill();
            return Err(Error::other("its split starts inside a quoted field, which a later attempt allows for"));
        }
        Ok(())
    }

    /// Names `file` in an error. A sample just does without a damaged file that the job may set aside.
    fn or_skipped<T>(&self, result: Result<Option<T>>, file: &str) -> Result<Option<T>> {
        match result {
            Err(error)
                if error.kind() == ErrorKind::Corrupt && self.sample_size.is_some() && self.bad_files_allowed > 0 =>
            {
                Ok(None)
            }
            result => result.map_err(|error| name_file(error, file)),
        }
    }

    /// Reports what was read, and where it stopped if that was early. Returns the files that were set aside.
    pub(crate) fn finish(self, context: &mut Context) -> Vec<BadFile> {
        let Omitted { files, blank_rows, repeated_headers } = self.omitted;
        context.count_standard(
            FRAMEWORK,
            "MAP_INPUT_RECORDS",
            self.next.saturating_sub(self.portion.first) + self.more_rows,
        );
        context.count_standard(FILE_INPUT, "BYTES_READ", if self.portion.first == 0 { self.total_bytes } else { 0 });
        for (name, rows) in [("BLANK_ROWS", blank_rows), ("REPEATED_HEADERS", repeated_headers)] {
            if rows > 0 {
                context.count_standard(FILE_INPUT, name, rows);
            }
        }
        if self.bad_files_allowed > 0 {
            context.count_standard(FRAMEWORK, BAD_FILES, files.len() as u64);
        }
        context.products.success.findings.ranges = self.block_ranges;
        context.products.success.stopped_at = self.has_handed_back.then_some(self.next);
        files
    }

    fn next_range(&mut self) -> Result<Option<Opened>> {
        let mut ahead: u64 = self.opened.iter().map(|opened| opened.origin.bytes_ahead(&opened.range)).sum();
        while self.opened.len() < FILES_AHEAD && ahead < READ_BYTES * CHUNKS_AHEAD as u64 {
            let Some((range, origin)) = self.unopened.pop_front() else { break };
            ahead += origin.bytes_ahead(&range);
            let files = self.unpacker(&range, &origin)?;
            self.opened.push_back(Opened { range, origin, files });
        }
        let Some(mut opened) = self.opened.pop_front() else { return Ok(None) };
        if self.bad_files_allowed > 0 && self.sample_size.is_none() {
            self.set_aside_damage(&mut opened)?;
        }
        Ok(Some(opened))
    }

    /// Reads a range through before any of it is mapped, since what a map has been given cannot be taken back.
    fn set_aside_damage(&mut self, opened: &mut Opened) -> Result<()> {
        let trial = std::mem::replace(&mut opened.files, self.unpacker(&opened.range, &opened.origin)?);
        let bad = find_damage(trial, self.formats.of(&opened.range)?, &self.monitor)?;
        opened.files.excluded = bad.iter().map(|bad| bad.file.clone()).collect();
        self.omitted.files.extend(bad);
        match self.omitted.files.last() {
            Some(BadFile { file, error }) if self.omitted.files.len() as u64 > self.bad_files_allowed => {
                Err(Error::invalid(format!(
                    "the damaged files pass the limit of {}. Replace them, or raise {}. The last is {file}: {error}",
                    self.bad_files_allowed, BAD_FILES_MAX.name
                )))
            }
            _ => Ok(()),
        }
    }

    fn unpacker(&self, range: &FileRange, origin: &Origin) -> Result<Unpacker> {
        Ok(Unpacker::new(self.formats.of(range)?.clone(), range.clone(), origin.clone(), self.scratch.clone()))
    }
}
