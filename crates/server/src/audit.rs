//! The audit log: who did what to which object, for every change, sign-in and denial. Each is a line in the server's
//! log, and is also stored, as is access to a table's data.
//!
//! Of a body and a query, only the fields listed here are copied, so a new field can't leak a secret.
//! Text goes to the log as strings, which both of its formats escape.

mod objects;
mod stored;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{ConnectInfo, MatchedPath};
use axum::response::Response;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, Uri};
use indexmap::IndexMap;
use sandur_core::error::{Error, ErrorKind};
use sandur_core::json::check_json;
use sandur_operations::ingest::files::PARTLY_DELETED;
use sandur_state::access::Caller;
use sandur_state::audit::{AuditLog, AuditObject, AuditOutcome};
use sandur_storage::Location;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

pub(crate) use self::objects::object_in_gateway;
use crate::console::is_console_path;
use crate::extract::is_from_java;
use crate::observe::RequestId;

/// Fields of a body that name an object, or say who may use it.
const BODY_FIELDS: [&str; 16] = [
    "name",
    "namespace",
    "source",
    "destination",
    "target",
    "warehouse",
    "table",
    "table_id",
    "view",
    "connection",
    "role",
    "level",
    "roles",
    "claim-values",
    "subjects",
    "admin",
];
/// Copied only if they hold a valid location, which has no password, and then without any `?` part.
const LOCATION_FIELDS: [&str; 3] = ["location", "metadata-location", "url"];
const QUERY_FIELDS: [&str; 3] = ["purgeRequested", "mode", "prefix"];
/// Routes under a table that change nothing in the catalog, and that engines call for every query.
const PARTS_OF_A_READ: [&str; 5] = ["plan", "plan/{plan-id}", "tasks", "metrics", "sign"];
/// The ends of the routes that only try something out.
const TRIALS: [&str; 2] = ["/check", "/test"];
const MAX_TEXT_BYTES: usize = 64 << 10;
/// Lower, so that unauthenticated requests, which are logged as denials, can't fill the log quickly.
const MAX_PATH_BYTES_WITHOUT_CALLER: usize = 1024;

/// In a response's extensions: the object, where the request doesn't name it.
#[derive(Clone)]
pub(crate) struct Detail(pub Value);

/// In a response's extensions: what the stored record is filed under, where the request has only an id.
#[derive(Clone)]
pub(crate) struct Subject(pub AuditObject);

/// In the extensions of a response that carries a table's metadata, if storage credentials come with that.
#[derive(Clone)]
pub(crate) struct GaveCredentials;

/// In the extensions of a request to the console, and of those that it makes of the API. Set once one of those is
/// recorded as denied or unknown, so that the page which then shows the error isn't recorded too.
#[derive(Clone, Default)]
pub(crate) struct FailureRecorded(Arc<AtomicBool>);

/// What a request asked for.
pub(crate) struct Audit {
    log: AuditLog,
    method: Method,
    uri: Uri,
    route: Option<MatchedPath>,
    address: Option<SocketAddr>,
    request_id: Option<RequestId>,
    is_from_java: bool,
    failure_recorded: Option<FailureRecorded>,
    pub caller: Option<Arc<Caller>>,
    pub body: Bytes,
}

#[derive(Deserialize)]
struct TableChange {
    identifier: Value,
}

