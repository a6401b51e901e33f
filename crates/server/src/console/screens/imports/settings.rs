//! Editing an import's connection, sign-in and limits, and deleting the import.

use askama::Template;
use axum::response::Response;
use sandur_core::error::Result;
use sandur_operations::import::{LimitsSpec, Preset};
use serde_json::{Value, json};

use super::catalog_fields::CatalogFields;
use super::{Import, connections, list_url};
use crate::App;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::assets;
use crate::console::filters::grouped;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::routes::{Route, get, post};

/// The choice for limits that were set one by one, through the API.
const OWN_LIMITS: &str = "own";

pub(super) fn routes() -> Vec<Route> {
    vec![
        get(import_route!("/settings"), ask),
        post(import_route!("/settings"), save),
        get(import_route!("/delete"), ask_to_delete),
        post(import_route!("/delete"), delete),
    ]
}

#[derive(Template)]
#[template(path = "imports/settings.html")]
struct Settings {
    connections: Vec<(String, String)>,
    has_catalog: bool,
    fields: CatalogFields,
    own_limits: Option<String>,
    back: Url,
    form: Form,
}

#[derive(Template)]
#[template(path = "imports/delete.html")]
struct Delete {
    name: String,
    has_catalog: bool,
    has_tables: bool,
    back: Url,
    form: Form,
}

async fn ask(app: App, import: Import, form: Form) -> Result<Page> {
    let listed = connections(&app, &import.call).await?;
    let spec = import.spec();
    let (limits, own_limits) = match &spec.limits {
        LimitsSpec::Preset(Preset::Default) => ("default", None),
        LimitsSpec::Preset(Preset::Strict) => ("strict", None),
        LimitsSpec::Named(named) => {
            let each = named.iter().map(|(name, &value)| format!("{name}: {}", grouped(value.into())));
            (OWN_LIMITS, Some(each.collect::<Vec<_>>().join("; ")))
        }
    };
    let form = CatalogFields::preset(form, spec.catalog.as_ref());
    let content = Settings {
        connections: listed
            .into_iter()
            .map(|(name, root)| (name.clone(), format!("{name} ({root})")))
            .collect(),
        has_catalog: import.has_catalog(),
        fields: CatalogFields::of(spec.catalog.as_ref()),
        own_limits,
        back: import.url(),
        form: form.preset("connection", &spec.connection).preset("limits", limits),
    };
    Ok(Page::new("Settings", &content)?.under(import.trail()).with_asset(assets::IMPORTS_CSS))
}

async fn save(app: App, api: Api, import: Import, form: Form) -> Result<Response> {
    let outcome = try_save(&api, &import, &form).await;
    form.answer(outcome, |form| ask(app, import, form)).await
}

async fn try_save(api: &Api, import: &Import, form: &Form) -> Result<Redirect> {
    let saved = import.spec();
    let catalog = if import.has_catalog() { CatalogFields::read(form)? } else { Value::Null };
    let limits = match form.required("limits")? {
        OWN_LIMITS => json!(saved.limits),
        preset => json!(preset),
    };
    let spec = json!({
        "name": saved.name,
        "connection": form.required("connection")?,
        "catalog": catalog,
        "limits": limits,
        "schedule": saved.schedule,
    });
    api.put(&import.api_path(), &spec).await?;
    Ok(Redirect::to(import.url()).notice(format!("Saved {}", saved.name)))
}

async fn ask_to_delete(import: Import, form: Form) -> Result<Page> {
    let content = Delete {
        name: import.name().to_owned(),
        has_catalog: import.has_catalog(),
        has_tables: !import.tables().is_empty(),
        back: import.url(),
        form: form.tie(import.details.id),
    };
    Ok(Page::new("Delete", &content)?.under(import.trail()))
}

async fn delete(api: Api, import: Import, form: Form) -> Result<Response> {
    form.check_tie(import.details.id, import.name())?;
    let outcome = try_delete(&api, &import, &form).await;
    form.answer(outcome, |form| ask_to_delete(import, form)).await
}

async fn try_delete(api: &Api, import: &Import, form: &Form) -> Result<Redirect> {
    form.confirm(import.name())?;
    api.delete(&import.api_path()).await?;
    Ok(Redirect::to(list_url(&import.warehouse)).notice(format!("Deleted import {}", import.name())))
}
