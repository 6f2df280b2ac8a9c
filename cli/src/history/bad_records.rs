//! The first of the records that a job has set aside.

use mayflow_io::store::Store;
use mayflow_protocol::{Result, output::BAD_RECORDS_FOLDER, spec::JobSpec};
use serde::Deserialize;

const SHOWN: usize = 20;
/// Of each file. An entry that goes on past this is not shown.
const BYTES_READ: u64 = 1 << 20;

/// A line of `_bad_records/`. That of a damaged file has no record.
#[derive(Deserialize)]
pub(crate) struct BadRecord {
    pub(crate) file: String,
    pub(crate) offset: Option<u64>,
    #[serde(alias = "record_hex")]
    pub(crate) record: Option<String>,
    pub(crate) error: String,
}

impl BadRecord {
    pub(crate) async fn first_of(store: &Store, spec: &JobSpec) -> Result<Vec<Self>> {
        let fs = store.fs_for(spec);
        let files = fs.list(&spec.output.join(BAD_RECORDS_FOLDER), None).await?;
        let mut records = Vec::new();
        for file in files.iter().filter(|file| file.size > 0 && spec.has_written(file.location.name())).take(SHOWN) {
            let (start, _) = fs.get_start(&file.location, BYTES_READ).await?;
            let entries = serde_json::Deserializer::from_slice(&start).into_iter().map_while(serde_json::Result::ok);
            records.extend(entries.take(SHOWN - records.len()).collect::<Vec<Self>>());
            if records.len() == SHOWN {
                break;
            }
        }
        Ok(records)
    }
}
