//! The one type that holds the values of two, and so one schema for many batches or files.

use std::sync::Arc;

use arrow_schema::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, FieldRef, Fields, Metadata, TimeUnit,
};
use foldhash::HashMap;
use mayflow_protocol::{Error, Result};

use super::{
    fit::is_binary,
    grammar::{decimal_shape, decoded, entry_types, field, item_type, list_of, map_of, type_name},
};

/// More are a sign that a struct is a map, whose keys are data.
pub(super) const MAX_FIELDS: usize = 5000;
/// In a column's metadata: why it has no one type.
const CONFLICT: &str = "mayflow.conflict";
const EXTENSION: &str = "ARROW:extension:";

/// The columns of everything that has been added, in the order in which they first came.
#[derive(Clone, Default)]
pub struct Union {
    columns: Vec<Field>,
    places: HashMap<String, usize>,
}

impl Union {
    /// Fails if a column would need two types.
    pub fn add(&mut self, columns: &Fields) -> Result<()> {
        self.add_inside(columns, "")
    }

    /// Notes such a column, for [`check_conflicts`] to refuse. `origin` has `columns`.
    pub fn add_from(&mut self, columns: &Fields, origin: &str) -> Result<()> {
        for column in columns {
            if let Err(error) = self.add_column(column, "") {
                let place = *self.places.get(column.name()).ok_or_else(|| error.clone())?;
                let note = error.context(format_args!("{origin} does not fit the files before it")).to_string();
                self.columns[place].set_metadata(Metadata::from([(CONFLICT, note)]));
            }
        }
        Ok(())
    }

    /// Takes the types of `columns` only for those that have been null throughout.
    ///
    /// It is for a batch with no rows, whose types are often a library's defaults.
    pub fn fill_from(&mut self, columns: &Fields) {
        for column in columns {
            let own = self.places.get(column.name()).map(|place| &mut self.columns[*place]);
            own.filter(|own| own.data_type().is_null()).into_iter().for_each(|own| *own = portable(column));
        }
    }

    /// Whether no column has been added.
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Each may be null.
    pub fn columns(&self) -> Fields {
        self.columns.clone().into()
    }

    fn add_inside(&mut self, columns: &Fields, outer: &str) -> Result<()> {
        columns.iter().try_for_each(|column| self.add_column(column, outer))
    }

    fn add_column(&mut self, column: &Field, outer: &str) -> Result<()> {
        let Some(&place) = self.places.get(column.name()) else {
            if self.columns.len() == MAX_FIELDS {
                return Err(too_many_fields());
            }
            self.places.insert(column.name().clone(), self.columns.len());
            self.columns.push(portable(column));
            return Ok(());
        };
        let own = &mut self.columns[place];
        if own.data_type().is_null() {
            *own = portable(column);
        } else if own.data_type() != column.data_type() && !has_conflict(own) {
            let name = [outer, if outer.is_empty() { "" } else { "." }, column.name()].concat();
            let kind = unify(own.data_type(), column.data_type(), &name)?;
            if kind != *own.data_type() {
                *own = field(column.name(), kind);
            }
        }
        Ok(())
    }
}

pub(super) fn too_many_fields() -> Error {
    Error::invalid(format!("the rows have more than {MAX_FIELDS} different fields. Give a `schema`"))
}

pub(super) fn has_conflict(column: &Field) -> bool {
    column.metadata().contains_key(CONFLICT)
}

/// Fails if some files have a column with a type that does not fit the others'.
pub fn check_conflicts(columns: &Fields) -> Result<()> {
    columns.iter().find_map(|column| column.metadata().get(CONFLICT)).map_or(Ok(()), |note| Err(Error::invalid(note)))
}

/// It may be null, and has only that metadata which is part of its type.
pub(crate) fn portable(column: &Field) -> Field {
    let metadata = column.metadata().iter().filter(|(key, _)| key.starts_with(EXTENSION) || *key == CONFLICT);
    let metadata: Metadata = metadata.map(|(key, value)| (key.clone(), value.clone())).collect();
    field(column.name(), retyped(column.data_type(), &|_| None)).with_metadata(metadata)
}

