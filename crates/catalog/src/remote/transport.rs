//! One HTTP exchange: guarded addresses, redirects, retries, and an answer of bounded size.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};
use reqwest::dns::{Name, Resolve};
use sandur_core::cpu::in_foreground;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_iceberg::manifest::ReadBudget;
use sandur_storage::Sigv4Signer;
use url::Url;

use super::Outbound;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 5;
const MAX_DISCARDED_CHUNKS: usize = 8;
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(4);
/// For all the pauses of one request. One that is asked to wait longer fails, and isn't sent early.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(60);

/// Cheap to clone.
#[derive(Clone)]
pub struct Transport {
    outbound: Outbound,
    /// Made when first needed, since that loads the system's certificates.
    client: Arc<OnceLock<Result<reqwest::Client>>>,
}

pub(super) struct Request {
    pub url: Url,
    pub headers: HeaderMap,
    /// A request with a body is a POST, and one without is a GET.
    pub body: Option<Bytes>,
    /// Whether it may be sent again when nobody knows what came of it.
    pub is_repeatable: bool,
    pub signer: Option<Arc<Sigv4Signer>>,
}

pub(super) struct Answer {
    pub status: StatusCode,
    pub body: Bytes,
    pub retry_after: Option<Duration>,
}

impl Transport {
    pub fn new(outbound: Outbound) -> Self {
        Self { outbound, client: Arc::default() }
    }

    fn client(&self) -> Result<reqwest::Client> {
        let build = || {
            reqwest::Client::builder()
                .dns_resolver(self.outbound.clone())
                // A proxy would look names up itself, past the guard.
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(REQUEST_TIMEOUT)
                .user_agent(concat!("Sandur/", env!("CARGO_PKG_VERSION")))
                .build()
                .map_err(Error::internal)
        };
        self.client.get_or_init(build).clone()
    }

    /// The last answer, whatever its status. One that isn't repeatable and gets no answer fails with
    /// [`ErrorKind::CommitStateUnknown`], unless it was certainly never sent.
    pub(super) async fn send(&self, request: &Request, budget: &ReadBudget) -> Result<Answer> {
        let mut left = MAX_WAIT;
        for pause in BACKOFF.build() {
            let outcome = self.follow(request, budget).await;
            let retry_after = match &outcome {
                Ok(answer) if answer.status == StatusCode::TOO_MANY_REQUESTS => answer.retry_after,
                Ok(answer) if request.is_repeatable && matches!(answer.status.as_u16(), 502..=504) => {
                    answer.retry_after
                }
                Err(error) if error.kind() == ErrorKind::Unavailable && error.code().is_none() => None,
                _ => return outcome,
            };
            let pause = pause.mul_f64(rand::random_range(1.0..1.5)).max(retry_after.unwrap_or_default());
            if pause > left {
                return outcome;
            }
            left -= pause;
            tokio::time::sleep(pause).await;
        }
        self.follow(request, budget).await
    }

    /// Refuses a URL whose host has no permitted address now. A name that doesn't resolve passes, since each
    /// connection is checked again.
    pub(crate) async fn check_address(&self, url: &Url) -> Result<()> {
        self.outbound.check(url)?;
        let Some(name) = url.domain().and_then(|name| name.parse::<Name>().ok()) else { return Ok(()) };
        let resolved = tokio::time::timeout(CONNECT_TIMEOUT, self.outbound.resolve(name)).await;
        let Ok(Err(cause)) = resolved else { return Ok(()) };
        cause.downcast_ref::<Error>().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }

    /// One POST, with no retry and no redirect. Gives the status and any `Retry-After`. No error names the URL.
    pub(crate) async fn post_once(
        &self,
        url: Url,
        headers: HeaderMap,
        body: String,
        timeout: Duration,
    ) -> Result<(StatusCode, Option<Duration>)> {
        self.outbound.check(&url)?;
        let sent = self.client()?.post(url).headers(headers).body(body).timeout(timeout).send().await;
        let mut response = sent.map_err(|error| {
            Error::unavailable(format!("No answer: {}", root_cause(&error.without_url())))
        })?;
        // Only a connection whose answer was read to its end is used again.
        for _ in 0..MAX_DISCARDED_CHUNKS {
            if !matches!(response.chunk().await, Ok(Some(_))) {
                break;
            }
        }
        Ok((response.status(), retry_after(response.headers())))
    }

