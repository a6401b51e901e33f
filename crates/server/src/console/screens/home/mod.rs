//! Home, and the lists of what has happened: activity, jobs and the audit log. Also the caller's own access.

mod activity;
mod audit;
mod filtering;
mod job_subjects;
mod jobs;
mod me;
mod sentence;

use askama::Template;
use sandur_catalog::{DEFAULT_WAREHOUSE, PageRequest};
use sandur_core::error::Result;
use sandur_state::Warehouse;
use sandur_state::access::{Call, Level};

use self::activity::Timeline;
pub(super) use self::filtering::filtered_by_namespace;
pub(super) use self::job_subjects::JobSubjects;
use self::jobs::RunningJobs;
pub(super) use self::sentence::Sentence;
use super::problems::Problems;
use crate::App;
use crate::console::address::Url;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Trail};
use crate::console::parts::{Link, Pager};
use crate::console::{assets, filters};
use crate::routes::{Route, get};

const PROBLEMS_ON_HOME: usize = 5;

pub(super) fn routes() -> Vec<Route> {
    let own = vec![get("/console/", home), get("/console/problems", all_problems)];
    [own, activity::routes(), audit::routes(), jobs::routes(), me::routes()].into_iter().flatten().collect()
}

#[derive(Template)]
#[template(path = "home/home.html")]
struct HomePage {
    /// The caller sees no namespace.
    is_catalog_empty: bool,
    first_steps: Vec<Step>,
    problems: Problems,
    checked_at: Option<String>,
    timeline: Timeline,
    /// That of the main warehouse.
    all_activity: Option<Link>,
    running: RunningJobs,
}

struct Step {
    icon: Icon,
    title: &'static str,
    text: &'static str,
    url: Url,
}

#[derive(Template)]
#[template(path = "home/problems.html")]
struct ProblemsPage {
    problems: Problems,
    pager: Pager,
}

async fn home(app: App, call: Call, form: Form) -> Result<Page> {
    let warehouses = seen_warehouses(&app, &call).await?;
    let is_catalog_empty = !has_namespace(&app, &call, &warehouses).await?;
    let first_page = PageRequest::always_paged(None, Some(PROBLEMS_ON_HOME as u64))?;
    let report = app.health.report_all(&call, &first_page).await?;
    let problems =
        Problems::of_report(&report, &form)?.first(PROBLEMS_ON_HOME, report.next_page_token.is_some());
    let timeline = Timeline::recent(&app, &call, warehouses.len() > 1).await?;
    let running = RunningJobs::read(&app, &call).await?;
    let content = HomePage {
        is_catalog_empty,
        first_steps: if is_catalog_empty { first_steps(&call, &warehouses) } else { Vec::new() },
        problems,
        checked_at: report.checked_at,
        timeline,
        all_activity: main_warehouse(warehouses.iter())
            .map(|main| Link::new(&main.name, Url::warehouse(&main.name).join("activity"))),
        running,
    };
    Ok(Page::new("Home", &content)?.with_asset(assets::HOME_CSS))
}

async fn all_problems(app: App, call: Call, form: Form) -> Result<Page> {
    let pager = Pager::new(&form.action, "after");
    let report = app.health.report_all(&call, &pager.request()?).await?;
    let problems = Problems::of_report(&report, &form)?;
    let content = ProblemsPage { problems, pager: pager.with_next(report.next_page_token) };
    Ok(Page::new("Problems", &content)?.under(Trail::start("Home", Url::home())))
}

async fn seen_warehouses(app: &App, call: &Call) -> Result<Vec<Warehouse>> {
    Ok(app.catalog.namespaces.list_warehouses(call, &PageRequest::default()).await?.items)
}

async fn has_namespace(app: &App, call: &Call, warehouses: &[Warehouse]) -> Result<bool> {
    let one = PageRequest::always_paged(None, Some(1))?;
    for warehouse in warehouses {
        if !app.catalog.namespaces.list_namespaces(call, &warehouse.name, None, &one).await?.items.is_empty()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The default one, or else the first.
fn main_warehouse<'a>(among: impl Iterator<Item = &'a Warehouse>) -> Option<&'a Warehouse> {
    among.min_by_key(|warehouse| warehouse.name != DEFAULT_WAREHOUSE)
}

/// None for a caller who manages no warehouse, and so can't make its first namespace.
fn first_steps(call: &Call, warehouses: &[Warehouse]) -> Vec<Step> {
    let managed = warehouses.iter().filter(|warehouse| call.caller.holds(Level::Manage, &[warehouse.id]));
    let Some(warehouse) = main_warehouse(managed) else { return Vec::new() };
    let root = Url::warehouse(&warehouse.name);
    let mut steps = vec![
        Step {
            icon: Icon::Link,
            title: "Link a table or a folder",
            text: "Show Delta or Iceberg tables where they lie, in both formats.",
            url: root.join("link"),
        },
        Step {
            icon: Icon::Import,
            title: "Import tables",
            text: "Pick tables from another catalog or from folders, review them, and keep them current.",
            url: root.join("new-import"),
        },
        Step {
            icon: Icon::Upload,
            title: "Upload a file",
            text: "Make a table of a CSV, JSON or Parquet file.",
            url: root.join("upload"),
        },
        Step {
            icon: Icon::Namespace,
            title: "Create a namespace",
            text: "Make a place for the tables that your engines will create.",
            url: root.join("new-namespace"),
        },
    ];
    if call.caller.is_admin {
        let connect = Step {
            icon: Icon::Connection,
            title: "Connect your storage",
            text: "Let Sandur reach the bucket or the folder that holds your tables.",
            url: Url::at("new-connection"),
        };
        steps.insert(0, connect);
        steps.push(Step {
            icon: Icon::Key,
            title: "Let an engine in",
            text: "Make a client for Spark, Trino, DuckDB or PyIceberg to sign in with.",
            url: Url::at("clients"),
        });
    }
    steps
}
