//! What records and messages say of files.

use serde::{Deserialize, Serialize};

use crate::Location;

/// What a listing knows of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStatus {
    /// The file.
    pub location: Location,
    /// Its size in bytes.
    pub size: u64,
    /// Changes when its content does.
    pub etag: String,
    /// Whether S3 lists it in a storage class that must be restored before it is read.
    #[serde(skip)]
    pub is_archived: bool,
}

impl FileStatus {
    /// That of a file which is not archived.
    pub fn new(location: Location, size: u64, etag: String) -> Self {
        Self { location, size, etag, is_archived: false }
    }
}

/// A file that is written but not yet visible.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingUpload {
    /// Where it will appear.
    pub location: Location,
    /// The multipart upload's ID, or the staged file's path.
    pub id: String,
    /// The IDs of the multipart upload's parts.
    pub parts: Vec<String>,
    /// Its size in bytes.
    pub size: u64,
}
