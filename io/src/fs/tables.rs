//! Folders that are a table of another engine. Only its log or its metadata says which of their files hold its rows.

use std::{collections::BTreeSet, fmt};

use futures::{StreamExt, TryStreamExt};
use mayflow_protocol::{ErrorKind, Location, Result};

use super::{FileSystem, PARALLEL_REQUESTS};

/// A kind of table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum TableKind {
    Delta,
    Iceberg,
    Hudi,
}

impl TableKind {
    const ALL: [Self; 3] = [Self::Delta, Self::Iceberg, Self::Hudi];

    /// The folder, directly inside such a table, that describes it.
    pub const fn folder(self) -> &'static str {
        match self {
            Self::Delta => "_delta_log",
            Self::Iceberg => "metadata",
            Self::Hudi => ".hoodie",
        }
    }

    /// Whether a file of this name, in that folder, shows that it is such a table's.
    fn is_shown_by(self, name: &str) -> bool {
        match self {
            Self::Delta | Self::Hudi => true,
            // As in `v3.metadata.json` and `00003-<UUID>.metadata.json`. Any folder may be called `metadata`.
            Self::Iceberg => {
                let is_numbered = name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
                is_numbered && name.trim_end_matches(".gz").ends_with(".metadata.json")
            }
        }
    }
}

/// A table, by its folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Table {
    pub root: Location,
    pub kind: TableKind,
}

impl Table {
    /// The table that `file` describes, if it describes one.
    pub fn shown_by(file: &Location) -> Option<Self> {
        let folder_name = file.as_str().rsplit('/').nth(1)?;
        let is_shown = |kind: &TableKind| kind.folder() == folder_name && kind.is_shown_by(file.name());
        let kind = TableKind::ALL.into_iter().find(is_shown)?;
        Some(Self { root: file.parent()?.parent()?, kind })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {:?} table {}", self.kind, self.root)
    }
}

/// The tables that any of `folders` is, or lies in. A folder that may not be listed is taken for none.
pub async fn tables_around(fs: &dyn FileSystem, folders: &[Location]) -> Result<Vec<Table>> {
    let mut descriptions = BTreeSet::new();
    for folder in folders.iter().flat_map(|folder| std::iter::successors(Some(folder.clone()), Location::parent)) {
        // Iceberg keeps its rows in `data`, beside its metadata.
        if let Some(root) = folder.parent().filter(|_| folder.name() == "data") {
            descriptions.insert(root.join(TableKind::Iceberg.folder()));
        }
        if !folder.name().contains('=') {
            descriptions.extend([TableKind::Delta, TableKind::Hudi].map(|kind| folder.join(kind.folder())));
        }
    }
    let look = async |folder: Location| match fs.children(&folder).await {
        Ok(children) => Ok(children.unwrap_or_default().files.iter().find_map(|file| Table::shown_by(&file.location))),
        Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
        Err(error) => Err(error),
    };
    let looks: Vec<_> = descriptions.into_iter().map(look).collect();
    let found: Vec<_> = futures::stream::iter(looks).buffered(PARALLEL_REQUESTS).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}
