//! How a request fails: as JSON under `/api`, and as a page elsewhere.

use axum::{
    Json,
    extract::Request,
    http::StatusCode,
    middleware::Next,
    response::{IntoResponse, Response},
};
use mayflow_protocol::{Error, ErrorKind};
use serde::Serialize;
use utoipa::ToSchema;

use super::pages;

const MAX_MESSAGE_BYTES: usize = 2 << 20;

/// Why a request failed.
#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Failure {
    #[serde(skip)]
    pub(super) status: StatusCode,
    /// The cause, and what to do.
    error: String,
}

impl Failure {
    pub(super) fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::AlreadyExists | ErrorKind::Changed => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

/// As plain text, like the framework's own refusals. [`present`] then dresses them all alike.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, self.error).into_response()
    }
}

pub(super) async fn present(request: Request, next: Next) -> Response {
    let is_api = request.uri().path().starts_with("/api/");
    let response = next.run(request).await;
    let status = response.status();
    if !status.is_client_error() && !status.is_server_error() {
        return response;
    }
    let said = axum::body::to_bytes(response.into_body(), MAX_MESSAGE_BYTES).await.ok().filter(|text| !text.is_empty());
    let error = said.map_or_else(|| status.to_string(), |text| String::from_utf8_lossy(&text).into_owned());
    if is_api {
        (status, Json(Failure { status, error })).into_response()
    } else {
        (status, pages::failure(status, &error)).into_response()
    }
}
