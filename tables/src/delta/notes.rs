//! Mayflow's notes in a Delta table. Each is the version of an application's transaction.

use delta_kernel::{FilteredEngineData, actions::get_commit_schema};
use futures::{StreamExt, TryStreamExt};
use mayflow_io::fs::{PARALLEL_REQUESTS, if_found};
use mayflow_protocol::{Error, Result, table::Notes};
use serde::Deserialize;
use serde_json::Value as Json;

use super::{Delta, engine::Engine, rows_of};
use crate::{
    TAKEN_NOTE,
    version::{NOTE_PREFIX, Version},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    txn: Option<Transaction>,
    #[serde(default)]
    commit_info: Json,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Transaction {
    app_id: String,
    version: i64,
}

impl Action {
    fn note(&self) -> Option<(&str, i64)> {
        self.txn.as_ref().and_then(|txn| Some((txn.app_id.strip_prefix(NOTE_PREFIX)?, txn.version)))
    }
}

impl Delta {
    /// A restore leaves transactions as they are, but the list of taken files must go back with the rows.
    pub(super) async fn read_notes(&self) -> Result<Notes> {
        let mut notes = self.transactions().await?;
        if notes.contains_key(TAKEN_NOTE)
            && let Some(version) = self.restored_since_taking().await?
        {
            let restored = Self::open(&self.files.fs, &self.root, Some(&version.to_string())).await?;
            notes.remove(TAKEN_NOTE);
            notes.extend(restored.notes().await?.remove_entry(TAKEN_NOTE));
        }
        Ok(notes)
    }

    async fn transactions(&self) -> Result<Notes> {
        let Some(snapshot) = self.snapshot.clone() else { return Ok(Notes::new()) };
        let read = move |engine: &Engine| {
            let mut notes = Notes::new();
            // The latest come first.
            for batch in snapshot.log_segment().read_actions(engine, get_commit_schema().project(&["txn"])?)? {
                let actions = rows_of::<Action>(FilteredEngineData::with_all_rows_selected(batch?.actions))?;
                for (name, version) in actions.iter().filter_map(Action::note) {
                    notes.entry(name.to_owned()).or_insert(version);
                }
            }
            Ok(notes)
        };
        self.files.with_kernel(read).await
    }

    /// The version to which the table was last restored, unless it has taken files since.
    async fn restored_since_taking(&self) -> Result<Option<u64>> {
        let read = |version: u64| async move {
            if_found(self.files.fs.get(&self.commit_file(version)).await).map(|found| found.map(|it| (version, it)))
        };
        let versions = (0..self.snapshot.as_ref().map_or(0, |snapshot| snapshot.version() + 1)).rev();
        let mut commits = futures::stream::iter(versions).map(read).buffered(PARALLEL_REQUESTS);
        // The oldest commits may have been cleaned up.
        while let Some(Some((version, commit))) = commits.try_next().await? {
            for action in serde_json::Deserializer::from_slice(&commit).into_iter::<Action>() {
                let action =
                    action.map_err(|error| Error::corrupt(format!("{}: {error}", self.commit_file(version))))?;
                if action.note().is_some_and(|(name, _)| name == TAKEN_NOTE) {
                    return Ok(None);
                }
                if action.commit_info["operation"] == "RESTORE" {
                    return restored_version(&action.commit_info, version).map(Some);
                }
            }
        }
        Ok(None)
    }
}

/// Writers give it as a number or as text.
fn restored_version(commit_info: &Json, own: u64) -> Result<u64> {
    let named = commit_info["operationParameters"]["version"].to_string().trim_matches('"').parse().ok();
    named.filter(|version| *version < own).ok_or_else(|| {
        Error::invalid(
            "it has been restored to a time, so nobody can tell which files it has taken in. Restore it to the same \
             version by its number",
        )
    })
}
