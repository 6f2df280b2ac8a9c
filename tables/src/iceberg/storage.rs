//! How the `iceberg` crate reads files: through Mayflow's own storage.

use std::{
    fmt,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use iceberg::{
    ErrorKind,
    io::{
        FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig,
        StorageFactory,
    },
};
use mayflow_io::{
    Meter,
    fs::{FileSystem, locate},
};
use mayflow_protocol::{Error, Location, Result};
use serde::{Deserialize, Serialize};

/// The crate asks that it can be serialized, and never does that here.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Reader {
    #[serde(skip)]
    fs: Option<Arc<dyn FileSystem>>,
    /// The crate makes its requests in tasks of its own.
    #[serde(skip)]
    meter: Meter,
    #[serde(skip)]
    has_panicked: Arc<AtomicBool>,
}

/// A file's content. A panic in one of the crate's tasks only ends a scan early, so this looks out for one.
struct Watched(Bytes, Arc<AtomicBool>);

struct File(Reader, String);

fn only_reads<T>() -> iceberg::Result<T> {
    Err(iceberg::Error::new(ErrorKind::FeatureUnsupported, "the crate only reads whole files and ranges"))
}

impl Reader {
    pub(super) fn new(fs: &Arc<dyn FileSystem>) -> Self {
        Self { fs: Some(fs.clone()), meter: Meter::current(), has_panicked: Arc::default() }
    }

    pub(super) fn file_io(&self) -> FileIO {
        FileIOBuilder::new(Arc::new(self.clone())).build()
    }

    /// Fails if the crate has given up on a file without saying so.
    pub(super) fn check(&self) -> Result<()> {
        match self.has_panicked.load(Ordering::Relaxed) {
            true => Err(Error::invalid("one of its manifests cannot be read. Repair the table")),
            false => Ok(()),
        }
    }

    async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        path: &str,
        request: impl FnOnce(Arc<dyn FileSystem>, Location) -> F,
    ) -> iceberg::Result<T> {
        let Some(fs) = self.fs.clone() else { return only_reads() };
        let answer = self.meter.measure(async { request(fs, locate(path)?).await }).await;
        answer.map_err(|error| iceberg::Error::new(ErrorKind::Unexpected, "the storage failed").with_source(error))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reader")
    }
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.1.fetch_or(std::thread::panicking(), Ordering::Relaxed);
    }
}

#[typetag::serde]
impl StorageFactory for Reader {
    fn build(&self, _: &StorageConfig) -> iceberg::Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for Reader {
    async fn exists(&self, path: &str) -> iceberg::Result<bool> {
        self.call(path, |fs, file| async move { Ok(fs.head(&file).await?.is_some()) }).await
    }

    async fn metadata(&self, path: &str) -> iceberg::Result<FileMetadata> {
        self.call(path, |fs, file| async move { Ok(FileMetadata { size: fs.get_start(&file, 1).await?.1 }) }).await
    }

    async fn read(&self, path: &str) -> iceberg::Result<Bytes> {
        let content = self.call(path, |fs, file| async move { fs.get(&file).await }).await?;
        Ok(Bytes::from_owner(Watched(content, self.has_panicked.clone())))
    }

    async fn reader(&self, path: &str) -> iceberg::Result<Box<dyn FileRead>> {
        Ok(Box::new(File(self.clone(), path.to_owned())))
    }

    fn new_input(&self, path: &str) -> iceberg::Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, _: &str) -> iceberg::Result<OutputFile> {
        only_reads()
    }

    async fn write(&self, _: &str, _: Bytes) -> iceberg::Result<()> {
        only_reads()
    }

    async fn writer(&self, _: &str) -> iceberg::Result<Box<dyn FileWrite>> {
        only_reads()
    }

    async fn delete(&self, _: &str) -> iceberg::Result<()> {
        only_reads()
    }

    async fn delete_prefix(&self, _: &str) -> iceberg::Result<()> {
        only_reads()
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> iceberg::Result<()> {
        only_reads()
    }
}

#[async_trait]
impl FileRead for File {
    async fn read(&self, range: Range<u64>) -> iceberg::Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.0.call(&self.1, |fs, file| async move { fs.get_range(&file, range, None).await }).await
    }
}
