//! Matching the columns of a file to the fields of a serde type.

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
};

use csv::{ByteRecord, DeserializeErrorKind};
use mayflow_protocol::{
    BoxError, Error, abridge,
    settings::{CSV_HEADER, CSV_SEPARATOR, CSV_SKIP_LINES, INPUT_ENCODING},
};
use serde::{
    Deserialize, Deserializer,
    de::{self, Visitor},
};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use crate::Result;

type Fields = &'static [&'static str];

/// The row of CSV at hand.
#[derive(Debug, Default)]
pub(super) struct Row {
    pub(super) fields: ByteRecord,
    pub(super) header: Option<Header>,
    pub(super) has_stray_quote: bool,
}

#[derive(Debug)]
pub(super) struct Header {
    /// In snake case, without the unnamed columns that spreadsheets leave at the end.
    names: Vec<String>,
    spellings: OnceCell<Box<Spelling>>,
}

/// A header's names as one type spells them. A parsed row may borrow them, so this list only grows.
#[derive(Debug)]
struct Spelling {
    fields: Fields,
    names: ByteRecord,
    next: OnceCell<Box<Spelling>>,
}

impl Header {
    pub(super) fn new(row: &ByteRecord) -> Result<Self> {
        let given = row
            .iter()
            .map(str::from_utf8)
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| Error::invalid(not_utf8().to_string()))?;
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
            return Err(Error::invalid(format!("two columns are named {name:?}. {advice}")).into());
        }
        Ok(Self { names, spellings: OnceCell::new() })
    }

    fn spelling(&self, fields: Fields) -> Result<&ByteRecord> {
        let mut slot = &self.spellings;
        while let Some(spelling) = slot.get() {
            if std::ptr::eq(spelling.fields, fields) || spelling.fields == fields {
                return Ok(&spelling.names);
            }
            slot = &spelling.next;
        }
        let names = self.spell_as(fields)?;
        Ok(&slot.get_or_init(|| Box::new(Spelling { fields, names, next: OnceCell::new() })).names)
    }

    fn spell_as(&self, fields: Fields) -> Result<ByteRecord> {
        let known: Vec<_> = fields.iter().map(|field| snake_case(field).replace('_', "")).collect();
        let field_of =
            |name: &String| known.iter().position(|field| *field == name.replace('_', "")).map(|at| fields[at]);
        if !fields.is_empty() && !self.names.iter().any(|name| field_of(name).is_some()) {
            return Err(self.mismatch(&format!("no column has any of the names {}", fields.join(", "))));
        }
        Ok(self.names.iter().map(|name| field_of(name).unwrap_or(name)).collect())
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
    pub(super) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        self.check()?;
        let names = self.header.as_ref().map(|header| header.spelling(fields_of::<T>())).transpose()?;
        self.fields.deserialize(names).map_err(|error| self.explain(&error))
    }

    /// An object if the file has a header, or else an array.
    pub(super) fn write_json(&self, out: &mut Vec<u8>) -> Result<()> {
        self.check()?;
        let texts = self.fields.iter().map(String::from_utf8_lossy);
        let mut json = serde_json::Serializer::new(out);
        match &self.header {
            Some(header) => Ok(serde::Serializer::collect_map(&mut json, header.names.iter().zip(texts))?),
            None => Ok(serde::Serializer::collect_seq(&mut json, texts)?),
        }
    }

    fn check(&self) -> Result<()> {
        if str::from_utf8(self.fields.as_slice()).is_err() {
            return Err(not_utf8());
        }
        if self.has_stray_quote {
            return Err("text follows a closing quote. Close each quote, and write one inside a field twice".into());
        }
        let has = self.fields.len();
        let needs = self.header.as_ref().map_or(self.fields.len(), |header| header.names.len());
        if has < needs || self.fields.iter().skip(needs).any(|field| !field.is_empty()) {
            return Err(format!(
                "it has {has} fields, but the header has {needs}. Quote any field that holds the separator or, if a title stands above the header, set {}", CSV_SKIP_LINES.name).into());
        }
        Ok(())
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

pub(super) fn not_utf8() -> BoxError {
    format!("it is not UTF-8. If the file was saved on Windows, set {} to windows-1252", INPUT_ENCODING.name).into()
}

/// `" Unit Price "` becomes `unit_price`.
fn snake_case(name: &str) -> String {
    let name = name.nfc().collect::<String>().to_lowercase();
    name.split(|letter: char| !letter.is_alphanumeric() && !is_combining_mark(letter))
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}

/// The names of a struct's fields; none for any other type.
pub(super) fn fields_of<'a, T: Deserialize<'a>>() -> Fields {
    T::deserialize(Probe).err().map_or(&[], |found| found.0)
}

/// Serde tells a type's fields only to a deserializer. This one hands them back as its error.
struct Probe;

#[derive(Debug, thiserror::Error)]
#[error("the fields {0:?}")]
struct Found(Fields);

impl de::Error for Found {
    fn custom<T>(_: T) -> Self {
        Self(&[])
    }
}

impl<'de> Deserializer<'de> for Probe {
    type Error = Found;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Found> {
        Err(Found(&[]))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: Fields, _: V) -> Result<V::Value, Found> {
        Err(Found(fields))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}
