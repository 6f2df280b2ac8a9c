//! Iceberg tables. The `iceberg` crate plans their scans, applies their deletes and encodes their manifests.
//!
//! Only a catalog knows where a new table's files may go, and a job's columns may not be known until its last stage. So
//! a table is first *reserved*: created with one column that says so. The job's commit gives it its real ones.
//! If the job fails, the table stays reserved, since a request to drop it could arrive after the next job has filled it.

mod commit;
mod deletes;
mod manifests;
mod metadata;
mod notes;
mod storage;

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use deletes::Context;
pub(crate) use deletes::DeleteFiles;
use futures::TryStreamExt;
use iceberg::{
    Runtime, TableIdent,
    expr::{Predicate, Reference},
    io::FileIO,
    scan::FileScanTask,
    spec::{
        DataFileFormat, NameMapping, PartitionField, PartitionSpec, SchemaRef, SnapshotRef, Struct, TableMetadata,
        Transform,
    },
    table::Table,
};
use mayflow_io::{
    catalog::Connection,
    fs::{FileSystem, locate},
};
use mayflow_protocol::{
    Error, Location, Result,
    file::FileStatus,
    table::{Notes, Partition, TableFile, TableFormat},
};
use serde_json::json;
use storage::Reader;

use crate::{
    Layout, TableColumn, TableSchema,
    conditions::{Condition, Operator},
    iceberg_types::{self, refusal},
    layout::unkept,
    partitioning::PartitionColumn,
    schema::json_of,
    version::{Change, Deletes, Draft, Opener, Scannable, Version, Wanted},
};

const RESERVED_COLUMN: &str = "_being_created_by_mayflow";
/// Each is held whole while it is read.
const MANIFESTS_AT_ONCE: usize = 8;

/// One snapshot of a table.
pub(crate) struct Iceberg {
    fs: Arc<dyn FileSystem>,
    /// Its catalog and its name there, unless it was named by a file.
    home: Option<(Box<dyn Connection>, String)>,
    /// None if there is no such table.
    metadata: Option<Arc<TableMetadata>>,
    /// Whether that says 3 for its version only so that the crate reads it.
    is_promoted: bool,
    /// None for the current one.
    wanted: Option<SnapshotRef>,
}

impl Iceberg {
    pub(crate) async fn open(opener: Opener<'_>, name: &Location, wanted: Option<&str>) -> Result<Self> {
        let mut table = Self { fs: opener.fs.clone(), home: None, metadata: None, is_promoted: false, wanted: None };
        let json = if let Some(name) = name.as_table() {
            let catalog = opener.catalogs.connect(&opener.catalog()?).await?;
            let loaded = catalog.load(name).await?.map(|answer| metadata::parse(&answer)).transpose()?;
            table.home = Some((catalog, name.to_owned()));
            loaded.map(|mut answer| answer["metadata"].take())
        } else if name.name().trim_end_matches(".gz").ends_with(".json") {
            Some(metadata::parse(&opener.fs.get(name).await?)?)
        } else {
            return Err(Error::invalid(
                "only its catalog knows which version is current. Give its name and its catalog, or name one metadata.json",
            ));
        };
        if let Some((metadata, is_promoted)) = json.map(metadata::read).transpose()? {
            (table.metadata, table.is_promoted) = (Some(metadata.into()), is_promoted);
        }
        if let Some((text, metadata)) = wanted.zip(table.metadata.as_ref()) {
            let found = text.parse().ok().and_then(|id| metadata.snapshot_by_id(id));
            let missing =
                || Error::invalid(format!("it has no snapshot {text}. Check that ID, which may have expired"));
            table.wanted = Some(found.ok_or_else(missing)?.clone());
        }
        Ok(table)
    }

    fn home(&self) -> Result<&(Box<dyn Connection>, String)> {
        self.home
            .as_ref()
            .ok_or_else(|| Error::invalid("an Iceberg table is written through its catalog. Give its name"))
    }

    fn metadata(&self) -> Result<&Arc<TableMetadata>> {
        self.metadata.as_ref().ok_or_else(|| Error::invalid("it has been dropped meanwhile. Run the job again"))
    }

    fn is_reserved(&self) -> bool {
        let is_reserved = |metadata: &Arc<TableMetadata>| matches!(metadata.current_schema().as_struct().fields(), [only] if only.name == RESERVED_COLUMN);
        self.metadata.as_ref().is_some_and(is_reserved)
    }

    fn snapshot(&self) -> Option<&SnapshotRef> {
        self.wanted.as_ref().or_else(|| self.metadata.as_ref()?.current_snapshot())
    }

    /// An earlier snapshot has the columns of its time.
    fn own_schema(&self) -> Result<SchemaRef> {
        let metadata = self.metadata()?;
        self.wanted.as_ref().map_or(Ok(metadata.current_schema().clone()), |it| it.schema(metadata)).map_err(refusal)
    }

