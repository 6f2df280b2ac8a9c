//! The input files that an output has taken in, so that a job can read only new ones.
//!
//! The list is in files under `_taken/` that never change. A note in the output's own commit names the latest, so a file
//! is taken exactly when its rows are. Each is a line of JSON, and then for each input file 16 bytes of a hash of its name
//! and 8 of a hash of its version, in order. A new one swallows those before it that are not much larger, so there are few.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mayflow_io::fs::{FileSystem, resolve};
use mayflow_protocol::{Error, ErrorKind, Location, Result, output::TAKEN_FOLDER, plan::FileRange, table::Notes};
use serde::{Deserialize, Serialize};

use crate::{listing::in_parallel, pattern::GLOB_CHARACTERS, schema::json_of};

/// The note that has the number of the latest file.
pub const TAKEN_NOTE: &str = "taken";
/// How the note starts that names an input which a job has read whole, with no list of its files.
const READ_PREFIX: &str = "read.";
const MAX_READ_NOTES: usize = 20;
const VERSION: u32 = 1;
const NAME_BYTES: usize = 16;

type Entry = [u8; NAME_BYTES + 8];

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    /// The numbers of the files before it.
    earlier: Vec<i64>,
    /// The folders from which jobs have taken only new files.
    sources: BTreeSet<Location>,
    entries: usize,
}

/// What an output had taken in at one moment.
#[derive(Default)]
pub struct Taken {
    sources: BTreeSet<Location>,
    /// Each after its number, the oldest first.
    lists: Vec<(i64, Vec<Entry>)>,
    /// Where each folder's links lead, since a file has only one name here.
    resolved: HashMap<Location, Location>,
}

/// The folder or the file that holds all that an `input` may name.
pub fn source_of(input: &Location) -> Location {
    let mut around = std::iter::successors(Some(input.clone()), Location::parent);
    resolve(&around.find(|place| !place.as_str().contains(GLOB_CHARACTERS)).unwrap_or_else(|| input.root()))
}

fn file_of(output: &Location, number: i64) -> Location {
    output.join(format_args!("{TAKEN_FOLDER}/{number:016x}"))
}

