//! Cutting a file into lines, and lines into rows of fields.
//!
//! The `csv` crate's parser cannot take a space before a quote, nor tell a stray one.

use std::{collections::VecDeque, io::Read, ops::Range};

use mayflow_protocol::{
    Error,
    settings::{Setting, Settings},
};
use memchr::{memchr, memchr2};
use wide::u8x16;

use crate::{
    Result,
    input::{
        InputFile,
        formats::line_reader::{Line, LineReader},
    },
};

const MAX_LINES_AHEAD: usize = 1000;

/// Lines, of which the next few can be looked at before they are read.
pub(super) struct Lines {
    reader: LineReader<InputFile>,
    ahead: VecDeque<HeldLine>,
    bytes_ahead: usize,
    /// The one of those that was last read.
    current: HeldLine,
}

#[derive(Default)]
struct HeldLine {
    offset: u64,
    text: Vec<u8>,
    end: Vec<u8>,
}

impl HeldLine {
    fn as_line(&self) -> Line<'_> {
        Line { offset: self.offset, text: &self.text, end: &self.end }
    }
}

impl Lines {
    pub(super) fn new(file: InputFile) -> Result<Self> {
        let reader = LineReader::of_file(file, b"")?;
        Ok(Self { reader, ahead: VecDeque::new(), bytes_ahead: 0, current: HeldLine::default() })
    }

    pub(super) fn max_bytes(&self) -> usize {
        self.reader.max_bytes
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<Line<'_>>> {
        let Some(held) = self.ahead.pop_front() else { return self.reader.next_whole_line() };
        self.bytes_ahead -= held.text.len();
        self.current = held;
        Ok(Some(self.current.as_line()))
    }

    /// Lets a row go on past the range's end.
    pub(super) fn extend(&mut self) {
        if self.ahead.is_empty() {
            self.reader.extend();
        }
    }

    /// The line that follows `skipped` others. None at the end of the range, or if that is too far ahead.
    pub(super) fn peek(&mut self, skipped: usize) -> Result<Option<Line<'_>>> {
        while self.ahead.len() <= skipped.min(MAX_LINES_AHEAD) && self.bytes_ahead <= self.max_bytes() {
            let Some(Line { offset, text, end }) = self.reader.next_whole_line()? else { break };
            self.bytes_ahead += text.len();
            self.ahead.push_back(HeldLine { offset, text: text.into(), end: end.into() });
        }
        Ok(self.ahead.get(skipped).map(HeldLine::as_line))
    }
}

const LANES: usize = 16;

/// The fields of one row, as places in one buffer, so that most lines are copied whole.
#[derive(Debug, Default)]
pub(super) struct CsvFields {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

/// The bytes that mean something in a line. One that a file does without is a CR, which no line holds.
#[derive(Clone, Copy)]
struct Marks {
    separator: u8,
    quote: u8,
    escape: u8,
}

impl CsvFields {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.spans.len()
    }

    pub(super) fn push(&mut self, field: &[u8]) {
        // Halves of a character in two fields must not pass for a whole one.
        self.bytes.push(b',');
        self.spans.push(self.bytes.len()..self.bytes.len() + field.len());
        self.bytes.extend_from_slice(field);
    }

    /// Becomes the fields of `line`, if its only quotes stand around whole ones. Returns whether it has any.
    #[inline]
    fn split(&mut self, line: &[u8], marks: Marks) -> Option<bool> {
        self.bytes.extend_from_slice(line);
        // The last field then ends as the others do.
        self.bytes.push(marks.separator);
        self.bytes.extend([b'\n'; LANES]);
        let has_quotes = self.find_spans(marks);
        self.bytes.truncate(line.len());
        if has_quotes.is_none() {
            self.clear();
        }
        has_quotes
    }

    #[inline]
    fn find_spans(&mut self, Marks { separator, quote, escape }: Marks) -> Option<bool> {
        let [separators, quotes, escapes] = [separator, quote, escape].map(u8x16::splat);
        let mut start = 0;
        let mut is_open = false;
        // One if the field at hand has quotes to leave out.
        let mut margin = 0;
        let mut has_quotes = false;
        for (number, chunk) in self.bytes.as_chunks().0.iter().enumerate() {
            let chunk = u8x16::from_array(*chunk);
            let mut found = (chunk.simd_eq(separators) | chunk.simd_eq(quotes) | chunk.simd_eq(escapes)).to_bitmask();
            while found != 0 {
                let at = number * LANES + found.trailing_zeros() as usize;
                found &= found - 1;
                match (self.bytes[at], is_open) {
                    (byte, false) if byte == separator => {
                        self.spans.push(start + margin..at - margin);
                        (start, margin) = (at + 1, 0);
                    }
                    (byte, true) if byte == separator => {}
                    (byte, false) if byte == quote && at == start => (is_open, margin, has_quotes) = (true, 1, true),
                    (byte, true) if byte == quote && self.bytes[at + 1] == separator => is_open = false,
                    _ => return None,
                }
            }
        }
        (!is_open).then_some(has_quotes)
    }

