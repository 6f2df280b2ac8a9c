//! How to be let in to NATS, and how to trust it.

use std::{io::Write, path::PathBuf};

use async_nats::{ConnectOptions, ServerAddr};
use mayflow_protocol::{Error, Result};
use serde::Deserialize;
use tempfile::NamedTempFile;

use crate::aws::Aws;

/// Credentials and certificates. It has no `Debug`, so that none can reach a log.
#[derive(Clone, Default)]
pub struct NatsAccess {
    /// A `.creds` file.
    pub credentials_file: Option<PathBuf>,
    /// A token.
    pub token: Option<String>,
    /// A user and a password.
    pub user: Option<(String, String)>,
    /// The certificates to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// This client's certificate and key.
    pub certificate_files: Option<(PathBuf, PathBuf)>,
    /// The ARN of a secret that holds more of these.
    pub secret: Option<String>,
}

/// A secret is a `.creds` file, or JSON with these fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Secret {
    credentials: Option<String>,
    token: Option<String>,
    user: Option<String>,
    password: Option<String>,
    ca: Option<String>,
}

impl NatsAccess {
    /// Reads the `MAYFLOW_NATS_` variables.
    pub fn from_env() -> Self {
        let text = |name| std::env::var(format!("MAYFLOW_NATS_{name}")).ok().filter(|value| !value.is_empty());
        let path = |name| text(name).map(PathBuf::from);
        Self {
            credentials_file: path("CREDS"),
            token: text("TOKEN"),
            user: text("USER").map(|user| (user, text("PASSWORD").unwrap_or_default())),
            ca_file: path("CA"),
            certificate_files: path("CERT").zip(path("KEY")),
            secret: text("SECRET"),
        }
    }

    /// The client's options, and a file that must outlive them.
    pub(super) async fn options(&self, servers: &[ServerAddr]) -> Result<(ConnectOptions, Option<NamedTempFile>)> {
        let secret = match &self.secret {
            Some(arn) => Secret::parse(Aws::load().await?.secret(arn).await?)?,
            None => Secret::default(),
        };
        let read = |file: &PathBuf| {
            std::fs::read_to_string(file).map_err(|error| Error::io(format_args!("read {}", file.display()), &error))
        };
        let mut options = ConnectOptions::new();
        if let Some(credentials) = self.credentials_file.as_ref().map(read).transpose()?.or(secret.credentials) {
            let malformed = |_| Error::invalid("the NATS credentials are not a .creds file, with a JWT and a seed");
            options = options.credentials(&credentials).map_err(malformed)?;
        }
        let (url_user, url_password) = servers.first().map_or((None, None), |url| (url.username(), url.password()));
        let url_token = url_user.filter(|_| url_password.is_none()).map(unescape);
        if let Some(token) = self.token.clone().or(secret.token).or(url_token) {
            options = options.token(token);
        }
        let in_url = url_user.map(unescape).zip(url_password.map(unescape));
        if let Some((user, password)) = self.user.clone().or(secret.user.zip(secret.password)).or(in_url) {
            options = options.user_and_password(user, password);
        }
        let save =
            |pem: String| NamedTempFile::new().and_then(|mut file| file.write_all(pem.as_bytes()).map(|()| file));
        let saved = secret.ca.map(save).transpose().map_err(|error| Error::io("save the NATS certificates", &error))?;
        if let Some(file) = self.ca_file.clone().or(saved.as_ref().map(|file| file.path().to_owned())) {
            read(&file)?;
            options = options.add_root_certificates(file).require_tls(true);
        }
        if let Some((certificate, key)) = self.certificate_files.clone() {
            read(&certificate).and(read(&key))?;
            options = options.add_client_certificate(certificate, key).require_tls(true);
        }
        Ok((options, saved))
    }
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Secret {
    fn parse(text: String) -> Result<Self> {
        if !text.trim_start().starts_with('{') {
            return Ok(Self { credentials: Some(text), ..Self::default() });
        }
        // The parser's own message could quote the secret.
        serde_json::from_str(&text).map_err(|_| {
            Error::invalid("the NATS secret may have only the fields credentials, token, user, password and ca")
        })
    }
}
