//! Which rows of a table's file are still there. Each format's own library works that out.

use std::sync::Arc;

use mayflow_io::fs::FileSystem;
use mayflow_protocol::{Error, Result, plan::FileRange};
use serde::{Deserialize, Serialize};

/// What [`TableFile::deletes`](mayflow_protocol::table::TableFile::deletes) holds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Deletes {
    #[cfg(feature = "delta")]
    Delta(crate::delta::Vector),
    #[cfg(feature = "iceberg")]
    Iceberg(crate::iceberg::DeleteFiles),
}

/// Calls `mark` with the number of each row of `file` that is deleted, or else of each that is kept.
pub async fn mark_rows(
    fs: &Arc<dyn FileSystem>,
    file: &FileRange,
    mark: &mut (dyn FnMut(u64) -> Result<()> + Send),
) -> Result<Marked> {
    let deletes = file.table.as_ref().and_then(|table| table.deletes.as_deref());
    let Some((deletes, version)) = deletes.zip(file.table_version()) else { return Ok(Marked::Deleted) };
    let left_out = |_| Error::invalid("this program was built without its table's format. Turn on that feature");
    match serde_json::from_str(deletes).map_err(left_out)? {
        #[cfg(feature = "delta")]
        Deletes::Delta(vector) => {
            vector.deleted_rows(fs, &version.context).await?.into_iter().try_for_each(mark)?;
            Ok(Marked::Deleted)
        }
        #[cfg(feature = "iceberg")]
        Deletes::Iceberg(files) => {
            files.for_each_kept(fs, file.size, &version.context, mark).await.map(|()| Marked::Kept)
        }
        #[allow(unreachable_patterns)]
        _ => Err(Error::corrupt("its deletes are of no known kind")),
    }
}

/// Which rows have been marked.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Marked {
    Deleted,
    Kept,
}
