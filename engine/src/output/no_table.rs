//! What stands for a table's files in a program that was built without Parquet. Such a job is refused before it runs.

use mayflow_io::blocking::Written;

use crate::Result;

pub(super) enum TableParts {}

impl TableParts {
    pub(super) fn write(&mut self, _: Option<&[u8]>, _: Option<&[u8]>) -> Result<()> {
        match *self {}
    }

    pub(super) fn finish(self) -> Result<Vec<Written>> {
        match self {}
    }
}
