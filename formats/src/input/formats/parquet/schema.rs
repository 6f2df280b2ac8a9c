//! Which columns of a file are read, and as what.

use std::{cell::OnceCell, fmt::Display, sync::Arc};

use arrow_schema::{DataType, FieldRef, Fields, TimeUnit};
use mayflow_protocol::{
    Error, Remedy, abridge,
    plan::FileRange,
    settings::{INPUT_COLUMNS, INPUT_FILTERS, Settings},
};
use parquet::{
    arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema},
    basic::{ConvertedType, Type as Physical},
    file::metadata::FileMetaData,
    schema::types::{ColumnDescPtr, SchemaDescriptor},
};

use super::calendar::Calendar;
use crate::{Result, columns::filter::Filter, input::typed_row::AddedColumns};

/// The columns that a job asks for.
pub(super) struct Wanted {
    /// Each with whether it may be missing. None stands for all.
    named: Option<Vec<(String, bool)>>,
    pub(super) filter: Filter,
}

/// The columns of one file's rows.
pub(super) struct Projection {
    /// Those of its own.
    pub(super) columns: Vec<Column>,
    pub(super) added: AddedColumns,
    pub(super) calendar: Calendar,
    /// All that the file has.
    hint: Fields,
}

pub(super) struct Column {
    pub(super) field: FieldRef,
    /// By number.
    pub(super) leaves: Vec<usize>,
    pub(super) is_int96: bool,
    levels: OnceCell<FieldLevels>,
}

impl Projection {
    /// Of those of a file's columns, which are all in `hint`, that have a name which `is_wanted`.
    pub(super) fn of(metadata: &FileMetaData, hint: Fields, is_wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let schema = metadata.schema_descr();
        let leaves: Vec<_> =
            (0..schema.num_columns()).filter(|leaf| is_wanted(schema.get_column_root(*leaf).name())).collect();
        // The library would drop their months.
        if leaves.iter().any(|leaf| schema.column(*leaf).converted_type() == ConvertedType::INTERVAL) {
            return Err(unreadable("intervals").into());
        }
        let column = |leaves: &[usize]| {
            let name = schema.get_column_root(leaves[0]).name();
            let at_root = hint.get(schema.get_column_root_idx(leaves[0])).filter(|field| field.name() == name);
            let field = at_root.or_else(|| Some(hint.find(name)?.1)).ok_or("a column has no type")?.clone();
            let is_int96 = leaves.iter().any(|leaf| schema.column(*leaf).physical_type() == Physical::INT96);
            Ok(Column { field, leaves: leaves.to_vec(), is_int96, levels: OnceCell::new() })
        };
        let have_one_root = |a: &usize, b: &usize| schema.get_column_root_idx(*a) == schema.get_column_root_idx(*b);
        let columns: Vec<_> = leaves.chunk_by(have_one_root).map(column).collect::<Result<_>>()?;
        let added = AddedColumns::new(columns.len(), Vec::new())?;
        Ok(Self { added, columns, calendar: Calendar::of(metadata), hint })
    }

    /// What the library needs to decode one column by itself.
    pub(super) fn levels(&self, place: usize, schema: &SchemaDescriptor) -> Result<&FieldLevels> {
        let column = &self.columns[place];
        if let Some(levels) = column.levels.get() {
            return Ok(levels);
        }
        let mask = ProjectionMask::leaves(schema, column.leaves.clone());
        let levels = parquet_to_arrow_field_levels(schema, mask, Some(&self.hint)).map_err(unreadable)?;
        Ok(column.levels.get_or_init(|| levels))
    }
}

