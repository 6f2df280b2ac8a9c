//! `key=value` folders, and the filter on them.

use std::cmp::Ordering;

use arrow_schema::Fields;
use mayflow_protocol::{
    Error, Location, Result,
    plan::FileRange,
    settings::{PARTITION_FILTER, Settings},
    table::Partition,
};
use percent_encoding::percent_decode_str;

use crate::Value;

/// How Hive writes null.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Each operator, with the orders that satisfy it. One that starts another comes after it.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("==", &[Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
    ("=", &[Ordering::Equal]),
];

/// The columns that have one value in all of `file`: those of its table's log, or else those of its folders.
pub fn partition_of(file: &FileRange) -> Partition {
    match &file.table {
        Some(table) => table.partition.clone(),
        None => file.location.parent().as_ref().map(of_folder).unwrap_or_default(),
    }
}

/// Such as `day=2026-01-05/region=eu`, for people to read.
pub fn name_of_partition(partition: &Partition) -> String {
    let name =
        |(key, value): &(String, Option<String>)| format!("{key}={}", value.as_deref().unwrap_or(DEFAULT_PARTITION));
    Vec::from_iter(partition.iter().map(name)).join("/")
}

fn of_folder(folder: &Location) -> Partition {
    partition_in(folder.as_str())
}

/// What the names in the path of a `folder` say. Of two with one key, the inner wins.
pub fn partition_in(folder: &str) -> Partition {
    let mut partition = Partition::new();
    let pairs = folder.split('/').filter_map(|name| name.split_once('='));
    for (key, value) in pairs.filter(|(key, _)| !key.is_empty()) {
        let key = unescape(key);
        partition.retain(|(outer, _)| *outer != key);
        partition.push((key, read_value(value)));
    }
    partition
}

fn read_value(text: &str) -> Option<String> {
    (text != DEFAULT_PARTITION).then(|| unescape(text))
}

/// What is not UTF-8 stays escaped.
fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into)
}

/// Conditions that must all hold.
#[derive(Default)]
pub struct Filter(Vec<Condition>);

#[derive(Clone)]
struct Condition {
    key: String,
    orders: &'static [Ordering],
    /// Several only for `=` and `!=`.
    values: Vec<Option<String>>,
    /// Whether two numbers are equal only if they are written alike.
    is_exact: bool,
}

impl Filter {
    /// The filter that `settings` give.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::parse(settings.get(&PARTITION_FILTER))
    }

    /// Reads such as `dt>=2026-01-05,region=eu`.
    pub fn parse(text: &str) -> Result<Self> {
        let conditions = text.split(',').filter(|text| !text.trim().is_empty());
        conditions.map(Condition::parse).collect::<Result<_>>().map(Self)
    }

    /// The same for partitions to replace. `id=007` must not take `id=7` away, so their names count as they are written.
    pub fn parse_exact(text: &str) -> Result<Self> {
        Ok(Self(Self::parse(text)?.0.into_iter().map(|it| Condition { is_exact: true, ..it }).collect()))
    }

    /// Fails if it would choose other `partitions` by the types of a table's `columns` than it does by their names.
    pub(crate) fn check_types<'a>(
        &self,
        columns: &Fields,
        partitions: impl Iterator<Item = &'a Partition> + Clone,
    ) -> Result<()> {
        for condition @ Condition { key, values, .. } in &self.0 {
            let Some(kind) = columns.find(key).map(|(_, column)| column.data_type()) else { continue };
            let as_logged =
                |text: &String| Value::parse(text, kind).and_then(|it| it.text(kind)).unwrap_or_else(|| text.clone());
            let values = values.iter().map(|value| value.as_ref().map(as_logged)).collect();
            let typed = Condition { values, is_exact: true, ..condition.clone() };
            if let Some(partition) = partitions.clone().find(|it| typed.holds_in(it) != condition.holds_in(it)) {
                return Err(Error::invalid(format!(
                    "it is unclear whether {} is one of the partitions to read. Choose by {key:?} in `filters`, which go by its type",
                    name_of_partition(partition)
                )));
            }
        }
        Ok(())
    }

    /// Whether it has no conditions.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails if it has a key that is none of the `columns` that an output is partitioned by.
    pub fn check_keys(&self, columns: &[String]) -> Result<()> {
        match self.0.iter().find(|condition| !columns.contains(&condition.key)) {
            None => Ok(()),
            Some(Condition { key, .. }) => Err(Error::invalid(format!(
                "the partitions to replace are chosen by {key:?}, but it is partitioned by {columns:?}. Check that name"
            ))),
        }
    }

    /// None if that depends on a key which `partition` lacks.
    pub fn holds_in(&self, partition: &Partition) -> Option<bool> {
        let each = || self.0.iter().map(|condition| condition.holds_in(partition));
        if each().any(|holds| holds == Some(false)) {
            Some(false)
        } else {
            each().all(|it| it.is_some()).then_some(true)
        }
    }

    /// Fails unless a job that replaces exactly these partitions may write to the one that is `written`.
    pub fn check_written(&self, written: &Partition, text: &str) -> Result<()> {
        if self.holds_in(written) == Some(true) {
            return Ok(());
        }
        let place = if written.is_empty() { "no partition".to_owned() } else { name_of_partition(written) };
        Err(Error::invalid(format!(
            "a row is in {place}, and the job replaces only {text}. Filter such rows out, or name more partitions"
        )))
    }

    /// Whether any file below `folder` may pass.
    pub(crate) fn admits_folder(&self, folder: &Location) -> bool {
        let partition = of_folder(folder);
        self.0.iter().all(|condition| condition.holds_in(&partition).unwrap_or(true))
    }

    /// Whether the name of `folder` has every key, so that nothing below it can be left out.
    pub(crate) fn is_settled_by(&self, folder: &Location) -> bool {
        let partition = of_folder(folder);
        self.0.iter().all(|condition| condition.holds_in(&partition).is_some())
    }

    pub(crate) fn keep(&self, files: impl Iterator<Item = FileRange>) -> Result<Vec<FileRange>> {
        files.filter_map(|file| self.admits(&file).map(|is_admitted| is_admitted.then_some(file)).transpose()).collect()
    }

    /// A file that lacks a key is an error, since the key may be misspelt.
    fn admits(&self, file: &FileRange) -> Result<bool> {
        if self.is_empty() {
            return Ok(true);
        }
        let partition = partition_of(file);
        if self.0.iter().any(|condition| condition.holds_in(&partition) == Some(false)) {
            return Ok(false);
        }
        match self.0.iter().find(|condition| condition.holds_in(&partition).is_none()) {
            None => Ok(true),
            // It holds no record, and may be S3's marker of a folder.
            Some(_) if file.size == 0 => Ok(false),
            Some(Condition { key, .. }) => Err(Error::invalid(format!(
                "{} is in no folder {key}=..., which {} asks about. Check that key, or name only the partitions as input",
                file.location, PARTITION_FILTER.name
            ))),
        }
    }
}

