//! `mayflow fs`.

use std::io::Write;

use bytes::Bytes;
use clap::Subcommand;
use futures::{Stream, StreamExt, TryStreamExt};
use mayflow::{
    ClientOptions,
    command::{print, print_bytes, print_json},
};
use mayflow_engine::input::find_files;
use mayflow_protocol::{
    Error, ErrorKind, Result,
    fs::{FileStatus, FileSystem, Location, PendingUpload, Storage, StorageOptions, create_local},
};

use crate::format::Format;

const CHUNK_BYTES: u64 = 8 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;
const FILES_IN_FLIGHT: usize = 8;
const MAX_PARTS: u64 = 10_000;

pub(crate) const EXAMPLES: &str = "Examples:
  mayflow fs put logs/ s3://bucket/logs
  mayflow fs cat s3://bucket/counts | head";

#[derive(Subcommand)]
pub(crate) enum FsCommand {
    /// Lists a folder, or the files that a glob matches
    Ls {
        /// List every file at any depth
        #[arg(short = 'R', short_alias = 'r', long)]
        recursive: bool,
        /// A path, glob or s3:// URL
        path: String,
        #[command(flatten)]
        format: Format,
    },
    /// Prints files. A folder stands for the files that a job would read from it
    Cat {
        /// Paths, globs or s3:// URLs
        #[arg(required = true)]
        paths: Vec<String>,
    },
    /// Copies local files or folders to S3
    Put(Copy),
    /// Copies files or folders from S3
    Get(Copy),
    /// Deletes files
    Rm {
        /// Delete folders too, with all that is in them
        #[arg(short = 'r', short_alias = 'R', long)]
        recursive: bool,
        /// It is no error if nothing is there
        #[arg(short, long)]
        force: bool,
        /// Paths, globs or s3:// URLs
        #[arg(required = true)]
        paths: Vec<String>,
    },
}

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

impl FsCommand {
    pub(crate) async fn run(self, options: &ClientOptions) -> Result<()> {
        let s3_endpoint = options.s3_endpoint_url().map(str::to_owned);
        let storage = &Storage::new(StorageOptions { s3_endpoint, ..StorageOptions::default() })?;
        match self {
            Self::Ls { recursive, path, format } => list(storage, &Location::parse(&path)?, recursive, format).await,
            Self::Cat { paths } => {
                for path in paths {
                    for file in find_files(storage, &Location::parse(&path)?).await? {
                        chunks(storage, &file, CHUNK_BYTES).try_for_each(async |chunk| print_bytes(&chunk)).await?;
                    }
                }
                Ok(())
            }
            Self::Put(copy) | Self::Get(copy) => copy.run(storage).await,
            Self::Rm { recursive, force, paths } => {
                for path in paths {
                    match remove(storage, &Location::parse(&path)?, recursive).await {
                        Err(error) if force && error.kind() == ErrorKind::NotFound => {}
                        result => result?,
                    }
                }
                Ok(())
            }
        }
    }
}

async fn list(storage: &Storage, location: &Location, recursive: bool, format: Format) -> Result<()> {
    let (folders, files) = match storage.children(location).await? {
        Some(_) if recursive => (Vec::new(), storage.list(location, None).await?),
        Some(children) => (children.folders, children.files),
        None if *location == location.root() => Default::default(),
        None => (Vec::new(), find_files(storage, location).await?),
    };
    if format.json {
        let files: Vec<_> =
            files.iter().map(|file| serde_json::json!({"path": file.location, "bytes": file.size})).collect();
        return print_json(&serde_json::json!({"folders": folders, "files": files}));
    }
    folders.iter().try_for_each(|folder| print(format_args!("{:>14}  {folder}/", "-")))?;
    files.iter().try_for_each(|file| print(format_args!("{:>14}  {}", file.size, file.location)))
}

async fn remove(storage: &Storage, location: &Location, recursive: bool) -> Result<()> {
    if *location == location.root() {
        return Err(Error::invalid(format!("refusing to delete all of {location}. Name a folder in it")));
    }
    match storage.children(location).await? {
        Some(_) if recursive => storage.delete_folder(location).await,
        Some(_) => Err(Error::invalid(format!("{location} is a folder. Add -r to delete it with all that is in it"))),
        None => {
            let deletions = futures::stream::iter(find_files(storage, location).await?)
                .map(async |file| storage.delete(&file.location).await);
            deletions.buffer_unordered(FILES_IN_FLIGHT).try_collect().await
        }
    }
}

impl Copy {
    async fn run(self, storage: &Storage) -> Result<()> {
        let target = Location::parse(&self.target)?;
        let into = self.sources.len() > 1
            || self.target.ends_with('/')
            || target == target.root()
            || storage.children(&target).await?.is_some();
        let mut copies = std::collections::BTreeMap::new();
        for source in &self.sources {
            for (file, copy) in plan(storage, &Location::parse(source)?, &target, into).await? {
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
        return Ok(mayflow_protocol::fs::without_markers(storage.list(source, None).await?)
            .into_iter()
            .filter_map(copy)
            .collect());
    }
    let name = |file: &FileStatus| {
        if into || file.location != *source { target.join(file.location.name()) } else { target.clone() }
    };
    Ok(find_files(storage, source).await?.into_iter().map(|file| (file.clone(), name(&file))).collect())
}

fn chunks<'a>(storage: &'a Storage, file: &'a FileStatus, chunk_bytes: u64) -> impl Stream<Item = Result<Bytes>> + 'a {
    let read =
        move |start| storage.get_range(&file.location, start..file.size.min(start + chunk_bytes), Some(&file.etag));
    futures::stream::iter((0..file.size).step_by(chunk_bytes as usize)).map(read).buffered(CHUNKS_IN_FLIGHT)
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
        let mut staged = create_local(&Location::parse(&upload.id)?)?;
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