impl Wanted {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let text = settings.get(&INPUT_COLUMNS);
        let named = match serde_json::from_str::<Vec<String>>(text) {
            Ok(names) => Some(names.into_iter().map(|name| (name, false)).collect()),
            Err(_) => {
                let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
                let names = names.map(|name| (name.trim_end_matches('?').to_owned(), name.ends_with('?')));
                Some(Vec::from_iter(names)).filter(|names| !names.is_empty())
            }
        };
        Ok(Self { named, filter: Filter::parse(settings.get(&INPUT_FILTERS))? })
    }

    fn has(&self, column: &str) -> bool {
        self.named.as_ref().is_none_or(|named| named.iter().any(|(name, _)| name == column))
            || self.filter.conditions().any(|condition| condition.column == column)
    }

    /// Those of a table's `columns` that are asked for or filtered by.
    pub(super) fn among(&self, columns: &Fields) -> Result<Fields, Error> {
        self.check(&Vec::from_iter(columns.iter().map(|column| column.name().as_str())))?;
        Ok(columns.iter().filter(|column| self.has(column.name())).cloned().collect())
    }

    /// Those that are asked for, in that order.
    pub(super) fn given(&self, columns: &Fields) -> Fields {
        let Some(named) = &self.named else { return columns.clone() };
        named.iter().filter_map(|(name, _)| columns.find(name)).map(|(_, column)| column.clone()).collect()
    }

    /// For a file that is read by itself, and so must have what is asked for.
    pub(super) fn project(&self, metadata: &FileMetaData, file: &FileRange) -> Result<Projection> {
        let own: Vec<_> = metadata.schema().get_fields().iter().map(|field| field.name()).collect();
        let mut added = AddedColumns::candidates(file, &own);
        self.check(&Vec::from_iter(own.iter().copied().chain(added.iter().map(|(name, _)| name.as_str()))))?;
        added.retain(|(name, _)| self.has(name));
        let projection = self.project_own(metadata, false)?;
        Ok(Projection { added: AddedColumns::new(projection.columns.len(), added)?, ..projection })
    }

    pub(super) fn project_own(&self, metadata: &FileMetaData, has_arrow_types: bool) -> Result<Projection> {
        Projection::of(metadata, arrow_columns(metadata, has_arrow_types)?, |name| self.has(name))
    }

    fn check(&self, known: &[&str]) -> Result<(), Error> {
        let named = self.named.iter().flatten();
        let has_none = !known.iter().any(|column| self.has(column));
        let needed = named.filter(|(_, is_optional)| has_none || !is_optional).map(|(name, _)| name);
        let no_column =
            |name| Error::invalid(format!("it has no column {name:?}, only {}", abridge(&format!("{known:?}"), 1000)));
        if let Some(name) = needed.into_iter().find(|name| !known.contains(&name.as_str())) {
            return Err(no_column(name).with_remedy(Remedy::CheckInputColumns));
        }
        match self.filter.conditions().find(|condition| !known.contains(&condition.column.as_str())) {
            Some(condition) => Err(Error::invalid(format!("{}. Check the filters", no_column(&condition.column)))),
            None => Ok(()),
        }
    }
}

pub(super) fn unreadable(what: impl Display) -> Error {
    Error::invalid(format!(
        "it has what Mayflow cannot read ({what}). Rewrite it, or choose other columns with {}",
        INPUT_COLUMNS.name
    ))
}

/// The types to read a file as. One that was written from Arrow says which it had, such as a duration and its unit.
pub(super) fn arrow_columns(metadata: &FileMetaData, has_arrow_types: bool) -> Result<Fields> {
    let schema = metadata.schema_descr();
    let notes = metadata.key_value_metadata().filter(|_| has_arrow_types);
    // A tool that rewrites a file may leave a note that no longer fits it.
    let usual = parquet_to_arrow_schema(schema, notes).or_else(|_| parquet_to_arrow_schema(schema, None));
    let mut leaves = schema.columns().iter();
    Ok(usual.map_err(unreadable)?.fields().iter().map(|field| retype(field, &mut leaves)).collect())
}

fn better_type(leaf: &ColumnDescPtr, usual: &DataType) -> Option<DataType> {
    match (leaf.physical_type(), leaf.converted_type(), usual) {
        // Nanoseconds reach only from 1677 to 2262, and Spark writes dates beyond those.
        (Physical::INT96, _, DataType::Timestamp(_, zone)) => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        (_, ConvertedType::ENUM, _) => Some(DataType::Utf8),
        // The library cannot always read into narrow keys.
        (_, _, DataType::Dictionary(_, values)) => Some(DataType::Dictionary(DataType::Int32.into(), values.clone())),
        _ => None,
    }
}

/// Both schemas have their leaves in the same order.
fn retype<'a>(field: &FieldRef, leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>) -> FieldRef {
    let kind = match field.data_type() {
        DataType::List(item) | DataType::ListView(item) => DataType::List(retype(item, leaves)),
        DataType::LargeList(item) | DataType::LargeListView(item) => DataType::LargeList(retype(item, leaves)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(retype(item, leaves), *length),
        DataType::Map(entries, is_sorted) => DataType::Map(retype(entries, leaves), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| retype(field, leaves)).collect()),
        usual => leaves.next().and_then(|leaf| better_type(leaf, usual)).unwrap_or_else(|| usual.clone()),
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}
