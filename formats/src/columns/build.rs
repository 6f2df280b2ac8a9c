//! From rows to a batch.

use std::{borrow::Cow, sync::Arc};

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Decimal256Array, Float64Array, Int64Array, ListArray,
    MapArray, NullArray, RecordBatch, RecordBatchOptions, StructArray, UInt64Array, builder::StringBuilder,
};
use arrow_buffer::{NullBuffer, OffsetBuffer, i256};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, Fields, Schema, TimeUnit};
use foldhash::HashMap;
use mayflow_protocol::{Error, Remedy, Result, quote};

use super::{
    datum::Datum,
    fit::{Fit, digits_of, fit, fits_as_it_is, in_column, is_binary, misfit, no_column},
    grammar::{MAX_DEPTH, decimal_shape, decoded, field, item_type, list_of, map_of, write_columns},
    ipc::refused,
    text::{Style, Written},
    unify::{MAX_FIELDS, too_many_fields, unify},
    view::has_no_rows,
};
use crate::types::logical;

/// Where a batch's types come from.
#[derive(Clone, Debug)]
pub enum Typing {
    /// From its values. A column that is among these keeps that type, if its values still fit.
    Inferred(Fields),
    /// From the user. A field that has no column is an error, unless it is `loose`.
    Given {
        /// With their types.
        columns: Fields,
        /// The names of those that may be inferred.
        loose: Vec<String>,
    },
    /// From the user, who wants no other field.
    Chosen(Fields),
    /// Each value becomes its text, as for CSV, unless its column is among these.
    Text(Vec<String>),
}

/// The values of some rows, column by column.
#[derive(Default)]
pub struct Cells<'a> {
    columns: Vec<(Cow<'a, str>, Vec<Datum<'a>>)>,
    places: HashMap<Cow<'a, str>, usize>,
    /// Where the next value probably goes.
    next: usize,
    rows: usize,
}

impl<'a> Cells<'a> {
    /// Adds a value to the row at hand. Of two with one name, the last wins.
    #[inline]
    pub fn push(&mut self, name: Cow<'a, str>, value: Datum<'a>) -> Result<()> {
        let place = match self.columns.get(self.next) {
            Some((known, _)) if *known == name => self.next,
            _ => self.place_of(name)?,
        };
        let values = &mut self.columns[place].1;
        if values.len() != self.rows {
            values.resize(self.rows, Datum::Null);
        }
        values.push(value);
        self.next = place + 1;
        Ok(())
    }

    /// Gives a column its place, even if no row has it.
    pub fn declare(&mut self, name: Cow<'a, str>) -> Result<()> {
        self.place_of(name).map(drop)
    }

    fn place_of(&mut self, name: Cow<'a, str>) -> Result<usize> {
        if let Some(place) = self.places.get(&name) {
            return Ok(*place);
        }
        if self.columns.len() == MAX_FIELDS {
            return Err(too_many_fields());
        }
        self.places.insert(name.clone(), self.columns.len());
        self.columns.push((name, Vec::new()));
        Ok(self.columns.len() - 1)
    }

    /// Adds a whole row: an object or, if `typing` gives the columns, a list of their values.
    pub fn push_row(&mut self, row: Datum<'a>, typing: &Typing) -> Result<()> {
        let shown = |row: &Datum<'_>| Ok::<_, Error>(quote(Written(row, Style::Python).text()?.as_bytes()));
        match (row, typing) {
            (Datum::Struct(fields), _) => fields.into_iter().try_for_each(|(name, value)| self.push(name, value))?,
            (Datum::List(values), Typing::Given { columns, .. } | Typing::Chosen(columns)) => {
                if values.len() != columns.len() {
                    let (row, names) = (shown(&Datum::List(values))?, write_columns(columns));
                    return Err(Error::invalid(format!("the row {row} does not fit the schema, which is {names}")));
                }
                columns.iter().zip(values).try_for_each(|(column, it)| self.push(column.name().clone().into(), it))?;
            }
            (row @ Datum::Map(_), _) => {
                return Err(Error::invalid(format!("the keys of {} cannot name columns. Make them str", shown(&row)?)));
            }
            (row, _) => {
                let advice = "Make it a dict, or name the fields of a tuple with `schema`";
                return Err(Error::invalid(format!("{} is not a row. {advice}", shown(&row)?)));
            }
        }
        self.end_row();
        Ok(())
    }

    /// A column that the row lacks is null.
    #[inline]
    pub fn end_row(&mut self) {
        self.rows += 1;
        self.next = 0;
    }

