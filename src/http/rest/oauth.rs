//! OAuth2 client credentials. Errors take OAuth2's form here, not Iceberg's.

use axum::Json;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use serde_json::json;

use crate::access::IssuedToken;
use crate::error::{Error, ErrorKind, Result};
use crate::http::App;
use crate::http::gate::{Content, credentials};
use crate::secret::Secret;

#[derive(Deserialize)]
struct TokenRequest {
    grant_type: String,
    client_id: Option<String>,
    client_secret: Option<Secret>,
}

pub(super) async fn tokens(app: App, headers: HeaderMap, Content(form): Content) -> Response {
    match issue(&app, &headers, &form).await {
        Ok(issued) => {
            let body = json!({
                "access_token": issued.token,
                "token_type": "bearer",
                "expires_in": issued.lifetime_seconds,
                "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
            });
            ([(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
        }
        Err(error) if error.is_transient() => error.into_response(),
        Err(error) => {
            let (status, code) = match error.kind() {
                ErrorKind::Unauthenticated => (StatusCode::UNAUTHORIZED, "invalid_client"),
                _ => (StatusCode::BAD_REQUEST, error.code().unwrap_or("invalid_request")),
            };
            let body = Json(json!({"error": code, "error_description": error.message()}));
            (status, axum::Extension(error), body).into_response()
        }
    }
}

async fn issue(app: &App, headers: &HeaderMap, form: &[u8]) -> Result<IssuedToken> {
    let request: TokenRequest = serde_urlencoded::from_bytes(form)
        .map_err(|error| Error::invalid(format!("Malformed form: {error}")))?;
    if request.grant_type != "client_credentials" {
        return Err(
            Error::invalid("grant_type must be client_credentials").with_code("unsupported_grant_type")
        );
    }
    let (id, secret) =
        request.client_id.zip(request.client_secret).or_else(|| basic(headers)).ok_or_else(|| {
            Error::new(
                ErrorKind::Unauthenticated,
                "Send client_id and client_secret, in the form or as HTTP Basic",
            )
        })?;
    app.access.sign_in(&id, &secret).await
}

fn basic(headers: &HeaderMap) -> Option<(String, Secret)> {
    let pair = String::from_utf8(BASE64_STANDARD.decode(credentials(headers, "Basic")?).ok()?).ok()?;
    pair.split_once(':').map(|(id, secret)| (id.to_owned(), secret.to_owned().into()))
}
