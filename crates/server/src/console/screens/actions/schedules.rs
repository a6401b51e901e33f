//! A warehouse's schedules of optimize and vacuum: listing, making, changing and removing them.

use askama::Template;
use askama::filters::HtmlSafe;
use axum::response::Response;
use sandur_core::error::Result;
use sandur_core::names::Identifier;
use sandur_operations::upkeep::schedules::{LastRound, ScheduleDetails};
use sandur_state::access::{Call, Level};

use super::schedule_form::{self, ScheduleFields};
use super::{id_in, page};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect, Trail};
use crate::console::parts::{Badge, Pager};
use crate::console::screens::fields::span;
use crate::extract::{InWarehouse, Named};
use crate::routes::{Route, get, post};

const LIST_TITLE: &str = "Schedules";

pub(super) fn routes() -> Vec<Route> {
    const NEW: &str = "/console/warehouses/{warehouse}/new-schedule";
    const ONE: &str = "/console/warehouses/{warehouse}/schedules/{id}";
    const REMOVE: &str = "/console/warehouses/{warehouse}/schedules/{id}/remove";
    vec![
        get("/console/warehouses/{warehouse}/schedules", list),
        get(NEW, ask_for_new),
        post(NEW, create),
        get(ONE, show),
        post(ONE, replace),
        get(REMOVE, ask_to_remove),
        post(REMOVE, remove),
    ]
}

#[derive(Template)]
#[template(path = "actions/schedules.html")]
struct SchedulesPage {
    list: ScheduleList,
    new_url: Option<Url>,
}

#[derive(Template)]
#[template(path = "actions/schedule_list.html")]
pub(super) struct ScheduleList {
    rows: Vec<Row>,
    pager: Pager,
}

impl HtmlSafe for ScheduleList {}

#[derive(Template)]
#[template(path = "actions/new_schedule.html")]
struct NewSchedule<'a> {
    inputs: ScheduleFields<'a>,
    back: Url,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "actions/schedule.html")]
struct SchedulePage<'a> {
    row: Row,
    inputs: ScheduleFields<'a>,
    back: Url,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "actions/remove_schedule.html")]
struct RemoveSchedule {
    row: Row,
    form: Form,
}

/// A schedule in words.
struct Row {
    url: Url,
    icon: Icon,
    /// What kind of object `covered` names.
    scope: &'static str,
    covered: String,
    steps: String,
    interval: String,
    last_run: Option<(Badge, LastRound)>,
}

impl Row {
    fn new(warehouse: &str, ScheduleDetails { id, settings, last_run }: ScheduleDetails) -> Self {
        let (icon, scope, covered) = match (&settings.namespace, &settings.table) {
            (None, _) => (Icon::Warehouse, "warehouse", warehouse.to_owned()),
            (Some(namespace), None) => (Icon::Namespace, "namespace", namespace.to_string()),
            (Some(namespace), Some(table)) => (Icon::Table, "table", format!("{namespace}.{table}")),
        };
        Self {
            url: list_url(warehouse).name(id),
            icon,
            scope,
            covered,
            steps: schedule_form::steps_in_words(&settings),
            interval: span(settings.every_seconds.into()),
            last_run: last_run.map(|run| (Badge::of_job(run.status), run)),
        }
    }
}

impl ScheduleList {
    /// With `table`, only the schedules that cover it.
    pub async fn read(
        app: &App,
        call: &Call,
        warehouse: &str,
        table: Option<&Identifier>,
        here: &Url,
    ) -> Result<Self> {
        let pager = Pager::new(here, "schedules-after");
        let listed = app.schedules.list(call, warehouse, table, &pager.request()?).await?;
        let rows = listed.items.into_iter().map(|schedule| Row::new(warehouse, schedule)).collect();
        Ok(Self { rows, pager: pager.with_next(listed.next_token) })
    }
}

fn list_url(warehouse: &str) -> Url {
    Url::warehouse(warehouse).join("schedules")
}

fn api_path(warehouse: &str) -> ApiPath {
    ApiPath::warehouse(warehouse).join("schedules")
}

fn trail(warehouse: &str) -> Trail {
    Trail::of(warehouse, None).then(LIST_TITLE, list_url(warehouse))
}

