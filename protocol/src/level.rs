//! What a process can do, and what a job asks of the processes that run it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    OutputMode,
    settings::{self, Definition, Settings},
};

/// Rises with each release that lets a job ask for something new. A job needs the lowest that has all that it asks for.
///
/// A JobTracker, a worker and a program each take a job only if their own level is at least that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeatureLevel(pub u32);

impl FeatureLevel {
    /// Release 1's. Its records and messages name no level.
    pub const FIRST: Self = Self(1);
    /// It adds what `docs/upgrades.md` lists.
    pub const SECOND: Self = Self(2);
    /// This release's.
    pub const CURRENT: Self = Self::SECOND;

    /// The level that a job with these settings needs, whether they are the job's or one input's.
    pub fn needed_by(settings: &Settings) -> Self {
        let is_new = SECOND_SETTINGS.iter().any(|setting| settings.has(setting))
            || ["json", "warc", "avro"].contains(&settings.get(&settings::INPUT_FORMAT))
            || settings.get(&settings::OUTPUT_COLUMNS).is_some_and(has_new_type)
            || settings.get(&settings::OUTPUT_MODE) != OutputMode::Create
            || settings.get(&settings::REQUESTER_PAYS);
        if is_new { Self::SECOND } else { Self::FIRST }
    }
}

/// The settings that release 1 would ignore, and so give another result.
const SECOND_SETTINGS: [&Definition; 10] = [
    settings::BAD_FILES_MAX.definition(),
    settings::INPUT_CODEC.definition(),
    settings::PARTITION_FILTER.definition(),
    settings::INPUT_LIST.definition(),
    settings::JSON_RECORDS.definition(),
    settings::CSV_QUOTE.definition(),
    settings::CSV_ESCAPE.definition(),
    settings::CSV_KEEP_ALL.definition(),
    settings::SECRETS.definition(),
    settings::WEBHOOK.definition(),
];

fn has_new_type(columns: &str) -> bool {
    let mut types = columns.split(',').filter_map(|column| Some(column.split_once(':')?.1.trim().to_lowercase()));
    types.any(|kind| !["string", "int", "double", "bool"].contains(&kind.as_str()))
}

impl Default for FeatureLevel {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "feature level {}", self.0)
    }
}
