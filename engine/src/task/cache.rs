//! The kept outputs of an incremental job's maps.
//!
//! A cache is named after all that the client knows to decide a map's output, and an entry in it after the rest.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use mayflow_protocol::{
    AttemptId, Error, ErrorKind, Result,
    clock::{Clock, DAY_MS, day_stamp},
    counters::{Count, Counters, JOB},
    digest,
    fs::{FileSystem, Location},
    plan::{Cuts, Portion, Split},
    process::current_exe,
    settings,
    spec::{JobSpec, ProgramRef},
    store::Store,
    task::Success,
};
use serde::{Deserialize, Serialize};

use crate::io::Io;

/// The name of the job's cache, if it is incremental.
pub fn cache_name(spec: &JobSpec) -> Option<String> {
    let program = match spec.program {
        ProgramRef::Host => None,
        ProgramRef::Published(hash) | ProgramRef::Cached(hash, _) => Some(hash),
    };
    let name = || {
        digest_of(&(
            program,
            &spec.job_type,
            &spec.parameters,
            spec.settings.deciding(),
            &spec.formats,
            &spec.side_files,
        ))
    };
    spec.settings.flag(&settings::INCREMENTAL).then(name)
}

fn digest_of(parts: &impl Serialize) -> String {
    digest(&serde_json::json!(parts).to_string())
}

/// A digest of what decides a map's output but is known only where it runs.
pub(super) fn local_digest(spec: &JobSpec, programs: &[PathBuf], reduces: u32, cuts: &Cuts) -> Result<String> {
    static HOST: OnceLock<Result<String>> = OnceLock::new();
    // By its path, the executable may have been rebuilt since this process started.
    let running = || if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { current_exe() };
    let hash_host = || hash_file(&running()?);
    let host = (spec.program == ProgramRef::Host).then(|| HOST.get_or_init(hash_host).clone()).transpose()?;
    let programs: Vec<_> = programs.iter().map(|program| hash_file(program)).collect::<Result<_>>()?;
    Ok(digest_of(&(host, programs, reduces, cuts)))
}

fn hash_file(path: &Path) -> Result<String> {
    let hash =
        || -> io::Result<_> { Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_string()) };
    hash().map_err(|error| Error::io(format_args!("read {}", path.display()), &error))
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

#[derive(Serialize, Deserialize)]
struct Entry {
    /// Its name in the cache, unless the map emitted nothing.
    object: Option<String>,
    bytes: u64,
    expiry_day: u64,
    counters: Counters,
    stopped_at: Option<u64>,
}

impl<'a> Slot<'a> {
    pub(super) fn new(
        io: &'a Io,
        store: &'a Store,
        spec: &JobSpec,
        cache: &'a str,
        attempt: AttemptId,
        of: (&str, &Split, Portion),
    ) -> Self {
        let (local, split, portion) = of;
        let key = digest_of(&(local, split, portion.first, portion.end));
        let expiry_day =
            day_stamp(Clock::system().now_ms() + spec.settings.number(&settings::INCREMENTAL_DAYS) * DAY_MS);
        Self { io, store, cache, object: format!("{expiry_day}/{key}.{attempt}"), key, expiry_day }
    }

    /// Where this attempt writes its output.
    pub(super) fn object(&self) -> Location {
        self.store.layout.cache(self.cache).join(&self.object)
    }

    /// What an earlier attempt left, if that is whole and has not expired.
    pub(super) fn reuse(&self) -> Result<Option<Success>> {
        let entry: Entry =
            match self.io.block_on(self.store.read(&self.store.layout.cache_entry(self.cache, &self.key))) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Corrupt) => return Ok(None),
                entry => entry?,
            };
        if entry.expiry_day < day_stamp(Clock::system().now_ms()) {
            return Ok(None);
        }
        if let Some(object) = &entry.object {
            let found = self.io.block_on(self.io.storage.head(&self.store.layout.cache(self.cache).join(object)))?;
            if found.is_none_or(|found| found.size != entry.bytes) {
                return Ok(None);
            }
        }
        let Entry { object: cached, bytes: shuffle_bytes, mut counters, stopped_at, .. } = entry;
        counters.add(JOB, "REUSED_MAPS", 1);
        Ok(Some(Success { counters, shuffle_bytes, cached, stopped_at, ..Success::default() }))
    }

    /// Records the attempt's output. One that also wrote files cannot be stood in for, and gets no entry.
    pub(super) fn keep(self, success: &mut Success) -> Result<()> {
        success.cached = (success.shuffle_bytes > 0).then_some(self.object);
        let Success { cached, shuffle_bytes, counters, stopped_at, .. } = success.clone();
        success.counters.add(JOB, "REUSED_MAPS", 0);
        if success.has_files {
            return Ok(());
        }
        let entry = Entry { object: cached, bytes: shuffle_bytes, expiry_day: self.expiry_day, counters, stopped_at };
        self.io.block_on(self.store.write(&self.store.layout.cache_entry(self.cache, &self.key), &entry))
    }
}

#[cfg(test)]
mod tests {
    use mayflow_protocol::{counters::FRAMEWORK, envelope::decode, fs::list_local};

    use super::*;
    use crate::task::catalog::Catalog;

    #[test]
    fn the_cache_of_format_1_opens() {
        let folder =
            Location::from_path(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/v1/cache")).unwrap();
        let (mut catalogs, mut records) = (Vec::<Catalog>::new(), 0);
        for file in list_local(&folder, |_| false).unwrap() {
            let content = std::fs::read(file.location.as_str()).unwrap();
            match file.location.name().strip_suffix(".json") {
                Some("catalog") => catalogs.push(decode(&content).unwrap()),
                Some(_) => records += decode::<Entry>(&content).unwrap().counters.get(FRAMEWORK, "MAP_INPUT_RECORDS"),
                None => {}
            }
        }
        assert_eq!((catalogs.len(), records), (1, 6));
    }
}
