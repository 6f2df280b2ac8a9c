//! A process that an attempt starts: a Streaming command, or Python.

mod pipes;
mod process;

pub(crate) use pipes::Pipes;
pub(crate) use process::{Exit, Process};
use tempfile::TempDir;

/// One that serves attempt after attempt. It ends when this is dropped.
pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) pipes: Pipes,
    pub(crate) _folder: TempDir,
}
