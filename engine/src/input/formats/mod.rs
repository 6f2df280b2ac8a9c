//! The formats that Mayflow has built in, and the choice among them.

mod csv;
mod declaration;
mod encoding;
mod json_lines;
mod line_reader;
#[cfg(feature = "parquet")]
mod parquet;
mod sequence_file;
mod text;
mod whole_file;
mod writable;

use std::rc::Rc;

use declaration::Compression;
pub use declaration::{Declaration, Splitting};
use mayflow_protocol::{
    Error, Result,
    plan::FileRange,
    settings::{self, Setting, Settings},
};

use super::{InputFile, InputFormat, Origin, ReadAs};
use crate::{codec::Codec, format_name};

/// Every input format that needs no code of the job's.
pub const BUILT_IN: &[Declaration] = &[
    text::LINES,
    text::KEY_VALUE,
    text::N_LINES,
    whole_file::FORMAT,
    json_lines::FORMAT,
    csv::FORMAT,
    sequence_file::FORMAT,
    #[cfg(feature = "parquet")]
    parquet::FORMAT,
];

/// The formats of a job's inputs, by their number in its spec.
#[derive(Clone)]
pub(crate) struct Formats(Rc<[Format]>);

pub(super) struct Format {
    pub(super) reader: Rc<dyn InputFormat>,
    /// If set, splits are cut by counting lines.
    pub(super) lines_per_map: Option<u64>,
    /// Whether Streaming sends keys by default.
    pub(super) is_keyed: bool,
    /// Whether a range is read from its start to its end.
    pub(super) is_sequential: bool,
    splitting: Splitting,
    compression: Compression,
    max_record_bytes: usize,
}

impl Formats {
    /// An input's own settings override the job's, which override its code's.
    pub(crate) fn new(code: ReadAs, job: &Settings, inputs: &[Settings]) -> Result<Self> {
        let common = code.settings?.overlaid(job);
        let all = [common.clone()].into_iter().chain(inputs.iter().map(|input| common.overlaid(input)));
        all.map(|settings| Format::new(&settings, code.custom.clone())).collect::<Result<_>>().map(Self)
    }

    pub(super) fn of(&self, file: &FileRange) -> Result<&Format> {
        self.0
            .get(file.format as usize)
            .ok_or_else(|| Error::corrupt(format!("the job's spec has no format for {}", file.location)))
    }

    pub(crate) fn is_splittable(&self, file: &FileRange) -> Result<bool> {
        let format = self.of(file)?;
        let codec_splits = format.codec(file)?.is_none_or(|codec| codec.splits);
        Ok(codec_splits && format.splitting == Splitting::Bytes && format.reader.is_splittable(file.location.as_str()))
    }

    pub(super) fn open(&self, range: FileRange, origin: Origin) -> Result<InputFile> {
        let format = self.of(&range)?;
        let codec = format.codec(&range)?;
        Ok(InputFile::new(range, codec, format.max_record_bytes, origin))
    }
}

impl Format {
    fn new(settings: &Settings, custom: Option<Rc<dyn InputFormat>>) -> Result<Self> {
        let custom = custom.filter(|_| !settings.has(&settings::INPUT_FORMAT));
        let declared = format_name::choose(BUILT_IN, |format| format.name, settings, &settings::INPUT_FORMAT)?;
        Ok(Self {
            compression: if custom.is_some() { Compression::ByKnownExtension } else { declared.compression },
            reader: custom.map_or_else(|| (declared.make)(settings), Ok)?,
            lines_per_map: (declared.splitting == Splitting::Lines).then(|| settings.get(&settings::LINES_PER_MAP)),
            is_keyed: declared.is_keyed,
            is_sequential: !declared.takes_projection,
            splitting: declared.splitting,
            max_record_bytes: settings.get(&settings::RECORD_MAX) as usize,
        })
    }

    pub(super) fn codec(&self, file: &FileRange) -> Result<Option<Codec>> {
        match self.compression {
            Compression::ByExtension => Codec::of_file(file.location.as_str()),
            Compression::ByKnownExtension => Ok(Codec::of_file(file.location.as_str()).unwrap_or(None)),
            Compression::Inside => Ok(None),
        }
    }
}

/// Refuses settings that name an input format which does not exist.
pub fn check_format_name(settings: &Settings) -> Result<()> {
    format_name::check(BUILT_IN, |format| format.name, settings, &settings::INPUT_FORMAT)
}

/// The byte that a setting names as CSV's separator.
pub(crate) fn separator(settings: &Settings, setting: &Setting<String>) -> Result<u8> {
    match settings.bytes(setting)[..] {
        [b't', b'a', b'b'] | [b'\\', b't'] => Ok(b'\t'),
        [b'c', b't', b'r', b'l', b'-', b'a'] | [b'\\', b'0', b'0', b'1'] => Ok(1),
        [byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err(Error::invalid(format!(
            "{} must be `tab`, `ctrl-a`, or one ASCII character that is no quote or line end",
            setting.name
        ))),
    }
}

fn too_long(what: &str, offset: u64, max_bytes: usize) -> Error {
    Error::invalid(format!(
        "the {what} at offset {offset} is longer than {max_bytes} bytes. Check the file's format, or raise {}",
        settings::RECORD_MAX.name
    ))
}