impl Audit {
    pub fn of(parts: &Parts, log: &AuditLog) -> Self {
        Self {
            log: log.clone(),
            method: parts.method.clone(),
            uri: parts.uri.clone(),
            route: parts.extensions.get().cloned(),
            address: parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0),
            request_id: parts.extensions.get().cloned(),
            is_from_java: is_from_java(&parts.headers),
            failure_recorded: parts.extensions.get().cloned(),
            caller: None,
            body: Bytes::new(),
        }
    }

    /// Records the request, if its answer calls for that. A sign-in leaves its caller in the response.
    pub fn record(&self, response: &Response) {
        let outcome = match response.extensions().get::<Error>() {
            Some(error) if error.is_denial() || error.kind() == ErrorKind::Unauthenticated => {
                AuditOutcome::Denied
            }
            Some(error) if error.kind() == ErrorKind::CommitStateUnknown => AuditOutcome::Unknown,
            Some(error) if error.code() == Some(PARTLY_DELETED) => AuditOutcome::Unknown,
            None if self.has_taken_effect(response) => AuditOutcome::Done,
            None => return self.store_if_data_access(response),
            Some(_) => return,
        };
        if let Some(FailureRecorded(flag)) = &self.failure_recorded
            && outcome != AuditOutcome::Done
            && flag.swap(true, Ordering::Relaxed)
            && self.is_for_console()
        {
            return;
        }
        let caller = self.caller.as_ref().or(response.extensions().get());
        let detail = response.extensions().get::<Detail>().map(|detail| detail.0.clone());
        let detail = detail.or_else(|| self.detail());
        let text = detail.as_ref().map(Value::to_string);
        let path_limit = if caller.is_some() { MAX_TEXT_BYTES } else { MAX_PATH_BYTES_WITHOUT_CALLER };
        tracing::info!(
            target: "audit",
            outcome = outcome.as_str(),
            caller = caller.map(|caller| caller.name.as_str()),
            caller_id = caller.map(|caller| caller.id.as_str()),
            address = self.address.map(|address| address.ip().to_string()),
            method = self.method.as_str(),
            path = cut(self.uri.path(), path_limit),
            detail = text.as_deref().map(|text| cut(text, MAX_TEXT_BYTES)),
            status = response.status().as_u16(),
        );
        self.store(outcome, caller.map(|caller| &**caller), detail, response);
    }

    /// Empty in the gateway.
    fn route(&self) -> &str {
        self.route.as_ref().map_or("", MatchedPath::as_str)
    }

    fn is_for_gateway(&self) -> bool {
        self.route.is_none()
    }

    fn is_for_console(&self) -> bool {
        is_console_path(self.route())
    }

    /// The console changes nothing by itself: its requests to the API are recorded.
    fn has_taken_effect(&self, response: &Response) -> bool {
        if self.is_for_console() {
            return self.is_sign_in() && response.extensions().get::<Arc<Caller>>().is_some();
        }
        self.is_change() && response.status().is_success()
    }

    fn is_change(&self) -> bool {
        if TRIALS.iter().any(|end| self.route().ends_with(end)) {
            return false;
        }
        let under_table = self.route().split_once("/{table}/").map(|(_, rest)| rest);
        !self.method.is_safe() && under_table.is_none_or(|rest| !PARTS_OF_A_READ.contains(&rest))
    }

    fn detail(&self) -> Option<Value> {
        if self.caller.is_none() || self.is_for_console() {
            return None;
        }
        // Where the path names the table or file, the body is a commit or the user's own data.
        let route = self.route();
        let is_named = ["{table}", "{view}", "{*"].iter().any(|placeholder| route.contains(placeholder));
        let json = if is_named || check_json(&self.body).is_err() {
            &[]
        } else {
            self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body)
        };
        if let Ok(several) = serde_json::from_slice::<Vec<_>>(json) {
            return Some(several.iter().map(named_in).collect());
        }
        let mut detail = named_in(&serde_json::from_slice(json).unwrap_or_default());
        let query = url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        let query = query.filter(|(key, _)| QUERY_FIELDS.contains(&key.as_ref()));
        detail.extend(query.map(|(key, value)| (key.into_owned(), json!(value))));
        if detail.is_empty() { None } else { Some(detail.into()) }
    }
}

fn named_in(body: &IndexMap<String, &RawValue>) -> Map<String, Value> {
    let named = body.iter().filter_map(|(key, raw)| match key.as_str() {
        "table-changes" => {
            let changes: Vec<TableChange> = serde_json::from_str(raw.get()).ok()?;
            Some(("tables".to_owned(), changes.into_iter().map(|change| change.identifier).collect()))
        }
        key if BODY_FIELDS.contains(&key) => Some((key.to_owned(), serde_json::from_str(raw.get()).ok()?)),
        key if LOCATION_FIELDS.contains(&key) => {
            let location: Location = serde_json::from_str(raw.get()).ok()?;
            Some((key.to_owned(), json!(location.as_str().split('?').next())))
        }
        _ => None,
    });
    named.collect()
}

fn cut(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}
