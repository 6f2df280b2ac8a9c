//! The kept outputs of an incremental job's maps.
//!
//! A cache is named after all that the client knows to decide a map's output, and an entry in it after the rest.

use bytes::Bytes;
use mayflow_io::{
    Clock,
    blocking::Io,
    store::{CacheEntry, Store},
};
use mayflow_protocol::{
    AttemptId, Location, Result, digest,
    plan::Split,
    settings,
    spec::JobSpec,
    time::{DAY_MS, day_stamp},
};
use serde::Serialize;

use crate::attempt::Products;

/// The name of a stage's cache, if the job is incremental: a digest of its code, and of all that it is told.
pub fn cache_name(spec: &JobSpec, place: u32) -> Result<Option<String>> {
    let (stage, settings) = (spec.stage(place), spec.settings_of(place)?);
    let is_asked_for = settings.get(&settings::INCREMENTAL) || settings.get(&settings::RESUME);
    // What other stages give it is made anew for each run.
    let maps_use_broadcasts = !stage.broadcasts.is_empty() && !stage.broadcasts_to_reduces;
    if !is_asked_for || maps_use_broadcasts || stage.inputs.is_empty() {
        return Ok(None);
    }
    let program = spec.program.hash();
    let files: Vec<_> = spec.side_files.iter().filter(|file| file.stage.is_none_or(|own| own == place)).collect();
    let mut deciding = settings.deciding();
    deciding.retain(|(name, _)| *name != settings::OUTPUT_PARTITIONS.name);
    Ok(Some(digest_of(&(program, &spec.job_type, &stage.parameters, deciding, &stage.formats, files))))
}

/// The day on which what the job keeps now expires.
pub(super) fn expiry_day(spec: &JobSpec) -> u64 {
    day_stamp(Clock::system().now_ms() + spec.settings.get(&settings::INCREMENTAL_DAYS) * DAY_MS)
}

pub(super) fn digest_of(parts: &impl Serialize) -> String {
    digest(&serde_json::json!(parts).to_string())
}

/// What decides one map's output, beside the name of its cache.
#[derive(Serialize)]
pub(super) struct Key<'a> {
    /// The [digest](super::local_code::LocalCode::digest) of what all the job's maps share.
    pub(super) shared: &'a str,
    pub(super) split: &'a Split,
    /// The first of the split's records that it reads, and one past the last.
    pub(super) records: (u64, Option<u64>),
}

/// The place in the cache of one map's output.
pub(super) struct Slot<'a> {
    io: &'a Io,
    store: &'a Store,
    cache: &'a str,
    key: String,
    /// The name of the object that this attempt would write.
    object: String,
    expiry_day: u64,
}

impl<'a> Slot<'a> {
    pub(super) fn new(
        io: &'a Io,
        store: &'a Store,
        spec: &JobSpec,
        cache: &'a str,
        attempt: AttemptId,
        key: &Key<'_>,
    ) -> Self {
        let key = digest_of(key);
        let expiry_day = expiry_day(spec);
        Self { io, store, cache, object: format!("{expiry_day}/{key}.{attempt}"), key, expiry_day }
    }

    /// Where this attempt writes its output.
    pub(super) fn object(&self) -> Location {
        self.store.layout.cache(self.cache).join(&self.object)
    }

    /// What an earlier attempt left, if that is whole and has not expired.
    pub(super) fn reuse(&self) -> Result<Option<CacheEntry>> {
        let entry = self.io.block_on(self.store.cache_entry(self.cache, &self.key))?;
        let today = day_stamp(Clock::system().now_ms());
        let Some(entry) = entry.filter(|entry| entry.expiry_day >= today) else { return Ok(None) };
        if let Some(object) = &entry.object {
            let found = self.io.block_on(self.io.storage.head(&self.store.layout.cache(self.cache).join(object)))?;
            if found.is_none_or(|found| found.size != entry.bytes) {
                return Ok(None);
            }
        }
        Ok(Some(entry))
    }

    /// The name in the cache of the object that `products` has, if it has one.
    pub(super) fn name_of(&self, products: &Products) -> Option<String> {
        (products.success.shuffle_bytes > 0).then(|| self.object.clone())
    }

    /// Offers the attempt's output to later ones, unless it wrote a file that an entry cannot hold.
    pub(super) fn keep(&self, products: &Products) -> Result<()> {
        let Products { success, files, bad_records, .. } = products;
        if files.len() > usize::from(bad_records.is_some()) {
            return Ok(());
        }
        if success.cached.is_none() {
            // A sweep finds each entry that has expired by its object.
            self.io.block_on(self.store.fs.put(&self.object(), Bytes::new()))?;
        }
        let entry = CacheEntry::new(success, bad_records.clone(), self.expiry_day);
        self.io.block_on(self.store.write(&self.store.layout.cache_entry(self.cache, &self.key), &entry))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use mayflow_io::fs::list_local;
    use mayflow_protocol::{counters::FRAMEWORK, envelope::STORE};

    use super::*;
    use crate::task::catalog::Catalog;

    #[test]
    fn the_cache_of_format_1_opens() {
        let folder =
            mayflow_io::fs::locate_path(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/v1/cache"))
                .unwrap();
        let mut catalogs = Vec::<Catalog>::new();
        let mut records = 0;
        for file in list_local(&folder, |_| false).unwrap() {
            let content = std::fs::read(file.location.as_str()).unwrap();
            match file.location.name().strip_suffix(".json") {
                Some("catalog") => catalogs.push(STORE.decode(&content).unwrap()),
                Some(_) => {
                    records +=
                        STORE.decode::<CacheEntry>(&content).unwrap().counters.get(FRAMEWORK, "MAP_INPUT_RECORDS")
                }
                None => {}
            }
        }
        assert_eq!((catalogs.len(), records), (1, 6));
    }
}
