//! The crate's reader applies a file's deletes, and gives only the numbers of the rows that are left.
//!
//! Mayflow's own reader then takes those rows, so no value passes from the crate's version of Arrow to ours.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use iceberg::{
    Runtime,
    arrow::ArrowReaderBuilder,
    metadata_columns::RESERVED_FIELD_ID_POS,
    scan::{FileScanTask, FileScanTaskDeleteFile},
    spec::{DataFileFormat, NameMapping, SchemaRef},
};
use iceberg_arrow::{cast::AsArray, types::Int64Type};
use mayflow_io::fs::FileSystem;
use mayflow_protocol::{Error, Result};
use serde::{Deserialize, Serialize};

use super::storage::Reader;
use crate::iceberg_types::refusal;

const BATCH_ROWS: usize = 8192;

/// Those that apply to one file.
#[derive(Serialize, Deserialize)]
pub(crate) struct DeleteFiles {
    /// The file's name, exactly as those have it.
    pub(super) path: String,
    pub(super) files: Vec<FileScanTaskDeleteFile>,
}

/// What the files of a snapshot share.
#[derive(Serialize, Deserialize)]
pub(super) struct Context {
    pub(super) schema: SchemaRef,
    pub(super) mapping: Option<Arc<NameMapping>>,
}

impl DeleteFiles {
    pub(crate) async fn for_each_kept(
        self,
        fs: &Arc<dyn FileSystem>,
        size: u64,
        context: &str,
        keep: &mut (dyn FnMut(u64) -> Result<()> + Send),
    ) -> Result<()> {
        let Context { schema, mapping } =
            serde_json::from_str(context).map_err(|error| Error::corrupt(error.to_string()))?;
        let task = FileScanTask::builder()
            .with_data_file_path(self.path)
            .with_data_file_format(DataFileFormat::Parquet)
            .with_file_size_in_bytes(size)
            .with_start(0)
            .with_length(0)
            .with_schema(schema)
            .with_name_mapping(mapping)
            .with_project_field_ids(vec![RESERVED_FIELD_ID_POS])
            .with_deletes(self.files)
            .with_case_sensitive(true)
            .build();
        let failed = |error| refusal(error).context("cannot apply its deletes");
        let reader = ArrowReaderBuilder::new(Reader::new(fs).file_io(), Runtime::current())
            .with_data_file_concurrency_limit(1)
            .with_row_group_filtering_enabled(false)
            .with_batch_size(BATCH_ROWS);
        let mut batches = reader.build().read(futures::stream::iter([task]).boxed()).map_err(failed)?.stream();
        while let Some(batch) = batches.try_next().await.map_err(failed)? {
            let rows = batch.columns().first().and_then(|rows| rows.as_primitive_opt::<Int64Type>());
            let rows = rows.ok_or_else(|| Error::other("the rows that its deletes leave have no numbers"))?;
            rows.values().iter().try_for_each(|row| keep(row.cast_unsigned()))?;
        }
        Ok(())
    }
}
