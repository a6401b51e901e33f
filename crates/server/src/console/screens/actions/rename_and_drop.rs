//! Renaming a table, and dropping one.

use askama::Template;
use axum::response::Response;
use sandur_catalog::TableAction;
use sandur_core::error::{ErrorKind, Result};
use sandur_operations::inspect::TableSize;
use sandur_state::access::Level;
use serde_json::json;

use super::{counted, guard, page};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::filters::size;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::console::screens::fields::span;
use crate::console::screens::names;
use crate::console::screens::table::TablePage;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const RENAME: &str = below_table!("/rename");
    const DROP: &str = below_table!("/drop");
    vec![get(RENAME, ask_for_name), post(RENAME, rename), get(DROP, ask_to_drop), post(DROP, drop_table)]
}

#[derive(Template)]
#[template(path = "actions/rename.html")]
struct Rename {
    table: String,
    back: Url,
    form: Form,
}

#[derive(Template)]
#[template(path = "actions/drop.html")]
struct DropTable {
    table: String,
    name: String,
    location: String,
    is_linked: bool,
    has_mirror: bool,
    /// Empty if the table can't be read.
    contents: String,
    /// `None` on a server that keeps no dropped tables.
    restorable_for: Option<String>,
    purge_hint: String,
    back: Url,
    form: Form,
}

async fn ask_for_name(table: TablePage, form: Form) -> Result<Page> {
    let form = guard::form_for(&table, TableAction::Rename, form)?;
    let old = &table.entry.identifier;
    let form = form.preset("name", names::full_name(&old.namespace, &old.name));
    page("Rename", &Rename { table: old.to_string(), back: table.url(), form }, table.trail())
}

async fn rename(api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = try_rename(&api, &table, &form).await;
    form.answer(outcome, |form| ask_for_name(table, form)).await
}

async fn try_rename(api: &Api, table: &TablePage, form: &Form) -> Result<Redirect> {
    let old = &table.entry.identifier;
    let new = names::table_in(form, "name", Some(&old.namespace))?;
    let path = ApiPath::iceberg(&table.warehouse).join("tables/rename");
    api.post(&path, &json!({"source": old, "destination": new})).await.map_err(|error| {
        match error.kind() {
            ErrorKind::AlreadyExists | ErrorKind::NoSuchNamespace => form.blame("name", error),
            _ => error,
        }
    })?;
    Ok(Redirect::to(Url::warehouse(&table.warehouse).table(&new)).notice(format!("Renamed {old} to {new}")))
}

/// Such as `1,200 rows, 3 files, 1.5 MiB`, as far as that is known.
fn in_words(contents: &TableSize) -> String {
    let bound = if contents.rows_are_upper_bound { "up to " } else { "" };
    let parts = [
        contents.rows.map(|rows| format!("{bound}{}", counted(rows, "row"))),
        contents.files.map(|files| counted(files, "file")),
        contents.bytes.map(|bytes| size(bytes.into())),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

async fn ask_to_drop(app: App, table: TablePage, form: Form) -> Result<Page> {
    let form = guard::form_for(&table, TableAction::Drop, form)?;
    let TablePage { call, warehouse, entry, .. } = &table;
    let is_linked = entry.shortcut.is_some();
    // A linked table loses no rows, and is often dropped because its store no longer answers.
    let summary = app.inspector.summary(call, warehouse, &entry.identifier, !is_linked).await?;
    let restorable_for = (app.undrop_seconds > 0).then(|| span(app.undrop_seconds.into()));
    let purge_hint = match &restorable_for {
        Some(time) => format!("After {time}, its rows and all its versions are deleted for good."),
        None => "Its rows and all its versions are deleted for good, at once.".to_owned(),
    };
    let content = DropTable {
        table: entry.identifier.to_string(),
        name: entry.identifier.name.clone(),
        location: entry.area.folder.to_string(),
        is_linked,
        has_mirror: summary.mirror.is_some(),
        contents: summary.current.map(|current| in_words(&current.size)).unwrap_or_default(),
        restorable_for,
        purge_hint,
        back: table.url(),
        form: form.ignore_query("files").preset("files", "keep"),
    };
    page("Drop", &content, table.trail())
}

async fn drop_table(app: App, api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = try_drop(&api, &table, &form).await;
    form.answer(outcome, |form| ask_to_drop(app, table, form)).await
}

async fn try_drop(api: &Api, table: &TablePage, form: &Form) -> Result<Redirect> {
    let TablePage { call, warehouse, entry, .. } = table;
    let name = &entry.identifier;
    form.confirm(&name.name)?;
    api.delete(&ApiPath::iceberg(warehouse).table(name).with("purgeRequested", form.has("files", "purge")))
        .await?;
    // The grant on the table may have been all that let the caller see its namespace.
    let sees_namespace =
        entry.lineage.split_last().is_some_and(|(_, above)| call.caller.holds(Level::Read, above));
    let next =
        if sees_namespace { Url::warehouse(warehouse).namespace(&name.namespace) } else { Url::home() };
    Ok(Redirect::to(next).notice(format!("Dropped {name}")))
}
