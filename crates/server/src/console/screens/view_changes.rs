//! Renaming a view within its namespace, and dropping one.

use askama::Template;
use axum::response::Response;
use sandur_catalog::EntryType;
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_state::access::{Call, Level};
use serde_json::json;

use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::{Api, SHOWN_ID};
use crate::console::form::Form;
use crate::console::page::{Page, Redirect, Trail};
use crate::console::place::Place;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const RENAME: &str = "/console/warehouses/{warehouse}/namespaces/{namespace}/views/{view}/rename";
    const DROP: &str = "/console/warehouses/{warehouse}/namespaces/{namespace}/views/{view}/drop";
    vec![get(RENAME, ask_for_name), post(RENAME, rename), get(DROP, ask_to_drop), post(DROP, drop_view)]
}

#[derive(Template)]
#[template(path = "rename_view.html")]
struct RenameView {
    form: Form,
    back: Url,
}

#[derive(Template)]
#[template(path = "drop_view.html")]
struct DropView {
    form: Form,
    name: String,
    back: Url,
}

/// The view's page, and the trail down to it. Fails unless the caller sees the view. Ties the form to it.
async fn find(
    app: &App,
    call: &Call,
    place: &Place,
    view: &Identifier,
    form: &mut Form,
) -> Result<(Url, Trail)> {
    let entry =
        app.catalog.namespaces.entry(call, &place.warehouse, view, EntryType::View, Level::Read).await?;
    if form.action.parameter(SHOWN_ID).is_none() {
        form.action = form.action.with(SHOWN_ID, entry.id);
    }
    let url = Url::warehouse(&place.warehouse).view(view);
    Ok((url.clone(), place.trail().then(&view.name, url)))
}

async fn ask_for_name(app: App, call: Call, place: Place, view: Identifier, mut form: Form) -> Result<Page> {
    let (back, trail) = find(&app, &call, &place, &view, &mut form).await?;
    Ok(Page::new("Rename", &RenameView { form: form.preset("name", &view.name), back })?.under(trail))
}

async fn rename(
    app: App,
    call: Call,
    api: Api,
    place: Place,
    view: Identifier,
    form: Form,
) -> Result<Response> {
    let outcome = try_rename(&api, &place, &view, &form).await;
    form.answer(outcome, |form| ask_for_name(app, call, place, view, form)).await
}

async fn try_rename(api: &Api, place: &Place, view: &Identifier, form: &Form) -> Result<Redirect> {
    let name = form.required("name")?.to_owned();
    let renamed = Identifier::new(view.namespace.clone(), name).map_err(|error| form.blame("name", error))?;
    let path = ApiPath::iceberg(&place.warehouse).join("views").join("rename");
    api.expect_shown(view)?;
    api.post(&path, &json!({"source": view, "destination": renamed})).await?;
    let url = Url::warehouse(&place.warehouse).view(&renamed);
    Ok(Redirect::to(url).notice(format!("Renamed {view} to {renamed}")))
}

async fn ask_to_drop(app: App, call: Call, place: Place, view: Identifier, mut form: Form) -> Result<Page> {
    let (back, trail) = find(&app, &call, &place, &view, &mut form).await?;
    Ok(Page::new("Drop", &DropView { form, name: view.name, back })?.under(trail))
}

async fn drop_view(
    app: App,
    call: Call,
    api: Api,
    place: Place,
    view: Identifier,
    form: Form,
) -> Result<Response> {
    let outcome = try_drop(&api, &place, &view, &form).await;
    form.answer(outcome, |form| ask_to_drop(app, call, place, view, form)).await
}

async fn try_drop(api: &Api, place: &Place, view: &Identifier, form: &Form) -> Result<Redirect> {
    form.confirm(&view.name)?;
    api.expect_shown(view)?;
    api.delete(&ApiPath::iceberg(&place.warehouse).view(view)).await?;
    Ok(Redirect::to(place.url()).notice(format!("Dropped {view}")))
}
