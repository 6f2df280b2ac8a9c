//! From inputs to snapshots. They are taken together, so that all see one version of each table and of each file.
//!
//! The inputs are listed first, since that shows which tables they lie in. Each table then says which files count.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use futures::{FutureExt, future::BoxFuture};
use mayflow_io::{
    catalog::Rest,
    fs::{self, FileSystem, TableKind},
};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result, lock,
    plan::FileRange,
    settings::{
        CATALOG, INPUT_FILTERS, INPUT_FORMAT, INPUT_LIST, INPUT_LIST_BASE, INPUT_VERSION, PARTITION_FILTER,
        REQUESTER_PAYS, Settings,
    },
    table::TableFormat,
};
use tokio::sync::OnceCell;

use crate::{
    list,
    listing::{self, Listing, in_parallel, no_such_input},
    local::Link,
    logged::Logged,
    open::can_open,
    output::Output,
    partition::Filter,
    reader::{Decode, Reader},
    sink,
    snapshot::{Folder, Snapshot, Table},
    survey::{Owner, Place, Survey},
    version::{Opener, Version},
};

/// How often the inputs are listed before a job that keeps committing to them is given up on.
const MAX_LISTINGS: usize = 5;

/// One input.
#[derive(Clone, Debug)]
pub struct Source {
    /// A file, a folder, a glob or a table.
    pub location: Location,
    /// Those of its format, which say whether it is a list, and which partitions are wanted.
    pub settings: Settings,
    /// That of its job, under which the secrets of its catalog are kept.
    pub write_id: u64,
}

impl Source {
    /// One that has no settings and no job.
    pub fn plain(location: Location) -> Self {
        Self { location, settings: Settings::default(), write_id: 0 }
    }

    /// All that decides which files it has.
    fn key(&self) -> impl Eq + std::hash::Hash {
        let Self { location, settings, .. } = self;
        let deciding = [&*PARTITION_FILTER, &INPUT_LIST, &INPUT_LIST_BASE, &INPUT_FILTERS, &INPUT_VERSION, &CATALOG];
        (location, self.format(), deciding.map(|setting| settings.text(setting)))
    }

    /// That of the table that it is, if it is known to be one without a listing.
    fn format(&self) -> Option<TableFormat> {
        let named = self.location.as_table().map(|_| TableFormat::Iceberg);
        named.or_else(|| TableFormat::named(self.settings.get(&INPUT_FORMAT)))
    }
}

/// The tables that have been opened, so that all inputs see one version of each.
type Versions = Mutex<HashMap<(Location, [Option<String>; 2]), Arc<OnceCell<Box<dyn Version>>>>>;

/// Takes snapshots.
#[derive(Clone, Copy)]
pub struct Finder<'a> {
    /// Where the files are.
    pub fs: &'a Arc<dyn FileSystem>,
    /// What reads lists and logs.
    pub decode: Decode,
    /// If not, a table gives the files of its log, which is enough to tell that it exists and whether it has changed.
    pub opens_logs: bool,
}

