//! Where the files of an attempt go.

use std::cell::Cell;

use mayflow_io::store::Store;
use mayflow_protocol::{AttemptId, Location, Result, spec::check_file_name};

use super::{Io, Upload, local_file::LocalFile, multipart::Multipart};

pub(crate) enum Destination {
    Job(Box<StoredJob>),
    /// A local folder, in which files appear at once. It serves a replay.
    Folder(Location),
    Memory,
}

/// The places of one attempt of a submitted job.
pub(crate) struct StoredJob {
    pub(crate) io: Io,
    pub(crate) store: Store,
    pub(crate) attempt: AttemptId,
    pub(crate) output: Location,
    pub(crate) staging: Location,
    pub(crate) shuffle_object: Location,
    /// Whether it is the only task of its phase.
    pub(crate) is_alone: bool,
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
            Self::Folder(folder) => LocalFile::create(folder.join(name), folder.join(name)).map(Upload::local),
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
        let location = self.output.join(name);
        if location.as_s3().is_some() {
            return Ok(Upload::to_s3(self.multipart(location).begin_early()));
        }
        let staged = self.staging.join(format_args!("{}.{}", self.attempt, self.files.replace(self.files.get() + 1)));
        let mut file = LocalFile::create(location, staged)?;
        if self.is_alone {
            file.write_behind(&self.io);
        }
        if self.outgrows_cache {
            file.evict_behind();
        }
        Ok(Upload::local(file))
    }

    fn create_object(&self) -> Result<Upload> {
        let location = self.shuffle_object.clone();
        if location.as_s3().is_some() {
            return Ok(Upload::to_s3(self.multipart(location)));
        }
        LocalFile::create(location.clone(), location).map(Upload::local)
    }

    fn multipart(&self, location: Location) -> Multipart {
        Multipart::new(self.io.clone(), location, self.store.clone(), self.attempt.job())
    }
}