    /// Puts these columns after the others. No more values may be added.
    pub fn move_to_end<'n>(&mut self, names: impl Iterator<Item = &'n str>) {
        for name in names {
            let place = self.columns.iter().position(|(own, _)| own == name);
            place.into_iter().for_each(|place| self.columns[place..].rotate_left(1));
        }
        self.places = self.columns.iter().enumerate().map(|(place, (name, _))| (name.clone(), place)).collect();
    }

    /// One column, whose type is inferred, as by [`Typing::Inferred`].
    pub fn column(name: &str, values: Vec<Datum<'_>>, like: &Fields) -> Result<ArrayRef> {
        inferred(name, values, like).map(|(_, array)| array)
    }

    /// Types the columns.
    pub fn finish(mut self, typing: &Typing) -> Result<RecordBatch> {
        let none = Fields::empty();
        let (declared, how) = match typing {
            Typing::Inferred(like) if self.rows == 0 => (like, Fit::Exactly),
            Typing::Given { columns, .. } => (columns, Fit::AsAsked),
            Typing::Chosen(columns) => (columns, Fit::AsChosen),
            _ => (&none, Fit::Exactly),
        };
        let mut columns = Vec::new();
        for column in declared {
            let place = self.places.remove(column.name().as_str());
            let mut values = place.map(|place| std::mem::take(&mut self.columns[place].1)).unwrap_or_default();
            values.resize(self.rows, Datum::Null);
            let array = array_of(values, column.data_type(), how);
            columns.push((Field::clone(column), array.map_err(|error| advise(in_column(error, column.name())))?));
        }
        for (name, mut values) in self.columns.into_iter().filter(|(name, _)| self.places.contains_key(name)) {
            values.resize(self.rows, Datum::Null);
            columns.push(match typing {
                Typing::Inferred(like) => inferred(&name, values, like)?,
                Typing::Given { loose, .. } | Typing::Text(loose) if loose.iter().any(|it| *it == name) => {
                    inferred(&name, values, &none)?
                }
                Typing::Given { .. } => return Err(advise(no_column(&name, declared))),
                Typing::Chosen(_) => continue,
                Typing::Text(_) => (field(&name, DataType::Utf8), texts(&values)?),
            });
        }
        batch_of(columns, self.rows)
    }
}

pub(super) fn advise(misfit: Error) -> Error {
    Error::invalid(misfit.to_string()).with_remedy(Remedy::FitOutputColumns)
}

/// A batch that may have no columns.
pub fn batch_of(columns: Vec<(Field, ArrayRef)>, rows: usize) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options).map_err(refused)
}

