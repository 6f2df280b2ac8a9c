//! The formats that Mayflow has built in, and the choice among them.

#[cfg(feature = "avro")]
mod avro;
pub(super) mod csv;
mod json;
mod json_lines;
mod line_reader;
mod marked;
#[cfg(feature = "parquet")]
pub(super) mod parquet;
mod sequence_file;
mod text;
mod warc;
mod whole_file;

use std::rc::Rc;

use mayflow_protocol::{
    Error, Result,
    plan::FileRange,
    settings::{self, Settings},
};
use mayflow_tables::Filter;

use super::{
    Declaration, InputFile, InputFormat, ReadAs, RecordReader, Splitting,
    unpack::{Content, Wrapping},
};
use crate::format_name;

/// Every input format that needs no code of the job's.
pub const BUILT_IN: &[Declaration] = &[
    text::LINES,
    text::KEY_VALUE,
    text::N_LINES,
    whole_file::FORMAT,
    json_lines::FORMAT,
    json::FORMAT,
    csv::FORMAT,
    warc::FORMAT,
    sequence_file::FORMAT,
    #[cfg(feature = "avro")]
    avro::FORMAT,
    #[cfg(feature = "parquet")]
    parquet::FORMAT,
    #[cfg(feature = "parquet")]
    parquet::DELTA,
    #[cfg(feature = "parquet")]
    parquet::ICEBERG,
];

const OPTIONAL: format_name::Optional = &["avro", "parquet", "delta", "iceberg"];

/// The formats of a job's inputs, by their number in its spec.
#[derive(Clone)]
pub struct Formats(Rc<[Rc<Format>]>);

/// An input format, with the settings of one input.
pub struct Format {
    reader: Rc<dyn InputFormat>,
    /// The input's, over the job's and its code's.
    pub settings: Settings,
    pub(super) wrapping: Wrapping,
    /// If set, splits are cut by counting lines.
    pub lines_per_map: Option<u64>,
    /// Whether Streaming sends keys by default.
    pub is_keyed: bool,
    /// Whether a range is read from its start to its end.
    pub is_sequential: bool,
    /// Whether it can tell that a file is damaged.
    pub shows_damage: bool,
    /// Whether its records end where lines do, so that maps can share a file of bzip2.
    pub(super) reads_lines: bool,
    finds_rows: bool,
    /// Whether the job's own code interprets each file's bytes.
    pub is_opaque: bool,
    /// How a file is shared among maps.
    pub splitting: Splitting,
}

impl Formats {
    /// An input's own settings override the job's, which override its code's.
    pub fn new(code: ReadAs, job: &Settings, inputs: &[Settings]) -> Result<Self> {
        let all = Self::settings(&code.settings?, job, inputs).into_iter();
        all.map(|settings| Format::new(settings, code.custom.clone()).map(Rc::new)).collect::<Result<_>>().map(Self)
    }

    /// Gives some of them the columns that planning has found.
    pub fn with_tables(self, tables: &[(u32, String)]) -> Result<Self> {
        let with_table = |(number, format): (u32, &Rc<Format>)| match tables.iter().find(|(own, _)| *own == number) {
            Some((_, table)) => {
                Format::new(format.settings.clone().with(settings::INPUT_TABLE.name, table)?, None).map(Rc::new)
            }
            None => Ok(format.clone()),
        };
        (0..).zip(self.0.iter()).map(with_table).collect::<Result<_>>().map(Self)
    }

    /// The settings of the format with this number.
    pub fn settings_of(&self, number: u32) -> Option<&Settings> {
        self.0.get(number as usize).map(|format| &format.settings)
    }

    /// The settings of each format.
    pub fn settings(code: &Settings, job: &Settings, inputs: &[Settings]) -> Vec<Settings> {
        let common = code.overlaid(job);
        [common.clone()].into_iter().chain(inputs.iter().map(|input| common.overlaid(input))).collect()
    }

    /// The settings that each was made with.
    pub fn to_settings(&self) -> Vec<Settings> {
        self.0.iter().map(|format| format.settings.clone()).collect()
    }

    /// The format of `file`.
    pub fn of(&self, file: &FileRange) -> Result<&Rc<Format>> {
        self.0
            .get(file.format as usize)
            .ok_or_else(|| Error::corrupt(format!("the job's spec has no format for {}", file.location)))
    }
}

impl Format {
    fn new(settings: Settings, custom: Option<Rc<dyn InputFormat>>) -> Result<Self> {
        let custom = custom.filter(|_| !settings.has(&settings::INPUT_FORMAT));
        let declared =
            format_name::choose(BUILT_IN, OPTIONAL, |format| format.name, &settings, &settings::INPUT_FORMAT)?;
        let content = if custom.is_some() { Content::Opaque } else { declared.content };
        Filter::new(&settings)?;
        if settings.has(&settings::INPUT_FILTERS) && (custom.is_some() || !declared.takes_projection) {
            let name = settings::INPUT_FILTERS.name;
            return Err(Error::invalid(format!("only Parquet can be read with {name}. Filter in the map instead")));
        }
        Ok(Self {
            wrapping: Wrapping::new(content, &settings)?,
            shows_damage: declared.shows_damage || custom.is_some(),
            reads_lines: declared.reads_lines
                && custom.is_none()
                && settings.bytes(&settings::RECORD_DELIMITER).is_empty(),
            finds_rows: declared.finds_rows && custom.is_none(),
            reader: custom.map_or_else(|| (declared.make)(&settings), Ok)?,
            lines_per_map: (declared.splitting == Splitting::Lines).then(|| settings.get(&settings::LINES_PER_MAP)),
            is_keyed: declared.is_keyed,
            is_sequential: !declared.takes_projection,
            is_opaque: content == Content::Opaque,
            splitting: declared.splitting,
            settings,
        })
    }

    /// Whether maps can share `file`, as far as its name shows.
    pub fn is_splittable(&self, file: &FileRange) -> bool {
        let name = file.location.as_str();
        matches!(self.splitting, Splitting::Bytes | Splitting::Blocks)
            && !self.wrapping.is_known_whole(name)
            && self.reader.is_splittable(name)
    }

    /// Whether maps can share `file` only if each searches for its start: a row of CSV, or a block of bzip2.
    pub fn is_splittable_by_search(&self, file: &FileRange) -> bool {
        let name = file.location.as_str();
        let has_rows = self.finds_rows && !self.wrapping.is_known_whole(name);
        !self.is_splittable(file) && (has_rows || (self.reads_lines && self.wrapping.names_blocks(name)))
    }

    /// Only if that is asked for, because scripts read the name of their one input file.
    pub fn packs_for_commands(&self) -> bool {
        self.settings.has(&settings::PACK) && self.settings.get(&settings::PACK) && !self.is_opaque
    }

    /// Starts to read a file that has been unpacked.
    pub fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>> {
        Ok(self.reader.open(file)?)
    }
}

/// Refuses settings that name an input format which does not exist.
pub fn check_format_name(settings: &Settings) -> Result<()> {
    format_name::check(BUILT_IN, OPTIONAL, |format| format.name, settings, &settings::INPUT_FORMAT)
}
