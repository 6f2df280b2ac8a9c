//! `mayflow fs put` and `get`.

use std::{collections::BTreeMap, os::unix::fs::MetadataExt, pin::pin};

use futures::{StreamExt, TryStreamExt};
use mayflow_io::{
    fs::{FileSystem, Protection, StagedUpload, Storage, UploadOptions, locate, without_markers},
    store::spelt_alike,
};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::{FileStatus, PendingUpload},
    settings::{OUTPUT_CHECKSUMS, OUTPUT_ENCRYPTION, OUTPUT_KMS_KEY, Settings},
};
use mayflow_tables::find_files;

use super::{CHUNK_BYTES, FILES_IN_FLIGHT, chunks};

#[derive(clap::Args)]
pub(crate) struct Copy {
    /// Replace files that exist
    #[arg(short, long)]
    pub(crate) force: bool,
    /// Files, folders or globs
    #[arg(required = true)]
    pub(crate) sources: Vec<String>,
    /// The copy's name; or the folder to copy into, if it exists, ends in a slash, or there are several sources
    pub(crate) target: String,
}

/// The headers that a bucket's policy may demand.
#[derive(clap::Args)]
pub(super) struct ProtectionArgs {
    /// Ask for this encryption: AES256, aws:kms or aws:kms:dsse
    #[arg(long, value_name = "KIND")]
    encryption: Option<String>,
    /// Encrypt under this KMS key
    #[arg(long, value_name = "ARN")]
    kms_key: Option<String>,
    /// Send a checksum with each write, as Object Lock demands
    #[arg(long)]
    checksums: bool,
}

impl ProtectionArgs {
    pub(super) fn read(self) -> Result<Protection> {
        let mut settings = Settings::default();
        let given = [
            (OUTPUT_ENCRYPTION.name, self.encryption),
            (OUTPUT_KMS_KEY.name, self.kms_key),
            (OUTPUT_CHECKSUMS.name, Some(self.checksums.to_string())),
        ];
        for (name, value) in given {
            value.iter().try_for_each(|value| settings.set(name, value))?;
        }
        let protection = Protection::of_output(&settings);
        protection.check().map(|()| protection)
    }
}

impl Copy {
    pub(crate) async fn run(self, storage: &Storage) -> Result<()> {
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
        let names: Vec<_> = copies.keys().filter(|copy| copy.as_s3().is_none()).map(ToString::to_string).collect();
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
        check_apart(&names).and(results.into_iter().collect())
    }
}

/// Fails if the disk has taken two of these local files, or two of their folders, for one.
fn check_apart(names: &[String]) -> Result<()> {
    let Some((one, other)) = spelt_alike(&[], names) else { return Ok(()) };
    let inode = |path| std::fs::metadata(path).ok().map(|metadata| metadata.ino());
    if inode(one).is_none() || inode(one) != inode(other) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the disk takes {one} and {other} for one name, so the copy is wrong. Copy them to different folders"
    )))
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
    let staged = locate(&format!("{copy}._COPYING_"))?;
    let options = UploadOptions { size: Some(file.size), ..UploadOptions::staged_at(staged) };
    let upload = storage.begin_upload(copy, options).await?;
    let begun = upload.pending().clone();
    match transfer(storage, file, upload).await {
        Ok(pending) => storage.complete(&pending).await,
        Err(error) => storage.abort(&begun).await.and(Err(error)),
    }
}

async fn transfer(storage: &Storage, file: &FileStatus, mut upload: Box<dyn StagedUpload>) -> Result<PendingUpload> {
    let mut chunks = pin!(chunks(storage, file, CHUNK_BYTES.max(upload.part_bytes() as u64)));
    while let Some(chunk) = chunks.try_next().await? {
        upload.append(chunk.into()).await?;
    }
    upload.finish(false).await
}
