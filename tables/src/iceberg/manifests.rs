//! The manifests of a new snapshot, and their list. They are made in memory, on a thread [aside](crate::aside).

use std::{collections::HashMap, sync::Arc};

use futures::FutureExt;
use iceberg::{
    spec::{
        DataContentType, DataFile, DataFileBuilder, DataFileFormat, FormatVersion, Literal, ManifestContentType,
        ManifestFile, ManifestListWriter, ManifestWriter, ManifestWriterBuilder, PartitionSpec, SchemaRef,
    },
    table::Table,
};
use mayflow_io::fs::{FileSystem, locate};
use mayflow_protocol::{Error, Result, file::PendingUpload};

use super::Specs;
use crate::{
    TableColumn, Value,
    aside::Caller,
    iceberg_types::{datum_of, primitive_of, refusal},
    schema::leaves_of,
    version::{Change, Draft, Scope},
};

const FILES_PER_MANIFEST: usize = 10_000;
/// The catalog's commit gives the number.
const NO_SEQUENCE_NUMBER: i64 = -1;

pub(super) struct Manifests {
    /// Its files are in memory.
    pub(super) table: Table,
    pub(super) fs: Arc<dyn FileSystem>,
    pub(super) caller: Caller,
    pub(super) change: Arc<Change>,
    pub(super) snapshot_id: i64,
    /// How the name of each new file starts.
    pub(super) stem: String,
    pub(super) draft: Draft,
    pub(super) totals: Totals,
}

/// What a snapshot adds and takes away, by the key in its summary.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) added: HashMap<&'static str, u64>,
    pub(super) removed: HashMap<&'static str, u64>,
}

fn count(totals: &mut HashMap<&'static str, u64>, file: &DataFile) {
    let (files, rows) = match file.content_type() {
        DataContentType::Data => ("data-files", "records"),
        DataContentType::PositionDeletes => ("delete-files", "position-deletes"),
        DataContentType::EqualityDeletes => ("delete-files", "equality-deletes"),
    };
    for (key, amount) in [(files, 1), (rows, file.record_count()), ("files-size", file.file_size_in_bytes())] {
        *totals.entry(key).or_default() += amount;
    }
}

/// Nothing that is in memory has to wait.
fn at_once<T>(work: impl Future<Output = iceberg::Result<T>>) -> Result<T> {
    work.now_or_never().ok_or_else(|| Error::other("a manifest in memory made its writer wait"))?.map_err(refusal)
}

