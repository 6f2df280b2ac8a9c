//! Which tables the listed inputs have a part of, and which of those speaks for each file.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use mayflow_io::fs::{self, FileSystem, IfDenied, tables_among, tables_around};
use mayflow_protocol::{Location, Result, plan::FileRange};

use crate::{
    listing::{Listing, in_parallel},
    local::Link,
    output::Output,
    partition::Filter,
    snapshot::{Roots, View},
};

/// A table of another engine keeps its rows in such files.
const TABLE_EXTENSIONS: [&str; 3] = ["parquet", "orc", "avro"];
/// `part-00000-<UUID>`, as Spark names a file of any format, has this many dashes.
const DASHES_OF_SPARK: usize = 6;

/// Whose files a place has.
pub(crate) enum Owner {
    /// The source with this number.
    Source(usize),
    /// The place with this number, which has this link to it.
    Place(usize, Link),
}

impl Owner {
    /// The number of the source, or else of the place.
    pub(crate) fn source(&self) -> usize {
        let (Self::Source(number) | Self::Place(number, _)) = self;
        *number
    }
}

/// A path or a glob that a source is, or that its list names.
pub(crate) struct Place {
    pub(crate) owner: Owner,
    pub(crate) filter: Arc<Filter>,
    pub(crate) listing: Listing,
}

/// The tables that any place has a part of, by their roots.
#[derive(Default)]
pub(crate) struct Survey {
    foreign: BTreeMap<Location, fs::Table>,
    outputs: BTreeMap<Location, Output>,
}

/// Those that one place has a part of.
pub(crate) struct Tables<'a> {
    pub(crate) foreign: Vec<&'a fs::Table>,
    /// In order.
    pub(crate) outputs: Vec<&'a Output>,
    roots: Roots,
}

impl Survey {
    /// It must be taken after the places were listed.
    pub(crate) async fn take(fs: &dyn FileSystem, places: &[Place]) -> Result<Self> {
        let listings = || places.iter().map(|place| &place.listing);
        let suspects = listings().filter(|listing| listing.files.iter().any(|file| may_be_foreign(&file.location)));
        let suspects: Vec<_> = suspects.flat_map(|listing| listing.seen.folders.clone()).collect();
        let listed: BTreeSet<_> = listings().flat_map(|listing| &listing.seen.outputs).collect();
        // No job commits in place to a bucket's root, and roles seldom may read there.
        let is_worth_a_look = |root: &Location| *root != root.root() || listed.contains(root);
        let roots: BTreeSet<_> = listings().flat_map(Listing::possible_roots).filter(is_worth_a_look).collect();
        let read = |root: Location| Output::read(fs, root.clone(), listed.contains(&root));
        let sinks = listings().flat_map(Listing::unseen_sinks).collect();
        let (around, sinks, outputs) = futures::future::try_join3(
            tables_around(fs, &suspects, IfDenied::Refuse),
            tables_among(fs, sinks, &BTreeSet::new()),
            in_parallel(Vec::from_iter(roots), read),
        )
        .await?;
        let seen = listings().flat_map(|listing| listing.seen.tables.clone());
        let foreign: BTreeSet<_> = seen.chain(around).chain(sinks).collect();
        Ok(Self {
            // Delta sorts first and so wins: a Delta table may describe itself to Iceberg too, or have been a sink.
            foreign: foreign.into_iter().rev().map(|table| (table.root.clone(), table)).collect(),
            outputs: outputs.into_iter().flatten().map(|output| (output.root.clone(), output)).collect(),
        })
    }

    /// Keeps the outputs that read the same again. A commit may have begun between the reads of a lock and a marker.
    pub(crate) async fn confirm(mut self, fs: &dyn FileSystem) -> Result<Self> {
        let roots: Vec<_> = self.outputs.keys().cloned().collect();
        let again = in_parallel(roots.clone(), |root| Output::read(fs, root, false)).await?;
        for (root, again) in roots.iter().zip(again) {
            if self.outputs.get(root) != again.as_ref() {
                self.outputs.remove(root);
            }
        }
        Ok(self)
    }

