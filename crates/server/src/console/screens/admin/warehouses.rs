//! Creating a warehouse, its settings, and removing it.

use askama::Template;
use axum::response::Response;
use sandur_catalog::{DEFAULT_WAREHOUSE, PageRequest};
use sandur_core::error::Result;
use sandur_state::Warehouse;
use sandur_state::access::{Call, Level};
use serde_json::json;

use super::fields::blame_if_taken;
use super::{Confirmation, styled_page};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect, Trail};
use crate::extract::InWarehouse;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const NEW: &str = "/console/new-warehouse";
    const REMOVE: &str = "/console/warehouses/{warehouse}/settings/remove";
    vec![
        get(NEW, ask_to_create),
        post(NEW, create),
        get("/console/warehouses/{warehouse}/settings", show_settings),
        get(REMOVE, ask_to_remove),
        post(REMOVE, remove),
    ]
}

#[derive(Template)]
#[template(path = "admin/new_warehouse.html")]
struct NewWarehouse {
    form: Form,
    connections: Vec<(String, String)>,
    new_connection: Url,
    back: Url,
}

#[derive(Template)]
#[template(path = "admin/warehouse_settings.html")]
struct Settings {
    name: String,
    url: Url,
    folder: String,
    /// `None` unless the caller sees it.
    connection: Option<String>,
    created_ms: i64,
    is_default: bool,
    can_manage: bool,
    can_remove: bool,
}

async fn ask_to_create(app: App, call: Call, form: Form) -> Result<Page> {
    call.caller.require_admin("create a warehouse")?;
    let all = app.catalog.connections.list(&call, &PageRequest::default()).await?.items;
    let mut connections = vec![(String::new(), "Choose a connection".to_owned())];
    for settings in all.into_iter().filter(|settings| !settings.read_only) {
        connections.push((settings.name.clone(), format!("{} ({})", settings.name, settings.url)));
    }
    let content = NewWarehouse {
        form,
        connections,
        new_connection: Url::at("new-connection").with("then", "new-warehouse"),
        back: Url::at("warehouses"),
    };
    Ok(styled_page("New warehouse", &content)?.under(Trail::start("Warehouses", Url::at("warehouses"))))
}

async fn create(app: App, call: Call, api: Api, form: Form) -> Result<Response> {
    let outcome = try_create(&app, &call, &api, &form).await;
    form.answer(outcome, |form| ask_to_create(app, call, form)).await
}

async fn try_create(app: &App, call: &Call, api: &Api, form: &Form) -> Result<Redirect> {
    let name = form.required("name")?;
    let connection = app.catalog.connections.named(call, form.required("connection")?).await?;
    let folder = form.optional("folder").unwrap_or(name).trim_matches('/');
    let location = connection.settings.url.join(folder).map_err(|error| form.blame("folder", error))?;
    let created = api.post(&ApiPath::admin("warehouses"), &json!({"name": name, "location": location})).await;
    created.map_err(|error| blame_if_taken(form, error))?;
    Ok(Redirect::to(Url::warehouse(name)).notice(format!("Created the warehouse {name}")))
}

async fn show_settings(app: App, call: Call, InWarehouse(name): InWarehouse) -> Result<Page> {
    let warehouse = app.catalog.namespaces.warehouse(&call, &name).await?;
    let connection = connection_of(&app, &call, &warehouse).await?;
    let is_default = name == DEFAULT_WAREHOUSE;
    let content = Settings {
        url: Url::warehouse(&name),
        folder: warehouse.area.folder.to_string(),
        connection,
        created_ms: warehouse.id.created_ms(),
        is_default,
        can_manage: call.caller.holds(Level::Manage, &[warehouse.id]),
        can_remove: call.caller.is_admin && !is_default,
        name: warehouse.name,
    };
    Ok(styled_page("Settings", &content)?.under(Trail::of(&name, None)))
}

/// The list has no ids, and several connections may be over one folder.
async fn connection_of(app: &App, call: &Call, warehouse: &Warehouse) -> Result<Option<String>> {
    let connections = &app.catalog.connections;
    let visible = connections.list(call, &PageRequest::default()).await?.items;
    for settings in visible {
        if settings.url.contains(&warehouse.area.folder)
            && connections.named(call, &settings.name).await?.id == warehouse.area.connection
        {
            return Ok(Some(settings.name));
        }
    }
    Ok(None)
}

async fn ask_to_remove(app: App, call: Call, InWarehouse(name): InWarehouse, form: Form) -> Result<Page> {
    call.caller.require_admin("delete a warehouse")?;
    let warehouse = app.catalog.namespaces.warehouse(&call, &name).await?;
    let back = Url::warehouse(&name).join("settings");
    let trail = Trail::of(&name, None).then("Settings", back.clone());
    let content = Confirmation {
        form: form.tie(warehouse.id),
        title: "Remove warehouse".to_owned(),
        summary: format!(
            "This removes the warehouse {name}, unless it still has namespaces or imports. It can't be undone."
        ),
        losses: vec![
            "The grants on it, its schedules and its past comparisons are lost.",
            "Its dropped tables can no longer be restored, and the files of those that were purged are deleted.",
        ],
        name_to_type: warehouse.name,
        back,
    };
    Ok(styled_page("Remove", &content)?.under(trail))
}

async fn remove(app: App, call: Call, api: Api, warehouse: InWarehouse, form: Form) -> Result<Response> {
    form.check_tie(app.catalog.namespaces.warehouse(&call, &warehouse.0).await?.id, &warehouse.0)?;
    let outcome = try_remove(&api, &warehouse.0, &form).await;
    form.answer(outcome, |form| ask_to_remove(app, call, warehouse, form)).await
}

async fn try_remove(api: &Api, name: &str, form: &Form) -> Result<Redirect> {
    form.confirm(name)?;
    api.delete(&ApiPath::warehouse(name)).await?;
    Ok(Redirect::to(Url::at("warehouses")).notice(format!("Removed the warehouse {name}")))
}
