//! S3 and compatible stores, through `object_store`.

mod archived;
mod connection;
mod hedge;
mod protection;
mod refusal;
mod upload;

use std::{collections::HashMap, ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use connection::{Connection, Service};
use futures::{StreamExt, TryStreamExt};
use hedge::Hedger;
use mayflow_protocol::{
    BoxError, Error, ErrorKind, Location, Result, abridge,
    file::{FileStatus, PendingUpload},
};
use object_store::{
    BackoffConfig, ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    UpdateVersion,
    aws::{AmazonS3, AmazonS3Builder},
    client::{HttpConnector, HttpRequestBody, HttpService, ReqwestConnector},
    multipart::{MultipartStore, PartId},
    path::Path,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use protection::Protection;
use refusal::explain;
use tokio::sync::{Mutex, OnceCell, Semaphore};
use upload::MultipartUpload;

use super::{Children, FileSystem, StagedUpload, StorageOptions, UploadOptions, if_found};
use crate::aws::{Credentials, is_region};

/// Each request holds a descriptor, and a process may have as few as 256.
const MAX_REQUESTS: usize = 64;
/// S3's own limit.
pub const MAX_KEY_BYTES: usize = 1024;
/// The bytes of a key that are escaped in a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Every bucket at one endpoint. Nothing is set up until the first request.
#[derive(Clone)]
pub(super) struct S3 {
    options: StorageOptions,
    service: Arc<OnceCell<Arc<Service>>>,
    /// What writes in each of these folders carry. A later one goes over an earlier one.
    protected: Arc<[(Location, Protection)]>,
    buckets: Arc<Mutex<HashMap<(String, Protection), Bucket>>>,
    requests: Arc<Semaphore>,
    hedger: Arc<Hedger>,
}

#[derive(Clone)]
struct Bucket {
    client: AmazonS3,
    connection: Connection,
}

impl S3 {
    pub(super) fn new(options: StorageOptions) -> Self {
        Self {
            options,
            service: Arc::default(),
            protected: Arc::default(),
            buckets: Arc::default(),
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            hedger: Arc::default(),
        }
    }

    /// The same connections, through which writes in `folder` carry `protection`.
    pub(super) fn protecting(&self, folder: Location, protection: Protection) -> Self {
        Self { protected: self.protected.iter().cloned().chain([(folder, protection)]).collect(), ..self.clone() }
    }

    /// The same folders' protection, with other options.
    pub(super) fn with_options(&self, options: StorageOptions) -> Self {
        Self { protected: self.protected.clone(), ..Self::new(options) }
    }

    pub(super) async fn has_marker(&self, folder: &Location) -> Result<bool> {
        let find = async |bucket: AmazonS3, key| {
            let listing = bucket.list_with_delimiter(Some(&key)).await?;
            Ok(listing.objects.iter().any(|object| object.location == key))
        };
        self.call("list", folder, find).await
    }

    async fn call<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        verb: &str,
        location: &Location,
        request: impl FnOnce(AmazonS3, Path) -> F,
    ) -> Result<T> {
        self.call_with(Protection::default(), verb, location, request).await
    }

    /// Only a request that stores data may say how: S3 refuses those headers on others.
    async fn store<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        verb: &str,
        file: &Location,
        request: impl FnOnce(AmazonS3, Path) -> F,
    ) -> Result<T> {
        let applying = self.protected.iter().filter(|(folder, _)| file.is_within(folder));
        let protection = applying.fold(Protection::default(), |general, (_, protection)| protection.over(&general));
        self.call_with(protection, verb, file, request).await
    }

    async fn call_with<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        protection: Protection,
        verb: &str,
        location: &Location,
        request: impl FnOnce(AmazonS3, Path) -> F,
    ) -> Result<T> {
        let failed = |error: Error| error.context(format_args!("cannot {verb} {}", abridge(location.as_str(), 1200)));
        let (bucket, key) = location.as_s3().unwrap_or_default();
        let key = parse_key(key).map_err(failed)?;
        let bucket = self.bucket(bucket, protection).await.map_err(failed)?;
        let _permit = self.requests.acquire().await;
        request(bucket.client, key).await.map_err(explain).map_err(failed)
    }

    async fn bucket(&self, name: &str, protection: Protection) -> Result<Bucket> {
        let key = (name.to_owned(), protection);
        let service = self.service.get_or_try_init(|| self.connect()).await?;
        let mut buckets = self.buckets.lock().await;
        if let Some(bucket) = buckets.get(&key) {
            return Ok(bucket.clone());
        }
        let known = buckets.iter().find(|((other, _), _)| other == name).map(|(_, bucket)| bucket.connection.clone());
        let connection = known.unwrap_or_else(|| Connection::new(service.clone()));
        let backoff =
            BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(5), base: 3.0 };
        let patience = self.options.patience;
        let builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_endpoint(connection.endpoint())
            .with_http_connector(connection.clone())
            // The connection signs. Without keys of its own, `object_store` would ask the instance's metadata for some.
            .with_skip_signature(true)
            .with_access_key_id("unused")
            .with_secret_access_key("unused")
            .with_retry(RetryConfig { backoff, max_retries: patience.retries(), retry_timeout: patience.timeout() });
        let client = key
            .1
            .configure(builder)
            .and_then(AmazonS3Builder::build)
            .map_err(|error| Error::invalid(error.to_string()))?;
        let bucket = Bucket { client, connection };
        buckets.insert(key, bucket.clone());
        Ok(bucket)
    }

    async fn connect(&self) -> Result<Arc<Service>> {
        let credentials = Credentials::load().await;
        if !is_region(&credentials.region) {
            return Err(Error::invalid("AWS_REGION is not a region's name, such as us-east-1"));
        }
        let endpoint = self.options.s3_endpoint.as_deref().map(|url| url.trim_end_matches('/').to_owned());
        let is_plain = endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://"));
        let options = ClientOptions::new()
            .with_timeout(self.options.patience.timeout())
            .with_allow_http(is_plain)
            // Reading the certificates takes longer than a small job.
            .with_no_system_certificates(is_plain);
        let http = ReqwestConnector::default().connect(&options).map_err(BoxError::from)?;
        Ok(Arc::new(Service { http, credentials, endpoint, requester_pays: self.options.requester_pays }))
    }

    async fn write(&self, file: &Location, content: Bytes, mode: PutMode) -> Result<()> {
        self.store("write", file, async |bucket, key| bucket.put_opts(&key, content.into(), mode.into()).await)
            .await
            .map(drop)
    }

    /// Deletes the empty object `folder/` that consoles and Hadoop leave. `object_store` cannot name such a key.
    async fn delete_marker(&self, folder: Location) -> Result<()> {
        let (name, key) = folder.as_s3().unwrap_or_default();
        let connection = self.bucket(name, Protection::default()).await?.connection;
        let url = format!("{}/{name}/{}/", connection.endpoint(), utf8_percent_encode(key, ESCAPED));
        let request = http::Request::delete(url).body(HttpRequestBody::empty()).map_err(BoxError::from)?;
        let wrap = |error| object_store::Error::Generic { store: "S3", source: Box::new(error) };
        let delete = async |_, _| connection.call(request).await.map_err(wrap);
        if_found(self.call("delete the marker of", &folder, delete).await).map(drop)
    }

    async fn read(bucket: &AmazonS3, key: &Path, options: GetOptions) -> object_store::Result<Bytes> {
        bucket.get_opts(key, options).await?.bytes().await
    }
}

