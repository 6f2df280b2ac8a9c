//! A job's output as its client finds it: a table or a folder, and what that remembers of earlier jobs.

use mayflow_io::{fs::has_hidden_name, store::Store};
use mayflow_protocol::{
    Error, ErrorKind, Location, OutputMode, Remedy, Result,
    output::{LOCK_FILE, SUCCESS_FILE, TAKEN_FOLDER, tag_in},
    plan::FileRange,
    settings::{ONLY_NEW, OUTPUT_PARTITIONS, TABLE_LOCATION},
    spec::JobSpec,
    table::{Notes, TableFormat, TableOutput},
};

use crate::{
    Filter, Layout, Opener, Source, TAKEN_NOTE, Taken, Version, key_note, partition_by, run_note, source_of,
    version::count_files_of,
};

/// The latest version of the `table` that a job writes to.
pub async fn open_output(store: &Store, spec: &JobSpec, table: &TableOutput) -> Result<Box<dyn Version>> {
    let opener =
        Opener { fs: &store.fs, catalogs: &*store.catalogs, settings: &spec.settings, write_id: spec.write_id };
    opener.open(table.format, &table.name, None).await
}

/// What a job's output is, at one moment.
#[derive(Default)]
pub struct Destination {
    notes: Notes,
    /// None for a folder.
    table: Option<(Box<dyn Version>, Layout)>,
}

fn in_table(spec: &JobSpec) -> impl Fn(Error) -> Error + use<> {
    let table = spec.table.clone();
    move |error| table.iter().fold(error, |error, table| error.context(format_args!("cannot write to {table}")))
}

impl Destination {
    /// Puts in `spec` what its tasks and its commit must know. It fails if a table has a rule that they could not keep.
    pub async fn open(store: &Store, spec: &mut JobSpec) -> Result<Self> {
        let found = Self::read(store, spec).await.map_err(in_table(spec))?;
        spec.taken = found.notes.get(TAKEN_NOTE).copied();
        if let Some((table, (version, layout))) = spec.table.as_mut().zip(found.table.as_ref()) {
            (table.layout, table.is_new) = (layout.to_json()?, version.id().is_none());
            spec.output = version.folder()?.unwrap_or_else(|| table.name.clone());
        }
        Ok(found)
    }

    async fn read(store: &Store, spec: &JobSpec) -> Result<Self> {
        let Some(table) = &spec.table else {
            let marker = if spec.is_in_place() { store.success_marker(&spec.output).await? } else { None };
            return Ok(Self { notes: marker.map(|marker| marker.notes).unwrap_or_default(), table: None });
        };
        let version = open_output(store, spec, table).await?;
        version.folder()?;
        let layout = version.layout(spec.replaces_rows())?;
        Ok(Self { notes: version.notes().await?, table: Some((version, layout)) })
    }

    /// Has its catalog choose a folder for a table that does not exist yet.
    pub async fn reserve(self, store: &Store, spec: &mut JobSpec) -> Result<()> {
        let Some((version, _)) = self.table.filter(|_| spec.output.as_table().is_some()) else { return Ok(()) };
        version.reserve(spec.settings.get(&TABLE_LOCATION)).await.map_err(in_table(spec))?;
        // Another writer may have created it meanwhile.
        Self::open(store, spec).await?.check_table(spec, false).map_err(in_table(spec))?;
        match spec.output.as_table() {
            Some(name) => Err(Error::invalid(format!("the catalog has not created {name}. Check its namespace"))),
            None => Ok(()),
        }
    }

    /// The write ID of the job that has appended to the table with the key of `spec`, if one has.
    pub fn append_with_key_of(&self, spec: &JobSpec) -> Option<u64> {
        self.notes.get(&key_note(spec.append_key()?)).map(|write_id| write_id.cast_unsigned())
    }

    /// Whether the table has had the commit of the job with this write ID.
    pub fn has_run(&self, write_id: u64) -> bool {
        self.notes.contains_key(&run_note(write_id))
    }

    /// How many of that job's files the table still has, with all their rows.
    pub async fn files_left_of(&self, write_id: u64) -> Result<usize> {
        let Some((version, _)) = &self.table else { return Ok(0) };
        count_files_of(&**version, write_id).await
    }

