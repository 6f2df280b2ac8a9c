//! Delta tables. `delta_kernel` replays their logs, reads their deletion vectors and writes their checkpoints.

mod commit;
mod engine;
mod notes;
mod rules;
mod schema;

use std::{collections::BTreeMap, sync::Arc};

use arrow_schema::{DataType, Field, TimeUnit};
use async_trait::async_trait;
use delta_kernel::{
    Engine as _, Expression, FilteredEngineData, KernelError, KernelResult, Predicate, Snapshot, SnapshotRef,
    actions::deletion_vector::DeletionVectorDescriptor, engine::to_json_bytes, expressions::Scalar,
    schema::DataType as DeltaType,
};
use engine::{Engine, Files, location_of, refusal, url_of};
use mayflow_io::fs::{FileSystem, TableKind, resolve};
use mayflow_protocol::{
    BoxError, Error, ErrorKind, Location, Result,
    file::FileStatus,
    table::{Notes, Partition, TableFile, TableFormat},
};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value as Json;

use crate::{
    Layout, TableColumn, TableSchema, Value,
    conditions::{Condition, Operator},
    partitioning::PartitionColumn,
    schema::json_of,
    version::{Change, Deletes, Draft, Scannable, Version, Wanted},
};

const CHECKPOINT_INTERVAL: u64 = 10;

/// One version of a table.
#[derive(Clone)]
pub(crate) struct Delta {
    root: Location,
    files: Files,
    /// None if there is no table yet.
    snapshot: Option<SnapshotRef>,
    /// Its actions of these kinds, and the schema in the first, or else null.
    metadata: Json,
    protocol: Json,
    schema: Json,
}

/// A file, as the kernel's scan gives it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Added {
    /// A URI, which may be relative.
    path: String,
    size: u64,
    stats: Option<String>,
    deletion_vector: Option<Vector>,
    file_constant_values: Constants,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Constants {
    #[serde(default)]
    partition_values: BTreeMap<String, Option<String>>,
    base_row_id: Option<i64>,
    default_row_commit_version: Option<i64>,
}

/// The descriptor of a deletion vector.
#[derive(Serialize, Deserialize)]
pub(crate) struct Vector(pub(crate) Json);

impl Vector {
    pub(crate) async fn deleted_rows(self, fs: &Arc<dyn FileSystem>, root: &str) -> Result<Vec<u64>> {
        let root = root.to_owned();
        let read = move |engine: &Engine| {
            serde_json::from_value::<DeletionVectorDescriptor>(self.0)?
                .row_indexes(engine.storage_handler(), &root.parse()?)
        };
        Files::new(fs).with_kernel(read).await.map_err(|error| error.context("cannot read its deletion vector"))
    }
}

/// The rows of one of the kernel's batches.
fn rows_of<T: DeserializeOwned>(batch: FilteredEngineData) -> KernelResult<Vec<T>> {
    let json = to_json_bytes([Ok(batch)].into_iter())?;
    Ok(serde_json::Deserializer::from_slice(&json).into_iter().collect::<Result<_, _>>()?)
}

impl Delta {
    pub(crate) async fn open(fs: &Arc<dyn FileSystem>, root: &Location, wanted: Option<&str>) -> Result<Self> {
        let unfit = |text| Error::invalid(format!("a Delta table's version is a number from 0, and not {text:?}"));
        let wanted = wanted.map(|text| text.parse::<u64>().map_err(|_| unfit(text))).transpose()?;
        let (files, url) = (Files::new(fs), format!("{}/", url_of(root).map_err(refusal)?));
        let open = move |engine: &Engine| {
            let builder = wanted.into_iter().fold(Snapshot::builder_for(url), |builder, it| builder.at_version(it));
            match builder.build(engine) {
                Err(KernelError::EmptyLog) => Ok(None),
                snapshot => snapshot.map(Some),
            }
        };
        // The kernel refuses a local folder that does not exist.
        let is_absent = root.as_path().is_some() && fs.children(root).await?.is_none();
        let snapshot = if is_absent { None } else { files.with_kernel(open).await? };
        let mut table = Self {
            root: root.clone(),
            files,
            snapshot,
            metadata: Json::Null,
            protocol: Json::Null,
            schema: Json::Null,
        };
        if let Some(configuration) = table.snapshot.as_ref().map(|snapshot| snapshot.table_configuration()) {
            table.schema = serde_json::from_str(configuration.metadata().schema_string()).map_err(BoxError::from)?;
            table.metadata = serde_json::json!(configuration.metadata());
            table.protocol = serde_json::json!(configuration.protocol());
        }
        Ok(table)
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.metadata["configuration"][name].as_str()
    }

