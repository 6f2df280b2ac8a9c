//! CSV, as programs and spreadsheets save it: its settings, a range's rows, and what a file's first lines show.

pub(crate) mod fields;
pub(crate) mod row;

use std::{cell::Cell, rc::Rc};

use fields::{Boundary, CsvFields, Dialect, FieldReader, Lines, separator};
use mayflow_protocol::{
    Error, Remedy, quote,
    settings::{
        CSV_ESCAPE, CSV_HEADER, CSV_KEEP_ALL, CSV_MULTILINE, CSV_QUOTE, CSV_SEPARATOR, CSV_SKIP_LINES, Setting,
        Settings,
    },
    table::Partition,
};
use mayflow_tables::partition_of;
use row::{Header, Row};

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

/// What the settings say.
#[derive(Clone, Copy)]
struct Csv {
    dialect: Dialect,
    is_separator_given: bool,
    is_quote_given: bool,
    has_header: bool,
    /// None unless it is given.
    skip_lines: Option<u64>,
    is_multiline: bool,
    keeps_all: bool,
}

impl Csv {
    fn new(settings: &Settings) -> mayflow_protocol::Result<Self> {
        let separator = separator(settings, &CSV_SEPARATOR)?;
        let quote = optional_byte(settings, &CSV_QUOTE, separator)?;
        // A quote that escapes a quote is what CSV has anyway.
        let escape = optional_byte(settings, &CSV_ESCAPE, separator)?.filter(|escape| Some(*escape) != quote);
        Ok(Self {
            dialect: Dialect { separator, quote, escape, is_spaced: false },
            is_separator_given: settings.has(&CSV_SEPARATOR),
            is_quote_given: settings.has(&CSV_QUOTE),
            has_header: settings.get(&CSV_HEADER),
            skip_lines: settings.has(&CSV_SKIP_LINES).then(|| settings.get(&CSV_SKIP_LINES)),
            is_multiline: settings.get(&CSV_MULTILINE) && quote.or(escape).is_some(),
            keeps_all: settings.get(&CSV_KEEP_ALL),
        })
    }
}

fn optional_byte(
    settings: &Settings,
    setting: &Setting<String>,
    separator: u8,
) -> mayflow_protocol::Result<Option<u8>> {
    match settings.get(setting).as_bytes() {
        b"" | b"none" => Ok(None),
        // As a string literal has it.
        b"\\\\" => Ok(Some(b'\\')),
        &[byte] if byte.is_ascii_punctuation() && byte != separator => Ok(Some(byte)),
        _ => Err(Error::invalid(format!(
            "{} must be `none`, or a punctuation mark that is not the separator",
            setting.name
        ))),
    }
}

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

/// Those that a header can show.
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const HIVES_SEPARATOR: u8 = 1;
/// Those that are also common inside one field, so that a header cannot show them.
const UNUSUAL_SEPARATORS: [u8; 7] = *b" :~^#\x1e\x1f";
/// How many rows must agree with a header that has several of those.
const ROWS_COMPARED: usize = 5;
/// How the logs of CloudFront and IIS name their columns.
const FIELDS_DIRECTIVE: &[u8] = b"#Fields:";

/// What the first lines of a file show: its separator, its header, and where its rows start.
struct Layout {
    dialect: Dialect,
    header: Option<Preview>,
    /// Whether lines that start with `#` are no rows.
    has_directives: bool,
    /// Lines before this are not rows.
    first_offset: u64,
}

/// A row that has been looked at, and not yet read.
struct Preview {
    fields: CsvFields,
    text: Vec<u8>,
    has_stray_quote: bool,
    /// How many lines lie between the reader and its end.
    lines: usize,
}

impl Layout {
    /// Reads `lines` up to the first row.
    fn read(csv: &Csv, lines: &mut Lines) -> Result<Self> {
        for _ in 0..csv.skip_lines.unwrap_or(0) {
            lines.next()?;
        }
        let is_filler =
            |byte: &u8| byte.is_ascii_whitespace() || SEPARATORS.contains(byte) || *byte == csv.dialect.separator;
        while csv.has_header && lines.peek(0)?.is_some_and(|line| line.text.iter().all(is_filler)) {
            lines.next()?;
        }
        let mut layout = match directive_dialect(csv, lines)? {
            Some(dialect) => Self { dialect, header: None, has_directives: true, first_offset: 0 },
            None => Self::read_header(csv, lines)?,
        };
        layout.first_offset = lines.peek(0)?.map_or(u64::MAX, |line| line.offset);
        Ok(layout)
    }

