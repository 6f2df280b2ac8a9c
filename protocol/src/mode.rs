//! What a job does with an output that already has files.

use std::{fmt, str::FromStr};

use crate::Error;

/// What a job does with an output that already has files. In every mode, they stay whole until the job commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputMode {
    /// The job is refused.
    #[default]
    Create,
    /// Its files replace all of them.
    Overwrite,
    /// Its files replace those of each folder that it writes to.
    ReplacePartitions,
    /// Its files join them.
    Append,
}

impl OutputMode {
    const ALL: [Self; 4] = [Self::Create, Self::Overwrite, Self::ReplacePartitions, Self::Append];
    pub(crate) const NAMES: [&str; 4] = ["create", "overwrite", "replace-partitions", "append"];
}

impl fmt::Display for OutputMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize])
    }
}

impl FromStr for OutputMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown = || Error::invalid(format!("{text:?} is not a mode. Use one of {}", Self::NAMES.join(", ")));
        let at = Self::NAMES.iter().position(|name| name.eq_ignore_ascii_case(text));
        at.map(|at| Self::ALL[at]).ok_or_else(unknown)
    }
}

/// Whether a job in this mode leaves other jobs' files in its output. It is no method, because the type is public API.
pub fn keeps_files(mode: OutputMode) -> bool {
    matches!(mode, OutputMode::ReplacePartitions | OutputMode::Append)
}
