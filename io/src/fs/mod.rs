//! Files, local or on S3, behind one interface.

mod local;
mod locate;
mod s3;
mod storage;
mod tables;
mod upload;

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
pub use local::{evict, list_local, read_local};
pub use locate::{locate, locate_path, resolve};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::{FileStatus, PendingUpload},
};
pub use s3::{MAX_KEY_BYTES, Protection};
pub use storage::{Patience, Storage, StorageOptions};
pub use tables::{IfDenied, Table, TableKind, tables_among, tables_around};
pub use upload::{PART_BYTES, StagedUpload, UploadOptions};

/// How many requests a bulk read or write keeps in flight.
pub const PARALLEL_REQUESTS: usize = 32;

/// What is directly inside a folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Children {
    /// The files, by name.
    pub files: Vec<FileStatus>,
    /// The folders, by name.
    pub folders: Vec<Location>,
}

/// What Mayflow needs of storage. A call that fails as [`ErrorKind::Unavailable`] may have taken
/// effect, or may take effect later.
#[async_trait]
pub trait FileSystem: Send + Sync {
    /// Reads a whole file.
    async fn get(&self, file: &Location) -> Result<Bytes>;

    /// Reads a range, which is not empty. Fails as [`ErrorKind::Changed`] if the file's ETag is not `etag`.
    async fn get_range(&self, file: &Location, range: Range<u64>, etag: Option<&str>) -> Result<Bytes>;

    /// Reads up to `max_bytes` from the start of a file that is not empty, and tells its size. On S3 it is one request.
    async fn get_start(&self, file: &Location, max_bytes: u64) -> Result<(Bytes, u64)> {
        let missing = || Error::new(ErrorKind::NotFound, format!("cannot read {file}: it does not exist"));
        let size = self.head(file).await?.ok_or_else(missing)?.size;
        Ok((self.get_range(file, 0..size.min(max_bytes), None).await?, size))
    }

    /// Describes a file, if there is one. A folder is not a file.
    async fn head(&self, file: &Location) -> Result<Option<FileStatus>>;

    /// Writes a file atomically, replacing any.
    async fn put(&self, file: &Location, content: Bytes) -> Result<()>;

    /// Writes a file atomically, or fails as [`ErrorKind::AlreadyExists`]. That failure may come from
    /// this call's own retry, or from a race that nobody has won yet.
    async fn create(&self, file: &Location, content: Bytes) -> Result<()>;

    /// Replaces a file atomically, or fails as [`ErrorKind::Changed`] if its ETag is not `etag`.
    async fn replace(&self, file: &Location, content: Bytes, etag: &str) -> Result<()>;

    /// Every file at any depth below `folder` that sorts after `after`, in order.
    async fn list(&self, folder: &Location, after: Option<&Location>) -> Result<Vec<FileStatus>>;

    /// What is directly inside `folder`, if it exists.
    async fn children(&self, folder: &Location) -> Result<Option<Children>>;

    /// Deletes a file, if there is one.
    async fn delete(&self, file: &Location) -> Result<()>;

    /// Deletes a folder and all that is in it, if there is one.
    async fn delete_folder(&self, folder: &Location) -> Result<()>;

    /// Deletes these files of `folder` and no others, and then any folders in it that are empty.
    async fn delete_files(&self, folder: &Location, files: Vec<Location>) -> Result<()>;

    /// Deletes a folder if it is empty. Only local folders outlive their files.
    async fn prune(&self, _folder: &Location) -> Result<()> {
        Ok(())
    }

    /// Makes a file, or a folder's list of names, survive a power cut. Only local ones need it.
    async fn sync(&self, _location: &Location) -> Result<()> {
        Ok(())
    }

    /// Starts to write `file`, which appears only once the upload is [completed](Self::complete).
    async fn begin_upload(&self, file: &Location, options: UploadOptions) -> Result<Box<dyn StagedUpload>>;

    /// Makes an upload visible. Doing so twice may fail.
    async fn complete(&self, upload: &PendingUpload) -> Result<()>;

    /// Makes an upload visible unless it already is. HEAD decides, because a repeat fails on some stores.
    async fn complete_once(&self, upload: &PendingUpload) -> Result<()> {
        let Err(error) = self.complete(upload).await else { return Ok(()) };
        match self.head(&upload.location).await? {
            Some(file) if file.size == upload.size => Ok(()),
            _ => Err(error),
        }
    }

    /// Discards an upload, unless it is already complete or discarded.
    async fn abort(&self, upload: &PendingUpload) -> Result<()>;

    /// The same files, through requests that agree to pay for themselves. None if no request is billed to its sender.
    fn as_payer(&self) -> Option<Arc<dyn FileSystem>> {
        None
    }

    /// The same files, of which those in `folder` are written with `protection`. None if that means nothing here.
    fn protecting(&self, _folder: &Location, _protection: Protection) -> Option<Arc<dyn FileSystem>> {
        None
    }
}

/// Turns "not found" into `None`.
pub fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn is_private(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// Whether a file of this name is left out of a job's input.
pub fn is_hidden_file(name: &str) -> bool {
    // EMR marks a folder with the first, and `hadoop fs -put` gives the second to a file that is not yet whole.
    is_private(name) || name.ends_with("_$folder$") || name.ends_with("._COPYING_")
}

/// Whether a folder of this name is. A partition's value may end as those files do.
pub fn is_hidden_folder(name: &str) -> bool {
    if name.contains('=') { is_private(name) } else { is_hidden_file(name) }
}

/// Whether a relative path leads to or through a hidden folder.
pub fn has_hidden_folder(path: &str) -> bool {
    path.split('/').any(is_hidden_folder)
}

/// Whether the file at a relative path is hidden, or is in a hidden folder.
pub fn has_hidden_name(path: &str) -> bool {
    has_hidden_folder(path) || path.rsplit('/').next().is_some_and(is_hidden_file)
}

/// Drops from a sorted listing the markers of folders that hold files. On S3, a marker `a/` is listed as an empty `a`.
pub fn without_markers(files: Vec<FileStatus>) -> Vec<FileStatus> {
    let is_marker = |file: &FileStatus| {
        let first_inside = || files.get(files.partition_point(|other| other.location < file.location.join("")));
        file.size == 0 && first_inside().is_some_and(|next| next.location.below(&file.location).is_some())
    };
    files.iter().filter(|file| !is_marker(file)).cloned().collect()
}