impl<'a> Finder<'a> {
    /// A snapshot of each of `sources`.
    ///
    /// It is boxed so that it is compiled here, and not again in each crate that awaits it.
    pub fn snapshots(self, sources: &'a [Source]) -> BoxFuture<'a, Result<Vec<Snapshot>>> {
        let is_on_s3 = sources.iter().any(|source| source.location.as_s3().is_some());
        let explain = move |error: Error| match error.kind() {
            // Nothing in S3's answer shows that a bucket bills its readers.
            ErrorKind::Denied if is_on_s3 => {
                Error::new(error.kind(), format!("{error}. A requester-pays bucket needs {}=true", REQUESTER_PAYS.name))
            }
            _ => error,
        };
        self.take_each_once(sources).map(move |snapshots| snapshots.map_err(explain)).boxed()
    }

    async fn take_each_once(self, sources: &[Source]) -> Result<Vec<Snapshot>> {
        let mut distinct = Vec::new();
        let mut numbers = HashMap::new();
        for source in sources {
            numbers.entry(source.key()).or_insert_with(|| {
                distinct.push(source);
                distinct.len() - 1
            });
        }
        let mut snapshots = self.take(&distinct).await?;
        // A snapshot may have a million files, so it is copied only for a source that comes again.
        let places: Vec<_> = sources.iter().map(|source| numbers[&source.key()]).collect();
        let lasts: HashMap<_, _> = places.iter().zip(0..).collect();
        let snapshot = |(at, place): (usize, &usize)| match lasts[place] == at {
            true => std::mem::take(&mut snapshots[*place]),
            false => snapshots[*place].clone(),
        };
        Ok(places.iter().enumerate().map(snapshot).collect())
    }

    async fn take(self, sources: &[&Source]) -> Result<Vec<Snapshot>> {
        let versions = &Versions::default();
        let (places, survey) = self.settle(self.list_sources(sources).await?).await?;
        let source_of = |place: &Place| match place.owner {
            Owner::Place(owner, _) => places[owner].owner.source(),
            ref owner => owner.source(),
        };
        let tables_of =
            |place| survey.tables_of(place).foreign.into_iter().map(move |it| (source_of(place), it.clone()));
        let wanted: BTreeSet<_> = places.iter().flat_map(tables_of).collect();
        let open = |(source, table): (usize, fs::Table)| async move {
            Ok(((source, table.root.clone()), self.open(table, sources[source], versions).await?))
        };
        let logs: BTreeMap<_, _> = in_parallel(Vec::from_iter(wanted), open).await?.into_iter().collect();
        let take = |at: usize| self.snapshot_of(&places[at], source_of(&places[at]), &survey, &logs);
        let taken = in_parallel((0..places.len()).collect(), take).await?;
        let taken = follow_links(&places, &survey, taken)?;
        let finish = |(at, snapshot): (usize, Snapshot)| self.finish(&places[at], &survey, snapshot);
        let finished = in_parallel(taken.into_iter().enumerate().collect(), finish).await?;
        let mut parts = vec![Vec::new(); sources.len()];
        for (place, part) in places.iter().zip(finished) {
            if let Owner::Source(source) = place.owner {
                parts[source].push(part);
            }
        }
        let named =
            in_parallel((0..sources.len()).collect(), |source| self.named_table(sources[source], versions)).await?;
        let whole = |(named, parts): (Option<_>, _)| named.unwrap_or_else(|| Snapshot::union(parts));
        let mut snapshots: Vec<_> = named.into_iter().zip(parts).map(whole).collect();
        agree_on_versions(&mut snapshots);
        for (source, snapshot) in sources.iter().zip(&snapshots) {
            tracing::debug!(input = %source.location, version = snapshot.version, "took a snapshot");
            check_filter_passes_some(source, snapshot)?;
            if source.settings.has(&INPUT_VERSION)
                && self.opens_logs
                && snapshot.files.iter().any(|it| it.table.is_none())
            {
                let name = INPUT_VERSION.name;
                return Err(Error::invalid(format!(
                    "{} is no Delta or Iceberg table, so it has no {name}",
                    source.location
                )));
            }
        }
        Ok(snapshots)
    }

    fn reader(self) -> Reader<'a> {
        Reader { fs: &**self.fs, decode: self.decode }
    }

    async fn list_sources(self, sources: &[&Source]) -> Result<Vec<Place>> {
        let name_places = |number: usize| async move {
            let Source { location, settings, .. } = sources[number];
            let filter = Arc::new(Filter::new(settings)?);
            let named = match settings.get(&INPUT_LIST) {
                _ if sources[number].format().is_some() => Vec::new(),
                true => list::read_lists(self.reader(), location, settings).await?,
                false => vec![location.clone()],
            };
            Ok(Vec::from_iter(named.into_iter().map(|location| (number, filter.clone(), location))))
        };
        let named = in_parallel((0..sources.len()).collect(), name_places).await?.concat();
        let list = |(source, filter, location)| self.list(Owner::Source(source), filter, location);
        let mut places = in_parallel(named, list).await?;
        let mut links = Vec::new();
        for (at, place) in places.iter().enumerate() {
            links.extend(place.listing.links.iter().map(|link| (link.real.clone(), Owner::Place(at, link.clone()))));
        }
        places.extend(in_parallel(links, |(real, owner)| self.list(owner, Arc::default(), real)).await?);
        Ok(places)
    }

    async fn list(self, owner: Owner, filter: Arc<Filter>, location: Location) -> Result<Place> {
        Ok(Place { owner, listing: listing::list(&**self.fs, &location, &filter).await?, filter })
    }

