//! Which cluster a client talks to.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use mayflow_io::{
    bus::{Bus, Nats, NatsAccess},
    fs::locate_path,
    process,
};
use mayflow_protocol::{Error, Location, Result};

use crate::job::locate_given;

const PRIVATE: u32 = 0o700;

/// Where a [`JobClient`](crate::JobClient) keeps state, and where its jobs run.
///
/// With an `s3://` store or a NATS URL, jobs go to that cluster. Otherwise they run on the embedded cluster.
#[derive(Clone, Default)]
#[must_use]
pub struct ClientOptions {
    store: Option<PathBuf>,
    nats: Option<String>,
    nats_access: NatsAccess,
    pub(crate) s3_endpoint: Option<String>,
    local: bool,
    slots: Option<u32>,
}

impl ClientOptions {
    /// The embedded cluster, with its state in the user's state directory. The environment is not read.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads `MAYFLOW_STORE`, `MAYFLOW_NATS` and its credentials, and `MAYFLOW_S3_ENDPOINT` or else `AWS_ENDPOINT_URL`.
    pub fn from_env() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let text = |name| variable(name).map(|value| value.to_string_lossy().into_owned());
        Self {
            store: variable("MAYFLOW_STORE").map(Into::into),
            nats: text("MAYFLOW_NATS"),
            nats_access: NatsAccess::from_env(),
            s3_endpoint: text("MAYFLOW_S3_ENDPOINT")
                .or_else(|| text("AWS_ENDPOINT_URL_S3"))
                .or_else(|| text("AWS_ENDPOINT_URL")),
            ..Self::default()
        }
    }

    /// Sets where state lives: `s3://bucket/prefix`, or a folder.
    pub fn store(mut self, store: impl AsRef<Path>) -> Self {
        self.store = Some(store.as_ref().to_owned());
        self
    }

    /// Sets the cluster's NATS URL. A client works without one, and only learns of changes up to a second later.
    pub fn nats(mut self, url: impl Into<String>) -> Self {
        self.nats = Some(url.into());
        self
    }

    /// Logs in to NATS with a `.creds` file. A token, or a user and a password, can stand in the URL.
    pub fn nats_credentials(mut self, file: impl AsRef<Path>) -> Self {
        self.nats_access.credentials_file = Some(file.as_ref().to_owned());
        self
    }

    /// Sets an S3-compatible endpoint, in place of AWS.
    pub fn s3_endpoint(mut self, url: impl Into<String>) -> Self {
        self.s3_endpoint = Some(url.into());
        self
    }

    /// Runs jobs on the embedded cluster whatever else is set. An `s3://` store is then left alone.
    pub fn local(mut self) -> Self {
        self.local = true;
        self
    }

    /// Sets how many tasks the embedded cluster runs at once. The default is one for each core.
    pub fn slots(mut self, slots: u32) -> Self {
        self.slots = Some(slots.max(1));
        self
    }

    pub(crate) fn named_store(&self) -> Result<Option<Location>> {
        self.store.as_deref().map(locate_given).transpose()
    }

    /// The store's root. A local one is made if it is missing.
    pub(crate) fn root(&self) -> Result<Location> {
        match self.named_store()? {
            Some(store) if store.as_s3().is_none() => make_private(store, false),
            Some(store) if !self.local => Ok(store),
            _ => {
                let state = dirs::state_dir().or_else(dirs::data_local_dir);
                let state = state
                    .ok_or_else(|| Error::invalid("there is no home directory to keep state in. Set MAYFLOW_STORE"))?;
                make_private(locate_path(&state.join("mayflow"))?, true)
            }
        }
    }

    pub(crate) async fn connect_bus(&self) -> Result<Option<Bus>> {
        let Some(url) = self.nats.as_deref().filter(|_| !self.local) else { return Ok(None) };
        Ok(Some(Bus::new(Arc::new(Nats::connect(url, &self.nats_access).await?), &self.root()?)))
    }

    pub(crate) fn slot_count(&self) -> u32 {
        self.slots.unwrap_or_else(process::cores)
    }
}

/// A store holds jobs' variables, code and data. A folder that its user made keeps its permissions, so it can be shared.
fn make_private(store: Location, is_default: bool) -> Result<Location> {
    let folder = Path::new(store.as_str());
    let make = || {
        folder.parent().map_or(Ok(()), fs::create_dir_all)?;
        match fs::DirBuilder::new().mode(PRIVATE).create(folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            Err(_) if is_default => fs::set_permissions(folder, fs::Permissions::from_mode(PRIVATE)),
            _ => Ok(()),
        }
    };
    make().map_err(|error| Error::io(format_args!("use {store} for state (MAYFLOW_STORE sets where)"), &error))?;
    Ok(store)
}

/// Leaves out the NATS URL, which may hold a password.
impl std::fmt::Debug for ClientOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClientOptions").field("store", &self.store).field("local", &self.local).finish_non_exhaustive()
    }
}
