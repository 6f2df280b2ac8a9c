//! The calls that Mayflow makes to AWS, other than to S3. `object_store` signs them, which saves three large SDK crates.

mod credentials;

use std::time::Duration;

use aws_credential_types::provider::ProvideCredentials;
use bytes::Bytes;
pub(crate) use credentials::Credentials;
use mayflow_protocol::{BoxError, Error, ErrorKind, Result, abridge};
use object_store::{
    ClientOptions,
    aws::AwsAuthorizer,
    client::{HttpClient, HttpConnector, ReqwestConnector},
};
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The text of a secret, which `source` names by its ARN or by its path.
pub async fn read_secret(source: &str) -> Result<String> {
    if source.starts_with("arn:") {
        return Aws::load().await?.secret(source).await;
    }
    let content = std::fs::read_to_string(source).map_err(|error| Error::io(format_args!("read {source}"), &error))?;
    // Editors and `echo` end a file with a line end that is no part of the secret.
    Ok(content.trim_end_matches(['\r', '\n']).to_owned())
}

/// A client for Lambda, Secrets Manager, SSM and STS. It never retries: its callers decide that.
pub struct Aws {
    credentials: Credentials,
    http: HttpClient,
}

impl Aws {
    /// A client with the environment's region and credentials.
    pub async fn load() -> Result<Self> {
        let credentials = Credentials::load().await;
        let options = ClientOptions::new().with_timeout(TIMEOUT).with_allow_http(true);
        let http = ReqwestConnector::default().connect(&options).map_err(BoxError::from)?;
        Ok(Self { credentials, http })
    }

    /// `lambda:InvokeFunction`, without waiting for the function.
    pub async fn invoke(&self, function: &str, event: impl serde::Serialize) -> Result<()> {
        if !function.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(Error::invalid(format!("{function:?} is not a function's name. Give the name, not the ARN")));
        }
        let path = format!("/2015-03-31/functions/{function}/invocations");
        let request = http::Request::post(self.url("lambda", &path)).header("x-amz-invocation-type", "Event");
        let sent = self.send("lambda", request, json!(event).to_string()).await;
        sent.map(drop).map_err(|error| error.context(format_args!("cannot invoke {function}")))
    }

    /// `lambda:GetAccountSettings`: how many functions that have reserved nothing may run at once, all together.
    pub async fn unreserved_concurrency(&self) -> Result<u32> {
        let request = http::Request::get(self.url("lambda", "/2016-08-19/account-settings"));
        let answer = self.send("lambda", request, String::new()).await?;
        let settings: Value = serde_json::from_slice(&answer).map_err(BoxError::from)?;
        let limit = settings["AccountLimit"]["UnreservedConcurrentExecutions"].as_u64();
        limit.and_then(|limit| limit.try_into().ok()).ok_or_else(|| Error::other("the answer names no limit"))
    }

    /// `secretsmanager:GetSecretValue` or `ssm:GetParameter`, whichever the ARN is for.
    pub async fn secret(&self, arn: &str) -> Result<String> {
        let (service, target, request, field) = match arn.split(':').nth(2) {
            Some(service @ "secretsmanager") => {
                (service, "secretsmanager.GetSecretValue", json!({"SecretId": arn}), "/SecretString")
            }
            Some(service @ "ssm") => {
                (service, "AmazonSSM.GetParameter", json!({"Name": arn, "WithDecryption": true}), "/Parameter/Value")
            }
            _ => return Err(Error::invalid("a secret is named by its ARN, in Secrets Manager or in SSM")),
        };
        let failed = |error: Error| error.context(format_args!("cannot read {arn}"));
        let call = http::Request::post(self.url(service, "/")).header("x-amz-target", target);
        let answer = self.send(service, call, request.to_string()).await.map_err(failed)?;
        let text = serde_json::from_slice::<Value>(&answer)
            .ok()
            .and_then(|answer| Some(answer.pointer(field)?.as_str()?.to_owned()));
        text.ok_or_else(|| failed(Error::invalid("it holds no text")))
    }

    /// `sts:AssumeRole`. Returns the role's keys, which last an hour, as environment variables.
    pub async fn assume_role(&self, arn: &str) -> Result<Vec<(&'static str, String)>> {
        let role = aws_config::sts::AssumeRoleProvider::builder(arn).session_name("mayflow-task");
        let keys = role.configure(&self.credentials.config).build().await.provide_credentials().await;
        let keys =
            keys.map_err(|error| Error::from(BoxError::from(error)).context(format_args!("cannot assume {arn}")))?;
        Ok(vec![
            ("AWS_ACCESS_KEY_ID", keys.access_key_id().to_owned()),
            ("AWS_SECRET_ACCESS_KEY", keys.secret_access_key().to_owned()),
            ("AWS_SESSION_TOKEN", keys.session_token().unwrap_or_default().to_owned()),
        ])
    }

    fn url(&self, service: &str, path: &str) -> String {
        match self.credentials.config.endpoint_url() {
            Some(endpoint) => format!("{}{path}", endpoint.trim_end_matches('/')),
            None => format!("https://{service}.{}.amazonaws.com{path}", self.credentials.region),
        }
    }

    async fn send(&self, service: &str, request: http::request::Builder, body: String) -> Result<Bytes> {
        let region = &self.credentials.region;
        let request = request.header("content-type", "application/x-amz-json-1.1");
        let mut request = request.body(body.into()).map_err(BoxError::from)?;
        let credential = self.credentials.current().await?;
        AwsAuthorizer::new(&credential, service, region).try_authorize(&mut request, None).map_err(BoxError::from)?;
        let unreachable = |error| Error::new(ErrorKind::Unavailable, Error::from(BoxError::from(error)).to_string());
        let answer = self.http.execute(request).await.map_err(unreachable)?;
        let status = answer.status();
        let content = answer.into_body().bytes().await.map_err(unreachable)?;
        let kind = match status.as_u16() {
            200..300 => return Ok(content),
            401 | 403 => ErrorKind::Denied,
            429 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        };
        Err(Error::new(kind, format!("{status}: {}", abridge(&String::from_utf8_lossy(&content), 400))))
    }
}
