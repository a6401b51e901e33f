//! Refuses a change that a page of another site made the browser ask for.
//!
//! Two checks each suffice: the browser says where the request comes from, and the form holds a token that is bound to
//! the browser's cookie.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use http::request::Parts;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::secret::sha256_hex;

use super::visit::{Visit, header_text};
use crate::error::ApiError;
use crate::gate::Content;

const TOKEN_FIELD: &str = "form-token";
/// For a request whose body is no form.
const TOKEN_HEADER: &str = "x-form-token";

/// In the extensions of a request that has passed. No two forms get the same, so it also tells a repeat.
#[derive(Clone)]
pub(super) struct SentToken(pub String);

pub(super) fn new_token(visit: &Visit) -> Result<String> {
    visit.services.db.key().seal(&label(visit), &())
}

fn label(visit: &Visit) -> String {
    format!("console form {}", sha256_hex(visit.secret.expose().as_bytes()))
}

pub(super) async fn check(request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    if !parts.method.is_safe() {
        match verified_token(&parts) {
            Ok(token) => parts.extensions.insert(token),
            Err(refusal) => return refusal.into_response(),
        };
    }
    next.run(Request::from_parts(parts, body)).await
}

fn verified_token(parts: &Parts) -> Result<SentToken, ApiError> {
    let refused =
        |message: &str| ApiError(Error::new(ErrorKind::Forbidden, message).with_code("forged-request"));
    if !is_from_own_page(&parts.headers) {
        return Err(refused("The form was not sent from the console's own address. Nothing was changed"));
    }
    let visit = Visit::of(parts)?;
    let token = header_text(&parts.headers, TOKEN_HEADER).map(str::to_owned).or_else(|| token_in_form(parts));
    let is_ours = |token: &String| visit.services.db.key().open::<()>(&label(&visit), token).is_ok();
    token.filter(is_ours).map(SentToken).ok_or_else(|| {
        refused(
            "The form is out of date, or the browser keeps no cookies. Nothing was changed; load it again",
        )
    })
}

fn token_in_form(parts: &Parts) -> Option<String> {
    let Content(form) = parts.extensions.get::<Content>()?;
    let mut fields = url::form_urlencoded::parse(form);
    fields.find(|(name, _)| name == TOKEN_FIELD).map(|(_, token)| token.into_owned())
}

/// Browsers send `Sec-Fetch-Site` only over https and to loopback. What sends no `Origin` either is no browser.
fn is_from_own_page(headers: &HeaderMap) -> bool {
    if let Some(site) = header_text(headers, "sec-fetch-site") {
        return site == "same-origin" || site == "none";
    }
    let Some(origin) = header_text(headers, "origin") else { return true };
    let Some((_, from)) = origin.split_once("://") else { return false };
    ["host", "x-forwarded-host"].into_iter().any(|name| header_text(headers, name) == Some(from))
}
