//! Where the files of an attempt go.

use std::cell::Cell;

use mayflow_protocol::{AttemptId, Result, fs::Location, store::Store};

use super::{Io, Upload, upload::Notes};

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
    /// How many files it has started.
    pub(crate) files: Cell<u32>,
}

impl Destination {
    /// Starts the file `name` of the job's output.
    pub(crate) fn create(&self, name: &str) -> Result<Upload> {
        match self {
            Self::Job(job) => {
                let staged =
                    job.staging.join(format_args!("{}.{}", job.attempt, job.files.replace(job.files.get() + 1)));
                let upload = job.upload(job.output.join(name), staged)?.begin_early();
                Ok(if job.is_alone { upload.write_behind(&job.io) } else { upload })
            }
            Self::Folder(folder) => Upload::local(folder.join(name), folder.join(name)),
            Self::Memory => Ok(Upload::in_memory(name)),
        }
    }

    /// Starts the attempt's shuffle object.
    pub(crate) fn create_object(&self) -> Result<Upload> {
        match self {
            Self::Job(job) => job.upload(job.shuffle_object.clone(), job.shuffle_object.clone()),
            _ => self.create("map-output"),
        }
    }
}

impl StoredJob {
    fn upload(&self, location: Location, staged: Location) -> Result<Upload> {
        if location.as_path().is_some() {
            return Upload::local(location, staged);
        }
        Ok(Upload::to_s3(&self.io, location, Notes { store: self.store.clone(), job: self.attempt.job() }))
    }
}
