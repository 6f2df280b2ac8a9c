//! What a failure of S3 means, and what to do about it.

use crate::{BoxError, Error, ErrorKind};

/// Classifies a failure. `object_store` keeps the status and S3's error code only in the message.
pub(super) fn explain(error: object_store::Error) -> Error {
    use ErrorKind::{AlreadyExists, Changed, Corrupt, Denied, Invalid, NotFound, Other, Unavailable};
    use object_store::Error as Store;

    let variant = match &error {
        Store::NotFound { .. } => Some((NotFound, "it does not exist")),
        Store::AlreadyExists { .. } => Some((AlreadyExists, "it already exists")),
        Store::Precondition { .. } => Some((Changed, "it has changed")),
        Store::InvalidPath { source } => {
            return Error::invalid(format!(
                "{source}. Keys with `//`, `.` or control characters cannot be read: rename that object"
            ));
        }
        _ => None,
    };
    let text = Error::from(BoxError::from(error)).to_string();
    let between = |open, close| Some(text.split_once(open)?.1.split_once(close)?.0);
    let status = between("status code: ", " ").and_then(|digits| digits.parse::<u16>().ok());
    let code = between("<Code>", "</Code>").unwrap_or_default();
    let said = between("<Message>", "</Message>")
        .map_or(text.clone(), |message| format!("{code}: {}", message.trim_end_matches('.')));
    let (kind, message) = match (code, status, variant) {
        ("NoSuchBucket", ..) => {
            (Invalid, "the bucket does not exist. Check its name and the endpoint, or create it".into())
        }
        ("InvalidObjectState", ..) => (Invalid, "it is archived. Restore it, then run the job again".into()),
        (_, _, Some((kind, message))) => (kind, message.to_owned()),
        ("XMinioStorageFull", ..) => (Other, format!("{said}. The store is full")),
        ("RequestTimeout" | "IncompleteBody" | "ExpiredToken", ..) | (_, Some(408 | 429 | 500..), _) => {
            (Unavailable, said)
        }
        (_, Some(401 | 403), _) => {
            (Denied, format!("access denied ({said}). Check the credentials and their permissions"))
        }
        (_, Some(404), _) => (NotFound, said),
        (_, Some(416), _) => (Corrupt, "it is shorter than it was".into()),
        ("AuthorizationHeaderMalformed", ..) | (_, Some(301), _) => {
            (Invalid, format!("{said}. Set AWS_REGION to the bucket's region"))
        }
        _ if text.contains("incorrectly configured region") => {
            (Invalid, "wrong region. Set AWS_REGION to the bucket's".into())
        }
        (_, Some(_), _) => (Other, said),
        (_, None, _) => (Unavailable, format!("{said}. Check the endpoint and the network")),
    };
    Error::new(kind, message)
}
