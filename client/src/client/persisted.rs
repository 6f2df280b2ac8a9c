//! Writing over what a persisted dataset was computed from.
//!
//! That is how a table is compacted or rewritten, and is allowed if the dataset was read from just that table, as it
//! still is. Any other output that holds such a source would lose it.

use std::collections::BTreeSet;

use mayflow_io::{
    fs::{has_hidden_name, if_found, resolve},
    store::{Store, check_apart_from, check_spares_inputs},
};
use mayflow_protocol::{
    Error, JobId, Location, OutputMode, Result,
    plan::FileRange,
    settings::{INPUT_LIST, PARTITION_FILTER},
    spec::JobSpec,
    stage::{Input, StageSpec},
};

/// Fails if `writer` would replace files that `origins`, which are finished jobs, read or should have read.
pub(super) async fn check_origins(store: &Store, writer: &JobSpec, origins: &[JobId]) -> Result<()> {
    if !writer.replaces_rows() {
        return Ok(());
    }
    for &job in origins {
        let retired = || {
            Error::invalid(format!("{job}, which read a source of a persisted dataset, has retired. Compute it again"))
        };
        let reader = if_found(store.spec(job).await)?.ok_or_else(retired)?;
        // The commit to a table checks what was read of it.
        for stage in reader.stages().filter(|_| writer.table.is_none()) {
            check_origin(store, writer, job, stage).await?;
        }
    }
    Ok(())
}

async fn check_origin(store: &Store, writer: &JobSpec, job: JobId, reader: &StageSpec) -> Result<()> {
    let (table, others): (Vec<_>, Vec<_>) =
        reader.inputs.iter().cloned().partition(|input| is_the_table(input, reader, writer));
    let advise = |error| Error::invalid(format!("{error}. To rewrite a table, persist all of it, by its folder"));
    check_apart_from(writer, &others).map_err(advise)?;
    let is_of_table = |file: &FileRange| table.iter().any(|input| input.format == file.format);
    let (of_table, of_others): (Vec<_>, Vec<_>) =
        store.files_read_by(job, reader).await?.into_iter().partition(is_of_table);
    check_spares_inputs(writer, of_others.iter().map(|file| &file.location)).map_err(advise)?;
    if table.is_empty() { Ok(()) } else { check_unchanged(store, writer, &of_table).await }
}

/// Whether `input` is all of the output or, if only partitions are replaced, some of its partitions.
fn is_the_table(input: &Input, reader: &StageSpec, writer: &JobSpec) -> bool {
    let Some(settings) = reader.formats.get((input.format as usize).wrapping_sub(1)) else { return false };
    if settings.get(&INPUT_LIST) {
        return false;
    }
    let (source, output) = (resolve(&input.location), resolve(&writer.output));
    let is_partition = |path: &str| path.split('/').all(|name| name.contains('='));
    match writer.mode() {
        OutputMode::ReplacePartitions => source == output || source.below(&output).is_some_and(is_partition),
        _ => source == output && settings.get(&PARTITION_FILTER).is_empty(),
    }
}

/// A file that has come since the copy was made would be deleted unread.
async fn check_unchanged(store: &Store, writer: &JobSpec, copied: &[FileRange]) -> Result<()> {
    let versions: BTreeSet<_> = copied.iter().map(|file| (resolve(&file.location), &file.etag)).collect();
    let folders: BTreeSet<_> = versions.iter().filter_map(|(file, _)| file.parent()).collect();
    let may_be_replaced = |file: &Location| {
        writer.mode() == OutputMode::Overwrite || file.parent().is_some_and(|it| folders.contains(&it))
    };
    for file in store.fs.list(&writer.output, None).await? {
        let has_rows = file.size > 0 && file.location.below(&writer.output).is_some_and(|name| !has_hidden_name(name));
        let version = (resolve(&file.location), &file.etag);
        if has_rows && may_be_replaced(&version.0) && !versions.contains(&version) {
            return Err(Error::invalid(format!(
                "{} has changed since it was persisted, so the rows of {} would be lost. Read it and persist it again",
                writer.output, file.location
            )));
        }
    }
    Ok(())
}
