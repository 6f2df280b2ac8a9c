//! Opening a table of either format, if this program was built with it.

use mayflow_protocol::{Error, Location, Result, table::TableFormat};

use crate::version::{Opener, Version};

impl Opener<'_> {
    /// The table that has this `name`, which need not exist, at its latest version or at the one that is `wanted`.
    pub async fn open(self, format: TableFormat, name: &Location, wanted: Option<&str>) -> Result<Box<dyn Version>> {
        match format {
            #[cfg(feature = "delta")]
            TableFormat::Delta => Ok(Box::new(crate::delta::Delta::open(self.fs, name, wanted).await?)),
            #[cfg(feature = "iceberg")]
            TableFormat::Iceberg => Ok(Box::new(crate::iceberg::Iceberg::open(self, name, wanted).await?)),
            #[allow(unreachable_patterns)]
            _ => {
                let feature = if format == TableFormat::Delta { "parquet" } else { "iceberg" };
                let advice = format!("Turn on the mayflow crate's feature `{feature}`");
                Err(Error::invalid(format!("this program was built without {format}, which {name} needs. {advice}")))
            }
        }
    }
}

/// Whether this program can open such a table.
pub(crate) fn can_open(format: TableFormat) -> bool {
    match format {
        TableFormat::Delta => cfg!(feature = "delta"),
        TableFormat::Iceberg => cfg!(feature = "iceberg"),
    }
}