    fn mapping(&self) -> Result<Option<NameMapping>> {
        self.metadata()?.table_properties().default_name_mapping().map_err(refusal)
    }

    fn table(&self, files: FileIO) -> Result<Table> {
        let name = TableIdent::from_strs(["", ""]).map_err(refusal)?;
        let builder = Table::builder().metadata(self.metadata()?.clone()).identifier(name).file_io(files);
        builder.runtime(Runtime::current()).disable_cache().build().map_err(refusal)
    }

    /// The crate binds a condition to the schema that the snapshot was written with, where a column may have had
    /// another name or type, or none.
    fn predicate_of(&self, Condition { column, operator, values }: &Condition) -> Option<Predicate> {
        let schema = self.snapshot()?.schema(self.metadata.as_ref()?).ok()?;
        let kind = iceberg_types::primitive_of(column).ok()?;
        let then =
            schema.field_by_id(column.id()?).filter(|then| then.field_type.as_primitive_type() == Some(&kind))?;
        // It also rules out every file whose statistics have a type that has since been widened.
        let mut earlier = self.metadata.as_ref()?.schemas_iter().filter_map(|it| it.field_by_id(then.id));
        earlier.all(|it| it.field_type == then.field_type).then_some(())?;
        schema.field_id_by_name(&then.name).filter(|id| *id == then.id)?;
        let compare = match operator {
            Operator::Equal => Reference::equal_to,
            Operator::NotEqual => Reference::not_equal_to,
            Operator::Less => Reference::less_than,
            Operator::AtMost => Reference::less_than_or_equal_to,
            Operator::Greater => Reference::greater_than,
            Operator::AtLeast => Reference::greater_than_or_equal_to,
        };
        let each = values
            .iter()
            .map(|it| Some(compare(Reference::new(&then.name), iceberg_types::datum_of(it.clone(), &kind).ok()?)));
        each.reduce(|any, next| Some(any?.or(next?)))?
    }
}

/// The columns of each of a table's partitionings, by its ID. One whose source has been dropped is None.
struct Specs(HashMap<i32, Vec<Option<PartitionColumn>>>);

impl Specs {
    fn new(metadata: &TableMetadata, schema: &iceberg::spec::Schema) -> Self {
        let column = |field: &PartitionField| {
            let result = field.transform.result_type(&schema.field_by_id(field.source_id)?.field_type).ok()?;
            let (source, kind) =
                (schema.name_by_field_id(field.source_id)?.to_owned(), iceberg_types::type_of(&result, None).ok()?);
            let name = if field.transform == Transform::Identity { source.clone() } else { field.name.clone() };
            Some(PartitionColumn { name, source, transform: field.transform.to_string(), kind })
        };
        let of_spec = |spec: &Arc<PartitionSpec>| (spec.spec_id(), spec.fields().iter().map(column).collect());
        Self(metadata.partition_specs_iter().map(of_spec).collect())
    }

    fn partition_of(&self, spec_id: i32, values: &Struct) -> Partition {
        let both = self.0.get(&spec_id).into_iter().flatten().zip(values.iter());
        let both = both.filter_map(|(column, value)| Some((column.as_ref()?, value)));
        both.map(|(column, value)| column.shown(iceberg_types::text_of(value, &column.kind).as_deref())).collect()
    }
}

fn file_of(task: &FileScanTask, specs: &Specs) -> Result<(FileStatus, TableFile)> {
    let path = task.data_file_path();
    if task.data_file_format() != DataFileFormat::Parquet || task.key_metadata().is_some() {
        let what =
            if task.key_metadata().is_some() { "encrypted".to_owned() } else { task.data_file_format().to_string() };
        return Err(Error::invalid(format!(
            "{path} is {what}, which Mayflow cannot read in a table. Rewrite it as Parquet"
        )));
    }
    let mut files = task.deletes().to_vec();
    files.sort_by(|one, other| one.file_path.cmp(&other.file_path));
    let deletes =
        (!files.is_empty()).then(|| json_of(&Deletes::Iceberg(json!(DeleteFiles { path: path.to_owned(), files }))));
    let partition =
        task.partition_spec().zip(task.partition()).map(|(spec, it)| specs.partition_of(spec.spec_id(), it));
    let file =
        TableFile { partition: partition.unwrap_or_default(), deletes: deletes.transpose()?, ..TableFile::default() };
    Ok((FileStatus::new(locate(path)?, task.file_size_in_bytes(), String::new()), file))
}

#[async_trait]
impl Scannable for Iceberg {
    fn id(&self) -> Option<String> {
        self.metadata.as_ref().filter(|_| !self.is_reserved()).map(|metadata| metadata.uuid().to_string())
    }

    fn place(&self) -> (u64, String) {
        let snapshot = self.snapshot();
        let order =
            snapshot.map_or(0, |it| if it.sequence_number() > 0 { it.sequence_number() } else { it.timestamp_ms() });
        (order.cast_unsigned(), snapshot.map(|snapshot| snapshot.snapshot_id().to_string()).unwrap_or_default())
    }

