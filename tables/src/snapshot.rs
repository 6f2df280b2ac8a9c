//! The one interface of every kind of table, and the plainest kind.

use std::collections::BTreeSet;

use async_trait::async_trait;
use mayflow_io::fs::FileSystem;
use mayflow_protocol::{Location, Result, digest, file::FileStatus, plan::FileRange};

use crate::{listing::Listing, partition::Filter};

/// What an input holds, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// Changes when the table does: the number of a commit, or else a digest of the files.
    pub version: String,
    /// Its files, whole, each with its size and its ETag. [`partition_of`](crate::partition_of) gives their values.
    pub files: Vec<FileRange>,
}

impl Snapshot {
    /// That of files which no commit names.
    pub(crate) fn of_files(files: Vec<FileRange>) -> Self {
        let versions: String = files.iter().flat_map(|file| [file.location.as_str(), "\n", &file.etag, "\n"]).collect();
        Self { version: digest(&versions), files }
    }

    /// That of an input which spans tables, as a list or a glob may. A file that two of them have counts once.
    pub(crate) fn union(mut parts: Vec<Self>) -> Self {
        if parts.len() > 1 && parts.iter().any(|part| !part.files.is_empty()) {
            parts.retain(|part| !part.files.is_empty());
        }
        let parts = match <[Self; 1]>::try_from(parts) {
            Ok([only]) => return only,
            Err(parts) => parts,
        };
        let mut seen = BTreeSet::new();
        let files = parts.into_iter().flat_map(|part| part.files);
        Self::of_files(files.filter(|file| seen.insert(file.location.clone())).collect())
    }
}

/// One version of a table, of which an input may name any part.
#[async_trait]
pub(crate) trait Table: Sync {
    /// The part that `view` names.
    async fn snapshot(&self, view: &View<'_>) -> Result<Snapshot>;
}

/// What one path or glob asks of one table.
pub(crate) struct View<'a> {
    pub(crate) fs: &'a dyn FileSystem,
    pub(crate) listing: &'a Listing,
    pub(crate) filter: &'a Filter,
    /// Those of all the tables that the input has a part of.
    pub(crate) roots: &'a Roots,
    /// The listed files that lie in this table, and in none inside it.
    pub(crate) files: Vec<&'a FileStatus>,
}

/// The folders of some tables, which may lie inside each other.
pub(crate) struct Roots(BTreeSet<String>);

impl Roots {
    pub(crate) fn new<'a>(roots: impl Iterator<Item = &'a Location>) -> Self {
        Self(roots.map(|root| Self::key(root).to_owned()).collect())
    }

    /// How [`around`](Self::around) names `root`.
    pub(crate) fn key(root: &Location) -> &str {
        root.as_str().trim_end_matches('/')
    }

    /// Those that hold `file`, from the innermost out.
    pub(crate) fn around<'a>(&'a self, file: &'a Location) -> impl Iterator<Item = &'a str> {
        let name = file.as_str();
        name.rmatch_indices('/').map(|(end, _)| &name[..end]).filter(|folder| self.0.contains(*folder))
    }
}

/// Files that only a listing speaks for.
pub(crate) struct Folder;

#[async_trait]
impl Table for Folder {
    async fn snapshot(&self, view: &View<'_>) -> Result<Snapshot> {
        let files = view.files.iter().map(|file| FileRange::whole((*file).clone()));
        view.filter.keep(files).map(Snapshot::of_files)
    }
}
