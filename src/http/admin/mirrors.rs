//! Starting, showing and stopping a table's mirror.

use axum::Json;
use http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::access::Call;
use crate::catalog::mirror::Mirror;
use crate::error::Result;
use crate::http::App;
use crate::http::extract::{InWarehouse, OptionalBody};
use crate::names::Identifier;

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct MirrorSettings {
    /// How often the folder is compared with the table: 10 for a new mirror, and at most 86,400.
    poll_seconds: Option<u32>,
}

pub(super) async fn show(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    table: Identifier,
) -> Result<Json<Mirror>> {
    app.catalog.mirror(&call, &warehouse, &table).await.map(Json)
}

pub(super) async fn start(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    table: Identifier,
    OptionalBody(settings): OptionalBody<MirrorSettings>,
) -> Result<Json<Mirror>> {
    app.once(&call, app.catalog.start_mirror(&call, &warehouse, &table, settings.poll_seconds))
        .await
        .map(Json)
}

pub(super) async fn stop(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    table: Identifier,
) -> Result<StatusCode> {
    app.once(&call, app.catalog.stop_mirror(&call, &warehouse, &table)).await.map(|()| StatusCode::NO_CONTENT)
}
