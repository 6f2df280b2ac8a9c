//! A catalog's properties, and its secrets, which never reach a job's spec.
//!
//! A secret that was given with a job stays in the memory of the process that submits it. Any other process has only
//! those that its operator has bound to a catalog's URI, so a job cannot have one sent anywhere else.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Mutex,
};

use mayflow_protocol::{
    Error, Result, lock,
    settings::{CATALOG, Settings},
};
use serde_json::Value;
use url::Url;

use crate::aws::read_secret;

const SECRETS: &str = "MAYFLOW_CATALOG_SECRETS";
const PUBLIC: [&str; 6] =
    ["uri", "warehouse", "prefix", "rest.sigv4-enabled", "rest.signing-name", "rest.signing-region"];
const PRIVATE: [&str; 4] = ["token", "credential", "scope", "oauth2-server-uri"];
const HEADER: &str = "header.";
const SIGNING_NAMES: [&str; 3] = ["glue", "s3tables", "execute-api"];
const MAX_HELD: usize = 10_000;

/// After the write ID of their job, and the URI of their catalog.
static HELD: Mutex<VecDeque<(u64, String, Secrets)>> = Mutex::new(VecDeque::new());

/// One catalog, as one job names it.
#[derive(Clone)]
pub struct Catalog {
    public: BTreeMap<String, String>,
    given: Secrets,
    write_id: u64,
}

#[derive(Clone, Default)]
pub(super) struct Secrets(BTreeMap<String, String>);

/// Takes any catalog's secrets out of `settings`, and keeps them for the job with this write ID. Returns whether it had any.
pub fn conceal(settings: &mut Settings, write_id: u64) -> Result<bool> {
    if !settings.has(&CATALOG) {
        return Ok(false);
    }
    let catalog = Catalog::of(settings, write_id)?;
    settings.set(CATALOG.name, &serde_json::json!(catalog.public).to_string())?;
    let has_secret =
        ["token", "credential", "header.authorization"].iter().any(|name| catalog.given.get(name).is_some());
    if !catalog.given.0.is_empty() {
        let mut held = lock(&HELD);
        held.truncate(MAX_HELD);
        held.push_front((write_id, catalog.uri().to_owned(), catalog.given));
    }
    Ok(has_secret)
}

/// No error quotes `json`.
fn properties_in(json: &str) -> Option<impl Iterator<Item = (String, String)> + use<>> {
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let all: BTreeMap<String, Value> = serde_json::from_str(json).ok()?;
    Some(
        all.into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(move |(name, value)| (name.to_lowercase(), text(value))),
    )
}

impl Catalog {
    /// The one in the `settings` of the job with this write ID.
    pub fn of(settings: &Settings, write_id: u64) -> Result<Self> {
        let example = r#"{"uri": "https://glue.us-east-1.amazonaws.com/iceberg", "rest.signing-name": "glue"}"#;
        let unfit = |what| Error::invalid(format!("{what}. Give `catalog`, or {}, such as {example}", CATALOG.name));
        let json = settings.get(&CATALOG).ok_or_else(|| unfit("a table's name needs a catalog"))?;
        let properties = properties_in(json).ok_or_else(|| unfit("a catalog is an object of JSON"))?;
        let (public, mut others): (BTreeMap<_, _>, _) =
            properties.partition(|(name, _)| PUBLIC.contains(&name.as_str()));
        if others.get("type").is_some_and(|kind| !kind.eq_ignore_ascii_case("rest")) {
            return Err(unfit("only a catalog of the type `rest` can be used, which Glue and S3 Tables also are"));
        }
        // The rest say how pyiceberg reaches files, which Mayflow reaches as it does any others.
        others.retain(|name, _| PRIVATE.contains(&name.as_str()) || name.starts_with(HEADER));
        let catalog = Self { public, given: Secrets(others), write_id };
        let is_plain = |url: Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
        if !Url::parse(catalog.uri()).is_ok_and(|url| ["http", "https"].contains(&url.scheme()) && is_plain(url)) {
            return Err(unfit("a catalog needs a `uri` of http or https, with no user, password or query in it"));
        }
        if catalog.signing_name().is_some_and(|name| !SIGNING_NAMES.contains(&name)) {
            return Err(unfit("`rest.signing-name` must be glue, s3tables or execute-api"));
        }
        Ok(catalog)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.public.get(name).map(String::as_str)
    }

    pub(super) fn uri(&self) -> &str {
        self.get("uri").unwrap_or_default().trim_end_matches('/')
    }

    /// The service of AWS's that its requests are signed for, if they are.
    pub(super) fn signing_name(&self) -> Option<&str> {
        match self.get("rest.sigv4-enabled").map(|flag| flag.eq_ignore_ascii_case("true")) {
            Some(true) => self.get("rest.signing-name").or(Some("execute-api")),
            Some(false) => None,
            None => self.get("rest.signing-name"),
        }
    }

    pub(super) async fn secrets(&self) -> Result<Secrets> {
        let is_own = |(job, uri, _): &&(u64, String, Secrets)| *job == self.write_id && uri == self.uri();
        let held = lock(&HELD).iter().find(is_own).map(|(_, _, secrets)| secrets.clone());
        let given = held.unwrap_or_else(|| self.given.clone());
        let bound = std::env::var(SECRETS).unwrap_or_default();
        let mut entries = bound.split(',').filter_map(|entry| entry.trim().split_once('='));
        let source = entries.find(|(uri, _)| uri.trim_end_matches('/') == self.uri()).map(|(_, source)| source);
        let Some(source) = source.filter(|_| given.get("token").or(given.get("credential")).is_none()) else {
            return Ok(given);
        };
        if !source.starts_with('/') && !source.starts_with("arn:") {
            return Err(Error::invalid(format!("each entry of {SECRETS} must be URI=ARN or URI=/path")));
        }
        let secret = read_secret(source).await?;
        let of_token = || [("token".to_owned(), secret.trim().to_owned())].into();
        Ok(Secrets(properties_in(&secret).map_or_else(of_token, Iterator::collect)))
    }

    pub(super) fn advice_on_denial(&self) -> String {
        match self.signing_name() {
            Some(_) => ". Check the role's permissions, which the templates give only for CatalogTables".to_owned(),
            None => format!(". Check its token, which a JobTracker takes from {SECRETS}"),
        }
    }
}

impl Secrets {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, value)| Some((name.strip_prefix(HEADER)?, value.as_str())))
    }

    /// A server may repeat what it refuses.
    pub(super) fn hide_in(&self, text: String) -> String {
        let values = self.0.iter().filter(|(name, _)| !["scope", "oauth2-server-uri"].contains(&name.as_str()));
        let parts = values.flat_map(|(_, value)| value.split([':', ' '])).filter(|part| part.len() > 3);
        parts.fold(text, |text, part| text.replace(part, "[secret]"))
    }
}
