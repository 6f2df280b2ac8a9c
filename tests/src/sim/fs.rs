//! A store like S3, whose calls fail before or after taking effect, or land long after they failed.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use mayflow_io::fs::{Children, FileSystem, StagedUpload, UploadOptions};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::{FileStatus, PendingUpload},
    output::{SUCCESS_FILE, SuccessMarker},
};

use super::{
    lakes::lake_folder,
    memory::{self, not_found, status},
    process::Process,
    world::{OpenUpload, State},
};

#[derive(Clone)]
pub(super) struct SimFs {
    pub(super) process: Process,
    /// Only a JobTracker is ever denied: a task that is denied just fails.
    pub(super) is_job_tracker: bool,
}

impl SimFs {
    pub(super) async fn call<T: 'static>(
        &self,
        verb: &'static str,
        target: &Location,
        effect: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let process = &self.process;
        let world = &process.world;
        let name = process.name.clone();
        let target = target.clone();
        let is_job_tracker = self.is_job_tracker;
        let effect = move |state: &mut State| {
            state.record(format_args!("{name} {verb}"), target.as_str().as_bytes());
            if is_job_tracker && state.denies(verb, &target) {
                state.count("calls denied");
                return Err(Error::new(ErrorKind::Denied, format!("cannot use {target}: access denied")));
            }
            effect(state)
        };
        let unavailable = Err(Error::new(ErrorKind::Unavailable, "the simulated store failed"));
        process.step().await;
        world.sleep(1..20).await;
        if world.strikes("calls failed before", |faults| faults.call_fails_before) {
            return unavailable;
        }
        if world.strikes("calls landed late", |faults| faults.call_lands_late) {
            let world = world.clone();
            tokio::spawn(async move {
                world.sleep(1..5000).await;
                effect(&mut world.state()).is_ok()
            });
            return unavailable;
        }
        let result = effect(&mut world.state());
        process.step().await;
        world.sleep(1..20).await;
        if world.strikes("calls failed after", |faults| faults.call_fails_after) { unavailable } else { result }
    }
}

impl State {
    fn write(&mut self, file: Location, content: Bytes) {
        // The libraries of tables write their fields in any order.
        self.record("  holding", if file.is_within(&lake_folder()) { &[] } else { &content });
        self.checker.on_write(&file, &content);
        self.files.insert(file.clone(), content);
        self.check_marked_output(&file);
    }

    fn remove(&mut self, file: &Location) {
        self.files.remove(file);
        self.check_marked_output(file);
    }

    /// At every moment, an output that has `_SUCCESS` has each part that it names.
    fn check_marked_output(&mut self, changed: &Location) {
        let mut folders = std::iter::successors(changed.parent(), Location::parent);
        let Some(output) = folders.find(|folder| folder.name().starts_with("out-")) else { return };
        let Some(marker) = self.files.get(&output.join(SUCCESS_FILE)) else { return };
        let marker: SuccessMarker = serde_json::from_slice(marker).unwrap();
        if let Some(part) = marker.parts.iter().find(|part| !self.files.contains_key(&output.join(part))) {
            self.checker.violations.push(format!("{output} is marked, and lacks {part}"));
        }
    }

    pub(super) fn below(&self, folder: &Location) -> Vec<FileStatus> {
        memory::below(&self.files, folder)
    }
}

#[async_trait]
impl FileSystem for SimFs {
    async fn get(&self, file: &Location) -> Result<Bytes> {
        let key = file.clone();
        self.call("gets", file, move |state| state.files.get(&key).cloned().ok_or_else(|| not_found(&key))).await
    }

    async fn get_range(&self, file: &Location, range: Range<u64>, etag: Option<&str>) -> Result<Bytes> {
        memory::slice(file, &self.get(file).await?, range, etag)
    }

    async fn head(&self, file: &Location) -> Result<Option<FileStatus>> {
        let key = file.clone();
        self.call("heads", file, move |state| Ok(state.files.get(&key).map(|content| status(&key, content)))).await
    }

    async fn put(&self, file: &Location, content: Bytes) -> Result<()> {
        let key = file.clone();
        self.call("puts", file, |state| {
            state.write(key, content);
            Ok(())
        })
        .await
    }

