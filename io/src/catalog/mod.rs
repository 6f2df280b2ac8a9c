//! Reaching an Iceberg catalog through its REST API.

mod properties;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, StatusCode};
use mayflow_protocol::{BoxError, Error, ErrorKind, Result, abridge};
use object_store::{
    ClientOptions,
    aws::AwsAuthorizer,
    client::{HttpClient, HttpConnector, ReqwestConnector},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use properties::Secrets;
pub use properties::{Catalog, conceal};
use serde_json::Value;
use url::form_urlencoded;

use crate::{aws::Credentials, process::install_tls};

const TIMEOUT: Duration = Duration::from_secs(60);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// What reaches catalogs.
#[async_trait]
pub trait Catalogs: Send + Sync {
    /// Signs in.
    async fn connect(&self, catalog: &Catalog) -> Result<Box<dyn Connection>>;
}

/// The calls that Mayflow makes on the table with a `name` such as `web.clicks`. None is ever repeated here.
#[async_trait]
pub trait Connection: Send + Sync {
    /// The API's `LoadTableResult`. None if there is no such table.
    async fn load(&self, name: &str) -> Result<Option<Bytes>>;

    /// Sends a `CreateTableRequest`, unless there is such a table.
    async fn create(&self, name: &str, request: Value) -> Result<()>;

    /// Sends a `CommitTableRequest`. Returns false if a requirement fails. After an outage, it may yet take effect.
    async fn commit(&self, name: &str, request: Bytes) -> Result<bool>;
}

/// The real [`Catalogs`].
pub struct Rest;

#[async_trait]
impl Catalogs for Rest {
    async fn connect(&self, catalog: &Catalog) -> Result<Box<dyn Connection>> {
        install_tls();
        let options = ClientOptions::new().with_timeout(TIMEOUT).with_allow_http(true);
        let mut session = Session {
            http: ReqwestConnector::default().connect(&options).map_err(BoxError::from)?,
            credentials: if catalog.signing_name().is_some() { Some(Credentials::load().await) } else { None },
            secrets: catalog.secrets().await?,
            base: format!("{}/v1", catalog.uri()),
            catalog: catalog.clone(),
        };
        session.sign_in().await?;
        session.find_prefix().await?;
        Ok(Box::new(session))
    }
}

struct Session {
    catalog: Catalog,
    secrets: Secrets,
    credentials: Option<Credentials>,
    http: HttpClient,
    base: String,
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Session {
    /// Trades OAuth's `credential` for a token.
    async fn sign_in(&mut self) -> Result<()> {
        let Some(credential) = self.secrets.get("credential").filter(|_| self.secrets.get("token").is_none()) else {
            return Ok(());
        };
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let scope = self.secrets.get("scope").unwrap_or("catalog");
        let fields =
            [("grant_type", "client_credentials"), ("client_id", id), ("client_secret", secret), ("scope", scope)];
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let url = self.secrets.get("oauth2-server-uri").map_or(format!("{}/oauth/tokens", self.base), str::to_owned);
        let request = http::Request::post(url).header("content-type", "application/x-www-form-urlencoded");
        let answer: Value = parse(&self.accept("sign in", self.send(request, form.into()).await?)?)?;
        let token = answer["access_token"].as_str().ok_or_else(|| Error::invalid("the catalog gave no token"))?;
        self.secrets.set("token", token);
        Ok(())
    }

    async fn find_prefix(&mut self) -> Result<()> {
        let query = self.catalog.get("warehouse").map(|it| format!("?warehouse={}", escaped(it))).unwrap_or_default();
        let answer = self.call(Method::GET, &format!("config{query}"), Bytes::new()).await?;
        let config: Value = parse(&self.accept("read the configuration", answer)?)?;
        let [overridden, default] = ["overrides", "defaults"].map(|kind| config[kind]["prefix"].as_str());
        if let Some(prefix) = overridden.or(self.catalog.get("prefix")).or(default) {
            self.base = format!("{}/{}", self.base, prefix.trim_matches('/'));
        }
        Ok(())
    }

    async fn call(&self, method: Method, path: &str, body: Bytes) -> Result<(StatusCode, Bytes)> {
        let request = http::Request::builder().method(method).uri(format!("{}/{path}", self.base));
        let bearer = self.secrets.get("token").filter(|_| self.credentials.is_none()).map(|it| format!("Bearer {it}"));
        let headers = self.secrets.headers().chain(bearer.as_deref().map(|it| ("authorization", it)));
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        self.send(request.header("content-type", "application/json"), body).await
    }

    async fn send(&self, request: http::request::Builder, body: Bytes) -> Result<(StatusCode, Bytes)> {
        let uri = self.catalog.uri();
        let unfit =
            |_| Error::invalid(format!("a property of the catalog {uri} has a space or a line end. Remove that"));
        let mut request = request.body(body.into()).map_err(unfit)?;
        if let Some((credentials, service)) = self.credentials.as_ref().zip(self.catalog.signing_name()) {
            let region = self.catalog.get("rest.signing-region").unwrap_or(&credentials.region);
            let keys = credentials.current().await?;
            AwsAuthorizer::new(&keys, service, region).try_authorize(&mut request, None).map_err(BoxError::from)?;
        }
        let unreachable = |error| {
            Error::new(
                ErrorKind::Unavailable,
                format!("cannot reach the catalog {uri}: {}", Error::from(BoxError::from(error))),
            )
        };
        let answer = self.http.execute(request).await.map_err(unreachable)?;
        Ok((answer.status(), answer.into_body().bytes().await.map_err(unreachable)?))
    }

    /// The body of an answer that is no error. Otherwise the error says that the catalog would not `act`.
    fn accept(&self, act: &str, (status, body): (StatusCode, Bytes)) -> Result<Bytes> {
        let (kind, advice) = match status.as_u16() {
            200..300 => return Ok(body),
            401 | 403 | 419 => (ErrorKind::Denied, self.catalog.advice_on_denial()),
            408 | 429 | 500 | 502..=504 => (ErrorKind::Unavailable, String::new()),
            _ => (ErrorKind::Invalid, String::new()),
        };
        let said = parse::<Value>(&body).ok().and_then(|it| Some(it["error"]["message"].as_str()?.to_owned()));
        let said = self.secrets.hide_in(said.unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned()));
        let uri = self.catalog.uri();
        Err(Error::new(kind, format!("the catalog {uri} would not {act} ({status}: {}){advice}", abridge(&said, 400))))
    }
}

fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|_| Error::invalid("the catalog's answer is not JSON. Check its uri"))
}

