//! How a list of columns is written: `id:int,tags:list<string>,"og:title":string`.

use std::{collections::HashSet, sync::Arc};

use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};
use mayflow_protocol::{Error, Remedy, Result};

/// How deeply types may nest.
pub const MAX_DEPTH: usize = 32;

fn simple_types() -> [(&'static str, DataType); 15] {
    [
        ("string", DataType::Utf8),
        ("int", DataType::Int64),
        ("int32", DataType::Int32),
        ("int16", DataType::Int16),
        ("int8", DataType::Int8),
        ("double", DataType::Float64),
        ("float", DataType::Float32),
        ("bool", DataType::Boolean),
        ("timestamp", utc_micros()),
        ("timestamp_ntz", DataType::Timestamp(TimeUnit::Microsecond, None)),
        ("date", DataType::Date32),
        ("time", DataType::Time64(TimeUnit::Microsecond)),
        ("duration", DataType::Duration(TimeUnit::Microsecond)),
        ("binary", DataType::Binary),
        ("uint64", DataType::UInt64),
    ]
}

/// The type that is written `timestamp`.
pub fn utc_micros() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Any column, and anything inside one, may be null.
pub fn field(name: &str, kind: DataType) -> Field {
    Field::new(name, kind, true)
}

/// Its item has Parquet's own name, which every reader knows.
pub fn list_of(item: DataType) -> DataType {
    DataType::List(field("element", item).into())
}

/// Its parts have Parquet's own names.
pub fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = DataType::Struct([Field::new("key", key, false), field("value", value)].into_iter().collect());
    DataType::Map(Arc::new(Field::new("key_value", entry, false)), false)
}

/// The types of a map's keys and values.
pub(super) fn entry_types(kind: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = kind else { return None };
    let DataType::Struct(fields) = entries.data_type() else { return None };
    Some((fields.first()?.data_type(), fields.get(1)?.data_type()))
}

