//! CSV, as programs and spreadsheets save it.

use std::rc::Rc;

use csv::ByteRecord;
use csv_core::{ReadRecordResult, ReaderBuilder, Terminator};
use mayflow_protocol::{
    Error,
    settings::{CSV_HEADER, CSV_MULTILINE, CSV_SEPARATOR, CSV_SKIP_LINES, Settings},
};

use super::{
    Declaration,
    encoding::{Encoding, Lines, check_first_line},
    line_reader::BYTE_ORDER_MARK,
    separator, too_long,
};
use crate::{
    Result,
    attempt::quote,
    input::{
        InputFile, InputFormat, RawRecord, RecordReader,
        columns::{Header, Row},
        format::Form,
    },
};

const USUAL_SEPARATORS: [(u8, &str); 5] = [(1, "ctrl-a"), (b';', "';'"), (b'\t', "tab"), (b'|', "'|'"), (b',', "','")];

pub(super) const FORMAT: Declaration =
    Declaration { gives_rows: true, ..Declaration::new("csv", |settings| Ok(Rc::new(Csv::new(settings)?))) };

struct Csv {
    encoding: Encoding,
    separator: u8,
    is_separator_given: bool,
    has_header: bool,
    skip_lines: u64,
    is_multiline: bool,
}

impl Csv {
    fn new(settings: &Settings) -> mayflow_protocol::Result<Self> {
        Ok(Self {
            encoding: Encoding::new(settings)?,
            separator: separator(settings, &CSV_SEPARATOR)?,
            is_separator_given: settings.has(&CSV_SEPARATOR),
            has_header: settings.get(&CSV_HEADER),
            skip_lines: settings.get(&CSV_SKIP_LINES),
            is_multiline: settings.get(&CSV_MULTILINE),
        })
    }

    /// Reads from the start of a file up to and including its first row of data.
    fn start(&self, file: InputFile) -> Result<Rows> {
        let mut rows = Rows::new(self.encoding.lines(file)?, self.separator, self.is_multiline);
        for _ in 0..self.skip_lines {
            rows.lines
                .next_line()?
                .filter(|(offset, _)| *offset == 0)
                .map_or(Ok(()), |(_, line)| check_first_line(line))?;
        }
        rows.is_pending = rows.advance()?;
        // Excel's way to name the separator.
        if let [b's', b'e', b'p', b'=', separator] = rows.text[..] {
            rows = Rows::new(rows.lines, separator, self.is_multiline);
            rows.is_pending = rows.advance()?;
        } else if !self.is_separator_given {
            check_separator(&rows.row.fields, self.separator)?;
        }
        if self.has_header && rows.is_pending {
            let names = rows.row.fields.clone();
            rows.header_text = rows.text.clone();
            rows.is_pending = rows.advance()?;
            let has_columns = filled(&rows.row.fields) > 1
                || (!self.is_separator_given && check_separator(&rows.row.fields, self.separator).is_err());
            if filled(&names) == 1 && has_columns {
                let advice = format!(
                    "Set {} to the number of lines above the header or, if it has one column, {} to ','",
                    CSV_SKIP_LINES.name, CSV_SEPARATOR.name
                );
                return Err(Error::invalid(format!(
                    "its first row, {}, seems to be a title. {advice}",
                    quote(names.as_slice())
                ))
                .into());
            }
            rows.row.header = Some(Header::new(&names)?);
        }
        Ok(rows)
    }
}

impl InputFormat for Csv {
    fn is_splittable(&self, _: &str) -> bool {
        !self.is_multiline && self.encoding.is_utf8()
    }

    fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>> {
        if file.range().start == 0 && file.range().end >= file.size() {
            return Ok(Box::new(self.start(file)?));
        }
        let start = self.start(file.reopen_start())?;
        let mut rows = Rows::new(self.encoding.lines(file)?, start.separator, false);
        rows.row.header = start.row.header;
        rows.first_offset = if start.is_pending { start.offset } else { u64::MAX };
        rows.header_text = start.header_text;
        Ok(Box::new(rows))
    }
}

fn filled(row: &ByteRecord) -> usize {
    row.iter().filter(|field| !field.trim_ascii().is_empty()).count()
}

/// Refuses a row that another separator would cut into more fields.
fn check_separator(row: &ByteRecord, ours: u8) -> Result<()> {
    let count = |byte| memchr::memchr_iter(byte, row.as_slice()).count();
    let other = USUAL_SEPARATORS.into_iter().filter(|(byte, _)| *byte != ours).max_by_key(|(byte, _)| count(*byte));
    match other.filter(|(byte, _)| count(*byte) >= row.len().saturating_sub(1).max(1)) {
        Some((_, name)) => Err(Error::invalid(format!(
            "its fields seem to be separated by {name}. Set {} to that, or to ',' if they are not",
            CSV_SEPARATOR.name
        ))
        .into()),
        None => Ok(()),
    }
}

