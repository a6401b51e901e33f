//! How the tables that were ticked on an import's page leave it: detached, or removed with their rows.

use askama::Template;
use axum::response::Response;
use futures::future::try_join_all;
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::Identifier;
use sandur_operations::import::{ImportedTable, Mode};
use serde_json::json;

use super::Import;
use crate::App;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::extract::parse_json;
use crate::routes::{Route, get, post};

/// As many as the import's page shows.
const MAX_TICKED: usize = 100;
const CONCURRENT_READS: usize = 8;

pub(super) fn routes() -> Vec<Route> {
    vec![
        get(import_route!("/detach"), ask_to_detach),
        post(import_route!("/detach"), detach),
        get(import_route!("/remove"), ask_to_remove),
        post(import_route!("/remove"), remove),
    ]
}

#[derive(Template)]
#[template(path = "imports/detach.html")]
struct Detach {
    names: Vec<String>,
    has_catalog: bool,
    back: Url,
    form: Form,
}

#[derive(Template)]
#[template(path = "imports/remove.html")]
struct Remove {
    losses: Vec<Loss>,
    /// What must be typed.
    subject: String,
    back: Url,
    form: Form,
}

struct Loss {
    name: String,
    is_copy: bool,
    /// Of a copy, as it is now. `None` if it can't be read.
    rows: Option<u64>,
    is_upper_bound: bool,
}

fn ticked(form: &Form) -> Result<Vec<Identifier>> {
    let keys = form.values("table");
    ensure!(
        (1..=MAX_TICKED).contains(&keys.len()),
        "Tick 1 to {MAX_TICKED} tables on the import's page first"
    );
    keys.into_iter().map(|key| parse_json(key.as_bytes())).collect()
}

fn subject_of(tables: &[Identifier]) -> String {
    match tables {
        [only] => only.to_string(),
        _ => format!("{} tables", tables.len()),
    }
}

fn member<'a>(import: &'a Import, name: &Identifier) -> Result<&'a ImportedTable> {
    let mut tables = import.tables().iter();
    let found = tables.find(|table| table.name == name.name && table.namespace == name.namespace.levels());
    let absent =
        || Error::new(ErrorKind::NotFound, format!("{name} is not a table of import {}", import.name()));
    found.ok_or_else(absent)
}

fn tie(form: Form, import: &Import, tables: &[Identifier]) -> Result<Form> {
    let ids = tables.iter().map(|table| member(import, table).map(|found| found.id));
    Ok(form.tie_all(ids.collect::<Result<Vec<_>>>()?))
}

fn check_tie(form: &Form, import: &Import, tables: &[Identifier]) -> Result<()> {
    tables.iter().try_for_each(|table| form.check_tie(member(import, table)?.id, table))
}

async fn ask_to_detach(import: Import, form: Form) -> Result<Page> {
    let tables = ticked(&form)?;
    let form = tie(form, &import, &tables)?;
    let names = tables.iter().map(Identifier::to_string).collect();
    let content = Detach { names, has_catalog: import.has_catalog(), back: import.url(), form };
    Ok(Page::new("Detach", &content)?.under(import.trail()))
}

async fn detach(api: Api, import: Import, form: Form) -> Result<Response> {
    let tables = ticked(&form)?;
    check_tie(&form, &import, &tables)?;
    let request = json!({"tables": tables});
    let detached = api.post(&import.api_path().join("detach"), &request).await;
    let outcome =
        detached.map(|_| Redirect::to(import.url()).notice(format!("Detached {}", subject_of(&tables))));
    form.answer(outcome, |form| ask_to_detach(import, form)).await
}

async fn ask_to_remove(app: App, import: Import, form: Form) -> Result<Page> {
    let tables = ticked(&form)?;
    let form = tie(form, &import, &tables)?;
    let mut losses = Vec::new();
    for batch in tables.chunks(CONCURRENT_READS) {
        let reads: Vec<_> = batch.iter().map(|table| loss_of(&app, &import, table)).collect();
        losses.extend(try_join_all(reads).await?);
    }
    let content = Remove { losses, subject: subject_of(&tables), back: import.url(), form };
    Ok(Page::new("Remove", &content)?.under(import.trail()))
}

/// The import knows only what a copy was given, and rows may have been added since.
async fn loss_of(app: &App, import: &Import, table: &Identifier) -> Result<Loss> {
    let is_copy = member(import, table)?.mode == Mode::Copy;
    let current = if is_copy {
        app.inspector.summary(&import.call, &import.warehouse, table, true).await?.current
    } else {
        None
    };
    Ok(Loss {
        name: table.to_string(),
        is_copy,
        rows: current.as_ref().and_then(|current| current.size.rows),
        is_upper_bound: current.is_some_and(|current| current.size.rows_are_upper_bound),
    })
}

async fn remove(app: App, api: Api, import: Import, form: Form) -> Result<Response> {
    let tables = ticked(&form)?;
    check_tie(&form, &import, &tables)?;
    let outcome = try_remove(&api, &import, &tables, &form).await;
    form.answer(outcome, |form| ask_to_remove(app, import, form)).await
}

async fn try_remove(api: &Api, import: &Import, tables: &[Identifier], form: &Form) -> Result<Redirect> {
    let subject = subject_of(tables);
    form.confirm(&subject)?;
    let request = json!({"tables": tables, "confirm": true});
    api.post(&import.api_path().join("remove"), &request).await?;
    Ok(Redirect::to(import.url()).notice(format!("Removed {subject}")))
}
