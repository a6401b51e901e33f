//! Conversion logs, and converting ahead of use.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, header};
use sandur_catalog::PageRequest;
use sandur_catalog::convert::{ConversionLog, Status};
use sandur_core::error::Result;
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::access::Call;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::jobs::{self, Waiting};
use crate::App;
use crate::extract::{Body, InWarehouse, Query, flag};

#[derive(Deserialize, IntoParams)]
pub(super) struct LogQuery {
    /// By default, what the `Accept` header asks for.
    #[param(inline)]
    format: Option<LogFormat>,
    /// With `false`, the log as it stands: nothing is converted or waited for.
    #[serde(default = "waits", deserialize_with = "flag")]
    #[param(default = true)]
    wait: bool,
}

fn waits() -> bool {
    true
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum LogFormat {
    Json,
    Text,
}

#[derive(Deserialize, IntoParams)]
pub(super) struct Filters {
    /// This namespace and those below it, with levels joined by `%1F`.
    namespace: Option<String>,
    status: Option<Status>,
    /// The code of the error or of a note, or the reason for a repair.
    code: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Conversions {
    conversions: Vec<ConversionLog>,
    next_page_token: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ConvertAhead {
    namespace: NamespaceName,
    /// One table of `namespace`.
    table: Option<String>,
}

pub(super) async fn show(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    Query(query): Query<LogQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    let log = if query.wait {
        app.catalog.conversions.log(&call, &warehouse, &identifier).await?
    } else {
        app.catalog.conversions.log_as_it_stands(&call, &warehouse, &identifier).await?
    };
    let accepts_text =
        headers.get(header::ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/plain"));
    let as_text = query.format.map_or(accepts_text, |format| format == LogFormat::Text);
    Ok(if as_text { log.to_string().into_response() } else { Json(log).into_response() })
}

pub(super) async fn list(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Query(filters): Query<Filters>,
    page: PageRequest,
) -> Result<Json<Conversions>> {
    let within = filters.namespace.as_deref().map(NamespaceName::from_path).transpose()?;
    let wanted = |log: &ConversionLog| {
        filters.status.is_none_or(|status| status == log.status)
            && filters.code.as_ref().is_none_or(|code| has_code(log, code))
    };
    let page = app.catalog.conversions.logs(&call, &warehouse, within.as_ref(), &page, wanted).await?;
    Ok(Json(Conversions { conversions: page.items, next_page_token: page.next_token }))
}

fn has_code(log: &ConversionLog, code: &str) -> bool {
    log.error.iter().any(|error| error.code == code)
        || log.notes.iter().any(|note| note.code == code)
        || log.repairs.by_reason.iter().any(|repair| repair.reason.to_string() == code)
}

pub(super) async fn convert_ahead(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Query(waiting): Query<Waiting>,
    Body(request): Body<ConvertAhead>,
) -> Result<Response> {
    let conversions = &app.catalog.conversions;
    let job = match request.table {
        Some(name) => {
            let table = Identifier::new(request.namespace, name)?;
            app.once(&call, conversions.convert_table(&call, &warehouse, &table)).await?
        }
        None => app.once(&call, conversions.convert_ahead(&call, &warehouse, request.namespace)).await?,
    };
    jobs::started(&app, &call, job, &waiting).await
}
