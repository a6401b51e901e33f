//! Grants.

use axum::{Extension, Json};
use http::StatusCode;
use sandur_catalog::PageRequest;
use sandur_core::error::{Error, Result};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::ObjectName;
use sandur_state::access::{Call, Level};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use crate::App;
use crate::audit::Detail;
use crate::extract::{Body, Named, Query};

/// A role's level on a connection, or on a warehouse or something in it.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GrantSpec {
    role: String,
    level: Level,
    #[serde(skip_serializing_if = "Option::is_none")]
    connection: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warehouse: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<NamespaceName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    table: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    view: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Grant {
    id: String,
    #[serde(flatten)]
    spec: GrantSpec,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Grants {
    grants: Vec<Grant>,
    next_page_token: Option<String>,
}

#[derive(Deserialize, IntoParams)]
pub(super) struct GrantQuery {
    role: Option<String>,
    /// This and the next four name an object as a grant does. The list is then of its own and its inherited grants.
    connection: Option<String>,
    warehouse: Option<String>,
    /// Its levels, joined by `%1F`.
    namespace: Option<String>,
    table: Option<String>,
    view: Option<String>,
}

/// The derived schema would demand `id` and, since that of [`GrantSpec`] is closed, forbid it too.
impl PartialSchema for Grant {
    fn schema() -> RefOr<Schema> {
        match GrantSpec::schema() {
            RefOr::T(Schema::Object(spec)) => {
                ObjectBuilder::from(spec).property("id", String::schema()).required("id").into()
            }
            other => other,
        }
    }
}

impl ToSchema for Grant {}

impl From<sandur_state::Grant> for Grant {
    fn from(sandur_state::Grant { id, role, level, object }: sandur_state::Grant) -> Self {
        let (connection, warehouse, namespace, table, view) = match object.name {
            ObjectName::Connection(name) => (Some(name), None, None, None, None),
            ObjectName::Warehouse(name) => (None, Some(name), None, None, None),
            ObjectName::Namespace(warehouse, name) => (None, Some(warehouse), Some(name), None, None),
            ObjectName::Table(warehouse, it) => {
                (None, Some(warehouse), Some(it.namespace), Some(it.name), None)
            }
            ObjectName::View(warehouse, it) => {
                (None, Some(warehouse), Some(it.namespace), None, Some(it.name))
            }
        };
        Self {
            id: id.to_string(),
            spec: GrantSpec { role, level, connection, warehouse, namespace, table, view },
        }
    }
}

pub(super) async fn list(
    app: App,
    call: Call,
    Query(query): Query<GrantQuery>,
    page: PageRequest,
) -> Result<Json<Grants>> {
    let GrantQuery { role, connection, warehouse, namespace, table, view } = query;
    let names_object = [&connection, &warehouse, &namespace, &table, &view].into_iter().any(Option::is_some);
    let page = if names_object {
        let namespace = namespace.as_deref().map(NamespaceName::from_path).transpose()?;
        let name = object_name(connection, warehouse, namespace, table, view)?;
        app.catalog.grants_on(&call, name, role.as_deref(), &page).await?
    } else {
        let fetch = |after, limit| app.access.grants(&call, role.as_deref(), after, limit);
        page.collect(fetch, |grant| grant.id.to_string(), |_| true).await?
    };
    let page = page.map(Grant::from);
    Ok(Json(Grants { grants: page.items, next_page_token: page.next_token }))
}

fn object_name(
    connection: Option<String>,
    warehouse: Option<String>,
    namespace: Option<NamespaceName>,
    table: Option<String>,
    view: Option<String>,
) -> Result<ObjectName> {
    Ok(match (connection, warehouse, namespace, table, view) {
        (Some(name), None, None, None, None) => ObjectName::Connection(name),
        (None, Some(name), None, None, None) => ObjectName::Warehouse(name),
        (None, Some(warehouse), Some(name), None, None) => ObjectName::Namespace(warehouse, name),
        (None, Some(warehouse), Some(above), Some(name), None) => {
            ObjectName::Table(warehouse, Identifier::new(above, name)?)
        }
        (None, Some(warehouse), Some(above), None, Some(name)) => {
            ObjectName::View(warehouse, Identifier::new(above, name)?)
        }
        _ => {
            return Err(Error::invalid(
                "A grant names a `connection`; or a `warehouse`, then perhaps a `namespace` in it, then perhaps a \
                 `table` or a `view` in that",
            ));
        }
    })
}

pub(super) async fn create(app: App, call: Call, Body(request): Body<GrantSpec>) -> Result<Json<Grant>> {
    let GrantSpec { role, level, connection, warehouse, namespace, table, view } = request;
    let name = object_name(connection, warehouse, namespace, table, view)?;
    let find = Box::pin(app.catalog.object(&call, name));
    Ok(Json(app.access.grant(&call, &role, level, find).await?.into()))
}

pub(super) async fn remove(
    app: App,
    call: Call,
    Named(id): Named,
) -> Result<(Extension<Detail>, StatusCode)> {
    let revoked = Grant::from(app.access.revoke(&call, id.parse()?).await?);
    Ok((Extension(Detail(json!(revoked.spec))), StatusCode::NO_CONTENT))
}
