//! Keeping an embedded job's finished maps, for the same job to use if this one is killed.
//!
//! A map's files get a second name in the job's own folder, which costs no copy. A later job with the same fingerprint
//! takes that folder over, and gives them their first names again.

use std::{
    collections::HashMap,
    fs,
    io::{self, Write},
    path::Path,
    sync::{Arc, Once},
};

use mayflow_engine::task::JobContext;
use mayflow_io::{Clock, store::Store};
use mayflow_protocol::{
    AttemptId, BoxError, JobId, Location, Result,
    counters::{Count, JOB},
    envelope::STORE,
    file::PendingUpload,
    settings::RESUME,
    spec::JobSpec,
    summary,
    task::{Manifest, Success},
};
use serde::{Deserialize, Serialize};

use crate::Registry;

/// One line of a folder's list.
#[derive(Clone, Serialize, Deserialize)]
struct FinishedMap {
    attempt: AttemptId,
    success: Success,
    /// The name below the output, and the size, of each file that it staged.
    files: Vec<(String, u64)>,
    /// What stands in those names for the job that wrote them.
    tag: Option<String>,
}

pub(super) struct FinishedMaps {
    store: Store,
    context: Arc<JobContext>,
    folder: Location,
    /// It is named after the job's fingerprint.
    list: fs::File,
    earlier: HashMap<u32, FinishedMap>,
    warning: Once,
}

impl FinishedMaps {
    /// None if the job keeps none.
    pub(super) async fn open(
        store: &Store,
        job: JobId,
        context: Arc<JobContext>,
        code: Registry,
    ) -> Result<Option<Self>, BoxError> {
        let spec = context.spec();
        if spec.cache.is_some() {
            return Ok(None);
        }
        let shared = context.clone();
        let fingerprint = tokio::task::spawn_blocking(move || shared.fingerprint(&code.0)).await??;
        let Some(fingerprint) = fingerprint else { return Ok(None) };
        let folder = store.layout.finished_maps_of(job);
        take_over(store, &folder, &fingerprint).await?;
        if !spec.settings.get(&RESUME) {
            // They are stale, so no later run may use them either.
            store.fs.delete_folder(&folder).await?;
        }
        fs::create_dir_all(folder.as_str())?;
        let mut list =
            fs::File::options().read(true).append(true).create(true).open(folder.join(fingerprint).as_str())?;
        let mut lines = Vec::new();
        io::copy(&mut list, &mut lines)?;
        // The kill may have cut a line short.
        let earlier = lines.split(|byte| *byte == b'\n').filter_map(|line| STORE.decode::<FinishedMap>(line).ok());
        let earlier = earlier.map(|map| (map.attempt.task.index, map)).collect();
        Ok(Some(Self { store: store.clone(), context, folder, list, earlier, warning: Once::new() }))
    }

    pub(super) async fn keep(&self, attempt: AttemptId, success: &Success) -> Result<(), BoxError> {
        let spec = self.spec();
        let manifest: Manifest =
            if success.has_files { self.store.read(&self.store.layout.manifest(attempt)).await? } else { Vec::new() };
        // An upload to S3 is aborted when its job is killed.
        if success.stopped_at.is_some() || (success.has_files && spec.output.as_path().is_none()) {
            return Ok(());
        }
        if success.shuffle_bytes > 0 {
            link(self.store.layout.shuffle_object(attempt, spec).as_str(), &self.folder.join(attempt))?;
        }
        let mut files = Vec::new();
        for (number, upload) in manifest.iter().enumerate() {
            link(&upload.id, &self.kept_file(attempt, number))?;
            files.push((
                upload.location.below(&spec.output).ok_or("a file is outside the output")?.to_owned(),
                upload.size,
            ));
        }
        let line = STORE.encode(&FinishedMap { attempt, success: success.clone(), files, tag: spec.tag() })?;
        Ok((&self.list).write_all(&[b"\n", &line[..]].concat())?)
    }

    /// Makes `attempt` look as if it had run, if a killed job finished its map.
    pub(super) async fn restore(&self, attempt: AttemptId) -> Result<Option<Success>, BoxError> {
        let Some(earlier) = self.earlier.get(&attempt.task.index) else { return Ok(None) };
        let spec = self.spec();
        let mut manifest = Manifest::new();
        for (number, (name, size)) in earlier.files.iter().enumerate() {
            let kept = self.kept_file(earlier.attempt, number);
            // A name of its own, so that the attempt can still run if a later link fails.
            let staged = spec.staging_folder().join(format_args!("{attempt}.resumed-{number}"));
            link_whole(&kept, *size, &staged)?;
            let name = earlier.tag.as_ref().zip(spec.tag()).map_or(name.clone(), |(old, new)| name.replace(old, &new));
            manifest.push(PendingUpload {
                location: spec.output.join(name),
                id: staged.to_string(),
                parts: Vec::new(),
                size: *size,
            });
        }
        if !manifest.is_empty() {
            self.store.write(&self.store.layout.manifest(attempt), &manifest).await?;
        }
        let mut success = Success { is_reused: true, ..earlier.success.clone() };
        if success.shuffle_bytes > 0 {
            let object = self.store.layout.shuffle_object(attempt, spec);
            link_whole(&self.folder.join(earlier.attempt), success.shuffle_bytes, &object)?;
        }
        success.counters.add(JOB, "REUSED_MAPS", 1);
        self.warning.call_once(|| {
            tracing::warn!(
                "resuming after the {} maps that {} had finished when it was killed. If something else that they read has changed, run it again with {}=false",
                self.earlier.len(),
                earlier.attempt.job(),
                RESUME.name
            )
        });
        Ok(Some(success))
    }

    fn spec(&self) -> &JobSpec {
        self.context.spec()
    }

    fn kept_file(&self, attempt: AttemptId, number: usize) -> Location {
        self.folder.join(format_args!("{attempt}.{number}"))
    }
}

/// Makes `own` of the folder of a killed job that has this fingerprint, if there is one.
async fn take_over(store: &Store, own: &Location, fingerprint: &str) -> Result<()> {
    for (job, folder) in store.folders_in(&store.layout.finished_maps()).await? {
        let can_be_resumed = |status| summary::can_be_resumed(&status, Clock::system().now_ms());
        let is_same = Path::new(folder.join(fingerprint).as_str()).exists();
        // Only another job that takes it first makes the rename fail.
        if is_same
            && store.history(job).await?.is_some_and(can_be_resumed)
            && fs::rename(folder.as_str(), own.as_str()).is_ok()
        {
            break;
        }
    }
    Ok(())
}

fn link(file: &str, name: &Location) -> io::Result<()> {
    fs::hard_link(file, name.as_str())
}

/// A power cut may have left the file short.
fn link_whole(file: &Location, size: u64, name: &Location) -> io::Result<()> {
    if fs::metadata(file.as_str())?.len() != size {
        return Err(io::Error::other(format!("{file} is cut short")));
    }
    Path::new(name.as_str()).parent().map(fs::create_dir_all).transpose()?;
    link(file.as_str(), name)
}