    fn has_feature(&self, name: &str) -> bool {
        self.protocol["writerFeatures"].as_array().is_some_and(|all| all.iter().any(|feature| feature == name))
    }

    /// `none`, `id` or `name`.
    fn mapping(&self) -> String {
        let mode = self.snapshot.as_ref().map(|snapshot| snapshot.table_configuration().column_mapping_mode());
        mode.map_or("none".to_owned(), |mode| format!("{mode:?}").to_lowercase())
    }

    fn log(&self) -> Location {
        self.root.join(TableKind::Delta.folder())
    }

    fn commit_file(&self, version: u64) -> Location {
        self.log().join(format_args!("{version:020}.json"))
    }

    /// Each with its type in the kernel.
    fn partition_columns(&self) -> Result<Vec<(Field, DeltaType)>> {
        let Some(snapshot) = &self.snapshot else { return Ok(Vec::new()) };
        let (columns, kernels) = (self.schema()?.columns, snapshot.schema());
        let column = |name: &String| {
            let own = columns.iter().find(|column| column.name().eq_ignore_ascii_case(name));
            let both = own.and_then(|own| Some((Field::clone(own), kernels.field(own.name())?.data_type().clone())));
            both.ok_or_else(|| {
                Error::invalid(format!("it is partitioned by {name:?}, which it lacks. Repair the table"))
            })
        };
        snapshot.table_configuration().logical_partition_columns().iter().map(column).collect()
    }

    /// Calls `take` for each file that may have a row which meets `predicate`, with the file's partition.
    async fn fold_files<T: Send + 'static>(
        &self,
        predicate: Option<Predicate>,
        mut state: T,
        mut take: impl FnMut(&mut T, Added, Partition) -> Result<()> + Send + 'static,
    ) -> Result<T> {
        let Some(snapshot) = self.snapshot.clone() else { return Ok(state) };
        let columns: Vec<_> =
            self.partition_columns()?.into_iter().map(|it| (it.0.stored_names().concat(), it)).collect();
        let value = |file: &Added, (key, (column, kind)): &(String, (Field, DeltaType))| -> KernelResult<_> {
            let text = file.file_constant_values.partition_values.get(key).and_then(Option::as_deref);
            let scalar = kind.as_primitive_opt().zip(text).map(|(kind, text)| kind.parse_scalar(text)).transpose()?;
            Ok((column.name().clone(), scalar.and_then(value_of).and_then(|value| value.text(column.data_type()))))
        };
        let scan = move |engine: &Engine| {
            let scan =
                snapshot.scan_builder().with_predicate(predicate.map(Arc::new)).without_row_transforms().build()?;
            for batch in scan.scan_metadata(engine)? {
                for file in rows_of::<Added>(batch?.scan_files)? {
                    let partition = columns.iter().map(|column| value(&file, column)).collect::<KernelResult<_>>()?;
                    if let Err(error) = take(&mut state, file, partition) {
                        return Ok(Err(error));
                    }
                }
            }
            Ok(Ok(state))
        };
        self.files.with_kernel(scan).await?
    }
}

