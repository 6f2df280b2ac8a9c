//! Sorted runs on the worker's disk.

use std::{fs::File, io::Write, ops::Range, os::unix::fs::FileExt, path::PathBuf, rc::Rc};

use mayflow_protocol::{Error, Result};

use super::segment::{SegmentReader, SegmentSource};

/// Any number of segments in one file. It has no name, so it goes with its last reader, even if the process is killed.
pub(super) struct SpillFile {
    file: Rc<File>,
    folder: PathBuf,
    pub(super) length: u64,
}

impl SpillFile {
    pub(super) fn create(folder: PathBuf) -> Result<Self> {
        let file = tempfile::tempfile_in(&folder)
            .map_err(|error| Error::io(format_args!("spill to {}", folder.display()), &error))?;
        Ok(Self { file: Rc::new(file), folder, length: 0 })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.length += bytes.len() as u64;
        (&*self.file)
            .write_all(bytes)
            .map_err(|error| Error::io(format_args!("spill to {}", self.folder.display()), &error))
    }

    pub(super) fn read(&self, segment: Range<u64>) -> SegmentReader {
        SegmentReader::new(Spilled { file: self.file.clone(), offset: segment.start }, segment.end - segment.start)
    }
}

struct Spilled {
    file: Rc<File>,
    offset: u64,
}

impl SegmentSource for Spilled {
    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(buffer, self.offset).map_err(|error| Error::io("read a spill", &error))?;
        self.offset += buffer.len() as u64;
        Ok(())
    }
}