impl Condition {
    fn parse(text: &str) -> Result<Self> {
        let malformed = || {
            let example = "Write conditions such as dt>=2026-01-05,region=eu|us";
            Error::invalid(format!("the partitions cannot be chosen by {text:?}. {example}"))
        };
        let (key, rest) = text.split_at(text.find(['=', '<', '>', '!']).ok_or_else(malformed)?);
        let (operator, orders) =
            OPERATORS.into_iter().find(|(known, _)| rest.starts_with(known)).ok_or_else(malformed)?;
        let values: Vec<_> = rest[operator.len()..].split('|').map(str::trim).collect();
        // Conditions joined as SQL joins them would read as one value.
        let is_plain = |value: &&str| !value.contains(['=', '<', '>', ';']);
        let is_range = operator.contains(['<', '>']);
        if key.trim().is_empty() || !values.iter().all(is_plain) || (is_range && values.len() > 1) {
            return Err(malformed());
        }
        let values = values.into_iter().map(|value| read_value(value.trim_matches(['\'', '"']))).collect();
        Ok(Self { key: unescape(key.trim()), orders, values, is_exact: false })
    }

    /// None if `partition` lacks the key.
    fn holds_in(&self, partition: &Partition) -> Option<bool> {
        let (_, found) = partition.iter().find(|(key, _)| *key == self.key)?;
        let mut orders = self.values.iter().map(|wanted| compare(found.as_deref(), wanted.as_deref()));
        Some(match self.orders {
            [Ordering::Equal] if self.is_exact => self.values.contains(found),
            [Ordering::Less, Ordering::Greater] if self.is_exact => !self.values.contains(found),
            [Ordering::Less, Ordering::Greater] => orders.all(|order| order != Some(Ordering::Equal)),
            _ => orders.flatten().any(|order| self.orders.contains(&order)),
        })
    }
}

/// Two numbers compare as numbers, so that `hour=9` is before `hour=10`. Null has no order with a value.
fn compare(found: Option<&str>, wanted: Option<&str>) -> Option<Ordering> {
    match (found, wanted) {
        (Some(found), Some(wanted)) => Some(match (found.parse::<i128>(), wanted.parse::<i128>()) {
            (Ok(found), Ok(wanted)) => found.cmp(&wanted),
            // `version=1.1` is not `version=1.10`, so text breaks a tie.
            _ => order_of_fractions(found, wanted).unwrap_or(Ordering::Equal).then(found.cmp(wanted)),
        }),
        (None, None) => Some(Ordering::Equal),
        _ => None,
    }
}

fn order_of_fractions(found: &str, wanted: &str) -> Option<Ordering> {
    let number = |text: &str| text.parse::<f64>().ok().filter(|_| !text.contains(char::is_alphabetic));
    number(found)?.partial_cmp(&number(wanted)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(text: &str) -> Result<Filter> {
        Filter::new(&Settings::default().with(PARTITION_FILTER.name, text)?)
    }

    #[test]
    fn conditions_choose_folders() {
        let folders = ["h=9", "h=10", "h=a%2Fb", "h=__HIVE_DEFAULT_PARTITION__"];
        for (text, chosen) in [
            ("h=09", &folders[..1]),
            (" h >= 9 , h < 11 ", &folders[..2]),
            ("h=10|'a/b'", &folders[1..3]),
            ("h!=9|10", &folders[2..]),
            ("h=__HIVE_DEFAULT_PARTITION__", &folders[3..]),
        ] {
            let filter = filter(text).unwrap();
            let is_chosen = |folder: &&str| filter.admits_folder(&Location::on_s3("bucket").unwrap().join(folder));
            assert_eq!(folders.into_iter().filter(is_chosen).collect::<Vec<_>>(), chosen, "{text}");
        }
    }

    #[test]
    fn fractions_compare_as_numbers() {
        assert_eq!(compare(Some("9.5"), Some("10")), Some(Ordering::Less));
        assert_ne!(compare(Some("1.10"), Some("1.1")), Some(Ordering::Equal));
    }

    #[test]
    fn what_is_no_condition_is_refused() {
        for text in ["h", "=1", "h!1", "h<1|2", "h>1 and h<5", "h<>1", "h>1;"] {
            assert!(filter(text).is_err(), "{text}");
        }
    }
}
