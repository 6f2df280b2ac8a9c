//! One version of a Delta or an Iceberg table: what it holds, and how a commit on top of it is made.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use mayflow_io::{
    catalog::{Catalog, Catalogs},
    fs::FileSystem,
};
use mayflow_protocol::{
    Error, Location, Result,
    file::{FileStatus, PendingUpload},
    output::{tag_in, tag_of},
    plan::FileRange,
    settings::{OUTPUT_PARTITIONS, Settings},
    table::{Notes, Partition, TableFile, TableRead, TableVersion},
};
use serde::{Deserialize, Serialize};

use crate::{
    Filter, Layout, TableSchema,
    conditions::{Conditions, conditions_of},
    schema::json_of,
};

/// How the name of each of Mayflow's notes starts, in a table.
pub(crate) const NOTE_PREFIX: &str = "mayflow.";
pub(crate) const RUN_PREFIX: &str = "run.";

/// The note that a table gains with the rows of the job that has this write ID.
pub fn run_note(write_id: u64) -> String {
    format!("{RUN_PREFIX}{write_id:016x}")
}

/// The note that has the write ID of the job which appended with this digest of a key.
pub fn key_note(key: &str) -> String {
    format!("key.{key}")
}

/// What it takes to open a table.
#[derive(Clone, Copy)]
pub struct Opener<'a> {
    /// Where its files are.
    pub fs: &'a Arc<dyn FileSystem>,
    /// What reaches its catalog.
    pub catalogs: &'a dyn Catalogs,
    /// Those that name that.
    pub settings: &'a Settings,
    /// That of the job.
    pub write_id: u64,
}

impl Opener<'_> {
    pub(crate) fn catalog(self) -> Result<Catalog> {
        Catalog::of(self.settings, self.write_id)
    }
}

/// What [`TableFile::deletes`] holds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Deletes {
    Delta(serde_json::Value),
    Iceberg(serde_json::Value),
}

/// A table at one moment.
#[async_trait]
pub trait Version: Scannable {
    /// The folder for new files. None until the table has been [reserved](Self::reserve).
    fn folder(&self) -> Result<Option<Location>>;

    /// Fails if the table has a rule that a job could not keep, which may depend on whether it `replaces_rows`.
    fn layout(&self, replaces_rows: bool) -> Result<Layout>;

    /// What Mayflow's commits have left in it.
    async fn notes(&self) -> Result<Notes>;

    /// Fails if it would forget those.
    fn check_keeps_notes(&self) -> Result<()> {
        Ok(())
    }

    /// Has its catalog choose a place for a table that does not exist, unless one is given.
    async fn reserve(&self, _location: Option<&str>) -> Result<()> {
        Ok(())
    }

    /// Works out a commit, and writes nothing.
    async fn draft(&self, change: Arc<Change>) -> Result<Draft>;

    /// Returns false unless this was still the latest version. After an outage, it may yet take effect.
    async fn commit(&self, draft: &Draft) -> Result<bool>;

    /// Writes what makes the table quick to open, if that is due.
    async fn checkpoint(&self) -> Result<()> {
        Ok(())
    }
}

/// The part of that which reading needs.
#[async_trait]
pub trait Scannable: Send + Sync {
    /// The table's own ID. None if there is no such table.
    fn id(&self) -> Option<String>;

    /// A number that rises with each commit, and a name that changes.
    fn place(&self) -> (u64, String);

    /// Its columns.
    fn schema(&self) -> Result<TableSchema>;

    /// See [`TableVersion::context`].
    fn context(&self) -> Result<String>;

    /// The files of which a row may meet `conditions`, in any order.
    async fn files(&self, conditions: Wanted) -> Result<Vec<(FileStatus, TableFile)>>;
}

/// Only this crate can look inside it.
pub struct Wanted(pub(crate) Conditions);

/// How many files of the job with this write ID a `version` still has, with all their rows.
pub(crate) async fn count_files_of(version: &dyn Version, write_id: u64) -> Result<usize> {
    let (tag, files) = (tag_of(write_id), version.files(Wanted(vec![Vec::new()])).await?);
    Ok(files
        .iter()
        .filter(|(status, file)| file.deletes.is_none() && tag_in(status.location.name()) == Some(&tag))
        .count())
}

