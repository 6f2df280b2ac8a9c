//! A job's stages. Each has maps and at most one shuffle, and may read what earlier ones have left.
//!
//! The last stage writes the job's output. Each task that ends an earlier one leaves an object beside the shuffle's, which
//! is found through the log, and is rebuilt if it is lost, just as those are.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    Location, TaskSet, is_default,
    plan::{Plan, Split},
    settings::Settings,
    shuffle::MapOutput,
};

/// The most stages that a job may have.
pub const MAX_STAGES: usize = 200;

/// What differs from one stage of a job to the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StageSpec {
    /// What people see, if the job has several.
    #[serde(default, rename = "stage_name", skip_serializing_if = "is_default")]
    pub name: String,
    /// What it does, in lines for people to read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operators: Vec<String>,
    /// The settings in which it differs from its job.
    #[serde(default, rename = "stage_settings", skip_serializing_if = "is_default")]
    pub settings: Settings,
    /// The job type's fields.
    pub parameters: serde_json::Value,
    /// The files that its maps read. If it has a plan, they are only for people to read, and a long list is cut short.
    pub inputs: Vec<Input>,
    /// The settings by which each input's format differs from the job's.
    pub formats: Vec<Settings>,
    /// Whether all of those files are Mayflow's own, so that none may be set aside or given up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_every_file: bool,
    /// The earlier stages that its maps read, in the order of their formats.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<Parent>,
    /// The earlier stages that each of its tasks gets a copy of, each under a name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broadcasts: Vec<(String, u32)>,
    /// Whether only its reduces use those, so that its maps can be incremental.
    #[serde(default, skip_serializing_if = "is_default")]
    pub broadcasts_to_reduces: bool,
    /// How many reduces it has, if it does not follow the job's settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reduces: Option<u32>,
    /// The tasks that its files call for, unless a setup task must plan them.
    pub plan: Option<Plan>,
    /// A copy of that plan's splits, if they are few, which saves each worker a request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<Split>,
    /// The name of its incremental cache.
    pub cache: Option<String>,
}

impl StageSpec {
    /// The stages that must end before it starts.
    pub fn after(&self) -> impl Iterator<Item = u32> {
        self.parents.iter().map(|parent| parent.stage).chain(self.broadcasts.iter().map(|(_, stage)| *stage))
    }

    /// Whether it reads any other stage.
    pub fn reads_stages(&self) -> bool {
        self.after().next().is_some()
    }
}

/// A file, folder or glob.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// What the user named.
    pub location: Location,
    /// Which of its stage's formats it has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: u32,
}

/// An earlier stage, as an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    /// Its place in the job.
    pub stage: u32,
    /// The number that its records bear. Its maps come after those of the files whose formats have lower ones.
    pub format: u32,
    /// Whether even an empty partition gets a map, as it must if a function is called for each.
    pub keeps_empty: bool,
    /// Whether small partitions share a map, so that the files which it writes are not tiny.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_packed: bool,
}

impl Parent {
    /// The first partition of each map that reads `output`.
    ///
    /// An empty one goes with the one before, and is not left out: if it is lost and made again, it may not be empty.
    pub fn first_partitions(&self, output: &StageOutput) -> Vec<u32> {
        let mut firsts: Vec<_> = match self.keeps_empty {
            _ if self.is_packed => output.firsts_of_packs(),
            true => (0..output.partitions).collect(),
            false => output.objects.iter().map(|(partition, _)| *partition).collect(),
        };
        firsts.dedup();
        match firsts.first_mut() {
            Some(first) => *first = 0,
            None => firsts.extend((output.partitions > 0).then_some(0)),
        }
        firsts
    }
}

/// What a stage has left for later ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageOutput {
    /// Its reduces, or its maps if it has none.
    pub writers: TaskSet,
    /// How many of those it was planned with.
    pub partitions: u32,
    /// Each object, in order, after its partition. One that is empty has none, and one whose task was cut has several.
    pub objects: Vec<(u32, MapOutput)>,
    /// Each schema that its writers have reported, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schemas: Vec<String>,
}

impl StageOutput {
    /// An eighth of it goes in each pack, within limits that give files of some tens or hundreds of megabytes.
    fn firsts_of_packs(&self) -> Vec<u32> {
        let total: u64 = self.objects.iter().map(|(_, object)| object.bytes).sum();
        let goal = (total / 8).clamp(64 << 20, 512 << 20);
        let mut packed = goal;
        let starts_pack = |(_, object): &&(u32, MapOutput)| {
            let is_first = packed >= goal;
            packed = object.bytes + if is_first { 0 } else { packed };
            is_first
        };
        self.objects.iter().filter(starts_pack).map(|(partition, _)| *partition).collect()
    }

    /// The objects of some `partitions`.
    pub fn objects_in(&self, partitions: Range<u32>) -> impl Iterator<Item = &MapOutput> {
        let place = |wanted| self.objects.partition_point(|(partition, _)| *partition < wanted);
        self.objects[place(partitions.start)..place(partitions.end)].iter().map(|(_, object)| object)
    }
}

/// What the JobTracker freezes for the tasks of a stage that reads others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageInputs {
    /// The stage's whole plan.
    pub plan: Plan,
    /// The number of the setup attempt whose cuts stand, if it has needed a sample.
    pub sampled_by: Option<u32>,
    /// One for each of the spec's parents.
    pub parents: Vec<StageOutput>,
    /// One for each of the spec's broadcasts.
    pub broadcasts: Vec<StageOutput>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TaskKind;

    #[test]
    fn the_maps_of_a_parent_cover_all_of_its_partitions() {
        let firsts = |keeps_empty, partitions, filled: &[u32]| {
            let object = |partition: &u32| (*partition, MapOutput { task: 0, attempt: 0, bytes: 1, cached: None });
            let writers = TaskSet { stage: 0, kind: TaskKind::Reduce };
            let objects = filled.iter().map(object).collect();
            let output = StageOutput { writers, partitions, objects, schemas: Vec::new() };
            Parent { stage: 0, format: 1, keeps_empty, is_packed: false }.first_partitions(&output)
        };
        assert_eq!(firsts(true, 3, &[1]), [0, 1, 2]);
        assert_eq!(firsts(false, 9, &[2, 2, 5, 6]), [0, 5, 6]);
        assert_eq!(firsts(false, 9, &[]), [0]);
        assert_eq!(firsts(false, 0, &[]), [0; 0]);
    }
}