    /// All of them, for [`span`](Self::span) to index.
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub(super) fn span(&self, place: usize) -> Range<usize> {
        self.spans[place].clone()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.spans.iter().map(|span| &self.bytes[span.clone()])
    }
}

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) separator: u8,
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
    /// Whether the spaces before a field are no part of it.
    pub(super) is_spaced: bool,
}

/// Reads rows that may each span several lines.
pub(super) struct FieldReader {
    dialect: Dialect,
    place: Place,
    field: Vec<u8>,
    /// Whether text has followed a closing quote, which may mean that rows have run together.
    pub(super) has_stray_quote: bool,
    pub(super) has_met_quote: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BeforeField,
    Bare,
    /// Inside these quotes.
    Quoted(u8),
}

/// What is left of a line after one step.
enum Rest<'a> {
    More(&'a [u8]),
    RowEnds,
    RowGoesOn,
}

impl FieldReader {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self { dialect, place: Place::BeforeField, field: Vec::new(), has_stray_quote: false, has_met_quote: false }
    }

    /// One whose next line goes on with a field.
    pub(super) fn inside_row(dialect: Dialect) -> Self {
        Self { place: dialect.quote.map_or(Place::Bare, Place::Quoted), ..Self::new(dialect) }
    }

    pub(super) fn is_inside_row(&self) -> bool {
        self.place != Place::BeforeField
    }

    /// Only finds whether `line` ends a row.
    pub(super) fn skim(&mut self, line: Line<'_>, unused: &mut CsvFields) -> bool {
        if self.place != Place::Bare && !self.has_marks(line.text) {
            return !self.is_inside_row();
        }
        let has_ended = self.feed(line, unused);
        self.field.clear();
        unused.clear();
        has_ended
    }

    /// Adds the fields of `line` to `row`, and returns whether that ends the row.
    #[inline]
    pub(super) fn feed(&mut self, line: Line<'_>, row: &mut CsvFields) -> bool {
        let Dialect { separator, quote, escape, is_spaced } = self.dialect;
        let marks = Marks { separator, quote: quote.unwrap_or(b'\r'), escape: escape.unwrap_or(b'\r') };
        if self.place == Place::BeforeField
            && !is_spaced
            && let Some(has_quotes) = row.split(line.text, marks)
        {
            self.has_met_quote |= has_quotes;
            return true;
        }
        self.feed_by_field(line, row)
    }

    fn feed_by_field(&mut self, line: Line<'_>, row: &mut CsvFields) -> bool {
        self.has_met_quote = self.has_met_quote || self.dialect.quote.is_some_and(|quote| line.text.contains(&quote));
        let mut text = line.text;
        loop {
            let rest = match self.place {
                Place::BeforeField => Rest::More(self.start_field(text)),
                Place::Bare => self.read_bare(text, !line.end.is_empty(), row),
                Place::Quoted(quote) => self.read_quoted(text, quote),
            };
            match rest {
                Rest::More(rest) => text = rest,
                Rest::RowEnds => return true,
                Rest::RowGoesOn => {
                    self.field.extend_from_slice(line.end);
                    return false;
                }
            }
        }
    }

    fn has_marks(&self, text: &[u8]) -> bool {
        let Dialect { quote, escape, .. } = self.dialect;
        [quote, escape].into_iter().flatten().any(|mark| memchr(mark, text).is_some())
    }

    fn skip_spaces<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        &text[text.iter().take_while(|byte| **byte == b' ' && self.dialect.separator != b' ').count()..]
    }

    fn start_field<'a>(&mut self, text: &'a [u8]) -> &'a [u8] {
        let unspaced = self.skip_spaces(text);
        if let Some((&quote, inside)) = unspaced.split_first().filter(|(first, _)| Some(**first) == self.dialect.quote)
        {
            self.place = Place::Quoted(quote);
            return inside;
        }
        self.place = Place::Bare;
        if self.dialect.is_spaced { unspaced } else { text }
    }

    /// Where there are quotes, only they are escaped in a bare field: Spark leaves other backslashes there as they are.
    fn read_bare<'a>(&mut self, text: &'a [u8], has_line_end: bool, row: &mut CsvFields) -> Rest<'a> {
        let Dialect { separator, quote, escape, .. } = self.dialect;
        let at = memchr2(separator, escape.unwrap_or(separator), text).unwrap_or(text.len());
        self.field.extend_from_slice(&text[..at]);
        let (byte, rest) = match &text[at..] {
            [] => {
                self.end_field(row);
                return Rest::RowEnds;
            }
            [first, rest @ ..] if *first == separator => {
                self.end_field(row);
                return Rest::More(rest);
            }
            [_] if quote.is_none() && has_line_end => return Rest::RowGoesOn,
            [_, next, rest @ ..] if Some(*next) == quote => (next, rest),
            [first, next, rest @ ..] if quote.is_none() && [separator, *first].contains(next) => (next, rest),
            [first, rest @ ..] => (first, rest),
        };
        self.field.push(*byte);
        Rest::More(rest)
    }

    fn read_quoted<'a>(&mut self, text: &'a [u8], quote: u8) -> Rest<'a> {
        let at = memchr2(quote, self.dialect.escape.unwrap_or(quote), text).unwrap_or(text.len());
        self.field.extend_from_slice(&text[..at]);
        let (byte, rest) = match &text[at..] {
            [] => return Rest::RowGoesOn,
            [first, next, rest @ ..] if [quote, *first].contains(next) => (next, rest),
            [first, rest @ ..] if *first == quote => {
                let rest = if self.dialect.is_spaced { self.skip_spaces(rest) } else { rest };
                self.has_stray_quote |= rest.first().is_some_and(|next| *next != self.dialect.separator);
                self.place = Place::Bare;
                return Rest::More(rest);
            }
            [first, rest @ ..] => (first, rest),
        };
        self.field.push(*byte);
        Rest::More(rest)
    }

    fn end_field(&mut self, row: &mut CsvFields) {
        row.push(&self.field);
        self.field.clear();
        self.place = Place::BeforeField;
    }
}