#[async_trait]
impl FileSystem for S3 {
    async fn get(&self, file: &Location) -> Result<Bytes> {
        self.call("read", file, async |bucket, key| Self::read(&bucket, &key, GetOptions::new()).await).await
    }

    async fn get_range(&self, file: &Location, range: Range<u64>, etag: Option<&str>) -> Result<Bytes> {
        let wanted = range.end - range.start;
        let options = GetOptions::new().with_range(Some(range)).with_if_match(etag);
        let read = async |bucket, key| self.hedger.run(wanted, || Self::read(&bucket, &key, options.clone())).await;
        let content = self.call("read", file, read).await?;
        if content.len() as u64 != wanted {
            return Err(Error::corrupt(format!("{file} is shorter than it was")));
        }
        Ok(content)
    }

    async fn get_start(&self, file: &Location, max_bytes: u64) -> Result<(Bytes, u64)> {
        let read = async |bucket: AmazonS3, key| {
            let answer = bucket.get_opts(&key, GetOptions::new().with_range(Some(0..max_bytes))).await?;
            let size = answer.meta.size;
            Ok((answer.bytes().await?, size))
        };
        self.call("read", file, read).await
    }

    async fn head(&self, file: &Location) -> Result<Option<FileStatus>> {
        if *file == file.root() {
            return Ok(None);
        }
        let found = if_found(self.call("read", file, async |bucket, key| bucket.head(&key).await).await)?;
        Ok(found.map(|object| status(&file.root(), object)))
    }

    async fn put(&self, file: &Location, content: Bytes) -> Result<()> {
        self.write(file, content, PutMode::Overwrite).await
    }

    async fn create(&self, file: &Location, content: Bytes) -> Result<()> {
        self.write(file, content, PutMode::Create).await.map_err(|error| match error.kind() {
            // The condition that failed is that there be no such object.
            ErrorKind::Changed => {
                Error::new(ErrorKind::AlreadyExists, format!("cannot write {file}: it already exists"))
            }
            _ => error,
        })
    }

