//! Sends each call to the local file system or to S3, by its location.

use std::{ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use mayflow_protocol::{
    Error, Location, Result,
    file::{FileStatus, PendingUpload},
};

use super::{Children, FileSystem, Protection, StagedUpload, UploadOptions, local::Local, s3::S3};

/// How long S3 requests are retried.
#[derive(Clone, Copy, Debug, Default)]
pub enum Patience {
    /// A second or two: for people, and for callers that retry by themselves.
    #[default]
    Brief,
    /// Tens of seconds: for tasks, whose work a failure would waste.
    Long,
}

impl Patience {
    pub(super) fn retries(self) -> usize {
        match self {
            Self::Brief => 4,
            Self::Long => 10,
        }
    }

    /// For one request, and for all its retries.
    pub(super) fn timeout(self) -> Duration {
        match self {
            Self::Brief => Duration::from_secs(30),
            Self::Long => Duration::from_secs(120),
        }
    }
}

/// How to reach storage.
#[derive(Clone, Debug, Default)]
pub struct StorageOptions {
    /// An S3-compatible endpoint, in place of AWS.
    pub s3_endpoint: Option<String>,
    /// The store, if it is known. Writes to its bucket carry what the `MAYFLOW_STORE_` variables say.
    pub store: Option<Location>,
    /// How long S3 requests are retried.
    pub patience: Patience,
    /// Whether every local write is synced to disk.
    pub durable: bool,
    /// Whether requests agree to pay for themselves, as a requester-pays bucket demands.
    pub requester_pays: bool,
}

/// The real [`FileSystem`].
pub struct Storage {
    options: StorageOptions,
    local: Local,
    s3: S3,
}

impl Storage {
    /// Checks the options. No connection is made until one is needed.
    pub fn new(options: StorageOptions) -> Result<Self> {
        if !options.s3_endpoint.as_deref().is_none_or(is_endpoint) {
            return Err(Error::invalid(
                "the S3 endpoint must be a URL such as http://127.0.0.1:9000, with no credentials in it",
            ));
        }
        let mut s3 = S3::new(options.clone());
        if let Some(store) = options.store.as_ref().filter(|store| store.as_s3().is_some()) {
            s3 = s3.protecting(store.root(), Protection::of_store()?);
        }
        Ok(Self::with(options, s3))
    }

    fn with(options: StorageOptions, s3: S3) -> Self {
        Self { local: Local { durable: options.durable }, s3, options }
    }

    /// The same files, of which those in `folder` are written with `protection`.
    pub fn with_protection(&self, folder: &Location, protection: Protection) -> Self {
        Self::with(self.options.clone(), self.s3.protecting(folder.clone(), protection))
    }

    /// Whether S3 has an object `folder/`. A folder that holds nothing else has no [children](FileSystem::children).
    pub async fn has_marker(&self, folder: &Location) -> Result<bool> {
        Ok(folder.as_s3().is_some() && self.s3.has_marker(folder).await?)
    }

    fn of(&self, location: &Location) -> &dyn FileSystem {
        if location.as_s3().is_some() { &self.s3 } else { &self.local }
    }
}

fn is_endpoint(text: &str) -> bool {
    let is_plain = text.len() <= 1024 && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:/[]".contains(c));
    is_plain && url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) && text.contains("://")
}

#[async_trait]
impl FileSystem for Storage {
    async fn get(&self, file: &Location) -> Result<Bytes> {
        self.of(file).get(file).await
    }

    async fn get_range(&self, file: &Location, range: Range<u64>, etag: Option<&str>) -> Result<Bytes> {
        self.of(file).get_range(file, range, etag).await
    }

    async fn get_start(&self, file: &Location, max_bytes: u64) -> Result<(Bytes, u64)> {
        self.of(file).get_start(file, max_bytes).await
    }

    async fn head(&self, file: &Location) -> Result<Option<FileStatus>> {
        self.of(file).head(file).await
    }

    async fn put(&self, file: &Location, content: Bytes) -> Result<()> {
        self.of(file).put(file, content).await
    }

    async fn create(&self, file: &Location, content: Bytes) -> Result<()> {
        self.of(file).create(file, content).await
    }

    async fn replace(&self, file: &Location, content: Bytes, etag: &str) -> Result<()> {
        self.of(file).replace(file, content, etag).await
    }

    async fn list(&self, folder: &Location, after: Option<&Location>) -> Result<Vec<FileStatus>> {
        self.of(folder).list(folder, after).await
    }

    async fn children(&self, folder: &Location) -> Result<Option<Children>> {
        self.of(folder).children(folder).await
    }

    async fn delete(&self, file: &Location) -> Result<()> {
        self.of(file).delete(file).await
    }

    async fn delete_folder(&self, folder: &Location) -> Result<()> {
        self.of(folder).delete_folder(folder).await
    }

    async fn delete_files(&self, folder: &Location, files: Vec<Location>) -> Result<()> {
        self.of(folder).delete_files(folder, files).await
    }

    async fn prune(&self, folder: &Location) -> Result<()> {
        self.of(folder).prune(folder).await
    }

    async fn sync(&self, location: &Location) -> Result<()> {
        self.of(location).sync(location).await
    }

    async fn begin_upload(&self, file: &Location, options: UploadOptions) -> Result<Box<dyn StagedUpload>> {
        self.of(file).begin_upload(file, options).await
    }

    async fn complete(&self, upload: &PendingUpload) -> Result<()> {
        self.of(&upload.location).complete(upload).await
    }

    async fn abort(&self, upload: &PendingUpload) -> Result<()> {
        self.of(&upload.location).abort(upload).await
    }

    fn as_payer(&self) -> Option<Arc<dyn FileSystem>> {
        let options = StorageOptions { requester_pays: true, ..self.options.clone() };
        Some(Arc::new(Self::with(options.clone(), self.s3.with_options(options))))
    }

    fn protecting(&self, folder: &Location, protection: Protection) -> Option<Arc<dyn FileSystem>> {
        Some(Arc::new(self.with_protection(folder, protection)))
    }
}
