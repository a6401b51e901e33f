//! Creating views and replacing them.

use axum::response::Response;
use http::HeaderMap;
use serde::Deserialize;

use super::answer;
use super::tables::commit_one;
use crate::access::Call;
use crate::catalog::{Change, Draft, Edit};
use crate::error::Result;
use crate::http::App;
use crate::http::extract::{Body, InWarehouse};
use crate::iceberg::json::or_default;
use crate::iceberg::schema::Schema;
use crate::iceberg::view::{NewView, ViewRequirement, ViewUpdate, ViewVersion};
use crate::names::{Identifier, NamespaceName};
use crate::state::Properties;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Creation {
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    location: String,
    schema: Schema,
    view_version: ViewVersion,
    #[serde(default, deserialize_with = "or_default")]
    properties: Properties,
}

#[derive(Deserialize)]
pub(super) struct Replacement {
    #[serde(default, deserialize_with = "or_default")]
    requirements: Vec<ViewRequirement>,
    updates: Vec<ViewUpdate>,
}

pub(super) async fn create(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    namespace: NamespaceName,
    headers: HeaderMap,
    Body(request): Body<Creation>,
) -> Result<Response> {
    let Creation { name, location, schema, view_version: version, properties } = request;
    let identifier = Identifier::new(namespace, name)?;
    let draft = Draft::View(NewView { schema, version, location, properties });
    let entry = app.once(&call, app.catalog.create(&call, &warehouse, &identifier, draft)).await?;
    answer::changed(&app, &call, &warehouse, &headers, &app.catalog.open_changed(&call, entry).await?).await
}

pub(super) async fn replace(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    identifier: Identifier,
    headers: HeaderMap,
    Body(request): Body<Replacement>,
) -> Result<Response> {
    let change = Change {
        identifier,
        edit: Edit::View { requirements: request.requirements, updates: request.updates },
    };
    answer::changed(&app, &call, &warehouse, &headers, &commit_one(&app, &call, &warehouse, change).await?)
        .await
}
