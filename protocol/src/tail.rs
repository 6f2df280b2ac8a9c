//! The end of a log that may be of any length.

use std::collections::VecDeque;

use bytes::Bytes;

/// How much of each of an attempt's two logs is kept.
pub const MAX_LOG_BYTES: usize = 1 << 20;
const LINES_IN_DIAGNOSTIC: usize = 20;
const BYTES_IN_DIAGNOSTIC: usize = 2500;

/// The last mebibyte of what was written.
#[derive(Debug, Default)]
pub struct Tail {
    kept: VecDeque<u8>,
    dropped: usize,
}

impl Tail {
    /// Adds bytes.
    pub fn push(&mut self, bytes: &[u8]) {
        self.kept.extend(bytes);
        let excess = self.kept.len().saturating_sub(MAX_LOG_BYTES);
        self.kept.drain(..excess);
        self.dropped += excess;
    }

    /// How many bytes were ever added.
    pub fn written(&self) -> usize {
        self.dropped + self.kept.len()
    }

    /// What is kept, after a line that says how much is not.
    pub fn content(&self) -> Bytes {
        let mut log = match self.dropped {
            0 => Vec::new(),
            dropped => format!("{DROPPED}{dropped} bytes were dropped]\n").into_bytes(),
        };
        log.extend(&self.kept);
        log.into()
    }

    /// Ends a sentence about a failure with the last lines, if there are any.
    pub fn explain(&self, failure: &str) -> String {
        let end: Vec<_> = self.kept.range(self.kept.len().saturating_sub(BYTES_IN_DIAGNOSTIC)..).copied().collect();
        let text = String::from_utf8_lossy(&end);
        match &text.lines().collect::<Vec<_>>()[..] {
            [] => failure.to_owned(),
            lines => {
                let last = lines[lines.len().saturating_sub(LINES_IN_DIAGNOSTIC)..].join("\n");
                format!("{failure}. Its standard error ended:\n{last}")
            }
        }
    }
}

const DROPPED: &str = "[the first ";

/// Takes apart a stored log: the offset of its first byte in all that was written, and those bytes.
pub fn split_log(log: &[u8]) -> (usize, &[u8]) {
    let parse = || {
        let rest = log.strip_prefix(DROPPED.as_bytes())?;
        let (line, kept) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
        Some((str::from_utf8(line).ok()?.strip_suffix(" bytes were dropped]\n")?.parse().ok()?, kept))
    };
    parse().unwrap_or((0, log))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_end_and_its_place() {
        let mut tail = Tail::default();
        tail.push(&vec![b'\n'; MAX_LOG_BYTES]);
        tail.push(b"end");
        let content = tail.content();
        let (start, kept) = split_log(&content);
        assert_eq!((start, kept.len(), tail.written()), (3, MAX_LOG_BYTES, MAX_LOG_BYTES + 3));
        assert!(tail.explain("it failed").ends_with("\n\nend"));
    }
}
