//! What a job says of its CSV files.

use mayflow_protocol::{
    Error,
    settings::{
        CSV_ESCAPE, CSV_HEADER, CSV_KEEP_ALL, CSV_MULTILINE, CSV_QUOTE, CSV_SEPARATOR, CSV_SKIP_LINES, Setting,
        Settings,
    },
};

use super::fields::{Dialect, separator};

/// What the settings say.
#[derive(Clone, Copy)]
pub(super) struct Csv {
    pub(super) dialect: Dialect,
    pub(super) is_separator_given: bool,
    pub(super) is_quote_given: bool,
    pub(super) has_header: bool,
    /// None unless it is given.
    pub(super) skip_lines: Option<u64>,
    pub(super) is_multiline: bool,
    pub(super) keeps_all: bool,
}

impl Csv {
    pub(super) fn new(settings: &Settings) -> mayflow_protocol::Result<Self> {
        let separator = separator(settings, &CSV_SEPARATOR)?;
        let quote = optional_byte(settings, &CSV_QUOTE, separator)?;
        // A quote that escapes a quote is what CSV has anyway.
        let escape = optional_byte(settings, &CSV_ESCAPE, separator)?.filter(|escape| Some(*escape) != quote);
        Ok(Self {
            dialect: Dialect { separator, quote, escape, is_spaced: false },
            is_separator_given: settings.has(&CSV_SEPARATOR),
            is_quote_given: settings.has(&CSV_QUOTE),
            has_header: settings.get(&CSV_HEADER),
            skip_lines: settings.has(&CSV_SKIP_LINES).then(|| settings.get(&CSV_SKIP_LINES)),
            is_multiline: settings.get(&CSV_MULTILINE) && quote.or(escape).is_some(),
            keeps_all: settings.get(&CSV_KEEP_ALL),
        })
    }
}

fn optional_byte(
    settings: &Settings,
    setting: &Setting<String>,
    separator: u8,
) -> mayflow_protocol::Result<Option<u8>> {
    match settings.get(setting).as_bytes() {
        b"" | b"none" => Ok(None),
        // As a string literal has it.
        b"\\\\" => Ok(Some(b'\\')),
        &[byte] if byte.is_ascii_punctuation() && byte != separator => Ok(Some(byte)),
        _ => Err(Error::invalid(format!(
            "{} must be `none`, or a punctuation mark that is not the separator",
            setting.name
        ))),
    }
}
