//! The formats that Mayflow has built in, and the choice among them.

mod csv;
mod json_lines;
#[cfg(feature = "parquet")]
mod parquet;
mod rows;
mod sequence_file;
mod text;

use std::rc::Rc;

use mayflow_protocol::{
    Error, Result,
    settings::{self, Settings},
};

use super::{OutputFormat, WriteAs, target::check_name};
use crate::codec::Codec;

#[derive(Clone)]
pub(crate) struct Format {
    pub(super) writer: Rc<dyn OutputFormat>,
    /// What compresses each file as a whole.
    pub(super) codec: Option<Codec>,
}

impl Format {
    /// The job's settings override its code's.
    pub(crate) fn of_job(code: WriteAs, job: &Settings) -> Result<Self> {
        let settings = code.settings?.overlaid(job);
        settings.text(&settings::OUTPUT_FOLDER).map(check_name).transpose()?;
        Self::new(&settings, code.custom.filter(|_| !job.has(&settings::OUTPUT_FORMAT)))
    }

    /// A target's settings override the job's.
    pub(super) fn of_target(target: WriteAs, job: &Settings) -> Result<Self> {
        Self::new(&job.overlaid(&target.settings?), target.custom)
    }

    fn new(settings: &Settings, custom: Option<Rc<dyn OutputFormat>>) -> Result<Self> {
        let codec = Codec::of_output(settings)?;
        let (writer, codec): (Rc<dyn OutputFormat>, _) = match (custom, settings.text(&settings::OUTPUT_FORMAT)) {
            (Some(custom), _) => (custom, codec),
            (None, Some("jsonl")) => (Rc::new(json_lines::JsonLines::new(settings)?), codec),
            (None, Some("csv")) => (Rc::new(csv::Csv::new(settings)?), codec),
            (None, Some("sequencefile")) => (Rc::new(sequence_file::SequenceFile::new(settings, codec)), None),
            #[cfg(feature = "parquet")]
            (None, Some("parquet")) => (Rc::new(parquet::Parquet::new(settings, codec)?), None),
            #[cfg(not(feature = "parquet"))]
            (None, Some("parquet")) => return Err(crate::codec::no_parquet()),
            (None, _) => (Rc::new(text::TextFormat::new(settings)), codec),
        };
        if writer.extension().contains('/') {
            return Err(Error::invalid("an output format's extension cannot hold a slash"));
        }
        Ok(Self { writer, codec })
    }

    pub(super) fn extension(&self) -> String {
        [self.writer.extension(), self.codec.map_or("", Codec::extension)].concat()
    }
}
