//! Trying a connection or a shortcut before it is stored, and finding the folders to link.

use axum::Json;
use http::StatusCode;
use sandur_catalog::PageRequest;
use sandur_catalog::convert::ShortcutCheck;
use sandur_catalog::shortcuts::ShortcutSpec;
use sandur_core::error::Result;
use sandur_operations::ingest::files::{Deadline, Folder, Target};
use sandur_state::access::{Call, Level};
use sandur_storage::ConnectionSettings;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::App;
use crate::extract::{Body, InWarehouse, Named, OptionalBody, Query};
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    vec![
        post("/admin/v1/connections/{name}/test", test_connection)
            .about("Test a stored connection, or the settings in the body without storing them")
            .may_take::<ConnectionSettings>()
            .gives_nothing(),
        get("/admin/v1/connections/{name}/folders", list_folders)
            .about("List the folders in a directory, and say which are tables")
            .query::<FolderQuery>()
            .gives::<Folders>(),
        post("/admin/v1/warehouses/{warehouse}/shortcuts/check", check_shortcut)
            .about("Say what a shortcut would link and whether it converts, storing nothing")
            .takes::<ShortcutSpec>()
            .gives::<ShortcutCheck>(),
    ]
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct FolderQuery {
    /// The directory's path under the connection. By default, its top.
    path: Option<String>,
    /// The `next-page-token` of the page before.
    page_token: Option<String>,
    /// 100 by default, and at most 1,000.
    #[param(minimum = 1)]
    page_size: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Folders {
    folders: Vec<Folder>,
    next_page_token: Option<String>,
}

async fn test_connection(
    app: App,
    call: Call,
    Named(name): Named,
    OptionalBody(settings): OptionalBody<Option<ConnectionSettings>>,
) -> Result<StatusCode> {
    app.catalog.test_connection(&call, &name, settings).await.map(|()| StatusCode::NO_CONTENT)
}

async fn list_folders(
    app: App,
    call: Call,
    Named(connection): Named,
    Query(query): Query<FolderQuery>,
) -> Result<Json<Folders>> {
    let page = PageRequest::always_paged(query.page_token.as_deref(), query.page_size)?;
    let path = query.path.unwrap_or_default();
    let target =
        Target::open(&app.catalog, &call, &connection, &path, Level::Read, Deadline::after(None)?).await?;
    let page = target.folders(&page).await?;
    Ok(Json(Folders { folders: page.items, next_page_token: page.next_token }))
}

async fn check_shortcut(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Body(spec): Body<ShortcutSpec>,
) -> Result<Json<ShortcutCheck>> {
    app.catalog.conversions.check_link(&call, &warehouse, spec).await.map(Json)
}
