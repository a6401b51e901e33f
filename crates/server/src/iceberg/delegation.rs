//! Storage access for engines: in answers that carry a table, and at the `credentials` and `sign` routes.

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sandur_catalog::EntryType;
use sandur_core::engine::Engine;
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use sandur_state::Entry;
use sandur_state::access::Call;
use sandur_storage::{Credential, EngineConfig, Scheme, Scope, SignRequest};
use serde_json::{Map, Value, json};

use super::through_gateway;
use crate::App;
use crate::extract::{Body, GatewayWish, InWarehouse};

const HEADER: &str = "x-iceberg-access-delegation";
const REASON_PROPERTY: &str = "sandur.no-credentials-reason";
const SEGMENT_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
pub(super) const NO_STORE: (HeaderName, HeaderValue) =
    (header::CACHE_CONTROL, HeaderValue::from_static("no-store"));

/// The kinds of storage access that a request asks for and that could apply to its table.
#[derive(Clone, Copy)]
pub(super) struct RequestedAccess {
    pub credential: bool,
    signing: bool,
}

impl RequestedAccess {
    pub fn of(headers: &HeaderMap, entry: &Entry) -> Self {
        let applies = EntryType::of(entry.kind) == EntryType::Table
            && entry.areas().chain(entry.approved_areas()).any(|area| area.folder.scheme() != Scheme::File);
        Self {
            credential: applies && asks_for_credential(headers),
            signing: applies && asks_for(headers, "remote-signing"),
        }
    }

    pub fn any(self) -> bool {
        self.credential || self.signing
    }
}

fn asks_for(headers: &HeaderMap, way: &str) -> bool {
    let lists = headers.get_all(HEADER).iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|item| item.trim().eq_ignore_ascii_case(way))
}

pub(super) fn asks_for_credential(headers: &HeaderMap) -> bool {
    asks_for(headers, "vended-credentials")
}

/// The members of a load's answer that lead an engine to the files. Where it can't be let in they say why,
/// and the load succeeds, since the engine may have keys of its own.
pub(super) async fn fields(
    app: &App,
    call: &Call,
    warehouse: &str,
    entry: &Entry,
    wanted: RequestedAccess,
) -> Result<Map<String, Value>> {
    let mut scope = app.catalog.scope(call, entry).await?;
    let mut config = scope.engine_config();
    let mut fields = Map::new();
    if wanted.any() {
        let route = table_route(warehouse, &entry.identifier);
        let outcome = async {
            // A replayed request shows the table as it once was, and its folder may now be another's.
            if call.receipt.is_some() {
                scope = app.catalog.scope_by_name(call, warehouse, &entry.identifier).await?;
            }
            choose(&scope, wanted).await
        };
        match outcome.await {
            Ok(Some(credential)) => {
                // Also in `config`, for clients that predate `storage-credentials` or pick from it by a
                // metadata location, which a staged table lacks.
                config.extend(properties_for(call.engine, &credential));
                if can_renew(call.engine) {
                    config.insert(credential.refresh_property.to_owned(), format!("{route}/credentials"));
                }
                // DuckDB applies a lone entry to the table's location only, whatever its prefix.
                let prefixes = scope.folders().map(|folder| format!("{folder}/"));
                fields.extend([storage_credentials(call.engine, &scope, &credential, prefixes)]);
            }
            Ok(None) => {
                config.extend(signing_config(&route, entry));
                fields.insert("remote-signing-config".to_owned(), json!({}));
            }
            Err(reason) => {
                if reason.is_transient() {
                    tracing::warn!(table = %entry.id, %reason, "cannot give an engine access to storage");
                }
                config.insert(REASON_PROPERTY.to_owned(), reason.to_string());
            }
        }
    }
    fields.insert("config".to_owned(), config.into_iter().collect());
    Ok(fields)
}

