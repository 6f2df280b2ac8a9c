//! How a key and a value become a row of named, typed columns.

use std::{borrow::Cow, collections::HashSet, fmt};

use mayflow_protocol::{
    Error,
    settings::{OUTPUT_COLUMNS, Settings},
};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{Result, attempt::quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    String,
    Int,
    Double,
    Bool,
}

const KINDS: [(&str, Kind); 4] =
    [("string", Kind::String), ("int", Kind::Int), ("double", Kind::Double), ("bool", Kind::Bool)];

#[derive(Debug, serde::Serialize)]
#[serde(untagged)]
pub(super) enum Cell<'a> {
    Null,
    String(Cow<'a, str>),
    Int(i64),
    Double(f64),
    Bool(bool),
}

/// Without any that the job names, the first record decides.
#[derive(Clone, Default)]
pub(super) struct Columns(pub(super) Vec<(String, Kind)>);

impl Columns {
    pub(super) fn new(settings: &Settings) -> mayflow_protocol::Result<Self> {
        let mut columns = Vec::new();
        let mut seen = HashSet::new();
        for column in settings.get(&OUTPUT_COLUMNS).into_iter().flat_map(|columns| columns.split(',')) {
            let (name, kind) =
                column.split_once(':').map_or((column.trim(), "string"), |(name, kind)| (name.trim(), kind.trim()));
            let kind = KINDS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(kind));
            let Some((_, kind)) = kind.filter(|_| !name.is_empty() && seen.insert(name)) else {
                return Err(Error::invalid(format!(
                    "{} cannot have {column:?}. Give each column its own name and, after a colon, string, int, double or bool",
                    OUTPUT_COLUMNS.name
                )));
            };
            columns.push((name.to_owned(), kind));
        }
        Ok(Self(columns))
    }

    /// One cell for each column.
    pub(super) fn row<'a>(&mut self, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Result<Vec<Cell<'a>>> {
        let texts = match lone_object(key, value) {
            Some((_, object)) => self.by_name(object)?,
            None => self.in_order(key, value)?,
        };
        texts.into_iter().zip(&self.0).map(|(text, (name, kind))| cell(text, name, *kind)).collect()
    }

    fn by_name<'a>(&self, Object(fields): Object<'a>) -> Result<Vec<Option<Cow<'a, str>>>> {
        if self.0.is_empty() {
            return Err(unnamed_fields().into());
        }
        let mut texts = vec![None; self.0.len()];
        for (place, (name, json)) in fields.into_iter().enumerate() {
            let is_at = |at: &usize| self.0.get(*at).is_some_and(|(column, _)| *column == name);
            let at = [place].into_iter().chain(0..self.0.len()).find(is_at);
            texts[at.ok_or_else(|| self.misfit(&format!("a record has the field {name:?}")))?] = match json.get() {
                "null" => None,
                text if text.starts_with('"') => Some(serde_json::from_str::<String>(text)?.into()),
                text => Some(text.into()),
            };
        }
        Ok(texts)
    }

    fn in_order<'a>(&mut self, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Result<Vec<Option<Cow<'a, str>>>> {
        let text = |bytes| {
            str::from_utf8(bytes).map_err(|_| {
                Error::invalid(format!(
                    "{} is not UTF-8, which this output format needs. Write text or a SequenceFile instead",
                    quote(bytes)
                ))
            })
        };
        let key = key.map(text).transpose()?;
        let value = value.map(text).transpose()?;
        if self.0.is_empty() {
            self.0 = [key.and(Some("key")), value.and(Some("value"))]
                .into_iter()
                .flatten()
                .map(|name| (name.to_owned(), Kind::String))
                .collect();
        }
        let whole: Vec<_> = key.into_iter().chain(value).collect();
        let mut fields: Vec<_> = whole.iter().flat_map(|text| text.split('\t')).collect();
        // A Streaming line with no tab has an empty value, which is no field.
        if fields.len() == self.0.len() + 1 && value == Some("") {
            fields.pop();
        }
        let is_default = self.0.iter().all(|(name, kind)| ["key", "value"].contains(&&**name) && *kind == Kind::String);
        let fields = if is_default && whole.len() == self.0.len() { whole } else { fields };
        if fields.len() != self.0.len() {
            return Err(self
                .misfit(&format!("the record {} has {} fields", quote(fields.join("\t").as_bytes()), fields.len()))
                .into());
        }
        Ok(fields.into_iter().map(|field| Some(field.into())).collect())
    }

    fn misfit(&self, fault: &str) -> Error {
        let names: Vec<_> = self.0.iter().map(|(name, _)| name).collect();
        Error::invalid(format!("{fault}, but the columns are {names:?}. Name them all in {}", OUTPUT_COLUMNS.name))
    }
}

/// Objects may differ from part to part, and every part needs the same columns.
pub(super) fn unnamed_fields() -> Error {
    Error::invalid(format!(
        "this format needs to be told the fields of the objects that it gets. List them in {}",
        OUTPUT_COLUMNS.name
    ))
}

fn cell<'a>(text: Option<Cow<'a, str>>, name: &str, kind: Kind) -> Result<Cell<'a>> {
    let Some(text) = text else { return Ok(Cell::Null) };
    let cell = match (kind, text.trim()) {
        (Kind::String, _) => return Ok(Cell::String(text)),
        (_, "") => Some(Cell::Null),
        (Kind::Int, word) => word.parse().ok().map(Cell::Int),
        (Kind::Double, word) => word.parse().ok().map(Cell::Double),
        (Kind::Bool, word) => word.to_ascii_lowercase().parse().ok().map(Cell::Bool),
    };
    let misfit = || {
        format!(
            "{} does not fit the type of the column {name:?}. Change that in {}",
            quote(text.as_bytes()),
            OUTPUT_COLUMNS.name
        )
    };
    cell.ok_or_else(|| Error::invalid(misfit()).into())
}

/// The text and the fields of a record that is only a JSON object.
pub(super) fn lone_object<'a>(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Option<(&'a [u8], Object<'a>)> {
    let only = key.xor(value.filter(|value| !value.is_empty())).filter(|text| text.starts_with(b"{"))?;
    serde_json::from_slice(only).ok().map(|object| (only, object))
}

/// A JSON object's fields, in their order.
pub(super) struct Object<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(field) = fields.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
