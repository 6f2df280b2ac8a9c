//! A row of CSV, and how its columns are matched to the fields of a serde type.

use std::{
    cell::{Cell, OnceCell},
    collections::{HashMap, HashSet},
};

use arrow_schema::{DataType, Fields};
use csv::{ByteRecord, DeserializeErrorKind};
use mayflow_protocol::{
    BoxError, Error, Remedy, abridge,
    settings::{CSV_HEADER, CSV_SEPARATOR, CSV_SKIP_LINES},
    table::Partition,
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IntoDeserializer, Visitor},
};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use super::fields::CsvFields;
use crate::{
    Result,
    columns::field,
    input::struct_plan::{Columns, Plans, Shape, shape_of},
    types::json::{
        scan::GaveUp,
        shortcut::{Names, Object, StructOf},
    },
};

const NOT_UTF8: &str = "it is not UTF-8";

/// A list that only grows, so that a parsed row may borrow from it.
#[derive(Debug)]
struct Memo<T>(OnceCell<Box<(Shape, T, Memo<T>)>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(OnceCell::new())
    }
}

impl<T> Memo<T> {
    #[inline]
    fn get_or_make(&self, shape: Shape, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let mut memo = self;
        while let Some((known, value, rest)) = memo.0.get().map(|entry| &**entry) {
            if matches!((known, shape), (Shape::Struct(a), Shape::Struct(b)) if std::ptr::eq(*a, b)) || *known == shape
            {
                return Ok(value);
            }
            memo = rest;
        }
        let value = make()?;
        Ok(&memo.0.get_or_init(|| Box::new((shape, value, Self::default()))).1)
    }
}

/// The row of CSV at hand.
#[derive(Debug, Default)]
pub struct Row {
    pub(super) fields: CsvFields,
    pub(super) header: Option<Header>,
    pub(super) has_stray_quote: bool,
    /// For the library: its fields, and then the values of the partition columns that one type takes.
    records: Memo<ByteRecord>,
}

#[derive(Debug)]
pub(super) struct Header {
    /// In snake case, without the unnamed columns that spreadsheets leave at the end.
    names: Vec<String>,
    /// The columns that the file's folders add.
    partition: Partition,
    spellings: Memo<Spelling>,
}

/// A header as one type takes it.
#[derive(Debug)]
struct Spelling {
    /// Those of the file's own columns, and then of the added ones.
    names: Vec<String>,
    /// The same, for the library.
    record: ByteRecord,
    added_values: Vec<String>,
    plans: Plans,
}

/// A row as one struct takes it.
#[derive(Clone, Copy)]
struct Spelled<'a> {
    spelling: &'a Spelling,
    fields: &'a CsvFields,
    text: &'a str,
}

impl<'a> Object<'a> for &'a Row {
    #[inline]
    fn visit<V: Visitor<'a>>(self, wanted: Names, visitor: V) -> Result<V::Value, GaveUp> {
        let spelling = self.header.as_ref().ok_or(GaveUp)?.spelling(Shape::Struct(wanted)).map_err(|_| GaveUp)?;
        let text = self.check().map_err(|_| GaveUp)?;
        spelling.plans.visit(Spelled { spelling, fields: &self.fields, text }, wanted, visitor)
    }
}

impl<'a> Columns<'a> for Spelled<'a> {
    fn shown(self, _: Names) -> Result<Vec<usize>, GaveUp> {
        Ok((0..self.spelling.names.len()).collect())
    }

    #[inline(always)]
    fn name(self, place: usize) -> &'a str {
        &self.spelling.names[place]
    }

    #[inline(always)]
    fn value<S: DeserializeSeed<'a>>(self, place: usize, seed: S) -> Result<S::Value, GaveUp> {
        let Spelling { names, added_values, .. } = self.spelling;
        let text = match (place + added_values.len()).checked_sub(names.len()) {
            None => self.text.get(self.fields.span(place)).ok_or(GaveUp)?,
            Some(added) => &added_values[added],
        };
        let has_given_up = Cell::new(false);
        let value = seed.deserialize(CsvValue { text, has_given_up: &has_given_up });
        if has_given_up.get() { Err(GaveUp) } else { value }
    }
}