    /// Fails unless the job, which reads `sources`, may write there.
    pub async fn check(&self, store: &Store, spec: &JobSpec, sources: &[Source]) -> Result<()> {
        let followed: Vec<_> = sources.iter().filter(|source| source.settings.get(&ONLY_NEW)).collect();
        if !Filter::parse(spec.settings.get(&OUTPUT_PARTITIONS))?.is_empty()
            && spec.mode() != OutputMode::ReplacePartitions
        {
            let advice = "Give it that mode, or leave them out";
            return Err(Error::invalid(format!("only a job that replaces partitions can name them. {advice}")));
        }
        self.check_table(spec, spec.append_key().is_some() || !followed.is_empty()).map_err(in_table(spec))?;
        if spec.table.as_ref().is_some_and(|table| table.is_new && table.format == TableFormat::Delta) {
            check_unused(store, &spec.output).await?;
        }
        store.check_output(spec).await?;
        if followed.is_empty() {
            return Ok(());
        }
        if spec.table.is_none() && spec.taken.is_none() {
            check_marker_kept(store, &spec.output).await?;
        }
        let sources = Taken::sources(&*store.fs, &spec.output, spec.taken).await?;
        followed.iter().try_for_each(|source| sources.check_source(&source_of(&source.location), &self.notes))
    }

    fn check_table(&self, spec: &JobSpec, needs_notes: bool) -> Result<()> {
        let Some((version, layout)) = &self.table else {
            return match partition_by(&spec.settings).is_empty() {
                true => Ok(()),
                false => Err(Error::invalid(
                    "only Delta and Iceberg are partitioned by that setting. Write to folders by key",
                )),
            };
        };
        if spec.mode() == OutputMode::Create && version.id().is_some() {
            return Err(Error::new(ErrorKind::AlreadyExists, "it already exists").with_remedy(Remedy::ChooseOutput));
        }
        layout.check_partition_by(&partition_by(&spec.settings))?;
        if !layout.is_blank() {
            let names = Vec::from_iter(layout.partition.iter().map(|column| column.name.clone()));
            Filter::parse(spec.settings.get(&OUTPUT_PARTITIONS))?.check_keys(&names)?;
        }
        if needs_notes { version.check_keeps_notes() } else { Ok(()) }
    }

    /// Fails if a job that reads `files` whole would leave rows that a later one adds again. Its commit checks too.
    pub async fn check_files(store: &Store, spec: &JobSpec, files: &[Vec<FileRange>]) -> Result<()> {
        if spec.taken.is_none() || spec.mode() == OutputMode::Overwrite {
            return Ok(());
        }
        Taken::load(&*store.fs, &spec.output, spec.taken).await?.check_replacing(files.iter().flatten())
    }
}

/// Its files would be no part of the new table. A run that failed may have left some, which have its tag.
async fn check_unused(store: &Store, folder: &Location) -> Result<()> {
    let listed = store.fs.list(folder, None).await?;
    let mut names = listed.iter().filter(|file| file.size > 0).filter_map(|file| file.location.below(folder));
    match names.find(|name| *name == SUCCESS_FILE || (!has_hidden_name(name) && tag_in(name).is_none())) {
        Some(name) => Err(Error::invalid(format!(
            "{folder} has files, such as {name}, and is no Delta table. Choose a folder of its own"
        ))),
        None => Ok(()),
    }
}

/// Only the marker says which list counts.
async fn check_marker_kept(store: &Store, output: &Location) -> Result<()> {
    if store.fs.children(&output.join(TAKEN_FOLDER)).await?.is_none() {
        return Ok(());
    }
    let listed = store.fs.list(output, None).await?;
    let names: Vec<_> = listed.iter().filter_map(|file| file.location.below(output)).collect();
    if names.iter().all(|name| has_hidden_name(name))
        || names.contains(&LOCK_FILE)
        || store.success_marker(output).await?.is_some()
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{output} has lost its {SUCCESS_FILE}, so nobody can tell which files it has taken in. Restore that, or write a new output"
    )))
}
