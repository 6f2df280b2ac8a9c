//! `mayflow fs put` and `get`.

use std::{collections::BTreeMap, io::Write};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use mayflow_engine::input::find_files;
use mayflow_io::fs::{FileSystem, Storage, create_local, locate, without_markers};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::{FileStatus, PendingUpload},
};

use super::{CHUNK_BYTES, CHUNKS_IN_FLIGHT, FILES_IN_FLIGHT, chunks};

const MAX_PARTS: u64 = 10_000;

#[derive(clap::Args)]
pub(crate) struct Copy {
    /// Replace files that exist
    #[arg(short, long)]
    force: bool,
    /// Files, folders or globs
    #[arg(required = true)]
    sources: Vec<String>,
    /// The copy's name; or the folder to copy into, if it exists, ends in a slash, or there are several sources
    target: String,
}

impl Copy {
    pub(super) async fn run(self, storage: &Storage) -> Result<()> {
        let target = locate(&self.target)?;
        let into = self.sources.len() > 1
            || self.target.ends_with('/')
            || target == target.root()
            || storage.children(&target).await?.is_some();
        let mut copies = BTreeMap::new();
        for source in &self.sources {
            for (file, copy) in plan(storage, &locate(source)?, &target, into).await? {
                if copy == file.location || copies.contains_key(&copy) {
                    return Err(Error::invalid(format!("two files would be {copy}. Copy them to different folders")));
                }
                copies.insert(copy, file);
            }
        }
        let copy = async |(copy, file): (Location, FileStatus)| {
            if !self.force && storage.head(&copy).await?.is_some() {
                return Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("{copy} already exists. Add -f to replace it"),
                ));
            }
            copy_file(storage, &file, &copy).await
        };
        // Every copy runs to its end, so that none is left half done by another's failure.
        let results: Vec<_> = futures::stream::iter(copies).map(copy).buffer_unordered(FILES_IN_FLIGHT).collect().await;
        results.into_iter().collect()
    }
}

/// Each file of `source`, with the name of its copy.
async fn plan(
    storage: &Storage,
    source: &Location,
    target: &Location,
    into: bool,
) -> Result<Vec<(FileStatus, Location)>> {
    if storage.children(source).await?.is_some() {
        let folder = if into { target.join(source.name()) } else { target.clone() };
        let copy =
            |file: FileStatus| file.location.below(source).map(|path| folder.join(path)).map(|copy| (file, copy));
        return Ok(without_markers(storage.list(source, None).await?).into_iter().filter_map(copy).collect());
    }
    let name = |file: &FileStatus| {
        if into || file.location != *source { target.join(file.location.name()) } else { target.clone() }
    };
    Ok(find_files(storage, source).await?.into_iter().map(|file| (file.clone(), name(&file))).collect())
}

/// Copies through a pending upload, so that a copy is whole or absent.
async fn copy_file(storage: &Storage, file: &FileStatus, copy: &Location) -> Result<()> {
    if file.size <= CHUNK_BYTES {
        return storage.put(copy, storage.get(&file.location).await?).await;
    }
    let mut upload = match copy.as_s3() {
        Some(_) => storage.s3().begin_upload(copy).await?,
        None => PendingUpload { location: copy.clone(), id: format!("{copy}._COPYING_"), parts: Vec::new(), size: 0 },
    };
    upload.size = file.size;
    match transfer(storage, file, &mut upload).await {
        Ok(()) => storage.complete(&upload).await,
        Err(error) => storage.abort(&upload).await.and(Err(error)),
    }
}

async fn transfer(storage: &Storage, file: &FileStatus, upload: &mut PendingUpload) -> Result<()> {
    let chunks = chunks(storage, file, CHUNK_BYTES.max(file.size.div_ceil(MAX_PARTS)));
    if upload.location.as_s3().is_none() {
        let mut staged = create_local(&locate(&upload.id)?)?;
        let write = |chunk: Bytes| {
            std::future::ready(
                staged.write_all(&chunk).map_err(|error| Error::io(format_args!("write {}", upload.id), &error)),
            )
        };
        return chunks.try_for_each(write).await;
    }
    let put = async |(index, chunk): (usize, Result<Bytes>)| {
        storage.s3().put_part(&upload.location, &upload.id, index, chunk?).await
    };
    upload.parts = chunks.enumerate().map(put).buffered(CHUNKS_IN_FLIGHT).try_collect().await?;
    Ok(())
}