impl Header {
    pub(super) fn new<'a>(row: impl Iterator<Item = &'a [u8]>, partition: &Partition) -> Result<Self> {
        let given = row
            .map(str::from_utf8)
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| Error::invalid(NOT_UTF8).with_remedy(Remedy::NameEncoding))?;
        let names = names_as_read(&given)?;
        let seen: HashSet<_> = names.iter().map(|name| name.replace('_', "")).collect();
        let partition = partition.iter().filter(|(key, _)| !seen.contains(&letters_of(key))).cloned().collect();
        Ok(Self { names, partition, spellings: Memo::default() })
    }

    /// All are text.
    pub(super) fn columns(&self) -> Fields {
        let names = self.names.iter().chain(self.partition.iter().map(|(name, _)| name));
        names.map(|name| field(name, DataType::Utf8)).collect()
    }

    #[inline]
    fn spelling(&self, shape: Shape) -> Result<&Spelling> {
        self.spellings.get_or_make(shape, || self.spell_as(shape))
    }

    #[cold]
    fn spell_as(&self, shape: Shape) -> Result<Spelling> {
        let fields = if let Shape::Struct(fields) = shape { fields } else { &[] };
        let known: Vec<_> = fields.iter().map(|field| letters_of(field)).collect();
        let field_of = |letters: String| known.iter().position(|field| *field == letters).map(|at| fields[at]);
        let own = || self.names.iter().map(|name| (name, field_of(name.replace('_', ""))));
        let mut names: Vec<_> = own().map(|(name, field)| field.unwrap_or(name).to_owned()).collect();
        let mut added_values = Vec::new();
        for (key, value) in &self.partition {
            if let Some(name) = field_of(letters_of(key)).or((shape == Shape::Map).then_some(key)) {
                names.push(name.to_owned());
                added_values.push(value.clone().unwrap_or_default());
            }
        }
        if fields.len() > added_values.len() && own().all(|(_, field)| field.is_none()) {
            return Err(self.mismatch(&format!("no column has any of the names {}", fields.join(", "))));
        }
        Ok(Spelling { record: names.iter().collect(), names, added_values, plans: Plans::default() })
    }

    /// A fault of the whole file, so no record is set aside for it.
    fn mismatch(&self, fault: &str) -> BoxError {
        Error::invalid(format!(
            "{fault}: the header has {}. If that is not the header, see {}, {} and {}",
            abridge(&self.names.join(", "), 300),
            CSV_SKIP_LINES.name,
            CSV_SEPARATOR.name,
            CSV_HEADER.name
        ))
        .into()
    }
}

impl Row {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.fields.clear();
        self.records.0.take();
    }

    /// Whether it has text, and fewer fields than the header.
    pub(super) fn is_short(&self) -> bool {
        let has_text = || self.fields.iter().flatten().any(|byte| *byte > b' ');
        self.header.as_ref().is_some_and(|header| self.fields.len() < header.names.len()) && has_text()
    }

    /// Gives a blank line an empty field for each column.
    pub(super) fn pad(&mut self) {
        let width = self.header.as_ref().map_or(0, |header| header.names.len());
        (self.fields.len()..width).for_each(|_| self.fields.push(b""));
    }

    #[inline]
    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        T::deserialize(StructOf(self)).or_else(|GaveUp| {
            let (fields, names) = self.as_shape(shape_of::<T>())?;
            fields.deserialize(names).map_err(|error| self.explain(&error))
        })
    }

    /// Its fields, and their names if it has a header.
    fn as_shape(&self, shape: Shape) -> Result<(&ByteRecord, Option<&ByteRecord>)> {
        let bytes = self.check()?.len();
        let spelling = self.header.as_ref().map(|header| header.spelling(shape)).transpose()?;
        let added = spelling.map_or(&[][..], |spelling| &spelling.added_values);
        let width = spelling.filter(|_| !added.is_empty()).map_or(usize::MAX, |it| it.names.len() - added.len());
        let make = || {
            let mut record = ByteRecord::with_capacity(bytes, self.fields.len());
            record.extend(self.fields.iter().take(width).chain(added.iter().map(String::as_bytes)));
            Ok(record)
        };
        Ok((self.records.get_or_make(shape, make)?, spelling.map(|spelling| &spelling.record)))
    }

    /// Its fields, with their names if the file has a header. The partition's columns are not among them.
    #[inline]
    pub fn texts(&self) -> Result<(Option<&[String]>, impl Iterator<Item = &[u8]>)> {
        self.check()?;
        Ok((self.header.as_ref().map(|header| &header.names[..]), self.fields.iter()))
    }

    /// The columns that the file's folders add.
    #[inline]
    pub fn added(&self) -> &[(String, Option<String>)] {
        self.header.as_ref().map_or(&[], |header| &header.partition)
    }

    /// An object if the file has a header, or else an array.
    pub(crate) fn write_json(&self, out: &mut Vec<u8>) -> Result<()> {
        self.check()?;
        let texts = self.fields.iter().map(String::from_utf8_lossy);
        let mut json = serde_json::Serializer::new(out);
        let Some(header) = &self.header else { return Ok(serde::Serializer::collect_seq(&mut json, texts)?) };
        let added = header.partition.iter().map(|(key, value)| (key, value.as_deref().map(Into::into)));
        Ok(serde::Serializer::collect_map(&mut json, header.names.iter().zip(texts.map(Some)).chain(added))?)
    }

    /// Returns the bytes of its fields as text.
    fn check(&self) -> Result<&str> {
        let text = simdutf8::basic::from_utf8(self.fields.bytes()).map_err(|_| not_utf8())?;
        if self.has_stray_quote {
            return Err("text follows a closing quote. Close each quote, and write one inside a field twice, or see mayflow.csv.escape and mayflow.csv.quote".into());
        }
        let has = self.fields.len();
        let needs = self.header.as_ref().map_or(self.fields.len(), |header| header.names.len());
        if has < needs || (needs..has).any(|place| !self.fields.span(place).is_empty()) {
            return Err(format!(
                "it has {has} fields, but the header has {needs}. Quote any field that holds the separator or, if a title stands above the header, set {}", CSV_SKIP_LINES.name).into());
        }
        Ok(text)
    }

    #[cold]
    fn explain(&self, error: &csv::Error) -> BoxError {
        let csv::ErrorKind::Deserialize { err, .. } = error.kind() else { return error.to_string().into() };
        match (&self.header, err.kind(), err.field()) {
            (Some(header), DeserializeErrorKind::Message(text), _) if text.starts_with("missing field") => {
                header.mismatch(text)
            }
            (Some(header), cause, Some(field)) if let Some(name) = header.names.get(field as usize) => {
                format!("column {name}: {cause}").into()
            }
            (_, cause, Some(field)) => format!("column {}: {cause}", field + 1).into(),
            (_, cause, None) => cause.to_string().into(),
        }
    }
}

