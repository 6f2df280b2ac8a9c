//! How earlier runs of an incremental job were cut, so that this one is cut the same way and finds their outputs.
//!
//! It only guides planning. Whatever it says, a map reuses nothing but the output of exactly its own split.

use std::collections::HashMap;

use bytes::Bytes;
use mayflow_io::store::Store;
use mayflow_protocol::{
    Result,
    plan::{Cuts, FileRange, MAX_MAPS, Planned, Split, total_bytes},
    settings::INCREMENTAL_DAYS,
    spec::JobSpec,
    table::TableFile,
    time::DAY_MS,
};
use serde::{Deserialize, Serialize};

use super::cache::expiry_day;
use crate::input::Splitter;

/// A chosen number of reduces is kept until the input calls for this many times more, or fewer.
const MAX_DRIFT: u32 = 4;
/// Up to this many new files get maps of their own, so that one which comes late, between two, spoils neither's.
const MAX_UNPACKED_FILES: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    reduces: u32,
    cuts: Option<Cuts>,
    batches: Vec<Batch>,
}

/// The fewest splits that cover some files exactly.
#[derive(Serialize, Deserialize)]
struct Batch {
    splits: Vec<Split>,
    expires_ms: u64,
}

impl Batch {
    fn files(&self) -> impl Iterator<Item = &FileRange> {
        self.splits.iter().flatten().filter(|range| range.start == 0)
    }
}

fn version(file: &FileRange) -> (&str, &str, u64, u32, Option<&TableFile>) {
    (file.location.as_str(), &file.etag, file.size, file.format, file.table.as_deref())
}

impl Catalog {
    pub(super) async fn load(store: &Store, name: &str, spec: &JobSpec, reduces: u32) -> Result<Self> {
        let fits =
            |catalog: &Self| catalog.reduces.max(reduces) <= catalog.reduces.min(reduces).saturating_mul(MAX_DRIFT);
        let stored = store.read_if_sound(&store.layout.cache_catalog(name)).await?;
        let mut catalog = stored.filter(fits).unwrap_or(Self { reduces, ..Self::default() });
        catalog.batches.retain(|batch| batch.expires_ms > spec.submitted_ms);
        Ok(catalog)
    }

    /// Keeps each batch whose files are still there, in a row, and cuts the files between them anew.
    pub(super) fn plan(&mut self, files: &[FileRange], splitter: &Splitter<'_>, spec: &JobSpec) -> Result<Planned> {
        let name_of = |batch: &Batch| batch.files().next().map(|first| first.location.to_string()).unwrap_or_default();
        let mut unused: HashMap<_, _> = self.batches.drain(..).map(|batch| (name_of(&batch), batch)).collect();
        // Each kept batch, with the new files before it.
        let mut pieces = Vec::new();
        let mut gap_start = 0;
        let mut at = 0;
        while at < files.len() {
            let is_next = |batch: &Batch| {
                batch.files().map(version).eq(files[at..].iter().take(batch.files().count()).map(version))
            };
            match unused.remove(files[at].location.as_str()).filter(is_next) {
                Some(batch) if batch.files().next().is_some() => {
                    let gap = &files[gap_start..at];
                    at += batch.files().count();
                    gap_start = at;
                    pieces.push((gap, batch.splits));
                }
                _ => at += 1,
            }
        }
        pieces.push((&files[gap_start..], Vec::new()));

        let size = splitter.split_bytes(pieces.iter().map(|(gap, _)| total_bytes(*gap)).sum());
        let is_packed = pieces.iter().map(|(gap, _)| gap.len()).sum::<usize>() > MAX_UNPACKED_FILES;
        let mut splits = Vec::new();
        for (gap, kept) in pieces {
            for together in gap.chunks(if is_packed { usize::MAX } else { 1 }) {
                splits.extend(splitter.cut(together, size)?);
            }
            splits.extend(kept);
        }
        if splits.len() > MAX_MAPS {
            splits = splitter.cut(files, splitter.split_bytes(total_bytes(files)))?;
        }
        let expires_ms = spec.submitted_ms + spec.settings.get(&INCREMENTAL_DAYS) * DAY_MS;
        let batches = splits.chunk_by(|_, next: &Split| next.first().is_some_and(|range| range.start > 0));
        self.batches = batches
            .map(|splits| Batch { splits: splits.to_vec(), expires_ms })
            .chain(unused.into_values())
            .take(MAX_MAPS)
            .collect();
        Ok(Planned { splits, reduces: self.reduces, cuts: self.cuts.clone(), ..Planned::default() })
    }

    pub(super) async fn save(self, store: &Store, name: &str, spec: &JobSpec, cuts: Option<Cuts>) -> Result<()> {
        // A sweep deletes a cache that has nothing under a day to come. No map has run yet, and some leave no object.
        store.fs.put(&store.layout.cache_marker(name, expiry_day(spec)), Bytes::new()).await?;
        store.write(&store.layout.cache_catalog(name), &Self { cuts, ..self }).await
    }
}
