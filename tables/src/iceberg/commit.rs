//! The request that adds a snapshot to a table, and perhaps columns and a partitioning.

use std::{collections::BTreeMap, sync::Arc};

use iceberg::{
    io::FileIO,
    spec::{FormatVersion, NestedField, PartitionSpec, Schema, SchemaRef, TableMetadata},
};
use mayflow_protocol::Result;
use serde_json::{Value, json};

use super::{
    Iceberg,
    manifests::{Manifests, Totals},
    notes,
};
use crate::{
    Layout,
    aside::aside,
    iceberg_types::{field_of, refusal, transform_of},
    version::{Change, Draft, NOTE_PREFIX, RUN_PREFIX},
};

/// A table's properties name this many of its latest runs, in case their snapshots expire at once.
const RUNS_KEPT: usize = 100;
/// Each count in a summary, and its word for what is taken away.
const COUNTS: [(&str, &str); 6] = [
    ("data-files", "deleted"),
    ("records", "deleted"),
    ("delete-files", "removed"),
    ("position-deletes", "removed"),
    ("equality-deletes", "removed"),
    ("files-size", "removed"),
];

impl Iceberg {
    pub(super) async fn draft_of(&self, change: Arc<Change>) -> Result<Draft> {
        let (metadata, table, fs) = (self.metadata()?.clone(), self.table(FileIO::new_with_memory())?, self.fs.clone());
        let is_new = self.is_reserved();
        // Two tries of one run must not overwrite each other's files.
        let own = fastrand::u64(..);
        aside(move |caller| {
            let schema = schema_of(&change.layout, &metadata, is_new)?;
            let spec = if is_new {
                spec_of(&change.layout, &schema)?
            } else {
                PartitionSpec::clone(metadata.default_partition_spec())
            };
            let stem =
                format!("{}/{:016x}-{:016x}", metadata.metadata_location().map_err(refusal)?, change.write_id, own);
            let snapshot_id = (change.write_id >> 1).cast_signed().max(1);
            let (draft, totals) = Default::default();
            let mut manifests =
                Manifests { table, fs, caller, change: change.clone(), snapshot_id, stem, draft, totals };
            let (list, numbered_rows) = manifests.write(&schema, &spec)?;
            let mut snapshot = json!({
                "snapshot-id": snapshot_id,
                "timestamp-ms": (change.now_ms as i64).max(metadata.last_updated_ms()),
                "manifest-list": list,
                "summary": summary(&manifests.totals, &metadata, &change),
                "schema-id": schema.schema_id(),
            });
            let numbers = [
                ("parent-snapshot-id", metadata.current_snapshot_id()),
                (
                    "sequence-number",
                    (metadata.format_version() > FormatVersion::V1).then(|| metadata.next_sequence_number()),
                ),
                ("first-row-id", numbered_rows.map(|_| metadata.next_row_id().cast_signed())),
                ("added-rows", numbered_rows.map(u64::cast_signed)),
            ];
            numbers
                .into_iter()
                .filter_map(|(key, it)| Some((key, it?)))
                .for_each(|(key, it)| snapshot[key] = it.into());
            let body = request(&metadata, &schema, &spec, snapshot, &change);
            Ok(Draft { body: body.to_string().into(), ..manifests.draft })
        })
        .await
    }
}

/// The table's current one, if it needs no other.
fn schema_of(layout: &Layout, metadata: &TableMetadata, is_new: bool) -> Result<SchemaRef> {
    let current = metadata.current_schema();
    let existing = |id| current.field_by_id(id).filter(|_| !is_new).map(|field| NestedField::clone(field));
    let fields = layout.columns.iter().map(|column| field_of(column, &existing)).collect::<Result<Vec<_>>>()?;
    if fields == current.as_struct().fields() {
        return Ok(current.clone());
    }
    let id = metadata.schemas_iter().map(|schema| schema.schema_id() + 1).max().unwrap_or(0);
    let schema = Schema::builder().with_schema_id(id).with_identifier_field_ids(current.identifier_field_ids());
    Ok(schema.with_fields(fields).build().map_err(refusal)?.into())
}

