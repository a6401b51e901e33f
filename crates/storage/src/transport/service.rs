//! What happens to each request, whether `object_store` or Sandur itself sends it.

use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures::StreamExt;
use http::StatusCode;
use http_body::{Body, Frame, SizeHint};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService, ReqwestConnector,
};
use sandur_core::cpu;
use sandur_core::error::Error;
use sandur_core::trace::Span;
use serde_json::Value;
use tokio::time::{Instant, Sleep};

use super::{Attempts, listing};

/// An upload gets the timeout plus the time it would take at this rate.
const SLOWEST_UPLOAD_BYTES_PER_SECOND: u64 = 128 * 1024;
const MAX_ANSWER_BYTES: usize = 256 * 1024;
const THROTTLE_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();
/// A repeat has the first request's signature and token, which expire.
const MAX_THROTTLED: Duration = Duration::from_secs(300);
/// The codes with which AWS throttles under another status than 429 or 503. STS uses 400.
const THROTTLE_CODES: [&str; 5] =
    ["RequestLimitExceeded", "RequestThrottled", "SlowDown", "Throttling", "ThrottlingException"];

/// Applies the timeouts, waits out throttling, and reduces an error's body to its codes.
#[derive(Debug)]
pub(super) struct Service {
    options: ClientOptions,
    timeout: Duration,
    /// Made on first use, since that reads the system's certificates.
    client: OnceLock<HttpClient>,
    /// A connection is served by the runtime that opened it, so long work has connections of its own.
    background_client: OnceLock<HttpClient>,
}

impl Service {
    pub fn http_client(options: &ClientOptions, timeout: Duration) -> HttpClient {
        HttpClient::new(Self {
            options: options.clone(),
            timeout,
            client: OnceLock::new(),
            background_client: OnceLock::new(),
        })
    }

    fn client(&self) -> Result<&HttpClient, HttpError> {
        let kept = if cpu::is_background() { &self.background_client } else { &self.client };
        if let Some(client) = kept.get() {
            return Ok(client);
        }
        let client = ReqwestConnector::default()
            .connect(&self.options)
            .map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        Ok(kept.get_or_init(|| client))
    }

    async fn execute(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let client = self.client()?.clone();
        let send = async move { client.execute(request).await };
        if cpu::is_background() {
            return send.await;
        }
        cpu::in_foreground(send).await.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?
    }

    async fn send_once(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let upload_seconds = request.body().content_length() as u64 / SLOWEST_UPLOAD_BYTES_PER_SECOND;
        let timeout = self.timeout + Duration::from_secs(upload_seconds);
        let attempts = request.extensions().get::<Attempts>().cloned();
        attempts.iter().for_each(Attempts::record_sent);
        let span = span_of(&request);
        let answer = tokio::time::timeout(timeout, self.execute(request)).await;
        let answer = answer.map_err(|_| timed_out(timeout)).and_then(|answer| answer.map_err(with_cause));
        let answer = answer.inspect_err(|error| span.fail(format_args!("{:?}", error.kind())))?;
        span.set_number("http.response.status_code", answer.status().as_u16().into());
        // Looking for a file that isn't there is everyday work.
        if answer.status().as_u16() >= 400 && answer.status() != StatusCode::NOT_FOUND {
            span.fail(answer.status().as_u16());
        }
        attempts.iter().for_each(|attempts| attempts.record_answer(answer.status()));
        let timeout = self.timeout;
        Ok(answer.map(|body| HttpResponseBody::new(IdleTimeoutBody { body, timeout, idle_timer: None })))
    }
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        cpu::wait_for_share().await;
        let limit = self.timeout.min(MAX_THROTTLED);
        let deadline = Instant::now() + limit;
        let mut pauses = THROTTLE_BACKOFF.build();
        loop {
            let answer = self.send_once(request.clone()).await;
            let answer = answer.map_err(|error| retried_if_delete(&request, error))?;
            if answer.status().is_success() {
                return if listing::is_listing(&request) { escape_listing(answer).await } else { Ok(answer) };
            }
            let (head, body) = answer.into_parts();
            let text = read_bounded(body).await.unwrap_or_default();
            let mut codes = error_codes(&String::from_utf8_lossy(&text));
            if codes.is_empty() {
                let code = head.headers.get("x-ms-error-code").and_then(|code| code.to_str().ok());
                codes.extend(code.map(str::to_owned));
            }
            if !is_throttle(head.status, &codes) {
                return Ok(HttpResponse::from_parts(head, codes.join(" ").into()));
            }
            let Some(pause) = pauses.next().filter(|pause| Instant::now() + *pause < deadline) else {
                let answer = format!("{} {}", head.status, codes.join(" "));
                let message = format!("the answer for {} s was {}", limit.as_secs(), answer.trim_end());
                // Of a kind that no caller retries.
                return Err(HttpError::new(HttpErrorKind::Unknown, Error::unavailable(message)));
            };
            tokio::time::sleep(pause).await;
        }
    }
}

