//! The requests to one bucket, below `object_store`, where every retry, status and body shows.
//!
//! They are signed here, because only an answer tells where a bucket is, and whether it is public.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, Uri};
use mayflow_protocol::{BoxError, Error, ErrorKind, lock, usage::RequestKind};
use object_store::{
    ClientOptions,
    aws::AwsAuthorizer,
    client::{HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService},
};

use super::{archived, refusal::Refusal};
use crate::{
    Meter,
    aws::{Credentials, is_region},
};

/// What all buckets of one process have in common.
#[derive(Debug)]
pub(super) struct Service {
    pub(super) http: HttpClient,
    pub(super) credentials: Credentials,
    /// None for AWS, where each region has its own.
    pub(super) endpoint: Option<String>,
    pub(super) requester_pays: bool,
}

/// One bucket, and what its answers have taught. Clones share that.
#[derive(Clone, Debug)]
pub(super) struct Connection {
    service: Arc<Service>,
    region: Arc<Mutex<String>>,
    /// Whether the last read that was let in had no signature.
    is_public: Arc<AtomicBool>,
}

/// Why a request failed.
enum Failure {
    Refused(Refusal),
    /// It could not be made, as when there are no credentials.
    NotSent(Error),
    Network(HttpError),
}

type Answer = Result<HttpResponse, Failure>;

impl Connection {
    pub(super) fn new(service: Arc<Service>) -> Self {
        let region = Arc::new(Mutex::new(service.credentials.region.clone()));
        Self { service, region, is_public: Arc::default() }
    }

    /// Where the bucket is believed to be.
    pub(super) fn endpoint(&self) -> String {
        self.endpoint_in(&lock(&self.region))
    }

    fn endpoint_in(&self, region: &str) -> String {
        self.service.endpoint.clone().unwrap_or_else(|| self.service.credentials.endpoint("s3", region))
    }

    /// A role is refused even a public bucket that it was not granted, so a denied read is tried the other way too.
    async fn read(&self, request: &HttpRequest) -> Answer {
        let was_public = self.is_public.load(Ordering::Relaxed);
        let first = self.send(request, !was_public).await;
        if !is_turned_away(&first, !was_public) {
            return first;
        }
        let second = self.send(request, was_public).await;
        if second.is_ok() {
            self.is_public.store(!was_public, Ordering::Relaxed);
        }
        if !is_turned_away(&second, was_public) {
            return second;
        }
        // The signed request's refusal says more.
        if was_public { second } else { first }
    }

    /// Sends a request, and again if the answer says that the bucket is in another region.
    async fn send(&self, request: &HttpRequest, is_signed: bool) -> Answer {
        let region = lock(&self.region).clone();
        let answer = self.send_to(&region, request.clone(), is_signed).await;
        let Err(Failure::Refused(Refusal { status, region: Some(named), .. })) = &answer else { return answer };
        let is_misdirected = matches!(status.as_u16(), 301 | 307 | 400) && *named != region;
        if !is_misdirected || !is_region(named) {
            return answer;
        }
        lock(&self.region).clone_from(named);
        self.send_to(named, request.clone(), is_signed).await
    }

    async fn send_to(&self, region: &str, mut request: HttpRequest, is_signed: bool) -> Answer {
        if self.service.endpoint.is_none() {
            *request.uri_mut() = moved_to(request.uri(), &self.endpoint_in(region)).map_err(Failure::NotSent)?;
        }
        if is_signed {
            self.sign(&mut request, region).await.map_err(Failure::NotSent)?;
        }
        let kind = kind_of(&request);
        let can_fail_in_body = request.method() == Method::POST;
        let meter = Meter::current();
        let started = Instant::now();
        meter.sent(kind);
        let answer = self.service.http.execute(request).await;
        meter.answered(kind, started.elapsed().as_secs_f32() * 1000.0);

        let answer = answer.map_err(Failure::Network)?;
        let has_succeeded = answer.status().is_success() && !can_fail_in_body;
        if has_succeeded && kind != RequestKind::List {
            return Ok(answer);
        }
        let (head, body) = answer.into_parts();
        let body = body.bytes().await.map_err(Failure::Network)?;
        if has_succeeded {
            return Ok(HttpResponse::from_parts(head, archived::flag_in_listing(body).into()));
        }
        match Refusal::of(&head, &body) {
            Some(refusal) => Err(Failure::Refused(refusal)),
            None => Ok(HttpResponse::from_parts(head, without_false_alarms(&body).into())),
        }
    }

    async fn sign(&self, request: &mut HttpRequest, region: &str) -> Result<(), Error> {
        let credential = self.service.credentials.current().await?;
        // TLS protects the body. Hashing it as well costs as much as sorting it.
        let signer = AwsAuthorizer::new(&credential, "s3", region).with_sign_payload(false);
        let signer = signer.with_request_payer(self.service.requester_pays);
        Ok(signer.try_authorize(request, None).map_err(BoxError::from)?)
    }
}

#[async_trait]
impl HttpService for Connection {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let answer = match *request.method() {
            Method::GET | Method::HEAD => self.read(&request).await,
            _ => self.send(&request, true).await,
        };
        answer.map_err(|failure| match failure {
            Failure::Refused(refusal) => refusal.into(),
            Failure::NotSent(error) => HttpError::new(HttpErrorKind::Unknown, error),
            Failure::Network(error) => error,
        })
    }
}

impl HttpConnector for Connection {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

/// S3 answers 400, not 403, to an unsigned read of an object that KMS encrypts.
fn is_turned_away(answer: &Answer, is_signed: bool) -> bool {
    let is_bad_request = matches!(answer, Err(Failure::Refused(refusal)) if refusal.status == 400);
    is_denied(answer) || (is_bad_request && !is_signed)
}

fn is_denied(answer: &Answer) -> bool {
    match answer {
        Err(Failure::Refused(refusal)) => refusal.kind() == ErrorKind::Denied,
        Err(Failure::NotSent(error)) => error.kind() == ErrorKind::Denied,
        Ok(_) | Err(Failure::Network(_)) => false,
    }
}

fn moved_to(uri: &Uri, endpoint: &str) -> Result<Uri, Error> {
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    Ok(format!("{endpoint}{path}").parse().map_err(BoxError::from)?)
}

fn kind_of(request: &HttpRequest) -> RequestKind {
    let query = request.uri().query().unwrap_or_default();
    match *request.method() {
        Method::GET if query.contains("list-type=") => RequestKind::List,
        Method::GET => RequestKind::Get,
        Method::HEAD => RequestKind::Head,
        Method::PUT => RequestKind::Put,
        Method::POST if !query.starts_with("delete") => RequestKind::Post,
        _ => RequestKind::Delete,
    }
}

/// `object_store` takes either word for a failure wherever it stands, as in the key `type=InternalError/part-0`.
/// An XML parser reads the same text from a character reference.
fn without_false_alarms(body: &[u8]) -> Bytes {
    let text = String::from_utf8_lossy(body);
    text.replace("InternalError", "&#73;nternalError").replace("SlowDown", "&#83;lowDown").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_moves_to_its_buckets_region() {
        let asked = "https://s3.us-east-1.amazonaws.com/logs/a%20b?partNumber=2".parse().unwrap();
        let moved = moved_to(&asked, "https://s3.eu-west-3.amazonaws.com").unwrap();
        assert_eq!(moved, "https://s3.eu-west-3.amazonaws.com/logs/a%20b?partNumber=2");
    }
}
