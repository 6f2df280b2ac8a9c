//! Secrets, in Secrets Manager, in SSM or in a file.

use std::time::Duration;

use mayflow_protocol::{Error, ErrorKind, Result};
use serde_json::json;

use super::{Api, Aws};

/// The text of a secret, which `source` names by its ARN or by its path.
pub async fn read_secret(source: &str) -> Result<String> {
    if source.starts_with("arn:") {
        return Aws::load().await?.secret(source).await;
    }
    let content = std::fs::read_to_string(source).map_err(|error| Error::io(format_args!("read {source}"), &error))?;
    // Editors and `echo` end a file with a line end that is no part of the secret.
    Ok(content.trim_end_matches(['\r', '\n']).to_owned())
}

/// The same, tried again after an outage. A thousand tasks that start together may be throttled.
pub async fn read_secret_patiently(source: &str) -> Result<String> {
    for longest_pause_ms in [500, 4000] {
        match read_secret(source).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest_pause_ms))).await;
            }
            read => return read,
        }
    }
    read_secret(source).await
}

impl Aws {
    /// `secretsmanager:GetSecretValue` or `ssm:GetParameter`, whichever the ARN is for, in the region that it names.
    pub async fn secret(&self, arn: &str) -> Result<String> {
        let (api, target, request, field) = match Api::of(arn) {
            Some((api @ Api { service: "secretsmanager", .. }, _)) => {
                (api, "secretsmanager.GetSecretValue", json!({"SecretId": arn}), "/SecretString")
            }
            Some((api @ Api { service: "ssm", .. }, _)) => {
                (api, "AmazonSSM.GetParameter", json!({"Name": arn, "WithDecryption": true}), "/Parameter/Value")
            }
            _ => return Err(Error::invalid("a secret is named by its ARN, in Secrets Manager or in SSM")),
        };
        let failed = |error: Error| error.context(format_args!("cannot read {arn}"));
        let answer = self.call(api, target, request).await.map_err(failed)?;
        let text = answer.pointer(field).and_then(|text| text.as_str());
        text.map(str::to_owned).ok_or_else(|| failed(Error::invalid("it holds no text")))
    }
}
