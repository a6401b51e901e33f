//! An import's own page, with its tables. Posting to it starts a refresh.

use askama::Template;
use axum::response::Response;
use http::Method;
use sandur_catalog::remote::{CatalogSettings, SignIn};
use sandur_core::error::{ErrorKind, Result};
use sandur_operations::import::{ImportedTable, LastRun, Refusal, RunAction};
use sandur_state::{Id, JobStatus};
use serde_json::Value;

use super::schedule::describe;
use super::{Import, identifier, key_of, list_trail, mode_label, page_of, progress};
use crate::App;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::parts::{Badge, Link, Pager};
use crate::console::{assets, filters};
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    vec![get(import_route!(""), show), post(import_route!(""), refresh)]
}

#[derive(Template)]
#[template(path = "imports/overview.html")]
struct Overview {
    name: String,
    url: Url,
    actions: Vec<Link>,
    /// Its URL, and how the import signs in to it.
    catalog: Option<(String, String)>,
    connection: Link,
    root: String,
    schedule: String,
    last_run: Option<Run>,
    is_busy: bool,
    /// `None` also for a job of someone else's.
    progress_url: Option<Url>,
    table_count: usize,
    rows: Vec<Row>,
    pager: Pager,
    form: Form,
}

struct Run {
    action: &'static str,
    status: Badge,
    finished_at: String,
    error: Option<Refusal>,
}

struct Row {
    name: String,
    url: Url,
    key: String,
    mode: &'static str,
    source: String,
    snapshot: Option<String>,
    rows: Option<u64>,
}

async fn show(app: App, import: Import, form: Form) -> Result<Page> {
    let progress_url = progress_url(&app, &import).await?;
    let (spec, url) = (import.spec(), import.url());
    let mut tables: Vec<&ImportedTable> = import.tables().iter().collect();
    tables.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    let (shown, pager) = page_of(tables, &form.action)?;
    let content = Overview {
        name: spec.name.clone(),
        actions: vec![
            Link::new("Edit settings", url.join("settings")),
            Link::new("Schedule refreshes", url.join("schedule")),
            Link::new("Delete import", url.join("delete")),
        ],
        url,
        catalog: spec.catalog.as_ref().map(|catalog| (catalog.url.to_string(), sign_in_label(catalog))),
        connection: Link::new(&spec.connection, Url::at("connections").name(&spec.connection)),
        root: import.root.to_string(),
        schedule: describe(spec.schedule),
        last_run: import.details.last_run.as_ref().map(Run::of),
        is_busy: import.details.job.is_some(),
        progress_url,
        table_count: import.tables().len(),
        rows: shown.into_iter().map(|table| Row::of(&import, table)).collect::<Result<_>>()?,
        pager,
        form,
    };
    let page = Page::new(&content.name, &content)?.under(list_trail(&import.warehouse));
    Ok(page.with_asset(assets::IMPORTS_CSS).with_asset(assets::TICK_ALL_JS))
}

async fn progress_url(app: &App, import: &Import) -> Result<Option<Url>> {
    let Some(id) = &import.details.job else { return Ok(None) };
    match app.jobs.get(&import.call, id.parse::<Id>()?).await {
        Ok(job) => Ok(Some(progress::url(import, job.id))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn sign_in_label(catalog: &CatalogSettings) -> String {
    match &catalog.sign_in {
        SignIn::None {} => "None".to_owned(),
        SignIn::Bearer { .. } => "A bearer token".to_owned(),
        SignIn::Oauth2 { client_id, .. } => format!("OAuth 2.0, as {client_id}"),
        SignIn::Sigv4(keys) => {
            format!("AWS Signature Version 4, as {}", keys.access_key_id.as_deref().unwrap_or("the server"))
        }
    }
}

impl Run {
    fn of(run: &LastRun) -> Self {
        Self {
            action: match run.action {
                RunAction::Run => "import",
                RunAction::Refresh => "refresh",
            },
            status: Badge::of_job(run.status),
            finished_at: run.finished_at.clone(),
            error: run.error.clone().filter(|_| run.status == JobStatus::Failed),
        }
    }
}

impl Row {
    fn of(import: &Import, table: &ImportedTable) -> Result<Self> {
        let name = identifier(&table.namespace, &table.name)?;
        Ok(Self {
            name: name.to_string(),
            url: Url::warehouse(&import.warehouse).table(&name),
            key: key_of(&name)?,
            mode: mode_label(table.mode),
            source: import.label_of(&table.source),
            snapshot: table.snapshot_id.clone(),
            rows: table.rows,
        })
    }
}

async fn refresh(app: App, api: Api, import: Import, form: Form) -> Result<Response> {
    let started = api.call::<Value>(Method::POST, &import.api_path().join("refresh"), None).await;
    let outcome = started.and_then(|job| progress::url_of_started(&import, &job)).map(Redirect::to);
    form.answer(outcome, |form| show(app, import, form)).await
}