/// `kind`, with what `replace` gives for it or for any type inside it. All its parts get the usual names, and may be null.
pub fn retyped(kind: &DataType, replace: &dyn Fn(&DataType) -> Option<DataType>) -> DataType {
    let replaced = replace(kind);
    let kind = replaced.as_ref().unwrap_or(kind);
    let inner = |name: &str, inner: &FieldRef| {
        let metadata = inner.metadata().iter().filter(|(key, _)| key.starts_with(EXTENSION));
        let metadata: Metadata = metadata.map(|(key, value)| (key.clone(), value.clone())).collect();
        Arc::new(field(name, retyped(inner.data_type(), replace)).with_metadata(metadata))
    };
    match kind {
        DataType::List(item) | DataType::ListView(item) => DataType::List(inner("element", item)),
        DataType::LargeList(item) | DataType::LargeListView(item) => DataType::LargeList(inner("element", item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(inner("element", item), *length),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|it| inner(it.name(), it)).collect()),
        DataType::RunEndEncoded(_, values) => retyped(values.data_type(), replace),
        // Those of another batch may need more room.
        DataType::Dictionary(keys, values) if keys.primitive_width() < Some(4) => {
            DataType::Dictionary(DataType::Int32.into(), values.clone())
        }
        _ if let Some((key, value)) = entry_types(kind) => map_of(retyped(key, replace), retyped(value, replace)),
        _ => kind.clone(),
    }
}

/// The same values, stored so that some rows can be sent without the others: with no dictionary, and no views.
pub fn plain(kind: &DataType) -> DataType {
    retyped(kind, &|kind| match decoded(kind) {
        DataType::Utf8View => Some(DataType::Utf8),
        DataType::BinaryView => Some(DataType::Binary),
        values => Some(values.clone()),
    })
}

/// The usual types in place of those that Polars and pandas use for all text, bytes and lists.
pub fn without_views(kind: &DataType) -> DataType {
    retyped(kind, &|kind| match kind {
        DataType::Utf8View | DataType::LargeUtf8 => Some(DataType::Utf8),
        DataType::BinaryView | DataType::LargeBinary => Some(DataType::Binary),
        DataType::LargeList(item) => Some(DataType::List(item.clone())),
        DataType::Dictionary(_, values) => {
            Some(DataType::Dictionary(DataType::Int32.into(), without_views(values).into()))
        }
        _ => None,
    })
}

/// The type that holds the values of both. An integer that a float would round is refused only when it is converted.
pub fn unify(first: &DataType, second: &DataType, column: &str) -> Result<DataType> {
    let usual = |kind| retyped(kind, &|_| None);
    if first.is_null() || second.is_null() {
        return Ok(usual(if first.is_null() { second } else { first }));
    }
    if first == second || usual(first) == usual(second) {
        return Ok(usual(first));
    }
    let (one, other) = (decoded(first), decoded(second));
    if let Some((one_item, other_item)) = item_type(one).zip(item_type(other)) {
        let item = unify(one_item, other_item, column)?;
        return Ok(match (one, other) {
            (DataType::FixedSizeList(_, length), DataType::FixedSizeList(_, same)) if length == same => {
                DataType::FixedSizeList(field("element", item).into(), *length)
            }
            _ => list_of(item),
        });
    }
    match (one, other) {
        (DataType::Struct(own), DataType::Struct(others)) => {
            let mut union = Union::default();
            union.add_inside(own, column)?;
            union.add_inside(others, column)?;
            Ok(DataType::Struct(union.columns()))
        }
        // A dict whose keys are text is taken for a struct, until it meets a map.
        (DataType::Struct(fields), map @ DataType::Map(..)) | (map @ DataType::Map(..), DataType::Struct(fields)) => {
            let mut entries = fields.iter().map(|it| map_of(DataType::Utf8, it.data_type().clone()));
            entries.try_fold(usual(map), |map, entry| unify(&map, &entry, column))
        }
        _ if let Some((own, others)) = entry_types(one).zip(entry_types(other)) => {
            Ok(map_of(unify(own.0, others.0, column)?, unify(own.1, others.1, column)?))
        }
        _ => unify_scalars(one, other).ok_or_else(|| {
            let (one, other) = (type_name(first), type_name(second));
            Error::invalid(format!("the column {column:?} holds both {one} and {other}. Convert one of them"))
        }),
    }
}