pub(super) fn texts(values: &[Datum<'_>]) -> Result<ArrayRef> {
    let mut texts = StringBuilder::new();
    for value in values {
        match *value {
            _ if value.is_null() => texts.append_null(),
            Datum::Json(json) if !json.starts_with('"') => texts.append_value(json),
            Datum::Json(json) => texts.append_value(Written(&Datum::of_json(json)?, Style::Python).text()?),
            _ => texts.append_value(Written(value, Style::Python).text()?),
        }
    }
    Ok(Arc::new(texts.finish()))
}

fn inferred(name: &str, mut values: Vec<Datum<'_>>, like: &Fields) -> Result<(Field, ArrayRef)> {
    let mut unread = values.iter_mut().filter(|value| !matches!(value, Datum::Text(_)));
    unread.try_for_each(Datum::read_json).map_err(|error| in_column(error, name))?;
    if let Some((_, earlier)) = like.find(name)
        && let Ok(array) = array_of(values.clone(), earlier.data_type(), Fit::Exactly)
    {
        return Ok((Field::clone(earlier).with_nullable(true), array));
    }
    let kind = infer(&mut values.iter(), name, 0)?;
    let array = array_of(values, &kind, Fit::Exactly).map_err(|error| in_column(error, name))?;
    Ok((field(name, kind), array))
}

/// The type that holds all of `values`.
fn infer(values: &mut dyn Iterator<Item = &Datum<'_>>, column: &str, depth: usize) -> Result<DataType> {
    if depth == MAX_DEPTH {
        return Err(Error::invalid(format!("the column {column:?} nests more than {MAX_DEPTH} deep. Make it text")));
    }
    let mut kind = DataType::Null;
    let (mut lists, mut structs, mut maps) = (Vec::new(), Vec::new(), Vec::new());
    for value in values {
        match (value, &kind) {
            (Datum::Null, _) | (Datum::Text(_), DataType::Utf8) | (Datum::Int(_), DataType::Int64) => {}
            (Datum::List(items), _) => lists.push(items),
            (Datum::Struct(fields), _) => structs.push(fields),
            (Datum::Map(entries), _) => maps.push(entries),
            _ => match type_of(value).map_err(|error| in_column(error, column))? {
                own if own == kind => {}
                own => kind = unify(&kind, &own, column)?,
            },
        }
    }
    if !lists.is_empty() {
        kind = unify(&kind, &list_of(infer(&mut lists.into_iter().flatten(), column, depth + 1)?), column)?;
    }
    if !structs.is_empty() {
        kind = unify(&kind, &infer_struct(structs.into_iter().flatten(), column, depth)?, column)?;
    }
    if !maps.is_empty() {
        let entries = || maps.iter().copied().flatten();
        let keys = infer(&mut entries().map(|(key, _)| key), column, depth + 1)?;
        kind = unify(&kind, &map_of(keys, infer(&mut entries().map(|(_, it)| it), column, depth + 1)?), column)?;
    }
    Ok(kind)
}

fn infer_struct<'a, 'b: 'a>(
    fields: impl Iterator<Item = &'a (Cow<'b, str>, Datum<'b>)>,
    column: &str,
    depth: usize,
) -> Result<DataType> {
    let mut places = HashMap::<&str, usize>::default();
    let mut columns = Vec::new();
    for (name, value) in fields {
        let place = *places.entry(name).or_insert(columns.len());
        if place == MAX_FIELDS {
            return Err(too_many_fields());
        }
        columns.extend((place == columns.len()).then(|| (name, Vec::new())));
        columns[place].1.push(value);
    }
    let typed = |(name, values): (&Cow<'_, str>, Vec<_>)| {
        Ok(field(name, infer(&mut values.into_iter(), &format!("{column}.{name}"), depth + 1)?))
    };
    columns.into_iter().map(typed).collect::<Result<Vec<_>>>().map(|fields| DataType::Struct(fields.into()))
}

fn type_of(value: &Datum<'_>) -> Result<DataType> {
    let finest = |unit: TimeUnit| unit.max(TimeUnit::Microsecond);
    Ok(match *value {
        Datum::Bool(_) => DataType::Boolean,
        Datum::Int(_) => DataType::Int64,
        Datum::Unsigned(_) => DataType::UInt64,
        Datum::Float(_) => DataType::Float32,
        Datum::Double(_) => DataType::Float64,
        Datum::Text(_) | Datum::Uuid(_) => DataType::Utf8,
        Datum::Bytes(_) => DataType::Binary,
        Datum::Date(_) => DataType::Date32,
        Datum::Time(_, unit) => DataType::Time64(finest(unit)),
        Datum::Duration(_, unit) => DataType::Duration(finest(unit)),
        Datum::Timestamp { unit, offset, .. } => DataType::Timestamp(finest(unit), offset.map(|_| "UTC".into())),
        Datum::Decimal(ref text) => {
            let widest = || misfit(value, &DataType::Decimal256(DECIMAL256_MAX_PRECISION, 0));
            let (_, digits, scale) = digits_of(text).ok_or_else(widest)?;
            match (digits.len() as i64 - scale.min(0)).max(scale) {
                ..=38 => DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale.max(0) as i8),
                39..=76 => DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale.max(0) as i8),
                _ => return Err(widest()),
            }
        }
        Datum::Null | Datum::List(_) | Datum::Struct(_) | Datum::Map(_) | Datum::Json(_) => DataType::Null,
    })
}

/// An array of `values`, each of which is fitted to `kind`.
pub fn array_of(mut values: Vec<Datum<'_>>, kind: &DataType, how: Fit) -> Result<ArrayRef> {
    for value in values.iter_mut().filter(|value| !fits_as_it_is(value, kind)) {
        *value = fit(std::mem::take(value), kind, how)?;
    }
    assemble(values, kind)
}

pub(crate) fn cast(array: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, kind, &CastOptions { safe: false, ..CastOptions::default() }).map_err(refused)
}

