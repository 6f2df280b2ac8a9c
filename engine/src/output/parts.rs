//! The output of one attempt.

use mayflow_protocol::{
    TaskKind,
    counters::{FILE_OUTPUT, FRAMEWORK},
    settings,
};

use super::{OutputFile, OutputFormat, RecordWriter, format::Target};
use crate::{
    Result,
    api::{Context, Text},
    io::Upload,
    task::{Place, Products},
};

pub(crate) struct Parts {
    name: String,
    file: OutputFile,
    writer: Box<dyn RecordWriter>,
    text: Vec<u8>,
    records: u64,
}

impl Parts {
    /// Starts the attempt's part, which exists even if nothing is written to it.
    pub(crate) fn new(place: &Place, context: &Context, format: &dyn OutputFormat) -> Result<Self> {
        let attempt = context.attempt();
        if format.extension().contains('/') {
            return Err(mayflow_protocol::Error::invalid("an output format's extension cannot hold a slash").into());
        }
        let name = format!("part-{}-{:05}{}", attempt.task.kind.letter(), attempt.task.index, format.extension());
        let mut file = OutputFile(match place {
            Place::Job(job) => {
                let staged = job.spec.staging_folder().join(attempt);
                Target::Stored(Box::new(Upload::new(job, job.spec.output.join(&name), staged)?))
            }
            Place::Memory(_) => Target::Memory(Vec::new()),
        });
        let writer = format.begin(&mut file)?;
        Ok(Self { name, file, writer, text: Vec::new(), records: 0 })
    }

    #[inline]
    pub(crate) fn write(&mut self, key: &(impl Text + ?Sized), value: &(impl Text + ?Sized)) -> Result<()> {
        self.records += 1;
        self.text.clear();
        let has_key = key.write_text(&mut self.text)?;
        let key_length = self.text.len();
        let has_value = value.write_text(&mut self.text)?;
        let (key, value) = self.text.split_at(key_length);
        self.writer.write(&mut self.file, has_key.then_some(key), has_value.then_some(value))
    }

    pub(crate) fn finish(mut self, mut context: Context) -> mayflow_protocol::Result<Products> {
        context.check()?;
        self.writer.finish(&mut self.file)?;
        if context.attempt().task.kind == TaskKind::Reduce {
            context.count_standard(FRAMEWORK, "REDUCE_OUTPUT_RECORDS", self.records);
        }
        let (uploads, files) = match self.file.0 {
            Target::Stored(upload) => {
                (vec![upload.finish_pending(context.settings().flag(&settings::FSYNC))?], Vec::new())
            }
            Target::Memory(content) => (Vec::new(), vec![(self.name, content)]),
        };
        let bytes =
            uploads.iter().map(|upload| upload.size).chain(files.iter().map(|(_, content)| content.len() as u64));
        context.count_standard(FILE_OUTPUT, "BYTES_WRITTEN", bytes.sum());
        Ok(Products { uploads, files, ..Products::new(context)? })
    }
}
