//! Warehouses.

use axum::Json;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Call;
use crate::catalog::PageRequest;
use crate::error::Result;
use crate::http::App;
use crate::http::extract::{Body, InWarehouse};
use crate::state;
use crate::storage::Location;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Warehouse {
    name: String,
    /// The folder in which new tables go. It must lie under a writable connection.
    location: Location,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Warehouses {
    warehouses: Vec<Warehouse>,
    next_page_token: Option<String>,
}

impl From<state::Warehouse> for Warehouse {
    fn from(stored: state::Warehouse) -> Self {
        Self { name: stored.name, location: stored.area.folder }
    }
}

pub(super) async fn list(app: App, call: Call, page: PageRequest) -> Result<Json<Warehouses>> {
    let page = app.catalog.list_warehouses(&call, &page).await?.map(Warehouse::from);
    Ok(Json(Warehouses { warehouses: page.items, next_page_token: page.next_token }))
}

pub(super) async fn create(app: App, call: Call, Body(request): Body<Warehouse>) -> Result<Json<Warehouse>> {
    Ok(Json(
        app.once(&call, app.catalog.create_warehouse(&call, request.name, &request.location)).await?.into(),
    ))
}

pub(super) async fn show(app: App, call: Call, InWarehouse(name): InWarehouse) -> Result<Json<Warehouse>> {
    Ok(Json(app.catalog.warehouse(&call, &name).await?.into()))
}

pub(super) async fn remove(app: App, call: Call, InWarehouse(name): InWarehouse) -> Result<StatusCode> {
    app.once(&call, app.catalog.delete_warehouse(&call, &name)).await?;
    Ok(StatusCode::NO_CONTENT)
}