fn unify_scalars(one: &DataType, other: &DataType) -> Option<DataType> {
    use DataType::{Date32, Date64, Duration, Time32, Time64, Timestamp};
    Some(match (one, other) {
        _ if one == other => one.clone(),
        _ if one.is_string() && other.is_string() => DataType::Utf8,
        _ if is_binary(one) && is_binary(other) => DataType::Binary,
        _ if one.is_numeric() && other.is_numeric() => unify_numbers(one, other)?,
        (Date32 | Date64, Date32 | Date64) => Date32,
        (Duration(unit), Duration(others)) => Duration(*unit.max(others)),
        (Time32(unit) | Time64(unit), Time32(others) | Time64(others)) => match *unit.max(others) {
            unit @ (TimeUnit::Second | TimeUnit::Millisecond) => Time32(unit),
            unit => Time64(unit),
        },
        (Timestamp(unit, zone), Timestamp(others, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Timestamp(*unit.max(others), if zone == other_zone { zone.clone() } else { Some("UTC".into()) })
        }
        _ => return None,
    })
}

fn unify_numbers(one: &DataType, other: &DataType) -> Option<DataType> {
    let wider = if one.primitive_width() >= other.primitive_width() { one } else { other };
    let is_either = |is_it: fn(&DataType) -> bool| is_it(one) || is_it(other);
    if is_either(DataType::is_floating) {
        let kind = if is_either(DataType::is_integer) { DataType::Float64 } else { wider.clone() };
        return (!is_either(DataType::is_decimal)).then_some(kind);
    }
    if !is_either(DataType::is_decimal) {
        if one.is_signed_integer() == other.is_signed_integer() {
            return Some(wider.clone());
        }
        if !is_either(|kind| *kind == DataType::UInt64) {
            return Some(DataType::Int64);
        }
    }
    let shape = |kind| decimal_shape(kind).map_or((20, 0), |(digits, scale)| (i16::from(digits), i16::from(scale)));
    let ((digits, scale), (other_digits, other_scale)) = (shape(one), shape(other));
    let whole = (digits - scale).max(other_digits - other_scale);
    let scale = scale.max(other_scale);
    // Few readers have more than 38 digits. A value that needs more is refused when it is converted.
    let is_wide = is_either(|kind| matches!(kind, DataType::Decimal256(..)));
    let most = if is_wide { DECIMAL256_MAX_PRECISION } else { DECIMAL128_MAX_PRECISION };
    let digits = (whole + scale).min(most.into()) as u8;
    Some(if is_wide { DataType::Decimal256(digits, scale as i8) } else { DataType::Decimal128(digits, scale as i8) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::columns::{parse_columns, write_columns};

    fn union(texts: &[&str]) -> Result<String> {
        let mut union = Union::default();
        texts.iter().try_for_each(|text| union.add(&parse_columns(text)?))?;
        Ok(write_columns(&union.columns()))
    }

    #[test]
    fn a_union_has_every_column_with_room_for_every_value() {
        let texts = ["a:int32,s:struct<x:float>,d:decimal(5,2)", "b,a:int,s:struct<y,x:double>,d:decimal(9,1)"];
        assert_eq!(union(&texts).unwrap(), "a:int,s:struct<x:double,y:string>,d:decimal(10,2),b:string");
        let error = union(&["s:struct<x:int>", "s:struct<x>"]).unwrap_err().to_string();
        assert!(error.contains(r#"the column "s.x" holds both int and string"#), "{error}");
    }
}