/// That of a table which has only been reserved, and so has had the partitioning 0.
fn spec_of(layout: &Layout, schema: &SchemaRef) -> Result<PartitionSpec> {
    let mut spec = PartitionSpec::builder(schema.clone()).with_spec_id((!layout.partition.is_empty()).into());
    for column in &layout.partition {
        spec = spec
            .add_partition_field(&column.source, &column.name, transform_of(&column.transform)?)
            .map_err(refusal)?;
    }
    spec.build().map_err(refusal)
}

fn summary(Totals { added, removed }: &Totals, metadata: &TableMetadata, change: &Change) -> BTreeMap<String, String> {
    let operation = match (removed.is_empty(), added.is_empty()) {
        (true, _) => "append",
        (false, true) => "delete",
        (false, false) => "overwrite",
    };
    let named = [
        vec![("operation", operation.to_owned()), ("app-id", change.job.clone())],
        notes::summary_of(metadata, change),
    ];
    let mut summary: BTreeMap<_, _> = named.into_iter().flatten().map(|(key, text)| (key.to_owned(), text)).collect();
    for (key, word) in COUNTS {
        let (more, fewer) = (added.get(key).copied(), removed.get(key).copied());
        let of_parent = |parent: &iceberg::spec::SnapshotRef| {
            parent.summary().additional_properties.get(&format!("total-{key}"))?.parse::<u64>().ok()
        };
        let before = metadata.current_snapshot().map_or(Some(0), of_parent);
        let total = before.and_then(|before| (before + more.unwrap_or(0)).checked_sub(fewer.unwrap_or(0)));
        let counts = [("added", more), (word, fewer), ("total", total)];
        summary
            .extend(counts.into_iter().filter_map(|(word, count)| Some((format!("{word}-{key}"), count?.to_string()))));
    }
    summary
}

fn request(metadata: &TableMetadata, schema: &Schema, spec: &PartitionSpec, snapshot: Value, change: &Change) -> Value {
    let mut requirements = vec![
        json!({"type": "assert-table-uuid", "uuid": metadata.uuid().to_string()}),
        json!({"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": metadata.current_snapshot_id()}),
        json!({"type": "assert-current-schema-id", "current-schema-id": metadata.current_schema_id()}),
        json!({"type": "assert-default-spec-id", "default-spec-id": metadata.default_partition_spec_id()}),
    ];
    let mut updates = Vec::new();
    if schema.schema_id() != metadata.current_schema_id() {
        requirements.push(
            json!({"type": "assert-last-assigned-field-id", "last-assigned-field-id": metadata.last_column_id()}),
        );
        updates.push(json!({"action": "add-schema", "schema": schema, "last-column-id": change.layout.last_id}));
        updates.push(json!({"action": "set-current-schema", "schema-id": -1}));
    }
    if spec.spec_id() != metadata.default_partition_spec_id() {
        updates.push(json!({"action": "add-spec", "spec": spec}));
        updates.push(json!({"action": "set-default-spec", "spec-id": -1}));
    }
    // The branch keeps its own rules for expiry.
    let mut main = json!(metadata)["refs"]["main"].as_object().cloned().unwrap_or_default();
    let set = [("action", "set-snapshot-ref".into()), ("ref-name", "main".into()), ("type", "branch".into())];
    main.extend(
        set.into_iter().chain([("snapshot-id", snapshot["snapshot-id"].clone())]).map(|(key, it)| (key.to_owned(), it)),
    );
    updates.extend([json!({"action": "add-snapshot", "snapshot": snapshot}), main.into()]);

    let notes = change.notes.iter().map(|(name, value)| (format!("{NOTE_PREFIX}{name}"), value.to_string()));
    updates.push(json!({"action": "set-properties", "updates": notes.collect::<BTreeMap<_, _>>()}));
    let is_run = |key: &&String| key.strip_prefix(NOTE_PREFIX).is_some_and(|name| name.starts_with(RUN_PREFIX));
    let mut runs: Vec<_> = metadata.properties().keys().filter(is_run).collect();
    runs.sort_by_key(|key| std::cmp::Reverse(metadata.properties()[*key].parse::<i64>().ok()));
    updates.extend(runs.get(RUNS_KEPT..).map(|old| json!({"action": "remove-properties", "removals": old})));
    json!({"requirements": requirements, "updates": updates})
}
