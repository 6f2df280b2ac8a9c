//! The lines of a CSV or JSON Lines file, as UTF-8.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use mayflow_protocol::{
    Error,
    settings::{INPUT_ENCODING, Settings},
};

use super::line_reader::{LineReader, buffer_bytes};
use crate::{Result, input::InputFile};

pub(super) type Lines = LineReader<Box<dyn Read>>;

/// None stands for UTF-8, which needs no decoding and can be split.
#[derive(Clone, Copy)]
pub(super) struct Encoding(Option<&'static encoding_rs::Encoding>);

impl Encoding {
    pub(super) fn new(settings: &Settings) -> mayflow_protocol::Result<Self> {
        let Some(label) = settings.get(&INPUT_ENCODING) else { return Ok(Self(None)) };
        let unknown =
            || Error::invalid(format!("{} cannot be {label:?}. Try utf-16 or windows-1252", INPUT_ENCODING.name));
        let encoding = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)?;
        Ok(Self(Some(encoding).filter(|encoding| *encoding != encoding_rs::UTF_8)))
    }

    pub(super) fn is_utf8(self) -> bool {
        self.0.is_none()
    }

    pub(super) fn lines(self, file: InputFile) -> Result<Lines> {
        let range = file.range();
        let max_bytes = file.max_record_bytes();
        let buffer_bytes = buffer_bytes(&file);
        if self.is_utf8() {
            return Lines::new(Box::new(file), range, max_bytes, buffer_bytes).skip_partial_line();
        }
        let decoder = DecodeReaderBytesBuilder::new().encoding(self.0).bom_override(true).build(file);
        Ok(Lines::new(Box::new(decoder), 0..u64::MAX, max_bytes, buffer_bytes))
    }
}

/// Refuses a file whose first line shows that it is UTF-16, and was not read as that.
pub(super) fn check_first_line(line: &[u8]) -> Result<()> {
    let label = match line {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [1..=255, 0, ..] => "utf-16",
        [0, 1..=255, ..] => "utf-16be",
        // What a line end becomes if UTF-16 is decoded in the wrong byte order. It is no character.
        _ if memchr::memmem::find(line, "\u{A00}".as_bytes()).is_some() => "the other of utf-16le and utf-16be",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("it seems to be UTF-16. Set {} to {label}, or save it as UTF-8", INPUT_ENCODING.name))
        .into())
}