async fn read(fs: &dyn FileSystem, output: &Location, number: i64) -> Result<(Header, Vec<Entry>)> {
    let file = file_of(output, number);
    let lost = |fate| {
        Error::invalid(format!(
            "{file}, which lists files that the output has taken in, is {fate}. Restore it, or write a new output"
        ))
    };
    let content = fs.get(&file).await.map_err(|it| if it.kind() == ErrorKind::NotFound { lost("gone") } else { it })?;
    let (line, rest) = content.split_at(content.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
    match (serde_json::from_slice::<Header>(line), rest.as_chunks()) {
        (Ok(header), _) if header.version > VERSION => {
            Err(Error::new(ErrorKind::Newer, format!("{file} is of a newer release. Upgrade")))
        }
        (Ok(header), (entries, [])) if entries.len() == header.entries => Ok((header, entries.to_vec())),
        _ => Err(lost("damaged")),
    }
}

impl Taken {
    /// The list whose `latest` file has this number. An output that has none has taken nothing.
    pub async fn load(fs: &dyn FileSystem, output: &Location, latest: Option<i64>) -> Result<Self> {
        let Some(latest) = latest else { return Ok(Self::default()) };
        let (Header { earlier, sources, .. }, entries) = read(fs, output, latest).await?;
        let mut lists =
            in_parallel(earlier, |number| async move { Ok((number, read(fs, output, number).await?.1)) }).await?;
        lists.push((latest, entries));
        Ok(Self { sources, lists, resolved: HashMap::new() })
    }

    /// The same, with only the folders that it follows.
    pub(crate) async fn sources(fs: &dyn FileSystem, output: &Location, latest: Option<i64>) -> Result<Self> {
        let Some(latest) = latest else { return Ok(Self::default()) };
        Ok(Self { sources: read(fs, output, latest).await?.0.sources, ..Self::default() })
    }

    fn name_of(&mut self, file: &Location) -> Location {
        let Some(folder) = file.parent().filter(|_| file.as_path().is_some()) else { return file.clone() };
        self.resolved.entry(folder).or_insert_with_key(resolve).join(file.name())
    }

    fn entry_of(&mut self, file: &FileRange) -> Entry {
        let mut entry = Entry::default();
        let (name, version) = entry.split_at_mut(NAME_BYTES);
        blake3::Hasher::new().update(self.name_of(&file.location).as_str().as_bytes()).finalize_xof().fill(name);
        blake3::Hasher::new()
            .update(&file.size.to_le_bytes())
            .update(file.etag.as_bytes())
            .finalize_xof()
            .fill(version);
        entry
    }

    /// None unless `file` has been taken. Otherwise, whether it is still as it was then.
    pub fn find(&mut self, file: &FileRange) -> Option<bool> {
        let entry = self.entry_of(file);
        self.lists.iter().rev().find_map(|(_, list)| {
            Some(list[list.binary_search_by(|it| it[..NAME_BYTES].cmp(&entry[..NAME_BYTES])).ok()?] == entry)
        })
    }

    /// Whether jobs have taken only new files from exactly this `source`.
    pub fn has_source(&self, source: &Location) -> bool {
        self.sources.contains(source)
    }

    /// Whether `file` is in a folder from which jobs take only new files.
    pub fn follows(&mut self, file: &FileRange) -> bool {
        let name = self.name_of(&file.location);
        file.size > 0 && self.sources.iter().any(|source| name.is_within(source))
    }

    /// Those of `files` that are new. One that is empty may yet be filled, and so is left for a later job.
    pub fn only_new(&mut self, mut files: Vec<FileRange>) -> Result<Vec<FileRange>> {
        files.retain(|file| file.size > 0 || file.table.is_some());
        let mut new = Vec::new();
        for file in files {
            let name = &file.location;
            match self.find(&file) {
                _ if file.table.is_some() => {
                    return Err(Error::invalid(format!(
                        "{name} is of a table, which may write its old rows to new files. Read it with a filter instead of `only_new`"
                    )));
                }
                None => new.push(file),
                Some(true) => {}
                Some(false) => {
                    return Err(Error::invalid(format!(
                        "{name} has changed since the output took it in. Read it again in a job that replaces all its \
                         partitions, or put its new records in a new file. Then move it away"
                    )));
                }
            }
        }
        Ok(new)
    }

    /// Fails if a job that replaces partitions reads a file which the next job would then add again.
    pub fn check_replacing<'a>(&mut self, files: impl IntoIterator<Item = &'a FileRange>) -> Result<()> {
        match files.into_iter().find(|file| self.follows(file) && self.find(file).is_none()) {
            None => Ok(()),
            Some(FileRange { location, .. }) => Err(Error::invalid(format!(
                "the output has yet to take in {location}, so its rows would be there twice once it does. Run the job that \
                 takes only new files first, or leave that file out"
            ))),
        }
    }

    /// Fails if the output's `notes` show rows of a new `source`, of which nothing says what files they came from.
    pub fn check_source(&self, source: &Location, notes: &Notes) -> Result<()> {
        let is_listed = self.sources.iter().any(|listed| source.is_within(listed));
        let overlaps = |read: &&str| {
            let (read, source) = (format!("{read}/"), format!("{source}/"));
            read.starts_with(&source) || source.starts_with(&read)
        };
        match read_inputs(notes).find(overlaps).filter(|_| !is_listed) {
            None => Ok(()),
            Some(read) => Err(Error::invalid(format!(
                "the output has rows of {read} from a job that did not take only new files, so nobody can tell which are \
                 new. Write a new output, with `only_new` from its first run"
            ))),
        }
    }

    /// Forgets every file, as an output does that is overwritten.
    pub fn clear(&mut self) {
        self.lists.clear();
    }

    /// Stores the list, with these `sources` and `files` added by the job that has this write ID. Returns its number.
    pub async fn store(
        mut self,
        fs: &dyn FileSystem,
        output: &Location,
        write_id: u64,
        sources: BTreeSet<Location>,
        files: &[FileRange],
    ) -> Result<i64> {
        // Whoever commits the job on top of this list writes the same file, and on top of any other list, another.
        let number =
            fastrand::Rng::with_seed(write_id ^ self.lists.last().map_or(0, |(it, _)| it.cast_unsigned())).i64(1..);
        let by_name = |entry: Entry| (entry[..NAME_BYTES].to_vec(), entry);
        let mut entries: BTreeMap<_, _> = files.iter().map(|file| by_name(self.entry_of(file))).collect();
        while let Some((_, older)) = self.lists.pop_if(|(_, list)| list.len() <= 2 * entries.len()) {
            older.into_iter().map(by_name).for_each(|(name, entry)| _ = entries.entry(name).or_insert(entry));
        }
        let earlier = self.lists.iter().map(|(number, _)| *number).collect();
        let header = Header { version: VERSION, earlier, sources: &self.sources | &sources, entries: entries.len() };
        let mut content = (json_of(&header)? + "\n").into_bytes();
        content.extend(entries.into_values().flatten());
        let file = file_of(output, number);
        fs.put(&file, content.into()).await?;
        fs.sync(&file).await?;
        fs.sync(&output.join(TAKEN_FOLDER)).await.map(|()| number)
    }
}

fn read_inputs(notes: &Notes) -> impl Iterator<Item = &str> {
    notes.iter().filter(|(_, value)| **value != 0).filter_map(|(name, _)| name.strip_prefix(READ_PREFIX))
}

/// What a job that has read `sources` whole changes in its output's `notes`. A note of 0 is one that no longer holds.
pub fn note_sources(notes: &Notes, sources: impl Iterator<Item = Location>, replaces_all: bool) -> Notes {
    let name = |source: &str| format!("{READ_PREFIX}{source}");
    let mut changed: Notes = read_inputs(notes).filter(|_| replaces_all).map(|old| (name(old), 0)).collect();
    let room = MAX_READ_NOTES.saturating_sub(read_inputs(notes).count() - changed.len());
    changed.extend(sources.take(room).map(|source| (name(source.as_str()), 1)));
    changed.retain(|name, value| notes.get(name) != Some(value));
    changed
}
