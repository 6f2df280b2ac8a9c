//! The end of what a child writes to one of its pipes.

use std::{collections::VecDeque, io, os::fd::AsFd};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};

/// How much of each of an attempt's two logs is kept.
const MAX_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;
const LINES_IN_DIAGNOSTIC: usize = 20;

pub(crate) struct LogTail<Pipe> {
    pipe: Pipe,
    open: bool,
    chunk: Vec<u8>,
    kept: VecDeque<u8>,
    dropped: usize,
}

impl<Pipe: AsyncRead + AsFd + Unpin> LogTail<Pipe> {
    pub(crate) fn new(pipe: Pipe) -> Self {
        Self { pipe, open: true, chunk: vec![0; CHUNK_BYTES], kept: VecDeque::new(), dropped: 0 }
    }

    /// Waits for some output. Never resolves once the pipe is closed, and is safe to cancel.
    pub(crate) async fn read(&mut self) {
        if !self.open {
            return std::future::pending().await;
        }
        let result = self.pipe.read(&mut self.chunk).await;
        self.keep(result);
    }

    /// Takes in what is in the pipe now. A child flushes before it reports, so that is all of the attempt's output.
    pub(crate) fn catch_up(&mut self) {
        // Bounded, because a process that the task left behind may write for ever.
        for _ in 0..MAX_BYTES / CHUNK_BYTES {
            match rustix::io::read(&self.pipe, &mut self.chunk[..]) {
                Err(rustix::io::Errno::AGAIN) => return,
                result => self.keep(result.map_err(Into::into)),
            }
            if !self.open {
                return;
            }
        }
    }

    fn keep(&mut self, read: io::Result<usize>) {
        let length = read.inspect_err(|error| tracing::warn!(%error, "lost a task's log")).unwrap_or(0);
        self.open = length > 0;
        self.kept.extend(&self.chunk[..length]);
        let excess = self.kept.len().saturating_sub(MAX_BYTES);
        self.kept.drain(..excess);
        self.dropped += excess;
    }

    pub(crate) fn last_lines(&mut self) -> String {
        let text = String::from_utf8_lossy(self.kept.make_contiguous());
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(LINES_IN_DIAGNOSTIC)..].join("\n")
    }

    /// Hands over the log so far, and starts the next attempt's.
    pub(crate) fn take(&mut self) -> Bytes {
        let mut log = match std::mem::take(&mut self.dropped) {
            0 => Vec::new(),
            dropped => format!("[the first {dropped} bytes were dropped]\n").into_bytes(),
        };
        log.extend(std::mem::take(&mut self.kept));
        log.into()
    }
}
