//! Optimizing a table, at once or after a dry run.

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
use crate::console::screens::fields::{Field, Fields, Input};
use crate::console::screens::table::TablePage;
use crate::extract::Named;
use crate::routes::{Route, get, post};

pub(super) const FIELDS: &[Field] = &[
    Field::new(
        "cluster-by",
        "Cluster by",
        Input::List,
        "Up to four columns that queries filter on, with commas between them. The table keeps them for later \
               runs. Blank leaves them as they are, and [] removes them.",
    ),
    Field::new(
        "target-file-size-bytes",
        "Size of new files",
        Input::IN_MIB,
        "Blank means the table's own target, or else 512 MiB.",
    ),
    Field::new(
        "fix-conversion",
        "Fix conversion",
        Input::Flag,
        "Also rewrites the files that need a repair, or cause a note, in the other format.",
    ),
    Field::new(
        "rewrite-all",
        "Rewrite every file",
        Input::Flag,
        "For example after a change of the sort order.",
    ),
];

const OPTIMIZE: JobAction =
    JobAction { kind: "optimize", title: "Optimize", action: TableAction::Optimize, fields: FIELDS };

pub(super) fn routes() -> Vec<Route> {
    const FORM: &str = below_table!("/optimize");
    const RUN: &str = below_table!("/optimize/{id}");
    vec![get(FORM, ask), post(FORM, start), get(RUN, show), post(RUN, proceed)]
}

#[derive(Template)]
#[template(path = "actions/optimize.html")]
struct OptimizeForm<'a> {
    table: String,
    inputs: Fields<'a>,
    back: Url,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "actions/optimize_report.html")]
struct ReportView<'a> {
    report: Report,
    run: &'a Run,
    form: &'a Form,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Report {
    cluster_by: Vec<String>,
    before: Contents,
    after: Contents,
    removed: Files,
    added: Files,
    complete: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Contents {
    data_files: u64,
    delete_files: u64,
    bytes: u64,
    manifests: Option<u64>,
}

#[derive(Deserialize)]
struct Files {
    files: u64,
    bytes: u64,
}

impl ReportView<'_> {
    fn headline(&self) -> String {
        let Report { removed, added, .. } = &self.report;
        let old = counted(removed.files, "file");
        let new = counted(added.files, "file");
        match (removed.files, self.run.is_dry_run) {
            (0, true) => "No data file needs to be rewritten.".to_owned(),
            (0, false) => "No data file was rewritten.".to_owned(),
            (_, true) => format!("{old} would be rewritten into about {new}. The rows stay the same."),
            (_, false) => format!("Rewrote {old} into {new}. The old ones take up storage until a vacuum."),
        }
    }
}

async fn ask(app: App, table: TablePage, form: Form) -> Result<Page> {
    let (form, _) = OPTIMIZE.form(&app, &table, form).await?;
    let content = OptimizeForm {
        table: table.entry.identifier.to_string(),
        inputs: Fields::new(&form, FIELDS),
        back: table.url(),
        form: &form,
    };
    page(OPTIMIZE.title, &content, table.trail())
}

async fn start(app: App, api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = OPTIMIZE.start_from(&api, &table, &form, !form.is_checked("at-once")).await;
    form.answer(outcome, |form| ask(app, table, form)).await
}

async fn show(app: App, table: TablePage, Named(id): Named, form: Form) -> Result<Page> {
    let run = OPTIMIZE.open(&app, &table, &id, &form).await?;
    let view = run.report::<Report>()?.map(|report| ReportView { report, run: &run, form: &form });
    OPTIMIZE.show(&table, &run, &form, view)
}

async fn proceed(app: App, api: Api, table: TablePage, id: Named, form: Form) -> Result<Response> {
    let options = OPTIMIZE.reviewed_options(&app, &table, &id.0).await?;
    let outcome = OPTIMIZE.start(&api, &table, options, false).await;
    form.answer(outcome, |form| show(app, table, id, form)).await
}
