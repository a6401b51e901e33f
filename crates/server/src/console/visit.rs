//! What is around every request to the console: finding its session before, and finishing its answer after.

use std::sync::{Arc, OnceLock};

use axum::extract::{FromRequestParts, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::secret::Secret;
use sandur_state::access::{Caller, ExpectedEntry};

use super::address::{Url, without_dot_marks};
use super::cookies::{Cookie, Cookies};
use super::{Console, ROOT, layout};
use crate::Services;
use crate::audit::FailureRecorded;
use crate::error::ApiError;
use crate::extract::segment;
use crate::gate::{Via, anonymous, refuse_foreign};
use crate::handler::RouterState;
use crate::listener::Site;
use crate::observe::RequestId;

/// With this header, `console.js` asks for a page's content without the layout. In the answer it says whether to ask
/// again.
pub(super) const FRAGMENT: &str = "x-fragment";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'self'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, a browser would send its forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// One request of a browser.
pub(crate) struct Visit {
    pub services: Arc<Services>,
    pub api: axum::Router,
    pub here: Url,
    /// The console's path as the browser sees it, without a slash at its end.
    pub root: String,
    pub cookies: Cookies,
    /// That of [`Cookie::Session`], or a new one if the browser has none.
    pub secret: Secret,
    pub caller: Result<Arc<Caller>>,
    pub request_id: Arc<str>,
    /// The one that the path names, whether or not the caller sees it.
    pub warehouse: Option<String>,
    pub is_read: bool,
    pub is_fragment: bool,
    /// The table or view that the request is about, which its calls of the API must find under that name.
    pub expected: OnceLock<Arc<ExpectedEntry>>,
}

pub(super) async fn serve(State(console): State<Console>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let visit = Arc::new(Visit::begin(console, &parts).await);
    let unmarked = parts.uri.path_and_query().map(|target| without_dot_marks(target.as_str()).parse::<Uri>());
    if let Some(Ok(uri)) = unmarked {
        parts.uri = uri;
    }
    parts.extensions.insert(Via::Session(visit.caller.clone()));
    parts.extensions.insert(FailureRecorded::default());
    parts.extensions.insert(visit.clone());
    let response = next.run(Request::from_parts(parts, body)).await;
    let mut response = layout::finish(&visit, response).await;
    for (name, value) in HEADERS {
        response.headers_mut().insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

impl Visit {
    async fn begin(Console { services, api }: Console, parts: &Parts) -> Self {
        let site = parts.extensions.get::<Site>().cloned().unwrap_or_default();
        let root = format!("{}{ROOT}", site.prefix.as_str());
        let is_secure = site.has_tls
            || header_text(&parts.headers, "origin").is_some_and(|from| from.starts_with("https:"))
            || header_text(&parts.headers, "x-forwarded-proto") == Some("https");
        let cookies = Cookies::new(&parts.headers, services.db.key(), root.clone(), is_secure);
        let sent = cookies.get(Cookie::Session).map(|secret| Secret::from(secret.to_owned()));
        let caller = match &sent {
            _ if services.no_auth => refuse_foreign(&parts.headers).map(|()| anonymous()),
            Some(secret) => services.access.session_caller(secret).await,
            None => Err(Error::new(ErrorKind::Unauthenticated, "You are not signed in")),
        };
        Self {
            services,
            api,
            here: Url::of_request(&parts.uri),
            root,
            cookies,
            secret: sent.unwrap_or_else(Secret::random),
            caller,
            request_id: parts.extensions.get::<RequestId>().map(|id| id.0.clone()).unwrap_or_default(),
            warehouse: segment(parts, &["{warehouse}"]).ok(),
            is_read: parts.method.is_safe(),
            is_fragment: parts.headers.contains_key(FRAGMENT),
            expected: OnceLock::new(),
        }
    }

    pub fn expect_entry(&self, expected: ExpectedEntry) {
        self.expected.get_or_init(|| Arc::new(expected));
    }

    pub fn of(parts: &Parts) -> Result<Arc<Self>, ApiError> {
        let visit = parts.extensions.get::<Arc<Self>>().cloned();
        visit.ok_or_else(|| ApiError(Error::internal("The route is not one of the console's")))
    }
}

/// A header that isn't text counts as empty, and not as absent.
pub(crate) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The request's own address, with its query.
impl FromRequestParts<RouterState> for Url {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &RouterState) -> Result<Self, ApiError> {
        Ok(Visit::of(parts)?.here.clone())
    }
}
