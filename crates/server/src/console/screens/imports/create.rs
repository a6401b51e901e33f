//! The wizard's first two steps, the connection and the source, after which the import is stored.

use askama::Template;
use axum::response::Response;
use http::Method;
use sandur_catalog::PageRequest;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::access::Call;
use serde_json::{Value, json};

use super::catalog_fields::CatalogFields;
use super::steps::{Step, Steps};
use super::{connections, list_trail, list_url};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::assets;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::place::Place;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const CONNECTION: &str = "/console/warehouses/{warehouse}/new-import";
    const SOURCE: &str = "/console/warehouses/{warehouse}/new-import/source";
    vec![
        get(CONNECTION, ask_for_connection),
        post(CONNECTION, test_connection),
        get(SOURCE, ask_for_source),
        post(SOURCE, create),
    ]
}

#[derive(Template)]
#[template(path = "imports/connection.html")]
struct ConnectionStep {
    steps: Steps,
    connections: Vec<(String, String)>,
    /// `None` unless the caller may add a connection.
    add_url: Option<Url>,
    /// The next step, once the test has failed.
    skip_url: Option<Url>,
    back: Url,
    form: Form,
}

#[derive(Template)]
#[template(path = "imports/source.html")]
struct SourceStep {
    steps: Steps,
    connection: String,
    root: String,
    fields: CatalogFields,
    back: Url,
    form: Form,
}

fn start_url(place: &Place) -> Url {
    place.url().join("new-import")
}

fn source_url(place: &Place, connection: &str) -> Url {
    start_url(place).join("source").with("connection", connection)
}

/// Whoever can't list the imports gets no form for one.
async fn check_access(app: &App, call: &Call, place: &Place) -> Result<()> {
    let first = PageRequest::always_paged(None, Some(1))?;
    app.imports.list(call, &place.warehouse, &first).await.map(drop)
}

async fn ask_for_connection(app: App, call: Call, place: Place, form: Form) -> Result<Page> {
    check_access(&app, &call, &place).await?;
    let failed = form.optional("connection").filter(|_| form.failure.is_some());
    let content = ConnectionStep {
        steps: Steps::at(Step::Connection),
        connections: connections(&app, &call).await?,
        add_url: call
            .caller
            .is_admin
            .then(|| Url::at("new-connection").with("then", start_url(&place).target())),
        skip_url: failed.map(|connection| source_url(&place, connection)),
        back: list_url(&place.warehouse),
        form,
    };
    Ok(Page::new("New import", &content)?.under(list_trail(&place.warehouse)).with_asset(assets::IMPORTS_CSS))
}

async fn test_connection(app: App, call: Call, api: Api, place: Place, form: Form) -> Result<Response> {
    let outcome = try_connection(&api, &place, &form).await;
    form.answer(outcome, |form| ask_for_connection(app, call, place, form)).await
}

async fn try_connection(api: &Api, place: &Place, form: &Form) -> Result<Redirect> {
    let none = || form.blame("connection", Error::invalid("Choose a connection"));
    let connection = form.optional("connection").ok_or_else(none)?;
    let path = ApiPath::admin("connections").name(connection).join("test");
    api.call::<Value>(Method::POST, &path, None).await?;
    Ok(Redirect::to(source_url(place, connection)).notice(format!("Connection {connection} works")))
}

async fn ask_for_source(app: App, call: Call, place: Place, form: Form) -> Result<Page> {
    check_access(&app, &call, &place).await?;
    let connection = chosen_connection(&form)?;
    let root = app.catalog.connections.named(&call, &connection).await?.settings.url.to_string();
    let content = SourceStep {
        steps: Steps::at(Step::Source),
        back: start_url(&place).with("connection", &connection),
        connection,
        root,
        fields: CatalogFields::of(None),
        form: CatalogFields::preset(form, None).preset("source", "catalog"),
    };
    Ok(Page::new("New import", &content)?.under(list_trail(&place.warehouse)).with_asset(assets::IMPORTS_CSS))
}

fn chosen_connection(form: &Form) -> Result<String> {
    form.action.parameter("connection").ok_or_else(|| Error::invalid("Choose the import's connection first"))
}

async fn create(app: App, call: Call, api: Api, place: Place, form: Form) -> Result<Response> {
    let outcome = try_create(&api, &place, &form).await;
    form.answer(outcome, |form| ask_for_source(app, call, place, form)).await
}

async fn try_create(api: &Api, place: &Place, form: &Form) -> Result<Redirect> {
    let name = form.required("name")?;
    let catalog = if form.has("source", "folders") { Value::Null } else { CatalogFields::read(form)? };
    let spec = json!({"name": name, "connection": chosen_connection(form)?, "catalog": catalog});
    api.post(&ApiPath::warehouse(&place.warehouse).join("imports"), &spec).await.map_err(|error| {
        if error.kind() == ErrorKind::AlreadyExists { form.blame("name", error) } else { error }
    })?;
    let next = list_url(&place.warehouse).name(name).join("pick");
    Ok(Redirect::to(next).notice(format!("Created import {name}")))
}
