//! A managed table's options, which are properties of it, and its other properties one at a time.

use askama::Template;
use axum::response::Response;
use http::Method;
use sandur_catalog::{PROTECTED, TableAction};
use sandur_core::error::Result;
use sandur_state::Properties;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{guard, page};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::screens::fields::{self, Field, Fields, Input, plain_text};
use crate::console::screens::table::TablePage;
use crate::routes::{Route, get, post};

const FIELDS: &[Field] = &[
    Field::new(
        PROTECTED,
        "Protected",
        Input::Flag,
        "Nobody can drop the table, not even an administrator. Lifting this takes the grant manage.",
    ),
    Field::new(
        "sandur.retention-seconds",
        "Vacuum keeps replaced files for",
        Input::IN_DAYS,
        "Blank means 7 days.",
    ),
    Field::new(
        "write.target-file-size-bytes",
        "Size of new files",
        Input::IN_MIB,
        "For optimize, and for engines that write. Blank means 512 MiB.",
    ),
    Field::new(
        "sandur.repair",
        "Files to repair for Delta readers",
        Input::Choice(&[
            ("", "The default"),
            ("needed", "Those that an engine would misread"),
            ("all", "Also those that only make an engine fail"),
        ]),
        "",
    ),
    Field::new(
        "sandur.leave-out",
        "Columns to leave out for Delta readers",
        Input::Text,
        "Such as notes, address.city.",
    ),
    Field::new(
        "sandur.extra-roots",
        "Other folders with the table's files",
        Input::Text,
        "URLs or absolute paths, with commas between them.",
    ),
];

pub(super) fn routes() -> Vec<Route> {
    const ONE: &str = below_table!("/options/property");
    vec![get(ONE, ask_for_one), post(ONE, save_one)]
}

#[derive(Template)]
#[template(path = "actions/properties.html")]
struct PropertiesPage<'a> {
    table: String,
    inputs: Fields<'a>,
    properties: Properties,
    /// Adds a property, or with `key` edits one.
    edit: Url,
    back: Url,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "actions/property.html")]
struct PropertyForm {
    /// `None` for a new property.
    key: Option<String>,
    back: Url,
    form: Form,
}

async fn properties_of(app: &App, table: &TablePage) -> Result<Properties> {
    let loaded = app.catalog.open(&table.call, table.entry.clone()).await?;
    let metadata = loaded.document.table().await?;
    Ok(metadata.properties.clone())
}

pub(super) async fn ask(app: App, table: TablePage, form: Form) -> Result<Page> {
    let form = guard::form_for(&table, TableAction::SetProperties, form)?;
    let properties = properties_of(&app, &table).await?;
    let form = fields::preset(form, FIELDS, &json!(properties));
    let content = PropertiesPage {
        table: table.entry.identifier.to_string(),
        inputs: Fields::new(&form, FIELDS),
        properties,
        edit: table.url().join("options/property"),
        back: table.url(),
        form: &form,
    };
    page("Options", &content, table.trail())
}

pub(super) async fn try_save(app: &App, api: &Api, table: &TablePage, form: &Form) -> Result<Redirect> {
    let changes = fields::read_changes(form, FIELDS)?;
    let back = Redirect::to(table.url().join("options"));
    if changes.is_empty() {
        return Ok(back.notice("Nothing was changed"));
    }
    commit(app, api, table, changes).await.map_err(|error| fields::blame(form, FIELDS, error))?;
    Ok(back.notice("Saved the options"))
}

/// A null removes a property.
async fn commit(app: &App, api: &Api, table: &TablePage, changes: Map<String, Value>) -> Result<()> {
    let mut values = Properties::new();
    let mut removals = Vec::new();
    for (key, value) in changes {
        if value.is_null() {
            removals.push(key);
        } else {
            values.insert(key, plain_text(&value));
        }
    }
    let loaded = app.catalog.open(&table.call, table.entry.clone()).await?;
    let uuid = loaded.document.table().await?.table_uuid;
    let requirement = uuid.map(|uuid| json!({"type": "assert-table-uuid", "uuid": uuid.to_string()}));
    let body = json!({
        "requirements": Vec::from_iter(requirement),
        "updates": [
            {"action": "set-properties", "updates": values},
            {"action": "remove-properties", "removals": removals},
        ],
    });
    let path = ApiPath::iceberg(&table.warehouse).table(&table.entry.identifier);
    api.call::<IgnoredAny>(Method::POST, &path, Some(&body)).await?;
    Ok(())
}

async fn ask_for_one(app: App, table: TablePage, form: Form) -> Result<Page> {
    let form = guard::form_for(&table, TableAction::SetProperties, form)?;
    let key = table.here.parameter("key");
    let properties = properties_of(&app, &table).await?;
    let form = form.preset_all("value", key.as_ref().and_then(|key| properties.get(key)));
    let back = table.url().join("options");
    let content = PropertyForm { key, back: back.clone(), form };
    page("Property", &content, table.trail().then("Options", back))
}

async fn save_one(app: App, api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = try_save_one(&app, &api, &table, &form).await;
    form.answer(outcome, |form| ask_for_one(app, table, form)).await
}

async fn try_save_one(app: &App, api: &Api, table: &TablePage, form: &Form) -> Result<Redirect> {
    let key = match table.here.parameter("key") {
        Some(key) => key,
        None => form.required("name")?.to_owned(),
    };
    let (value, notice) = if form.is_checked("remove") {
        (Value::Null, format!("Removed {key}"))
    } else {
        (Value::from(form.value("value")), format!("Saved {key}"))
    };
    commit(app, api, table, Map::from_iter([(key, value)])).await?;
    Ok(Redirect::to(table.url().join("options")).notice(notice))
}
