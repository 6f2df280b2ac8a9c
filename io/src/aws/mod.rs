//! The calls that Mayflow makes to AWS, other than to S3. `object_store` signs them, which saves four large SDK crates.

mod credentials;
mod ecs;
mod lambda;
mod secrets;

use std::time::Duration;

use aws_credential_types::provider::ProvideCredentials;
use bytes::Bytes;
pub(crate) use credentials::{Credentials, is_region};
pub use ecs::ServiceState;
use mayflow_protocol::{BoxError, Error, ErrorKind, Result, abridge};
use object_store::{
    ClientOptions,
    aws::AwsAuthorizer,
    client::{HttpClient, HttpConnector, ReqwestConnector},
};
pub use secrets::{read_secret, read_secret_patiently};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A client for Lambda, ECS, Secrets Manager, SSM and STS. It never retries: its callers decide that.
pub struct Aws {
    credentials: Credentials,
    http: HttpClient,
}

/// One service in one region.
#[derive(Clone, Copy)]
struct Api<'a> {
    service: &'a str,
    region: &'a str,
}

impl<'a> Api<'a> {
    /// The one that an ARN belongs to, and the name that it has there.
    fn of(arn: &'a str) -> Option<(Self, &'a str)> {
        let ["arn", _, service, region, _, name] = arn.splitn(6, ':').collect::<Vec<_>>()[..] else { return None };
        is_region(region).then_some((Self { service, region }, name))
    }
}

impl Aws {
    /// A client with the environment's region and credentials.
    pub async fn load() -> Result<Self> {
        Self::with_timeout(TIMEOUT).await
    }

    /// The same, for calls that take longer.
    pub async fn with_timeout(timeout: Duration) -> Result<Self> {
        let credentials = Credentials::load().await;
        let options = ClientOptions::new().with_timeout(timeout).with_allow_http(true);
        let http = ReqwestConnector::default().connect(&options).map_err(BoxError::from)?;
        Ok(Self { credentials, http })
    }

    /// `sts:AssumeRole`. Returns the role's keys, which last an hour, as environment variables.
    pub async fn assume_role(&self, arn: &str) -> Result<Vec<(&'static str, String)>> {
        let config = &self.credentials.config;
        // The SDK refuses to be given both an endpoint and the kind of endpoint to choose.
        let needs_ipv6 = config.use_dual_stack() == Some(true) && config.endpoint_url().is_none();
        let config = config.to_builder().use_dual_stack(needs_ipv6).build();
        let role = aws_config::sts::AssumeRoleProvider::builder(arn).session_name("mayflow-task");
        let keys = role.configure(&config).build().await.provide_credentials().await;
        let keys =
            keys.map_err(|error| Error::from(BoxError::from(error)).context(format_args!("cannot assume {arn}")))?;
        Ok(vec![
            ("AWS_ACCESS_KEY_ID", keys.access_key_id().to_owned()),
            ("AWS_SECRET_ACCESS_KEY", keys.secret_access_key().to_owned()),
            ("AWS_SESSION_TOKEN", keys.session_token().unwrap_or_default().to_owned()),
        ])
    }

    fn url(&self, Api { service, region }: Api<'_>, path: &str) -> String {
        match self.credentials.config.endpoint_url() {
            Some(endpoint) => format!("{}{path}", endpoint.trim_end_matches('/')),
            None => format!("{}{path}", self.credentials.endpoint(service, region)),
        }
    }

    /// Calls a service whose one path takes and gives JSON.
    async fn call(&self, api: Api<'_>, target: &str, request: Value) -> Result<Value> {
        let call = http::Request::post(self.url(api, "/")).header("x-amz-target", target);
        let answer = self.send(api, call, request.to_string()).await?;
        // The parser's own message could quote a secret.
        serde_json::from_slice(answer.body()).map_err(|_| Error::other("the answer is not JSON"))
    }

    async fn send(&self, api: Api<'_>, request: http::request::Builder, body: String) -> Result<http::Response<Bytes>> {
        let Api { service, region } = api;
        let request = request.header("content-type", "application/x-amz-json-1.1");
        let mut request = request.body(body.into()).map_err(BoxError::from)?;
        let credential = self.credentials.current().await?;
        AwsAuthorizer::new(&credential, service, region).try_authorize(&mut request, None).map_err(BoxError::from)?;
        let unreachable = |error| {
            let cause = Error::from(BoxError::from(error));
            let advice = "A function in a VPC needs a route to it, or an endpoint";
            Error::new(ErrorKind::Unavailable, format!("{service} in {region} does not answer ({cause}). {advice}"))
        };
        let (head, body) = self.http.execute(request).await.map_err(unreachable)?.into_parts();
        let content = body.bytes().await.map_err(unreachable)?;
        if head.status.is_success() {
            return Ok(http::Response::from_parts(head, content));
        }
        let said = String::from_utf8_lossy(&content);
        // The services that speak JSON answer 400 to both of these.
        let kind = match head.status.as_u16() {
            400 if said.contains("ThrottlingException") => ErrorKind::Unavailable,
            400 if said.contains("AccessDeniedException") => ErrorKind::Denied,
            401 | 403 => ErrorKind::Denied,
            429 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        };
        Err(Error::new(kind, format!("{}: {}", head.status, abridge(&said, 400))))
    }
}