    async fn create(&self, file: &Location, content: Bytes) -> Result<()> {
        let key = file.clone();
        self.call("creates", file, |state| {
            // S3 also refuses a write that races with another, and the client's own repeat of one that was applied.
            let conflict = state.strikes("false conflicts", |faults| faults.false_conflict);
            let applied = !state.files.contains_key(&key) && (!conflict || state.random.bool());
            if applied {
                state.write(key, content);
            }
            if applied && !conflict { Ok(()) } else { Err(Error::new(ErrorKind::AlreadyExists, "it already exists")) }
        })
        .await
    }

    async fn replace(&self, file: &Location, content: Bytes, etag: &str) -> Result<()> {
        let key = file.clone();
        let etag = etag.to_owned();
        self.call("replaces", file, move |state| {
            memory::check_version(&state.files, &key, &etag)?;
            state.write(key, content);
            Ok(())
        })
        .await
    }

    async fn list(&self, folder: &Location, after: Option<&Location>) -> Result<Vec<FileStatus>> {
        let key = folder.clone();
        let files = self.call("lists", folder, move |state| Ok(state.below(&key))).await?;
        Ok(files.into_iter().filter(|file| Some(&file.location) > after).collect())
    }

    async fn children(&self, folder: &Location) -> Result<Option<Children>> {
        Ok(memory::children(self.list(folder, None).await?, folder))
    }

    async fn delete(&self, file: &Location) -> Result<()> {
        let key = file.clone();
        self.call("deletes", file, move |state| {
            state.remove(&key);
            Ok(())
        })
        .await
    }

    async fn delete_folder(&self, folder: &Location) -> Result<()> {
        self.delete_files(folder, self.list(folder, None).await?.into_iter().map(|file| file.location).collect()).await
    }

    async fn delete_files(&self, folder: &Location, files: Vec<Location>) -> Result<()> {
        // In batches, so that a crash can leave some.
        for batch in files.chunks(8).map(<[_]>::to_vec) {
            self.call("deletes in", folder, move |state| {
                batch.iter().for_each(|file| state.remove(file));
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn begin_upload(&self, file: &Location, options: UploadOptions) -> Result<Box<dyn StagedUpload>> {
        let pending = memory::pending(file, &options);
        let id = pending.id.clone();
        let open = OpenUpload { content: Vec::new(), attempt: id.split('.').next().and_then(|name| name.parse().ok()) };
        self.call("begins", file, move |state| Ok(state.uploads.insert(id, open).is_some())).await?;
        Ok(Box::new(SimUpload { fs: self.clone(), pending }))
    }

    /// As on MinIO, a second completion fails.
    async fn complete(&self, upload: &PendingUpload) -> Result<()> {
        let id = upload.id.clone();
        let file = upload.location.clone();
        self.call("completes", &upload.location, move |state| {
            let open = state.uploads.remove(&id).ok_or_else(|| not_found(&file))?;
            if let Some(attempt) = open.attempt {
                state.checker.on_completion(attempt, &file);
            }
            state.write(file, open.content.into());
            Ok(())
        })
        .await
    }

    async fn abort(&self, upload: &PendingUpload) -> Result<()> {
        let id = upload.id.clone();
        self.call("aborts", &upload.location, move |state| Ok(state.uploads.remove(&id))).await.map(drop)
    }
}

struct SimUpload {
    fs: SimFs,
    pending: PendingUpload,
}

#[async_trait]
impl StagedUpload for SimUpload {
    fn pending(&self) -> &PendingUpload {
        &self.pending
    }

    fn part_bytes(&self) -> usize {
        memory::PART_BYTES
    }

    async fn append(&mut self, part: Vec<u8>) -> Result<Vec<u8>> {
        self.pending.size += part.len() as u64;
        let id = self.pending.id.clone();
        let put_part = move |state: &mut State| {
            let aborted = Error::new(ErrorKind::NotFound, "the upload was aborted");
            state.uploads.get_mut(&id).map(|open| open.content.extend(part)).ok_or(aborted)
        };
        self.fs.call("uploads", &self.pending.location, put_part).await?;
        Ok(Vec::new())
    }

    async fn finish(self: Box<Self>, _sync: bool) -> Result<PendingUpload> {
        Ok(self.pending)
    }
}
