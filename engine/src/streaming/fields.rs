//! Cutting a command's lines into keys and values.

use mayflow_protocol::{
    Error, Result,
    settings::{self, Setting, Settings},
};

pub(super) struct Fields {
    separator: Vec<u8>,
    in_key: u64,
}

impl Fields {
    pub(super) fn of_mapper(settings: &Settings) -> Self {
        Self {
            separator: settings.bytes(&settings::MAP_OUTPUT_SEPARATOR),
            in_key: settings.get(&settings::MAP_KEY_FIELDS),
        }
    }

    pub(super) fn of_reducer(settings: &Settings) -> Self {
        Self {
            separator: settings.bytes(&settings::REDUCE_OUTPUT_SEPARATOR),
            in_key: settings.get(&settings::REDUCE_KEY_FIELDS),
        }
    }

    /// With too few separators, the whole line is the key.
    #[inline]
    pub(super) fn split<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let mut value = 0;
        for _ in 0..self.in_key.max(1) {
            let Some(at) = find(&self.separator, &line[value..]) else { return (line, b"") };
            value += at + self.separator.len();
        }
        (&line[..value - self.separator.len()], &line[value..])
    }
}

#[inline]
pub(super) fn find(separator: &[u8], text: &[u8]) -> Option<usize> {
    match separator {
        [byte] => memchr::memchr(*byte, text),
        _ => memchr::memmem::find(text, separator),
    }
}

/// Refuses separators that would cut everywhere.
pub(super) fn check(settings: &Settings) -> Result<()> {
    let cutting: [&Setting<String>; 3] =
        [&settings::MAP_OUTPUT_SEPARATOR, &settings::REDUCE_OUTPUT_SEPARATOR, &settings::KEY_FIELD_SEPARATOR];
    match cutting.into_iter().find(|setting| settings.get(setting).is_empty()) {
        Some(setting) => Err(Error::invalid(format!(
            "{} cannot be empty. Give a separator, or leave it unset for a tab",
            setting.name
        ))),
        None => Ok(()),
    }
}
