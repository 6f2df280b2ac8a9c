//! Hadoop's text formats: lines, lines with keys, and a number of lines for each map.

use mayflow_protocol::settings::{self, Settings};

use super::line_reader::LineReader;
use crate::{
    Result,
    input::{InputFile, InputFormat, RawRecord, RecordReader},
};

pub(super) struct TextFormat {
    delimiter: Vec<u8>,
    key_separator: Option<u8>,
    is_cut_at_lines: bool,
}

impl TextFormat {
    pub(super) fn new(name: &str, settings: &Settings) -> Self {
        let separator = settings.bytes(&settings::KEY_VALUE_SEPARATOR).first().copied().unwrap_or(b'\t');
        Self {
            delimiter: settings.bytes(&settings::RECORD_DELIMITER),
            key_separator: (name == "keyvalue").then_some(separator),
            is_cut_at_lines: name == "nline",
        }
    }
}

impl InputFormat for TextFormat {
    fn is_splittable(&self, _: &str) -> bool {
        // In the middle of "aaa", there is no telling where the delimiter "aa" starts.
        let overlaps_itself =
            (1..self.delimiter.len()).any(|length| self.delimiter.ends_with(&self.delimiter[..length]));
        !self.is_cut_at_lines && !overlaps_itself
    }

    fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>> {
        let lines = if self.is_cut_at_lines {
            LineReader::of_whole_lines(file)
        } else {
            LineReader::of_file(file, &self.delimiter)?
        };
        Ok(match self.key_separator {
            Some(separator) => Box::new(KeyValues { lines, separator }),
            None => Box::new(lines),
        })
    }
}

impl RecordReader for LineReader<InputFile> {
    #[inline]
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        Ok(self.next_line()?.map(|(offset, line)| RawRecord::new(offset, line)))
    }
}

struct KeyValues {
    lines: LineReader<InputFile>,
    separator: u8,
}

impl RecordReader for KeyValues {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        Ok(self.lines.next_line()?.map(|(offset, line)| match memchr::memchr(self.separator, line) {
            Some(at) => RawRecord::new(offset, &line[at + 1..]).with_key(&line[..at]),
            None => RawRecord::new(offset, b"").with_key(line),
        }))
    }
}
