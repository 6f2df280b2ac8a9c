//! Proving that conditional writes work. Some stores ignore the condition, and on those no lock and no log is safe.

use bytes::Bytes;
use mayflow_protocol::{Error, ErrorKind, Location, Result, output::STAGING_FOLDER, spec::JobSpec};

use super::Store;

const CONTENT: Bytes = Bytes::from_static(b"Mayflow writes this to test conditional writes.\n");
const RETRIES: usize = 3;
const NO_FILES_ETAG: &str = "\"00000000000000000000000000000000\"";

impl Store {
    /// Fails unless the store refuses a second create, and the replacing of a version that it does not have.
    pub async fn verify_conditions(&self) -> Result<()> {
        self.try_conditions(&self.layout.probe(), self.layout.root()).await
    }

    /// The same for the output of a job, which leaves nothing there.
    pub async fn verify_conditions_in_output(&self, spec: &JobSpec) -> Result<()> {
        let probe = spec.output.join(format_args!("{STAGING_FOLDER}/probe-{:016x}", spec.write_id));
        let verdict = self.writing(spec).try_conditions(&probe, &spec.output).await;
        if let Err(error) = patiently(|| self.fs.delete(&probe)).await
            && verdict.is_ok()
        {
            tracing::warn!("left a file behind: {error}");
        }
        verdict
    }

    async fn try_conditions(&self, probe: &Location, place: &Location) -> Result<()> {
        let create = async || is_refused(|| self.fs.create(probe, CONTENT), ErrorKind::AlreadyExists).await;
        let ignored = if !create().await? && !create().await? {
            "If-None-Match"
        } else if !is_refused(|| self.fs.replace(probe, CONTENT, NO_FILES_ETAG), ErrorKind::Changed).await? {
            "If-Match"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "{place} ignores conditional writes ({ignored}), so two jobs could both commit there. \
             Use a store that honours them, such as Amazon S3 or MinIO"
        )))
    }
}

async fn is_refused<F: Future<Output = Result<()>>>(write: impl Fn() -> F, refusal: ErrorKind) -> Result<bool> {
    match patiently(write).await {
        Err(error) if error.kind() == refusal => Ok(true),
        other => other.map(|()| false),
    }
}

/// MinIO closes its connection after a refusal, and `object_store` repeats neither a conditional write nor a delete.
async fn patiently<F: Future<Output = Result<()>>>(request: impl Fn() -> F) -> Result<()> {
    let mut answer = request().await;
    for _ in 0..RETRIES {
        if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            answer = request().await;
        }
    }
    answer
}
