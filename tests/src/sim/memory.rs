//! Files in memory: how they are read, and a private copy of them that notes each write.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

use async_trait::async_trait;
use bytes::Bytes;
use mayflow_io::fs::{Children, FileSystem, StagedUpload, UploadOptions};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::{FileStatus, PendingUpload},
};

pub(super) type Files = BTreeMap<Location, Bytes>;

/// Small, since nothing here has a least size.
pub(super) const PART_BYTES: usize = 1 << 10;
/// An ETag covers only this much, because every listing needs them. It takes in a marker's write ID.
const ETAG_BYTES: usize = 48;

pub(super) fn not_found(what: &Location) -> Error {
    Error::new(ErrorKind::NotFound, format!("{what} does not exist"))
}

pub(super) fn status(file: &Location, content: &[u8]) -> FileStatus {
    let mut hasher = DefaultHasher::new();
    hasher.write(&content[..content.len().min(ETAG_BYTES)]);
    FileStatus::new(file.clone(), content.len() as u64, hasher.finish().to_string())
}

pub(super) fn slice(file: &Location, content: &Bytes, range: Range<u64>, etag: Option<&str>) -> Result<Bytes> {
    if etag.is_some_and(|etag| etag != status(file, content).etag) {
        return Err(Error::new(ErrorKind::Changed, format!("{file} has changed")));
    }
    if range.end > content.len() as u64 {
        return Err(Error::corrupt(format!("{file} is shorter than it was")));
    }
    Ok(content.slice(range.start as usize..range.end as usize))
}

pub(super) fn check_version(files: &Files, file: &Location, etag: &str) -> Result<()> {
    if files.get(file).is_some_and(|content| status(file, content).etag == etag) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Changed, format!("{file} has changed")))
}

pub(super) fn below(files: &Files, folder: &Location) -> Vec<FileStatus> {
    let inside = files.range(folder.join("")..).take_while(|(file, _)| file.below(folder).is_some());
    inside.map(|(file, content)| status(file, content)).collect()
}

pub(super) fn children(listing: Vec<FileStatus>, folder: &Location) -> Option<Children> {
    let mut children = Children::default();
    for file in listing {
        match file.location.below(folder).and_then(|path| path.split_once('/')) {
            Some((name, _)) => children.folders.push(folder.join(name)),
            None => children.files.push(file),
        }
    }
    children.folders.dedup();
    Some(children).filter(|children| *children != Children::default())
}

/// An upload's ID is the name that it is staged under, which starts with its attempt's.
pub(super) fn pending(file: &Location, options: &UploadOptions) -> PendingUpload {
    PendingUpload::new(file.clone(), options.staged.name().to_owned())
}

/// The writes that a task makes.
pub(super) enum Write {
    Put(Location, Bytes),
    Begin(Location, UploadOptions),
    /// To the upload of this file.
    Append(Location, Vec<u8>),
}

/// It answers at once and never fails, so the real engine can use it outside virtual time.
#[derive(Clone, Default)]
pub(super) struct MemoryFs(Arc<Mutex<Content>>);

#[derive(Default)]
struct Content {
    files: Files,
    uploads: BTreeMap<String, Vec<u8>>,
    writes: Vec<Write>,
}

impl MemoryFs {
    pub(super) fn holding(files: Files) -> Self {
        Self(Arc::new(Mutex::new(Content { files, ..Content::default() })))
    }

    pub(super) fn take_writes(&self) -> Vec<Write> {
        std::mem::take(&mut self.content().writes)
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.0.lock().unwrap()
    }
}

#[async_trait]
impl FileSystem for MemoryFs {
    async fn get(&self, file: &Location) -> Result<Bytes> {
        self.content().files.get(file).cloned().ok_or_else(|| not_found(file))
    }

    async fn get_range(&self, file: &Location, range: Range<u64>, etag: Option<&str>) -> Result<Bytes> {
        slice(file, &self.get(file).await?, range, etag)
    }

    async fn head(&self, file: &Location) -> Result<Option<FileStatus>> {
        Ok(self.content().files.get(file).map(|content| status(file, content)))
    }

    async fn put(&self, file: &Location, bytes: Bytes) -> Result<()> {
        let mut content = self.content();
        content.writes.push(Write::Put(file.clone(), bytes.clone()));
        content.files.insert(file.clone(), bytes);
        Ok(())
    }

    async fn create(&self, file: &Location, bytes: Bytes) -> Result<()> {
        match self.head(file).await? {
            Some(_) => Err(Error::new(ErrorKind::AlreadyExists, "it already exists")),
            None => self.put(file, bytes).await,
        }
    }

    async fn replace(&self, file: &Location, bytes: Bytes, etag: &str) -> Result<()> {
        check_version(&self.content().files, file, etag)?;
        self.put(file, bytes).await
    }

    async fn list(&self, folder: &Location, after: Option<&Location>) -> Result<Vec<FileStatus>> {
        Ok(below(&self.content().files, folder).into_iter().filter(|file| Some(&file.location) > after).collect())
    }

    async fn children(&self, folder: &Location) -> Result<Option<Children>> {
        Ok(children(self.list(folder, None).await?, folder))
    }

    async fn delete(&self, file: &Location) -> Result<()> {
        self.content().files.remove(file);
        Ok(())
    }

    async fn delete_folder(&self, folder: &Location) -> Result<()> {
        self.content().files.retain(|file, _| file.below(folder).is_none());
        Ok(())
    }

    async fn delete_files(&self, _folder: &Location, files: Vec<Location>) -> Result<()> {
        self.content().files.retain(|file, _| !files.contains(file));
        Ok(())
    }

    async fn begin_upload(&self, file: &Location, options: UploadOptions) -> Result<Box<dyn StagedUpload>> {
        let pending = pending(file, &options);
        let mut content = self.content();
        content.uploads.insert(pending.id.clone(), Vec::new());
        content.writes.push(Write::Begin(file.clone(), options));
        Ok(Box::new(MemoryUpload { fs: self.clone(), pending }))
    }

    async fn complete(&self, upload: &PendingUpload) -> Result<()> {
        let bytes = self.content().uploads.remove(&upload.id).ok_or_else(|| not_found(&upload.location))?;
        self.put(&upload.location, bytes.into()).await
    }

    async fn abort(&self, upload: &PendingUpload) -> Result<()> {
        self.content().uploads.remove(&upload.id);
        Ok(())
    }
}

struct MemoryUpload {
    fs: MemoryFs,
    pending: PendingUpload,
}

#[async_trait]
impl StagedUpload for MemoryUpload {
    fn pending(&self) -> &PendingUpload {
        &self.pending
    }

    fn part_bytes(&self) -> usize {
        PART_BYTES
    }

    async fn append(&mut self, part: Vec<u8>) -> Result<Vec<u8>> {
        let file = &self.pending.location;
        let mut content = self.fs.content();
        content.uploads.get_mut(&self.pending.id).ok_or_else(|| not_found(file))?.extend(&part);
        self.pending.size += part.len() as u64;
        content.writes.push(Write::Append(file.clone(), part));
        Ok(Vec::new())
    }

    async fn finish(self: Box<Self>, _sync: bool) -> Result<PendingUpload> {
        Ok(self.pending)
    }
}