    fn schema(&self) -> Result<TableSchema> {
        let mapping = self.mapping()?.map(|all| Vec::from_iter(all.fields().iter().cloned().map(Arc::new)));
        // Without a mapping, nothing says what a column that has no ID is.
        let columns =
            iceberg_types::columns_of(self.own_schema()?.as_struct().fields(), Some(&mapping.unwrap_or_default()));
        Ok(TableSchema { columns, goes_by_ids: true, has_partitions_in_log: false })
    }

    fn context(&self) -> Result<String> {
        let written = self.snapshot().map(|snapshot| snapshot.schema(self.metadata()?).map_err(refusal));
        json_of(&Context {
            schema: written.unwrap_or_else(|| self.own_schema())?,
            mapping: self.mapping()?.map(Arc::new),
        })
    }

    async fn files(&self, Wanted(conditions): Wanted) -> Result<Vec<(FileStatus, TableFile)>> {
        let Some(snapshot) = self.snapshot() else { return Ok(Vec::new()) };
        let reader = Reader::new(&self.fs);
        let table = self.table(reader.file_io())?;
        let all_of = |all: &Vec<_>| all.iter().filter_map(|it| self.predicate_of(it)).reduce(Predicate::and);
        let predicate = conditions.iter().map(all_of).reduce(|any, next| Some(any?.or(next?))).flatten();
        let scan =
            table.scan().select_empty().snapshot_id(snapshot.snapshot_id()).with_concurrency_limit(MANIFESTS_AT_ONCE);
        let scan = predicate.into_iter().fold(scan, |scan, it| scan.with_filter(it)).build().map_err(refusal)?;
        let specs = Specs::new(self.metadata()?, &*self.own_schema()?);
        let tasks = scan.plan_files().await.map_err(refusal)?.map_err(refusal);
        let files = tasks.and_then(|task| std::future::ready(file_of(&task, &specs))).try_collect().await?;
        reader.check().map(|()| files)
    }
}

#[async_trait]
impl Version for Iceberg {
    fn folder(&self) -> Result<Option<Location>> {
        self.home()?;
        let folder = |metadata: &Arc<TableMetadata>| match metadata.properties().get("write.data.path") {
            Some(path) => locate(path),
            None => Ok(locate(metadata.location())?.join("data")),
        };
        self.metadata.as_ref().map(folder).transpose()
    }

    fn layout(&self, _: bool) -> Result<Layout> {
        let Some(metadata) = &self.metadata else { return Ok(Layout::of_new(TableFormat::Iceberg)) };
        // Some catalogs count only the columns at the top.
        let last_id = metadata.schemas_iter().map(|it| it.highest_field_id()).fold(metadata.last_column_id(), i32::max);
        let blank = Layout::blank(TableFormat::Iceberg, Some(last_id));
        if self.is_reserved() {
            return Ok(blank);
        }
        if self.is_promoted {
            return Err(unkept("default values in the format version 2"));
        }
        if metadata.properties().contains_key("encryption.key-id") {
            return Err(unkept("encryption"));
        }
        let columns = iceberg_types::columns_of(metadata.current_schema().as_struct().fields(), None);
        let spec_id = metadata.default_partition_spec_id();
        let by = Specs::new(metadata, metadata.current_schema()).0.remove(&spec_id).unwrap_or_default().into_iter();
        let is_usable = |it: &PartitionColumn| {
            columns.find(&it.source).is_some() && iceberg_types::transform_of(&it.transform).is_ok()
        };
        let partition = by.map(|column| column.filter(is_usable)).collect::<Option<_>>();
        let partition =
            partition.ok_or_else(|| unkept("a partitioning by a nested field, or by an unknown transform"))?;
        let layout = Layout { columns, partition, spec_id, ..blank };
        layout.check_types().map(|()| layout)
    }

    /// Each is one of its properties. Those keep only the latest runs, so each snapshot names its own too.
    async fn notes(&self) -> Result<Notes> {
        Ok(self.metadata.as_ref().map(|metadata| notes::notes_of(metadata)).unwrap_or_default())
    }

    async fn reserve(&self, location: Option<&str>) -> Result<()> {
        let (catalog, name) = self.home()?;
        let column = json!({"id": 1, "name": RESERVED_COLUMN, "type": "boolean", "required": false});
        let mut request = json!({
            "name": name.rsplit('.').next(),
            "schema": {"type": "struct", "schema-id": 0, "fields": [column]},
            "properties": {"format-version": "2"},
        });
        location.into_iter().for_each(|location| request["location"] = location.into());
        catalog.create(name, request).await
    }

    async fn draft(&self, change: Arc<Change>) -> Result<Draft> {
        self.draft_of(change).await
    }

    async fn commit(&self, draft: &Draft) -> Result<bool> {
        let (catalog, name) = self.home()?;
        catalog.commit(name, draft.body.clone()).await
    }
}
