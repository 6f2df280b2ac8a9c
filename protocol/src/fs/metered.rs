//! Counts requests below `object_store`, where retries and the pages of a listing show.

use std::time::Instant;

use async_trait::async_trait;
use http::Method;
use object_store::{
    ClientOptions,
    client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector},
};

use crate::usage::{Meter, RequestKind};

#[derive(Debug)]
pub(super) struct MeteredConnector;

impl HttpConnector for MeteredConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Metered(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Metered(HttpClient);

#[async_trait]
impl HttpService for Metered {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let query = request.uri().query().unwrap_or_default();
        let kind = match *request.method() {
            Method::GET if query.contains("list-type=") => RequestKind::List,
            Method::GET => RequestKind::Get,
            Method::HEAD => RequestKind::Head,
            Method::PUT => RequestKind::Put,
            Method::POST if !query.starts_with("delete") => RequestKind::Post,
            _ => RequestKind::Delete,
        };
        let (meter, started) = (Meter::current(), Instant::now());
        meter.sent(kind);
        let response = self.0.execute(request).await;
        meter.answered(kind, started.elapsed().as_secs_f32() * 1000.0);
        response
    }
}
