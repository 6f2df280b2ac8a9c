//! Inputs that would give a wrong answer, or fail late, as their listing shows.

use std::collections::BTreeSet;

use mayflow_io::fs::{FileSystem, if_found};
use mayflow_protocol::{
    Error, Location, Result,
    plan::FileRange,
    spec::{LOCK_FILE, SUCCESS_FILE, SuccessMarker},
};

use super::listing::{Listing, in_parallel};

/// Refuses an output that holds part of a table, or two tables at once.
pub(super) async fn check_committed(fs: &dyn FileSystem, listing: &Listing) -> Result<()> {
    for output in &listing.locked {
        let parts: BTreeSet<_> = read_marker(fs, output).await?.into_iter().flat_map(|marker| marker.parts).collect();
        let mut names =
            listing.files.iter().filter(|file| file.size > 0).filter_map(|file| file.location.below(output));
        if !names.all(|name| parts.contains(name)) {
            return Err(Error::invalid(format!(
                "{output} is being committed. Wait for its job or, if that has ended, see what it left and delete {LOCK_FILE}"
            )));
        }
    }
    Ok(())
}

/// Refuses a folder that gave no file though it has some, unless it is the output of a job that wrote none.
pub(super) async fn check_none_skipped(fs: &dyn FileSystem, folder: &Location) -> Result<()> {
    let all = fs.list(folder, None).await?;
    let Some(example) = all.iter().max_by_key(|file| file.size) else { return Ok(()) };
    if read_marker(fs, folder).await?.is_some_and(|marker| marker.parts.is_empty()) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "every file of the input {folder} is hidden or unfinished, and so skipped, such as {}. Name such files one by one, or rename them",
        example.location
    )))
}

/// A listing shows an archived object's class even once it is restored, so only a read can tell.
pub(super) async fn check_not_archived(fs: &dyn FileSystem, listing: &Listing, files: &[FileRange]) -> Result<()> {
    let is_archived =
        |file: &&FileRange| file.size > 0 && listing.find(&file.location).is_some_and(|it| it.is_archived);
    let archived: Vec<_> = files.iter().filter(is_archived).map(|file| file.location.clone()).collect();
    let count = archived.len();
    let read = in_parallel(archived, |file| async move { fs.get_range(&file, 0..1, None).await }).await;
    read.map(drop)
        .map_err(|error| error.context(format_args!("{count} of the input's files are in Glacier or Deep Archive")))
}

/// None if the folder has no marker of Mayflow's.
async fn read_marker(fs: &dyn FileSystem, folder: &Location) -> Result<Option<SuccessMarker>> {
    let content = if_found(fs.get(&folder.join(SUCCESS_FILE)).await)?;
    Ok(content.and_then(|content| serde_json::from_slice(&content).ok()))
}
