//! A run or a refresh: its progress in rows, and then what became of each table.

use std::fmt::Display;

use askama::Template;
use axum::response::Response;
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::Identifier;
use sandur_operations::import::TableStatus;
use sandur_state::{Id, Job, JobStatus};
use serde::Deserialize;
use serde_json::Value;

use super::steps::{Step, Steps};
use super::{Import, identifier, page_of};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::parts::{Badge, Failure, Pager, Tone};
use crate::console::{assets, filters};
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    vec![get(import_route!("/progress"), show), post(import_route!("/progress"), cancel)]
}

#[derive(Template)]
#[template(path = "imports/progress.html")]
struct ProgressPage {
    title: &'static str,
    /// `None` for a refresh.
    steps: Option<Steps>,
    status: Badge,
    is_finished: bool,
    has_succeeded: bool,
    is_cancelled: bool,
    /// From when it was queued until it finished, or until now.
    elapsed_ms: i64,
    failure: Option<Failure>,
    warning: Option<String>,
    rows: Vec<Row>,
    pager: Pager,
    picks_name: String,
    /// That of the picks which this run imports.
    revision: String,
    url: Url,
    job: Job,
    form: Form,
}

/// The job's result.
#[derive(Default, Deserialize)]
struct Outcome {
    tables: Vec<TableOutcome>,
    #[serde(default)]
    views: Vec<Identifier>,
    warning: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct TableOutcome {
    namespace: Vec<String>,
    name: String,
    status: TableStatus,
    snapshot_id: Option<String>,
    rows: Option<u64>,
}

struct Row {
    name: String,
    url: Url,
    icon: Icon,
    status: Badge,
    snapshot: Option<String>,
    rows: Option<u64>,
}

pub(super) fn url(import: &Import, job: impl Display) -> Url {
    import.url().join("progress").with("job", job)
}

/// `job` is the answer of the route that started it.
pub(super) fn url_of_started(import: &Import, job: &Value) -> Result<Url> {
    Ok(url(import, job["id"].as_str().ok_or_else(|| Error::internal("The route started no job"))?))
}

async fn find_job(app: &App, import: &Import, form: &Form) -> Result<Job> {
    let id = form.action.parameter("job").unwrap_or_default();
    let absent = || Error::new(ErrorKind::NotFound, format!("Job does not exist: {id}"));
    let job = app.jobs.get(&import.call, id.parse::<Id>().map_err(|_| absent())?).await?;
    let is_of_import = job.kind == "import" && job.arguments["warehouse"] == import.warehouse;
    if is_of_import { Ok(job) } else { Err(absent()) }
}

async fn show(app: App, import: Import, form: Form) -> Result<Page> {
    let mut job = find_job(&app, &import, &form).await?;
    let is_run = !job.arguments["run"].is_null();
    let has_succeeded = job.status == JobStatus::Succeeded;
    let is_cancelled = job.status == JobStatus::Cancelled;
    let (outcome, failure) = match job.outcome.take() {
        Some(Ok(result)) => (serde_json::from_value(result).map_err(Error::internal)?, None),
        Some(Err(error)) if !is_cancelled => (Outcome::default(), Some(Failure::new(error, ""))),
        _ => (Outcome::default(), None),
    };
    let (rows, pager) = page_of(rows_of(&import, &outcome)?, &form.action)?;
    let content = ProgressPage {
        title: if is_run { "Import tables" } else { "Refresh" },
        steps: is_run.then(|| Steps::at(if has_succeeded { Step::Finished } else { Step::Import })),
        status: Badge::of_job(job.status),
        is_finished: job.finished_at_ms.is_some(),
        has_succeeded,
        is_cancelled,
        elapsed_ms: (job.finished_at_ms.unwrap_or_else(now_ms) - job.created_at_ms).max(0),
        failure,
        warning: outcome.warning,
        rows,
        pager,
        picks_name: import.picks_name(),
        revision: form.action.parameter("revision").unwrap_or_default(),
        url: import.url(),
        job,
        form,
    };
    let page = Page::new(content.title, &content)?.under(import.trail()).live_if(!content.is_finished);
    Ok(page.with_asset(assets::IMPORTS_CSS).with_asset(assets::IMPORT_WIZARD_JS))
}

fn rows_of(import: &Import, outcome: &Outcome) -> Result<Vec<Row>> {
    let warehouse = Url::warehouse(&import.warehouse);
    let mut rows = Vec::new();
    for table in &outcome.tables {
        let name = identifier(&table.namespace, &table.name)?;
        rows.push(Row {
            name: name.to_string(),
            url: warehouse.table(&name),
            icon: Icon::Table,
            status: badge_of(table.status),
            snapshot: table.snapshot_id.clone(),
            rows: table.rows,
        });
    }
    rows.extend(outcome.views.iter().map(|view| Row {
        name: view.to_string(),
        url: warehouse.view(view),
        icon: Icon::View,
        status: badge_of(TableStatus::Registered),
        snapshot: None,
        rows: None,
    }));
    Ok(rows)
}

fn badge_of(status: TableStatus) -> Badge {
    match status {
        TableStatus::Copied => Badge::new("Copied", Tone::Good),
        TableStatus::Replaced => Badge::new("Replaced", Tone::Good),
        TableStatus::Linked => Badge::new("Linked", Tone::Good),
        TableStatus::Registered => Badge::new("Registered", Tone::Good),
        TableStatus::Unchanged => Badge::new("Unchanged", Tone::Neutral),
    }
}

async fn cancel(app: App, api: Api, import: Import, form: Form) -> Result<Response> {
    let job = find_job(&app, &import, &form).await?;
    let cancelled = api.delete(&ApiPath::admin("jobs").name(job.id)).await;
    let outcome = cancelled.map(|_| Redirect::to(form.action.clone()));
    form.answer(outcome, |form| show(app, import, form)).await
}