    #[sandur_core::boxed]
    async fn follow(&self, request: &Request, budget: &ReadBudget) -> Result<Answer> {
        let mut url = request.url.clone();
        let mut is_same_origin = true;
        for _ in 0..=MAX_REDIRECTS {
            self.outbound.check(&url)?;
            // Secrets stay with the host that they are meant for.
            is_same_origin &= url.origin() == request.url.origin();
            let mut headers = if is_same_origin { request.headers.clone() } else { HeaderMap::new() };
            let method = if request.body.is_some() { Method::POST } else { Method::GET };
            // A signature holds for one URL and a few minutes, so each try gets its own.
            if is_same_origin && let Some(signer) = &request.signer {
                headers = signer
                    .sign(method.clone(), &url, headers, request.body.clone().unwrap_or_default())
                    .await?;
            }
            let mut sending = self.client()?.request(method, url.clone()).headers(headers);
            if let Some(body) = &request.body {
                sending = sending.body(body.clone());
            }
            let sent = in_foreground(async move { sending.send().await }).await?;
            let response = sent.map_err(|error| failure(request, error))?;
            if !response.status().is_redirection() {
                return read(request, response, budget).await;
            }
            url = redirect_target(request, &url, &response)?;
        }
        Err(bad_redirect(request, format_args!("more than {MAX_REDIRECTS} times")))
    }
}

fn redirect_target(request: &Request, from: &Url, response: &reqwest::Response) -> Result<Url> {
    let target = response.headers().get(header::LOCATION).and_then(|it| from.join(it.to_str().ok()?).ok());
    let target = target
        .filter(|target| target.scheme() == "https" || target.scheme() == from.scheme())
        .ok_or_else(|| bad_redirect(request, format_args!("to an unusable or unencrypted URL")))?;
    let keeps_body = matches!(response.status().as_u16(), 307 | 308) && target.origin() == from.origin();
    if request.body.is_some() && !keeps_body {
        let origin = target.origin().ascii_serialization();
        return Err(bad_redirect(request, format_args!("a POST to {origin}")));
    }
    Ok(target)
}

fn bad_redirect(request: &Request, how: std::fmt::Arguments<'_>) -> Error {
    let error =
        Error::refused("catalog-redirect", format!("{} redirects {how}. Give the final URL", request.url));
    // A 303 may follow a change that was made.
    if request.is_repeatable { error } else { error.with_kind(ErrorKind::CommitStateUnknown) }
}

async fn read(request: &Request, mut response: reqwest::Response, budget: &ReadBudget) -> Result<Answer> {
    let retry_after = retry_after(response.headers());
    let status = response.status();
    let mut body = Vec::new();
    let too_large = |error: Error| {
        let error = error.context(format_args!("The answer of {}", request.url));
        if request.is_repeatable { error } else { error.with_kind(ErrorKind::CommitStateUnknown) }
    };
    budget.check_json_bytes(response.content_length().unwrap_or(0)).map_err(too_large)?;
    while let Some(chunk) = response.chunk().await.map_err(|error| failure(request, error))? {
        budget.check_json_bytes((body.len() + chunk.len()) as u64).map_err(too_large)?;
        body.extend_from_slice(&chunk);
    }
    budget.admit_json(&body).map_err(too_large)?;
    Ok(Answer { status, body: body.into(), retry_after })
}

/// Seconds, or a date. That is by the catalog's clock, which may differ from ours.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let asked = text(header::RETRY_AFTER)?;
    if let Ok(seconds) = asked.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let now = text(header::DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    httpdate::parse_http_date(asked).ok()?.duration_since(now.unwrap_or_else(SystemTime::now)).ok()
}

fn root_cause(error: &reqwest::Error) -> &(dyn std::error::Error + 'static) {
    let mut cause: &(dyn std::error::Error + 'static) = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause
}

fn failure(request: &Request, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let cause = root_cause(&error);
    if let Some(refusal) = cause.downcast_ref::<Error>() {
        return refusal.clone();
    }
    let failed = Error::unavailable(format!("No answer from {}: {cause}", request.url));
    match request.is_repeatable || error.is_connect() {
        // With a code it isn't tried again: the caller has waited long enough.
        true if error.is_timeout() => failed.with_code("catalog-timeout"),
        true => failed,
        false => failed.with_kind(ErrorKind::CommitStateUnknown),
    }
}
