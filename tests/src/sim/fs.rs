//! A store like S3, whose calls fail before or after taking effect, or land long after they failed.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use mayflow_io::fs::{Children, FileSystem, locate};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::{FileStatus, PendingUpload},
    spec::{SUCCESS_FILE, SuccessMarker},
};

use super::{process::Process, world::State};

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

fn not_found(what: &Location) -> Error {
    Error::new(ErrorKind::NotFound, format!("{what} does not exist"))
}

impl State {
    fn write(&mut self, file: Location, content: Bytes) {
        self.record("  holding", &content);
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
        let Some((folder, _)) = changed.as_str().rsplit_once('/').filter(|_| changed.as_str().contains("/out-")) else {
            return;
        };
        let output = locate(folder).unwrap();
        let Some(marker) = self.files.get(&output.join(SUCCESS_FILE)) else { return };
        let marker: SuccessMarker = serde_json::from_slice(marker).unwrap();
        if let Some(part) = marker.parts.iter().find(|part| !self.files.contains_key(&output.join(part))) {
            self.checker.violations.push(format!("{output} is marked, and lacks {part}"));
        }
    }

    pub(super) fn below(&self, folder: &Location) -> Vec<FileStatus> {
        let inside = self.files.range(folder.join("")..).take_while(|(file, _)| file.below(folder).is_some());
        inside.map(|(file, content)| status(file, content)).collect()
    }
}

fn status(file: &Location, content: &Bytes) -> FileStatus {
    FileStatus { location: file.clone(), size: content.len() as u64, etag: String::new() }
}

#[async_trait]
impl FileSystem for SimFs {
    async fn get(&self, file: &Location) -> Result<Bytes> {
        let key = file.clone();
        self.call("gets", file, move |state| state.files.get(&key).cloned().ok_or_else(|| not_found(&key))).await
    }

    async fn get_range(&self, file: &Location, range: Range<u64>, _: Option<&str>) -> Result<Bytes> {
        Ok(self.get(file).await?.slice(range.start as usize..range.end as usize))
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

    async fn list(&self, folder: &Location, after: Option<&Location>) -> Result<Vec<FileStatus>> {
        let key = folder.clone();
        let files = self.call("lists", folder, move |state| Ok(state.below(&key))).await?;
        Ok(files.into_iter().filter(|file| Some(&file.location) > after).collect())
    }

    async fn children(&self, folder: &Location) -> Result<Option<Children>> {
        let mut children = Children::default();
        for file in self.list(folder, None).await? {
            match file.location.below(folder).and_then(|path| path.split_once('/')) {
                Some((name, _)) => children.folders.push(folder.join(name)),
                None => children.files.push(file),
            }
        }
        children.folders.dedup();
        Ok(Some(children).filter(|children| *children != Children::default()))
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

    /// As on MinIO, a second completion fails.
    async fn complete(&self, upload: &PendingUpload) -> Result<()> {
        let (id, file) = (upload.id.clone(), upload.location.clone());
        self.call("completes", &upload.location, move |state| {
            let open = state.uploads.remove(&id).ok_or_else(|| not_found(&file))?;
            state.checker.on_completion(open.attempt);
            state.write(file, open.content);
            Ok(())
        })
        .await
    }

    async fn abort(&self, upload: &PendingUpload) -> Result<()> {
        let id = upload.id.clone();
        self.call("aborts", &upload.location, move |state| Ok(state.uploads.remove(&id))).await.map(drop)
    }
}
