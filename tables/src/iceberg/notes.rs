//! Mayflow's notes in an Iceberg table. They are among its properties, which outlast snapshots, and in snapshots' summaries.

use iceberg::spec::{SnapshotRef, TableMetadata};
use mayflow_protocol::table::Notes;

use crate::{
    TAKEN_NOTE,
    version::{Change, NOTE_PREFIX, run_note},
};

/// The keys in a summary: of the note of its run, and of the list of taken files after it and before it.
const RUN_KEY: &str = "mayflow.note";
const TAKEN_KEY: &str = "mayflow.taken";
const TAKEN_BEFORE_KEY: &str = "mayflow.taken-before";

pub(super) fn notes_of(metadata: &TableMetadata) -> Notes {
    let runs = metadata.snapshots().filter_map(|it| Some((in_summary(it, RUN_KEY)?.clone(), 0)));
    let properties = metadata.properties().iter();
    let noted = properties.filter_map(|(key, it)| Some((key.strip_prefix(NOTE_PREFIX)?.to_owned(), it.parse().ok()?)));
    let mut notes: Notes = runs.chain(noted).filter(|(name, _)| name != TAKEN_NOTE).collect();
    notes.extend(taken(metadata).and_then(|number| Some((TAKEN_NOTE.to_owned(), number.parse().ok()?))));
    notes
}

/// What the summary of the snapshot that makes this `change` must have.
pub(super) fn summary_of(metadata: &TableMetadata, change: &Change) -> Vec<(&'static str, String)> {
    let mut summary = vec![(RUN_KEY, run_note(change.write_id))];
    if let Some(number) = change.notes.get(TAKEN_NOTE) {
        summary.push((TAKEN_KEY, number.to_string()));
        summary.extend(taken(metadata).map(|before| (TAKEN_BEFORE_KEY, before.clone())));
    }
    summary
}

fn in_summary<'a>(snapshot: &'a SnapshotRef, key: &str) -> Option<&'a String> {
    snapshot.summary().additional_properties.get(key)
}

/// A rollback leaves properties as they are, but the list of taken files must go back with the rows.
fn taken(metadata: &TableMetadata) -> Option<&String> {
    let parent = |snapshot: &&SnapshotRef| metadata.snapshot_by_id(snapshot.parent_snapshot_id()?);
    let ancestors = || std::iter::successors(metadata.current_snapshot(), parent).take(metadata.snapshots().len());
    if let Some(number) = ancestors().find_map(|snapshot| in_summary(snapshot, TAKEN_KEY)) {
        return Some(number);
    }
    let age = |snapshot: &SnapshotRef| (snapshot.sequence_number(), snapshot.timestamp_ms());
    let oldest = ancestors().last().map(age);
    let undone = metadata.snapshots().filter(|it| in_summary(it, TAKEN_KEY).is_some() && Some(age(it)) > oldest);
    match undone.min_by_key(|it| age(it)) {
        Some(first) => in_summary(first, TAKEN_BEFORE_KEY),
        None => metadata.properties().get(&format!("{NOTE_PREFIX}{TAKEN_NOTE}")),
    }
}
