//! What a failure of S3 means, and what to do about it. Only its status and its code decide that.

use std::fmt;

use http::StatusCode;
use mayflow_protocol::{BoxError, Error, ErrorKind, abridge};
use object_store::client::{HttpError, HttpErrorKind};

const MAX_MESSAGE_BYTES: usize = 400;
/// Codes that ask for the request again, whatever status they come with.
const PASSING: [&str; 6] =
    ["InternalError", "SlowDown", "ServiceUnavailable", "RequestTimeout", "IncompleteBody", "OperationAborted"];
const DENIALS: [&str; 3] = ["AccessDenied", "AllAccessDisabled", "InvalidToken"];

/// An answer of S3 that says no.
#[derive(Debug, thiserror::Error)]
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    code: String,
    message: String,
    /// The key that DeleteObjects kept.
    key: Option<String>,
    /// Where the bucket is, if the answer says.
    pub(super) region: Option<String>,
}

impl Refusal {
    /// Reads an answer. DeleteObjects and CompleteMultipartUpload can fail in the body of one whose status is 200.
    pub(super) fn of(answer: &http::response::Parts, body: &[u8]) -> Option<Self> {
        let document = str::from_utf8(body).ok().and_then(|text| roxmltree::Document::parse(text.trim_start()).ok());
        let errors = document.iter().flat_map(|document| document.descendants());
        let error = errors.into_iter().find(|node| node.tag_name().name() == "Error");
        if answer.status.is_success() && error.is_none() {
            return None;
        }
        let field = |name: &str| {
            let text = error?.children().find(|child| child.tag_name().name() == name)?.text()?;
            Some(abridge(text, MAX_MESSAGE_BYTES))
        };
        let region = answer.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        Some(Self {
            status: answer.status,
            code: field("Code").unwrap_or_default(),
            message: field("Message").unwrap_or_default(),
            key: field("Key").filter(|_| answer.status.is_success()),
            region: region.map(str::to_owned).or_else(|| field("Region")),
        })
    }

    pub(super) fn kind(&self) -> ErrorKind {
        match (self.code.as_str(), self.status.as_u16()) {
            ("NoSuchBucket" | "InvalidObjectState", _) => ErrorKind::Invalid,
            ("XMinioStorageFull", _) => ErrorKind::Other,
            // The next request is signed with fresh keys.
            ("ExpiredToken", _) => ErrorKind::Unavailable,
            _ if self.is_passing() => ErrorKind::Unavailable,
            (code, _) if DENIALS.contains(&code) => ErrorKind::Denied,
            (_, 401 | 403) => ErrorKind::Denied,
            ("NoSuchKey" | "NoSuchUpload", _) | (_, 404) => ErrorKind::NotFound,
            (_, 409) => ErrorKind::AlreadyExists,
            (_, 304 | 412) => ErrorKind::Changed,
            (_, 416) => ErrorKind::Corrupt,
            _ => ErrorKind::Other,
        }
    }

    fn is_passing(&self) -> bool {
        let asks_for_retry = matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=504);
        asks_for_retry || PASSING.contains(&self.code.as_str())
    }

    fn explain(&self) -> String {
        match (self.code.as_str(), self.kind()) {
            ("NoSuchBucket", _) => "the bucket does not exist. Check its name and the endpoint, or create it".into(),
            ("InvalidObjectState", _) => "it is archived. Restore it, then run the job again".into(),
            ("XMinioStorageFull", _) => format!("{self}. The store is full"),
            (_, ErrorKind::NotFound) => "it does not exist".into(),
            (_, ErrorKind::AlreadyExists) => "it already exists".into(),
            (_, ErrorKind::Changed) => "it has changed".into(),
            (_, ErrorKind::Corrupt) => "it is shorter than it was".into(),
            (_, ErrorKind::Denied) => format!("access denied ({self}). Check the credentials and their permissions"),
            _ if self.status.is_redirection() => format!("{self}. Set AWS_REGION to the bucket's region"),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code.as_str() {
            "" => write!(f, "{}", self.status)?,
            code => write!(f, "{code}: {}", self.message.trim_end_matches('.'))?,
        }
        self.key.iter().try_for_each(|key| write!(f, ", for the key {key}"))
    }
}

/// `object_store` retries an error of the kind `Request`, and passes on the others.
impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        let kind = if refusal.is_passing() { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
        Self::new(kind, Error::new(refusal.kind(), refusal.explain()))
    }
}

/// Recovers what went wrong from under `object_store`'s own wrapping.
pub(super) fn explain(error: object_store::Error) -> Error {
    let first: &dyn std::error::Error = &error;
    let causes = || std::iter::successors(Some(first), |cause| cause.source());
    if let Some(ours) = causes().find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    if let Some(source) = causes().find_map(|cause| cause.downcast_ref::<object_store::path::Error>()) {
        return Error::invalid(format!(
            "{source}. Keys with `//`, `.` or control characters cannot be read: rename that object"
        ));
    }
    // No answer came, or one that is cut short or is not S3's.
    let said = Error::from(BoxError::from(error));
    Error::new(ErrorKind::Unavailable, format!("{said}. Check the endpoint and the network"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(status: u16, body: &str) -> Option<ErrorKind> {
        let (answer, ()) = http::Response::builder().status(status).body(()).unwrap().into_parts();
        Refusal::of(&answer, body.as_bytes()).map(|refusal| refusal.kind())
    }

    fn error(code: &str) -> String {
        format!("<Error><Key>status code: 503 SlowDown</Key><Code>{code}</Code><Message>No.</Message></Error>")
    }

    #[test]
    fn the_status_and_the_code_decide() {
        for (status, body, expected) in [
            (403, String::new(), ErrorKind::Denied),
            (403, error("InvalidObjectState"), ErrorKind::Invalid),
            (404, error("NoSuchKey"), ErrorKind::NotFound),
            (404, error("NoSuchBucket"), ErrorKind::Invalid),
            (400, error("RequestTimeout"), ErrorKind::Unavailable),
            (400, error("InvalidPart"), ErrorKind::Other),
            (501, error("NotImplemented"), ErrorKind::Other),
            (502, "<html>".to_owned(), ErrorKind::Unavailable),
            (200, error("InternalError"), ErrorKind::Unavailable),
            (200, format!("<DeleteResult xmlns='s3'>{}</DeleteResult>", error("AccessDenied")), ErrorKind::Denied),
        ] {
            assert_eq!(kind(status, &body), Some(expected), "{status} {body}");
        }
    }

    #[test]
    fn a_key_that_reads_as_an_error_is_none() {
        let deleted = "<DeleteResult><Deleted><Key>&lt;Error&gt;/InternalError</Key></Deleted></DeleteResult>";
        assert_eq!(kind(200, deleted), None);
    }
}