    async fn replace(&self, file: &Location, content: Bytes, etag: &str) -> Result<()> {
        let version = UpdateVersion { e_tag: Some(etag.to_owned()), version: None };
        self.write(file, content, PutMode::Update(version)).await.map_err(|error| match error.kind() {
            // These answer a file that is gone, and a race with another write.
            ErrorKind::NotFound | ErrorKind::AlreadyExists => {
                Error::new(ErrorKind::Changed, format!("cannot write {file}: it has changed"))
            }
            _ => error,
        })
    }

    async fn list(&self, folder: &Location, after: Option<&Location>) -> Result<Vec<FileStatus>> {
        let root = folder.root();
        let list = async |bucket: AmazonS3, key| {
            let objects = match after.and_then(|after| after.below(&root)) {
                Some(after) => bucket.list_with_offset(Some(&key), &Path::parse(after)?),
                None => bucket.list(Some(&key)),
            };
            objects.map_ok(|object| status(&root, object)).try_collect::<Vec<_>>().await
        };
        Ok(files_in(folder, self.call("list", folder, list).await?))
    }

    async fn children(&self, folder: &Location) -> Result<Option<Children>> {
        let listing =
            self.call("list", folder, async |bucket, key| bucket.list_with_delimiter(Some(&key)).await).await?;
        let root = folder.root();
        let files = files_in(folder, listing.objects.into_iter().map(|object| status(&root, object)).collect());
        let folders = listing.common_prefixes.iter().map(|key| root.join(key)).collect();
        Ok(Some(Children { files, folders }).filter(|children| *children != Children::default()))
    }

    async fn delete(&self, file: &Location) -> Result<()> {
        if_found(self.call("delete", file, async |bucket, key| bucket.delete(&key).await).await).map(drop)
    }

    async fn delete_folder(&self, folder: &Location) -> Result<()> {
        let root = folder.root();
        let list = async |bucket: AmazonS3, key| {
            bucket.list(Some(&key)).map_ok(|object| status(&root, object)).try_collect::<Vec<_>>().await
        };
        let listed = self.call("delete", folder, list).await?;
        self.delete_files(folder, listed.iter().map(|file| file.location.clone()).collect()).await?;
        // A marker `a/` is listed as an empty `a`, so each empty file may be one.
        let markers = listed.into_iter().filter(|file| file.size == 0).map(|file| self.delete_marker(file.location));
        let markers: Vec<_> = markers.collect();
        futures::stream::iter(markers).buffer_unordered(MAX_REQUESTS).try_collect().await
    }

    async fn delete_files(&self, folder: &Location, files: Vec<Location>) -> Result<()> {
        let delete = async |bucket: AmazonS3, key: Path| {
            let keys = files
                .iter()
                .filter_map(|file| file.below(folder))
                .map(|name| Ok(Path::parse(format!("{key}/{name}"))?));
            let keys = futures::stream::iter(keys.collect::<Vec<_>>()).boxed();
            bucket.delete_stream(keys).try_for_each(async |_| Ok(())).await
        };
        self.call("delete", folder, delete).await
    }

    async fn begin_upload(&self, file: &Location, options: UploadOptions) -> Result<Box<dyn StagedUpload>> {
        let id = self.store("write", file, async |bucket, key| bucket.create_multipart(&key).await).await?;
        let pending = PendingUpload::new(file.clone(), id);
        Ok(Box::new(MultipartUpload::new(self.clone(), pending, &options)))
    }

    async fn complete(&self, upload: &PendingUpload) -> Result<()> {
        let parts = upload.parts.iter().map(|id| PartId { content_id: id.clone() }).collect();
        let complete = async |bucket: AmazonS3, key| bucket.complete_multipart(&key, &upload.id, parts).await;
        self.store("commit", &upload.location, complete).await.map(drop)
    }

    async fn abort(&self, upload: &PendingUpload) -> Result<()> {
        let abort = async |bucket: AmazonS3, key| bucket.abort_multipart(&key, &upload.id).await;
        if_found(self.call("abort the upload of", &upload.location, abort).await).map(drop)
    }
}

fn parse_key(key: &str) -> Result<Path> {
    if key.len() > MAX_KEY_BYTES {
        let bytes = key.len();
        return Err(Error::invalid(format!(
            "its key has {bytes} bytes, and S3 allows {MAX_KEY_BYTES}. Use a shorter name"
        )));
    }
    // `Path::from` would percent-encode the key, and so name another object.
    Path::parse(key).map_err(|error| Error::invalid(error.to_string()))
}

fn status(root: &Location, object: ObjectMeta) -> FileStatus {
    let listed = object.e_tag.unwrap_or_default();
    let archived = archived::unflag(&listed);
    let etag = archived.unwrap_or(&listed).to_owned();
    FileStatus { location: root.join(object.location), size: object.size, etag, is_archived: archived.is_some() }
}

/// Sorts a listing, and drops the folder's own marker.
fn files_in(folder: &Location, mut files: Vec<FileStatus>) -> Vec<FileStatus> {
    files.retain(|file| file.location.below(folder).is_some());
    files.sort_by(|a, b| a.location.cmp(&b.location));
    files
}
