//! A worker's own folder on local disk.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use mayflow_protocol::{Error, Result};
use tempfile::TempDir;

const PREFIX: &str = "mayflow-worker-";
/// Written once the folder is locked, so that a sweep can tell a dead worker's folder from a new one's.
const OWNED: &str = "owned";

/// A private folder that is deleted on drop, or by the next worker if this one is killed.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// Makes a folder in `parent`, and deletes those there whose workers are dead.
    pub fn create(parent: &Path) -> Result<Self> {
        let create = || {
            fs::create_dir_all(parent)?;
            let folder = private_folder(&std::path::absolute(parent)?, PREFIX)?;
            let lock = File::open(folder.path())?;
            lock.lock()?;
            File::create(folder.path().join(OWNED))?;
            Ok(Self { folder, _lock: lock })
        };
        let scratch = create()
            .map_err(|error| Error::io(format_args!("make a scratch folder in {}", parent.display()), &error))?;
        if let Err(error) = sweep(parent) {
            tracing::warn!(%error, "could not delete a dead worker's scratch folder");
        }
        Ok(scratch)
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The bytes left on its disk.
    pub(crate) fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(self.path())?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

pub(crate) fn private_folder(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(fs::Permissions::from_mode(0o700)).tempdir_in(parent)
}

fn sweep(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        let is_ours =
            |metadata: fs::Metadata| metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw();
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(is_ours)
            && let Ok(folder) = File::open(entry.path())
            && entry.path().join(OWNED).exists()
            && folder.try_lock().is_ok()
        {
            // Its own worker, or another sweep, may have got there first.
            fs::remove_dir_all(entry.path())
                .or_else(|error| if entry.path().exists() { Err(error) } else { Ok(()) })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dead_workers_folders_are_swept() {
        let parent = tempfile::tempdir().unwrap();
        let alive = Scratch::create(parent.path()).unwrap();
        let dead = Scratch::create(parent.path()).unwrap().folder.keep();
        let _next = Scratch::create(parent.path()).unwrap();
        assert!(alive.path().exists());
        assert!(!dead.exists());
    }
}
