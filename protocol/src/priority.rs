//! A job's place in the queue.

use std::{fmt, str::FromStr};

use crate::Error;

/// Which job gets a free slot. Among equals, the earlier submission does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Priority {
    VeryLow,
    Low,
    #[default]
    Normal,
    High,
    VeryHigh,
}

impl Priority {
    const ALL: [Self; 5] = [Self::VeryLow, Self::Low, Self::Normal, Self::High, Self::VeryHigh];
    pub(crate) const NAMES: [&str; 5] = ["VERY_LOW", "LOW", "NORMAL", "HIGH", "VERY_HIGH"];
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize])
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown = || Error::invalid(format!("{text:?} is not a priority. Use one of {}", Self::NAMES.join(", ")));
        let at = Self::NAMES.iter().position(|name| name.eq_ignore_ascii_case(text));
        at.map(|at| Self::ALL[at]).ok_or_else(unknown)
    }
}

crate::serde_as_text!(Priority);