/// A credential if one is wanted and can be made, or else `None` for signing.
pub(super) async fn choose(scope: &Scope, wanted: RequestedAccess) -> Result<Option<Arc<Credential>>> {
    let mut refusal: Option<Error> = None;
    if wanted.credential {
        match scope.vend().await {
            Err(reason) if wanted.signing => refusal = Some(reason),
            outcome => return outcome.map(Some),
        }
    }
    scope.check_signing().await.map(|()| None).map_err(|reason| refusal.unwrap_or(reason))
}

/// Relative to the catalog's URL, which only the client knows for certain.
pub(super) fn table_route(warehouse: &str, identifier: &Identifier) -> String {
    let namespace = identifier.namespace.path();
    let [namespace, table] =
        [&namespace[..], &identifier.name].map(|name| utf8_percent_encode(name, SEGMENT_ESCAPES));
    format!("v1/{warehouse}/namespaces/{namespace}/tables/{table}")
}

/// Before 1.9, Iceberg Java asks the named route even for its first credential, and can't reach or sign in to it.
pub(super) fn can_renew(engine: Engine) -> bool {
    !matches!(engine, Engine::IcebergJava(version) if version < [1, 9, 0])
}

/// A SAS is listed under its host and under its account. DuckDB takes Azure's domain from whichever it meets
/// first, so it gets the host alone.
fn properties_for(engine: Engine, credential: &Credential) -> impl Iterator<Item = (String, String)> {
    let names_account = |name: &str| name.strip_prefix("adls.sas-token.").is_some_and(|it| !it.contains('.'));
    credential.exposed().filter(move |(name, _)| engine != Engine::DuckDb || !names_account(name))
}

/// The one credential, listed under each of `prefixes`.
fn storage_credentials(
    engine: Engine,
    scope: &Scope,
    credential: &Credential,
    prefixes: impl Iterator<Item = String>,
) -> (String, Value) {
    let mut config = scope.engine_config();
    config.extend(properties_for(engine, credential));
    let listed = prefixes.map(|prefix| json!({"prefix": prefix, "config": config}));
    ("storage-credentials".to_owned(), listed.collect())
}

fn signing_config(route: &str, entry: &Entry) -> EngineConfig {
    let endpoint = format!("{route}/sign");
    let properties = [
        ("s3.remote-signing-enabled", "true"),
        ("signer.endpoint", &endpoint),
        // The name that Iceberg Java 1.10 and PyIceberg read.
        ("s3.signer.endpoint", &endpoint),
        // PyIceberg signs remotely only through fsspec.
        ("s3.signer", "S3V4RestSigner"),
        ("py-io-impl", "pyiceberg.io.fsspec.FsspecFileIO"),
        // Never sent. Tables with equal settings would share one fsspec client, and so one table's signer.
        ("s3.session-token", &format!("unused-{}", entry.id)),
    ];
    properties.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub(super) async fn credentials(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    wish: GatewayWish,
    headers: HeaderMap,
) -> Result<Response> {
    if let Some(renewed) =
        through_gateway::renewed(&app, &call, &warehouse, &identifier, wish, &headers).await?
    {
        return Ok(([NO_STORE], Json(renewed)).into_response());
    }
    let scope = app.catalog.scope_by_name(&call, &warehouse, &identifier).await?;
    if scope.is_local() {
        return Ok(Json(json!({"storage-credentials": []})).into_response());
    }
    // Iceberg Java refuses a renewal that lists more than one entry.
    let prefixes = std::iter::once(scope.prefix());
    let answer = Map::from_iter([storage_credentials(call.engine, &scope, &*scope.vend().await?, prefixes)]);
    Ok(([NO_STORE], Json(answer)).into_response())
}

/// Not cacheable: Iceberg Java would reuse the signature for the same URL with other headers or another body.
pub(super) async fn sign(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Body(request): Body<SignRequest>,
) -> Result<Response> {
    let scope = app.catalog.scope_by_name(&call, &warehouse, &identifier).await?;
    Ok(([NO_STORE], Json(scope.sign(&request).await?)).into_response())
}
