//! The actions of a commit.
//!
//! They are written here, because the kernel's transactions refuse every table of a writer version from 3 to 6, such as
//! any that has a change feed, whether or not it has a rule that would be broken.

use std::{collections::BTreeMap, sync::Arc};

use arrow_schema::{DataType, FieldRef};
use mayflow_protocol::{
    Error, Result,
    file::PendingUpload,
    table::{ColumnStatistics, TableEntry},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Added, Delta, engine::Engine, is_local_time, schema::json_of_type};
use crate::{
    TableColumn,
    schema::find_inside,
    version::{Change, Draft, NOTE_PREFIX, Scannable, Scope},
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'=');
/// As many as Delta's own writers give statistics for.
const INDEXED_COLUMNS: usize = 32;

impl Delta {
    pub(super) async fn draft_of(&self, change: Arc<Change>) -> Result<Draft> {
        let (mut draft, removals) = self.removals(change.clone()).await?;
        let mut actions = vec![json!({"commitInfo": self.commit_info(&change).await?})];
        actions.extend(self.definition(&change));
        let notes = change.notes.iter().map(|(name, version)| {
            json!({"txn": {"appId": format!("{NOTE_PREFIX}{name}"), "version": version, "lastUpdated": change.now_ms}})
        });
        actions.extend(notes);
        let mut additions = change.files.iter().map(|file| self.addition(file, &change)).collect::<Result<Vec<_>>>()?;
        actions.extend(self.track_rows(&mut additions, &change.files).await?);
        actions.extend(additions.into_iter().map(|add| json!({"add": add})));
        draft.body = (actions.iter().map(|action| format!("{action}\n")).collect::<String>() + &removals).into();
        Ok(draft)
    }

    /// Each is a line.
    async fn removals(&self, change: Arc<Change>) -> Result<(Draft, String)> {
        if matches!(change.scope, Scope::Nothing) {
            return Ok(Default::default());
        }
        let take = move |(draft, lines): &mut (Draft, String), file: Added, partition| {
            let stats = file.stats.and_then(|stats| serde_json::from_str::<Value>(&stats).ok());
            let deleted = file.deletion_vector.as_ref().and_then(|vector| vector.0["cardinality"].as_u64());
            let rows = stats.and_then(|stats| stats["numRecords"].as_u64()?.checked_sub(deleted.unwrap_or(0)));
            if draft.weigh(&change.scope, &file.path, partition, rows)? {
                let remove = json!({
                    "path": file.path,
                    "deletionTimestamp": change.now_ms,
                    "dataChange": true,
                    "extendedFileMetadata": true,
                    "partitionValues": file.file_constant_values.partition_values,
                    "size": file.size,
                    "deletionVector": file.deletion_vector,
                    "baseRowId": file.file_constant_values.base_row_id,
                    "defaultRowCommitVersion": file.file_constant_values.default_row_commit_version,
                });
                *lines += &format!("{}\n", json!({"remove": remove}));
            }
            Ok(())
        };
        self.fold_files(None, Default::default(), take).await
    }

    async fn commit_info(&self, change: &Change) -> Result<Value> {
        let is_append = matches!(change.scope, Scope::Nothing);
        let mut info = json!({
            "timestamp": change.now_ms,
            "operation": "WRITE",
            "operationParameters": {"mode": if is_append { "Append" } else { "Overwrite" }},
            "isBlindAppend": is_append,
            "engineInfo": concat!("Mayflow/", env!("CARGO_PKG_VERSION")),
            "userMetadata": change.job,
        });
        if let Some(snapshot) = self.snapshot.clone().filter(|_| self.is_set("delta.enableInCommitTimestamps")) {
            let last = self.files.with_kernel(move |engine| snapshot.get_in_commit_timestamp(engine)).await?;
            info["inCommitTimestamp"] = (change.now_ms as i64).max(last.map_or(0, |last| last + 1)).into();
        }
        Ok(info)
    }