/// None for null.
fn value_of(scalar: Scalar) -> Option<Value> {
    Some(match scalar {
        Scalar::Byte(number) => Value::Int(number.into()),
        Scalar::Short(number) => Value::Int(number.into()),
        Scalar::Integer(number) | Scalar::Date(number) => Value::Int(number.into()),
        Scalar::Long(number) | Scalar::Timestamp(number) | Scalar::TimestampNtz(number) => Value::Int(number.into()),
        Scalar::Decimal(number) => Value::Int(number.bits()),
        Scalar::Float(number) => Value::Float(number.into()),
        Scalar::Double(number) => Value::Float(number),
        Scalar::Boolean(flag) => Value::Bool(flag),
        Scalar::String(text) => Value::Text(text),
        Scalar::Binary(bytes) => Value::Bytes(bytes),
        _ => return None,
    })
}

fn scalar_of(value: &Value, kind: &DataType) -> Option<Scalar> {
    Some(match (value.clone(), kind) {
        (Value::Int(number), DataType::Int8) => Scalar::Byte(number.try_into().ok()?),
        (Value::Int(number), DataType::Int16) => Scalar::Short(number.try_into().ok()?),
        (Value::Int(number), DataType::Int32) => Scalar::Integer(number.try_into().ok()?),
        (Value::Int(number), DataType::Int64) => Scalar::Long(number.try_into().ok()?),
        (Value::Int(days), DataType::Date32) => Scalar::Date(days.try_into().ok()?),
        (Value::Int(micros), DataType::Timestamp(_, Some(_))) => Scalar::Timestamp(micros.try_into().ok()?),
        (Value::Int(micros), DataType::Timestamp(_, None)) => Scalar::TimestampNtz(micros.try_into().ok()?),
        (Value::Int(bits), &DataType::Decimal128(digits, scale)) => Scalar::decimal(bits, digits, scale as u8).ok()?,
        (Value::Float(number), _) => Scalar::Double(number),
        (Value::Bool(flag), _) => Scalar::Boolean(flag),
        (Value::Text(text), _) => Scalar::String(text),
        _ => return None,
    })
}

fn predicate_of(Condition { column, operator, values }: &Condition) -> Option<Predicate> {
    let compare: fn(Expression, Expression) -> Predicate = match operator {
        Operator::Equal => Expression::eq,
        Operator::NotEqual => Expression::ne,
        Operator::Less => Expression::lt,
        Operator::AtMost => Expression::le,
        Operator::Greater => Expression::gt,
        Operator::AtLeast => Expression::ge,
    };
    let each = values.iter().map(|value| {
        Some(compare(Expression::column([column.name()]), Expression::literal(scalar_of(value, column.data_type())?)))
    });
    each.collect::<Option<Vec<_>>>().map(Predicate::or_from)
}

#[async_trait]
impl Scannable for Delta {
    /// A copy of a table has its ID too, so its place tells them apart.
    fn id(&self) -> Option<String> {
        self.snapshot.as_ref().map(|_| resolve(&self.root).to_string())
    }

    fn place(&self) -> (u64, String) {
        let commits = self.snapshot.as_ref().map_or(0, |snapshot| snapshot.version() + 1);
        (commits, format!("{}/{commits}", self.metadata["id"].as_str().unwrap_or_default()))
    }

    fn schema(&self) -> Result<TableSchema> {
        let mapping = self.mapping();
        let columns = schema::columns_of(&self.schema, mapping != "none");
        Ok(TableSchema { columns, goes_by_ids: mapping == "id", has_partitions_in_log: true })
    }

    fn context(&self) -> Result<String> {
        Ok(self.snapshot.as_ref().map(|snapshot| snapshot.table_root().to_string()).unwrap_or_default())
    }

