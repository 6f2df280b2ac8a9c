//! A table's columns, as Arrow's. Each one's metadata says how its files name it.

use arrow_schema::{DataType, Field, FieldRef, Fields};
use mayflow_protocol::{BoxError, Error, Result};
use serde::{Deserialize, Serialize};

/// The key under which the Parquet library has a field's ID.
const ID: &str = "PARQUET:field_id";
const STORED_NAMES: &str = "mayflow.stored.names";
const INITIAL_DEFAULT: &str = "mayflow.initial.default";
const WRITE_DEFAULT: &str = "mayflow.write.default";
/// It stays with a column as its type does.
const TABLES_UUID: &str = "ARROW:extension:of_table";
const FOREIGN_TYPE: &str = "mayflow.foreign.type";

/// That of one version of a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSchema {
    /// Those of its partitions too.
    pub columns: Fields,
    /// Whether a file's columns are found by their IDs, if it has those.
    pub goes_by_ids: bool,
    /// Whether the log's value for a partition's column counts even where a file has that column.
    pub has_partitions_in_log: bool,
}

impl TableSchema {
    /// Reads what a plan has.
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| Error::corrupt(format!("a table's schema cannot be read: {error}")))
    }
}

pub(crate) fn json_of(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value).map_err(BoxError::from)?)
}

/// What a table says of a column, or of a field inside one.
pub trait TableColumn {
    /// Its field ID.
    fn id(&self) -> Option<i32>;

    /// The names that files without IDs may have for it. New files have the first.
    fn stored_names(&self) -> Vec<String>;

    /// The [text](crate::Value::text) of its value in files that are older than it is. None for null.
    fn initial_default(&self) -> Option<&str>;

    /// Whether a row that lacks it should get something other than null.
    fn has_write_default(&self) -> bool;

    /// The name of its type, if Arrow has none like it.
    fn foreign_type(&self) -> Option<&str>;

    /// Whether it has Iceberg's type `uuid`.
    fn is_uuid(&self) -> bool;
}

impl TableColumn for Field {
    fn id(&self) -> Option<i32> {
        self.metadata().get(ID)?.parse().ok()
    }

    fn stored_names(&self) -> Vec<String> {
        let names = self.metadata().get(STORED_NAMES).and_then(|json| serde_json::from_str(json).ok());
        names.unwrap_or_else(|| vec![self.name().clone()])
    }

    fn initial_default(&self) -> Option<&str> {
        self.metadata().get(INITIAL_DEFAULT).map(String::as_str)
    }

    fn has_write_default(&self) -> bool {
        self.metadata().contains_key(WRITE_DEFAULT)
    }

    fn foreign_type(&self) -> Option<&str> {
        self.metadata().get(FOREIGN_TYPE).map(String::as_str)
    }

    fn is_uuid(&self) -> bool {
        self.metadata().contains_key(TABLES_UUID)
    }
}

/// The same, to be put in a field.
#[derive(Default)]
pub(crate) struct Traits {
    pub(crate) id: Option<i32>,
    pub(crate) stored_names: Option<Vec<String>>,
    pub(crate) initial_default: Option<String>,
    pub(crate) has_write_default: bool,
    pub(crate) is_uuid: bool,
}

impl Traits {
    /// `kind` is Arrow's type, or else the name of the table's own.
    pub(crate) fn field(self, name: &str, kind: Result<DataType, String>, is_nullable: bool) -> Field {
        let notes = [
            (ID, self.id.map(|id| id.to_string())),
            (STORED_NAMES, self.stored_names.map(|names| serde_json::Value::from(names).to_string())),
            (INITIAL_DEFAULT, self.initial_default),
            (WRITE_DEFAULT, self.has_write_default.then(String::new)),
            (FOREIGN_TYPE, kind.as_ref().err().cloned()),
            ("ARROW:extension:name", self.is_uuid.then(|| "arrow.uuid".to_owned())),
            (TABLES_UUID, self.is_uuid.then(String::new)),
        ];
        let notes: arrow_schema::Metadata = notes.into_iter().filter_map(|(key, it)| Some((key, it?))).collect();
        let kind = kind.unwrap_or(DataType::Null);
        let is_nullable = is_nullable || kind.is_null();
        Field::new(name, kind, is_nullable).with_metadata(notes)
    }
}

/// Its parts have Parquet's own names.
pub(crate) fn map_of(key: Field, value: Field) -> DataType {
    let entry = DataType::Struct([key.with_nullable(false), value].into_iter().collect());
    DataType::Map(Field::new("key_value", entry, false).into(), false)
}

/// The fields directly inside a type: those of a struct, the element of a list, or the key and the value of a map.
pub fn parts_of(kind: &DataType) -> &[FieldRef] {
    match kind {
        DataType::Struct(fields) => fields,
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            std::slice::from_ref(item)
        }
        DataType::ListView(item) | DataType::LargeListView(item) => std::slice::from_ref(item),
        DataType::Map(entries, _) => parts_of(entries.data_type()),
        _ => &[],
    }
}

/// The first of `columns`, or of the fields inside them, that `is_it`.
pub fn find_inside<'a>(columns: &'a [FieldRef], is_it: &dyn Fn(&Field) -> bool) -> Option<&'a FieldRef> {
    columns.iter().find_map(|it| if is_it(it) { Some(it) } else { find_inside(parts_of(it.data_type()), is_it) })
}

/// The columns, and the fields of structs, that have one value in each row. Only those have statistics.
pub fn leaves_of(columns: &[FieldRef]) -> Vec<&FieldRef> {
    let leaves = columns.iter().flat_map(|column| match column.data_type() {
        DataType::Struct(fields) => leaves_of(fields),
        kind => Vec::from_iter((!kind.is_nested()).then_some(column)),
    });
    leaves.collect()
}
