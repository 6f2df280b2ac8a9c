//! The columns of a table, from what its files' footers and its folders say.

use std::collections::{BTreeSet, HashMap};

use arrow_schema::{DataType, Field, Fields};
use mayflow_protocol::{Result, plan::FileRange, table::TableVersion};
use mayflow_tables::{TableSchema, partition_of};
use parquet::file::metadata::ParquetMetaData;

use super::schema::arrow_columns;
use crate::columns::{
    Union, field, from_text, parse_columns,
    table::{PARTITION_COLUMNS, folder_text},
};

/// What a footer says of its table.
#[derive(PartialEq)]
pub(super) struct Footer {
    columns: Fields,
    /// The types of its folders' columns, if Mayflow wrote it.
    partition: Fields,
}

impl Footer {
    pub(super) fn of(metadata: &ParquetMetaData) -> crate::Result<Self> {
        let notes = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let mut partition = notes.filter(|note| note.key == PARTITION_COLUMNS).filter_map(|note| note.value.as_deref());
        Ok(Self {
            columns: arrow_columns(metadata.file_metadata(), true)?,
            partition: partition.next().map(parse_columns).transpose()?.unwrap_or_default(),
        })
    }

    /// What stands for that of every file of a Delta or an Iceberg table.
    pub(super) fn of_table(version: &TableVersion) -> Result<Self> {
        Ok(Self { columns: TableSchema::parse(&version.schema)?.columns, partition: Fields::empty() })
    }
}

/// The columns of some files and of their folders.
#[derive(Default)]
pub(super) struct Columns {
    own: Union,
    declared: Union,
}

impl Columns {
    pub(super) fn add(&mut self, footer: &Footer, file: &FileRange) -> Result<()> {
        self.own.add_from(&footer.columns, file.location.as_str())?;
        self.declared.add_from(&footer.partition, file.location.as_str())
    }

    /// Those that only the folders of `files` give. One is text unless it has a type that holds each folder's value.
    pub(super) fn of_folders<'a>(&self, files: impl Iterator<Item = &'a FileRange>) -> Fields {
        let (own, declared) = (self.own.columns(), self.declared.columns());
        let mut names = Vec::new();
        let mut values = HashMap::<String, BTreeSet<String>>::new();
        for (name, value) in files.filter(|file| file.table_version().is_none()).flat_map(partition_of) {
            names.extend((!values.contains_key(&name)).then(|| name.clone()));
            values.entry(name).or_default().extend(value);
        }
        let holds = |column: &Field, text: &str| {
            let value = from_text(text.into(), column.data_type());
            value.and_then(|value| folder_text(&value)).is_ok_and(|written| written.as_deref() == Some(text))
        };
        let column = |name: String| match declared.find(&name) {
            Some((_, typed)) if values[&name].iter().all(|text| holds(typed, text)) => {
                field(&name, typed.data_type().clone())
            }
            _ => field(&name, DataType::Utf8),
        };
        let is_own = |name: &String| own.iter().any(|column| column.name().eq_ignore_ascii_case(name));
        names.into_iter().filter(|name| !is_own(name)).map(column).collect()
    }

    /// All of them. A column that only a table's log has is null throughout.
    pub(super) fn all<'a>(&self, files: impl Iterator<Item = &'a FileRange> + Clone) -> Result<Fields> {
        let mut all = self.own.clone();
        let own = all.columns();
        let logged = files.clone().find_map(|file| file.table.as_ref()?.columns.as_deref()).unwrap_or_default().iter();
        let unwritten = logged.filter(|name| !own.iter().any(|column| column.name().eq_ignore_ascii_case(name)));
        all.add(&unwritten.map(|name| field(name, DataType::Null)).collect())?;
        all.add(&self.of_folders(files))?;
        Ok(all.columns())
    }
}
