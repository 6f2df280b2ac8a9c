//! What the first lines of a CSV file show, as programs and spreadsheets save it.

use mayflow_protocol::{
    Error, Remedy, quote,
    settings::{CSV_SEPARATOR, CSV_SKIP_LINES, Settings},
};

use super::{
    fields::{CsvFields, Dialect, FieldReader, Lines},
    settings::Csv,
};
use crate::{Result, input::InputFile};

/// Those that a header can show.
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const HIVES_SEPARATOR: u8 = 1;
/// Those that are also common inside one field, so that a header cannot show them.
const UNUSUAL_SEPARATORS: [u8; 7] = *b" :~^#\x1e\x1f";
/// How many rows must agree with a header that has several of those.
const ROWS_COMPARED: usize = 5;
/// How the logs of CloudFront and IIS name their columns.
pub(super) const FIELDS_DIRECTIVE: &[u8] = b"#Fields:";

/// What the first lines of a file show: its separator, its header, and where its rows start.
pub(super) struct Layout {
    pub(super) dialect: Dialect,
    pub(super) header: Option<Preview>,
    /// Whether lines that start with `#` are no rows.
    pub(super) has_directives: bool,
    /// Lines before this are not rows.
    pub(super) first_offset: u64,
}

/// A row that has been looked at, and not yet read.
pub(super) struct Preview {
    pub(super) fields: CsvFields,
    pub(super) text: Vec<u8>,
    has_stray_quote: bool,
    /// How many lines lie between the reader and its end.
    lines: usize,
}

impl Layout {
    /// Reads `lines` up to the first row.
    pub(super) fn read(csv: &Csv, lines: &mut Lines) -> Result<Self> {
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
