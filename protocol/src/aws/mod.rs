//! The calls that Mayflow makes to AWS, other than to S3. `object_store` signs them, which saves three large SDK crates.

mod credentials;

use std::time::Duration;

use aws_credential_types::provider::ProvideCredentials;
use bytes::Bytes;
pub(crate) use credentials::Credentials;
use object_store::{
    ClientOptions,
    aws::AwsAuthorizer,
    client::{HttpClient, HttpConnector, ReqwestConnector},
};
use serde_json::{Value, json};

use crate::{BoxError, Error, ErrorKind, Result, abridge};

const TIMEOUT: Duration = Duration::from_secs(10);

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
        let sent = self.post("lambda", &path, ("x-amz-invocation-type", "Event"), &json!(event)).await;
        sent.map(drop).map_err(|error| error.context(format_args!("cannot invoke {function}")))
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
        let answer = self.post(service, "/", ("x-amz-target", target), &request).await.map_err(failed)?;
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

    async fn post(&self, service: &str, path: &str, header: (&str, &str), body: &Value) -> Result<Bytes> {
        let region = &self.credentials.region;
        let default = format!("https://{service}.{region}.amazonaws.com");
        let endpoint = self.credentials.config.endpoint_url().unwrap_or(&default).trim_end_matches('/');
        let mut request = http::Request::post(format!("{endpoint}{path}"))
            .header("content-type", "application/x-amz-json-1.1")
            .header(header.0, header.1)
            .body(body.to_string().into())
            .map_err(BoxError::from)?;
        let credential = self.credentials.current().await?;
        AwsAuthorizer::new(&credential, service, region).try_authorize(&mut request, None).map_err(BoxError::from)?;
        let unreachable = |error| Error::new(ErrorKind::Unavailable, Error::from(BoxError::from(error)).to_string());
        let answer = self.http.execute(request).await.map_err(unreachable)?;
        let (status, content) = (answer.status(), answer.into_body().bytes().await.map_err(unreachable)?);
        let kind = match status.as_u16() {
            200..300 => return Ok(content),
            401 | 403 => ErrorKind::Denied,
            429 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        };
        Err(Error::new(kind, format!("{status}: {}", abridge(&String::from_utf8_lossy(&content), 400))))
    }
}
