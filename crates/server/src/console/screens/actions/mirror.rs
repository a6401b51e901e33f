//! A table's mirror: its state, and starting, changing and stopping it.

use askama::Template;
use axum::response::Response;
use sandur_catalog::TableAction;
use sandur_catalog::convert::Status;
use sandur_catalog::kinds::format_of;
use sandur_catalog::mirror::Mirror;
use sandur_catalog::shortcuts::{Format, OnFailure, ShortcutOptions};
use sandur_core::error::{ErrorKind, Result};
use sandur_state::access::Level;
use serde_json::{Value, json};

use super::{guard, page};
use crate::App;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::parts::{Badge, Tone};
use crate::console::screens::fields::{self, Field, Fields, Input};
use crate::console::screens::table::TablePage;
use crate::routes::{Route, get, post};

const FIELDS: &[Field] = &[
    Field::new(
        "poll-seconds",
        "Check the mirror every",
        Input::IN_SECONDS,
        "Commits through Sandur reach it at once, and those of other writers at the next check. A new mirror \
               is checked every 10 seconds unless you say otherwise.",
    ),
    Field::new(
        "on-failure",
        "If the mirror can't follow the table",
        Input::Choice(&[
            ("refuse", "Its readers fail, so that none reads old rows"),
            ("last-good", "Its readers get the last good version"),
        ]),
        "",
    ),
];

pub(super) fn routes() -> Vec<Route> {
    const MIRROR: &str = below_table!("/mirror");
    const STOP: &str = below_table!("/mirror/stop");
    vec![get(MIRROR, show), post(MIRROR, start), get(STOP, ask_to_stop), post(STOP, stop)]
}

#[derive(Template)]
#[template(path = "actions/mirror.html")]
struct MirrorPage<'a> {
    table: String,
    other_format: &'static str,
    location: String,
    mirror: Option<Mirror>,
    status: Badge,
    serves_last_good: bool,
    can_change: bool,
    can_stop: bool,
    inputs: Fields<'a>,
    back: Url,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "actions/stop_mirror.html")]
struct StopMirror {
    name: String,
    other_format: &'static str,
    location: String,
    back: Url,
    form: Form,
}

pub(super) async fn mirror_of(app: &App, table: &TablePage) -> Result<Option<Mirror>> {
    match app.catalog.mirrors.status(&table.call, &table.warehouse, &table.entry.identifier).await {
        Err(absent) if absent.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

pub(super) fn badge(mirror: Option<&Mirror>) -> Badge {
    match mirror.map(|mirror| mirror.status) {
        None => Badge::new("Off", Tone::Neutral),
        Some(Status::Pending | Status::Running) => Badge::new("Starting", Tone::Info),
        Some(Status::Succeeded) => Badge::new("Following", Tone::Good),
        Some(Status::Failed) => Badge::new("Out of date", Tone::Bad),
    }
}

pub(super) fn other_format(table: &TablePage) -> &'static str {
    match format_of(&table.entry) {
        Format::Delta => "Iceberg",
        Format::Iceberg => "Delta",
    }
}

/// Whoever may read the table sees the state, and only those who may change it get the form.
async fn show(app: App, table: TablePage, form: Form) -> Result<Page> {
    let mirror = mirror_of(&app, &table).await?;
    let can_change = table.offers(TableAction::Mirror);
    let on_failure = match mirror.as_ref().and_then(|mirror| mirror.on_failure) {
        Some(own) => own,
        None => ShortcutOptions::of(&table.entry)?.on_failure,
    };
    let poll_seconds = mirror.as_ref().map(|mirror| mirror.poll_seconds);
    let settings = json!({"poll-seconds": poll_seconds, "on-failure": on_failure});
    let form = fields::preset(form.tie(table.entry.id), FIELDS, &settings);
    let content = MirrorPage {
        table: table.entry.identifier.to_string(),
        other_format: other_format(&table),
        location: table.entry.area.folder.to_string(),
        status: badge(mirror.as_ref()),
        serves_last_good: on_failure == OnFailure::LastGood,
        can_stop: mirror.is_some() && table.holds(Level::Manage),
        mirror,
        can_change,
        inputs: Fields::new(&form, FIELDS),
        back: table.url(),
        form: &form,
    };
    page("Mirror", &content, table.trail())
}

async fn start(app: App, api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = try_start(&api, &table, &form).await;
    form.answer(outcome, |form| show(app, table, form)).await
}

async fn try_start(api: &Api, table: &TablePage, form: &Form) -> Result<Redirect> {
    let settings = Value::Object(fields::read_changes(form, FIELDS)?);
    let started = api.put(&table.api_path().join("mirror"), &settings).await;
    started.map_err(|error| fields::blame(form, FIELDS, error))?;
    Ok(Redirect::to(table.url().join("mirror")).notice("The mirror is up to date"))
}

/// A mirror can be stopped even where it can no longer be written, so this doesn't ask whether one is offered.
async fn ask_to_stop(app: App, table: TablePage, form: Form) -> Result<Page> {
    let TablePage { call, warehouse, entry, .. } = &table;
    let mirror = app.catalog.mirrors.status(call, warehouse, &entry.identifier).await?;
    call.caller.require(Level::Manage, &entry.lineage, format_args!("table {}", entry.identifier))?;
    let back = table.url().join("mirror");
    let content = StopMirror {
        name: entry.identifier.name.clone(),
        other_format: other_format(&table),
        location: mirror.location.to_string(),
        back: back.clone(),
        form: form.tie(entry.id),
    };
    page("Stop", &content, table.trail().then("Mirror", back))
}

async fn stop(app: App, api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = try_stop(&api, &table, &form).await;
    form.answer(outcome, |form| ask_to_stop(app, table, form)).await
}

async fn try_stop(api: &Api, table: &TablePage, form: &Form) -> Result<Redirect> {
    form.confirm(&table.entry.identifier.name)?;
    api.delete(&table.api_path().join("mirror")).await?;
    Ok(Redirect::to(table.url().join("mirror")).notice("Stopped the mirror"))
}