/// S3's delete is a POST, which `object_store` doesn't repeat after a broken connection, although that is safe.
/// MinIO breaks the connection after it has refused a conditional write.
fn retried_if_delete(request: &HttpRequest, error: HttpError) -> HttpError {
    if request.uri().query() == Some("delete") && error.kind() == HttpErrorKind::Interrupted {
        return HttpError::new(HttpErrorKind::Request, error);
    }
    error
}

/// Without the query, which may hold a signature.
fn span_of(request: &HttpRequest) -> Span {
    let span = Span::client(request.method());
    span.set_text("http.request.method", request.method());
    span.set_text("server.address", request.uri().host().unwrap_or_default());
    span.set_text("url.path", request.uri().path());
    span
}

fn is_throttle(status: StatusCode, codes: &[String]) -> bool {
    matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
        || codes.iter().any(|code| THROTTLE_CODES.contains(&code.as_str()))
}

async fn escape_listing(answer: HttpResponse) -> Result<HttpResponse, HttpError> {
    let (head, body) = answer.into_parts();
    let escaped = listing::escape_names(&body.bytes().await?);
    let escaped = escaped.map_err(|error| HttpError::new(HttpErrorKind::Decode, error))?;
    Ok(HttpResponse::from_parts(head, escaped.into()))
}

pub(super) fn timed_out(timeout: Duration) -> HttpError {
    let error = Error::unavailable(format!("no answer within {} s", timeout.as_secs()));
    HttpError::new(HttpErrorKind::Timeout, error)
}

/// "Connection refused" or a certificate's fault says more than "error sending request".
fn with_cause(error: HttpError) -> HttpError {
    let outermost: &dyn std::error::Error = &error;
    let cause = std::iter::successors(Some(outermost), |error| error.source()).last();
    HttpError::new(error.kind(), Error::unavailable(cause.unwrap_or(outermost).to_string()))
}

pub(super) async fn read_bounded(body: HttpResponseBody) -> Result<Vec<u8>, HttpError> {
    let mut chunks = body.bytes_stream();
    let mut bytes = Vec::new();
    while bytes.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = chunks.next().await
    {
        bytes.extend_from_slice(&chunk?);
    }
    Ok(bytes)
}

/// All that we keep of an error's body. The rest may quote the request, with its token or signature.
fn error_codes(body: &str) -> Vec<String> {
    let element = |name: &str| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.to_owned());
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let field = |pointer: &str| Some(json.pointer(pointer)?.as_str()?.to_owned());
    let entra_id = json.pointer("/error_codes/0").and_then(Value::as_u64).map(|code| format!("AADSTS{code}"));
    let is_word = |code: &String| {
        code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    };
    [
        element("Code"),
        element("Region"),
        field("/error"),
        field("/error/code"),
        field("/error/status"),
        entra_id,
    ]
    .into_iter()
    .flatten()
    .filter(is_word)
    .collect()
}

/// A body that may take any time, but fails when a reader has waited `timeout` for its next bytes.
struct IdleTimeoutBody {
    body: HttpResponseBody,
    timeout: Duration,
    idle_timer: Option<Pin<Box<Sleep>>>,
}

impl Body for IdleTimeoutBody {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        let Self { body, timeout, idle_timer } = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(context) {
            *idle_timer = None;
            return Poll::Ready(frame);
        }
        ready!(
            idle_timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(*timeout))).as_mut().poll(context)
        );
        Poll::Ready(Some(Err(timed_out(*timeout))))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
