//! Who may read and who may change. Submitting runs code, so every change needs a token.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    Failure,
    tokens::{Caller, ONE_TOKEN, Tokens},
};

pub(super) struct Guard {
    tokens: Tokens,
    is_loopback: bool,
}

impl Guard {
    pub(super) fn new(tokens: Tokens, address: SocketAddr) -> Self {
        if tokens.is_empty() && !address.ip().is_loopback() {
            tracing::warn!("only /healthz and /readyz are served: off loopback, the rest needs {ONE_TOKEN}");
        }
        Self { tokens, is_loopback: address.ip().is_loopback() }
    }

    /// Returns who is calling, if the request needs a token.
    fn check(&self, request: &Request) -> Result<Option<Caller>, Failure> {
        let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text("host").unwrap_or_default();
        let is_read = request.method().is_safe();
        // Another site's name can be made to resolve to loopback, and a browser would then let that site read.
        if self.is_loopback && !is_local(host) {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                "this server is on loopback, so call it as localhost or 127.0.0.1",
            ));
        }
        let is_foreign =
            text("origin").is_some_and(|origin| origin.split_once("://").is_none_or(|(_, origin)| origin != host));
        if is_foreign
            || (!is_read && text("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none"))
        {
            return Err(Failure::new(StatusCode::FORBIDDEN, "another web site may not call this server"));
        }
        if is_read && self.is_loopback {
            return Ok(None);
        }
        // Even for a token that may only read: only this status makes a browser ask for another.
        let refusal = |message: &str| Err(Failure::new(StatusCode::UNAUTHORIZED, message));
        match text("authorization").and_then(offered_token).map(|offered| self.tokens.holder(&offered)) {
            _ if self.tokens.is_empty() => {
                refusal(&format!("this needs a token, and the server has none. Start it with {ONE_TOKEN} set"))
            }
            Some(Some(caller)) if is_read || caller.may_change => Ok(Some(caller.clone())),
            Some(Some(_)) => refusal("that token may only read. Give one that may make changes"),
            Some(None) => refusal("that token is wrong. Give one that the server was started with"),
            None => refusal("give the token: as `Authorization: Bearer TOKEN`, or as the password with any user"),
        }
    }
}

fn is_local(host: &str) -> bool {
    let is_loopback =
        |name: &str| name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    host.parse::<Authority>()
        .is_ok_and(|host| host.host().eq_ignore_ascii_case("localhost") || is_loopback(host.host()))
}

/// A browser sends it as the password that it asked for.
fn offered_token(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, credentials) = authorization.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            BASE64_STANDARD.decode(credentials.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Into::into)
        }
        _ => None,
    }
}

pub(super) async fn admit(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if let Some(caller) = guard.check(&request)? {
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

/// Keeps a page from loading anything from elsewhere, from being framed, and from being read as another type.
pub(super) async fn harden(mut response: Response) -> Response {
    let policy = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
    let challenge = (response.status() == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, "Basic realm=\"Mayflow\""));
    let always = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(always.into_iter().chain(challenge).map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(token: Option<&str>, authorization: &str) -> Option<StatusCode> {
        let request = Request::get("/").header("host", "jobs.example:50030").header("authorization", authorization);
        let guard = Guard { tokens: Tokens::parse(token.unwrap_or_default(), "").unwrap(), is_loopback: false };
        guard.check(&request.body(Default::default()).unwrap()).err().map(|failure| failure.status)
    }

    #[test]
    fn off_loopback_reading_needs_the_token() {
        assert_eq!(status(Some("secret"), "Bearer secret"), None);
        assert_eq!(status(Some("secret"), &format!("Basic {}", BASE64_STANDARD.encode("anyone:secret"))), None);
        for (token, authorization) in [(Some("secret"), ""), (Some("secret"), "Bearer secre"), (None, "Bearer ")] {
            assert_eq!(status(token, authorization), Some(StatusCode::UNAUTHORIZED), "{authorization}");
        }
    }
}
