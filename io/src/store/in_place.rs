//! The outputs that a job may not write in place, because that would destroy or spoil something else.

use mayflow_protocol::{Error, Location, Result, file::FileStatus, spec::JobSpec, stage::Input};

use super::Store;
use crate::fs::{IfDenied, Table, has_hidden_folder, locate_path, resolve, tables_around};

/// The folders that hold people's homes.
const HOMES: [&str; 2] = ["/home", "/Users"];

impl Store {
    pub(super) async fn check_in_place(&self, spec: &JobSpec) -> Result<()> {
        let output = &spec.output;
        // Before anything is listed: a home folder may be large.
        if let Some(what) = self.danger_in(spec) {
            return Err(refusal(spec, format_args!("it {what}")));
        }
        if self.fs.head(output).await?.is_some_and(|file| file.size > 0 || output.as_path().is_some()) {
            return Err(refusal(spec, "it is a file"));
        }
        self.check_outside_tables(spec, output, IfDenied::Refuse).await?;
        check_replaceable(spec, &self.fs.list(output, None).await?)
    }

    /// A table that exists, or whose catalog chooses its place, is where its owner wants it.
    pub(super) async fn check_place_of_table(&self, spec: &JobSpec) -> Result<()> {
        let is_new = spec.table.as_ref().is_some_and(|table| table.is_new);
        let Some(folder) = spec.named_output().parent().filter(|_| is_new) else { return Ok(()) };
        match self.danger_in(spec) {
            Some(what) => Err(refusal(spec, format_args!("it {what}"))),
            None => self.check_outside_tables(spec, &folder, IfDenied::NoTable).await,
        }
    }

    /// Fails if `folder` is in a table of another engine, whose readers would never see the job's files.
    pub(super) async fn check_outside_tables(
        &self,
        spec: &JobSpec,
        folder: &Location,
        if_denied: IfDenied,
    ) -> Result<()> {
        let tables = tables_around(&*self.fs, &[folder.clone(), resolve(folder)], if_denied).await?;
        tables.first().map_or(Ok(()), |table| Err(table_refusal(spec, table)))
    }

    fn danger_in(&self, spec: &JobSpec) -> Option<String> {
        let output = resolve(&spec.output);
        let store = resolve(self.layout.root());
        if output == output.root() {
            return Some("is the root of a bucket or a disk".into());
        }
        if store.is_within(&output) || (output.is_within(&store) && store != store.root()) {
            return Some(format!("overlaps Mayflow's store, {store}"));
        }
        if !spec.replaces_files() {
            return None;
        }
        let holds = |path: Option<std::path::PathBuf>| {
            path.and_then(|path| locate_path(&path).ok()).is_some_and(|folder| resolve(&folder).is_within(&output))
        };
        let is_homes = |folder: &Location| HOMES.contains(&folder.as_str());
        if holds(std::env::home_dir()) || is_homes(&output) || output.parent().is_some_and(|parent| is_homes(&parent)) {
            return Some("is or holds a home folder".into());
        }
        if holds(std::env::current_dir().ok()) {
            return Some("is or holds the working folder".into());
        }
        overlap(spec, spec.inputs())
    }
}

/// Whether reading `input` would read some of `output`, or replacing `output` would delete some of `input`.
fn overlaps(input: &Location, output: &Location) -> bool {
    let (input, output) = (resolve(input), resolve(output));
    input.is_within(&output) || output.below(&input).is_some_and(|path| !has_hidden_folder(path))
}

fn overlap<'a>(spec: &JobSpec, inputs: impl IntoIterator<Item = &'a Input>) -> Option<String> {
    let input = inputs.into_iter().find(|input| overlaps(&input.location, &spec.output))?;
    Some(format!("overlaps the input {}", input.location))
}

/// Fails if the job would replace any of `inputs`, from which a dataset that it reads was computed.
pub fn check_apart_from(spec: &JobSpec, inputs: &[Input]) -> Result<()> {
    match spec.replaces_files().then(|| overlap(spec, inputs)).flatten() {
        Some(what) => Err(refusal(spec, format_args!("it {what}"))),
        None => Ok(()),
    }
}

/// Fails if the job would replace any of `inputs`, which are files that it or its pipeline reads.
pub fn check_spares_inputs<'a>(spec: &JobSpec, inputs: impl IntoIterator<Item = &'a Location>) -> Result<()> {
    if !spec.replaces_files() {
        return Ok(());
    }
    let output = resolve(&spec.output);
    match inputs.into_iter().find(|input| resolve(input).is_within(&output)) {
        Some(input) => Err(refusal(spec, format_args!("it holds the input {input}"))),
        None => Ok(()),
    }
}

/// Fails if `listing`, of the job's output, shows that the job may not write there.
pub fn check_replaceable(spec: &JobSpec, listing: &[FileStatus]) -> Result<()> {
    if let Some(table) = listing.iter().find_map(|file| Table::shown_by(&file.location)) {
        return Err(table_refusal(spec, &table));
    }
    if !spec.replaces_files() || spec.output.as_path().is_none() {
        return Ok(());
    }
    let output = resolve(&spec.output);
    let mut folders: Vec<_> = listing.iter().filter_map(|file| file.location.parent()).collect();
    folders.dedup();
    match folders.iter().find(|folder| !resolve(folder).is_within(&output)) {
        Some(folder) => Err(refusal(spec, format_args!("a symbolic link leads from {folder} to files outside it"))),
        None => Ok(()),
    }
}

fn table_refusal(spec: &JobSpec, table: &Table) -> Error {
    let mode = spec.mode();
    Error::invalid(format!(
        "cannot write to {} in the mode {mode}: that would spoil {table}, whose log would not name the files. Write to it \
         as a table, or choose a folder of its own",
        spec.output
    ))
}

fn refusal(spec: &JobSpec, cause: impl std::fmt::Display) -> Error {
    let mode = spec.mode();
    Error::invalid(format!("cannot write to {} in the mode {mode}: {cause}. Choose a folder of its own", spec.output))
}
