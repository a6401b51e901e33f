//! What every request passes before its handler: who is calling, the body's limit, the idempotency key,
//! and the limits on the rate of requests and on concurrent ones.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::request::Parts;
use http::{HeaderMap, header};
use sandur_core::engine::Engine;
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::secret::sha256_hex;
use sandur_core::trace;
use sandur_state::Receipt;
use sandur_state::access::{Call, Caller, ExpectedEntry};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::audit::Audit;
use crate::body::discard;
use crate::error::ApiError;
use crate::observe::RequestId;
use crate::{Services, large_body};

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 200;
/// Before a caller is known, only a sign-in form is worth reading.
const MAX_PUBLIC_BODY_BYTES: usize = 64 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

tokio::task_local! {
    static HUNG_UP: CancellationToken;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    /// Needs no token.
    Public,
    /// Needs a token, but is answered however busy the server is.
    Urgent,
    /// The gate reads the body, and makes a receipt if there is an `Idempotency-Key`.
    Buffered,
    /// The handler reads the body, under a limit of its own.
    Streaming,
}

/// In the extensions of a request that carries no bearer token. No client can set an extension.
#[derive(Clone)]
pub(crate) enum Via {
    /// A browser's request to the console, with what came of looking up its session.
    Session(Result<Arc<Caller>>),
    /// The console's own request, for a browser's that has been admitted. That one has counted against the caller's
    /// rate, holds the permit, and runs to its end if it is a change.
    Console(Arc<Caller>),
}

/// The whole body of the request.
#[derive(Clone)]
pub(crate) struct Content(pub Bytes);

pub(crate) async fn admit(
    State((services, admission)): State<(Arc<Services>, Admission)>,
    request: Request,
    next: Next,
) -> Response {
    if admission != Admission::Streaming {
        return pass(&services, admission, request, next).await;
    }
    // The handler only borrows the body, so that what it leaves unread can be discarded.
    let (parts, body) = request.into_parts();
    let headers = parts.headers.clone();
    let chunks = Arc::new(Mutex::new(body.into_data_stream()));
    let borrow = || {
        let chunks = chunks.clone();
        Body::from_stream(stream::poll_fn(move |context| {
            chunks.lock().unwrap_or_else(PoisonError::into_inner).poll_next_unpin(context)
        }))
    };
    let mut response = pass(&services, admission, Request::from_parts(parts, borrow()), next).await;
    if tokio::time::timeout(DISCARD_TIMEOUT, discard(&headers, borrow())).await.is_err() {
        response.headers_mut().insert(header::CONNECTION, http::HeaderValue::from_static("close"));
    }
    response
}

async fn pass(services: &Services, admission: Admission, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let mut audit = Audit::of(&parts, &services.audit);
    let is_nested = matches!(parts.extensions.get::<Via>(), Some(Via::Console(_)));
    let admitted = match identify_within_rate(services, admission, &parts).await {
        Ok(caller) => {
            audit.caller.clone_from(&caller);
            prepare(services, admission, caller, parts, body).await
        }
        Err(error) => {
            discard(&parts.headers, body).await;
            Err(error)
        }
    };
    // Capacity is taken last, so that an unauthenticated caller or a slow upload uses none of it.
    let needs_permit = !is_nested && matches!(admission, Admission::Buffered | Admission::Streaming);
    let admitted = admitted.and_then(|request| {
        let permit = if needs_permit { Some(services.capacity.admit()?) } else { None };
        Ok((request, permit))
    });
    let (request, permit) = match admitted {
        Ok(admitted) => admitted,
        Err(error) => {
            let response = ApiError(error).into_response();
            audit.record(&response);
            return response;
        }
    };
    // This clone also keeps the memory for the parsed body reserved until the handler has ended.
    audit.body = request.extensions().get::<Content>().map(|content| content.0.clone()).unwrap_or_default();
    let is_change = !request.method().is_safe();
    let handle = async move {
        let response = match permit {
            Some(permit) => permit.hold_during(next.run(request)).await,
            None => next.run(request).await,
        };
        audit.record(&response);
        response
    };
    if !is_change || is_nested {
        return handle.await;
    }
    // A change runs to its end, and is audited, even if its caller hangs up.
    let hung_up = CancellationToken::new();
    let _cancelled_with_the_request = hung_up.clone().drop_guard();
    let change = tokio::spawn(trace::in_current(HUNG_UP.scope(hung_up, handle).in_current_span()));
    change.await.unwrap_or_else(|error| ApiError(error.into()).into_response())
}