/// The type of the items of any kind of list.
pub(super) fn item_type(kind: &DataType) -> Option<&DataType> {
    match kind {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

/// The type of the values, if they are stored through a dictionary or as runs.
pub(super) fn decoded(kind: &DataType) -> &DataType {
    match kind {
        DataType::Dictionary(_, values) => values,
        DataType::RunEndEncoded(_, values) => values.data_type(),
        _ => kind,
    }
}

/// The digits and the scale of any kind of decimal.
pub(super) fn decimal_shape(kind: &DataType) -> Option<(u8, i8)> {
    match *kind {
        DataType::Decimal32(digits, scale)
        | DataType::Decimal64(digits, scale)
        | DataType::Decimal128(digits, scale)
        | DataType::Decimal256(digits, scale) => Some((digits, scale)),
        _ => None,
    }
}

/// Reads the value of a setting such as `mayflow.output.columns`.
pub fn parse_columns(text: &str) -> Result<Fields> {
    #[cfg(feature = "parquet")]
    if text.starts_with(super::ipc::PACKED) {
        return Ok(super::ipc::unpack(text)?.fields);
    }
    let mut parser = Parser { rest: text };
    parser.columns(0).filter(|_| parser.rest.trim().is_empty()).ok_or_else(|| {
        Error::invalid(format!("the columns {text:?} go wrong before {:?}", parser.rest))
            .with_remedy(Remedy::MendOutputColumns)
    })
}

/// The reverse.
pub fn write_columns(columns: &Fields) -> String {
    let write = |column: &Arc<Field>| {
        let name = column.name();
        let is_plain = !name.is_empty() && name.trim() == name && !name.contains([':', ',', '>', '"']);
        let name = if is_plain { name.clone() } else { serde_json::Value::from(name.as_str()).to_string() };
        format!("{name}:{}", type_name(column.data_type()))
    };
    Vec::from_iter(columns.iter().map(write)).join(",")
}

/// Its name here or, if it has none, in Arrow.
pub fn type_name(kind: &DataType) -> String {
    match kind {
        DataType::Decimal128(digits, scale) => format!("decimal({digits},{scale})"),
        DataType::List(item) => format!("list<{}>", type_name(item.data_type())),
        DataType::Struct(fields) => format!("struct<{}>", write_columns(fields)),
        _ if let Some((key, value)) = entry_types(kind) => format!("map<{},{}>", type_name(key), type_name(value)),
        _ => match simple_types().into_iter().find(|(_, simple)| simple == kind) {
            Some((name, _)) => name.to_owned(),
            None => kind.to_string(),
        },
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn columns(&mut self, depth: usize) -> Option<Fields> {
        let mut columns = Vec::new();
        let mut seen = HashSet::new();
        loop {
            let name = self.name(depth).filter(|name| seen.insert(name.clone()))?;
            let kind = if self.take(':').is_some() { self.kind(depth)? } else { DataType::Utf8 };
            columns.push(field(&name, kind));
            if self.take(',').is_none() {
                return Some(columns.into());
            }
        }
    }

    /// One in quotes is a string of JSON, and may be any text.
    fn name(&mut self, depth: usize) -> Option<String> {
        if !self.rest.trim_start().starts_with('"') {
            let name = self.until(|letter| matches!(letter, ':' | ',') || (depth > 0 && letter == '>'));
            return (!name.is_empty()).then(|| name.to_owned());
        }
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter();
        let name = strings.next()?.ok()?;
        self.rest = &self.rest[strings.byte_offset()..];
        Some(name)
    }

    fn kind(&mut self, depth: usize) -> Option<DataType> {
        let word = self.until(|letter| "<>(,".contains(letter)).to_lowercase();
        let (kind, end) = match word.as_str() {
            _ if depth == MAX_DEPTH => return None,
            "decimal" => (self.decimal()?, ')'),
            "list" if self.take('<').is_some() => (list_of(self.kind(depth + 1)?), '>'),
            "struct" if self.take('<').is_some() => (DataType::Struct(self.columns(depth + 1)?), '>'),
            "map" if self.take('<').is_some() => {
                let key = self.kind(depth + 1)?;
                self.take(',')?;
                (map_of(key, self.kind(depth + 1)?), '>')
            }
            _ => return simple_types().into_iter().find(|(name, _)| *name == word).map(|(_, kind)| kind),
        };
        self.take(end).map(|()| kind)
    }

    fn decimal(&mut self) -> Option<DataType> {
        self.take('(')?;
        let digits = self.until(|letter| letter == ',').parse().ok()?;
        self.take(',')?;
        let scale: u8 = self.until(|letter| letter == ')').parse().ok()?;
        let is_valid = (1..=DECIMAL128_MAX_PRECISION).contains(&digits) && scale <= digits;
        is_valid.then_some(DataType::Decimal128(digits, scale.cast_signed()))
    }

    fn until(&mut self, is_end: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(is_end).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken.trim()
    }

    fn take(&mut self, mark: char) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(mark)?;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_nest_and_mistakes_are_refused() {
        let text = r#"size (kb), p : Decimal(10, 2),s:struct<a,b:list<struct<c:date>>>,"a:\"b":map<int,float>"#;
        let written =
            r#"size (kb):string,p:decimal(10,2),s:struct<a:string,b:list<struct<c:date>>>,"a:\"b":map<int,float>"#;
        assert_eq!(write_columns(&parse_columns(text).unwrap()), written);
        let deep = format!("a:{}int{}", "list<".repeat(10_000), ">".repeat(10_000));
        for text in ["a,a", "a,", "a:long", "a:list", "a:list<int", "a:int>", "a:decimal(39,0)", "a:struct<>", &deep] {
            assert!(parse_columns(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_reads_back_the_same() {
        let pieces =
            ["a", "\"", ":", ",", "<", ">", "(", ")", "9", "é", " ", "int", ":list<", ":struct<", ":decimal(9,"];
        let mut random = fastrand::Rng::with_seed(1);
        let texts =
            (0..50_000).map(|_| (0..random.usize(..9)).map(|_| random.choice(pieces).unwrap()).collect::<String>());
        let read: Vec<_> = texts.filter_map(|text| parse_columns(&text).ok()).collect();
        assert!(read.iter().any(|columns| matches!(columns[0].data_type(), DataType::List(_))));
        read.iter().for_each(|columns| assert_eq!(parse_columns(&write_columns(columns)).unwrap(), *columns));
    }
}
