//! One field of CSV, as the commonest types of a struct's fields. It gives them what the `csv` crate would.

use serde::de::{Deserializer, IntoDeserializer, Visitor};

use crate::types::json::{scan::GaveUp, shortcut::Names};

pub(super) struct CsvValue<'a>(pub(super) &'a str);

macro_rules! parsed {
    ($($method:ident $visit:ident)+) => {$(
        #[inline]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, GaveUp> {
            visitor.$visit(self.0.parse().map_err(|_| GaveUp)?)
        }
    )+};
}

impl<'a> Deserializer<'a> for CsvValue<'a> {
    type Error = GaveUp;

    parsed! {
        deserialize_bool visit_bool deserialize_f32 visit_f32 deserialize_f64 visit_f64
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32 deserialize_i64 visit_i64
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32 deserialize_u64 visit_u64
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, GaveUp> {
        Err(GaveUp)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, GaveUp> {
        visitor.visit_borrowed_str(self.0)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, GaveUp> {
        visitor.visit_str(self.0)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, GaveUp> {
        if self.0.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, GaveUp> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: Names, visitor: V) -> Result<V::Value, GaveUp> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i128 u128 char bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