/// Stops waiting, and returns `None`, if the caller hangs up. For waits that a change doesn't need to finish.
pub(crate) async fn while_caller_listens<T>(wait: impl Future<Output = T>) -> Option<T> {
    HUNG_UP.try_with(CancellationToken::clone).unwrap_or_default().run_until_cancelled(wait).await
}

async fn identify_within_rate(
    services: &Services,
    admission: Admission,
    parts: &Parts,
) -> Result<Option<Arc<Caller>>> {
    if let Some(Via::Console(caller)) = parts.extensions.get::<Via>() {
        return Ok(Some(caller.clone()));
    }
    let caller = identify(services, admission == Admission::Public, parts).await?;
    if let Some(caller) = &caller
        && admission != Admission::Urgent
    {
        services.rate_limit.admit(caller)?;
    }
    Ok(caller)
}

/// `None` on a public route.
async fn identify(services: &Services, is_public: bool, parts: &Parts) -> Result<Option<Arc<Caller>>> {
    if services.no_auth {
        refuse_foreign(&parts.headers)?;
    }
    if is_public {
        return Ok(None);
    }
    if services.no_auth {
        return Ok(Some(anonymous()));
    }
    if let Some(Via::Session(caller)) = parts.extensions.get::<Via>() {
        return caller.clone().map(Some);
    }
    let token = credentials(&parts.headers, "Bearer").ok_or_else(|| {
        Error::new(ErrorKind::Unauthenticated, "No bearer token. Get one from POST /v1/oauth/tokens")
    })?;
    services.access.authenticate(token).await.map(Some)
}

/// Whoever calls a server that has no sign-in.
pub(crate) fn anonymous() -> Arc<Caller> {
    Arc::new(Caller::administrator("anonymous".to_owned(), "anonymous".to_owned()))
}

/// What follows `scheme` in the `Authorization` header.
pub(crate) fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}

/// Without sign-in, any web page that the user has open could otherwise call us.
pub(crate) fn refuse_foreign(headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name).map(|value: &http::HeaderValue| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    let is_local = host.parse::<http::uri::Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    });
    if is_local
        && text(header::ORIGIN)
            .is_none_or(|origin| origin.split_once("://").is_some_and(|(_, from)| from == host))
    {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Forbidden,
        "With --no-auth, requests with a foreign Host or Origin are refused",
    ))
}

async fn prepare(
    services: &Services,
    admission: Admission,
    caller: Option<Arc<Caller>>,
    mut parts: Parts,
    body: Body,
) -> Result<Request> {
    let (mut content, body) = match admission {
        Admission::Public | Admission::Urgent => {
            (Some(services.bodies.read(body, MAX_PUBLIC_BODY_BYTES, None).await?), Body::empty())
        }
        Admission::Buffered => {
            let content = services.bodies.read(body, services.max_body_bytes, Some("--max-body-bytes"));
            (Some(content.await?), Body::empty())
        }
        Admission::Streaming => (None, body),
    };
    if let Some(caller) = caller {
        let receipt = content.as_ref().map(|content| receipt(services, &caller, &parts, content));
        let receipt = receipt.transpose()?.flatten().map(Arc::new);
        let request_id = parts.extensions.get::<RequestId>().map(|id| id.0.clone()).unwrap_or_default();
        let text = |name| parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let engine = Engine::of(text("user-agent"), text("x-client-version"));
        let expected = parts.extensions.get::<Arc<ExpectedEntry>>().cloned();
        let call = Call { caller, request_id, receipt, engine, expected };
        if let Some(json) = content.take() {
            content = Some(large_body::admit(services, &call, &parts, json).await?);
        }
        parts.extensions.insert(call);
    }
    parts.extensions.insert(Content(content.unwrap_or_default()));
    Ok(Request::from_parts(parts, body))
}

fn receipt(services: &Services, caller: &Caller, parts: &Parts, content: &[u8]) -> Result<Option<Receipt>> {
    if parts.method.is_safe() {
        return Ok(None);
    }
    let Some(key) = idempotency_key(&parts.headers)? else { return Ok(None) };
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    // Keyed, since the body may hold a secret that could be guessed from a plain hash.
    let fingerprint = services
        .db
        .key()
        .derive_lasting("request", &format!("{} {target} {}", parts.method, sha256_hex(content)));
    Ok(Some(Receipt::new(caller.id.clone(), key, hex::encode(fingerprint))))
}

pub(crate) fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    let key = std::str::from_utf8(key.as_bytes()).unwrap_or_default();
    ensure!(
        (1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()),
        "An Idempotency-Key is text of 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes, such as a UUID"
    );
    Ok(Some(uuid::Uuid::try_parse(key).map_or_else(|_| key.to_owned(), |uuid| uuid.to_string())))
}
