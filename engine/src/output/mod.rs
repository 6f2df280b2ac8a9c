//! A job's output: formats, and the part that an attempt writes.

mod format;
mod parts;

pub use format::{OutputFile, OutputFormat, RecordWriter, TextOutputFormat};
pub(crate) use parts::Parts;

use crate::{
    Result,
    api::{Context, Text},
};

/// Receives a reduce's records.
pub struct Output {
    pub(crate) context: Context,
    pub(crate) parts: Parts,
}

impl Output {
    /// Writes a record. Give `&()` for a key or a value to leave it out, with its tab.
    #[inline]
    pub fn write(&mut self, key: &(impl Text + ?Sized), value: &(impl Text + ?Sized)) -> Result<()> {
        self.context.monitor.tick();
        self.parts.write(key, value).map_err(|error| self.context.fail(error))
    }

    /// The attempt's counters, status and settings.
    pub fn context(&mut self) -> &mut Context {
        &mut self.context
    }
}
