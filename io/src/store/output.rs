//! What a job's output folder says of who wrote it.

use mayflow_protocol::{
    Error, ErrorKind, Location, Remedy, Result,
    output::{STAGING_FOLDER, SUCCESS_FILE, SuccessMarker},
    spec::JobSpec,
};

use super::Store;
use crate::fs::{Children, IfDenied, has_hidden_folder, if_found};

/// Whose a file in an output is, as one job sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// There is no such file.
    Absent,
    /// This job's.
    Ours,
    /// Another job's, or another tool's.
    Theirs,
}

impl Store {
    /// Fails unless the job may write to its output, as that is now.
    pub async fn check_output(&self, spec: &JobSpec) -> Result<()> {
        if spec.table.is_some() {
            return self.check_place_of_table(spec).await;
        }
        if spec.is_in_place() {
            return self.check_in_place(spec).await;
        }
        let absent = self.check_absent(&spec.output);
        let folder = spec.output.parent().filter(|_| !spec.output.is_within(&self.layout.intermediates()));
        let Some(folder) = folder else { return absent.await };
        let (absent, outside) =
            tokio::join!(biased; absent, self.check_outside_tables(spec, &folder, IfDenied::NoTable));
        absent.and(outside)
    }

    /// Fails if `output` exists. The staging folder of a job that died does not count.
    pub async fn check_absent(&self, output: &Location) -> Result<()> {
        let (file, children) = tokio::try_join!(self.fs.head(output), self.fs.children(output))?;
        let only_staging =
            |children: Children| children.files.is_empty() && children.folders == [output.join(STAGING_FOLDER)];
        if file.is_none() && children.is_none_or(only_staging) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::AlreadyExists, format!("the output {output} already exists"))
            .with_remedy(Remedy::ChooseOutput))
    }

    /// The `_SUCCESS` of `output`, if a job wrote it.
    pub async fn success_marker(&self, output: &Location) -> Result<Option<SuccessMarker>> {
        let content = if_found(self.fs.get(&output.join(SUCCESS_FILE)).await)?;
        Ok(content.and_then(|content| serde_json::from_slice(&content).ok()))
    }

    /// The folders above `output` that have a marker of ours, and whose readers would read it, with those markers.
    pub async fn markers_above(&self, output: &Location) -> Result<Vec<(Location, SuccessMarker)>> {
        if self.layout.is_intermediate(output) {
            return Ok(Vec::new());
        }
        let above = std::iter::successors(output.parent(), Location::parent);
        let shows_it = |folder: &Location| output.below(folder).is_some_and(|path| !has_hidden_folder(path));
        let look = async |folder: Location| match self.success_marker(&folder).await {
            Ok(marker) => Ok(marker.map(|marker| (folder, marker))),
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            // The job's permissions may end at its output.
            Err(_) => Ok(None),
        };
        let looks: Vec<_> = above.take_while(shows_it).filter(|folder| *folder != folder.root()).map(look).collect();
        Ok(futures::future::try_join_all(looks).await?.into_iter().flatten().collect())
    }

    /// Whose `_SUCCESS` is in the job's output.
    pub async fn mark_on_output(&self, spec: &JobSpec) -> Result<Mark> {
        let Some(content) = if_found(self.fs.get(&spec.output.join(SUCCESS_FILE)).await)? else {
            return Ok(Mark::Absent);
        };
        match serde_json::from_slice::<SuccessMarker>(&content) {
            Ok(marker) if marker.write_id == spec.write_id => Ok(Mark::Ours),
            _ => Ok(Mark::Theirs),
        }
    }
}
