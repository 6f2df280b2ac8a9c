//! What a listing of local files does not show: the symbolic links that it passed, and folders that are empty.
//!
//! `latest -> t/dt=1` hides the table `t` around that partition. So such a folder is also listed by its real name, and
//! the files that `t` gives there get back the names by which the user knows them.

use std::{collections::BTreeSet, iter::successors};

use mayflow_io::fs::{TableKind, has_hidden_name, resolve};
use mayflow_protocol::{
    Location,
    output::{LOCK_FILE, SUCCESS_FILE},
    plan::FileRange,
};

/// Hidden names that change what the files beside them mean.
pub(crate) const TELLING_NAMES: [&str; 5] =
    [TableKind::Delta.folder(), TableKind::Hudi.folder(), TableKind::Sink.folder(), LOCK_FILE, SUCCESS_FILE];

/// A folder of an input, which really lies inside a table.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Link {
    pub(crate) alias: Location,
    pub(crate) real: Location,
}

impl Link {
    /// The innermost of `links`, which are in order, that speaks for `file`. A hidden file is of no table.
    pub(crate) fn to<'a>(links: &'a [Self], file: &Location) -> Option<&'a Self> {
        if links.is_empty() {
            return None;
        }
        let at = |folder: Location| links.binary_search_by(|link| link.alias.cmp(&folder)).ok();
        let link = &links[successors(file.parent(), Location::parent).find_map(at)?];
        file.below(&link.alias).is_some_and(|name| !has_hidden_name(name)).then_some(link)
    }

    pub(crate) fn rename(&self, file: FileRange) -> FileRange {
        match file.location.below(&self.real) {
            Some(name) => FileRange { location: self.alias.join(name), ..file },
            None => file,
        }
    }
}

/// `folder` and those above it, as far as the first that is no partition.
pub(crate) fn up_to_table(folder: &Location) -> impl Iterator<Item = Location> + use<> {
    std::iter::successors(Some(folder.clone()), |folder| folder.parent().filter(|_| folder.name().contains('=')))
}

/// Nothing above `top` is wanted, even if the link is there.
pub(crate) fn links_above(folders: BTreeSet<Location>, top: &Location) -> Vec<Link> {
    let passed: BTreeSet<_> =
        folders.into_iter().flat_map(|folder| successors(Some(folder), Location::parent)).collect();
    let is_link = |folder: &Location| folder.as_path().is_some_and(|path| path.is_symlink());
    let links = passed.into_iter().filter(is_link).filter(|link| may_be_in_table(&resolve(link)));
    let aliases: BTreeSet<_> = links.map(|link| if top.is_within(&link) { top.clone() } else { link }).collect();
    aliases.into_iter().map(|alias| Link { real: resolve(&alias), alias }).collect()
}

fn may_be_in_table(folder: &Location) -> bool {
    let names = || TELLING_NAMES.into_iter().chain([TableKind::Iceberg.folder()]);
    successors(folder.parent(), Location::parent).any(|outer| names().any(|name| has(&outer, name)))
}

pub(crate) fn has(folder: &Location, name: &str) -> bool {
    folder.as_path().is_some_and(|path| path.join(name).exists())
}
