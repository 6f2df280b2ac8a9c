//! `_SUCCESS`, and what must be on disk before it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use mayflow_io::{fs::if_found, store::Store};
use mayflow_protocol::{
    Error, JobId, Location, Result,
    file::PendingUpload,
    output::{Append, BAD_RECORDS_FOLDER, SUCCESS_FILE, SuccessMarker, replaced_partitions, tag_in},
    settings::FSYNC,
    spec::JobSpec,
    table::Notes,
};
use mayflow_tables::{name_of_partition, partition_in};

/// What a commit in place takes over from the table that was there.
#[derive(Default)]
pub(super) struct Inheritance {
    pub(super) parts: Vec<String>,
    pub(super) sizes: BTreeMap<String, u64>,
    pub(super) rows: BTreeMap<String, u64>,
    pub(super) appends: BTreeMap<String, Append>,
    /// With the job's own changes.
    pub(super) notes: Notes,
    /// The name of each part that it does not take over, and its rows.
    pub(super) replaced: Vec<(String, Option<u64>)>,
}

/// The marker of an output that has `uploads`, after what is `kept` of earlier jobs.
pub(super) fn content(job: JobId, spec: &JobSpec, uploads: &[PendingUpload], kept: Inheritance) -> Result<Bytes> {
    let sized = |upload: &PendingUpload| Some((upload.location.below(&spec.output)?.to_owned(), upload.size));
    let (bad, own): (Vec<_>, Vec<_>) =
        uploads.iter().filter_map(sized).partition(|(name, _)| name.starts_with(BAD_RECORDS_FOLDER));
    let bad_records = bad.into_iter().map(|(name, _)| name).collect();
    let Inheritance { mut parts, mut sizes, mut rows, mut appends, mut notes, replaced } = kept;
    notes.retain(|_, value| *value != 0);
    let counted = |upload: &PendingUpload| Some((upload.location.below(&spec.output)?.to_owned(), upload.rows?));
    let counted: Vec<_> = uploads.iter().filter_map(counted).collect();
    let old = replaced.iter().map(|(name, rows)| (partition_of(name), *rows));
    let new = counted.iter().map(|(name, rows)| (partition_of(name), *rows));
    let replaced = if spec.replaces_rows() { replaced_partitions(old, new) } else { Vec::new() };
    rows.extend(counted);
    if let Some((key, tag)) = spec.append_key().zip(spec.tag()) {
        appends.insert(key.to_owned(), Append { job, tag, files: own.len() as u64 });
    }
    parts.extend(own.iter().map(|(name, _)| name.clone()));
    sizes.extend(own);
    let marker = SuccessMarker {
        version: SuccessMarker::VERSION,
        write_id: spec.write_id,
        job,
        parts,
        sizes,
        rows,
        bad_records,
        appends,
        notes,
        replaced,
    };
    encode(&marker)
}

/// The folder of the file `name`.
pub(super) fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn partition_of(name: &str) -> String {
    name_of_partition(&partition_in(folder_of(name)))
}

/// A compaction replaces an append's files and keeps its rows, so its key stays, with fewer files to account for.
pub(super) fn discount<'a>(appends: &mut BTreeMap<String, Append>, replaced: impl Iterator<Item = &'a str>) {
    let mut gone = BTreeMap::<&str, u64>::new();
    for tag in replaced.filter(|name| !name.starts_with(BAD_RECORDS_FOLDER)).filter_map(tag_in) {
        *gone.entry(tag).or_default() += 1;
    }
    for Append { tag, files, .. } in appends.values_mut() {
        *files = files.saturating_sub(gone.get(tag.as_str()).copied().unwrap_or(0));
    }
}

pub(super) fn encode(marker: &SuccessMarker) -> Result<Bytes> {
    let json = serde_json::to_string(marker).map_err(|error| Error::other(error.to_string()))?;
    Ok((json + "\n").into())
}

/// The attempts synced the parts' bytes; this syncs their names.
pub(super) async fn sync_names(store: &Store, spec: &JobSpec, uploads: &[PendingUpload]) -> Result<()> {
    let files: Vec<_> = uploads.iter().map(|upload| &upload.location).collect();
    sync_folders(store, spec, files.into_iter()).await
}

/// Syncs the output, and each folder in it that leads to any of `files` and still exists.
pub(super) async fn sync_folders(store: &Store, spec: &JobSpec, files: impl Iterator<Item = &Location>) -> Result<()> {
    if !spec.settings.get(&FSYNC) {
        return Ok(());
    }
    let mut folders = BTreeSet::from([spec.output.clone()]);
    for name in files.filter_map(|file| file.below(&spec.output)) {
        folders.extend(name.match_indices('/').map(|(end, _)| spec.output.join(&name[..end])));
    }
    for folder in folders {
        if_found(store.fs.sync(&folder).await)?;
    }
    Ok(())
}

/// Syncs the marker itself.
pub(super) async fn sync(store: &Store, spec: &JobSpec) -> Result<()> {
    if spec.settings.get(&FSYNC) {
        store.fs.sync(&spec.output.join(SUCCESS_FILE)).await?;
        store.fs.sync(&spec.output).await?;
    }
    Ok(())
}
