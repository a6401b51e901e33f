//! Listing and loading functions. They are stored through the admin API.

use axum::Json;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::access::Call;
use crate::catalog::PageRequest;
use crate::error::Result;
use crate::http::App;
use crate::http::extract::InWarehouse;
use crate::names::{Identifier, NamespaceName};

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Functions {
    /// Each is the namespace's levels, then the name.
    identifiers: Vec<Vec<String>>,
    next_page_token: Option<String>,
}

#[derive(Serialize)]
pub(super) struct LoadedFunction {
    metadata: Box<RawValue>,
}

pub(super) async fn list(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    namespace: NamespaceName,
    page: PageRequest,
) -> Result<Json<Functions>> {
    let names = app.catalog.list_functions(&call, &warehouse, &namespace, &page).await?;
    let page = names.map(|name| [namespace.levels(), &[name]].concat());
    Ok(Json(Functions { identifiers: page.items, next_page_token: page.next_token }))
}

pub(super) async fn load(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
) -> Result<Json<LoadedFunction>> {
    Ok(Json(LoadedFunction { metadata: app.catalog.function(&call, &warehouse, &identifier).await? }))
}
