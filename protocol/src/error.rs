//! One error type, grouped by the caller's next move.

use std::{
    fmt::{self, Display},
    io,
};

use crate::remedy::{Audience, Remedy};

/// Any error, as user code returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error is Mayflow's own.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms that decide what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is wrong, and would fail the same way again.
    Invalid,
    /// A file, object or job does not exist.
    NotFound,
    /// The output exists, or another job is writing it.
    AlreadyExists,
    /// An object is no longer the version that was planned.
    Changed,
    /// Credentials are missing, or do not allow the request.
    Denied,
    /// A service is throttling or out of reach. A write may still have taken effect.
    Unavailable,
    /// Stored bytes are damaged.
    Corrupt,
    /// The job ended in state `FAILED`.
    JobFailed,
    /// The job ended in state `KILLED`.
    JobKilled,
    /// Anything else, such as a full disk.
    Other,
    /// A newer release wrote this, and only such a one can use it.
    Newer,
}

/// A failure, with a message that names the cause and, where there is one, the next step.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// A next step that follows the message, and whose words depend on who reads them.
    remedy: Option<Remedy>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), remedy: None }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// An error of kind [`ErrorKind::Invalid`]. From a job's code, it fails the job with no retry and sets no record aside.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::Corrupt`].
    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    /// An error of kind [`ErrorKind::Other`].
    pub fn other(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    /// Puts `context` before the message.
    #[must_use]
    pub fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    /// Settles its words as those of Python. It must come before anything that keeps only the error's text.
    #[doc(hidden)]
    #[must_use]
    pub fn for_python(self) -> Self {
        Self::new(self.kind, self.words(Audience::Python))
    }

    fn words(&self, audience: Audience) -> String {
        match self.remedy {
            Some(remedy) => format!("{}. {}", self.message, remedy.words(audience)),
            None => self.message.clone(),
        }
    }

    /// Describes a failed system call; `action` completes "cannot ...".
    pub fn io(action: impl Display, error: &io::Error) -> Self {
        use io::ErrorKind as Io;
        let (kind, advice) = match error.kind() {
            Io::NotFound => (ErrorKind::NotFound, ""),
            Io::AlreadyExists => (ErrorKind::AlreadyExists, ""),
            Io::PermissionDenied | Io::ReadOnlyFilesystem => {
                (ErrorKind::Denied, ". Check the permissions, or choose another folder")
            }
            Io::InvalidFilename => (ErrorKind::Invalid, ". Choose a shorter name"),
            Io::StorageFull | Io::QuotaExceeded => {
                (ErrorKind::Other, ". The disk is full: free some space, or use a larger disk")
            }
            _ => (ErrorKind::Other, ""),
        };
        Self::new(kind, format!("cannot {action}: {error}{advice}"))
    }
}

impl std::error::Error for Error {}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words(Audience::Settings))
    }
}

/// Recovers one of our own errors after it has passed through user code or `std::io`.
impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        let inner = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        if let Some(ours) = inner.unwrap_or(&*error).downcast_ref::<Self>() {
            return ours.clone();
        }
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::other(message)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remedy_survives_a_reader_and_only_it_is_reworded() {
        let error = Error::invalid("it holds \"Set mayflow.input.format to json\"").with_remedy(Remedy::ReadAsDocument);
        let error = Error::from(BoxError::from(io::Error::from(error))).context("cannot read a");
        let cause = "cannot read a: it holds \"Set mayflow.input.format to json\"";
        assert_eq!(error.to_string(), format!("{cause}. Set mayflow.input.format to json"));
        assert_eq!(error.for_python().to_string(), format!("{cause}. Give multiline=True"));
    }
}
