//! An output of Mayflow's, whose `_SUCCESS` names its parts.
//!
//! It is still a folder, so a file that someone adds counts, and a partition may be deleted. While a job commits, or
//! after one was killed doing so, the folder holds files that are not the table's. The lock says whose commit that is:
//!
//! | The marker | The table | Left out |
//! |---|---|---|
//! | Is an earlier job's | The old one | The files that have the committing job's tag |
//! | Is the committing job's | The new one | Every file that the marker does not name |
//!
//! Any other file that has a job's tag and that no marker names is refused: it may be of a commit that was given up, or
//! a copy that someone wants read.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use mayflow_io::fs::{Children, FileSystem, has_hidden_name, if_found};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::FileStatus,
    output::{CommitLock, LOCK_FILE, SUCCESS_FILE, SuccessMarker, tag_in, tag_of},
};

use crate::{
    pattern::starting_with,
    snapshot::{Folder, Roots, Snapshot, Table, View},
};

/// What an output's lock and marker said, at one moment.
#[derive(PartialEq, Eq)]
pub(crate) struct Output {
    pub(crate) root: Location,
    /// The write ID of the job that wrote its marker. None if it has no marker, or another tool's.
    writer: Option<u64>,
    /// The visible files that its marker names, in order.
    parts: Vec<Location>,
    /// Those of the parts that jobs wrote.
    sizes: BTreeMap<Location, u64>,
    commit: Commit,
}

#[derive(PartialEq, Eq)]
enum Commit {
    /// None is under way.
    None,
    /// A job may be adding files with this tag, which count once the marker names them.
    Adding(String),
    /// The same with no marker at all, so the job may be creating the output, whose files then have no tag.
    Unmarked(String),
    /// A job has replaced the marker, and may have files yet to delete.
    Deleting,
}

impl Output {
    /// None if `root` is no output. It must be read after the listing that it is to explain.
    ///
    /// A marker that is denied is passed over unless it `was_listed`, because a reader's rights often end at its input.
    pub(crate) async fn read(fs: &dyn FileSystem, root: Location, was_listed: bool) -> Result<Option<Self>> {
        let get = async |name| match if_found(fs.get(&root.join(name)).await) {
            Err(error) if error.kind() == ErrorKind::Denied && !was_listed => Ok(None),
            content => content,
        };
        // The lock is read first, because a commit deletes it only after writing the marker.
        let lock = get(LOCK_FILE).await?;
        let success = get(SUCCESS_FILE).await?;
        let marker = success.as_ref().and_then(|content| serde_json::from_slice::<SuccessMarker>(content).ok());
        let lock = lock.map(|lock| CommitLock::parse(&lock).ok_or_else(|| being_committed(&root))).transpose()?;
        let commit = match (lock.map(|lock| lock.write_id), &marker) {
            (None, None) => return Ok(None),
            (None, Some(_)) => Commit::None,
            (Some(job), Some(marker)) if job == marker.write_id && may_replace_files(marker) => Commit::Deleting,
            (Some(job), None) if success.is_none() => Commit::Unmarked(tag_of(job)),
            (Some(job), _) => Commit::Adding(tag_of(job)),
        };
        let names = marker.iter().flat_map(|marker| &marker.parts).filter(|name| !has_hidden_name(name));
        let mut parts: Vec<_> = names.map(|name| root.join(name)).collect();
        parts.sort();
        let sizes =
            marker.iter().flat_map(|marker| &marker.sizes).map(|(name, size)| (root.join(name), *size)).collect();
        Ok(Some(Self { writer: marker.map(|marker| marker.write_id), root, parts, sizes, commit }))
    }

    /// Whether its job wrote no file.
    pub(crate) fn is_empty(&self) -> bool {
        self.writer.is_some() && self.parts.is_empty()
    }

    /// Whether its marker alone says what is in it, and so in any output inside it.
    pub(crate) fn is_deleting(&self) -> bool {
        self.commit == Commit::Deleting
    }

    /// Whether `file` is there only because a commit is not over.
    pub(crate) fn hides(&self, file: &Location) -> bool {
        match &self.commit {
            Commit::None => false,
            Commit::Adding(tag) | Commit::Unmarked(tag) => file.name().contains(tag) && self.is_unnamed(file),
            Commit::Deleting => self.is_unnamed(file),
        }
    }

    /// Whether `view` has just what the marker names. If not, a commit may have passed while the folder was listed.
    pub(crate) fn agrees_with(&self, view: &View<'_>) -> bool {
        let differs = |file: &&FileStatus| self.is_unnamed(&file.location) || self.other_size(file).is_some();
        self.missing(view).next().is_none() && !view.files.iter().any(differs)
    }

    /// The size that `file` should have, if it has another.
    fn other_size(&self, file: &FileStatus) -> Option<u64> {
        self.sizes.get(&file.location).copied().filter(|size| *size != file.size)
    }