    /// Whether no commit can have passed while `place` was listed, which was after the survey `before` this one.
    pub(crate) fn explains(&self, fs: &dyn FileSystem, place: &Place, before: &Self) -> bool {
        let is_still = |output: &Output| before.outputs.get(&output.root) == Some(output);
        let tables = self.tables_of(place);
        let (_, outputs) = tables.views(fs, place);
        outputs.iter().all(|(output, view)| output.agrees_with(view) || is_still(output))
    }

    pub(crate) fn tables_of(&self, place: &Place) -> Tables<'_> {
        let named = &place.listing.pattern.place;
        let mut foreign = Vec::new();
        let mut outputs = Vec::new();
        // The tables that speak for all that is inside them. An outer folder sorts before those in it.
        let mut closed = BTreeSet::new();
        for root in place.listing.possible_roots() {
            let is_free =
                || std::iter::successors(root.parent(), Location::parent).all(|outer| !closed.contains(&outer));
            match (self.foreign.get(&root), self.outputs.get(&root)) {
                // Whoever names a table's log wants that, and not its rows.
                (Some(table), _) if named.is_within(&root.join(table.kind.folder())) => {}
                (Some(table), _) => {
                    foreign.push(table);
                    closed.insert(root);
                }
                (None, Some(output)) if is_free() => {
                    outputs.push(output);
                    closed.extend(output.is_deleting().then_some(root));
                }
                (None, _) => {}
            }
        }
        let roots = foreign.iter().map(|table| &table.root).chain(outputs.iter().map(|output| &output.root));
        Tables { roots: Roots::new(roots), foreign, outputs }
    }
}

impl Tables<'_> {
    /// Shares out the listed files of `place`: those that are in no table, and those of each output.
    pub(crate) fn views<'a>(
        &'a self,
        fs: &'a dyn FileSystem,
        place: &'a Place,
    ) -> (View<'a>, Vec<(&'a Output, View<'a>)>) {
        let Place { listing, filter, .. } = place;
        let view = || View { fs, listing, filter, roots: &self.roots, files: Vec::new() };
        let mut loose = view();
        let mut outputs: BTreeMap<_, _> =
            self.outputs.iter().map(|output| (Roots::key(&output.root), (*output, view()))).collect();
        for file in &listing.files {
            let around = || self.roots.around(&file.location);
            if Link::to(&listing.links, &file.location).is_some()
                || around().filter_map(|root| outputs.get(root)).any(|(output, _)| output.hides(&file.location))
            {
                continue;
            }
            match around().next().map(|innermost| outputs.get_mut(innermost)) {
                None => loose.files.push(file),
                Some(Some((_, view))) => view.files.push(file),
                // Its table has a log, which decides.
                Some(None) => {}
            }
        }
        (loose, outputs.into_values().collect())
    }

    /// Checks `files`, which one of the outputs has given, against every marker that may name them.
    pub(crate) async fn check_files(&self, view: &View<'_>, files: &[FileRange]) -> Result<()> {
        let output_at = |root: &str| self.outputs.binary_search_by_key(&root, |output| Roots::key(&output.root)).ok();
        for file in files.iter().filter_map(|file| view.listing.find(&file.location)) {
            let around = self.roots.around(&file.location).filter_map(output_at);
            let around: Vec<_> = around.map(|at| self.outputs[at]).collect();
            Output::check_file(view.fs, &around, file).await?;
        }
        Ok(())
    }
}

/// Looking for every kind of log, in every folder above, costs requests, so it is done only for such files.
fn may_be_foreign(file: &Location) -> bool {
    let name = file.name();
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_of_spark = name.starts_with("part-") && name.matches('-').count() >= DASHES_OF_SPARK;
    is_of_spark || TABLE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}
