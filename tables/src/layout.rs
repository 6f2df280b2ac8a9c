//! What a table asks of the files that are added to it, and how it grows to hold new columns.

use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields, TimeUnit};
use mayflow_protocol::{
    Error, Result,
    file::PendingUpload,
    table::{Partition, TableFormat},
};
use serde::{Deserialize, Serialize};

use crate::{
    partitioning::PartitionColumn,
    schema::{TableColumn, Traits, find_inside, json_of, map_of, parts_of},
};

/// The columns and the partitioning of a table. One that does not exist yet has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Its kind.
    pub format: TableFormat,
    /// Those of its partitions too.
    pub columns: Fields,
    /// What its files are partitioned by.
    pub partition: Vec<PartitionColumn>,
    /// The ID of that partitioning, in Iceberg.
    pub(crate) spec_id: i32,
    /// The highest ID that a field has had. None if its fields have no IDs.
    pub(crate) last_id: Option<i32>,
    /// Whether a new column may be a time that has no zone.
    pub(crate) takes_local_times: bool,
}

impl Layout {
    pub(crate) fn blank(format: TableFormat, last_id: Option<i32>) -> Self {
        Self { format, columns: Fields::empty(), partition: Vec::new(), spec_id: 0, last_id, takes_local_times: true }
    }

    /// That of a table which does not exist.
    pub fn of_new(format: TableFormat) -> Self {
        // The first ID is that of the column which reserves it.
        Self::blank(format, (format == TableFormat::Iceberg).then_some(1))
    }