    /// Checks a listed file against the outputs `around` it, which are given from the innermost out.
    pub(crate) async fn check_file(fs: &dyn FileSystem, around: &[&Self], file: &FileStatus) -> Result<()> {
        let FileStatus { location, size, .. } = file;
        let mut marked = around.iter().filter(|output| output.writer.is_some());
        if let Some(output) = marked.clone().find(|output| !output.is_unnamed(location)) {
            let Some(written) = output.other_size(file) else { return Ok(()) };
            return Err(Error::invalid(format!(
                "{location} has {size} bytes, but its job wrote {written}. Restore that file or run its job again. To \
                 read it as it is, take its name out of `sizes` in {}",
                output.root.join(SUCCESS_FILE)
            )));
        }
        match marked.next().zip(tag_in(location.name())) {
            // A commit may have begun, and been taken back, between two looks at the lock.
            Some((output, tag)) if fs.head(location).await?.is_some() => Err(Error::invalid(format!(
                "{location} has a job's tag, but {} does not name it, so it may be of a commit that was given up. \
                 Delete it or, if its rows belong there, take {tag} out of its name",
                output.root.join(SUCCESS_FILE)
            ))),
            Some(_) => Err(Error::new(
                ErrorKind::Unavailable,
                format!("{location} was deleted while the input was being listed. Try again"),
            )),
            None => Ok(()),
        }
    }

    /// Whoever names a hidden file, such as a bad record's, is not reading the table.
    fn is_unnamed(&self, file: &Location) -> bool {
        file.below(&self.root).is_some_and(|name| !has_hidden_name(name)) && self.parts.binary_search(file).is_err()
    }

    /// The parts that the listing should have shown, and did not.
    ///
    /// An output inside this one answers for its own, but knows nothing of those that a job added to this one in place.
    fn missing<'a>(&'a self, view: &'a View<'_>) -> impl Iterator<Item = &'a Location> {
        let near = starting_with(view.listing.pattern.prefix(), &self.parts, |part| part);
        near.iter().filter(|part| {
            view.listing.find(part).is_none()
                && view.listing.pattern.covers(part)
                && (tag_in(part.name()).is_some() || view.roots.around(part).next() == Some(Roots::key(&self.root)))
                && part.parent().is_some_and(|folder| view.filter.admits_folder(&folder))
        })
    }

    /// The innermost partition that holds `part`.
    fn partition_of(&self, part: &Location) -> Option<Location> {
        let folders = std::iter::successors(part.parent(), Location::parent);
        folders.take_while(|folder| *folder != self.root).find(|folder| folder.name().contains('='))
    }

    /// Whether the folder `partition` has gone, or has been filled anew. One that is only emptied has lost its parts.
    async fn is_deleted(&self, partition: &Location, view: &View<'_>) -> Result<bool> {
        // On S3 a folder goes with its last file.
        if partition.as_path().is_some() && view.fs.children(partition).await? == Some(Children::default()) {
            return Ok(false);
        }
        let parts = starting_with(partition.join("").as_str(), &self.parts, |part| part);
        if parts.iter().all(|part| view.listing.covers(part)) {
            return Ok(parts.iter().all(|part| view.listing.find(part).is_none()));
        }
        let left = view.fs.list(partition, None).await?;
        Ok(left.iter().all(|file| parts.binary_search(&file.location).is_err()))
    }

    async fn check_whole(&self, view: &View<'_>) -> Result<()> {
        let mut deleted = BTreeSet::new();
        for part in self.missing(view) {
            match self.partition_of(part) {
                Some(partition) if deleted.contains(&partition) => {}
                Some(partition) if self.is_deleted(&partition, view).await? => drop(deleted.insert(partition)),
                _ => {
                    return Err(Error::invalid(format!(
                        "the output {} has lost {part}, which its {SUCCESS_FILE} names. Restore that file or run its \
                         job again. To do without it, take its name out of {SUCCESS_FILE}",
                        self.root
                    )));
                }
            }
        }
        Ok(())
    }

    /// An output that is being created has no old table to give. One tagged file shows that this is not such a one.
    fn check_exists(&self, view: &View<'_>) -> Result<()> {
        let is_unmarked = matches!(self.commit, Commit::Unmarked(_));
        let is_in_place = || view.listing.files.iter().any(|file| self.hides(&file.location));
        if is_unmarked && !view.files.is_empty() && !is_in_place() { Err(being_committed(&self.root)) } else { Ok(()) }
    }
}

#[async_trait]
impl Table for Output {
    async fn snapshot(&self, view: &View<'_>) -> Result<Snapshot> {
        self.check_exists(view)?;
        self.check_whole(view).await?;
        Folder.snapshot(view).await
    }
}

/// A job that created its output has no tag in its files' names, and replaced nothing.
fn may_replace_files(marker: &SuccessMarker) -> bool {
    let tag = tag_of(marker.write_id);
    marker.parts.is_empty() || !marker.replaced.is_empty() || marker.parts.iter().any(|name| name.contains(&tag))
}

fn being_committed(root: &Location) -> Error {
    Error::invalid(format!(
        "{root} is being committed. Wait for its job or, if that has ended, delete what it wrote and then {LOCK_FILE}"
    ))
}
