//! A table's Upkeep tab: what can be done to it, its schedules, its jobs and its comparisons.

use askama::Template;
use sandur_catalog::{PageRequest, TableAction};
use sandur_core::error::{ErrorKind, Result};
use sandur_operations::inspect::Comparison;
use sandur_state::{Job, JobFilter, ListedJob};

use super::comparison::{self, ComparisonList};
use super::schedules::ScheduleList;
use super::{mirror, run};
use crate::App;
use crate::console::address::Url;
use crate::console::assets::ACTIONS_CSS;
use crate::console::filters;
use crate::console::icon::Icon;
use crate::console::json_view::label;
use crate::console::page::Page;
use crate::console::parts::{Badge, Pager};
use crate::console::screens::names;
use crate::console::screens::table::TablePage;
use crate::routes::{Route, get};

const JOBS_SHOWN: u64 = 10;
const COMPARISONS_SHOWN: i64 = 5;
/// The kind of a comparison's job, which has the comparison's id.
const COMPARISON: &str = "comparison";

pub(super) fn routes() -> Vec<Route> {
    vec![get(below_table!("/upkeep"), show)]
}

#[derive(Template)]
#[template(path = "actions/upkeep.html")]
struct Upkeep {
    url: Url,
    can_optimize: bool,
    can_vacuum: bool,
    mirror_status: Badge,
    other_format: &'static str,
    /// `None` unless the caller may make one for this table.
    schedules: Option<(ScheduleList, Url)>,
    /// Everyone else sees only their own.
    sees_all_jobs: bool,
    jobs: Vec<JobRow>,
    job_pager: Pager,
    comparisons: ComparisonList,
    all_comparisons: Url,
}

struct JobRow {
    url: Url,
    title: String,
    status: Badge,
    actor: String,
    created_at_ms: i64,
    took_ms: Option<i64>,
}

impl JobRow {
    async fn read(app: &App, table: &TablePage, listed: ListedJob) -> Result<Self> {
        let ListedJob { job: Job { id, kind, status, created_at_ms, finished_at_ms, .. }, actor } = listed;
        let mut title = label(&kind);
        let url = match kind.as_str() {
            "optimize" | "vacuum" | "adopt" => {
                // A listed job comes without its options, and a dry run must not pass for work that was done.
                if run::is_dry_run(&app.jobs.get(&table.call, id).await?) {
                    title.push_str(": dry run");
                }
                table.url().name(&kind).name(id)
            }
            COMPARISON => comparison::list_url(&table.warehouse).name(id),
            _ => Url::job(id, &table.here),
        };
        let took_ms = finished_at_ms.map(|finished| (finished - created_at_ms).max(0));
        Ok(Self { url, title, status: Badge::of_job(status), actor, created_at_ms, took_ms })
    }
}

async fn show(app: App, table: TablePage) -> Result<Page> {
    let upkeep = read(&app, &table).await;
    Ok(table.tab(upkeep)?.with_asset(ACTIONS_CSS))
}

async fn read(app: &App, table: &TablePage) -> Result<Upkeep> {
    let TablePage { call, warehouse, entry, here, .. } = table;
    let name = &entry.identifier;
    let mut schedules = None;
    if table.offers(TableAction::Schedule) {
        let list = ScheduleList::read(app, call, warehouse, Some(name), here).await?;
        let new = Url::warehouse(warehouse).join("new-schedule").with("covers", "table");
        schedules = Some((list, new.with("name", names::full_name(&name.namespace, &name.name))));
    }

    let job_pager = Pager::new(here, "jobs-after");
    let request = PageRequest::always_paged(job_pager.token().as_deref(), Some(JOBS_SHOWN))?;
    let filter = JobFilter { table: Some(entry.id), ..JobFilter::default() };
    let fetch = |before, limit| app.jobs.list(call, &filter, before, limit);
    let jobs = request.collect(fetch, |listed| listed.job.id.to_string(), |_| true).await?;
    let mut rows = Vec::new();
    for listed in jobs.items {
        rows.push(JobRow::read(app, table, listed).await?);
    }

    let comparisons = recent_comparisons(app, table).await?;
    let mirror = mirror::mirror_of(app, table).await?;
    Ok(Upkeep {
        url: table.url(),
        can_optimize: table.offers(TableAction::Optimize),
        can_vacuum: table.offers(TableAction::Vacuum),
        mirror_status: mirror::badge(mirror.as_ref()),
        other_format: mirror::other_format(table),
        schedules,
        sees_all_jobs: call.caller.is_admin,
        jobs: rows,
        job_pager: job_pager.with_next(jobs.next_token),
        comparisons: ComparisonList::new(warehouse, &comparisons),
        all_comparisons: comparison::list_url(warehouse),
    })
}

/// Found by their jobs, which have the table's id. A comparison itself shows only names, which tables may swap.
async fn recent_comparisons(app: &App, table: &TablePage) -> Result<Vec<Comparison>> {
    let kind = Some(COMPARISON.to_owned());
    let filter = JobFilter { kind, table: Some(table.entry.id), ..JobFilter::default() };
    let mut comparisons = Vec::new();
    for listed in app.jobs.list(&table.call, &filter, String::new(), COMPARISONS_SHOWN).await? {
        match app.inspector.comparison(&table.call, &table.warehouse, &listed.job.id.to_string()).await {
            // The caller may no longer read the other table.
            Err(hidden) if hidden.kind() == ErrorKind::NotFound => {}
            found => comparisons.push(found?),
        }
    }
    Ok(comparisons)
}
