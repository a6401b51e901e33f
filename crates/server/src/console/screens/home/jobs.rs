//! The list of jobs, and the card of those that are running.

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_catalog::{EntryType, PageRequest};
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use sandur_state::access::{Call, Level};
use sandur_state::{Id, Job, JobFilter, JobStatus, ListedJob};

use super::filtering::{self, Found, filtered_page};
use super::job_subjects::JobSubjects;
use super::sentence::Sentence;
use crate::App;
use crate::console::address::Url;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::json_view::label;
use crate::console::page::Page;
use crate::console::parts::{Badge, Pager};
use crate::console::{assets, filters};
use crate::routes::{Route, get};

const JOBS_PER_PAGE: u64 = 25;
const JOBS_ON_HOME: usize = 5;

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/jobs", list), get("/console/running-jobs", running)]
}

#[derive(Template)]
#[template(path = "home/jobs.html")]
struct JobsPage {
    /// Anyone else sees only their own.
    is_admin: bool,
    has_more_filters: bool,
    form: Form,
    found: Option<Found<Vec<Row>>>,
}

/// Those that run, and then those that wait.
#[derive(Template)]
#[template(path = "home/running_jobs.html")]
pub(super) struct RunningJobs {
    rows: Vec<Row>,
}

impl HtmlSafe for RunningJobs {}

struct Row {
    title: String,
    url: Url,
    subject: Sentence,
    status: Badge,
    is_running: bool,
    /// Empty unless it failed.
    cause: String,
    actor: String,
    done: i64,
    total: Option<i64>,
    created_at_ms: i64,
    /// From when it was queued until it finished, or until now.
    elapsed_ms: i64,
}

async fn list(app: App, call: Call, form: Form) -> Result<Page> {
    let found = find(&app, &call, &form).await;
    let is_admin = call.caller.is_admin;
    let has_more_filters = filtering::has_any(&form, &["actor", "warehouse", "namespace", "table"]);
    filtered_page("Jobs", form, found, |form, found| JobsPage { is_admin, has_more_filters, form, found })
}

async fn find(app: &App, call: &Call, form: &Form) -> Result<Found<Vec<Row>>> {
    let table = filtered_table(app, call, form).await?;
    let filter = JobFilter {
        kind: filtering::text(form, "kind"),
        status: filtering::choice(form, "status")?,
        actor: filtering::text(form, "actor"),
        table,
        since_ms: filtering::time_ms(form, "since")?,
        until_ms: filtering::time_ms(form, "until")?,
    };
    let pager = Pager::new(&form.action, "after");
    let request = PageRequest::always_paged(pager.token().as_deref(), Some(JOBS_PER_PAGE))?;
    let fetch = |before, limit| app.jobs.list(call, &filter, before, limit);
    let page = request.collect(fetch, |listed| listed.job.id.to_string(), |_| true).await?;
    let items = rows_of(app, call, page.items, &form.action).await?;
    Ok(Found { items, pager: pager.with_next(page.next_token) })
}

async fn filtered_table(app: &App, call: &Call, form: &Form) -> Result<Option<Id>> {
    let parts =
        (form.optional("warehouse"), filtering::namespace(form)?, filtering::exact_name(form, "table"));
    let (warehouse, table) = match parts {
        (None, None, None) => return Ok(None),
        (Some(warehouse), Some(namespace), Some(name)) => (warehouse, Identifier::new(namespace, name)?),
        _ => {
            return Err(Error::invalid(
                "To find a table's jobs, give its warehouse, its namespace and its name",
            ));
        }
    };
    let entry = app.catalog.namespaces.entry(call, warehouse, &table, EntryType::Table, Level::Read).await?;
    Ok(Some(entry.id))
}

/// Home keeps its card current with this.
async fn running(app: App, call: Call) -> Result<Page> {
    let content = RunningJobs::read(&app, &call).await?;
    Ok(Page::new("Running jobs", &content)?.with_asset(assets::HOME_CSS).live_if(!content.is_empty()))
}

impl RunningJobs {
    pub async fn read(app: &App, call: &Call) -> Result<Self> {
        let with_status = |status| JobFilter { status: Some(status), ..JobFilter::default() };
        let limit = JOBS_ON_HOME as i64;
        // In this order, a job that starts meanwhile is not missed.
        let mut queued = app.jobs.list(call, &with_status(JobStatus::Queued), String::new(), limit).await?;
        let mut listed = app.jobs.list(call, &with_status(JobStatus::Running), String::new(), limit).await?;
        queued.retain(|waiting| listed.iter().all(|started| started.job.id != waiting.job.id));
        listed.extend(queued);
        listed.truncate(JOBS_ON_HOME);
        Ok(Self { rows: rows_of(app, call, listed, &Url::home()).await? })
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

async fn rows_of(app: &App, call: &Call, listed: Vec<ListedJob>, back: &Url) -> Result<Vec<Row>> {
    let jobs: Vec<&Job> = listed.iter().map(|listed| &listed.job).collect();
    let subjects = JobSubjects::read(app, call, &jobs).await?;
    let mut rows = Vec::new();
    for ListedJob { job, actor } in listed {
        let subject = subjects.of(&job);
        let failure = job.outcome.and_then(Result::err);
        rows.push(Row {
            title: label(&job.kind),
            url: Url::job(job.id, back),
            subject,
            status: Badge::of_job(job.status),
            is_running: job.status == JobStatus::Running,
            cause: failure.map(|error| error.message().to_owned()).unwrap_or_default(),
            actor,
            done: job.done,
            total: job.total,
            created_at_ms: job.created_at_ms,
            elapsed_ms: (job.finished_at_ms.unwrap_or_else(now_ms) - job.created_at_ms).max(0),
        });
    }
    Ok(rows)
}