impl Manifests {
    /// Returns the name of the list, and how many rows it has given IDs to, if the table has those.
    pub(super) fn write(&mut self, schema: &SchemaRef, spec: &PartitionSpec) -> Result<(String, Option<u64>)> {
        let (metadata, change) = (self.table.metadata_ref(), self.change.clone());
        let mut manifests = Vec::new();
        for files in change.files.chunks(FILES_PER_MANIFEST) {
            let mut writer = self.writer(schema, spec, ManifestContentType::Data)?;
            for file in files {
                let file = self.data_file(file, schema, spec)?;
                count(&mut self.totals.added, &file);
                writer.add_file(file, NO_SEQUENCE_NUMBER).map_err(refusal)?;
            }
            manifests.push(self.finish(writer)?);
        }
        if let Some(parent) = metadata.current_snapshot() {
            self.fetch(parent.manifest_list())?;
            let list = at_once(self.table.manifest_list_reader(parent).load())?;
            let specs = Specs::new(&metadata, metadata.current_schema());
            for old in list.entries().iter().filter(|old| old.has_added_files() || old.has_existing_files()) {
                manifests.push(self.without_replaced(old, &specs)?);
            }
        }
        let path = format!("{}-list.avro", self.stem);
        let file = at_once(self.table.file_io().new_output(&path).map_err(refusal)?.writer())?;
        let (id, parent, number) = (self.snapshot_id, metadata.current_snapshot_id(), metadata.next_sequence_number());
        let mut writer = match metadata.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(file, id, parent),
            FormatVersion::V2 => ManifestListWriter::v2(file, id, parent, number),
            FormatVersion::V3 => ManifestListWriter::v3(file, id, parent, number, Some(metadata.next_row_id())),
        };
        writer.add_manifests(manifests.into_iter()).map_err(refusal)?;
        let numbered = writer.next_row_id().map(|next| next - metadata.next_row_id());
        at_once(writer.close())?;
        self.keep(&path).map(|()| (path, numbered))
    }

    /// `old` itself, unless it has a file that the job replaces.
    fn without_replaced(&mut self, old: &ManifestFile, specs: &Specs) -> Result<ManifestFile> {
        let change = self.change.clone();
        if matches!(change.scope, Scope::Nothing) {
            return Ok(old.clone());
        }
        self.fetch(&old.manifest_path)?;
        let manifest = at_once(self.table.manifest_reader().read(old))?;
        at_once(self.table.file_io().delete(&old.manifest_path))?;
        let mut fates = Vec::new();
        for entry in manifest.entries().iter().filter(|entry| entry.is_alive()) {
            let partition = specs.partition_of(old.partition_spec_id, entry.data_file().partition());
            let goes = match old.content {
                ManifestContentType::Data => {
                    self.draft.weigh(&change.scope, entry.file_path(), partition, Some(entry.record_count()))?
                }
                // Deletes that reach beyond the partitions stay, and touch no row that comes after them.
                ManifestContentType::Deletes => {
                    let goes = change.scope.covers(&partition).unwrap_or(false);
                    self.draft.removed.extend(goes.then_some((partition, None)));
                    goes
                }
            };
            fates.push((entry, goes));
        }
        if fates.iter().all(|(_, goes)| !goes) {
            return Ok(old.clone());
        }
        let mut writer =
            self.writer(manifest.metadata().schema(), manifest.metadata().partition_spec(), old.content)?;
        for (entry, goes) in fates {
            let (file, number) = (entry.data_file().clone(), entry.sequence_number.unwrap_or(0));
            let file_number = entry.file_sequence_number.or(Some(number));
            let written = if goes {
                count(&mut self.totals.removed, &file);
                writer.add_delete_file(file, number, file_number)
            } else {
                writer.add_existing_file(file, entry.snapshot_id.unwrap_or(old.added_snapshot_id), number, file_number)
            };
            written.map_err(refusal)?;
        }
        self.finish(writer)
    }

    fn data_file(&self, file: &PendingUpload, schema: &SchemaRef, spec: &PartitionSpec) -> Result<DataFile> {
        let stray = || Error::corrupt(format!("{} does not fit its table", file.location));
        let (entry, written) = (file.entry.as_deref().ok_or_else(stray)?, &self.change.written);
        let kinds = spec.partition_type(schema).map_err(refusal)?;
        let partition =
            written.partition.iter().zip(kinds.fields()).zip(&entry.partition).map(|((column, field), text)| {
                let literal = |text: &String| {
                    let (value, kind) =
                        Value::parse(text, &column.kind).zip(field.field_type.as_primitive_type()).ok_or_else(stray)?;
                    datum_of(value, kind).map(Literal::from)
                };
                text.as_ref().map(literal).transpose()
            });
        let rows = file.rows.unwrap_or(0);
        let [mut values, mut nulls, mut nans] = [(); 3].map(|()| HashMap::new());
        let [mut least, mut greatest] = [(); 2].map(|()| HashMap::new());
        let leaves = leaves_of(&written.columns);
        for statistics in &entry.statistics {
            let (leaf, id) = leaves.get(statistics.leaf).and_then(|leaf| Some((leaf, leaf.id()?))).ok_or_else(stray)?;
            values.insert(id, rows);
            nulls.insert(id, statistics.nulls);
            nans.extend(statistics.nans.map(|count| (id, count)));
            let bound = |text: &str| datum_of(Value::parse(text, leaf.data_type())?, &primitive_of(leaf).ok()?).ok();
            if let Some((low, high)) = statistics.bounds.as_ref().and_then(|(low, high)| bound(low).zip(bound(high))) {
                least.insert(id, low);
                greatest.insert(id, high);
            }
        }
        let scheme = if file.location.as_path().is_some() && self.stem.starts_with("file:") { "file://" } else { "" };
        let built = DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path(format!("{scheme}{}", file.location))
            .file_format(DataFileFormat::Parquet)
            .partition_spec_id(spec.spec_id())
            .partition(partition.collect::<Result<_>>()?)
            .record_count(rows)
            .file_size_in_bytes(file.size)
            .value_counts(values)
            .null_value_counts(nulls)
            .nan_value_counts(nans)
            .lower_bounds(least)
            .upper_bounds(greatest)
            .build();
        built.map_err(|error| Error::other(error.to_string()))
    }

    fn writer(&self, schema: &SchemaRef, spec: &PartitionSpec, content: ManifestContentType) -> Result<ManifestWriter> {
        let path = format!("{}-m{}.avro", self.stem, self.draft.files.len());
        let file = self.table.file_io().new_output(path).map_err(refusal)?;
        let builder = ManifestWriterBuilder::new(file, Some(self.snapshot_id), schema.clone(), spec.clone());
        Ok(match (self.table.metadata().format_version(), content) {
            (FormatVersion::V1, _) => builder.build_v1(),
            (FormatVersion::V2, ManifestContentType::Data) => builder.build_v2_data(),
            (FormatVersion::V2, ManifestContentType::Deletes) => builder.build_v2_deletes(),
            (FormatVersion::V3, ManifestContentType::Data) => builder.build_v3_data(),
            (FormatVersion::V3, ManifestContentType::Deletes) => builder.build_v3_deletes(),
        })
    }

    fn finish(&mut self, writer: ManifestWriter) -> Result<ManifestFile> {
        let manifest = at_once(writer.write_manifest_file())?;
        self.keep(&manifest.manifest_path).map(|()| manifest)
    }

    /// Copies a stored file to memory.
    fn fetch(&self, path: &str) -> Result<()> {
        let (fs, file) = (self.fs.clone(), locate(path)?);
        let content = self.caller.wait(async move { fs.get(&file).await })?;
        at_once(self.table.file_io().new_output(path).map_err(refusal)?.write(content))
    }

    /// Adds a file in memory to those that the commit must write.
    fn keep(&mut self, path: &str) -> Result<()> {
        let content = at_once(self.table.file_io().new_input(path).map_err(refusal)?.read())?;
        self.draft.files.push((locate(path)?, content));
        Ok(())
    }
}
