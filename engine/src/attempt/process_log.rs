//! What a process that an attempt started writes to the attempt's log.

use std::sync::Arc;

use mayflow_protocol::{Result, tail::Tail};

use super::{Context, Monitor, Secrets};

/// A longer line is logged in pieces.
const MAX_LINE_BYTES: usize = 64 << 10;

pub(crate) struct ProcessLog {
    monitor: Arc<Monitor>,
    secrets: Arc<Secrets>,
    /// The start of a line that has not ended yet.
    partial: Vec<u8>,
    /// For a message about the process's failure.
    pub(crate) tail: Tail,
}

impl ProcessLog {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            monitor: context.monitor.clone(),
            secrets: context.environment.secrets.clone(),
            partial: Vec::new(),
            tail: Tail::default(),
        }
    }

    /// The lines that `bytes` end, with the job's secrets hidden. No bytes end the last line.
    pub(crate) fn whole_lines(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.partial);
        text.extend_from_slice(bytes);
        let ended = memchr::memrchr(b'\n', &text).map_or(0, |at| at + 1);
        if !bytes.is_empty() && text.len() - ended < MAX_LINE_BYTES {
            self.partial = text.split_off(ended);
        }
        self.secrets.hide(text)
    }

    pub(crate) fn write(&mut self, lines: &[u8]) -> Result<()> {
        self.tail.push(lines);
        self.monitor.write_log(lines)
    }
}
