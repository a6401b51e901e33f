//! Requests as a signed-in client, and a catalog's refusals as our errors.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use super::settings::{SignIn, secret_header};
use super::transport::{Answer, Request};
use super::{CatalogSettings, Transport};
use crate::error::{Error, Result};
use crate::iceberg::manifest::ReadBudget;
use crate::secret::Secret;

const DEFAULT_SCOPE: &str = "catalog";
/// The part of a token's lifetime after which it is renewed.
const RENEW_AFTER: f64 = 0.9;
const MAX_ERROR_BYTES: usize = 16 << 10;
const MAX_QUOTED_CHARS: usize = 500;
pub(super) const NOT_FOUND: &str = "not-in-catalog";
/// The catalog took the request for a wrong one, or doesn't have the route.
pub(super) const REFUSED: &str = "catalog-refused";

pub(super) struct Session {
    pub settings: CatalogSettings,
    transport: Transport,
    headers: HeaderMap,
    token: Mutex<Option<Token>>,
}

struct Token {
    header: HeaderValue,
    renew_at: Option<Instant>,
}

#[derive(Deserialize)]
struct TokenAnswer {
    access_token: Secret,
    /// A number or, from some providers, a string.
    #[serde(default)]
    expires_in: Value,
}

impl Session {
    pub fn new(settings: CatalogSettings, transport: Transport) -> Result<Self> {
        settings.check()?;
        let mut headers = settings.header_map()?;
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        if let SignIn::Bearer { token: Some(token) } = &settings.sign_in {
            headers.insert(header::AUTHORIZATION, bearer(token)?);
        }
        Ok(Self { settings, transport, headers, token: Mutex::default() })
    }

    /// The body of a successful GET.
    pub async fn get(&self, url: &Url, budget: &ReadBudget) -> Result<Bytes> {
        let answer = self.send(url, None, budget).await?;
        if answer.status.is_success() { Ok(answer.body) } else { Err(self.refusal(url, &answer)) }
    }

    /// A POST of `json`, or else a GET. A token that is turned down is renewed once.
    pub async fn send(&self, url: &Url, json: Option<Bytes>, budget: &ReadBudget) -> Result<Answer> {
        let mut headers = self.headers.clone();
        if json.is_some() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let mut request = Request { url: url.clone(), headers, is_repeatable: json.is_none(), body: json };
        let mut rejected = None;
        loop {
            let token = self.token(rejected.as_ref(), budget).await?;
            if let Some(token) = &token {
                request.headers.insert(header::AUTHORIZATION, token.clone());
            }
            let answer = self.transport.send(&request, budget).await?;
            if token.is_none() || rejected.is_some() || !matches!(answer.status.as_u16(), 401 | 419) {
                return Ok(answer);
            }
            rejected = token;
        }
    }

    /// `None` unless the catalog uses OAuth2.
    async fn token(
        &self,
        rejected: Option<&HeaderValue>,
        budget: &ReadBudget,
    ) -> Result<Option<HeaderValue>> {
        let SignIn::Oauth2 { client_id, client_secret: Some(secret), scope, .. } = &self.settings.sign_in
        else {
            return Ok(None);
        };
        let mut held = self.token.lock().await;
        if let Some(Token { header, renew_at }) = &*held
            && Some(header) != rejected
            && renew_at.is_none_or(|time| Instant::now() < time)
        {
            return Ok(Some(header.clone()));
        }
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", client_id),
            ("client_secret", secret.expose()),
            ("scope", scope.as_deref().unwrap_or(DEFAULT_SCOPE)),
        ];
        let form = serde_urlencoded::to_string(form).map_err(Error::internal)?;
        Ok(Some(held.insert(self.sign_in(form, budget).await?).header.clone()))
    }

    async fn sign_in(&self, form: String, budget: &ReadBudget) -> Result<Token> {
        let url = Url::parse(&self.settings.token_url()).map_err(Error::internal)?;
        let is_catalogs_own = url.origin() == self.settings.url.url().origin();
        let mut headers = if is_catalogs_own { self.headers.clone() } else { HeaderMap::new() };
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        let request = Request { url, headers, body: Some(form.into()), is_repeatable: true };
        let (asked, answer) = (Instant::now(), self.transport.send(&request, budget).await?);
        let failed = |error: Error| error.with_code("catalog-sign-in").context("Cannot sign in");
        if !answer.status.is_success() {
            return Err(failed(self.refusal(&request.url, &answer)));
        }
        // The parser's own message could quote a token.
        let TokenAnswer { access_token, expires_in } = serde_json::from_slice(&answer.body)
            .map_err(|_| failed(malformed(&request.url, "it has no `access_token`")))?;
        let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
        let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds * RENEW_AFTER).ok());
        Ok(Token { header: bearer(&access_token)?, renew_at: lifetime.and_then(|it| asked.checked_add(it)) })
    }

    /// The catalog's 401 or 404 must not pass for ours.
    pub fn refusal(&self, url: &Url, answer: &Answer) -> Error {
        let message = format!("{url} answered {}{}", answer.status, self.quote(&answer.body));
        match answer.status {
            StatusCode::NOT_FOUND => Error::refused(NOT_FOUND, message),
            status if matches!(status.as_u16(), 401 | 403 | 419) => {
                Error::refused("catalog-sign-in", format!("{message}. Check `sign-in`, and its grants there"))
            }
            status if matches!(status.as_u16(), 408 | 429 | 500 | 502..) => {
                Error::unavailable(message).with_code("catalog-unavailable")
            }
            _ => Error::refused(REFUSED, message),
        }
    }

    /// The message in an Iceberg or OAuth2 error, cut short and without our secrets.
    fn quote(&self, body: &[u8]) -> String {
        let json = Some(body).filter(|body| body.len() <= MAX_ERROR_BYTES);
        let json: Value = json.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default();
        let places = ["/error/message", "/error_description", "/message", "/error"];
        let Some(text) = places.iter().find_map(|place| json.pointer(place)?.as_str()) else {
            return String::new();
        };
        let own = match &self.settings.sign_in {
            SignIn::None {} => &None,
            SignIn::Bearer { token: secret } | SignIn::Oauth2 { client_secret: secret, .. } => secret,
        };
        let secrets = self.settings.headers.values().chain([own]).flatten().map(Secret::expose);
        let text =
            secrets.filter(|it| !it.is_empty()).fold(text.to_owned(), |text, it| text.replace(it, "***"));
        format!(": {:.MAX_QUOTED_CHARS$}", text.replace(char::is_control, " "))
    }
}

fn bearer(token: &Secret) -> Result<HeaderValue> {
    secret_header(&format!("Bearer {}", token.expose().trim()))
}

pub(super) fn parse<T: DeserializeOwned>(url: &Url, body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| malformed(url, error))
}

pub(super) fn malformed(url: &Url, cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    let message = format!("The answer of {url} is not an Iceberg REST catalog's: {cause:.MAX_QUOTED_CHARS$}");
    Error::refused("catalog-answer", message)
}
