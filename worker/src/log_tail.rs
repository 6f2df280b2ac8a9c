//! The end of what a child writes to one of its pipes.

use std::{io, os::fd::AsFd};

use mayflow_protocol::tail::{MAX_LOG_BYTES, Tail};
use tokio::io::{AsyncRead, AsyncReadExt};

const CHUNK_BYTES: usize = 64 << 10;

pub(crate) struct LogTail<Pipe> {
    pipe: Pipe,
    open: bool,
    chunk: Vec<u8>,
    pub(crate) tail: Tail,
}

impl<Pipe: AsyncRead + AsFd + Unpin> LogTail<Pipe> {
    pub(crate) fn new(pipe: Pipe) -> Self {
        Self { pipe, open: true, chunk: vec![0; CHUNK_BYTES], tail: Tail::default() }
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
        for _ in 0..MAX_LOG_BYTES / CHUNK_BYTES {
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
        self.tail.push(&self.chunk[..length]);
    }
}
