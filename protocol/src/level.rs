//! What a process can do, and what a job asks of the processes that run it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    OutputMode,
    settings::{self, Settings},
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

    /// The level that a job with these settings needs.
    pub fn needed_by(settings: &Settings) -> Self {
        let is_in_place = settings.get(&settings::OUTPUT_MODE) != OutputMode::Create;
        if is_in_place || settings.get(&settings::REQUESTER_PAYS) { Self::SECOND } else { Self::FIRST }
    }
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
