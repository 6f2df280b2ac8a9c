//! Listing the files that a path, folder or glob names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use futures::{StreamExt, TryStreamExt};
use mayflow_io::fs::{
    Children, FileSystem, MAX_KEY_BYTES, PARALLEL_REQUESTS, Table, TableKind, has_hidden_folder, has_hidden_name,
    is_hidden_file, is_hidden_folder, list_local, without_markers,
};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::FileStatus,
    lock,
    output::{LOCK_FILE, SUCCESS_FILE},
};

use crate::{
    local::{self, Link, TELLING_NAMES, up_to_table},
    partition::Filter,
    pattern::{GLOB_CHARACTERS, Pattern, expand_braces, glob},
};

/// The files that `input` names, in order. Folders are read to any depth, without [hidden](has_hidden_name) names.
pub async fn find_files(fs: &dyn FileSystem, input: &Location) -> Result<Vec<FileStatus>> {
    Ok(list_names(fs, input, &Filter::default()).await?.files)
}

/// The files that an input names. They were not all seen at one moment.
pub(crate) struct Listing {
    pub(crate) pattern: Pattern,
    /// In order.
    pub(crate) files: Vec<FileStatus>,
    pub(crate) seen: Seen,
    /// In order.
    pub(crate) links: Vec<Link>,
}

/// What was seen on the way to an input's files.
#[derive(Default)]
pub(crate) struct Seen {
    /// The folders in which the input named something. It is empty if that is just one file.
    pub(crate) folders: Vec<Location>,
    /// The folders that were listed one level deep, and whether each has the log of a sink.
    opened: BTreeMap<Location, bool>,
    /// The tables of other engines in those.
    pub(crate) tables: BTreeSet<Table>,
    /// The folders in those that may be Mayflow's outputs.
    pub(crate) outputs: BTreeSet<Location>,
}

impl Listing {
    pub(crate) fn find(&self, file: &Location) -> Option<&FileStatus> {
        self.files.binary_search_by(|listed| listed.location.cmp(file)).ok().map(|at| &self.files[at])
    }

    /// Whether the input names `file`, which need not have been listed.
    pub(crate) fn covers(&self, file: &Location) -> bool {
        self.find(file).is_some() || self.pattern.covers(file)
    }

    /// The folders in which the log of a sink would not have been seen. A sink's files may have any names.
    pub(crate) fn unseen_sinks(&self) -> impl Iterator<Item = Table> {
        let is_unseen = |root: &Location| {
            root.as_s3().is_some() && !self.pattern.covers(root) && !self.seen.opened.contains_key(root)
        };
        let roots = self.seen.folders.iter().flat_map(up_to_table).filter(is_unseen);
        roots.map(|root| Table { root, kind: TableKind::Sink })
    }

    /// Every folder that may be the root of a table which has some of the input.
    pub(crate) fn possible_roots(&self) -> BTreeSet<Location> {
        let Seen { folders, tables, outputs, .. } = &self.seen;
        let around = folders.iter().flat_map(|folder| std::iter::successors(Some(folder.clone()), Location::parent));
        around.chain(tables.iter().map(|table| table.root.clone())).chain(outputs.iter().cloned()).collect()
    }
}

/// Folders that cannot pass `filter` are not entered. Its files have yet to pass.
pub(crate) async fn list(fs: &dyn FileSystem, input: &Location, filter: &Filter) -> Result<Listing> {
    complete_local(list_names(fs, input, filter).await?).await
}

/// On a disk, adds the links, and the sinks that have yet to commit a batch.
async fn complete_local(mut listing: Listing) -> Result<Listing> {
    if listing.pattern.place.as_path().is_none() || listing.seen.folders.is_empty() {
        return Ok(listing);
    }
    let look = move || {
        let of_files = listing.files.iter().filter_map(|file| file.location.parent());
        let folders: BTreeSet<_> = of_files.chain(listing.seen.folders.iter().cloned()).collect();
        let roots: BTreeSet<_> = folders.iter().flat_map(up_to_table).collect();
        let sinks = roots.into_iter().filter(|root| local::has(root, TableKind::Sink.folder()));
        listing.seen.tables.extend(sinks.map(|root| Table { root, kind: TableKind::Sink }));
        listing.links = local::links_above(folders, &listing.pattern.fixed_folder());
        listing
    };
    tokio::task::spawn_blocking(look).await.map_err(|error| Error::other(error.to_string()))
}

