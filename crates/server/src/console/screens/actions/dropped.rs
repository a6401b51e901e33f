//! A warehouse's dropped tables: restoring one, and giving one up.

use askama::Template;
use axum::response::Response;
use sandur_catalog::PageRequest;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::DroppedTable;
use sandur_state::access::{Call, Level};
use serde_json::json;

use super::page;
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect, Trail};
use crate::console::parts::Pager;
use crate::console::screens::fields::span;
use crate::console::screens::names;
use crate::extract::{InWarehouse, Named};
use crate::routes::{Route, get, post};

const TITLE: &str = "Dropped tables";
const PATH: &str = "dropped-tables";
/// The list's page. A table's own pages have it too, and look for the table from there on.
const AFTER: &str = "after";
/// More than the list's page had, since other tables may have been dropped since.
const TABLES_SEARCHED: u64 = 1000;

pub(super) fn routes() -> Vec<Route> {
    const RESTORE: &str = "/console/warehouses/{warehouse}/dropped-tables/{id}/restore";
    const GIVE_UP: &str = "/console/warehouses/{warehouse}/dropped-tables/{id}/give-up";
    vec![
        get("/console/warehouses/{warehouse}/dropped-tables", list),
        get(RESTORE, ask_to_restore),
        post(RESTORE, restore),
        get(GIVE_UP, ask_to_give_up),
        post(GIVE_UP, give_up),
    ]
}

#[derive(Template)]
#[template(path = "actions/dropped_tables.html")]
struct DroppedTables {
    /// `None` on a server that keeps no dropped tables.
    restorable_for: Option<String>,
    /// Each with the pages that restore it and give it up, if the caller may.
    rows: Vec<(DroppedTable, Option<Choices>)>,
    pager: Pager,
}

struct Choices {
    restore: Url,
    give_up: Url,
}

#[derive(Template)]
#[template(path = "actions/restore.html")]
struct Restore {
    dropped: DroppedTable,
    back: Url,
    form: Form,
}

#[derive(Template)]
#[template(path = "actions/give_up.html")]
struct GiveUp {
    dropped: DroppedTable,
    back: Url,
    form: Form,
}

fn list_url(warehouse: &str) -> Url {
    Url::warehouse(warehouse).join(PATH)
}

fn trail(warehouse: &str) -> Trail {
    Trail::of(warehouse, None).then(TITLE, list_url(warehouse))
}

/// The table's own grants ended with the drop.
fn require_manage(call: &Call, dropped: &DroppedTable) -> Result<()> {
    let above = dropped.entry.lineage.split_last().map(|(_, above)| above).unwrap_or_default();
    call.caller.require(
        Level::Manage,
        above,
        format_args!("namespace {}", dropped.entry.identifier.namespace),
    )
}

async fn list(app: App, call: Call, InWarehouse(warehouse): InWarehouse, here: Url) -> Result<Page> {
    let pager = Pager::new(&here, AFTER);
    let listed = app.catalog.dropped_tables(&call, &warehouse, &pager.request()?).await?;
    let with_choices = |dropped: DroppedTable| {
        let url = |action: &'static str| {
            let url = list_url(&warehouse).name(dropped.entry.id).join(action);
            match pager.token() {
                Some(token) => url.with(AFTER, token),
                None => url,
            }
        };
        let may_choose = require_manage(&call, &dropped).is_ok();
        let choices = may_choose.then(|| Choices { restore: url("restore"), give_up: url("give-up") });
        (dropped, choices)
    };
    let rows = listed.items.into_iter().map(with_choices).collect();
    let content = DroppedTables {
        restorable_for: (app.undrop_seconds > 0).then(|| span(app.undrop_seconds.into())),
        rows,
        pager: pager.with_next(listed.next_token),
    };
    page(TITLE, &content, Trail::of(&warehouse, None))
}

async fn find(app: &App, call: &Call, warehouse: &str, id: &str, here: &Url) -> Result<DroppedTable> {
    let request = PageRequest::always_paged(here.parameter(AFTER).as_deref(), Some(TABLES_SEARCHED))?;
    let listed = app.catalog.dropped_tables(call, warehouse, &request).await?;
    let found = listed.items.into_iter().find(|dropped| dropped.entry.id.to_string() == id);
    let dropped = found
        .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("Dropped table does not exist: {id}")))?;
    require_manage(call, &dropped)?;
    Ok(dropped)
}

async fn ask_to_restore(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(id): Named,
    form: Form,
) -> Result<Page> {
    let dropped = find(&app, &call, &warehouse, &id, &form.action).await?;
    let former = &dropped.entry.identifier;
    let form = form.preset("name", names::full_name(&former.namespace, &former.name));
    page("Restore", &Restore { dropped, back: list_url(&warehouse), form }, trail(&warehouse))
}

async fn restore(
    app: App,
    call: Call,
    api: Api,
    warehouse: InWarehouse,
    id: Named,
    form: Form,
) -> Result<Response> {
    let dropped = find(&app, &call, &warehouse.0, &id.0, &form.action).await?;
    let outcome = try_restore(&api, &warehouse.0, &dropped, &form).await;
    form.answer(outcome, |form| ask_to_restore(app, call, warehouse, id, form)).await
}

async fn try_restore(api: &Api, warehouse: &str, dropped: &DroppedTable, form: &Form) -> Result<Redirect> {
    let name = names::table_in(form, "name", Some(&dropped.entry.identifier.namespace))?;
    let path = ApiPath::warehouse(warehouse).join(PATH).name(dropped.entry.id).join("restore");
    api.post(&path, &json!(name)).await.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::NoSuchNamespace => form.blame("name", error),
        _ => error,
    })?;
    Ok(Redirect::to(Url::warehouse(warehouse).table(&name)).notice(format!("Restored {name}")))
}

async fn ask_to_give_up(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(id): Named,
    form: Form,
) -> Result<Page> {
    let dropped = find(&app, &call, &warehouse, &id, &form.action).await?;
    page("Give up", &GiveUp { dropped, back: list_url(&warehouse), form }, trail(&warehouse))
}

async fn give_up(
    app: App,
    call: Call,
    api: Api,
    warehouse: InWarehouse,
    id: Named,
    form: Form,
) -> Result<Response> {
    let dropped = find(&app, &call, &warehouse.0, &id.0, &form.action).await?;
    let outcome = try_give_up(&api, &warehouse.0, &dropped, &form).await;
    form.answer(outcome, |form| ask_to_give_up(app, call, warehouse, id, form)).await
}

async fn try_give_up(api: &Api, warehouse: &str, dropped: &DroppedTable, form: &Form) -> Result<Redirect> {
    let name = &dropped.entry.identifier;
    form.confirm(&name.name)?;
    api.delete(&ApiPath::warehouse(warehouse).join(PATH).name(dropped.entry.id)).await?;
    Ok(Redirect::to(list_url(warehouse)).notice(format!("Gave up {name}")))
}
