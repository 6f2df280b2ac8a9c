//! Following an attempt's log as it grows.

use mayflow_io::{fs::if_found, store::Store};
use mayflow_protocol::{AttemptId, Result, tail::split_log};

/// The end of one of an attempt's standard streams.
pub(crate) struct LogText {
    /// Where `content` starts, in all that the attempt wrote.
    pub(crate) offset: usize,
    pub(crate) content: Vec<u8>,
}

impl LogText {
    /// What is kept from `offset` on; nothing if there is no such log.
    pub(crate) async fn read(store: &Store, attempt: AttemptId, stream: &str, offset: usize) -> Result<Self> {
        let stored = if_found(store.fs.get(&store.layout.attempt_log(attempt, stream)).await)?.unwrap_or_default();
        let (first, kept) = split_log(&stored);
        Ok(Self {
            offset: first.max(offset),
            content: kept.get(offset.saturating_sub(first)..).unwrap_or_default().to_vec(),
        })
    }

    pub(crate) fn end(&self) -> usize {
        self.offset + self.content.len()
    }
}