    /// Lists again until each output agrees with its marker, or no commit has moved since before the listing.
    async fn settle(self, mut places: Vec<Place>) -> Result<(Vec<Place>, Survey)> {
        let mut before = Survey::default();
        for _ in 0..MAX_LISTINGS {
            let survey = Survey::take(&**self.fs, &places).await?;
            if places.iter().all(|place| survey.explains(&**self.fs, place, &before)) {
                return Ok((places, survey));
            }
            before = survey.confirm(&**self.fs).await?;
            places = in_parallel(places, |place| self.list_again(place)).await?;
        }
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("jobs committed to the input each of the {MAX_LISTINGS} times that it was listed. Try again"),
        ))
    }

    async fn list_again(self, place: Place) -> Result<Place> {
        let is_one_file = place.listing.seen.folders.is_empty();
        if is_one_file {
            return Ok(place);
        }
        let mut again = self.list(place.owner, place.filter, place.listing.pattern.place).await?;
        // Only these have places of their own.
        again.listing.links = place.listing.links;
        Ok(again)
    }

    /// None unless `source` is known to be a table. It has no files if only the job's own program can open it.
    async fn named_table(self, source: &Source, versions: &Versions) -> Result<Option<Snapshot>> {
        let Some(format) = source.format() else { return Ok(None) };
        if !self.opens_logs && !can_open(format) {
            return Ok(Some(Snapshot::default()));
        }
        let kind = if format == TableFormat::Delta { TableKind::Delta } else { TableKind::Iceberg };
        let logged = self.scan(fs::Table { root: source.location.clone(), kind }, format, source, versions).await?;
        logged.whole(&Filter::new(&source.settings)?).map(Some)
    }

    async fn scan(self, table: fs::Table, format: TableFormat, source: &Source, versions: &Versions) -> Result<Logged> {
        let Source { settings, write_id, .. } = source;
        let key = (table.root.clone(), [&INPUT_VERSION, &CATALOG].map(|it| settings.get(it).map(str::to_owned)));
        let opened = lock(versions).entry(key).or_default().clone();
        let opener = Opener { fs: self.fs, catalogs: &Rest, settings, write_id: *write_id };
        let scan = async {
            let version =
                opened.get_or_try_init(|| opener.open(format, &table.root, settings.get(&INPUT_VERSION))).await?;
            Logged::scan(table.clone(), &**version, settings).await
        };
        scan.await.map_err(|error| error.context(format_args!("cannot read {table}")))
    }

    /// One that a listing has shown.
    async fn open(self, table: fs::Table, source: &Source, versions: &Versions) -> Result<Logged> {
        let advice = match table.kind {
            TableKind::Delta if self.opens_logs => return self.scan(table, TableFormat::Delta, source, versions).await,
            TableKind::Iceberg => {
                Some("Read it as Iceberg, by its name in its catalog or by a metadata.json".to_owned())
            }
            TableKind::Hudi => {
                Some(format!("Export it to Parquet, or list its current files in a file and set {}", INPUT_LIST.name))
            }
            _ => None,
        };
        if let Some(advice) = advice {
            return Err(Error::invalid(format!(
                "{table} cannot be read as a folder, which holds its deleted rows too. {advice}"
            )));
        }
        let log = self.fs.children(&table.root.join(table.kind.folder())).await?.unwrap_or_default().files;
        if !self.opens_logs {
            return Ok(Logged {
                table,
                version: None,
                files: log.into_iter().map(FileRange::whole).collect(),
                shared: None,
            });
        }
        let opened = sink::open(self.reader(), table.clone(), log).await;
        opened.map_err(|error| error.context(format_args!("cannot read {table}")))
    }

    async fn snapshot_of(
        self,
        place: &Place,
        source: usize,
        survey: &Survey,
        logs: &BTreeMap<(usize, Location), Logged>,
    ) -> Result<Snapshot> {
        let tables = survey.tables_of(place);
        let (loose, outputs) = tables.views(&**self.fs, place);
        let mut parts = vec![Folder.snapshot(&loose).await?];
        for (output, view) in &outputs {
            let part = output.snapshot(view).await?;
            tables.check_files(view, &part.files).await?;
            parts.push(part);
        }
        for table in &tables.foreign {
            let log = &logs[&(source, table.root.clone())];
            parts.push(if self.opens_logs {
                log.snapshot(&loose).await?
            } else {
                Snapshot::of_files(log.files.clone())
            });
        }
        Ok(Snapshot::union(parts))
    }

    async fn finish(self, place: &Place, survey: &Survey, mut snapshot: Snapshot) -> Result<Snapshot> {
        snapshot.files.sort_by(|a, b| a.location.cmp(&b.location));
        if snapshot.files.is_empty() && place.filter.is_empty() {
            let tables = survey.tables_of(place);
            if tables.foreign.is_empty() {
                self.check_may_be_empty(&place.listing, &tables.outputs).await?;
            }
        }
        self.check_not_archived(&place.listing, &snapshot.files).await?;
        Ok(snapshot)
    }

    /// Only an empty folder may give no file, and the output of a job that wrote none.
    async fn check_may_be_empty(self, listing: &Listing, outputs: &[&Output]) -> Result<()> {
        let place = &listing.pattern.place;
        if outputs.iter().any(|output| output.is_empty() && listing.pattern.covers(&output.root)) {
            return Ok(());
        }
        if !listing.files.is_empty() {
            // All that it has belongs to a commit that is not over.
            return Err(no_such_input(place));
        }
        match self.fs.list(place, None).await?.iter().max_by_key(|file| file.size) {
            None => Ok(()),
            Some(example) => Err(Error::invalid(format!(
                "every file of the input {place} is hidden or unfinished, and so skipped, such as {}. Name such files one by one, or rename them",
                example.location
            ))),
        }
    }

    /// A listing shows an archived object's class even once it is restored, so only a read can tell.
    async fn check_not_archived(self, listing: &Listing, files: &[FileRange]) -> Result<()> {
        let is_archived =
            |file: &&FileRange| file.size > 0 && listing.find(&file.location).is_some_and(|it| it.is_archived);
        let archived: Vec<_> = files.iter().filter(is_archived).map(|file| file.location.clone()).collect();
        let count = archived.len();
        let read = in_parallel(archived, |file| async move { self.fs.get_range(&file, 0..1, None).await }).await;
        read.map(drop)
            .map_err(|error| error.context(format_args!("{count} of the input's files are in Glacier or Deep Archive")))
    }
}

