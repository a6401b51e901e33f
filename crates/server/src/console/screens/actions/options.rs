//! The options of a linked table, and those of a followed folder. A managed table's are in [`super::properties`].

use askama::Template;
use axum::response::Response;
use sandur_catalog::kinds::{follows_remote_catalog, format_of};
use sandur_catalog::shortcuts::{Format, ShortcutOptions};
use sandur_catalog::{PageRequest, TableAction};
use sandur_core::error::{Error, Result};
use sandur_core::names::NamespaceName;
use sandur_state::Id;
use sandur_state::access::{Call, Level};
use serde_json::{Value, json};

use super::{guard, page, properties};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect, Trail};
use crate::console::screens::fields::{self, Fields, Section, fields_of};
use crate::console::screens::shortcut_options::{ALL, CONVERSION, DELTA, ICEBERG, SAFETY, SOURCE};
use crate::console::screens::table::TablePage;
use crate::extract::InWarehouse;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const OF_TABLE: &str = below_table!("/options");
    const OF_FOLDER: &str = "/console/warehouses/{warehouse}/namespaces/{namespace}/options";
    vec![
        get(OF_TABLE, ask_for_table),
        post(OF_TABLE, save_table),
        get(OF_FOLDER, ask_for_folder),
        post(OF_FOLDER, save_folder),
    ]
}

#[derive(Template)]
#[template(path = "actions/options.html")]
struct OptionsForm<'a> {
    about: String,
    sections: Vec<(&'static str, Fields<'a>)>,
    /// The table is in a followed folder, whose options it can go back to.
    can_inherit: bool,
    back: Url,
    form: &'a Form,
}

fn preset(form: Form, options: &ShortcutOptions) -> Form {
    let mut shown = json!(options);
    if let Some(object) = shown.as_object_mut() {
        object.retain(|_, value| !value.as_array().is_some_and(Vec::is_empty));
    }
    fields::preset(form, &fields_of(ALL), &shown)
}

fn inputs<'a>(form: &'a Form, sections: &[Section]) -> Vec<(&'static str, Fields<'a>)> {
    sections.iter().map(|section| (section.title, Fields::new(form, section.fields))).collect()
}

async fn ask_for_table(app: App, table: TablePage, form: Form) -> Result<Page> {
    let entry = &table.entry;
    if entry.shortcut.is_none() {
        return properties::ask(app, table, form).await;
    }
    let form = guard::form_for(&table, TableAction::ChangeOptions, form)?;
    let mut options = ShortcutOptions::of(entry)?;
    // Without the option, a writable table goes by its property.
    options.protected = options.protected.or(Some(entry.protected));
    let form = preset(form, &options);
    let sections: &[Section] = match format_of(entry) {
        _ if follows_remote_catalog(entry) => &[SAFETY, CONVERSION],
        Format::Delta => &[SAFETY, CONVERSION, DELTA, SOURCE],
        Format::Iceberg => &[SAFETY, CONVERSION, ICEBERG, SOURCE],
    };
    let mut about = format!("How the linked table {} is shown.", entry.identifier);
    if entry.is_discovered() {
        about.push_str(" What you change here overrides the options of its followed folder.");
    }
    let content = OptionsForm {
        about,
        sections: inputs(&form, sections),
        can_inherit: entry.is_discovered(),
        back: table.url(),
        form: &form,
    };
    page("Options", &content, table.trail())
}

async fn save_table(app: App, api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = if table.entry.shortcut.is_some() {
        try_save(&api, table.api_path(), table.url(), &form).await
    } else {
        properties::try_save(&app, &api, &table, &form).await
    };
    form.answer(outcome, |form| ask_for_table(app, table, form)).await
}

/// `path` and `url` are those of the table or the namespace.
async fn try_save(api: &Api, path: ApiPath, url: Url, form: &Form) -> Result<Redirect> {
    let all = fields_of(ALL);
    let changes = if form.is_checked("inherit") {
        all.iter().map(|field| (field.key().to_owned(), Value::Null)).collect()
    } else {
        fields::read_changes(form, &all)?
    };
    let back = Redirect::to(url.join("options"));
    if changes.is_empty() {
        return Ok(back.notice("Nothing was changed"));
    }
    let saved = api.patch(&path.join("shortcut"), &json!({"options": changes})).await;
    saved.map_err(|error| fields::blame(form, &all, error))?;
    Ok(back.notice("Saved the options"))
}

/// The id of a namespace whose folder the caller may give other options.
async fn followed_folder(app: &App, call: &Call, warehouse: &str, name: &NamespaceName) -> Result<Id> {
    let facts = app.catalog.namespaces.facts(call, warehouse, name).await?;
    call.caller.require(Level::Manage, &facts.lineage, format_args!("namespace {name}"))?;
    match (facts.folder, facts.lineage.last()) {
        (Some(folder), Some(&id)) if !folder.is_discovered => Ok(id),
        (Some(_), _) => {
            Err(Error::invalid(format!("Namespace {name} has the options of the namespace above it")))
        }
        (None, _) => Err(no_folder(name)),
    }
}

fn no_folder(name: &NamespaceName) -> Error {
    Error::invalid(format!("Namespace {name} follows no folder, so it has no options"))
}

async fn ask_for_folder(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    name: NamespaceName,
    form: Form,
) -> Result<Page> {
    let id = followed_folder(&app, &call, &warehouse, &name).await?;
    let one_item = PageRequest::always_paged(None, Some(1))?;
    let listing = app.catalog.browse(&call, &warehouse, &name, &one_item).await?;
    let shortcut = listing.shortcut.ok_or_else(|| no_folder(&name))?;
    let form = preset(form.tie(id), &shortcut.options);
    let content = OptionsForm {
        about: format!(
            "How each table in {} is shown, unless it has an option of its own.",
            shortcut.location
        ),
        sections: inputs(&form, ALL),
        can_inherit: false,
        back: Url::warehouse(&warehouse).namespace(&name),
        form: &form,
    };
    page("Options", &content, Trail::of(&warehouse, Some(&name)))
}

async fn save_folder(
    app: App,
    call: Call,
    api: Api,
    warehouse: InWarehouse,
    name: NamespaceName,
    form: Form,
) -> Result<Response> {
    let id = followed_folder(&app, &call, &warehouse.0, &name).await?;
    form.check_tie(id, &name)?;
    let path = ApiPath::warehouse(&warehouse.0).namespace(&name);
    let outcome = try_save(&api, path, Url::warehouse(&warehouse.0).namespace(&name), &form).await;
    form.answer(outcome, |form| ask_for_folder(app, call, warehouse, name, form)).await
}