/// The path of the tables in the namespace of `name`, and that of the table itself.
fn paths_of(name: &str) -> (String, String) {
    let (namespace, table) = name.rsplit_once('.').unwrap_or(("", name));
    let tables = format!("namespaces/{}/tables", escaped(&namespace.replace('.', "\u{1f}")));
    let table = format!("{tables}/{}", escaped(table));
    (tables, table)
}

#[async_trait]
impl Connection for Session {
    async fn load(&self, name: &str) -> Result<Option<Bytes>> {
        match self.call(Method::GET, &paths_of(name).1, Bytes::new()).await? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            answer => self.accept(&format!("load {name}"), answer).map(Some),
        }
    }

    async fn create(&self, name: &str, request: Value) -> Result<()> {
        match self.call(Method::POST, &paths_of(name).0, request.to_string().into()).await? {
            (StatusCode::CONFLICT, _) => Ok(()),
            answer => self.accept(&format!("create {name}"), answer).map(drop),
        }
    }

    async fn commit(&self, name: &str, request: Bytes) -> Result<bool> {
        match self.call(Method::POST, &paths_of(name).1, request).await? {
            (StatusCode::CONFLICT, _) => Ok(false),
            answer => self.accept(&format!("commit to {name}"), answer).map(|_| true),
        }
    }
}
