//! Finding a pipeline's sources once, so that a step which is planned later reads the files that the first one did.

use mayflow_formats::input::decode;
use mayflow_io::fs::resolve;
use mayflow_protocol::{
    Location, Result,
    settings::{INPUT_LIST, REQUESTER_PAYS},
    spec::Pinned,
};
use mayflow_tables::{Finder, Source};

use super::{Draft, draft::is_after};

const GLOB_CHARACTERS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// Pins the inputs of the steps that will run, but for those that a step must read as earlier steps leave them.
pub(super) async fn pin_sources(drafts: &mut [Draft]) -> Result<()> {
    let mut readers = Vec::new();
    let mut sources = Vec::new();
    // A job's code may choose partitions, so without it there is no telling which files the job would find.
    for (step, draft) in drafts.iter().enumerate().filter(|(_, draft)| !draft.is_kept && draft.submission.has_code()) {
        let written = written_before(draft, &drafts[..step]);
        for (place, source) in draft.submission.sources()?.into_iter().enumerate() {
            if !written.iter().any(|output| may_read(&source, output)) {
                readers.push((step, place));
                sources.push(source);
            }
        }
    }
    let submissions = readers.iter().map(|(step, _)| &drafts[*step].submission);
    let Some(payer) = submissions.max_by_key(|it| it.spec.settings.get(&REQUESTER_PAYS)) else { return Ok(()) };
    let snapshots = Finder { fs: &payer.storage, decode, opens_logs: true }.snapshots(&sources).await?;
    for ((step, place), snapshot) in readers.into_iter().zip(snapshots) {
        let written = written_before(&drafts[step], &drafts[..step]);
        // A symbolic link inside a folder may lead to an output.
        let is_written =
            |output: &Location| snapshot.files.iter().any(|file| resolve(&file.location).is_within(output));
        if !written.iter().any(is_written) {
            drafts[step].submission.pins.insert(place, Pinned(snapshot.files));
        }
    }
    Ok(())
}

/// The outputs that may change between now and the start of `draft`, by steps that it waits for.
fn written_before(draft: &Draft, before: &[Draft]) -> Vec<Location> {
    let writers = before.iter().enumerate().filter(|(_, step)| !step.is_intermediate && !step.is_done());
    let awaited = writers.filter(|(at, _)| is_after(&draft.after, *at, before));
    awaited.map(|(_, step)| resolve(step.submission.spec.named_output())).collect()
}

/// A list may name anything, and a glob anything below its first names.
fn may_read(Source { location, settings, .. }: &Source, output: &Location) -> bool {
    let mut around = std::iter::successors(Some(location.clone()), Location::parent);
    let fixed = around.find(|folder| !folder.as_str().contains(GLOB_CHARACTERS)).map(|folder| resolve(&folder));
    settings.get(&INPUT_LIST) || fixed.is_none_or(|fixed| fixed.is_within(output) || output.is_within(&fixed))
}
