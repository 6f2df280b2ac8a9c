//! The tables that a job's output lies inside, as `t/dt=1` does in `t`. Their markers must name its files too.

use std::collections::{BTreeMap, BTreeSet};

use mayflow_protocol::{Error, ErrorKind, Location, Result, output::SUCCESS_FILE};

use super::{Writer, marker};

impl Writer<'_> {
    pub(super) async fn enclosing_tables(self) -> Result<Vec<Location>> {
        let markers = self.store.markers_above(&self.spec.output).await?;
        Ok(markers.into_iter().map(|(table, _)| table).collect())
    }

    /// Makes the markers of `tables` agree with the output's own.
    pub(super) async fn update(self, tables: &[Location]) -> Result<()> {
        for table in tables {
            let failed = |error: Error| error.context(format_args!("cannot bring the marker of {table} up to date"));
            self.update_one(table).await.map_err(failed)?;
        }
        Ok(())
    }

    /// The inner marker is read after the outer, so a JobTracker that lags behind never writes an older list.
    async fn update_one(self, table: &Location) -> Result<()> {
        let Self { store, spec, .. } = self;
        let file = table.join(SUCCESS_FILE);
        let Some(version) = store.fs.head(&file).await? else { return Ok(()) };
        let Some(mut outer) = store.success_marker(table).await? else { return Ok(()) };
        let Some(inner) = store.success_marker(&spec.output).await? else { return Ok(()) };
        let folder = format!("{}/", spec.output.below(table).unwrap_or_default());
        let new: BTreeSet<_> = inner.parts.iter().map(|name| format!("{folder}{name}")).collect();
        let old: BTreeSet<_> = outer.parts.extract_if(.., |name| name.starts_with(&folder)).collect();
        let new_sizes: BTreeMap<_, _> =
            inner.sizes.iter().map(|(name, size)| (format!("{folder}{name}"), *size)).collect();
        let old_sizes: BTreeMap<_, _> = outer.sizes.extract_if(.., |name, _| name.starts_with(&folder)).collect();
        if new == old && new_sizes == old_sizes {
            return Ok(());
        }
        if spec.replaces_files() {
            marker::discount(&mut outer.appends, old.difference(&new).map(String::as_str));
        }
        outer.rows.retain(|name, _| !name.starts_with(&folder));
        outer.rows.extend(inner.rows.iter().map(|(name, rows)| (format!("{folder}{name}"), *rows)));
        outer.parts.extend(new);
        outer.sizes.extend(new_sizes);
        match store.fs.replace(&file, marker::encode(&outer)?, &version.etag).await {
            // A job that writes to another of its partitions has got there first.
            Err(error) if error.kind() == ErrorKind::Changed => {
                Err(Error::new(ErrorKind::Unavailable, error.to_string()))
            }
            replaced => replaced,
        }
    }
}
