//! The files that one attempt adds to a Delta or an Iceberg table.

use std::{collections::BTreeMap, rc::Rc};

use arrow_array::RecordBatch;
use mayflow_formats::{
    columns::logical_bytes,
    output::{
        push_folder,
        table::{Batcher, PartitionValues, Shape, Writer, batcher},
    },
};
use mayflow_io::blocking::{Upload, Written};
use mayflow_protocol::{
    Error,
    settings::{FSYNC, OUTPUT_PARTITIONS, Settings},
    table::TableEntry,
};
use mayflow_tables::{Filter, Layout};

use super::limits::{MAX_FILES, MAX_OPEN_FILES};
use crate::{Result, attempt::TaskEnvironment, sizes::budget};

/// A file that has reached this size is ended.
const FILE_BYTES: u64 = 256 << 20;
/// What a small batch costs for each column, beside its values.
const ARRAY_BYTES: usize = 200;

pub(super) struct TableParts {
    /// That of the table, as the job found it.
    found: Layout,
    records: Batcher,
    /// The first batch decides it. Every task's has the same columns.
    shape: Option<Shape>,
    /// Only some files are kept open, so each partition's rows are gathered and written together.
    gathered: BTreeMap<PartitionValues, Vec<RecordBatch>>,
    gathered_bytes: usize,
    files: Files,
}

struct Files {
    environment: Rc<TaskEnvironment>,
    settings: Settings,
    stem: String,
    open: BTreeMap<PartitionValues, (Writer, Upload)>,
    written: Vec<Written>,
    begun: usize,
}

impl TableParts {
    pub(super) fn new(
        environment: Rc<TaskEnvironment>,
        settings: Settings,
        stem: String,
        found: Layout,
    ) -> Result<Self, Error> {
        let records = batcher(&settings, &found)?;
        let files = Files { environment, settings, stem, open: BTreeMap::new(), written: Vec::new(), begun: 0 };
        Ok(Self { found, records, shape: None, gathered: BTreeMap::new(), gathered_bytes: 0, files })
    }

    pub(super) fn write(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        self.records.push(key, value)?.map_or(Ok(()), |batch| self.write_batch(&batch))
    }

    pub(super) fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 && (self.shape.is_some() || batch.num_columns() == 0) {
            return Ok(());
        }
        let new = || Shape::new(&self.found, batch.schema_ref().fields(), &self.files.settings);
        let shape = self.shape.take().map_or_else(new, Ok)?;
        let shape = self.shape.insert(shape);
        for (partition, rows) in shape.split(batch)? {
            self.gathered_bytes += rows.columns().iter().map(|it| logical_bytes(it) + ARRAY_BYTES).sum::<usize>();
            self.gathered.entry(partition).or_default().push(rows);
        }
        let is_due =
            shape.layout.partition.is_empty() || self.gathered_bytes as u64 >= budget(&self.files.settings) / 2;
        if is_due { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let Some(shape) = &self.shape else { return Ok(()) };
        self.gathered_bytes = 0;
        let mut gathered = std::mem::take(&mut self.gathered).into_iter();
        gathered.try_for_each(|(partition, batches)| self.files.write(shape, partition, &batches))
    }

    pub(super) fn finish(mut self) -> Result<Vec<Written>> {
        self.records.take()?.map_or(Ok(()), |rest| self.write_batch(&rest))?;
        self.flush()?;
        let Self { shape: Some(shape), mut files, .. } = self else { return Ok(Vec::new()) };
        // Even with no rows, the table gains their columns.
        if files.begun == 0 && shape.layout != self.found {
            let empty = files.begin(&shape, "")?;
            files.close(&shape, Vec::new(), empty)?;
        }
        while let Some((partition, file)) = files.open.pop_first() {
            files.close(&shape, partition, file)?;
        }
        Ok(files.written)
    }
}

impl Files {
    fn write(&mut self, shape: &Shape, partition: PartitionValues, batches: &[RecordBatch]) -> Result<()> {
        let mut open = self.open.remove(&partition);
        for batch in batches {
            let (mut writer, mut upload) = match open.take() {
                Some(file) => file,
                None => self.begin(shape, &self.folder_of(shape, &partition)?)?,
            };
            writer.write(batch, &mut upload)?;
            if upload.size() >= FILE_BYTES {
                self.close(shape, partition.clone(), (writer, upload))?;
            } else {
                open = Some((writer, upload));
            }
        }
        match open {
            Some(file) if self.open.len() >= MAX_OPEN_FILES => self.close(shape, partition, file)?,
            file => self.open.extend(file.map(|file| (partition, file))),
        }
        Ok(())
    }

    /// It is only for people, since the table's log has each file's values. Fails if the job may not write there.
    fn folder_of(&self, shape: &Shape, values: &PartitionValues) -> Result<String, Error> {
        let (partition, chosen) = (shape.layout.partition_of(values), self.settings.get(&OUTPUT_PARTITIONS));
        Filter::parse_exact(chosen)?.check_written(&partition, chosen)?;
        let nested = |outer: String, (name, value): (String, Option<String>)| {
            let mut inner = outer.clone();
            push_folder(&mut inner, &name, value.unwrap_or_default().as_bytes()).map_or(outer, |()| inner)
        };
        Ok(partition.into_iter().fold(String::new(), nested))
    }

    fn begin(&mut self, shape: &Shape, folder: &str) -> Result<(Writer, Upload)> {
        if self.begun == MAX_FILES {
            let advice = "Use fewer partitions, or first shuffle the rows by the table's partition columns";
            return Err(Error::invalid(format!("a task may write {MAX_FILES} files. {advice}")).into());
        }
        let upload =
            self.environment.destination.create(&format!("{folder}{}-{:04}.parquet", self.stem, self.begun))?;
        self.begun += 1;
        Ok((shape.begin()?, upload))
    }

    fn close(
        &mut self,
        shape: &Shape,
        partition: PartitionValues,
        (writer, mut upload): (Writer, Upload),
    ) -> Result<()> {
        let (rows, statistics) = writer.finish(&mut upload)?;
        let layout = self.written.is_empty().then(|| shape.layout.to_json()).transpose()?;
        let file = upload.finish_pending(self.settings.get(&FSYNC))?;
        self.written.push(file.described(rows, Some(TableEntry { partition, statistics, layout })));
        Ok(())
    }
}
