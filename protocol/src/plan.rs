//! How a job is cut into tasks.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Location,
    file::FileStatus,
    is_default,
    table::{TableFile, TableRead, TableVersion},
};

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
    /// What the log of its table says of it. Such a file never changes, so it may have no ETag.
    #[serde(default, skip_serializing_if = "is_default")]
    pub table: Option<Arc<TableFile>>,
}

impl FileRange {
    /// All of a file, in the job's own format.
    pub fn whole(file: FileStatus) -> Self {
        let FileStatus { location, size, etag, .. } = file;
        Self { location, etag, size, start: 0, end: size, format: 0, table: None }
    }

    /// That of its Delta or Iceberg table.
    pub fn table_version(&self) -> Option<&Arc<TableVersion>> {
        self.table.as_ref()?.version.as_ref()
    }

    /// Whether it is all of its file.
    pub fn is_whole(&self) -> bool {
        self.start == 0 && self.end == self.size
    }
}

/// Some splits, as they are stored. A table's version may be large, so it is not repeated for each file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<Split>", into = "Vec<Split>")]
pub struct Page(pub Vec<Split>);

impl From<Vec<Split>> for Page {
    fn from(mut splits: Vec<Split>) -> Self {
        let mut last = None;
        for file in splits.iter_mut().flatten().filter_map(|range| range.table.as_mut()) {
            match &file.version {
                None => Arc::make_mut(file).version.clone_from(&last),
                own => last.clone_from(own),
            }
        }
        Self(splits)
    }
}

impl From<Page> for Vec<Split> {
    fn from(Page(mut splits): Page) -> Self {
        let mut last = None;
        for file in splits.iter_mut().flatten().filter_map(|range| range.table.as_mut()) {
            match file.version == last {
                true => Arc::make_mut(file).version = None,
                false => last.clone_from(&file.version),
            }
        }
        splits
    }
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
    /// Whether the cuts can be chosen only once the stage's parents have ended.
    pub needs_sample: bool,
    /// For each of those parents, how many of the splits come before it.
    pub before_parents: Vec<u32>,
    /// See [`Plan::buckets`].
    pub buckets: u32,
    /// What it has found of the tables that it reads and adds to.
    pub tables: Tables,
}

/// What planning has found of a stage's tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tables {
    /// The columns of Parquet, as the setting takes them, by the number of each input's format.
    pub inputs: Vec<(u32, String)>,
    /// Those of the files that the output has and will keep.
    pub output: Option<String>,
    /// Its scans of Delta and Iceberg tables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<TableRead>,
    /// Each input of which it takes only new files, after the number of its format.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub followed: Vec<(u32, Location)>,
}

/// The part of that which the JobTracker needs. The rest is stored under its ID.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Keeps apart the plans of two stages, or of two setup attempts.
    pub id: u32,
    /// How many maps: one for each split, and those of its stage's parents.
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
    /// Whether a setup task must choose its cuts, if it has several reduces.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_sample: bool,
    /// One for each of its stage's parents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<ParentMaps>,
    /// Unless it is 0, the maps write this many segments, and only their size decides how many reduces share them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub buckets: u32,
    /// What it has found of the tables that it reads and adds to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tables: Tables,
}

/// The maps that read one earlier stage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParentMaps {
    /// How many splits come before them.
    pub splits_before: u32,
    /// The first partition that each reads. The JobTracker adds these once that stage has ended.
    pub first_partitions: Vec<u32>,
}

/// What one map reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MapInput {
    /// The split with this number.
    Split(u32),
    /// Some partitions of the parent at this place among its stage's.
    Parent(usize, Range<u32>),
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
        let unplanned =
            |splits_before: &u32| ParentMaps { splits_before: *splits_before, first_partitions: Vec::new() };
        let parents = self.before_parents.iter().map(unplanned).collect();
        let Self { reduces, needs_sample, buckets, .. } = *self;
        let (maps, tables) = (self.splits.len() as u32, self.tables.clone());
        Plan { id, maps, reduces, bytes, files, pages, needs_sample, parents, buckets, tables }
    }
}

impl Plan {
    /// How many segments each map's object has.
    pub fn segments(&self) -> u32 {
        if self.buckets > 0 { self.buckets } else { self.reduces }
    }

    /// What the map with this number reads.
    pub fn input_of(&self, map: u32) -> MapInput {
        let mut split = map;
        for (place, ParentMaps { splits_before, first_partitions }) in self.parents.iter().enumerate() {
            let Some(own) = split.checked_sub(*splits_before) else { break };
            if let Some(first) = first_partitions.get(own as usize) {
                let end = first_partitions.get(own as usize + 1).map_or(u32::MAX, |next| *next);
                return MapInput::Parent(place, *first..end);
            }
            split -= first_partitions.len() as u32;
        }
        MapInput::Split(split)
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_maps_of_parents_stand_between_the_splits() {
        let mut plan = Planned { before_parents: vec![1, 1, 3], ..Planned::default() }.plan(0);
        for (parent, firsts) in plan.parents.iter_mut().zip([vec![0, 4], vec![], vec![0]]) {
            parent.first_partitions = firsts;
        }
        let (split, parent) = (MapInput::Split, MapInput::Parent);
        let inputs: Vec<_> = (0..7).map(|map| plan.input_of(map)).collect();
        let [first, second, last] = [parent(0, 0..4), parent(0, 4..u32::MAX), parent(2, 0..u32::MAX)];
        assert_eq!(inputs, [split(0), first, second, split(1), split(2), last, split(3)]);
    }
}