/// Adds to the snapshot of each place what its links lead to. The places of those links, which come last, are dropped.
fn follow_links(places: &[Place], survey: &Survey, taken: Vec<Snapshot>) -> Result<Vec<Snapshot>> {
    let mut parts = Vec::new();
    for (place, snapshot) in places.iter().zip(taken) {
        match &place.owner {
            Owner::Source(_) => parts.push(vec![snapshot]),
            Owner::Place(owner, link) => {
                let files = files_behind(link, &places[*owner], survey, snapshot.files)?;
                parts[*owner].push(Snapshot { files, ..snapshot });
            }
        }
    }
    Ok(parts.into_iter().map(Snapshot::union).collect())
}

/// Those of the `files` that `link` leads to which `owner` asks for, by its names for them.
fn files_behind(link: &Link, owner: &Place, survey: &Survey, files: Vec<FileRange>) -> Result<Vec<FileRange>> {
    let Listing { pattern, links, .. } = &owner.listing;
    let is_read_by_log = |table: &&fs::Table| pattern.covers(&table.root) && link.alias.is_within(&table.root);
    if survey.tables_of(owner).foreign.iter().any(is_read_by_log) {
        return Ok(Vec::new());
    }
    // The files of a log lie elsewhere.
    let is_wanted = |file: &FileRange| {
        !file.location.is_within(&link.alias)
            || (pattern.covers(&file.location) && Link::to(links, &file.location) == Some(link))
    };
    owner.filter.keep(files.into_iter().map(|file| link.rename(file)).filter(is_wanted))
}

/// Two inputs may have listed one file before and after it was replaced. With one ETag, a read of the wrong one fails.
fn agree_on_versions(snapshots: &mut [Snapshot]) {
    if snapshots.len() < 2 {
        return;
    }
    let mut versions = HashMap::new();
    for file in snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.files).filter(|file| !file.etag.is_empty()) {
        let (etag, size) = versions.entry(file.location.clone()).or_insert_with(|| (file.etag.clone(), file.size));
        file.etag.clone_from(etag);
        file.size = *size;
        file.end = *size;
    }
}

fn check_filter_passes_some(Source { location, settings, .. }: &Source, snapshot: &Snapshot) -> Result<()> {
    // A table's statistics may have ruled out the rest.
    let counts = |file: &FileRange| file.size > 0 || file.table.is_none() || settings.has(&INPUT_FILTERS);
    if snapshot.files.iter().any(counts) || Filter::new(settings)?.is_empty() {
        return Ok(());
    }
    let partitions = settings.get(&PARTITION_FILTER);
    Err(Error::new(
        ErrorKind::NotFound,
        format!("no file of {location} is in the partitions {partitions}. Check {}", PARTITION_FILTER.name),
    ))
}