    fn read_header(csv: &Csv, lines: &mut Lines) -> Result<Self> {
        let named = named_separator(lines)?;
        let separator = match named {
            Some(separator) => separator,
            None if csv.is_separator_given => csv.dialect.separator,
            None => choose_separator(csv, lines)?,
        };
        let dialect = dialect_with(separator, csv, lines)?;
        let mut header = None;
        if csv.has_header && lines.peek(0)?.is_some() {
            let names = preview(lines, 0, dialect)?
                .ok_or_else(|| Error::invalid("its header has an open quote, or is blank. Mend it"))?;
            check_not_title(&names, lines, dialect, csv.is_separator_given || named.is_some())?;
            if csv.skip_lines.is_none() {
                check_not_grouping(&names, lines, dialect)?;
            }
            for _ in 0..names.lines {
                lines.next()?;
            }
            header = Some(names);
        }
        Ok(Self { dialect, header, has_directives: false, first_offset: 0 })
    }
}

/// The names in a file's first row, before a reader judges or respells them.
pub(in crate::input) fn given_names(file: InputFile, separator: u8) -> Result<Vec<String>> {
    let mut lines = Lines::new(file)?;
    named_separator(&mut lines)?;
    let dialect = dialect_with(separator, &Csv::new(&Settings::default())?, &mut lines)?;
    let Some(header) = preview(&mut lines, 0, dialect)? else { return Ok(Vec::new()) };
    let names = header.fields.iter().map(|name| str::from_utf8(name).map(str::to_owned));
    names.collect::<Result<_, _>>().map_err(|_| Error::invalid("its header is not UTF-8. Save it as that").into())
}

/// The first row that is not blank, after `skipped` lines.
fn preview(lines: &mut Lines, mut skipped: usize, dialect: Dialect) -> Result<Option<Preview>> {
    let mut reader = FieldReader::new(dialect);
    let mut fields = CsvFields::default();
    let mut text = Vec::new();
    while let Some(line) = lines.peek(skipped)? {
        skipped += 1;
        text.extend_from_slice(line.text);
        if !reader.feed(line, &mut fields) {
            text.extend_from_slice(line.end);
        } else if filled(&fields) > 0 {
            return Ok(Some(Preview { fields, text, has_stray_quote: reader.has_stray_quote, lines: skipped }));
        } else {
            fields.clear();
            text.clear();
        }
    }
    Ok(None)
}

fn filled(row: &CsvFields) -> usize {
    row.iter().filter(|field| !field.trim_ascii().is_empty()).count()
}

/// Reads the line by which Excel names the separator, if that is next.
fn named_separator(lines: &mut Lines) -> Result<Option<u8>> {
    let Some(&[b's', b'e', b'p', b'=', separator]) = lines.peek(0)?.map(|line| line.text) else { return Ok(None) };
    lines.next()?;
    Ok(Some(separator))
}

/// A file has spaces after its separators if its first row has one after each.
fn dialect_with(separator: u8, csv: &Csv, lines: &mut Lines) -> Result<Dialect> {
    let plain = Dialect { separator, ..csv.dialect };
    let Some(first) = preview(lines, 0, plain)? else { return Ok(plain) };
    let pieces = || first.text.split(|byte| *byte == separator).skip(1).filter(|piece| !piece.is_empty());
    let is_spaced = first.fields.len() > 1 && pieces().next().is_some() && pieces().all(|piece| piece[0] == b' ');
    Ok(Dialect { is_spaced, ..plain })
}

/// A separator that cuts a file's first row.
struct Candidate {
    separator: u8,
    width: usize,
    /// Whether the next rows are as wide.
    fits_rows: bool,
    has_rows: bool,
}

/// The usual separators, and Hive's, that cut the first row after `skipped` lines.
fn candidates(lines: &mut Lines, skipped: usize, plain: Dialect) -> Result<Vec<Candidate>> {
    let mut candidates = Vec::new();
    for separator in SEPARATORS.into_iter().chain([HIVES_SEPARATOR]) {
        let dialect = Dialect { separator, is_spaced: true, ..plain };
        let Some(first) = preview(lines, skipped, dialect)?.filter(|row| row.fields.len() > 1 && !row.has_stray_quote)
        else {
            continue;
        };
        let mut candidate = Candidate { separator, width: first.fields.len(), fits_rows: true, has_rows: false };
        let mut passed = first.lines;
        for _ in 0..ROWS_COMPARED {
            let Some(row) = preview(lines, passed, dialect)? else { break };
            candidate.fits_rows &= row.fields.len() == candidate.width && !row.has_stray_quote;
            candidate.has_rows = true;
            passed = row.lines;
        }
        candidates.push(candidate);
    }
    Ok(candidates)
}

fn choose_separator(csv: &Csv, lines: &mut Lines) -> Result<u8> {
    let mut all = candidates(lines, 0, csv.dialect)?;
    let any_fits = csv.has_header && all.iter().any(|candidate| candidate.fits_rows);
    all.retain(|candidate| candidate.fits_rows || !any_fits);
    // Where the rows say nothing, another separator must be at least as common as the comma to be a rival.
    let comma = all.iter().find(|candidate| candidate.separator == b',' && !(any_fits && candidate.has_rows));
    let commas = comma.map_or(1, |comma| comma.width);
    let rival =
        all.iter().filter(|other| other.separator != b',' && other.width >= commas).max_by_key(|other| other.width);
    match (rival, &all[..]) {
        (None, []) if csv.has_header => check_one_column(csv, lines).map(|()| b','),
        (None, _) => Ok(b','),
        // A row of data may hold any of them by chance, so only a header decides.
        (_, [only]) if csv.has_header && only.separator != HIVES_SEPARATOR => Ok(only.separator),
        (Some(rival), _) => {
            let name = match rival.separator {
                HIVES_SEPARATOR => "ctrl-a".to_owned(),
                b'\t' => "tab".to_owned(),
                other => format!("'{}'", char::from(other)),
            };
            Err(unsure_of(&name).with_remedy(Remedy::ChooseSeparator).into())
        }
    }
}

