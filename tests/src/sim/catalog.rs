//! An Iceberg catalog with one table. Its calls fail as those of the store do.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use mayflow_io::{
    catalog::{Catalog, Catalogs, Connection},
    store::Store,
};
use mayflow_protocol::{Error, Location, Result};
use serde_json::{Value, json};

use super::{
    fs::SimFs,
    lakes::lake_folder,
    world::{State, location},
};

fn metadata_file() -> Location {
    lake_folder().join("metadata/current.json")
}

impl SimFs {
    pub(super) fn into_store(self) -> Store {
        Store { catalogs: Arc::new(self.clone()), ..Store::new(Arc::new(self), location("store")) }
    }
}

impl State {
    pub(super) fn iceberg_metadata(&self) -> Option<Value> {
        self.files.get(&metadata_file()).map(|json| serde_json::from_slice(json).unwrap())
    }
}

#[async_trait]
impl Catalogs for SimFs {
    async fn connect(&self, _: &Catalog) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Connection for SimFs {
    async fn load(&self, _: &str) -> Result<Option<Bytes>> {
        let answer = |metadata| json!({"metadata": metadata}).to_string().into();
        self.call("loads", &lake_folder(), move |state| Ok(state.iceberg_metadata().map(answer))).await
    }

    async fn create(&self, _: &str, request: Value) -> Result<()> {
        let metadata = json!({
            "format-version": 2,
            "table-uuid": "00000000-0000-0000-0000-000000000001",
            "location": lake_folder(),
            "last-sequence-number": 0,
            "last-updated-ms": 0,
            "last-column-id": 1,
            "schemas": [request["schema"]],
            "current-schema-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "default-spec-id": 0,
            "last-partition-id": 999,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "snapshots": [],
            "properties": {},
        });
        self.call("reserves", &lake_folder(), move |state| {
            state.files.entry(metadata_file()).or_insert(metadata.to_string().into());
            Ok(())
        })
        .await
    }

    async fn commit(&self, _: &str, request: Bytes) -> Result<bool> {
        let request: Value = serde_json::from_slice(&request).unwrap();
        self.call("commits to", &lake_folder(), move |state| {
            let mut metadata = state.iceberg_metadata().unwrap();
            if !request["requirements"].as_array().unwrap().iter().all(|it| holds(it, &metadata)) {
                state.count("commits that a rival got ahead of");
                return Ok(false);
            }
            request["updates"].as_array().unwrap().iter().try_for_each(|update| apply(update, &mut metadata))?;
            state.files.insert(metadata_file(), metadata.to_string().into());
            Ok(true)
        })
        .await
    }
}

fn holds(requirement: &Value, metadata: &Value) -> bool {
    let (own, theirs) = match requirement["type"].as_str().unwrap() {
        "assert-table-uuid" => ("uuid", "table-uuid"),
        "assert-ref-snapshot-id" => ("snapshot-id", "current-snapshot-id"),
        "assert-last-assigned-field-id" => ("last-assigned-field-id", "last-column-id"),
        other => (&other["assert-".len()..], &other["assert-".len()..]),
    };
    requirement[own] == metadata[theirs]
}

fn apply(update: &Value, metadata: &mut Value) -> Result<()> {
    match update["action"].as_str().unwrap() {
        "add-schema" => {
            metadata["schemas"].as_array_mut().unwrap().push(update["schema"].clone());
            metadata["last-column-id"] = update["last-column-id"].clone();
        }
        "set-current-schema" => {
            metadata["current-schema-id"] = (metadata["schemas"].as_array().unwrap().len() - 1).into()
        }
        "add-snapshot" => {
            let (snapshot, all) = (&update["snapshot"], metadata["snapshots"].as_array_mut().unwrap());
            if all.iter().any(|other| other["snapshot-id"] == snapshot["snapshot-id"]) {
                return Err(Error::invalid("the table has a snapshot with that ID"));
            }
            all.push(snapshot.clone());
            metadata["last-sequence-number"] = snapshot["sequence-number"].clone();
            metadata["last-updated-ms"] = snapshot["timestamp-ms"].clone();
        }
        "set-snapshot-ref" => {
            metadata["current-snapshot-id"] = update["snapshot-id"].clone();
            metadata["refs"] = json!({"main": {"snapshot-id": update["snapshot-id"], "type": "branch"}});
        }
        "set-properties" => {
            metadata["properties"].as_object_mut().unwrap().extend(update["updates"].as_object().unwrap().clone());
        }
        other => panic!("the catalog has no update {other}"),
    }
    Ok(())
}
