//! Writing a large file in parts, unseen until it is completed.

use async_trait::async_trait;
use mayflow_protocol::{Location, Result, file::PendingUpload};

/// The usual size of an upload's parts on S3.
pub const PART_BYTES: u64 = 8 << 20;

/// How to write a file. Each file system heeds what applies to it.
#[derive(Clone, Debug)]
pub struct UploadOptions {
    /// Where a local file's bytes wait. It must be on the same disk, and may be the file itself.
    pub staged: Location,
    /// The file's size, if that is known. S3 then takes up to 5 TB, and else 500 GB.
    pub size: Option<u64>,
    /// The size of its first parts on S3.
    pub part_bytes: u64,
    /// Lets a spare core write each local part while the next is filled. With none to spare, that only costs time.
    pub writes_behind: bool,
    /// Keeps a local file out of the page cache.
    pub is_uncached: bool,
}

impl UploadOptions {
    /// The defaults.
    pub fn staged_at(staged: Location) -> Self {
        Self { staged, size: None, part_bytes: PART_BYTES, writes_behind: false, is_uncached: false }
    }
}

/// A file that is being written. If it is dropped unfinished, [abort](super::FileSystem::abort) it.
#[async_trait]
pub trait StagedUpload: Send + Sync {
    /// Enough to abort it with, from any process.
    fn pending(&self) -> &PendingUpload;

    /// The best size for the next part. No part but the last may be smaller.
    fn part_bytes(&self) -> usize;

    /// Adds a part, which may still be on its way when this returns. The result is an empty buffer for the next.
    async fn append(&mut self, part: Vec<u8>) -> Result<Vec<u8>>;

    /// Waits for every part, of which there must be one. With `sync`, they then survive a power cut.
    async fn finish(self: Box<Self>, sync: bool) -> Result<PendingUpload>;
}
