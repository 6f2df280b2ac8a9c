//! Lines, by Hadoop's rules.
//!
//! LF, CRLF and a lone CR each end a line. A range owns the lines that start after its first byte and up
//! to one past its last; the first range also owns the first line.

use std::io::Read;

use mayflow_protocol::{Error, settings};

use super::{InputFile, InputFormat, RecordReader};
use crate::Result;

/// Small enough to stay in the CPU's cache between being read and being scanned.
const BUFFER_BYTES: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Each line is a record. A UTF-8 byte order mark at the start of a file is dropped.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TextInputFormat;

impl InputFormat for TextInputFormat {
    fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>> {
        let (range, left) = (file.range(), file.size() - file.range().start);
        let (max_bytes, buffer_bytes) = (file.max_record_bytes(), (left + 1).min(BUFFER_BYTES as u64) as usize);
        Ok(Box::new(LineReader::new(file, range, max_bytes, buffer_bytes)?))
    }
}

struct LineReader<R> {
    source: R,
    buffer: Vec<u8>,
    /// The unread part of `buffer`.
    at: usize,
    filled: usize,
    /// The offset in the file of `buffer[0]`.
    base: u64,
    exhausted: bool,
    /// The last offset at which a line of this range can start.
    end: u64,
    max_bytes: usize,
}

impl<R: Read> LineReader<R> {
    fn new(source: R, range: std::ops::Range<u64>, max_bytes: usize, buffer_bytes: usize) -> Result<Self> {
        let buffer = vec![0; buffer_bytes];
        let mut reader =
            Self { source, buffer, at: 0, filled: 0, base: range.start, exhausted: false, end: range.end, max_bytes };
        if range.start > 0 {
            reader.skip_partial_line()?;
        }
        Ok(reader)
    }

    /// Discards as it goes, and stops at the range's end: the line may be far longer than the range.
    fn skip_partial_line(&mut self) -> Result<()> {
        while self.base + self.at as u64 <= self.end {
            match self.find_end(self.at) {
                Ok((_, next)) => {
                    self.at = next;
                    break;
                }
                Err(_) if self.exhausted => {
                    self.at = self.filled;
                    break;
                }
                Err(scanned) => self.at = scanned,
            }
            self.fill()?;
        }
        Ok(())
    }

    /// Where the line that reaches `from` ends and the next starts, or else how far there is no line end.
    #[inline]
    fn find_end(&self, from: usize) -> Result<(usize, usize), usize> {
        let data = &self.buffer[..self.filled];
        let end = from + memchr::memchr2(b'\n', b'\r', &data[from..]).ok_or(data.len())?;
        match data[end..] {
            [b'\r', b'\n', ..] => Ok((end, end + 2)),
            // The next byte may be its LF.
            [b'\r'] if !self.exhausted => Err(end),
            _ => Ok((end, end + 1)),
        }
    }

    /// Reads until the line at `at` is whole. Returns its end and the next line's start.
    #[cold]
    fn finish_line(&mut self, mut scanned: usize) -> Result<(usize, usize)> {
        while !self.exhausted && scanned - self.at <= self.max_bytes {
            scanned -= self.at;
            self.fill()?;
            match self.find_end(scanned) {
                Ok(found) => return Ok(found),
                Err(further) => scanned = further,
            }
        }
        Ok((scanned, scanned))
    }

    /// Moves the unread bytes to the front, and reads more after them.
    fn fill(&mut self) -> Result<()> {
        if self.at > 0 {
            self.buffer.copy_within(self.at..self.filled, 0);
            (self.base, self.filled, self.at) = (self.base + self.at as u64, self.filled - self.at, 0);
        }
        if self.filled == self.buffer.len() {
            self.buffer.resize((self.filled * 2).min(self.max_bytes + 2).max(self.filled + 1), 0);
        }
        let length = self.source.read(&mut self.buffer[self.filled..])?;
        self.filled += length;
        self.exhausted = length == 0;
        Ok(())
    }
}

impl<R: Read> RecordReader for LineReader<R> {
    #[inline]
    fn next_record(&mut self) -> Result<Option<(u64, &[u8])>> {
        let offset = self.base + self.at as u64;
        if offset > self.end {
            return Ok(None);
        }
        let (end, next) = self.find_end(self.at).or_else(|scanned| self.finish_line(scanned))?;
        if end - self.at > self.max_bytes {
            return Err(too_long(offset, self.max_bytes).into());
        }
        let mut start = std::mem::replace(&mut self.at, next);
        if offset == 0 && self.buffer[start..end].starts_with(BYTE_ORDER_MARK) {
            start += BYTE_ORDER_MARK.len();
        }
        Ok((start < next).then(|| (offset, &self.buffer[start..end])))
    }
}

fn too_long(offset: u64, max_bytes: usize) -> Error {
    Error::invalid(format!(
        "the line at offset {offset} is longer than {max_bytes} bytes. Check that the file is text, or raise {}",
        settings::RECORD_MAX.name
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(data: &[u8], split_bytes: usize, buffer_bytes: usize, max_bytes: usize) -> Result<Vec<(u64, Vec<u8>)>> {
        let mut lines = Vec::new();
        for start in (0..data.len()).step_by(split_bytes) {
            let range = start as u64..data.len().min(start + split_bytes) as u64;
            let mut reader = LineReader::new(&data[start..], range, max_bytes, buffer_bytes)?;
            while let Some((offset, line)) = reader.next_record()? {
                lines.push((offset, line.to_vec()));
            }
        }
        Ok(lines)
    }

    #[test]
    fn every_kind_of_line_end_counts_once() {
        let data = b"\xEF\xBB\xBFa\r\nb\rc\n\n\r\r\n\xEF\xBB\xBFd";
        let expected: [(u64, &[u8]); 7] =
            [(0, b"a"), (6, b"b"), (8, b"c"), (10, b""), (11, b""), (12, b""), (14, b"\xEF\xBB\xBFd")];
        for split_bytes in 1..=data.len() {
            for buffer_bytes in 1..=data.len() {
                assert_eq!(
                    read(data, split_bytes, buffer_bytes, 100).unwrap(),
                    expected.map(|(at, line)| (at, line.to_vec()))
                );
            }
        }
    }

    #[test]
    fn random_text_gives_the_same_lines_at_any_split_size() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let data: Vec<u8> = (0..random.usize(..40)).map(|_| b"ab\r\nxxx"[random.usize(..7)]).collect();
            let text = String::from_utf8(data.clone()).unwrap().replace("\r\n", "\n").replace('\r', "\n");
            let lines = read(&data, random.usize(1..20), random.usize(1..20), 100).unwrap();
            assert!(lines.iter().map(|(_, line)| line).eq(text.lines().map(str::as_bytes)), "{data:?}");
        }
    }

    #[test]
    fn a_lone_byte_order_mark_is_no_line() {
        assert_eq!(read(BYTE_ORDER_MARK, 1, 8, 100).unwrap(), []);
    }

    #[test]
    fn the_limit_is_exact_and_names_the_offset() {
        for buffer_bytes in 1..20 {
            assert_eq!(read(b"a\n12345\r\nb", 3, buffer_bytes, 5).unwrap().len(), 3);
            let error = read(b"a\n123456\r\nb", 3, buffer_bytes, 5).unwrap_err();
            assert!(error.to_string().contains("offset 2 is longer than 5 bytes"), "{error}");
        }
    }
}
