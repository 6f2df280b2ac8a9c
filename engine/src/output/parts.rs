//! The output files of one attempt.

use std::{collections::HashMap, rc::Rc};

use mayflow_formats::{
    output::{Format, OutputFile, RecordWriter, Target, WriteAs, push_folder},
    types::Text,
};
use mayflow_io::blocking::Written;
use mayflow_protocol::{
    Error, TaskKind,
    counters::{FILE_OUTPUT, FRAMEWORK},
    keeps_files,
    settings::{self, Settings},
    table::TableFormat,
    task::Activity,
};
use mayflow_tables::{Filter, partition_in};

use super::{
    limits::{MAX_FILES, MAX_OPEN_FILES},
    table::TableParts,
};
use crate::{
    Result,
    attempt::{Context, TaskEnvironment},
    shuffle::StageWriter,
};

/// How parts are named.
#[derive(Clone, Copy)]
pub(crate) enum Naming {
    /// `part-r-00000`, as in Hadoop's new API.
    WithKind,
    /// `part-00000`, as in its old one.
    Streaming,
    /// `part-m2-00000`, for files that the tasks of several stages write.
    WithStage,
}

impl Naming {
    /// The name of an attempt's part. What a task handed back sorts after what it kept.
    pub(super) fn stem(self, context: &Context) -> String {
        let set = context.attempt().task.set();
        let portion = context.launch.portion();
        let rest = if portion.first > 0 { format!("_{:012}", portion.first) } else { String::new() };
        match self {
            Self::WithKind => format!("part-{}-{:05}{rest}", set.kind.letter(), portion.split),
            Self::WithStage => format!("part-{}-{:05}{rest}", set.label(), portion.split),
            Self::Streaming => format!("part-{:05}{rest}", portion.split),
        }
    }
}

pub(crate) struct Parts {
    environment: Rc<TaskEnvironment>,
    settings: Settings,
    format: Format,
    stem: String,
    /// If set, each key names a folder.
    folder_name: Option<String>,
    /// If set, it takes every record, and there are no parts.
    for_stages: Option<StageWriter>,
    /// The same, if the output is a Delta or an Iceberg table.
    table: Option<Box<TableParts>>,
    /// The part at the top of the output.
    main: Option<Part>,
    /// Those in folders; the one used last is last.
    open: Vec<(String, Part)>,
    files_by_folder: HashMap<String, u32>,
    written: Vec<Written>,
    text: Vec<u8>,
    records: u64,
}

struct Part {
    file: OutputFile,
    writer: Box<dyn RecordWriter>,
    rows: u64,
}

impl Parts {
    /// Unless output is lazy, the part of a task of the last phase exists even if nothing is written to it.
    pub(crate) fn new(context: &Context, format: WriteAs, naming: Naming) -> mayflow_protocol::Result<Self> {
        let settings = format.settings.clone()?.overlaid(&context.settings);
        let mut parts = Self {
            environment: context.environment.clone(),
            format: Format::of_job(format, &context.settings)?,
            stem: naming.stem(context),
            folder_name: settings.get(&settings::OUTPUT_FOLDER).map(str::to_owned),
            settings,
            for_stages: None,
            table: None,
            main: Default::default(),
            open: Default::default(),
            files_by_folder: Default::default(),
            written: Default::default(),
            text: Default::default(),
            records: Default::default(),
        };
        let is_last = context.attempt().task.kind == TaskKind::Reduce || context.environment.reduces == 0;
        // An empty part would replace the files beside it, or add one more with each run.
        let adds_to_table = keeps_files(parts.settings.get(&settings::OUTPUT_MODE));
        let is_lazy = adds_to_table || parts.settings.get(&settings::OUTPUT_LAZY);
        if is_last && context.environment.feeds_stages {
            parts.for_stages = Some(StageWriter::new(context));
        } else if let Some(format) = TableFormat::named(parts.settings.get(&settings::OUTPUT_FORMAT)) {
            parts.table = parts.of_table(format)?.map(Box::new);
        } else if is_last && !is_lazy && parts.folder_name.is_none() {
            parts.main = Some(parts.begin("", None)?);
        }
        Ok(parts)
    }

    #[cfg(feature = "parquet")]
    fn of_table(&self, format: TableFormat) -> mayflow_protocol::Result<Option<TableParts>> {
        use mayflow_tables::Layout;
        let found = match (&self.environment.table, &self.environment.output) {
            (Some(table), _) => Layout::parse(&table.layout)?,
            (None, None) => Layout::of_new(format),
            (None, Some(_)) => {
                return Err(Error::invalid(format!(
                    "the job's code writes {format}, which its client could not see. Give the job {}",
                    settings::OUTPUT_FORMAT.name
                )));
            }
        };
        TableParts::new(self.environment.clone(), self.settings.clone(), self.stem.clone(), found).map(Some)
    }

    #[cfg(not(feature = "parquet"))]
    fn of_table(&self, _: TableFormat) -> mayflow_protocol::Result<Option<TableParts>> {
        Ok(None)
    }

    #[inline]
    pub(crate) fn write(
        &mut self,
        target: Option<&Target>,
        key: &(impl Text + ?Sized),
        value: &(impl Text + ?Sized),
    ) -> Result<()> {
        let mut text = std::mem::take(&mut self.text);
        text.clear();
        let has_key = key.write_text(&mut text)?;
        let key_length = text.len();
        let has_value = value.write_text(&mut text)?;
        let (key, value) = text.split_at(key_length);
        self.write_bytes(target, has_key.then_some(key), has_value.then_some(value))?;
        self.text = text;
        Ok(())
    }