/// The error for a record that should be text.
pub fn not_utf8() -> BoxError {
    Error::other(NOT_UTF8).with_remedy(Remedy::NameEncoding).into()
}

/// `" Unit Price "` becomes `unit_price`.
fn snake_case(name: &str) -> String {
    let name = name.nfc().collect::<String>().to_lowercase();
    name.split(|letter: char| !letter.is_alphanumeric() && !is_combining_mark(letter))
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}

/// What the columns are called whose header has the `given` names.
pub(crate) fn names_as_read(given: &[&str]) -> Result<Vec<String>, Error> {
    let mut names: Vec<_> = given.iter().map(|name| snake_case(name)).collect();
    let mut uses: HashMap<_, u32> = HashMap::new();
    names.iter().for_each(|name| *uses.entry(name.clone()).or_default() += 1);
    // Where punctuation is all that a name has, or all that sets it apart, it stays.
    for (name, given) in names.iter_mut().zip(given).filter(|(name, _)| name.is_empty() || uses[*name] > 1) {
        *name = given.trim().to_lowercase();
    }
    names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
    for (index, name) in names.iter_mut().enumerate().filter(|(_, name)| name.is_empty()) {
        *name = format!("column_{}", index + 1);
    }
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(name.replace('_', ""))) {
        let advice = format!("Rename one or, if the file has no header, set {} to false", CSV_HEADER.name);
        return Err(Error::invalid(format!("two columns are named {name:?}. {advice}")));
    }
    Ok(names)
}

/// What is left of a name when case, spacing and punctuation make no difference.
pub fn letters_of(name: &str) -> String {
    snake_case(name).replace('_', "")
}

/// One field, as the commonest types of a struct's fields. It gives them what the `csv` crate would.
struct CsvValue<'a, 'b> {
    text: &'a str,
    /// The error alone would not do: a field's own code may swallow it, as `csv::invalid_option` does.
    has_given_up: &'b Cell<bool>,
}

impl CsvValue<'_, '_> {
    fn give_up(&self) -> GaveUp {
        self.has_given_up.set(true);
        GaveUp
    }
}

macro_rules! parsed {
    ($($method:ident $visit:ident)+) => {$(
        #[inline]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, GaveUp> {
            visitor.$visit(self.text.parse().map_err(|_| self.give_up())?)
        }
    )+};
}

impl<'a> Deserializer<'a> for CsvValue<'a, '_> {
    type Error = GaveUp;

    parsed! {
        deserialize_bool visit_bool deserialize_f32 visit_f32 deserialize_f64 visit_f64
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32 deserialize_i64 visit_i64
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32 deserialize_u64 visit_u64
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, GaveUp> {
        Err(self.give_up())
    }

    #[inline]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, GaveUp> {
        visitor.visit_borrowed_str(self.text)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, GaveUp> {
        visitor.visit_str(self.text)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, GaveUp> {
        if self.text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, GaveUp> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: Names, visitor: V) -> Result<V::Value, GaveUp> {
        visitor.visit_enum(self.text.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i128 u128 char bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::{Header, Row};

    #[derive(Debug, PartialEq, Deserialize)]
    enum Kind {
        A,
    }

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Everything {
        text: String,
        small: u8,
        ratio: Option<f32>,
        flag: Option<bool>,
        kind: Option<Kind>,
        #[serde(deserialize_with = "csv::invalid_option")]
        letter: Option<char>,
        #[serde(deserialize_with = "csv::invalid_option")]
        lenient: Option<u32>,
    }

    #[test]
    fn a_struct_is_what_the_library_makes_of_it() {
        for name in ["text", "small", "ratio", "flag", "kind", "letter", "lenient"] {
            let names = [name, "other"];
            let header = Header::new(names.iter().map(|name| name.as_bytes()), &Vec::new()).unwrap();
            let mut row = Row { header: Some(header), ..Row::default() };
            for text in ["", "7", "+7", " 7", "-1", "256", "0x1F", "1e3", "true", "A", "é"] {
                row.clear();
                [text, "x"].iter().for_each(|field| row.fields.push(field.as_bytes()));
                let expected = csv::ByteRecord::from(vec![text, "x"]).deserialize(Some(&names.to_vec().into())).ok();
                assert_eq!(row.parse::<Everything>().ok(), expected, "{name} {text:?}");
            }
        }
    }
}
