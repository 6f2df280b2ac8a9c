//! The files that a job's attempts have left for the commit, and whether they can all stand in one folder.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use mayflow_io::store::{PARALLEL_REQUESTS, Store, stem};
use mayflow_protocol::{
    AttemptId, Error, ErrorKind, JobId, Result, file::PendingUpload, output::check_file_name, spec::JobSpec,
    task::Manifest,
};

/// The uploads of `winners`. Fails as `Invalid` if completing them could not give the right output.
pub(crate) async fn read_checked_manifests(store: &Store, spec: &JobSpec, winners: &[AttemptId]) -> Result<Manifest> {
    let read = async |winner| store.read::<Manifest>(&store.layout.manifest(winner)).await;
    let manifests = futures::stream::iter(winners.to_vec()).map(read).buffered(PARALLEL_REQUESTS);
    let uploads: Manifest = manifests.try_concat().await?;
    check_names(spec, &uploads)?;
    Ok(uploads)
}

/// The uploads of some attempts, as far as their manifests can be read.
#[derive(Default)]
pub(crate) struct KnownUploads {
    pub(crate) uploads: Manifest,
    /// Why there may be more.
    pub(crate) gap: Option<Error>,
}

impl KnownUploads {
    fn add(mut self, manifest: Result<Manifest>) -> Result<Self> {
        match manifest {
            Ok(uploads) => self.uploads.extend(uploads),
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(error) => self.gap = Some(error),
        }
        Ok(self)
    }
}

/// The uploads of `attempts`. Only an outage is an error.
pub(crate) async fn read_manifests(store: &Store, attempts: &[AttemptId]) -> Result<KnownUploads> {
    let read = async |attempt| store.read::<Manifest>(&store.layout.manifest(attempt)).await;
    let mut manifests = futures::stream::iter(attempts.to_vec()).map(read).buffered(PARALLEL_REQUESTS);
    let mut known = KnownUploads::default();
    while let Some(manifest) = manifests.next().await {
        known = known.add(manifest)?;
    }
    Ok(known)
}

/// The same for every attempt that left a manifest. It serves a job whose log cannot tell which won.
pub(crate) async fn read_all_manifests(store: &Store, job: JobId) -> Result<KnownUploads> {
    let files = match store.fs.list(&store.layout.manifests(job), None).await {
        Ok(files) => files,
        Err(error) => return KnownUploads::default().add(Err(error)),
    };
    let attempts: Vec<AttemptId> = files.iter().filter_map(|file| stem(&file.location)).collect();
    read_manifests(store, &attempts).await
}

fn check_names(spec: &JobSpec, uploads: &[PendingUpload]) -> Result<()> {
    let output = &spec.output;
    let mut names = BTreeSet::new();
    for PendingUpload { location, .. } in uploads {
        let outside = || Error::invalid(format!("a task wrote {location}, which is not in the job's output"));
        let name = location.below(output).ok_or_else(outside)?;
        check_file_name(output, name)?;
        if !spec.has_written(name) {
            return Err(Error::invalid(format!("a task wrote {location}, which could be an earlier job's name too")));
        }
        if !names.insert(name) {
            return Err(Error::invalid(format!(
                "two tasks wrote {location}. Put the task's number in such a file's name"
            )));
        }
    }
    // On S3, one name can be both an object and a folder.
    if output.as_s3().is_some() {
        return Ok(());
    }
    for name in &names {
        let mut folders = name.match_indices('/').map(|(end, _)| &name[..end]);
        if let Some(file) = folders.find(|folder| names.contains(folder)) {
            return Err(Error::invalid(format!(
                "tasks wrote both {file} and {name}, and in {output} a name cannot be a file and a folder. Rename one"
            )));
        }
    }
    Ok(())
}