/// Whether text follows a field's closing quote. The library accepts that, though it may mean that rows have run together.
fn has_stray_quote(row: &[u8], separator: u8) -> bool {
    let mut quotes = memchr::memchr_iter(b'"', row);
    let mut is_quoted = false;
    while let Some(at) = quotes.next() {
        match row.get(at + 1) {
            _ if !is_quoted => is_quoted = at == 0 || row[at - 1] == separator,
            Some(b'"') => _ = quotes.next(),
            Some(next) if *next != separator => return true,
            _ => is_quoted = false,
        }
    }
    false
}

struct Rows {
    lines: Lines,
    separator: u8,
    is_multiline: bool,
    parser: Parser,
    /// Lines before this are not rows.
    first_offset: u64,
    /// Files that were joined end to end repeat this.
    header_text: Vec<u8>,
    /// The row at hand, and whether it is yet to be handed out.
    offset: u64,
    text: Vec<u8>,
    row: Row,
    is_pending: bool,
}

impl Rows {
    fn new(lines: Lines, separator: u8, is_multiline: bool) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator).terminator(Terminator::Any(b'\n')).build();
        let parser = Parser { reader, bytes: vec![0; 256], ends: vec![0; 16], filled: (0, 0) };
        Self {
            lines,
            separator,
            is_multiline,
            parser,
            first_offset: Default::default(),
            header_text: Default::default(),
            offset: Default::default(),
            text: Default::default(),
            row: Default::default(),
            is_pending: Default::default(),
        }
    }

    /// Moves to the next row that is not blank. Every line end inside a field becomes LF.
    fn advance(&mut self) -> Result<bool> {
        self.text.clear();
        self.row.fields.clear();
        while let Some((offset, line)) = self.lines.next_line()? {
            if offset < self.first_offset || (self.text.is_empty() && line.is_empty()) {
                continue;
            }
            if offset == 0 {
                check_first_line(line)?;
            }
            let parsed = self.text.len();
            self.offset = if parsed == 0 { offset } else { self.offset };
            self.text.extend_from_slice(line);
            self.text.push(b'\n');
            if self.parser.feed(&self.text[parsed..], &mut self.row.fields) {
                self.text.pop();
                let is_header = self.row.fields.len() > 1
                    && self.text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.text) == self.header_text;
                if !is_header && !self.row.fields.as_slice().trim_ascii().is_empty() {
                    self.row.has_stray_quote = has_stray_quote(&self.text, self.separator);
                    return Ok(true);
                }
                self.text.clear();
                self.row.fields.clear();
            } else if !self.is_multiline {
                return Err(self
                    .unclosed(&format!("Close it or, if fields hold line ends, set {} to true", CSV_MULTILINE.name)));
            } else if self.text.len() > self.lines.max_bytes {
                return Err(too_long("row with an open quote", self.offset, self.lines.max_bytes).into());
            }
        }
        if self.text.is_empty() { Ok(false) } else { Err(self.unclosed("Close it, or check that the file is whole")) }
    }

    fn unclosed(&self, advice: &str) -> mayflow_protocol::BoxError {
        Error::invalid(format!("the row at offset {}, {}, has an open quote. {advice}", self.offset, quote(&self.text)))
            .into()
    }
}

impl RecordReader for Rows {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        let has_row = std::mem::take(&mut self.is_pending) || self.advance()?;
        Ok(has_row.then(|| RawRecord::new(self.offset, &self.text).of_form(Form::Csv(&self.row))))
    }
}

/// The library's parser, fed a line at a time so that ranges and offsets follow the rules for lines.
struct Parser {
    reader: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// How much of those two the row has filled.
    filled: (usize, usize),
}

impl Parser {
    /// Returns whether `line` ends a row, which is then in `row`.
    fn feed(&mut self, mut line: &[u8], row: &mut ByteRecord) -> bool {
        while !line.is_empty() {
            let (bytes, ends) = self.filled;
            let (result, read, more_bytes, more_ends) =
                self.reader.read_record(line, &mut self.bytes[bytes..], &mut self.ends[ends..]);
            line = &line[read..];
            self.filled = (bytes + more_bytes, ends + more_ends);
            match result {
                ReadRecordResult::OutputFull => self.bytes.resize(self.bytes.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
                ReadRecordResult::Record => {
                    let mut start = 0;
                    for &end in &self.ends[..std::mem::take(&mut self.filled).1] {
                        row.push_field(&self.bytes[std::mem::replace(&mut start, end)..end]);
                    }
                    return true;
                }
            }
        }
        false
    }
}
