//! The formats that Mayflow has built in, and the choice among them.

mod csv;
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

use mayflow_protocol::{
    Error, Result,
    plan::FileRange,
    settings::{self, Setting, Settings},
};

use super::{InputFile, InputFormat, Origin, ReadAs};
use crate::codec::Codec;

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
    /// Whether its files say inside how they are compressed.
    is_container: bool,
    /// Whether the job's own code interprets a file, which may then be an archive of any kind.
    takes_any_file: bool,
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
        Ok(format.codec(file)?.is_none() && format.reader.is_splittable(file.location.as_str()))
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
        let name = settings.text(&settings::INPUT_FORMAT).unwrap_or_default();
        let takes_any_file = custom.is_some() || name == "wholefile";
        let reader: Rc<dyn InputFormat> = match (custom, name) {
            (Some(custom), _) => custom,
            (None, "jsonl") => Rc::new(json_lines::JsonLines::new(settings)?),
            (None, "csv") => Rc::new(csv::Csv::new(settings)?),
            (None, "wholefile") => Rc::new(whole_file::WholeFile),
            (None, "sequencefile") => Rc::new(sequence_file::SequenceFile::new(settings)),
            #[cfg(feature = "parquet")]
            (None, "parquet") => Rc::new(parquet::Parquet::new(settings)),
            #[cfg(not(feature = "parquet"))]
            (None, "parquet") => return Err(crate::codec::no_parquet()),
            (None, _) => Rc::new(text::TextFormat::new(name, settings)),
        };
        Ok(Self {
            reader,
            lines_per_map: (name == "nline").then(|| settings.number(&settings::LINES_PER_MAP)),
            is_keyed: matches!(name, "keyvalue" | "nline" | "sequencefile"),
            is_sequential: name != "parquet",
            is_container: matches!(name, "sequencefile" | "parquet"),
            takes_any_file,
            max_record_bytes: settings.number(&settings::RECORD_MAX) as usize,
        })
    }

    pub(super) fn codec(&self, file: &FileRange) -> Result<Option<Codec>> {
        match Codec::of_file(file.location.as_str()) {
            _ if self.is_container => Ok(None),
            Err(_) if self.takes_any_file => Ok(None),
            codec => codec,
        }
    }
}

/// The byte that a setting names as CSV's separator.
pub(crate) fn separator(settings: &Settings, setting: &Setting) -> Result<u8> {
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
