//! S3 and compatible stores, through `object_store`.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::{
    BackoffConfig, ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    multipart::{MultipartStore, PartId},
    path::Path,
};
use tokio::sync::{Mutex, OnceCell, Semaphore};

use super::{
    Children, FileStatus, FileSystem, Location, Patience, PendingUpload, hedge::Hedger, if_found,
    metered::MeteredConnector, s3_error::explain,
};
use crate::{Error, Result, aws::Credentials};

/// Each request holds a descriptor, and a process may have as few as 256.
const MAX_REQUESTS: usize = 64;

/// Every bucket at one endpoint. Nothing is set up until the first request.
pub struct S3 {
    endpoint: Option<String>,
    patience: Patience,
    credentials: OnceCell<Arc<Credentials>>,
    buckets: Mutex<HashMap<String, AmazonS3>>,
    requests: Semaphore,
    hedger: Hedger,
}

impl S3 {
    pub(super) fn new(endpoint: Option<String>, patience: Patience) -> Self {
        Self {
            endpoint,
            patience,
            credentials: OnceCell::new(),
            buckets: Mutex::default(),
            requests: Semaphore::new(MAX_REQUESTS),
            hedger: Hedger::default(),
        }
    }

    /// Starts a multipart upload.
    pub async fn begin_upload(&self, file: &Location) -> Result<PendingUpload> {
        let id = self.call("write", file, async |bucket, key| bucket.create_multipart(&key).await).await?;
        Ok(PendingUpload { location: file.clone(), id, parts: Vec::new(), size: 0 })
    }

    /// Uploads the part numbered `index`, from 0, and returns its ID.
    pub async fn put_part(&self, file: &Location, upload_id: &String, index: usize, content: Bytes) -> Result<String> {
        let put = async |bucket: AmazonS3, key| bucket.put_part(&key, upload_id, index, content.into()).await;
        Ok(self.call("write", file, put).await?.content_id)
    }

    async fn call<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        verb: &str,
        location: &Location,
        request: impl FnOnce(AmazonS3, Path) -> F,
    ) -> Result<T> {
        let (bucket, key) = location.as_s3().unwrap_or_default();
        // `Path::from` would percent-encode the key, and so name another object.
        let key = Path::parse(key).map_err(|error| Error::invalid(format!("cannot {verb} {location}: {error}")))?;
        let client =
            self.bucket(bucket).await.map_err(|error| error.context(format_args!("cannot {verb} {location}")))?;
        let _permit = self.requests.acquire().await;
        request(client, key).await.map_err(|error| explain(error).context(format_args!("cannot {verb} {location}")))
    }

    async fn bucket(&self, name: &str) -> Result<AmazonS3> {
        let mut buckets = self.buckets.lock().await;
        if let Some(client) = buckets.get(name) {
            return Ok(client.clone());
        }
        let credentials = self.credentials.get_or_init(async || Arc::new(Credentials::load().await)).await;
        credentials.current().await?;
        let (max_retries, request_timeout_s) = match self.patience {
            Patience::Brief => (4, 30),
            Patience::Long => (10, 120),
        };
        let backoff =
            BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(5), base: 3.0 };
        let plain = self.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://"));
        let options = ClientOptions::new()
            .with_timeout(Duration::from_secs(request_timeout_s))
            .with_allow_http(plain)
            // Reading the certificates takes longer than a small job.
            .with_no_system_certificates(plain);
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_region(&credentials.region)
            .with_credentials(credentials.clone())
            .with_client_options(options)
            .with_http_connector(MeteredConnector)
            // TLS protects the body. Hashing it as well costs as much as sorting it.
            .with_unsigned_payload(true)
            .with_retry(RetryConfig { backoff, max_retries, retry_timeout: Duration::from_secs(request_timeout_s) });
        if let Some(endpoint) = &self.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        let client = builder.build().map_err(|error| Error::invalid(error.to_string()))?;
        buckets.insert(name.to_owned(), client.clone());
        Ok(client)
    }

    async fn write(&self, file: &Location, content: Bytes, mode: PutMode) -> Result<()> {
        self.call("write", file, async |bucket, key| bucket.put_opts(&key, content.into(), mode.into()).await)
            .await
            .map(drop)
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
        self.write(file, content, PutMode::Create).await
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
        let delete = async |bucket: AmazonS3, key| {
            let keys = bucket.list(Some(&key)).map_ok(|object| object.location);
            // A marker `folder/` is listed as `folder`, which would name a file beside the folder.
            let inside = keys.try_filter(move |found| std::future::ready(*found != key));
            bucket.delete_stream(inside.boxed()).try_for_each(async |_| Ok(())).await
        };
        self.call("delete", folder, delete).await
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

    async fn complete(&self, upload: &PendingUpload) -> Result<()> {
        let parts = upload.parts.iter().map(|id| PartId { content_id: id.clone() }).collect();
        let complete = async |bucket: AmazonS3, key| bucket.complete_multipart(&key, &upload.id, parts).await;
        self.call("commit", &upload.location, complete).await.map(drop)
    }

    async fn abort(&self, upload: &PendingUpload) -> Result<()> {
        let abort = async |bucket: AmazonS3, key| bucket.abort_multipart(&key, &upload.id).await;
        if_found(self.call("abort the upload of", &upload.location, abort).await).map(drop)
    }
}

fn status(root: &Location, object: ObjectMeta) -> FileStatus {
    FileStatus { location: root.join(object.location), size: object.size, etag: object.e_tag.unwrap_or_default() }
}

/// Sorts a listing, and drops the folder's own marker.
fn files_in(folder: &Location, mut files: Vec<FileStatus>) -> Vec<FileStatus> {
    files.retain(|file| file.location.below(folder).is_some());
    files.sort_by(|a, b| a.location.cmp(&b.location));
    files
}
