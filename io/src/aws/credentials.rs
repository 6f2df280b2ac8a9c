//! The environment's credentials, from `aws-config`: `object_store` reads neither profiles nor SSO itself.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_credential_types::provider::ProvideCredentials;
use mayflow_protocol::{BoxError, Error, ErrorKind, Result};
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

/// Retries reuse a request's first signature, so it must stay valid through them.
const REFRESH_MARGIN: Duration = Duration::from_secs(10 * 60);
/// Some sources keep handing out the old keys inside the margin.
const MIN_LIFETIME: Duration = Duration::from_secs(30);

/// The region and the credentials that the environment gives.
#[derive(Debug)]
pub(crate) struct Credentials {
    pub(crate) region: String,
    pub(super) config: aws_config::SdkConfig,
    cached: Mutex<Option<(Arc<AwsCredential>, Option<SystemTime>)>>,
}

impl Credentials {
    pub(crate) async fn load() -> Self {
        crate::process::install_tls();
        let config = aws_config::load_from_env().await;
        Self {
            region: config.region().map_or("us-east-1".to_owned(), ToString::to_string),
            config,
            cached: Mutex::new(None),
        }
    }

    /// Where `service` is in `region`. It follows `AWS_USE_DUALSTACK_ENDPOINT`, as AWS's own tools do.
    pub(crate) fn endpoint(&self, service: &str, region: &str) -> String {
        format!("https://{}", host(service, region, self.config.use_dual_stack() == Some(true)))
    }

    pub(crate) async fn current(&self) -> Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        let now = SystemTime::now();
        if let Some((credential, refresh_at)) = &*cached
            && refresh_at.is_none_or(|refresh_at| now < refresh_at)
        {
            return Ok(credential.clone());
        }
        let provider = self.config.credentials_provider().ok_or_else(|| missing("no source is configured".into()))?;
        let fresh = provider.provide_credentials().await.map_err(|error| missing(error.into()))?;
        // Both go into headers, and the signer panics on what a header cannot hold.
        let in_headers = [fresh.access_key_id(), fresh.session_token().unwrap_or_default()].concat();
        if !in_headers.chars().all(|c| c.is_ascii_graphic()) {
            return Err(Error::invalid("the AWS key's ID or token has a space or a line end in it. Remove that"));
        }
        let credential = Arc::new(AwsCredential {
            key_id: fresh.access_key_id().to_owned(),
            secret_key: fresh.secret_access_key().to_owned(),
            token: fresh.session_token().map(str::to_owned),
        });
        let refresh_at = fresh.expiry().map(|expiry| (expiry - REFRESH_MARGIN).max(now + MIN_LIFETIME));
        *cached = Some((credential.clone(), refresh_at));
        Ok(credential)
    }
}

fn host(service: &str, region: &str, needs_ipv6: bool) -> String {
    match (service, needs_ipv6) {
        (_, false) | ("secretsmanager", _) => format!("{service}.{region}.amazonaws.com"),
        ("s3", true) => format!("s3.dualstack.{region}.amazonaws.com"),
        (_, true) => format!("{service}.{region}.api.aws"),
    }
}

/// A region becomes part of a host's name, so whoever names one must not be able to choose the rest.
pub(crate) fn is_region(text: &str) -> bool {
    (1..=40).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn missing(cause: BoxError) -> Error {
    let cause = Error::from(cause).to_string();
    Error::new(
        ErrorKind::Denied,
        format!(
            "found no AWS credentials ({}). Run `aws login` or `aws sso login`, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID \
             and AWS_SECRET_ACCESS_KEY. For a profile with `mfa_serial`, `aws configure export-credentials` prints those",
            mayflow_protocol::abridge(cause.lines().next().unwrap_or_default(), 400)
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_service_has_a_host_for_ipv6() {
        for (service, expected) in [
            ("lambda", "lambda.eu-west-3.api.aws"),
            ("ecs", "ecs.eu-west-3.api.aws"),
            ("ssm", "ssm.eu-west-3.api.aws"),
            ("secretsmanager", "secretsmanager.eu-west-3.amazonaws.com"),
            ("s3", "s3.dualstack.eu-west-3.amazonaws.com"),
        ] {
            assert_eq!(host(service, "eu-west-3", true), expected);
            assert_eq!(host(service, "eu-west-3", false), format!("{service}.eu-west-3.amazonaws.com"));
        }
        assert!(!is_region("example.com/"));
    }
}
