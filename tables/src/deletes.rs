//! Which rows of a table's file are still there. Each format's own library works that out.

use std::sync::Arc;

use mayflow_io::fs::FileSystem;
use mayflow_protocol::{Error, Result, plan::FileRange};

use crate::version::Deletes;

/// Calls `mark` with the number of each row of `file` that is deleted, or else of each that is kept.
pub async fn mark_rows(
    fs: &Arc<dyn FileSystem>,
    file: &FileRange,
    mark: &mut (dyn FnMut(u64) -> Result<()> + Send),
) -> Result<Marked> {
    let deletes = file.table.as_ref().and_then(|table| table.deletes.as_deref());
    let Some((deletes, version)) = deletes.zip(file.table_version()) else { return Ok(Marked::Deleted) };
    let damaged = |error| Error::corrupt(format!("the plan's list of its deletes is damaged: {error}"));
    match serde_json::from_str::<Deletes>(deletes).map_err(damaged)? {
        #[cfg(feature = "delta")]
        Deletes::Delta(vector) => {
            crate::delta::Vector(vector).deleted_rows(fs, &version.context).await?.into_iter().try_for_each(mark)?;
            Ok(Marked::Deleted)
        }
        #[cfg(feature = "iceberg")]
        Deletes::Iceberg(files) => {
            let files: crate::iceberg::DeleteFiles = serde_json::from_value(files).map_err(damaged)?;
            files.for_each_kept(fs, file.size, &version.context, mark).await.map(|()| Marked::Kept)
        }
        #[allow(unreachable_patterns)]
        _ => Err(Error::invalid("this program was built without its table's format. Turn on that feature")),
    }
}

/// Which rows have been marked.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Marked {
    Deleted,
    Kept,
}
