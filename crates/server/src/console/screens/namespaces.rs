//! Creating a namespace, and dropping one.

use askama::Template;
use axum::response::Response;
use sandur_catalog::FollowedFolder;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::NamespaceName;
use sandur_state::Id;
use sandur_state::access::Call;
use serde_json::json;

use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect, Trail};
use crate::console::place::Place;
use crate::extract::InWarehouse;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const NEW: &str = "/console/warehouses/{warehouse}/new-namespace";
    const NEW_INSIDE: &str = "/console/warehouses/{warehouse}/namespaces/{namespace}/new-namespace";
    const DROP: &str = "/console/warehouses/{warehouse}/namespaces/{namespace}/drop";
    vec![
        get(NEW, ask_for_name),
        post(NEW, create),
        get(NEW_INSIDE, ask_for_name),
        post(NEW_INSIDE, create),
        get(DROP, ask_to_drop),
        post(DROP, drop_namespace),
    ]
}

#[derive(Template)]
#[template(path = "new_namespace.html")]
struct NewNamespace {
    form: Form,
    parent: String,
    back: Url,
}

#[derive(Template)]
#[template(path = "drop_namespace.html")]
struct DropNamespace {
    form: Form,
    name: String,
    folder: Option<FollowedFolder>,
    back: Url,
}

async fn ask_for_name(app: App, call: Call, place: Place, form: Form) -> Result<Page> {
    let namespaces = &app.catalog.namespaces;
    // Whoever can't see the place gets no form for it.
    match &place.namespace {
        Some(parent) => drop(namespaces.facts(&call, &place.warehouse, parent).await?),
        None => drop(namespaces.warehouse(&call, &place.warehouse).await?),
    }
    let content = NewNamespace { form, parent: place.to_string(), back: place.url() };
    Ok(Page::new("New namespace", &content)?.under(place.trail()))
}

async fn create(app: App, call: Call, api: Api, place: Place, form: Form) -> Result<Response> {
    let outcome = try_create(&api, &place, &form).await;
    form.answer(outcome, |form| ask_for_name(app, call, place, form)).await
}

async fn try_create(api: &Api, place: &Place, form: &Form) -> Result<Redirect> {
    let above = place.namespace.as_ref().map(NamespaceName::levels).unwrap_or_default();
    let levels = [above, &[form.required("name")?.to_owned()]].concat();
    let name = NamespaceName::try_from(levels).map_err(|error| form.blame("name", error))?;
    let properties =
        form.optional("comment").map_or_else(|| json!({}), |comment| json!({"comment": comment}));
    let path = ApiPath::iceberg(&place.warehouse).join("namespaces");
    api.post(&path, &json!({"namespace": name, "properties": properties})).await.map_err(|error| {
        if error.kind() == ErrorKind::AlreadyExists { form.blame("name", error) } else { error }
    })?;
    Ok(Redirect::to(Url::warehouse(&place.warehouse).namespace(&name)).notice(format!("Created {name}")))
}

fn id_of(lineage: &[Id]) -> Result<Id> {
    lineage.last().copied().ok_or_else(|| Error::internal("A namespace has no id"))
}

async fn ask_to_drop(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    name: NamespaceName,
    form: Form,
) -> Result<Page> {
    let facts = app.catalog.namespaces.facts(&call, &warehouse, &name).await?;
    let form = form.tie(id_of(&facts.lineage)?);
    let back = Url::warehouse(&warehouse).namespace(&name);
    let content = DropNamespace { form, name: name.last_level().to_owned(), folder: facts.folder, back };
    Ok(Page::new("Drop", &content)?.under(Trail::of(&warehouse, Some(&name))))
}

async fn drop_namespace(
    app: App,
    call: Call,
    api: Api,
    warehouse: InWarehouse,
    name: NamespaceName,
    form: Form,
) -> Result<Response> {
    let facts = app.catalog.namespaces.facts(&call, &warehouse.0, &name).await?;
    form.check_tie(id_of(&facts.lineage)?, &name)?;
    let outcome = try_drop(&api, &warehouse.0, &name, &form).await;
    form.answer(outcome, |form| ask_to_drop(app, call, warehouse, name, form)).await
}

async fn try_drop(api: &Api, warehouse: &str, name: &NamespaceName, form: &Form) -> Result<Redirect> {
    form.confirm(name.last_level())?;
    api.delete(&ApiPath::iceberg(warehouse).namespace(name)).await?;
    let above = Place { warehouse: warehouse.to_owned(), namespace: name.parent() };
    Ok(Redirect::to(above.url()).notice(format!("Dropped {name}")))
}