    /// Reads what a spec or a task's list of files has.
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| Error::corrupt(format!("a table's layout cannot be read: {error}")))
    }

    /// The reverse.
    pub fn to_json(&self) -> Result<String> {
        json_of(self)
    }

    /// Whether the table has yet to be written.
    pub fn is_blank(&self) -> bool {
        self.columns.is_empty()
    }

    /// The columns that its files hold.
    pub fn stored_columns(&self) -> Fields {
        let is_in_log = |column: &Field| {
            self.format == TableFormat::Delta && self.partition.iter().any(|it| it.source == *column.name())
        };
        self.columns.iter().filter(|column| !is_in_log(column) && !column.data_type().is_null()).cloned().collect()
    }

    /// The names and the values, as people write them, of the partition that has these `values`.
    pub fn partition_of(&self, values: &[Option<String>]) -> Partition {
        let shown = |(column, value): (&PartitionColumn, &Option<String>)| column.shown(value.as_deref());
        self.partition.iter().zip(values).map(shown).collect()
    }

    /// That of a `file` which a task has written.
    pub fn partition_of_file(&self, file: &PendingUpload) -> Partition {
        self.partition_of(file.entry.as_ref().map_or(&[], |entry| &entry.partition))
    }

    /// Fails if a job that names these columns would partition an existing table in another way.
    pub fn check_partition_by(&self, wanted: &[String]) -> Result<()> {
        let is_same = |(column, text): (&PartitionColumn, &String)| column.is_written_as(text);
        let is_kept = wanted.len() == self.partition.len() && self.partition.iter().zip(wanted).all(is_same);
        if is_kept || wanted.is_empty() || self.is_blank() {
            return Ok(());
        }
        let own = Vec::from_iter(self.partition.iter().map(ToString::to_string));
        Err(Error::invalid(format!(
            "it is partitioned by {own:?}, and not by {wanted:?}. Leave that out to follow the table, or write a new one"
        )))
    }

    /// The same, with a place for each of the columns of some `rows`. A new table is partitioned by `partition_by`.
    pub fn extended(&self, rows: &Fields, partition_by: &[String]) -> Result<Self> {
        let mut extended = self.clone();
        extended.columns = extended.with_fields(&self.columns, rows)?;
        if self.is_blank() {
            let columns = partition_by.iter().map(|text| PartitionColumn::parse(text, &extended.columns, self.format));
            extended.partition = columns.collect::<Result<_>>()?;
        }
        if extended.stored_columns().is_empty() {
            return Err(Error::invalid("the rows have no column to write, beside those of the partitions. Add one"));
        }
        Ok(extended)
    }

    fn with_fields(&mut self, existing: &Fields, rows: &[FieldRef]) -> Result<Fields> {
        let grown = |column: &FieldRef| match rows.iter().find(|own| own.name() == column.name()) {
            Some(own) => self.grown(column, own),
            None if column.has_write_default() => Err(Error::invalid(format!(
                "the rows lack {:?}, and Mayflow cannot give it the table's default. Add that column",
                column.name()
            ))),
            None => Ok(Field::clone(column)),
        };
        let mut fields = existing.iter().map(grown).collect::<Result<Vec<_>>>()?;
        for own in rows.iter().filter(|own| existing.find(own.name()).is_none()) {
            if let Some(twin) = fields.iter().find(|it| it.name().to_lowercase() == own.name().to_lowercase()) {
                let (own, twin) = (own.name(), twin.name());
                return Err(Error::invalid(format!("a table's readers take {own:?} for {twin:?}. Rename it")));
            }
            fields.push(self.new_field(own.name(), own)?);
        }
        Ok(fields.into())
    }

    /// `existing`, with any fields that only the structs in `own` have.
    fn grown(&mut self, existing: &Field, own: &Field) -> Result<Field> {
        let kind = match (existing.data_type(), parts_of(existing.data_type()), parts_of(own.data_type())) {
            (DataType::Struct(fields), _, given) if matches!(own.data_type(), DataType::Struct(_)) => {
                DataType::Struct(self.with_fields(fields, given)?)
            }
            (DataType::List(_), [item], [given]) => DataType::List(self.grown(item, given)?.into()),
            (DataType::Map(..), [key, value], [_, given]) if matches!(own.data_type(), DataType::Map(..)) => {
                map_of(Field::clone(key), self.grown(value, given)?)
            }
            (kind, ..) => kind.clone(),
        };
        Ok(existing.clone().with_data_type(kind))
    }

    fn new_field(&mut self, name: &str, own: &Field) -> Result<Field> {
        if self.format == TableFormat::Delta && self.last_id.is_some() {
            let advice = "It maps its columns, so add that with its own engine first";
            return Err(Error::invalid(format!("the table has no column {name:?}. {advice}")));
        }
        self.last_id = self.last_id.map(|id| id + 1);
        let is_uuid = own.extension_type_name() == Some("arrow.uuid") && self.format == TableFormat::Iceberg;
        let traits = Traits { id: self.last_id, is_uuid, ..Traits::default() };
        let kind = match (own.data_type(), parts_of(own.data_type())) {
            (DataType::Struct(_), fields @ [_, ..]) => DataType::Struct(self.with_fields(&Fields::empty(), fields)?),
            (DataType::Map(..), [key, value]) => map_of(self.new_field("key", key)?, self.new_field("value", value)?),
            (_, [item]) => DataType::List(self.new_field("element", item)?.into()),
            (kind, _) => self.plain_type(kind).map_err(|advice| {
                Error::invalid(format!("the column {name:?} is {kind}, which the table cannot have. {advice}"))
            })?,
        };
        Ok(traits.field(name, Ok(kind), true))
    }

    /// The table's type that holds the values of `kind`, or else advice.
    fn plain_type(&self, kind: &DataType) -> Result<DataType, &'static str> {
        use DataType::*;
        let is_delta = self.format == TableFormat::Delta;
        Ok(match kind {
            Dictionary(_, values) => self.plain_type(values)?,
            Int8 | Int16 if is_delta => kind.clone(),
            UInt8 if is_delta => Int16,
            Int8 | Int16 | UInt8 | UInt16 => Int32,
            UInt32 => Int64,
            UInt64 => Decimal128(20, 0),
            Float16 => Float32,
            Boolean | Int32 | Int64 | Float32 | Float64 => kind.clone(),
            // Nothing shows the type of a column that has only ever been null, or of an object that has been empty.
            Null | Struct(_) | Utf8 | LargeUtf8 | Utf8View => Utf8,
            FixedSizeBinary(_) if !is_delta => kind.clone(),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
            Date32 | Date64 => Date32,
            Time32(_) | Time64(_) if !is_delta => Time64(TimeUnit::Microsecond),
            Timestamp(_, None) if !self.takes_local_times => {
                return Err("Give it a zone, or turn on the table's feature timestampNtz");
            }
            Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
            &(Decimal32(digits, scale)
            | Decimal64(digits, scale)
            | Decimal128(digits, scale)
            | Decimal256(digits, scale)) => {
                let digits = digits.saturating_add(scale.min(0).unsigned_abs());
                Decimal128(digits.min(DECIMAL128_MAX_PRECISION), scale.clamp(0, DECIMAL128_MAX_PRECISION as i8))
            }
            _ => return Err("Make it a number or text"),
        })
    }

    /// Fails if a column has a type that Arrow lacks.
    pub(crate) fn check_types(&self) -> Result<()> {
        let foreign = find_inside(&self.columns, &|field| field.foreign_type().is_some());
        foreign.map_or(Ok(()), |it| Err(unkept(format_args!("the type {}", it.foreign_type().unwrap_or_default()))))
    }

    /// This latest layout, with what a job that found `base` has added to that in `written`.
    ///
    /// It fails unless the job's files are right for the table as it is now.
    pub fn merged(&self, base: &Self, written: &Self) -> Result<Self> {
        if self == base || self == written {
            return Ok(written.clone());
        }
        let changed =
            |what: &str| Error::invalid(format!("another writer has changed {what} meanwhile. Run the job again"));
        // A table keeps its earlier partitionings in Iceberg, but a new one has no earlier.
        if self.partition != written.partition || (self.spec_id != written.spec_id && !base.is_blank()) {
            return Err(changed("its partitioning"));
        }
        let mut columns = self.columns.to_vec();
        let may_add = self.last_id == base.last_id;
        for column in &written.columns {
            let name = column.name();
            let found = columns.iter().position(|it| it.name().to_lowercase() == name.to_lowercase());
            match (found, base.columns.find(name)) {
                (Some(place), _) if columns[place] == *column => {}
                (Some(place), Some((_, old))) if columns[place] == *old && may_add => columns[place] = column.clone(),
                (None, None) if may_add => columns.push(column.clone()),
                _ => return Err(changed(&format!("its column {name:?}"))),
            }
        }
        let is_needed = |it: &&FieldRef| !it.is_nullable() || it.has_write_default();
        if let Some(column) = columns.iter().filter(is_needed).find(|it| written.columns.find(it.name()).is_none()) {
            return Err(changed(&format!("its column {:?}", column.name())));
        }
        Ok(Self { columns: columns.into(), last_id: self.last_id.max(written.last_id), ..self.clone() })
    }
}

/// The refusal of a table that has a `rule`.
pub(crate) fn unkept(rule: impl std::fmt::Display) -> Error {
    Error::invalid(format!("it has {rule}, which Mayflow cannot keep. Write to another table, and merge from that"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(layout: &Layout, columns: &[(&str, DataType)]) -> Layout {
        let rows: Fields = columns.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true)).collect();
        layout.extended(&rows, &[]).unwrap()
    }

    #[test]
    fn two_writers_may_add_columns_only_if_no_id_or_name_then_means_two_things() {
        for (format, last_id) in [(TableFormat::Delta, None), (TableFormat::Iceberg, Some(0))] {
            let base = with(&Layout::blank(format, last_id), &[("a", DataType::Int64)]);
            let ours = with(&base, &[("b", DataType::Utf8)]);
            assert_eq!(ours.merged(&base, &ours).unwrap(), ours);
            assert!(with(&base, &[("b", DataType::Int64)]).merged(&base, &ours).is_err());
            let theirs = with(&base, &[("c", DataType::Utf8)]);
            assert_eq!(theirs.merged(&base, &base).unwrap(), theirs);
            assert_eq!(theirs.merged(&base, &ours).ok().map(|it| it.columns.len()), last_id.is_none().then_some(3));
        }
    }
}
