//! Outputs that already hold a table, and what each mode must leave of it.

use std::collections::BTreeSet;

use mayflow_protocol::{
    JobId, Location, OutputMode, job_id,
    output::{LOCK_FILE, SUCCESS_FILE},
    spec::JobSpec,
    status::JobState,
};
use serde_json::json;

use super::world::State;

/// In several batches of deletes. A new table has the partitions from 0 to 6 at most.
const OLD_PARTITIONS: u32 = 12;
const OLD_PART: &str = "old";

/// The model's name for a part.
pub(super) fn part_name(spec: &JobSpec, index: u32) -> String {
    let folder = if spec.is_in_place() { format!("p={index}/") } else { String::new() };
    format!("{folder}part-{index:05}")
}

fn old_parts() -> Vec<String> {
    (0..OLD_PARTITIONS).map(|partition| format!("p={partition}/{OLD_PART}")).chain([OLD_PART.to_owned()]).collect()
}

impl State {
    /// Gives `spec` a mode, and its output an old table, which may have no marker.
    pub(super) fn put_in_place(&mut self, spec: &mut JobSpec) {
        let modes = [OutputMode::Overwrite, OutputMode::ReplacePartitions, OutputMode::Append];
        spec.settings.set("mayflow.output.mode", &self.random.choice(modes).unwrap().to_string()).unwrap();
        let parts = old_parts();
        self.files.extend(parts.iter().map(|part| (spec.output.join(part), "old\n".into())));
        if self.random.bool() {
            let marker = json!({"version": 1, "write_id": 0, "job": job_id(0, 0), "parts": parts});
            self.files.insert(spec.output.join(SUCCESS_FILE), serde_json::to_vec(&marker).unwrap().into());
        }
    }

    /// The old table at `output`, and then what each job that has marked it has made of it.
    pub(super) fn versions_of(&self, output: &Location) -> Vec<BTreeSet<Location>> {
        let mut table: BTreeSet<_> = old_parts().iter().map(|part| output.join(part)).collect();
        let mut versions = vec![table.clone()];
        for job in
            self.checker.markings.iter().map(|id| &self.checker.jobs[id]).filter(|job| job.spec.output == *output)
        {
            let is_written = |old: &Location| job.completed.iter().any(|new| new.parent() == old.parent());
            match job.spec.mode() {
                OutputMode::Overwrite => table.clear(),
                OutputMode::ReplacePartitions => table.retain(|old| !is_written(old)),
                _ => {}
            }
            table.extend(job.completed.iter().cloned());
            versions.push(table.clone());
        }
        versions
    }

    /// Checks that `output` is its old table, as changed by each job that succeeded and by no other.
    pub(super) fn judge_table(&mut self, output: &Location) {
        let table = self.versions_of(output).pop().unwrap();
        let mut has_named_files = false;
        let writers: Vec<JobId> =
            self.checker.jobs.iter().filter(|(_, job)| job.spec.output == *output).map(|(id, _)| *id).collect();
        for id in self.checker.markings.clone().iter().filter(|id| writers.contains(id)) {
            self.count(match self.checker.jobs[id].spec.mode() {
                OutputMode::Overwrite => "tables overwritten",
                OutputMode::ReplacePartitions => "tables with partitions replaced",
                _ => "tables appended to",
            });
        }
        for id in &writers {
            let Some(status) = self.history(*id) else { continue };
            let diagnostic = status.diagnostic.unwrap_or_default();
            let names_files = [" left in ", "output was not checked"].iter().any(|words| diagnostic.contains(words));
            let has_marked = self.checker.markings.contains(id);
            assert!(names_files || has_marked == (status.state == JobState::Succeeded), "{id}: {diagnostic}");
            has_named_files |= names_files;
        }
        let files = self.below(output).into_iter().map(|file| file.location);
        let found: BTreeSet<_> = files.filter(|file| ![SUCCESS_FILE, LOCK_FILE].contains(&file.name())).collect();
        // A commit that is given up names what it could not delete, and loses nothing.
        assert!(found == table || has_named_files, "{output} holds {found:?}, and should hold {table:?}");
        let is_replaced_early = |file: &Location| !found.contains(file) && file.name() == OLD_PART;
        assert!(!table.iter().any(is_replaced_early), "{output} has lost old files: {found:?}");
    }
}
