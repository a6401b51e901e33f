//! Signing in, with a client's secret or at an OIDC provider, and signing out.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderValue, header};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::secret::Secret;
use sandur_state::access::{ConsoleSession, PendingSignIn, WRONG_SECRET};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::audit::Detail;
use crate::console::address::Url;
use crate::console::cookies::{Cookie, Cookies};
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::console::visit::{Visit, header_text};
use crate::routes::{Route, get, post};

/// Browsers drop a cookie of more than 4 KiB.
const MAX_NEXT_BYTES: usize = 2000;
const MAX_QUOTED_CHARS: usize = 500;

type Visiting = Extension<Arc<Visit>>;

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/console/sign-in", show).public(),
        post("/console/sign-in", with_secret).public(),
        post("/console/sign-in/provider", go_to_provider).public(),
        get("/console/sign-in/callback", return_from_provider).public(),
        post("/console/sign-out", sign_out).public(),
    ]
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn {
    form: Form,
    /// Its host, and where the button for it posts.
    provider: Option<(String, Url)>,
}

#[derive(Template)]
#[template(path = "to_provider.html")]
struct ToProvider {
    address: String,
}

#[derive(Serialize, Deserialize)]
struct AtProvider {
    pending: PendingSignIn,
    next: String,
}

/// The page that was asked for before signing in.
fn next_page(visit: &Visit) -> Url {
    visit.here.parameter("next").and_then(|next| Url::parse(&next)).unwrap_or_else(Url::home)
}

async fn form_page(visit: &Visit, mut form: Form, next: Url) -> Result<Page> {
    let action = Url::at("sign-in");
    let provider_action = action.join("provider").with("next", next.target());
    let provider = visit.services.access.sign_in_provider().map(|issuer| {
        let host = url::Url::parse(issuer).ok().and_then(|url| url.host_str().map(str::to_owned));
        (host.unwrap_or_else(|| issuer.to_owned()), provider_action)
    });
    form.action = if next.target().is_empty() { action } else { action.with("next", next.target()) };
    Page::new("Sign in", &SignIn { form, provider })
}

async fn show(Extension(visit): Visiting, form: Form) -> Result<Response> {
    if visit.caller.is_ok() {
        return Ok(Redirect::to(next_page(&visit)).into_response());
    }
    Ok(form_page(&visit, form, next_page(&visit)).await?.into_response())
}

/// The cookie gets a new value, so nobody who knew the one before has the session.
fn signed_in(cookies: &Cookies, session: ConsoleSession, next: Url) -> Response {
    let mut response = (Extension(session.caller), Redirect::to(next)).into_response();
    cookies.set(response.headers_mut(), Cookie::Session, session.secret.expose());
    if cookies.get(Cookie::SignIn).is_some() {
        cookies.clear(response.headers_mut(), Cookie::SignIn);
    }
    response
}

async fn with_secret(Extension(visit): Visiting, form: Form) -> Result<Response> {
    let client = form.value("client").trim().to_owned();
    let secret = Secret::from(form.value("secret").to_owned());
    let started = visit.services.access.start_session(&client, &secret).await;
    // A name that no client has may be a secret in the wrong field.
    let is_known = started.as_ref().is_err_and(|error| error.code() == Some(WRONG_SECRET));
    let detail = is_known.then(|| Extension(Detail(json!({"client": client}))));
    let outcome =
        started.map(|session| signed_in(&visit.cookies, session, next_page(&visit))).map_err(without_code);
    let answer = form.answer(outcome, |form| form_page(&visit, form, next_page(&visit))).await?;
    Ok((detail, answer).into_response())
}

/// The page shows an error's code, which here would tell that the client exists.
fn without_code(error: Error) -> Error {
    let plain = Error::new(error.kind(), error.message());
    if error.is_denial() { plain.into_denial() } else { plain }
}

async fn go_to_provider(Extension(visit): Visiting, headers: HeaderMap, form: Form) -> Result<Response> {
    let outcome = start_at_provider(&visit, &headers).await;
    form.answer(outcome, |form| form_page(&visit, form, next_page(&visit))).await
}

/// Answers with a page that moves on, since browsers hold a form's redirects to the policy's `form-action`.
async fn start_at_provider(visit: &Visit, headers: &HeaderMap) -> Result<Response> {
    let redirect_uri = callback_address(visit, headers)?;
    let (address, pending) = visit.services.access.start_provider_sign_in(redirect_uri).await?;
    let next =
        Some(next_page(visit).target()).filter(|next| next.len() <= MAX_NEXT_BYTES).unwrap_or_default();
    let refresh = HeaderValue::from_str(&format!("0; url={address}")).map_err(Error::internal)?;
    let mut response = Page::new("Sign in", &ToProvider { address: address.into() })?.into_response();
    response.headers_mut().insert(header::REFRESH, refresh);
    visit.cookies.set_sealed(response.headers_mut(), Cookie::SignIn, &AtProvider { pending, next });
    Ok(response)
}

/// The browser names its own origin, whatever proxies lie between. The provider takes only addresses that it knows.
fn callback_address(visit: &Visit, headers: &HeaderMap) -> Result<url::Url> {
    let origin = header_text(headers, "origin").unwrap_or_default();
    url::Url::parse(&format!("{origin}{}/sign-in/callback", visit.root)).map_err(|_| {
        Error::invalid("Signing in through a provider takes the header Origin, which a proxy must pass on")
    })
}

async fn return_from_provider(Extension(visit): Visiting, form: Form) -> Result<Response> {
    let started = visit.cookies.get_sealed::<AtProvider>(Cookie::SignIn);
    let next = started.as_ref().and_then(|started| Url::parse(&started.next)).unwrap_or_else(Url::home);
    let outcome = match &started {
        Some(started) => finish_at_provider(&visit, &started.pending, &form, next.clone()).await,
        None => Err(Error::new(ErrorKind::Unauthenticated, "This browser started no sign-in. Try again")),
    };
    form.answer(outcome, |form| form_page(&visit, form, next)).await
}

async fn finish_at_provider(
    visit: &Visit,
    pending: &PendingSignIn,
    answer: &Form,
    next: Url,
) -> Result<Response> {
    let state = answer.value("state");
    if let Some(error) = answer.optional("error") {
        // First, or any link could put its own words on the page.
        pending.check(state)?;
        let cause = answer.optional("error_description").unwrap_or(error);
        let message = format!("The provider refused the sign-in: {cause:.MAX_QUOTED_CHARS$}");
        return Err(Error::new(ErrorKind::Unauthenticated, message));
    }
    let code = Secret::from(answer.value("code").to_owned());
    let session = visit.services.access.finish_provider_sign_in(pending, state, &code).await?;
    let mut cookies = visit.cookies.clone();
    cookies.is_secure |= pending.redirect_uri.starts_with("https:");
    Ok(signed_in(&cookies, session, next))
}

async fn sign_out(Extension(visit): Visiting) -> Result<Response> {
    visit.services.access.end_session(&visit.secret).await?;
    let mut response = Redirect::to(Url::at("sign-in")).notice("You are signed out").into_response();
    visit.cookies.clear(response.headers_mut(), Cookie::Session);
    Ok(response)
}
