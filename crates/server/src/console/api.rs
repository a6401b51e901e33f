//! Calls the API's own routes inside the process, so that a form gets the API's checks, grants and audit record.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequestParts};
use http::request::Parts;
use http::{Extensions, Method, Request};
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use sandur_core::secret::sha256_hex;
use sandur_state::Id;
use sandur_state::access::ExpectedEntry;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::ServiceExt;

use super::address::{ApiPath, Url};
use super::forgery::SentToken;
use super::page::Redirect;
use super::visit::Visit;
use crate::audit::FailureRecorded;
use crate::error::ApiError;
use crate::gate::Via;
use crate::handler::RouterState;
use crate::observe::RequestId;

/// In a form's address: the id of the table or view that it shows. See [`Api::expect_shown`].
pub(crate) const SHOWN_ID: &str = "shown-id";

/// An error is the API's own, with its kind and its code.
pub(crate) struct Api {
    visit: Arc<Visit>,
    /// Who is calling, and from where.
    extensions: Extensions,
    /// `None` for a page, which can only read.
    token: Option<SentToken>,
}

impl FromRequestParts<RouterState> for Api {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &RouterState) -> Result<Self, ApiError> {
        let visit = Visit::of(parts)?;
        let mut extensions = Extensions::new();
        extensions.insert(Via::Console(visit.caller.clone().map_err(ApiError)?));
        extensions.insert(RequestId(visit.request_id.clone()));
        extensions.insert(parts.extensions.get::<FailureRecorded>().cloned().unwrap_or_default());
        if let Some(peer) = parts.extensions.get::<ConnectInfo<SocketAddr>>() {
            extensions.insert(*peer);
        }
        Ok(Self { visit, extensions, token: parts.extensions.get::<SentToken>().cloned() })
    }
}

impl Api {
    /// If the address has a [`SHOWN_ID`], later calls are refused once another entry has taken `name`.
    pub fn expect_shown(&self, name: &Identifier) -> Result<()> {
        if let Some(id) = self.visit.here.parameter(SHOWN_ID) {
            let id = id.parse::<Id>().map_err(|_| Error::invalid(format!("`{SHOWN_ID}` is not an id")))?;
            self.visit.expect_entry(ExpectedEntry { name: name.clone(), id });
        }
        Ok(())
    }

    pub async fn get(&self, path: &ApiPath) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    pub async fn post(&self, path: &ApiPath, body: &Value) -> Result<Value> {
        self.call(Method::POST, path, Some(body)).await
    }

    pub async fn put(&self, path: &ApiPath, body: &Value) -> Result<Value> {
        self.call(Method::PUT, path, Some(body)).await
    }

    pub async fn patch(&self, path: &ApiPath, body: &Value) -> Result<Value> {
        self.call(Method::PATCH, path, Some(body)).await
    }

    pub async fn delete(&self, path: &ApiPath) -> Result<Value> {
        self.call(Method::DELETE, path, None).await
    }

    /// Posts to a route that answers with a job, and leads to that job's page, from which one can go `back`.
    pub async fn start_job(&self, path: &ApiPath, body: &Value, back: &Url) -> Result<Redirect> {
        let job = self.post(path, body).await?;
        let id = job["id"].as_str().ok_or_else(|| Error::internal("The route started no job"))?;
        Ok(Redirect::to(Url::job(id, back)))
    }

    /// With the answer as any type. `T` is read from the answer's text, so a `RawValue` in it keeps every digit.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &ApiPath,
        body: Option<&Value>,
    ) -> Result<T> {
        let json = body.map(Value::to_string).unwrap_or_default();
        let content_id = sha256_hex(json.as_bytes());
        parse(&self.send(method, path, Body::from(json), &content_id).await?)
    }

    /// Posts the browser's own body as it arrives. Both routes must be `streaming()`.
    pub async fn upload<T: DeserializeOwned>(&self, path: &ApiPath, body: Body) -> Result<T> {
        parse(&self.send(Method::POST, path, body, "").await?)
    }

    #[sandur_core::boxed]
    async fn send(
        &self,
        method: Method,
        path: &ApiPath,
        body: Body,
        content_id: &str,
    ) -> Result<bytes::Bytes> {
        let uri = path.uri();
        let mut builder = Request::builder().method(method.clone()).uri(uri.as_str());
        if !method.is_safe() {
            let key = self.idempotency_key(&format!("{method} {uri} {content_id}"))?;
            builder = builder.header("idempotency-key", key);
        }
        let too_long = |_| Error::invalid("What was entered is too long for an address");
        let mut request = builder.body(body).map_err(too_long)?;
        request.extensions_mut().extend(self.extensions.clone());
        if let Some(expected) = self.visit.expected.get() {
            request.extensions_mut().insert(expected.clone());
        }
        let Ok(response) = self.visit.api.clone().oneshot(request).await;
        let (mut head, answer) = response.into_parts();
        if let Some(error) = head.extensions.remove::<Error>() {
            return Err(error);
        }
        if !head.status.is_success() {
            return Err(Error::internal(format!("The API answered {method} with {}", head.status)));
        }
        axum::body::to_bytes(answer, usize::MAX).await.map_err(Error::internal)
    }

    /// The same only if one rendering of a form asks for the same again. It is keyed, since it is stored, and the
    /// request may hold a secret.
    fn idempotency_key(&self, request: &str) -> Result<String> {
        let Some(SentToken(token)) = &self.token else {
            return Err(Error::internal("Only a form that was posted can change something"));
        };
        Ok(hex::encode(self.visit.services.db.key().derive("console request", &format!("{token} {request}"))))
    }
}

/// An empty answer reads as `null`.
fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    let json = if answer.is_empty() { b"null".as_slice() } else { answer };
    serde_json::from_slice(json)
        .map_err(|error| Error::internal(error).context("Cannot read the API's answer"))
}
