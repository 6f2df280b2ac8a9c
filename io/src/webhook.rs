//! Signed calls to the hosts that an operator allows.

use std::time::Duration;

use aws_lc_rs::hmac;
use mayflow_protocol::{BoxError, Error, Result};
use url::Url;

use crate::{aws::read_secret, process::install_tls};

const HOSTS: &str = "MAYFLOW_WEBHOOK_HOSTS";
const SECRET: &str = "MAYFLOW_WEBHOOK_SECRET";
const TIMEOUT: Duration = Duration::from_secs(10);

/// Whom a JobTracker may call. By default, nobody.
#[derive(Clone, Debug, Default)]
pub struct Webhooks {
    /// Each is `host`, for the scheme's own port, or `host:port`.
    hosts: Vec<String>,
    /// The ARN or the path of the key that signs.
    secret: String,
}

/// Reads a webhook's URL. It may be a secret, so no error quotes it.
pub fn parse_url(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none();
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && is_plain(url));
    url.ok_or_else(|| Error::invalid("a webhook must be an http or https URL, with no user or password in it"))
}

/// All of a webhook's URL that may be shown.
pub fn host_of(url: &Url) -> &str {
    url.authority()
}

impl Webhooks {
    /// As the environment says.
    pub fn from_env() -> Result<Self> {
        let [hosts, secret] = [HOSTS, SECRET].map(|name| std::env::var(name).unwrap_or_default());
        let hosts = hosts.split(',').map(|host| host.trim().to_lowercase()).filter(|host| !host.is_empty());
        let hosts: Vec<_> = hosts.collect();
        if hosts.iter().any(|host| host.contains(['/', '@', '*'])) {
            return Err(Error::invalid(format!("each entry of {HOSTS} must be HOST or HOST:PORT")));
        }
        if !hosts.is_empty() && !secret.starts_with('/') && !secret.starts_with("arn:") {
            return Err(Error::invalid(format!(
                "webhooks are signed, so {HOSTS} needs {SECRET}: the key's ARN in Secrets Manager or SSM, or its absolute path"
            )));
        }
        Ok(Self { hosts, secret })
    }

    /// Reads `url`, if it may be called.
    pub fn admit(&self, url: &str) -> Result<Url> {
        let url = parse_url(url)?;
        let port = url.port_or_known_default().unwrap_or_default();
        let with_port = format!("{}:{port}", url.host_str().unwrap_or_default());
        if self.hosts.iter().any(|host| host == host_of(&url) || *host == with_port) {
            return Ok(url);
        }
        Err(Error::invalid(format!("its webhook is not called, as the JobTracker's {HOSTS} lacks {}", host_of(&url))))
    }

    /// Posts JSON. Only a status from 200 to 299 means that it has arrived.
    pub async fn post(&self, url: &Url, json: String) -> Result<()> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, read_secret(&self.secret).await?.as_bytes());
        let signature = hmac::sign(&key, json.as_bytes());
        let signature: String = signature.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        install_tls();
        // A redirect could lead to a host that is not allowed.
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
        let request = client.build().map_err(BoxError::from)?.post(url.clone());
        let request = request.header("content-type", "application/json");
        let request = request.header("mayflow-signature", format!("sha256={signature}"));
        let answer = request.body(json).send().await.map_err(|error| BoxError::from(error.without_url()))?;
        match answer.status() {
            status if status.is_success() => Ok(()),
            status => Err(Error::other(format!("it answered {status}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_host_and_port_are_allowed() {
        let webhooks = Webhooks { hosts: vec!["a.example".into(), "b.example:443".into()], secret: String::new() };
        for url in ["https://A.example/x", "http://a.example:80", "https://b.example"] {
            assert!(webhooks.admit(url).is_ok(), "{url}");
        }
        for url in [
            "https://a.example:8443",
            "http://b.example",
            "https://a.example.c.example",
            "https://a.example@c.example",
            "https://c.example/a.example",
            "ftp://a.example",
        ] {
            assert!(webhooks.admit(url).is_err(), "{url}");
        }
    }
}
