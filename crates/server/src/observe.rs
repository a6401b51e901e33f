//! Gives each request an id, a line in the log, a count in the metrics and a span, and answers a panic with 500.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use http::{HeaderName, HeaderValue};
use sandur_catalog::convert::CONVERSION_RUNNING;
use sandur_core::clock::now_ms;
use sandur_core::error::Error;
use sandur_core::{metrics, trace};
use tracing::Instrument;
use uuid::fmt::Hyphenated;

use crate::error::ApiError;

/// Users name it in `--log`.
pub(crate) const LOG_TARGET: &str = "sandur::http";
const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const COUNTED_METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];
/// Supervisors call these every few seconds.
const UNTRACED_ROUTES: [&str; 3] = ["/health", "/ready", "/metrics"];
const MAX_REQUEST_ID_BYTES: usize = 128;

#[derive(Clone)]
pub(crate) struct RequestId(pub Arc<str>);

pub(crate) async fn observe(mut request: Request, next: Next) -> Response {
    let started = Instant::now();
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(|id| is_plain(id));
    let id: Arc<str> = given.map_or_else(new_request_id, Arc::from);
    request.extensions_mut().insert(RequestId(id.clone()));
    let method = request.method().clone();
    let uri = request.uri().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let span = tracing::info_span!(target: LOG_TARGET, "request", id = &*id);
    let counted_method = COUNTED_METHODS.into_iter().find(|known| method == *known).unwrap_or("other");
    let traced = start_trace(&request, counted_method, route.as_ref().map(MatchedPath::as_str), &id);
    let handled = AssertUnwindSafe(next.run(request)).catch_unwind().instrument(span.clone());
    let handled = traced.around(handled).await;
    let mut response = handled
        .unwrap_or_else(|_| ApiError(Error::internal("The request's handler panicked")).into_response());
    record_answer(&traced, &response);
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    metrics::request_answered(counted_method, route, response.status().as_str(), started.elapsed());
    // The query is left out: a careless client could put a secret there.
    let path = uri.path();
    let status = response.status().as_u16();
    let micros = started.elapsed().as_micros() as u64;
    span.in_scope(|| match response.extensions().get::<Error>() {
        Some(error) if error.code() == Some(CONVERSION_RUNNING) => {
            tracing::info!(target: LOG_TARGET, %method, path, status, micros, error = error.message(), "deferred")
        }
        Some(error) if status >= 500 => {
            tracing::error!(target: LOG_TARGET, %method, path, status, micros, error = error.message(), "failed")
        }
        Some(error) if status != 404 => {
            tracing::info!(target: LOG_TARGET, %method, path, status, micros, error = error.message(), "refused")
        }
        _ => tracing::debug!(target: LOG_TARGET, %method, path, status, micros, "answered"),
    });
    if let Ok(id) = HeaderValue::from_str(&id) {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    response
}

/// A UUID of version 7. `Uuid::now_v7` would take a lock and make a system call.
fn new_request_id() -> Arc<str> {
    let random: [u8; 10] = rand::random();
    let id = uuid::Builder::from_unix_timestamp_millis(now_ms().unsigned_abs(), &random).into_uuid();
    Arc::from(&*id.hyphenated().encode_lower(&mut [0; Hyphenated::LENGTH]))
}

fn start_trace(request: &Request, method: &str, route: Option<&str>, id: &str) -> trace::Span {
    if !trace::is_enabled() || route.is_some_and(|route| UNTRACED_ROUTES.contains(&route)) {
        return trace::Span::default();
    }
    let name = route.map_or_else(|| method.to_owned(), |route| format!("{method} {route}"));
    let headers = request.headers();
    let span = trace::Span::server(name, |field| headers.get(field).and_then(|value| value.to_str().ok()));
    span.set_text("http.request.method", method);
    span.set_text("url.path", request.uri().path());
    span.set_text("sandur.request_id", id);
    if let Some(route) = route {
        span.set_text("http.route", route);
    }
    span
}

fn record_answer(span: &trace::Span, response: &Response) {
    let status = response.status();
    span.set_number("http.response.status_code", status.as_u16().into());
    if let Some(code) = response.extensions().get::<Error>().and_then(Error::code) {
        span.set_text("sandur.error_code", code);
    }
    if status.is_server_error() {
        span.fail(status.as_u16());
    }
}

fn is_plain(id: &str) -> bool {
    (1..=MAX_REQUEST_ID_BYTES).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}