/// `values` have been fitted. They make an array of the plainest type of their kind, and the library casts that.
fn assemble(values: Vec<Datum<'_>>, kind: &DataType) -> Result<ArrayRef> {
    macro_rules! array {
        ($array:ty, $($pattern:pat => $value:expr),+) => {
            <$array>::from_iter(values.iter().map(|value| match value { $($pattern => $value,)+ _ => None }))
        };
    }
    let plain = decoded(kind);
    let array: ArrayRef = match plain {
        DataType::Null => Arc::new(NullArray::new(values.len())),
        DataType::Boolean => Arc::new(array!(BooleanArray, Datum::Bool(flag) => Some(*flag))),
        DataType::UInt64 => {
            Arc::new(array!(UInt64Array, Datum::Int(it) => Some(*it as u64), Datum::Unsigned(it) => Some(*it)))
        }
        _ if plain.is_integer() => Arc::new(array!(Int64Array, Datum::Int(number) => Some(*number))),
        _ if plain.is_floating() => Arc::new(array!(Float64Array, Datum::Double(number) => Some(*number))),
        _ if plain.is_string() => strings(&values),
        _ if is_binary(plain) => Arc::new(array!(BinaryArray, Datum::Bytes(bytes) => Some(bytes))),
        DataType::Decimal256(..) => {
            let unscaled = array!(Decimal256Array, Datum::Decimal(it) => i256::from_string(&it.replace('.', "")));
            Arc::new(unscaled.with_data_type(plain.clone()))
        }
        _ if let Some((digits, scale)) = decimal_shape(plain) => {
            let unscaled = array!(Decimal128Array, Datum::Decimal(text) => text.replace('.', "").parse().ok());
            Arc::new(unscaled.with_data_type(DataType::Decimal128(digits, scale)))
        }
        DataType::Interval(_) => return Err(has_no_rows(plain)),
        _ if plain.is_temporal() => {
            let per_day = if *plain == DataType::Date64 { logical::DAY_SECONDS * 1000 } else { 1 };
            let units: ArrayRef = Arc::new(array!(Int64Array,
                Datum::Date(days) => Some(days * per_day),
                Datum::Time(units, _) | Datum::Duration(units, _) | Datum::Timestamp { units, .. } => Some(*units)
            ));
            let units = if plain.primitive_width() == Some(4) { cast(&units, &DataType::Int32)? } else { units };
            cast(&units, plain)?
        }
        _ => assemble_nested(values, plain)?,
    };
    if array.data_type() == kind { Ok(array) } else { cast(&array, kind) }
}

fn strings(values: &[Datum<'_>]) -> ArrayRef {
    let texts = values.iter().map(|value| if let Datum::Text(text) = value { Some(text) } else { None });
    let mut strings = StringBuilder::with_capacity(values.len(), texts.clone().flatten().map(|it| it.len()).sum());
    strings.extend(texts);
    Arc::new(strings.finish())
}

fn assemble_nested(values: Vec<Datum<'_>>, kind: &DataType) -> Result<ArrayRef> {
    let nulls = Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
    let offsets = OffsetBuffer::from_lengths(values.iter().map(|value| match (value, kind) {
        (Datum::List(items), _) => items.len(),
        (Datum::Map(entries), _) => entries.len(),
        _ => 0,
    }));
    let rows = values.len();
    Ok(match kind {
        DataType::Struct(fields) => {
            let mut columns: Vec<_> = fields.iter().map(|_| vec![Datum::Null; rows]).collect();
            for (row, value) in values.into_iter().enumerate() {
                let Datum::Struct(cells) = value else { continue };
                columns.iter_mut().zip(cells).for_each(|(column, (_, cell))| column[row] = cell);
            }
            let arrays = columns.into_iter().zip(fields).map(|(column, field)| assemble(column, field.data_type()));
            let arrays = arrays.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), arrays, nulls, rows).map_err(refused)?)
        }
        DataType::Map(entry, is_sorted) if let DataType::Struct(pair) = entry.data_type() => {
            let entries = values.into_iter().flat_map(|it| if let Datum::Map(entries) = it { entries } else { vec![] });
            let (keys, values) = entries.unzip();
            let arrays = vec![assemble(keys, pair[0].data_type())?, assemble(values, pair[1].data_type())?];
            let entries = StructArray::try_new(pair.clone(), arrays, None).map_err(refused)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted).map_err(refused)?)
        }
        _ => {
            let item = item_type(kind).ok_or_else(|| has_no_rows(kind))?;
            let items = values.into_iter().flat_map(|it| if let Datum::List(items) = it { items } else { vec![] });
            let items = assemble(items.collect(), item)?;
            let element = field("element", item.clone()).into();
            Arc::new(ListArray::try_new(element, offsets, items, nulls).map_err(refused)?)
        }
    })
}
