//! What records and messages say of files.

use serde::{Deserialize, Serialize};

use crate::{Location, is_default, table::TableEntry};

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
    /// How many records it has, if it is a part.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rows: Option<u64>,
    /// What its table's log is to say of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub entry: Option<Box<TableEntry>>,
}

impl PendingUpload {
    /// One that has just begun.
    pub fn new(location: Location, id: String) -> Self {
        Self { location, id, parts: Vec::new(), size: 0, rows: None, entry: None }
    }

    /// Whether it is there only to give a table its columns, and so never becomes visible.
    pub fn is_only_layout(&self) -> bool {
        self.entry.is_some() && self.rows == Some(0)
    }
}
