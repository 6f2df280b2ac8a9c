//! `mayflow fs`.

mod copy;

use bytes::Bytes;
use std::sync::Arc;

use clap::Subcommand;
pub(crate) use copy::Copy;
use copy::ProtectionArgs;
use futures::{Stream, StreamExt, TryStreamExt};
use mayflow::ClientOptions;
use mayflow_client::access::Endpoints;
use mayflow_command::{print, print_bytes, print_json};
use mayflow_formats::input::decode;
use mayflow_io::fs::{FileSystem, Storage, StorageOptions, locate};
use mayflow_protocol::{Error, ErrorKind, Location, Result, file::FileStatus, plan::FileRange};
use mayflow_tables::{Finder, Source, find_files};

use crate::format::Format;

const CHUNK_BYTES: u64 = 8 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;
const FILES_IN_FLIGHT: usize = 8;

pub(crate) const EXAMPLES: &str = "Examples:
  mayflow fs put logs/ s3://bucket/logs
  mayflow fs cat s3://bucket/counts | head";

#[derive(clap::Args)]
pub(crate) struct FsArgs {
    #[command(subcommand)]
    command: FsCommand,
    /// Agree to pay for requests to requester-pays buckets
    #[arg(long, global = true)]
    requester_pays: bool,
}

#[derive(Subcommand)]
enum FsCommand {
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
    Put {
        #[command(flatten)]
        copy: Copy,
        #[command(flatten)]
        protection: ProtectionArgs,
    },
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

impl FsArgs {
    pub(crate) async fn run(self, options: &ClientOptions) -> Result<()> {
        self.command.run(&open(options, self.requester_pays)?).await
    }
}

pub(crate) fn open(options: &ClientOptions, requester_pays: bool) -> Result<Arc<Storage>> {
    let s3_endpoint = Endpoints(options).s3_endpoint();
    let store = Endpoints(options).named_store()?;
    Storage::new(StorageOptions { s3_endpoint, store, requester_pays, ..StorageOptions::default() }).map(Arc::new)
}

impl FsCommand {
    async fn run(self, storage: &Arc<Storage>) -> Result<()> {
        match self {
            Self::Ls { recursive, path, format } => list(storage, &locate(&path)?, recursive, format).await,
            Self::Cat { paths } => {
                for path in paths {
                    print_files(storage, &locate(&path)?).await?;
                }
                Ok(())
            }
            Self::Put { copy, protection } => {
                let bucket = locate(&copy.target)?.root();
                copy.run(&storage.with_protection(&bucket, protection.read()?)).await
            }
            Self::Get(copy) => copy.run(storage).await,
            Self::Rm { recursive, force, paths } => {
                for path in paths {
                    remove(storage, &locate(&path)?, recursive, force).await?;
                }
                Ok(())
            }
        }
    }
}

pub(crate) async fn print_files(storage: &Arc<Storage>, location: &Location) -> Result<()> {
    let source = [Source::plain(location.clone())];
    let fs: Arc<dyn FileSystem> = storage.clone();
    let snapshots = Finder { fs: &fs, decode, opens_logs: true }.snapshots(&source).await?;
    for FileRange { location, size, etag, .. } in snapshots.into_iter().flat_map(|snapshot| snapshot.files) {
        let file = FileStatus::new(location, size, etag);
        chunks(storage, &file, CHUNK_BYTES).try_for_each(async |chunk| print_bytes(&chunk)).await?;
    }
    Ok(())
}

/// The folders and the files that a listing shows.
pub(crate) async fn entries(
    storage: &Storage,
    location: &Location,
    recursive: bool,
) -> Result<(Vec<Location>, Vec<FileStatus>)> {
    Ok(match storage.children(location).await? {
        Some(_) if recursive => (Vec::new(), storage.list(location, None).await?),
        Some(children) => (children.folders, children.files),
        None if *location == location.root() => Default::default(),
        None => (Vec::new(), find_files(storage, location).await?),
    })
}

async fn list(storage: &Storage, location: &Location, recursive: bool, format: Format) -> Result<()> {
    let (folders, files) = entries(storage, location, recursive).await?;
    if format.json {
        let files: Vec<_> =
            files.iter().map(|file| serde_json::json!({"path": file.location, "bytes": file.size})).collect();
        return print_json(&serde_json::json!({"folders": folders, "files": files}));
    }
    folders.iter().try_for_each(|folder| print(format_args!("{:>14}  {folder}/", "-")))?;
    files.iter().try_for_each(|file| print(format_args!("{:>14}  {}", file.size, file.location)))
}

pub(crate) async fn remove(storage: &Storage, location: &Location, recursive: bool, force: bool) -> Result<()> {
    match remove_existing(storage, location, recursive).await {
        Err(error) if force && error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

async fn remove_existing(storage: &Storage, location: &Location, recursive: bool) -> Result<()> {
    if *location == location.root() {
        return Err(Error::invalid(format!("refusing to delete all of {location}. Name a folder in it")));
    }
    match storage.children(location).await? {
        Some(_) if recursive => storage.delete_folder(location).await,
        Some(_) => Err(Error::invalid(format!("{location} is a folder. Add -r to delete it with all that is in it"))),
        None if recursive && storage.has_marker(location).await? => storage.delete_folder(location).await,
        None => {
            let deletions = futures::stream::iter(find_files(storage, location).await?)
                .map(async |file| storage.delete(&file.location).await);
            deletions.buffer_unordered(FILES_IN_FLIGHT).try_collect().await
        }
    }
}

fn chunks<'a>(storage: &'a Storage, file: &'a FileStatus, chunk_bytes: u64) -> impl Stream<Item = Result<Bytes>> + 'a {
    let read =
        move |start| storage.get_range(&file.location, start..file.size.min(start + chunk_bytes), Some(&file.etag));
    futures::stream::iter((0..file.size).step_by(chunk_bytes as usize)).map(read).buffered(CHUNKS_IN_FLIGHT)
}
