//! How a job is cut into tasks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Location, file::FileStatus, is_default};

/// The most maps that a job may be planned with.
pub const MAX_MAPS: usize = 1_000_000;
/// The most reduces that a job may have.
pub(crate) const MAX_REDUCES: u64 = 100_000;
/// A map reads one page to find its split, so pages hold about this many files.
const FILES_PER_PAGE: usize = 1024;

/// The input of one map: part of a large file, or several small ones.
pub type Split = Vec<FileRange>;

/// A range of one version of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRange {
    /// The file.
    pub location: Location,
    /// The version that every read must see.
    pub etag: String,
    /// The size of the whole file.
    pub size: u64,
    /// The first byte of the range.
    pub start: u64,
    /// One past its last byte.
    pub end: u64,
    /// Which of the spec's formats it has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: u32,
    /// What the log of its Delta table says of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub table: Option<Arc<TableFile>>,
}

impl FileRange {
    /// All of a file, in the job's own format.
    pub fn whole(file: FileStatus) -> Self {
        let FileStatus { location, size, etag, .. } = file;
        Self { location, etag, size, start: 0, end: size, format: 0, table: None }
    }

    /// Whether it is all of its file.
    pub fn is_whole(&self) -> bool {
        self.start == 0 && self.end == self.size
    }
}

/// The columns that have one value in a whole file, by name. None is null.
pub type Partition = Vec<(String, Option<String>)>;

/// A file of a Delta table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableFile {
    /// It stands in place of what the file's folders say.
    pub partition: Partition,
    /// The table's other columns. A file that is older than one of them lacks it.
    pub columns: Arc<[String]>,
}

/// The size of some ranges.
pub fn total_bytes<'a>(ranges: impl IntoIterator<Item = &'a FileRange>) -> u64 {
    ranges.into_iter().map(|range| range.end - range.start).sum()
}

/// Where a total-order partitioner cuts: the first encoded key of every partition but the first.
pub type Cuts = Vec<Vec<u8>>;

/// All that planning decides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Planned {
    /// One split for each map.
    pub splits: Vec<Split>,
    /// How many reduces; none for a map-only job.
    pub reduces: u32,
    /// The cuts, if the job sorts across its parts.
    pub cuts: Option<Cuts>,
}

/// The part of that which the JobTracker needs. The rest is stored under its ID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Keeps apart the plans of two setup attempts.
    pub id: u32,
    /// How many splits.
    pub maps: u32,
    /// How many reduces.
    pub reduces: u32,
    /// The size of the input.
    pub bytes: u64,
    /// How many files that is; 0 in the plans of release 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: u64,
    /// The first split of each stored page.
    pub pages: Vec<u32>,
}

impl Planned {
    /// Its summary.
    pub fn plan(&self, id: u32) -> Plan {
        let mut pages = Vec::new();
        let mut files = FILES_PER_PAGE;
        for (index, split) in (0..).zip(&self.splits) {
            if files >= FILES_PER_PAGE {
                pages.push(index);
                files = 0;
            }
            files += split.len();
        }
        let bytes = total_bytes(self.splits.iter().flatten());
        let files = self.splits.iter().flatten().filter(|range| range.start == 0).count() as u64;
        Plan { id, maps: self.splits.len() as u32, reduces: self.reduces, bytes, files, pages }
    }
}

impl Plan {
    /// The page that has `split`, and its place there.
    pub fn place_of(&self, split: u32) -> Option<(usize, usize)> {
        let page = self.pages.partition_point(|first| *first <= split).checked_sub(1)?;
        Some((page, (split - self.pages[page]) as usize))
    }
}

/// The records of a split that one map reads, numbered from 0. Counting records works for any format and codec.
///
/// For a reduce, these are the groups of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Portion {
    /// The split.
    pub split: u32,
    /// The first record.
    pub first: u64,
    /// One past the last; none for the end of the split.
    pub end: Option<u64>,
}

impl Portion {
    /// All of a split.
    pub fn whole(split: u32) -> Self {
        Self { split, first: 0, end: None }
    }

    /// Cuts before each of `records`, which must rise. Any that is not inside is ignored.
    pub fn cut(self, records: impl IntoIterator<Item = u64>) -> Vec<Self> {
        let mut pieces = Vec::new();
        let mut rest = self;
        for record in records {
            if record > rest.first && rest.end.is_none_or(|end| record < end) {
                pieces.push(Self { end: Some(record), ..rest });
                rest.first = record;
            }
        }
        pieces.push(rest);
        pieces
    }
}
