//! CSV: the rows of one range.

pub(crate) mod fields;
pub(in crate::input) mod layout;
pub(crate) mod row;
mod settings;

use std::{cell::Cell, rc::Rc};

use fields::{Boundary, FieldReader, Lines};
use layout::{FIELDS_DIRECTIVE, Layout};
use mayflow_protocol::{
    Error, quote,
    settings::{CSV_ESCAPE, CSV_MULTILINE, CSV_QUOTE},
    table::Partition,
};
use mayflow_tables::partition_of;
use row::{Header, Row};
use settings::Csv;

use super::line_reader::BYTE_ORDER_MARK;
use crate::{
    Result,
    input::{
        Declaration, Form, InputFile, InputFormat, RawRecord, RecordReader, file::too_long, format::NoRecords,
        stored::Tally, unpack::Content,
    },
};

pub(super) const FORMAT: Declaration = Declaration {
    gives_rows: true,
    shows_damage: true,
    finds_rows: true,
    content: Content::Text,
    ..Declaration::new("csv", |settings| Ok(Rc::new(Csv::new(settings)?)))
};

impl InputFormat for Csv {
    fn is_splittable(&self, _: &str) -> bool {
        !self.is_multiline
    }

    fn open(&self, mut file: InputFile) -> Result<Box<dyn RecordReader>> {
        let partition = partition_of(&file.range);
        let tally = file.tally.clone();
        if file.range.is_whole() {
            let mut lines = Lines::new(file)?;
            let layout = Layout::read(self, &mut lines)?;
            return Ok(Box::new(Rows::new(*self, layout, lines, partition, tally)?));
        }
        let layout = Layout::read(self, &mut Lines::new(file.reopen_start())?)?;
        if layout.has_directives {
            // Its columns may change anywhere, so the first range reads it all.
            if file.range.start > 0 {
                return Ok(Box::new(NoRecords));
            }
            file = file.reopen(0..file.size());
        }
        let later_range = (self.is_multiline && file.range.start > 0).then(|| file.reopen(file.range()));
        let mut rows = Rows::new(*self, layout, Lines::new(file)?, partition, tally)?;
        if let Some(range) = later_range {
            rows.find_first_row(range)?;
        }
        Ok(Box::new(rows))
    }
}

/// The rows of one range.
struct Rows {
    csv: Csv,
    layout: Layout,
    lines: Lines,
    reader: FieldReader,
    partition: Partition,
    tally: Rc<Tally>,
    /// If its start is a guess: how far its lines are known to have no quote.
    unquoted_bytes: Option<Rc<Cell<u64>>>,
    /// The row at hand.
    offset: u64,
    text: Vec<u8>,
    row: Row,
}

impl Rows {
    fn new(csv: Csv, layout: Layout, lines: Lines, partition: Partition, tally: Rc<Tally>) -> Result<Self> {
        let mut row = Row::default();
        row.header = layout.header.as_ref().map(|names| Header::new(names.fields.iter(), &partition)).transpose()?;
        tally.columns.set(row.header.as_ref().map(Header::columns));
        let reader = FieldReader::new(layout.dialect);
        Ok(Self {
            csv,
            layout,
            lines,
            reader,
            partition,
            tally,
            unquoted_bytes: None,
            offset: 0,
            text: Vec::new(),
            row,
        })
    }

    /// Passes over the lines of a row that started before `range`. If that takes long to find out, it may guess.
    fn find_first_row(&mut self, range: InputFile) -> Result<()> {
        let Layout { dialect, first_offset, .. } = self.layout;
        let Some(offset) = self.lines.peek(0)?.map(|line| line.offset) else { return Ok(()) };
        let boundary = Boundary { file: range, dialect, first_offset, offset };
        let is_inside_row = match boundary.glance()? {
            Some(known) => known,
            None if self.tally.may_guess.get() => {
                let unquoted_bytes = self.unquoted_bytes.insert(Rc::default()).clone();
                self.tally.is_guess_wrong.set(Some(Box::new(move || boundary.is_inside_row(unquoted_bytes.get()))));
                false
            }
            None => boundary.is_inside_row(0)?,
        };
        let mut reader = FieldReader::inside_row(dialect);
        while is_inside_row
            && let Some(line) = self.lines.next()?
            && !reader.skim(line, &mut self.row.fields)
        {}
        Ok(())
    }

