//! A job's output: the files that an attempt writes.

mod limits;
mod parts;
mod quarantine;
#[cfg_attr(not(feature = "parquet"), path = "no_table.rs")]
mod table;

use mayflow_formats::{output::Target, types::Text};
pub(crate) use parts::{Naming, Parts};
pub(crate) use quarantine::Quarantine;

use crate::{Result, attempt::Context};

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
        self.parts.write(None, key, value).map_err(|error| self.context.fail(error))
    }

    /// Writes a record to a named output or a folder.
    pub fn write_to(
        &mut self,
        target: &Target,
        key: &(impl Text + ?Sized),
        value: &(impl Text + ?Sized),
    ) -> Result<()> {
        self.context.monitor.tick();
        self.parts.write(Some(target), key, value).map_err(|error| self.context.fail(error))
    }

    /// The attempt's counters, status, settings and side files.
    pub fn context(&mut self) -> &mut Context {
        &mut self.context
    }
}