    /// The protocol and the metadata of a new table, or the metadata of one that gains columns.
    fn definition(&self, Change { layout, write_id, now_ms, .. }: &Change) -> Vec<Value> {
        let schema = json_of_type(&DataType::Struct(layout.columns.clone()), &self.schema);
        if self.snapshot.is_some() {
            let mut metadata = self.metadata.clone();
            metadata["schemaString"] = schema.to_string().into();
            return Vec::from_iter((schema != self.schema).then(|| json!({"metaData": metadata})));
        }
        let protocol = match find_inside(&layout.columns, &is_local_time) {
            None => json!({"minReaderVersion": 1, "minWriterVersion": 2}),
            Some(_) => json!({
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": ["timestampNtz"],
                "writerFeatures": ["timestampNtz"],
            }),
        };
        let id = format!("{write_id:016x}{now_ms:016x}");
        let metadata = json!({
            "id": format!("{}-{}-{}-{}-{}", &id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": schema.to_string(),
            "partitionColumns": Vec::from_iter(layout.partition.iter().map(|column| &column.source)),
            "configuration": {},
            "createdTime": now_ms,
        });
        vec![json!({"protocol": protocol}), json!({"metaData": metadata})]
    }

    fn addition(&self, file: &PendingUpload, Change { written, now_ms, .. }: &Change) -> Result<Value> {
        let stray = || Error::corrupt(format!("{} is no file of the table", file.location));
        let (name, entry) = file.location.below(&self.root).zip(file.entry.as_deref()).ok_or_else(stray)?;
        let values = written.partition.iter().zip(&entry.partition).map(|(column, text)| {
            let key = written.columns.find(&column.source).map(|(_, source)| source.stored_names().concat());
            let is_instant = matches!(column.kind, DataType::Timestamp(_, Some(_)));
            (key.unwrap_or_default(), text.as_ref().map(|text| if is_instant { iso(text, "Z") } else { text.clone() }))
        });
        Ok(json!({
            "path": utf8_percent_encode(name, ESCAPED).to_string(),
            "partitionValues": values.collect::<BTreeMap<_, _>>(),
            "size": file.size,
            "modificationTime": now_ms,
            "dataChange": true,
            "stats": statistics(&written.stored_columns(), entry, file.rows.unwrap_or(0)),
        }))
    }

    /// Numbers the new rows, if the table does that. Returns the action that says how far it has got.
    async fn track_rows(&self, additions: &mut [Value], files: &[PendingUpload]) -> Result<Option<Value>> {
        let is_tracked = self.has_feature("rowTracking") && !self.is_set("delta.rowTrackingSuspended");
        let Some(snapshot) = self.snapshot.clone().filter(|_| is_tracked) else { return Ok(None) };
        let read = move |engine: &Engine| snapshot.get_row_tracking_high_water_mark(engine);
        let mut last = self.files.with_kernel(read).await?.unwrap_or(-1);
        for (addition, file) in additions.iter_mut().zip(files) {
            addition["baseRowId"] = (last + 1).into();
            addition["defaultRowCommitVersion"] = self.place().0.into();
            last += file.rows.unwrap_or(0) as i64;
        }
        let configuration = json!({"rowIdHighWaterMark": last}).to_string();
        Ok(Some(
            json!({"domainMetadata": {"domain": "delta.rowTracking", "configuration": configuration, "removed": false}}),
        ))
    }
}

fn iso(time: &str, zone: &str) -> String {
    time.replacen(' ', "T", 1) + zone
}

/// It is put together as text, so that a decimal keeps its digits.
fn statistics(columns: &[FieldRef], entry: &TableEntry, rows: u64) -> String {
    let object = |value: &dyn Fn(&ColumnStatistics, &DataType) -> Option<String>| {
        let mut leaves = (0..).map(|leaf| entry.statistics.iter().find(|it| it.leaf == leaf && leaf < INDEXED_COLUMNS));
        object_of(columns, &mut |kind| value(leaves.next()??, kind))
    };
    // Spark puts NaN above every number.
    let bounds = |it: &ColumnStatistics, kind: &DataType| {
        it.bounds.clone().filter(|_| !kind.is_floating() || it.nans == Some(0))
    };
    let least = object(&|it, kind| bound(bounds(it, kind)?.0, kind));
    let greatest = object(&|it, kind| bound(bounds(it, kind)?.1, kind));
    let nulls = object(&|it, _| Some(it.nulls.to_string()));
    format!(r#"{{"numRecords":{rows},"minValues":{least},"maxValues":{greatest},"nullCount":{nulls}}}"#)
}

/// Calls `value` for each leaf in turn.
fn object_of(columns: &[FieldRef], value: &mut dyn FnMut(&DataType) -> Option<String>) -> String {
    let field = |column: &FieldRef| {
        let json = match column.data_type() {
            DataType::Struct(fields) => Some(object_of(fields, value)).filter(|object| object != "{}")?,
            kind if kind.is_nested() => return None,
            kind => value(kind)?,
        };
        Some(format!("{}:{json}", Value::from(column.stored_names().concat())))
    };
    format!("{{{}}}", Vec::from_iter(columns.iter().filter_map(field)).join(","))
}

fn bound(text: String, kind: &DataType) -> Option<String> {
    // A year that has a sign would spoil the statistics of the whole file, for some readers.
    let is_usual = text.starts_with(|first: char| first.is_ascii_digit());
    match kind {
        DataType::Utf8 => Some(Value::from(text).to_string()),
        DataType::Date32 if is_usual => Some(format!("\"{text}\"")),
        DataType::Timestamp(_, zone) if is_usual => {
            Some(format!("\"{}\"", iso(&text, zone.as_ref().map_or("", |_| "Z"))))
        }
        _ => ((kind.is_numeric() || *kind == DataType::Boolean) && !text.ends_with("Infinity")).then_some(text),
    }
}
