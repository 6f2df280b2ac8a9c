//! The formats that Mayflow has built in, and the choice among them.

#[cfg(feature = "parquet")]
mod batching;
mod csv;
pub(super) mod csv_header;
mod json_lines;
#[cfg(feature = "parquet")]
mod parquet;
mod rows;
mod sequence_file;
#[cfg(feature = "parquet")]
pub mod table;
mod text;

use std::rc::Rc;

use mayflow_io::blocking::Upload;
use mayflow_protocol::{
    Error, Result,
    settings::{self, Settings},
};

use super::{OutputFile, OutputFormat, RecordWriter, WriteAs, format::Declaration, target::check_name};
use crate::{codec::Codec, format_name};

/// Every output format that needs no code of the job's.
const BUILT_IN: &[Declaration] = &[
    text::FORMAT,
    json_lines::FORMAT,
    csv::FORMAT,
    sequence_file::FORMAT,
    #[cfg(feature = "parquet")]
    parquet::FORMAT,
    #[cfg(feature = "parquet")]
    parquet::DELTA,
    #[cfg(feature = "parquet")]
    parquet::ICEBERG,
];

const OPTIONAL: format_name::Optional = &["parquet", "delta", "iceberg"];

/// Refuses settings that name an output format which does not exist.
pub fn check_format_name(settings: &Settings) -> Result<()> {
    format_name::check(BUILT_IN, OPTIONAL, |format| format.name, settings, &settings::OUTPUT_FORMAT)
}

/// An output format, with its settings.
#[derive(Clone)]
pub struct Format {
    writer: Rc<dyn OutputFormat>,
    /// What compresses each file as a whole.
    codec: Option<Codec>,
}

impl Format {
    /// The job's settings override its code's.
    pub fn of_job(code: WriteAs, job: &Settings) -> Result<Self> {
        let settings = code.settings?.overlaid(job);
        settings.get(&settings::OUTPUT_FOLDER).map(check_name).transpose()?;
        Self::new(&settings, code.custom.filter(|_| !job.has(&settings::OUTPUT_FORMAT)))
    }

    /// A target's settings override the job's.
    pub fn of_target(target: WriteAs, job: &Settings) -> Result<Self> {
        // The table's types are those of the job's own format.
        Self::new(&job.overlaid(&target.settings?).with(settings::OUTPUT_TABLE.name, "")?, target.custom)
    }

    fn new(settings: &Settings, custom: Option<Rc<dyn OutputFormat>>) -> Result<Self> {
        let codec = Codec::of_output(settings)?;
        let (writer, codec) = match custom {
            Some(custom) => (custom, codec),
            None => {
                let declared =
                    format_name::choose(BUILT_IN, OPTIONAL, |format| format.name, settings, &settings::OUTPUT_FORMAT)?;
                ((declared.make)(settings, codec)?, codec.filter(|_| !declared.compresses_inside))
            }
        };
        if writer.extension().contains('/') {
            return Err(Error::invalid("an output format's extension cannot hold a slash"));
        }
        Ok(Self { writer, codec })
    }

    /// Starts a file in `upload`.
    pub fn begin(&self, upload: Upload) -> crate::Result<(OutputFile, Box<dyn RecordWriter>)> {
        let mut file = OutputFile::new(upload, self.codec)?;
        let writer = self.writer.begin(&mut file)?;
        Ok((file, writer))
    }

    /// What follows the stem of each file's name.
    pub fn extension(&self) -> String {
        [self.writer.extension(), self.codec.map_or("", Codec::extension)].concat()
    }
}
