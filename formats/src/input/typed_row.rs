//! A row of Parquet or Avro, and the columns that it gets from outside its file.
//!
//! Those stand last in its JSON. A struct is given only those that it has fields for, so none can break it.

use std::fmt;

use mayflow_protocol::{plan::FileRange, table::Partition};
use mayflow_tables::partition_of;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor, value::BorrowedStrDeserializer};

use crate::{
    Result,
    columns::{Datum, Style, Written},
};

/// A row of Parquet or Avro.
pub trait TypedRow: fmt::Debug {
    /// How many columns of its own it has.
    fn width(&self) -> usize;

    /// The name of one of those.
    fn name(&self, place: usize) -> &str;

    /// Its value.
    fn value(&self, place: usize) -> Result<Datum<'_>>;

    /// The columns that come after its own.
    fn added(&self) -> &AddedColumns;

    /// Appends it as one object.
    fn write_json(&self, json: &mut Vec<u8>) -> Result<()> {
        for place in 0..self.width() {
            start_field(json, place, self.name(place))?;
            Written(&self.value(place)?, Style::Input).write_json(json)?;
        }
        json.extend_from_slice(&self.added().ending);
        Ok(())
    }
}

#[derive(Debug)]
pub struct AddedColumns {
    /// How many columns stand before these.
    own: usize,
    pub columns: Partition,
    /// The end of each row's JSON.
    ending: Vec<u8>,
}

impl AddedColumns {
    /// The partition of `file`, and null for each column of its table that it lacks. Its `own` columns win.
    pub(super) fn candidates(file: &FileRange, own: &[&str]) -> Partition {
        let of_table = file.table.iter().flat_map(|table| table.columns.as_deref().unwrap_or_default());
        let all = of_table.map(|name| (name.clone(), None)).chain(partition_of(file));
        all.filter(|(name, _)| !own.iter().any(|own| own.eq_ignore_ascii_case(name))).collect()
    }

    pub(super) fn new(own: usize, columns: Partition) -> Result<Self> {
        let mut ending = Vec::new();
        for (place, (name, value)) in (own..).zip(&columns) {
            start_field(&mut ending, place, name)?;
            serde_json::to_writer(&mut ending, value)?;
        }
        ending.extend_from_slice(if own + columns.len() == 0 { b"{}" } else { b"}" });
        Ok(Self { own, columns, ending })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub(super) fn parse<'a, T: de::Deserialize<'a>>(&'a self, json: &'a str) -> serde_json::Result<T> {
        T::deserialize(Row { json: &mut serde_json::Deserializer::from_str(json), added: self })
    }
}

/// Writes what stands before the value of a row's field.
fn start_field(json: &mut Vec<u8>, place: usize, name: &str) -> Result<()> {
    json.push(if place == 0 { b'{' } else { b',' });
    serde_json::to_writer(&mut *json, name)?;
    json.push(b':');
    Ok(())
}

struct Row<'a, D> {
    json: D,
    added: &'a AddedColumns,
}

impl<'a, D: Deserializer<'a>> Deserializer<'a> for Row<'a, D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.json.deserialize_map(RowVisitor { visitor, added: self.added, fields: None })
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, fields: Names, visitor: V) -> Result<V::Value, D::Error> {
        self.json.deserialize_map(RowVisitor { visitor, added: self.added, fields: Some(fields) })
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, D::Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, name: &'static str, visitor: V) -> Result<V::Value, D::Error> {
        // That is how `serde_json` asks for raw text.
        if name.starts_with('$') {
            self.json.deserialize_newtype_struct(name, visitor)
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple tuple_struct
        map enum identifier ignored_any
    }
}

type Names = &'static [&'static str];

struct RowVisitor<'a, V> {
    visitor: V,
    added: &'a AddedColumns,
    /// None for a type that takes any.
    fields: Option<Names>,
}

impl<'a, V: Visitor<'a>> Visitor<'a> for RowVisitor<'a, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.visitor.expecting(f)
    }

    fn visit_map<A: MapAccess<'a>>(self, own: A) -> Result<V::Value, A::Error> {
        let Self { visitor, added, fields } = self;
        let is_wanted = |(name, _): &&(String, _)| fields.is_none_or(|fields| fields.contains(&name.as_str()));
        let added = added.columns.iter().filter(is_wanted);
        visitor.visit_map(Fields { own, own_left: self.added.own, added, value: None })
    }
}

struct Fields<'a, A, I> {
    own: A,
    own_left: usize,
    added: I,
    /// The value of the field at hand, if that is an added one.
    value: Option<&'a Option<String>>,
}

impl<'a, A: MapAccess<'a>, I: Iterator<Item = &'a (String, Option<String>)>> MapAccess<'a> for Fields<'a, A, I> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        if self.own_left > 0 {
            self.own_left -= 1;
            return self.own.next_key_seed(seed);
        }
        let Some((name, value)) = self.added.next() else {
            while self.own.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
            return Ok(None);
        };
        self.value = Some(value);
        seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        match self.value.take() {
            None => self.own.next_value_seed(seed),
            Some(value) => deserialize_added(value, seed),
        }
    }
}

pub(super) fn deserialize_added<'a, S, E>(value: &'a Option<String>, seed: S) -> Result<S::Value, E>
where
    S: DeserializeSeed<'a>,
    E: de::Error,
{
    match value {
        Some(text) => seed.deserialize(Text(text)).map_err(E::custom),
        None => seed.deserialize(serde_json::Value::Null).map_err(E::custom),
    }
}

/// A partition's value, which becomes a number or a flag if the field is one.
struct Text<'a>(&'a str);

macro_rules! parse_text {
    ($($deserialize:ident => $visit:ident,)+) => {$(
        fn $deserialize<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Self::Error> {
            match self.0.parse() {
                Ok(parsed) => visitor.$visit(parsed),
                Err(_) => self.deserialize_any(visitor),
            }
        }
    )+};
}

impl<'a> Deserializer<'a> for Text<'a> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: Names, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    parse_text! {
        deserialize_bool => visit_bool,
        deserialize_i8 => visit_i64,
        deserialize_i16 => visit_i64,
        deserialize_i32 => visit_i64,
        deserialize_i64 => visit_i64,
        deserialize_u8 => visit_u64,
        deserialize_u16 => visit_u64,
        deserialize_u32 => visit_u64,
        deserialize_u64 => visit_u64,
        deserialize_f32 => visit_f64,
        deserialize_f64 => visit_f64,
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