    async fn files(&self, Wanted(conditions): Wanted) -> Result<Vec<(FileStatus, TableFile)>> {
        if let Some(feature) =
            ["variantShredding", "variantShredding-preview"].into_iter().find(|it| self.has_feature(it))
        {
            return Err(refusal(KernelError::unsupported(format_args!("Feature '{feature}' is not supported"))));
        }
        let each: Vec<Vec<_>> = conditions.iter().map(|all| all.iter().filter_map(predicate_of).collect()).collect();
        let rules_out = each.iter().all(|all| !all.is_empty());
        let predicate = rules_out.then(|| Predicate::or_from(each.into_iter().map(Predicate::and_from)));
        let root = self.root.clone();
        let take = move |files: &mut Vec<_>, Added { path, size, deletion_vector, .. }, partition| {
            let is_relative = !path.starts_with('/') && !path.split('/').next().is_some_and(|it| it.ends_with(':'));
            let file = if is_relative {
                root.join(percent_decode_str(&path).decode_utf8_lossy())
            } else {
                location_of(&path)?
            };
            let deletes = deletion_vector.map(|vector| json_of(&Deletes::Delta(vector.0))).transpose()?;
            files.push((
                FileStatus::new(file, size, String::new()),
                TableFile { partition, deletes, ..TableFile::default() },
            ));
            Ok(())
        };
        self.fold_files(predicate, Vec::new(), take).await
    }
}

#[async_trait]
impl Version for Delta {
    fn folder(&self) -> Result<Option<Location>> {
        Ok(Some(self.root.clone()))
    }

    fn layout(&self, replaces_rows: bool) -> Result<Layout> {
        if self.snapshot.is_none() {
            return Ok(Layout::of_new(TableFormat::Delta));
        }
        self.check_rules(replaces_rows)?;
        let by = self.partition_columns()?;
        let layout = Layout {
            columns: self.schema()?.columns,
            partition: by.iter().map(|(it, _)| PartitionColumn::identity(it.name(), it.data_type())).collect(),
            takes_local_times: self.has_feature("timestampNtz"),
            // No ID is ever given out here, so only whether there are any counts.
            ..Layout::blank(TableFormat::Delta, (self.mapping() != "none").then_some(0))
        };
        layout.check_types().map(|()| layout)
    }

    async fn notes(&self) -> Result<Notes> {
        self.read_notes().await
    }

    fn check_keeps_notes(&self) -> Result<()> {
        const RETENTION: &str = "delta.setTransactionRetentionDuration";
        self.setting(RETENTION).map_or(Ok(()), |_| {
            Err(Error::invalid(format!("it forgets what has been appended, since it has {RETENTION}. Unset that")))
        })
    }

    async fn draft(&self, change: Arc<Change>) -> Result<Draft> {
        self.draft_of(change).await
    }

    async fn commit(&self, draft: &Draft) -> Result<bool> {
        let (fs, file) = (&self.files.fs, self.commit_file(self.place().0));
        match fs.create(&file, draft.body.clone()).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            created => created?,
        }
        for written in [&file, &self.log(), &self.root] {
            fs.sync(written).await?;
        }
        Ok(true)
    }

    async fn checkpoint(&self) -> Result<()> {
        let Some(snapshot) = self.snapshot.clone() else { return Ok(()) };
        let interval = snapshot.table_properties().checkpoint_interval.map_or(CHECKPOINT_INTERVAL, u64::from);
        // The kernel refuses to write for these versions, each of which implies features that it lacks.
        let is_refused = matches!(self.protocol["minWriterVersion"].as_u64(), Some(3..=6));
        if is_refused || snapshot.version() - snapshot.log_segment().checkpoint_version.unwrap_or(0) < interval {
            return Ok(());
        }
        self.files.with_kernel(move |engine| snapshot.checkpoint(engine, None).map(drop)).await
    }
}

/// Whether it is the type that needs the feature `timestampNtz`.
fn is_local_time(field: &Field) -> bool {
    *field.data_type() == DataType::Timestamp(TimeUnit::Microsecond, None)
}
