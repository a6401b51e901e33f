//! A table's commits, and its rows and files over time.

use askama::Template;
use sandur_catalog::kinds::format_of;
use sandur_catalog::{PageRequest, TableAction};
use sandur_core::error::Result;
use sandur_operations::inspect::{GrowthPoint, HistoryEntry, TableSize};

use super::chart::{Chart, Point};
use super::state::version_label;
use super::{TablePage, table_route};
use crate::App;
use crate::console::address::Url;
use crate::console::filters::{self, grouped};
use crate::console::icon::Icon;
use crate::console::page::Page;
use crate::console::parts::Pager;
use crate::routes::{Route, get};

const COMMITS_PER_PAGE: u64 = 50;
const UNKNOWN: &str = "—";

pub(super) fn routes() -> Vec<Route> {
    vec![get(table_route!("/history"), show), get(table_route!("/history/chart"), show_growth)]
}

#[derive(Template)]
#[template(path = "table/history.html")]
struct History {
    chart: Url,
    version_label: &'static str,
    commits: Vec<Commit>,
    pager: Pager,
}

struct Commit {
    entry: HistoryEntry,
    rows_changed: String,
    files_changed: String,
    changed_columns: bool,
    rows_after: String,
    is_newest: bool,
    preview: Url,
    rollback: Option<Url>,
}

#[derive(Template)]
#[template(path = "table/growth.html")]
struct Growth {
    charts: [Chart; 2],
    commits: usize,
    points: Vec<GrowthPoint>,
}

async fn show(app: App, table: TablePage) -> Result<Page> {
    let history = read_page(&app, &table).await;
    table.tab(history)
}

async fn read_page(app: &App, table: &TablePage) -> Result<History> {
    let TablePage { call, warehouse, entry, here, .. } = table;
    let pager = Pager::new(here, "after");
    let request = PageRequest::always_paged(pager.token().as_deref(), Some(COMMITS_PER_PAGE))?;
    let page = Box::pin(app.inspector.history(call, warehouse, &entry.identifier, &request, true)).await?;
    let mut commits = Vec::new();
    for commit in page.items {
        let is_newest = request.is_first() && commits.is_empty();
        commits.push(Commit::new(table, commit, is_newest));
    }
    Ok(History {
        chart: table.url().join("history").join("chart"),
        version_label: version_label(format_of(entry)),
        commits,
        pager: pager.with_next(page.next_token),
    })
}

impl Commit {
    fn new(table: &TablePage, entry: HistoryEntry, is_newest: bool) -> Self {
        let effect = entry.effect.as_ref();
        // A compaction counts the rows that it moves as removed and added.
        let rows = if entry.changed_data {
            effect.and_then(|effect| effect.rows_added.zip(effect.rows_removed))
        } else {
            Some((0, 0))
        };
        let preview = table.url().join("preview");
        let can_roll_back = !is_newest && table.offers(TableAction::RollBack);
        Self {
            rows_changed: change_in_words(rows),
            files_changed: change_in_words(
                effect.and_then(|effect| effect.files_added.zip(effect.files_removed)),
            ),
            changed_columns: effect.is_some_and(|effect| effect.changed_schema == Some(true)),
            rows_after: entry.size.as_ref().and_then(rows_in_words).unwrap_or_else(|| UNKNOWN.to_owned()),
            is_newest,
            preview: if is_newest { preview } else { preview.with("version", &entry.version) },
            rollback: can_roll_back.then(|| table.url().join("rollback").with("version", &entry.version)),
            entry,
        }
    }
}

fn change_in_words(added_and_removed: Option<(u64, u64)>) -> String {
    match added_and_removed {
        None => UNKNOWN.to_owned(),
        Some((0, 0)) => "0".to_owned(),
        Some((added, 0)) => format!("+{}", grouped(added.into())),
        Some((0, removed)) => format!("−{}", grouped(removed.into())),
        Some((added, removed)) => format!("+{} −{}", grouped(added.into()), grouped(removed.into())),
    }
}

fn rows_in_words(size: &TableSize) -> Option<String> {
    let bound = if size.rows_are_upper_bound { "at most " } else { "" };
    Some(format!("{bound}{}", grouped(size.rows?.into())))
}

async fn show_growth(app: App, table: TablePage) -> Result<Page> {
    let growth = app.inspector.growth(&table.call, &table.warehouse, &table.entry.identifier, None).await?;
    let charts = [
        chart_of("Rows", &growth.points, |size| size.rows),
        chart_of("Data files", &growth.points, |size| size.files),
    ];
    table.section(
        "Rows and files over time",
        &Growth { charts, commits: growth.commits, points: growth.points },
    )
}

fn chart_of(title: &'static str, points: &[GrowthPoint], value: fn(&TableSize) -> Option<u64>) -> Chart {
    let points: Vec<_> =
        points.iter().map(|point| Point { time_ms: point.time_ms, value: value(&point.size) }).collect();
    Chart::new(title, &points)
}

impl Growth {
    fn is_thinned(&self) -> bool {
        self.points.len() < self.commits
    }

    fn counts_deleted_rows(&self) -> bool {
        self.points.iter().any(|point| point.size.rows_are_upper_bound)
    }
}
