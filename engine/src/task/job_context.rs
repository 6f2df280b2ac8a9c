//! What one process keeps for one job.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use mayflow_io::{blocking::Io, shared_files::SharedFiles, store::Store};
use mayflow_protocol::{
    Error, JobId, Location, Result,
    child::Slot,
    lock,
    plan::{Cuts, Page, Plan},
    settings::{SORT_MB, Settings},
    shuffle::ShuffleInputs,
    spec::JobSpec,
    stage::StageInputs,
};
use tempfile::TempDir;

use super::{local_code::LocalCode, side_files::SideFiles};
use crate::{arena::ArenaPool, attempt::Secrets, subprocess::Server};

/// A job's spec, and what its attempts in this process share.
pub struct JobContext {
    pub(super) id: JobId,
    pub(super) spec: JobSpec,
    /// Those of each stage.
    pub(super) settings: Vec<Settings>,
    pub(super) store: Store,
    pub(super) io: Io,
    pub(super) scratch: PathBuf,
    pub(super) shared: SharedFiles,
    pub(super) slot: Slot,
    pub(super) arenas: Arc<ArenaPool>,
    pub(super) idle_servers: Arc<Mutex<Vec<Server>>>,
    pub(super) secrets: Kept<(), Secrets>,
    pub(super) plan: Kept<(), Plan>,
    pub(super) stage_inputs: Kept<Location, StageInputs>,
    pub(super) broadcasts: Kept<Location, TempDir>,
    pub(super) splits: Kept<Location, Page>,
    pub(super) cuts: Kept<Location, Cuts>,
    pub(super) shuffle_inputs: Kept<Location, ShuffleInputs>,
    pub(super) side_files: Kept<(), SideFiles>,
    pub(super) shared_digest: Kept<(u32, LocalCode), String>,
}

/// The last thing of one kind that was made. The next attempt usually wants the same.
pub(super) struct Kept<K, T>(Mutex<Option<(K, Arc<T>)>>);

impl<K: PartialEq, T> Kept<K, T> {
    fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(super) fn get(&self, key: K, make: impl FnOnce(&K) -> Result<T>) -> Result<Arc<T>> {
        match &mut *lock(&self.0) {
            Some((kept, value)) if *kept == key => Ok(value.clone()),
            latest => make(&key).map(|value| latest.insert((key, Arc::new(value))).1.clone()),
        }
    }
}

impl JobContext {
    /// Reads the spec of `id` from `store`. Attempts will spill to `scratch`, and each has a `slot`.
    pub async fn load(store: Store, id: JobId, scratch: PathBuf, shared: SharedFiles, slot: Slot) -> Result<Arc<Self>> {
        let mut spec = store.spec(id).await?;
        if let Some(memory_mb) = slot.memory_mb.filter(|_| !spec.settings.has(&SORT_MB)) {
            // The rest is for buffers, the job's own code and any command.
            let sort_mb = spec.settings.get(&SORT_MB).min(u64::from(memory_mb / 4).max(1));
            spec.settings.set(SORT_MB.name, &sort_mb.to_string())?;
        }
        Ok(Arc::new(Self {
            id,
            io: Io::new(store.fs_for(&spec)),
            settings: (0..=spec.last_stage()).map(|stage| spec.settings_of(stage)).collect::<Result<_>>()?,
            spec,
            store,
            scratch,
            shared,
            slot,
            arenas: Arc::default(),
            idle_servers: Arc::default(),
            secrets: Kept::new(),
            plan: Kept::new(),
            stage_inputs: Kept::new(),
            broadcasts: Kept::new(),
            splits: Kept::new(),
            cuts: Kept::new(),
            shuffle_inputs: Kept::new(),
            side_files: Kept::new(),
            shared_digest: Kept::new(),
        }))
    }

    /// The job's spec.
    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    /// Hides the secrets that an attempt has fetched.
    pub(super) fn hide_secrets(&self, error: Error) -> Error {
        match &*lock(&self.secrets.0) {
            Some((_, secrets)) => Error::new(error.kind(), secrets.hide_in(error.to_string())),
            None => error,
        }
    }
}