async fn list_names(fs: &dyn FileSystem, input: &Location, filter: &Filter) -> Result<Listing> {
    let lister = Lister { fs, filter, seen: Mutex::default() };
    let path = input.below(&input.root()).unwrap_or_default();
    let is_glob = path.contains(GLOB_CHARACTERS);
    // A name that exists is taken as it is, so keys with brackets in them need no escaping.
    let may_be_name = !is_glob || input.as_s3().is_none() || path.len() <= MAX_KEY_BYTES;
    if may_be_name && let Some(files) = lister.files_at(input.clone()).await? {
        return Ok(Listing {
            pattern: Pattern::name(input.clone()),
            files,
            seen: lister.into_seen(),
            links: Vec::new(),
        });
    }
    if !is_glob {
        return Err(no_such_input(input));
    }
    let alternatives = expand_braces(path)?;
    let mut files = Vec::new();
    for alternative in &alternatives {
        files.extend(lister.glob(input.root(), alternative).await?);
    }
    files.sort_by(|a, b| a.location.cmp(&b.location));
    files.dedup_by(|a, b| a.location == b.location);
    if files.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, format!("the input {input} matches no files. Check the pattern")));
    }
    Ok(Listing {
        pattern: Pattern::glob(input.clone(), &alternatives)?,
        files,
        seen: lister.into_seen(),
        links: Vec::new(),
    })
}

pub(crate) fn no_such_input(input: &Location) -> Error {
    Error::new(ErrorKind::NotFound, format!("the input {input} does not exist as a file or folder. Check its name"))
}

struct Lister<'a> {
    fs: &'a dyn FileSystem,
    filter: &'a Filter,
    seen: Mutex<Seen>,
}

/// The files that one listing gave, and the folders that are still to be listed.
type Level = (Vec<FileStatus>, Vec<Location>);