    #[inline]
    pub(crate) fn write_bytes(
        &mut self,
        target: Option<&Target>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<()> {
        self.records += 1;
        match (&mut self.main, target) {
            (Some(main), None) => main.write(key, value),
            _ => self.write_elsewhere(target, key, value),
        }
    }

    /// Writes its rows to the part in the folder `target`, or at the top.
    #[cfg(feature = "python")]
    pub(crate) fn write_batch(&mut self, target: Option<&Target>, batch: &arrow_array::RecordBatch) -> Result<()> {
        self.records += batch.num_rows() as u64;
        if let Some(table) = &mut self.table {
            return table.write_batch(batch);
        }
        let part = match (target, self.main.take()) {
            (Some(target), main) => {
                self.main = main;
                self.part_in(target.folder.as_ref().map_err(Clone::clone)?, None)?
            }
            (None, main) => {
                let part = main.map_or_else(|| self.begin("", None), Ok)?;
                self.main.insert(part)
            }
        };
        part.rows += batch.num_rows() as u64;
        part.writer.write_batch(&mut part.file, batch)
    }

    fn write_elsewhere(&mut self, target: Option<&Target>, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        if let Some(writer) = &mut self.for_stages {
            return Ok(writer.write(key.unwrap_or_default(), value.unwrap_or_default())?);
        }
        match (target, &self.folder_name) {
            (None, None) if let Some(table) = &mut self.table => table.write(key, value),
            _ if self.table.is_some() => {
                let advice = format!("Put the value in a column, and name that in {}", settings::PARTITION_BY.name);
                Err(Error::invalid(format!("a table has no folders to choose from. {advice}")).into())
            }
            (Some(target), _) => {
                self.part_in(target.folder.as_ref().map_err(Clone::clone)?, target.format.as_ref())?.write(key, value)
            }
            (None, Some(name)) => {
                let mut folder = String::new();
                push_folder(&mut folder, name, key.unwrap_or_default())?;
                self.part_in(&folder, None)?.write(None, value)
            }
            (None, None) => {
                let part = self.begin("", None)?;
                self.main.insert(part).write(key, value)
            }
        }
    }

    fn part_in(&mut self, folder: &str, format: Option<&WriteAs>) -> Result<&mut Part> {
        match self.open.iter().rposition(|(open, _)| open == folder) {
            Some(at) => self.open[at..].rotate_left(1),
            None => {
                if self.open.len() == MAX_OPEN_FILES {
                    let (_, oldest) = self.open.remove(0);
                    self.close(oldest)?;
                }
                let part = self.begin(folder, format)?;
                self.open.push((folder.to_owned(), part));
            }
        }
        let last = self.open.len() - 1;
        Ok(&mut self.open[last].1)
    }

    fn begin(&mut self, folder: &str, format: Option<&WriteAs>) -> Result<Part> {
        if self.written.len() + self.open.len() >= MAX_FILES {
            let advice =
                "Use fewer folders or more tasks, or write each folder's records together by making it the key";
            return Err(Error::invalid(format!("a task may write {MAX_FILES} files. {advice}")).into());
        }
        let chosen = self.settings.get(&settings::OUTPUT_PARTITIONS);
        Filter::parse_exact(chosen)?.check_written(&partition_in(folder), chosen)?;
        let format = format
            .map_or_else(|| Ok(self.format.clone()), |format| Format::of_target(format.clone(), &self.settings))?;
        let earlier = self.files_by_folder.entry(folder.to_owned()).and_modify(|files| *files += 1).or_insert(0);
        let number = if *earlier > 0 { format!("-{earlier:04}") } else { String::new() };
        let upload =
            self.environment.destination.create(&format!("{folder}{}{number}{}", self.stem, format.extension()))?;
        let (file, writer) = format.begin(upload)?;
        Ok(Part { file, writer, rows: 0 })
    }

    fn close(&mut self, mut part: Part) -> Result<()> {
        part.writer.finish(&mut part.file)?;
        let file = part.file.into_upload()?.finish_pending(self.settings.get(&settings::FSYNC))?;
        self.written.push(file.described(part.rows, None));
        Ok(())
    }

    pub(crate) fn finish(mut self, context: &mut Context) -> mayflow_protocol::Result<()> {
        context.check()?;
        let open: Vec<_> = self.main.take().into_iter().chain(self.open.drain(..).map(|(_, part)| part)).collect();
        if !open.is_empty() || self.for_stages.is_some() || self.table.is_some() {
            context.monitor.enter(Activity::Write);
        }
        open.into_iter().try_for_each(|part| self.close(part))?;
        self.written.extend(self.table.map(|table| table.finish()).transpose()?.into_iter().flatten());
        self.for_stages.map(|writer| writer.finish(context)).transpose()?;
        if context.attempt().task.kind == TaskKind::Reduce {
            context.count_standard(FRAMEWORK, "REDUCE_OUTPUT_RECORDS", self.records);
        }
        if !self.written.is_empty() {
            context.count_standard(FILE_OUTPUT, "BYTES_WRITTEN", self.written.iter().map(Written::size).sum());
        }
        context.products.files.append(&mut self.written);
        Ok(())
    }
}

impl Part {
    #[inline]
    fn write(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        self.rows += 1;
        self.writer.write(&mut self.file, key, value)
    }
}
