//! Finding the files that a job reads.

use std::{collections::HashMap, sync::Arc};

use mayflow_formats::input::{Formats, decode};
use mayflow_io::fs::FileSystem;
use mayflow_protocol::{
    Error, ErrorKind, Location, OutputMode, Result,
    plan::FileRange,
    settings::{INPUT_LIST, INPUT_VERSION, ONLY_NEW, Settings},
    spec::{JobSpec, Pinned, Pins},
    stage::{Input, StageSpec},
    table::{TableRead, TableVersion},
};
use mayflow_tables::{Filter, Finder, Source, Taken, partition_of, source_of};

use super::MakeCode;

/// The inputs of all the job's stages, each with the settings of its format. Without its `code`, some of those may be missing.
pub fn sources_of(spec: &JobSpec, code: Option<MakeCode>) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for stage in spec.stages() {
        let formats = match code {
            Some(code) => code(&stage.parameters)?.formats(&spec.settings, &stage.formats)?.to_settings(),
            None => Formats::settings(&Settings::default(), &spec.settings, &stage.formats),
        };
        for Input { location, format } in &stage.inputs {
            let no_format = || Error::corrupt(format!("the job's spec has no format for {location}"));
            let settings = formats.get(*format as usize).ok_or_else(no_format)?;
            sources.push(Source { location: location.clone(), settings: settings.clone(), write_id: spec.write_id });
        }
    }
    Ok(sources)
}

/// For each stage, every file of its inputs, whole and in order. Stages that read one source get one snapshot of it.
///
/// Without the job's `code`, the files serve only to check the inputs.
pub async fn find_inputs(
    fs: &Arc<dyn FileSystem>,
    spec: &JobSpec,
    code: Option<MakeCode>,
    mut pins: Pins,
) -> Result<Vec<Vec<FileRange>>> {
    let sources = sources_of(spec, code)?;
    let mut taken = taken_by(&**fs, spec, &sources).await?;
    pins.iter_mut().try_for_each(|(place, files)| sources.get(*place).map_or(Ok(()), |it| narrow(files, it)))?;
    let finder = Finder { fs, decode, opens_logs: code.is_some() };
    match pin_rest(finder, &sources, &mut pins).await {
        Err(error) if error.kind() == ErrorKind::NotFound && pin_emptied(finder, &sources, &taken, &mut pins).await => {
            pin_rest(finder, &sources, &mut pins).await?;
        }
        pinned => pinned?,
    }
    let mut found = pins.into_values().zip(&sources);
    let mut of_stages = Vec::new();
    for stage in spec.stages() {
        let mut own = Vec::new();
        for (input, (Pinned(files), source)) in stage.inputs.iter().zip(&mut found) {
            let files = if source.settings.get(&ONLY_NEW) && code.is_some() { taken.only_new(files)? } else { files };
            own.extend(files.into_iter().map(|file| FileRange { format: input.format, ..file }));
        }
        of_stages.push(own);
    }
    Ok(of_stages)
}

async fn pin_rest(finder: Finder<'_>, sources: &[Source], pins: &mut Pins) -> Result<()> {
    let (places, unpinned): (Vec<_>, Vec<_>) =
        sources.iter().cloned().enumerate().filter(|(place, _)| !pins.contains_key(place)).unzip();
    let snapshots = finder.snapshots(&unpinned).await?;
    pins.extend(places.into_iter().zip(snapshots.into_iter().map(|snapshot| Pinned(snapshot.files))));
    Ok(())
}

/// Files may be deleted once they are taken, and on S3 their folder goes with the last. Returns whether one has gone.
async fn pin_emptied(finder: Finder<'_>, sources: &[Source], taken: &Taken, pins: &mut Pins) -> bool {
    let before = pins.len();
    for (place, source @ Source { location, settings, .. }) in sources.iter().enumerate() {
        let is_known = settings.get(&ONLY_NEW) && !settings.get(&INPUT_LIST) && taken.has_source(&source_of(location));
        if is_known
            && let Err(error) = finder.snapshots(std::slice::from_ref(source)).await
            && error.kind() == ErrorKind::NotFound
        {
            tracing::warn!("{location} has no files, so none is new");
            pins.entry(place).or_insert(Pinned(Vec::new()));
        }
    }
    pins.len() > before
}

/// What the job's output has taken in, if any of its `sources` needs to know.
async fn taken_by(fs: &dyn FileSystem, spec: &JobSpec, sources: &[Source]) -> Result<Taken> {
    match sources.iter().find(|source| source.settings.get(&ONLY_NEW)) {
        None => Ok(Taken::default()),
        Some(_) if spec.mode() == OutputMode::Append => Taken::load(fs, &spec.output, spec.taken).await,
        Some(Source { location, .. }) => Err(Error::invalid(format!(
            "only the output of a job that appends knows which files of {location} are new. Write in the mode append, \
             with no `persist` before that, or leave `only_new` out"
        ))),
    }
}

/// A client that lacks the job's code has pinned a table's files without the settings that only that code gives.
fn narrow(Pinned(files): &mut Pinned, Source { location, settings, .. }: &Source) -> Result<()> {
    let is_latest = files.iter().take(1).filter_map(FileRange::table_version).any(|version| version.read.is_some());
    if is_latest && settings.has(&INPUT_VERSION) {
        let name = INPUT_VERSION.name;
        return Err(Error::invalid(format!("only the job's code names a version of {location}. Give the job {name}")));
    }
    let filter = Filter::new(settings)?;
    files.retain(|file| filter.holds_in(&partition_of(file)) != Some(false));
    Ok(())
}

/// The inputs of which a stage takes only new files, each after the number of its format.
pub(super) fn followed_by(stage: &StageSpec, formats: &Formats) -> Vec<(u32, Location)> {
    let is_followed = |input: &&Input| formats.settings_of(input.format).is_some_and(|it| it.get(&ONLY_NEW));
    let mut followed: Vec<_> =
        stage.inputs.iter().filter(is_followed).map(|it| (it.format, source_of(&it.location))).collect();
    followed.dedup();
    followed
}

/// Takes the scans of tables out of their `files`, whose splits then stay the same from one version to the next.
pub(super) fn take_reads(files: &mut [FileRange]) -> Vec<TableRead> {
    let mut reads = Vec::new();
    let mut stripped = HashMap::<TableRead, Arc<TableVersion>>::new();
    for file in files.iter_mut().filter_map(|file| file.table.as_mut()) {
        let Some(TableVersion { schema, context, read: Some(read) }) = file.version.as_deref() else { continue };
        if !stripped.contains_key(read) {
            reads.push(read.clone());
            stripped.insert(
                read.clone(),
                TableVersion { schema: schema.clone(), context: context.clone(), read: None }.into(),
            );
        }
        let version = stripped.get(read).cloned();
        Arc::make_mut(file).version = version;
    }
    reads
}