fn unsure_of(separator: &str) -> Error {
    Error::invalid(format!("it cannot be told whether {separator} separates its fields"))
}

/// Refuses a header of one name that an unusual separator cuts into as many fields as each of the next rows.
fn check_one_column(csv: &Csv, lines: &mut Lines) -> Result<()> {
    for separator in UNUSUAL_SEPARATORS {
        let dialect = Dialect { separator, ..csv.dialect };
        // Columns may be lined up with runs of spaces.
        let width = |row: &Preview| if separator == b' ' { filled(&row.fields) } else { row.fields.len() };
        let Some(header) = preview(lines, 0, dialect)?.filter(|header| filled(&header.fields) > 1) else { continue };
        let mut widths = Vec::new();
        let mut passed = header.lines;
        while widths.len() < ROWS_COMPARED
            && let Some(row) = preview(lines, passed, dialect)?
        {
            widths.push(width(&row));
            passed = row.lines;
        }
        if !widths.is_empty() && widths.iter().all(|found| *found == width(&header)) {
            let name = format!("'{}'", separator.escape_ascii());
            return Err(unsure_of(&name).with_remedy(Remedy::ConfirmSeparator(separator)).into());
        }
    }
    Ok(())
}

/// Refuses a first row that has one name, above a row of several fields.
fn check_not_title(header: &Preview, lines: &mut Lines, dialect: Dialect, is_separator_known: bool) -> Result<()> {
    // pandas leaves its index unnamed.
    let is_index_and_column = header.fields.len() == 2 && header.fields.span(0).is_empty();
    if filled(&header.fields) > 1 || is_index_and_column {
        return Ok(());
    }
    let has_columns = preview(lines, header.lines, dialect)?.is_some_and(|row| filled(&row.fields) > 1)
        || (!is_separator_known
            && candidates(lines, header.lines, dialect)?.iter().any(|it| it.separator != dialect.separator));
    if !has_columns {
        return Ok(());
    }
    let advice = format!(
        "Set {} to the number of lines above the header or, if it has one column, {} to ','",
        CSV_SKIP_LINES.name, CSV_SEPARATOR.name
    );
    Err(Error::invalid(format!(
        "its first row, {}, seems to be a title. {advice}",
        quote(&Vec::from_iter(header.fields.iter()).concat())
    ))
    .into())
}

/// Refuses a first row with gaps between its names, above a row of nothing but names. Merged cells are saved so.
fn check_not_grouping(header: &Preview, lines: &mut Lines, dialect: Dialect) -> Result<()> {
    let is_named: Vec<_> = header.fields.iter().map(|name| !name.trim_ascii().is_empty()).collect();
    let has_gap = is_named.iter().skip_while(|named| !**named).skip_while(|named| **named).any(|named| *named);
    let is_name = |field: &[u8]| field.trim_ascii().first().is_some_and(|first| !b"+-.0123456789".contains(first));
    if !has_gap || !preview(lines, header.lines, dialect)?.is_some_and(|row| row.fields.iter().all(is_name)) {
        return Ok(());
    }
    let advice = format!("Set {} to 1 if the second has its columns' names, or else to 0", CSV_SKIP_LINES.name);
    Err(Error::invalid(format!("it seems to have a header of two rows. {advice}")).into())
}

/// The dialect of a log that starts with directives, one of which names its fields.
fn directive_dialect(csv: &Csv, lines: &mut Lines) -> Result<Option<Dialect>> {
    let mut names = None;
    let mut passed = 0;
    while let Some(line) = lines.peek(passed)?.filter(|line| line.text.starts_with(b"#") || line.text.is_empty()) {
        names = line.text.strip_prefix(FIELDS_DIRECTIVE).map(<[u8]>::to_vec).or(names);
        passed += 1;
    }
    let Some(names) = names else { return Ok(None) };
    let separator = match lines.peek(passed)? {
        _ if csv.is_separator_given => csv.dialect.separator,
        Some(row) if row.text.contains(&b'\t') => b'\t',
        _ if names.contains(&b',') => b',',
        _ => b' ',
    };
    // CloudFront and IIS escape their separator, and leave quotes as they come.
    let quote = csv.dialect.quote.filter(|_| csv.is_quote_given || separator == b',');
    Ok(Some(Dialect { separator, quote, ..csv.dialect }))
}