/// The files of a `version` that `filters` and `partitions` leave, in order, and what they share.
pub(crate) async fn scan(
    version: &dyn Version,
    filters: &str,
    partitions: &str,
    is_latest: bool,
) -> Result<(Vec<FileRange>, Arc<TableVersion>)> {
    let schema = version.schema()?;
    let mut files = version.files(Wanted(conditions_of(filters, &schema.columns))).await?;
    let filter = Filter::parse(partitions)?;
    filter.check_types(&schema.columns, files.iter().map(|(_, file)| &file.partition))?;
    files.retain(|(_, file)| filter.holds_in(&file.partition) != Some(false));
    files.sort_by(|(one, _), (other, _)| one.location.cmp(&other.location));
    let mut digest = blake3::Hasher::new();
    for (status, file) in &files {
        digest.update(format!("{:?}\n", (&status.location, &file.deletes)).as_bytes());
    }
    let read = version.id().filter(|_| is_latest).map(|table| TableRead {
        table,
        version: version.place().1,
        filters: filters.to_owned(),
        partitions: partitions.to_owned(),
        files: digest.finalize().to_string(),
    });
    let shared = Arc::new(TableVersion { schema: json_of(&schema)?, context: version.context()?, read });
    let whole = |(status, file)| file_of(status, TableFile { version: Some(shared.clone()), ..file });
    Ok((files.into_iter().map(whole).collect(), shared))
}

pub(crate) fn file_of(status: FileStatus, file: TableFile) -> FileRange {
    FileRange { table: Some(file.into()), ..FileRange::whole(status) }
}

/// Whether an earlier `read` of the same table would give other rows now.
pub async fn has_changed(version: &dyn Version, read: &TableRead) -> Result<bool> {
    if version.place().1 == read.version {
        return Ok(false);
    }
    let (_, now) = scan(version, &read.filters, &read.partitions, true).await?;
    Ok(now.read.as_ref().is_none_or(|now| now.files != read.files))
}

/// What a job does to a table.
pub struct Change {
    /// That of the job.
    pub write_id: u64,
    /// The job's ID, for people who read the table's history.
    pub job: String,
    /// The time of the commit.
    pub now_ms: u64,
    /// That of the table after it.
    pub layout: Layout,
    /// That of the new files.
    pub written: Layout,
    /// Each has its entry.
    pub files: Vec<PendingUpload>,
    /// Which of the old files go.
    pub scope: Scope,
    /// Those that it adds or changes.
    pub notes: Notes,
}

/// The partitions that a job replaces.
pub enum Scope {
    /// It appends.
    Nothing,
    /// It overwrites.
    All,
    /// Those that it has rows for.
    Written(BTreeSet<Partition>),
    /// Those that it was told to.
    Chosen(Filter),
}

impl Scope {
    /// Whether an old file of this `partition` goes.
    pub(crate) fn covers(&self, partition: &Partition) -> Result<bool> {
        let covers = match self {
            Self::Nothing => Some(false),
            Self::All => Some(true),
            Self::Chosen(filter) => filter.holds_in(partition),
            Self::Written(written) => written.first().map_or(Some(false), |example| {
                let values: HashMap<_, _> = partition.iter().map(|(name, value)| (name, value)).collect();
                let own = example.iter().map(|(name, _)| Some((name.clone(), Option::clone(values.get(name)?))));
                own.collect::<Option<Partition>>().map(|own| written.contains(&own))
            }),
        };
        covers.ok_or_else(|| {
            Error::invalid(format!(
                "some of its files are partitioned by {:?}, so they may hold rows of other partitions than the job \
                 replaces. Check {}, or rewrite those files",
                Vec::from_iter(partition.iter().map(|(name, _)| name)),
                OUTPUT_PARTITIONS.name
            ))
        })
    }
}

/// A commit that has been worked out.
#[derive(Default)]
pub struct Draft {
    /// The files of metadata that must be written first. No other commit has their names.
    pub files: Vec<(Location, Bytes)>,
    pub(crate) body: Bytes,
    /// The partition of each file that it takes away, and how many rows that has.
    pub removed: Vec<(Partition, Option<u64>)>,
    /// The [tags](mayflow_protocol::spec::JobSpec::tag) in those files' names.
    pub removed_tags: BTreeSet<String>,
    /// Those in the names of the files that stay, if it takes any away.
    pub kept_tags: BTreeSet<String>,
}

impl Draft {
    /// Notes an old file. Returns whether it goes.
    pub(crate) fn weigh(&mut self, scope: &Scope, name: &str, partition: Partition, rows: Option<u64>) -> Result<bool> {
        let goes = scope.covers(&partition)?;
        let tags = if goes { &mut self.removed_tags } else { &mut self.kept_tags };
        tags.extend(tag_in(name).map(str::to_owned));
        self.removed.extend(goes.then_some((partition, rows)));
        Ok(goes)
    }
}
