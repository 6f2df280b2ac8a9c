//! Where the files of an attempt go.

use std::cell::Cell;

use mayflow_io::{
    blocking::{Io, StoredFile, Upload},
    fs::{PART_BYTES, UploadOptions},
    store::Store,
};
use mayflow_protocol::{
    AttemptId, Location, Result,
    output::{check_file_name, with_tag},
};

pub(crate) enum Destination {
    Job(Box<StoredJob>),
    /// A local folder, in which files appear at once. It serves a replay.
    Folder(Io, Location),
    Memory,
}

/// The places of one attempt of a submitted job.
pub(crate) struct StoredJob {
    pub(crate) io: Io,
    pub(crate) store: Store,
    pub(crate) attempt: AttemptId,
    pub(crate) output: Location,
    /// See [`JobSpec::tag`](mayflow_protocol::spec::JobSpec::tag).
    pub(crate) tag: Option<String>,
    pub(crate) staging: Location,
    pub(crate) shuffle_object: Location,
    /// Whether it is the only task of its phase.
    pub(crate) is_alone: bool,
    pub(crate) part_bytes: u64,
    /// Whether its local output should stay out of the page cache.
    pub(crate) outgrows_cache: bool,
    /// How many files it has started.
    pub(crate) files: Cell<u32>,
}

impl Destination {
    /// Starts the file `name` of the job's output.
    pub(crate) fn create(&self, name: &str) -> Result<Upload> {
        match self {
            Self::Job(job) => job.create(name),
            Self::Folder(io, folder) => {
                let in_place = UploadOptions::staged_at(folder.join(name));
                StoredFile::local(io, folder.join(name), in_place).map(Upload::stored)
            }
            Self::Memory => Ok(Upload::in_memory(name)),
        }
    }

    /// Starts the attempt's shuffle object.
    pub(crate) fn create_object(&self) -> Result<Upload> {
        match self {
            Self::Job(job) => job.create_object(),
            _ => self.create("map-output"),
        }
    }
}

impl StoredJob {
    fn create(&self, name: &str) -> Result<Upload> {
        check_file_name(&self.output, name)?;
        let number = self.files.replace(self.files.get() + 1);
        let staged = self.staging.join(format_args!("{}.{number}", self.attempt));
        let options = UploadOptions {
            writes_behind: self.is_alone,
            is_uncached: self.outgrows_cache,
            // Many files in folders may be open at once, each with its parts in memory.
            part_bytes: if name.contains('/') { PART_BYTES } else { self.part_bytes },
            ..UploadOptions::staged_at(staged)
        };
        let mut file = self.open(self.output.join(with_tag(name, self.tag.as_deref())), options)?;
        file.begin_early();
        Ok(Upload::stored(file))
    }

    fn create_object(&self) -> Result<Upload> {
        // Nobody reads it before the attempt has succeeded, so a local one need not be hidden.
        let in_place =
            UploadOptions { part_bytes: self.part_bytes, ..UploadOptions::staged_at(self.shuffle_object.clone()) };
        self.open(self.shuffle_object.clone(), in_place).map(Upload::stored)
    }

    fn open(&self, location: Location, options: UploadOptions) -> Result<StoredFile> {
        match location.as_path() {
            Some(_) => StoredFile::local(&self.io, location, options),
            None => Ok(StoredFile::remote(&self.io, location, options, self.store.clone(), self.attempt.job())),
        }
    }
}