/// The byte that a setting names as CSV's separator.
pub fn separator(settings: &Settings, setting: &Setting<String>) -> mayflow_protocol::Result<u8> {
    match settings.bytes(setting)[..] {
        [b't', b'a', b'b'] | [b'\\', b't'] => Ok(b'\t'),
        [b'c', b't', b'r', b'l', b'-', b'a'] | [b'\\', b'0', b'0', b'1'] => Ok(1),
        [byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err(Error::invalid(format!(
            "{} must be `tab`, `ctrl-a`, or one ASCII character that is no quote or line end",
            setting.name
        ))),
    }
}

const FIRST_REACH_BYTES: u64 = 64 << 10;
const CHUNK_BYTES: usize = 256 << 10;

/// Whether a range's first line starts a row, or goes on with a field of one that started before.
///
/// The lines before it are read in both ways, which usually come to agree at the first quote. Where there is no quote,
/// it is the limit on a row's length that rules out an open one.
pub(super) struct Boundary {
    /// The range, from which others are opened.
    pub(super) file: InputFile,
    pub(super) dialect: Dialect,
    /// Where the file's first row starts.
    pub(super) first_offset: u64,
    /// Where the range's first line does.
    pub(super) offset: u64,
}

/// One way to read some lines.
struct Reading {
    reader: FieldReader,
    /// How much of the open row it has seen.
    open_bytes: usize,
}

impl Boundary {
    /// Whether it is inside a row, if the lines just before it tell.
    pub(super) fn glance(&self) -> Result<Option<bool>> {
        self.look_back(FIRST_REACH_BYTES)
    }

    /// Whether it is inside a row, given that the whole lines in the `unquoted_bytes` after it have no quote.
    pub(super) fn is_inside_row(&self, unquoted_bytes: u64) -> Result<bool> {
        let longest_row = self.file.max_record_bytes() as u64;
        if let Some(quote) = self.dialect.quote
            && !self.follows(quote, (longest_row + 1).saturating_sub(unquoted_bytes))?
        {
            return Ok(false);
        }
        let mut reach = FIRST_REACH_BYTES;
        loop {
            reach *= 4;
            if let Some(is_inside) = self.look_back(reach)? {
                return Ok(is_inside);
            }
        }
    }

    /// Whether a row has `byte` within `reach` before it.
    fn follows(&self, byte: u8, reach: u64) -> Result<bool> {
        let start = self.offset.saturating_sub(reach).max(self.first_offset);
        if start >= self.offset {
            return Ok(false);
        }
        let mut before = self.file.reopen(start..self.offset).take(self.offset - start);
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            match before.read(&mut chunk)? {
                0 => return Ok(false),
                length if memchr::memchr(byte, &chunk[..length]).is_some() => return Ok(true),
                _ => {}
            }
        }
    }

    /// It always has an answer if it reaches the first row.
    fn look_back(&self, reach: u64) -> Result<Option<bool>> {
        let end = self.file.range().start;
        let start = end.saturating_sub(reach);
        let mut readings = vec![Reading { reader: FieldReader::new(self.dialect), open_bytes: 0 }];
        if start > 0 && start >= self.first_offset {
            readings.push(Reading { reader: FieldReader::inside_row(self.dialect), open_bytes: 0 });
        }
        let mut lines = LineReader::of_file(self.file.reopen(start..end), b"")?;
        let mut unused = CsvFields::default();
        while let Some(line) = lines.next_whole_line()? {
            if line.offset < self.first_offset {
                continue;
            }
            for Reading { reader, open_bytes } in &mut readings {
                let has_ended = reader.skim(line, &mut unused);
                *open_bytes = if has_ended { 0 } else { *open_bytes + line.text.len() + line.end.len() };
            }
            // If such a reading is right, the range in which that row starts fails the job.
            readings.retain(|reading| reading.open_bytes <= self.file.max_record_bytes());
            readings.dedup_by(|a, b| a.open_bytes == 0 && b.open_bytes == 0);
        }
        let inside = readings.iter().filter(|reading| reading.reader.is_inside_row()).count();
        Ok((inside == 0 || inside == readings.len()).then_some(inside > 0))
    }
}