async fn list(app: App, call: Call, InWarehouse(warehouse): InWarehouse, here: Url) -> Result<Page> {
    let id = app.catalog.namespaces.warehouse(&call, &warehouse).await?.id;
    let can_add = call.caller.require_within(Level::Manage, id, &warehouse).is_ok();
    let list = ScheduleList::read(&app, &call, &warehouse, None, &here).await?;
    let new_url = can_add.then(|| Url::warehouse(&warehouse).join("new-schedule"));
    page(LIST_TITLE, &SchedulesPage { list, new_url }, Trail::of(&warehouse, None))
}

async fn ask_for_new(app: App, call: Call, InWarehouse(warehouse): InWarehouse, form: Form) -> Result<Page> {
    let id = app.catalog.namespaces.warehouse(&call, &warehouse).await?.id;
    call.caller.require_within(Level::Manage, id, format_args!("warehouse {warehouse}"))?;
    let manages_warehouse = call.caller.holds(Level::Manage, &[id]);
    let form = schedule_form::preset_new(form, manages_warehouse);
    let inputs = ScheduleFields::new(&form, manages_warehouse);
    page("New schedule", &NewSchedule { inputs, back: list_url(&warehouse), form: &form }, trail(&warehouse))
}

async fn create(app: App, call: Call, api: Api, warehouse: InWarehouse, form: Form) -> Result<Response> {
    let outcome = try_create(&api, &warehouse.0, &form).await;
    form.answer(outcome, |form| ask_for_new(app, call, warehouse, form)).await
}

async fn try_create(api: &Api, warehouse: &str, form: &Form) -> Result<Redirect> {
    let created = api.post(&api_path(warehouse), &schedule_form::read(form)?).await;
    let schedule = created.map_err(|error| schedule_form::blame(form, error))?;
    Ok(Redirect::to(list_url(warehouse).name(id_in(&schedule)?)).notice("Created the schedule"))
}

async fn show(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(id): Named,
    form: Form,
) -> Result<Page> {
    let schedule = app.schedules.show(&call, &warehouse, &id).await?;
    let root = app.catalog.namespaces.warehouse(&call, &warehouse).await?.id;
    let form = schedule_form::preset(form, &schedule.settings);
    let content = SchedulePage {
        row: Row::new(&warehouse, schedule),
        inputs: ScheduleFields::new(&form, call.caller.holds(Level::Manage, &[root])),
        back: list_url(&warehouse),
        form: &form,
    };
    page(&content.row.covered, &content, trail(&warehouse))
}

async fn replace(
    app: App,
    call: Call,
    api: Api,
    warehouse: InWarehouse,
    id: Named,
    form: Form,
) -> Result<Response> {
    let outcome = try_replace(&api, &warehouse.0, &id.0, &form).await;
    form.answer(outcome, |form| show(app, call, warehouse, id, form)).await
}

async fn try_replace(api: &Api, warehouse: &str, id: &str, form: &Form) -> Result<Redirect> {
    let saved = api.put(&api_path(warehouse).name(id), &schedule_form::read(form)?).await;
    saved.map_err(|error| schedule_form::blame(form, error))?;
    Ok(Redirect::to(list_url(warehouse).name(id)).notice("Saved the schedule"))
}

async fn ask_to_remove(
    app: App,
    call: Call,
    InWarehouse(warehouse): InWarehouse,
    Named(id): Named,
    form: Form,
) -> Result<Page> {
    let row = Row::new(&warehouse, app.schedules.show(&call, &warehouse, &id).await?);
    let above = trail(&warehouse).then(&row.covered, row.url.clone());
    page("Remove", &RemoveSchedule { row, form }, above)
}

async fn remove(
    app: App,
    call: Call,
    api: Api,
    warehouse: InWarehouse,
    id: Named,
    form: Form,
) -> Result<Response> {
    let removed = api.delete(&api_path(&warehouse.0).name(&id.0)).await;
    let outcome = removed.map(|_| Redirect::to(list_url(&warehouse.0)).notice("Removed the schedule"));
    form.answer(outcome, |form| ask_to_remove(app, call, warehouse, id, form)).await
}