    /// Reads the next row, whatever it holds. Returns whether there is one.
    fn read_row(&mut self) -> Result<bool> {
        self.text.clear();
        self.row.clear();
        let max_bytes = self.lines.max_bytes();
        while let Some(line) = self.lines.next()? {
            if line.offset < self.layout.first_offset {
                continue;
            }
            if self.text.is_empty() && self.layout.has_directives && line.text.starts_with(b"#") {
                if let Some(names) = line.text.strip_prefix(FIELDS_DIRECTIVE).filter(|_| self.csv.has_header) {
                    let names = names.split(|byte| b" \t,".contains(byte)).filter(|name| !name.is_empty());
                    self.row.header = Some(Header::new(names, &self.partition)?);
                }
                continue;
            }
            if self.text.is_empty() {
                self.offset = line.offset;
            }
            self.text.extend_from_slice(line.text);
            let has_ended = self.reader.feed(line, &mut self.row.fields);
            if let Some(bytes) = self.unquoted_bytes.as_ref().filter(|_| !self.reader.has_met_quote) {
                bytes.update(|bytes| bytes + (line.text.len() + line.end.len()) as u64);
            }
            if has_ended {
                self.tally.ends_mid_row.set(line.end.is_empty() && self.row.is_short());
                self.row.has_stray_quote = std::mem::take(&mut self.reader.has_stray_quote);
                // As one bad record, it would take any number of good rows with it.
                if self.row.has_stray_quote && self.text.len() > line.text.len() {
                    let advice = format!("Close it, or see {} and {}", CSV_ESCAPE.name, CSV_QUOTE.name);
                    let cause = format!("{}, which runs on into later lines", self.open_quote());
                    return Err(Error::corrupt(format!("{cause}. {advice}")).into());
                }
                return Ok(true);
            }
            self.text.extend_from_slice(line.end);
            if !self.csv.is_multiline {
                let advice = format!("Close it or, if fields hold line ends, set {} to true", CSV_MULTILINE.name);
                return Err(Error::invalid(format!("{}. {advice}", self.open_quote())).into());
            }
            if self.text.len() > max_bytes {
                return Err(too_long("row with an open quote", self.offset, max_bytes).into());
            }
            self.lines.extend();
        }
        if self.text.is_empty() {
            return Ok(false);
        }
        let causes = format!("The file is cut short, unless {} should be none", CSV_QUOTE.name);
        Err(Error::corrupt(format!("{}. {causes}", self.open_quote())).into())
    }

    fn open_quote(&self) -> String {
        format!("the row at offset {}, {}, has an open quote", self.offset, quote(&self.text))
    }

    /// A quote shows that a row of empty fields is meant.
    fn is_blank(&self) -> bool {
        let has_quote = || self.layout.dialect.quote.is_some_and(|quote| self.text.contains(&quote));
        // DOS ends a file with Ctrl-Z.
        let mut filled = self.row.fields.iter().flatten().filter(|byte| !byte.is_ascii_whitespace());
        filled.next().is_none_or(|first| *first == 0x1A && filled.next().is_none()) && !has_quote()
    }

    /// Files that were joined end to end repeat it.
    fn is_header(&self) -> bool {
        let text = self.text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.text);
        self.row.fields.len() > 1 && self.layout.header.as_ref().is_some_and(|header| header.text == text)
    }
}

impl RecordReader for Rows {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        let count = |dropped: &Cell<u64>| dropped.update(|rows| rows + 1);
        while self.read_row()? {
            match (self.is_blank(), self.csv.keeps_all) {
                (true, true) => self.row.pad(),
                (true, false) => {
                    count(&self.tally.blank_rows);
                    continue;
                }
                (false, false) if self.is_header() => {
                    count(&self.tally.repeated_headers);
                    continue;
                }
                (false, _) => {}
            }
            return Ok(Some(RawRecord::new(self.offset, &self.text).of_form(Form::Csv(&self.row))));
        }
        Ok(None)
    }
}