impl Lister<'_> {
    fn into_seen(self) -> Seen {
        let mut seen = std::mem::take(&mut *lock(&self.seen));
        // A glob also opens folders in which it then matches nothing.
        let sinks = seen.folders.iter().flat_map(up_to_table).filter(|root| seen.opened.get(root) == Some(&true));
        seen.tables.extend(sinks.map(|root| Table { root, kind: TableKind::Sink }));
        seen
    }

    /// The file at `location`, or the visible files below it; none if there is neither.
    async fn files_at(&self, location: Location) -> Result<Option<Vec<FileStatus>>> {
        let file = self.fs.head(&location).await?;
        // On S3, an empty object may stand beside a folder of the same name, as its marker.
        if file.as_ref().is_some_and(|file| file.size > 0) {
            return Ok(file.map(|file| vec![file]));
        }
        Ok(self.files_below(location).await?.or(file.map(|file| vec![file])))
    }

    async fn files_below(&self, folder: Location) -> Result<Option<Vec<FileStatus>>> {
        let Some((mut all, mut deeper)) = self.list_level(folder.clone()).await? else { return Ok(None) };
        while !deeper.is_empty() {
            let levels = in_parallel(std::mem::take(&mut deeper), |folder| self.list_level(folder)).await?;
            for (files, folders) in levels.into_iter().flatten() {
                all.extend(files);
                deeper.extend(folders);
            }
        }
        all.sort_by(|a, b| a.location.cmp(&b.location));
        let is_visible =
            |place: &Location| *place == folder || place.below(&folder).is_some_and(|path| !has_hidden_folder(path));
        let mut seen = lock(&self.seen);
        seen.tables.extend(
            all.iter().filter_map(|file| Table::shown_by(&file.location)).filter(|table| is_visible(&table.root)),
        );
        seen.outputs.extend(all.iter().filter_map(output_shown_by).filter(is_visible));
        seen.folders.push(folder.clone());
        let is_shown = |file: &FileStatus| file.location.below(&folder).is_some_and(|path| !has_hidden_name(path));
        Ok(Some(without_markers(all).into_iter().filter(is_shown).collect()))
    }

    /// What is directly inside `folder`.
    async fn open(&self, folder: Location) -> Result<Option<Children>> {
        let children = self.fs.children(&folder).await?;
        let log = folder.join(TableKind::Sink.folder());
        let is_sink = children.as_ref().is_some_and(|children| children.folders.contains(&log));
        lock(&self.seen).opened.insert(folder, is_sink);
        Ok(children)
    }

    /// Lists one level while the filter may yet leave folders out, and else all that is below. None if there is no folder.
    async fn list_level(&self, folder: Location) -> Result<Option<Level>> {
        if !self.filter.is_settled_by(&folder) {
            let is_wanted = |folder: &Location| !is_skipped(folder.name()) && self.filter.admits_folder(folder);
            let children = self.open(folder).await?;
            return Ok(children.map(|it| (it.files, it.folders.into_iter().filter(is_wanted).collect())));
        }
        let files = match folder.as_path() {
            None => Some(self.fs.list(&folder, None).await?).filter(|files| !files.is_empty()),
            Some(path) if !path.is_dir() => None,
            // Hidden folders are not even entered: `.git` and `_temporary` can be large, or changing.
            Some(_) => {
                let listed = tokio::task::spawn_blocking(move || list_local(&folder, is_skipped)).await;
                Some(listed.map_err(|error| Error::other(error.to_string()))??)
            }
        };
        Ok(files.map(|files| (files, Vec::new())))
    }

    /// Matches one name at a time, so that only the folders which can match are listed.
    async fn glob(&self, root: Location, pattern: &str) -> Result<Vec<FileStatus>> {
        let names: Vec<_> = pattern.split('/').collect();
        let mut places = vec![root];
        let mut files = Vec::new();
        for (depth, name) in names.iter().enumerate() {
            if *name == "**" {
                return self.glob_any_depth(places, &names[depth..].join("/")).await;
            }
            if !name.contains(GLOB_CHARACTERS) {
                places = places.iter().map(|place| place.join(name)).collect();
                continue;
            }
            let matcher = glob(name)?.compile_matcher();
            let matches = |location: &Location, is_hidden: fn(&str) -> bool| {
                location.name() == *name || (!is_hidden(location.name()) && matcher.is_match(location.name()))
            };
            let listings = in_parallel(places, |place| self.open(place)).await?;
            places = Vec::new();
            for children in listings.into_iter().flatten() {
                places.extend(
                    children
                        .folders
                        .into_iter()
                        .filter(|it| matches(it, is_hidden_folder) && self.filter.admits_folder(it)),
                );
                if depth + 1 == names.len() {
                    lock(&self.seen).outputs.extend(children.files.iter().filter_map(output_shown_by));
                    files.extend(children.files.into_iter().filter(|file| matches(&file.location, is_hidden_file)));
                }
            }
        }
        let mut folders: Vec<_> = files.iter().filter_map(|file| file.location.parent()).collect();
        folders.dedup();
        folders.extend(places.iter().filter_map(Location::parent));
        lock(&self.seen).folders.extend(folders);
        files.extend(in_parallel(places, |place| self.files_at(place)).await?.into_iter().flatten().flatten());
        Ok(files)
    }

    async fn glob_any_depth(&self, folders: Vec<Location>, pattern: &str) -> Result<Vec<FileStatus>> {
        let matchers = [glob(pattern)?, glob(&format!("{pattern}/**"))?].map(|glob| glob.compile_matcher());
        let listings = in_parallel(folders.clone(), |folder| self.files_below(folder)).await?;
        let mut files = Vec::new();
        for (folder, listing) in folders.iter().zip(listings) {
            let matches = |file: &FileStatus| {
                file.location.below(folder).is_some_and(|path| matchers.iter().any(|matcher| matcher.is_match(path)))
            };
            files.extend(listing.into_iter().flatten().filter(matches));
        }
        Ok(files)
    }
}

/// The `_SUCCESS` of Hadoop and Spark is empty.
fn output_shown_by(file: &FileStatus) -> Option<Location> {
    let is_ours = file.size > 0 && [LOCK_FILE, SUCCESS_FILE].contains(&file.location.name());
    if is_ours { file.location.parent() } else { None }
}

fn is_skipped(name: &str) -> bool {
    is_hidden_folder(name) && !TELLING_NAMES.contains(&name)
}

/// Visits several of `items` at once. The results are in their order.
pub(crate) async fn in_parallel<I, T, F: Future<Output = Result<T>>>(
    items: Vec<I>,
    visit: impl FnMut(I) -> F,
) -> Result<Vec<T>> {
    futures::stream::iter(items).map(visit).buffered(PARALLEL_REQUESTS).try_collect().await
}
