//! Finding the files that hold a job's records.

mod checks;
mod delta;
mod list;
mod listing;
mod small_file;

use std::{collections::HashSet, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
pub use listing::find_files;
use listing::{Listing, in_parallel};
use mayflow_io::fs::{FileSystem, Table, TableKind, tables_around};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    file::FileStatus,
    plan::FileRange,
    settings::{INPUT_LIST, PARTITION_FILTER, REQUESTER_PAYS, Settings},
    spec::Input,
};

use super::partition::Filter;
use crate::codec::has_extension;

/// A table of another engine keeps its rows in such files.
const TABLE_EXTENSIONS: [&str; 3] = [".parquet", ".orc", ".avro"];

/// Finds a job's files.
pub struct Finder {
    /// The settings of each input format, by its number in the spec.
    pub(crate) formats: Vec<Settings>,
    /// If not, a Delta table gives the files of its log, which is enough to tell that it exists and whether it has changed.
    pub(crate) opens_tables: bool,
}

impl Finder {
    /// Every file of `inputs`, whole and in order.
    pub fn find<'a>(&'a self, fs: &'a dyn FileSystem, inputs: &'a [Input]) -> BoxFuture<'a, Result<Vec<FileRange>>> {
        let find = move |input: Input| async move {
            self.find_input(fs, &input).await.map_err(|error| match error.kind() {
                // Nothing in S3's answer shows that a bucket bills its readers.
                ErrorKind::Denied if input.location.as_s3().is_some() => Error::new(
                    error.kind(),
                    format!("{error}. A requester-pays bucket needs {}=true", REQUESTER_PAYS.name),
                ),
                _ => error,
            })
        };
        in_parallel(inputs.to_vec(), find).map(|found| Ok(found?.concat())).boxed()
    }

    async fn find_input(&self, fs: &dyn FileSystem, input: &Input) -> Result<Vec<FileRange>> {
        let Input { location, format } = input;
        let no_format = || Error::corrupt(format!("the job's spec has no format for {location}"));
        let settings = self.formats.get(*format as usize).ok_or_else(no_format)?;
        let filter = &Filter::new(settings)?;
        let places = match settings.get(&INPUT_LIST) {
            true => list::read_lists(fs, location, settings).await?,
            false => vec![location.clone()],
        };
        let found = in_parallel(places, |place| async move { self.find_at(fs, &place, filter).await }).await?;
        // A list may name a file twice, or both it and its folder.
        let mut seen = HashSet::new();
        let files: Vec<_> = found
            .into_iter()
            .flatten()
            .filter(|file| seen.insert(file.location.clone()))
            .map(|file| FileRange { format: *format, ..file })
            .collect();
        if files.is_empty() && !filter.is_empty() {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!(
                    "no file of {location} is in the partitions {}. Check {}",
                    settings.get(&PARTITION_FILTER),
                    PARTITION_FILTER.name
                ),
            ));
        }
        Ok(files)
    }

    async fn find_at(&self, fs: &dyn FileSystem, place: &Location, filter: &Filter) -> Result<Vec<FileRange>> {
        let listing = listing::list(fs, place, filter).await?;
        checks::check_committed(fs, &listing).await?;
        let tables = tables_of(fs, place, &listing).await?;
        if listing.files.is_empty() && tables.is_empty() && filter.is_empty() {
            checks::check_none_skipped(fs, place).await?;
        }
        let is_loose = |file: &Location| !tables.iter().any(|table| file.is_within(&table.root));
        let loose = listing.files.iter().filter(|file| is_loose(&file.location));
        let mut files = keep_admitted(loose.cloned().map(FileRange::whole), filter)?;
        for table in &tables {
            files.extend(self.files_of_table(fs, table, place, &listing, filter).await?);
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        checks::check_not_archived(fs, &listing, &files).await?;
        Ok(files)
    }

    async fn files_of_table(
        &self,
        fs: &dyn FileSystem,
        table: &Table,
        place: &Location,
        listing: &Listing,
        filter: &Filter,
    ) -> Result<Vec<FileRange>> {
        if table.kind != TableKind::Delta {
            return Err(Error::invalid(format!(
                "{table} cannot be read as a folder, which holds its deleted rows too. Export it to Parquet, or list its current files in a file and set {}",
                INPUT_LIST.name
            )));
        }
        let log = delta::list_log(fs, &table.root).await?;
        if !self.opens_tables {
            return Ok(log
                .into_iter()
                .map(|file| FileRange { table: Some(Arc::default()), ..FileRange::whole(file) })
                .collect());
        }
        let snapshot = delta::snapshot(fs, &table.root, log)
            .await
            .map_err(|error| error.context(format_args!("cannot read {table}")))?;
        let is_all = !listing.is_glob && table.root.is_within(place);
        let named = snapshot.into_iter().filter(|file| is_all || listing.find(&file.location).is_some());
        let pin = |file: FileRange| async move {
            let status = match listing.find(&file.location) {
                Some(listed) => Some(listed.clone()),
                None => fs.head(&file.location).await?,
            };
            let gone =
                || Error::invalid(format!("{table} has the file {}, which is gone. Repair the table", file.location));
            Ok(FileRange { table: file.table.clone(), ..FileRange::whole(status.ok_or_else(gone)?) })
        };
        in_parallel(keep_admitted(named, filter)?, pin).await
    }
}

impl Listing {
    fn find(&self, file: &Location) -> Option<&FileStatus> {
        self.files.binary_search_by(|listed| listed.location.cmp(file)).ok().map(|at| &self.files[at])
    }
}

fn keep_admitted(files: impl Iterator<Item = FileRange>, filter: &Filter) -> Result<Vec<FileRange>> {
    files.filter_map(|file| filter.admits(&file).map(|is_admitted| is_admitted.then_some(file)).transpose()).collect()
}

/// The tables that hold any of the files of `listing`, one for each folder.
async fn tables_of(fs: &dyn FileSystem, place: &Location, listing: &Listing) -> Result<Vec<Table>> {
    let mut tables = listing.tables.clone();
    let may_hold_rows = |name: &str| TABLE_EXTENSIONS.iter().any(|extension| has_extension(name, extension));
    if listing.files.iter().any(|file| may_hold_rows(file.location.name())) {
        tables.extend(tables_around(fs, &listing.folders).await?);
    }
    // Whoever names a table's log wants that, and not its rows.
    let is_read = |table: &Table| !place.is_within(&table.root.join(table.kind.folder()));
    let mut tables: Vec<_> = tables.into_iter().filter(is_read).collect();
    // Delta sorts first, and a Delta table may describe itself to Iceberg too.
    tables.dedup_by(|later, first| later.root == first.root);
    Ok(tables)
}
