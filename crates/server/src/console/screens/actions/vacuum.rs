//! Vacuuming a table, which always starts with a dry run that shows what will be lost.

use askama::Template;
use axum::response::Response;
use sandur_catalog::TableAction;
use sandur_core::error::Result;
use serde::Deserialize;

use super::run::{JobAction, Run};
use super::{counted, guard, page};
use crate::App;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::Page;
use crate::console::screens::fields::{Field, Fields, Input, span};
use crate::console::screens::table::TablePage;
use crate::extract::Named;
use crate::routes::{Route, get, post};

pub(super) const FIELDS: &[Field] = &[
    Field::new(
        "retention-seconds",
        "Keep replaced files for",
        Input::IN_DAYS,
        "You can read an old version, or roll back to it, only while its files are kept. Blank means the \
               table's own retention, or else 7 days.",
    ),
    Field::new(
        "orphan-retention-seconds",
        "Keep orphans for",
        Input::IN_DAYS,
        "Files that the table has never named, such as those of a write that failed or is still under way. \
               Blank means as long as replaced files, and at least a day.",
    ),
    Field::new(
        "force",
        "Force a short retention",
        Input::Flag,
        "Allows less than a day, or less than a Delta table's own. Queries and writes that are under way may fail.",
    ),
    Field::new(
        "delete-inherited",
        "Delete inherited files",
        Input::Flag,
        "Treats the files that were in the folder before the table got it as the table's own.",
    ),
    Field::new(
        "discard-lost-commits",
        "Discard lost commits",
        Input::Flag,
        "Treats the files of commits that the catalog doesn't know of as orphans.",
    ),
];

const VACUUM: JobAction =
    JobAction { kind: "vacuum", title: "Vacuum", action: TableAction::Vacuum, fields: FIELDS };

pub(super) fn routes() -> Vec<Route> {
    const FORM: &str = below_table!("/vacuum");
    const RUN: &str = below_table!("/vacuum/{id}");
    vec![get(FORM, ask), post(FORM, start_dry_run), get(RUN, show), post(RUN, proceed)]
}

#[derive(Template)]
#[template(path = "actions/vacuum.html")]
struct VacuumForm<'a> {
    table: String,
    inputs: Fields<'a>,
    back: Url,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "actions/vacuum_report.html")]
struct ReportView<'a> {
    report: Report,
    /// The table's, with a slash at its end.
    folder: &'a str,
    run: &'a Run,
    form: &'a Form,
}

/// A job of an earlier release lacks some of these.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
struct Report {
    retention_seconds: u64,
    orphan_retention_seconds: u64,
    snapshots_expired: u64,
    refs_expired: Vec<String>,
    lost_commits: Vec<String>,
    files_deleted: u64,
    bytes_deleted: u64,
    files_after: u64,
    bytes_after: u64,
    files_too_young: u64,
    files_not_owned: u64,
    skipped_folders: Vec<String>,
    deleted: Vec<String>,
}

impl ReportView<'_> {
    /// In words, each thing that is or would be gone for good.
    fn losses(&self) -> Vec<String> {
        let report = &self.report;
        let mut losses = Vec::new();
        if report.files_deleted > 0 {
            losses.push(format!(
                "{}, of {} in all. A version that needs one of them can't be read or rolled back to.",
                counted(report.files_deleted, "file"),
                filters::size(report.bytes_deleted.into())
            ));
        }
        if report.snapshots_expired > 0 {
            losses
                .push(format!("{} from the table's history.", counted(report.snapshots_expired, "snapshot")));
        }
        if !report.refs_expired.is_empty() {
            losses.push(format!("These branches and tags: {}.", report.refs_expired.join(", ")));
        }
        losses
    }

    fn retention(&self) -> String {
        span(self.report.retention_seconds)
    }

    fn orphan_retention(&self) -> String {
        span(self.report.orphan_retention_seconds)
    }

    /// One a line, and relative to the table's folder where they lie in it.
    fn listed(&self, files: &[String]) -> String {
        let paths = files.iter().map(|file| file.strip_prefix(self.folder).unwrap_or(file));
        paths.collect::<Vec<_>>().join("\n")
    }

    fn files_title(&self) -> String {
        let title = if self.run.is_dry_run { "Files to delete" } else { "Deleted files" };
        let listed = self.report.deleted.len() as u64;
        if listed == self.report.files_deleted {
            return title.to_owned();
        }
        format!("{title}: the first {}", filters::grouped(listed.into()))
    }
}

async fn ask(app: App, table: TablePage, form: Form) -> Result<Page> {
    let (form, _) = VACUUM.form(&app, &table, form).await?;
    let content = VacuumForm {
        table: table.entry.identifier.to_string(),
        inputs: Fields::new(&form, FIELDS),
        back: table.url(),
        form: &form,
    };
    page(VACUUM.title, &content, table.trail())
}

async fn start_dry_run(app: App, api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = VACUUM.start_from(&api, &table, &form, true).await;
    form.answer(outcome, |form| ask(app, table, form)).await
}

async fn show(app: App, table: TablePage, Named(id): Named, form: Form) -> Result<Page> {
    let run = VACUUM.open(&app, &table, &id, &form).await?;
    let folder = format!("{}/", table.entry.area.folder);
    let view =
        run.report::<Report>()?.map(|report| ReportView { report, folder: &folder, run: &run, form: &form });
    VACUUM.show(&table, &run, &form, view)
}

async fn proceed(app: App, api: Api, table: TablePage, id: Named, form: Form) -> Result<Response> {
    let options = VACUUM.reviewed_options(&app, &table, &id.0).await?;
    let outcome = match form.confirm(&table.entry.identifier.name) {
        Ok(()) => VACUUM.start(&api, &table, options, false).await,
        Err(error) => Err(error),
    };
    form.answer(outcome, |form| show(app, table, id, form)).await
}
