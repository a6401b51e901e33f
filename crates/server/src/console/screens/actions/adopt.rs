//! Adopting a Delta table, which always starts with a dry run. Each loss that it finds must be ticked.

use askama::Template;
use axum::response::Response;
use sandur_catalog::TableAction;
use sandur_catalog::convert::{Note, RepairSummary};
use sandur_catalog::mirror::Mirror;
use sandur_core::error::Result;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::run::{JobAction, Run};
use super::{guard, page};
use crate::App;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::screens::fields::{self, Field, Fields, Input};
use crate::console::screens::table::TablePage;
use crate::extract::Named;
use crate::routes::{Route, get, post};

/// Both the option, and the checkboxes whose values go into it.
const GIVE_UP: &str = "give-up";
/// The refusal that ticking every loss ends.
const NOT_GIVEN_UP: &str = "not-given-up";

const FIELDS: &[Field] = &[Field::new(
    "poll-seconds",
    "Check the mirror every",
    Input::IN_SECONDS,
    "Commits through Sandur reach the mirror at once. Blank means 10 seconds.",
)];

const ADOPT: JobAction =
    JobAction { kind: "adopt", title: "Adopt", action: TableAction::Adopt, fields: FIELDS };

pub(super) fn routes() -> Vec<Route> {
    const FORM: &str = below_table!("/adopt");
    const RUN: &str = below_table!("/adopt/{id}");
    vec![get(FORM, ask), post(FORM, start_dry_run), get(RUN, show), post(RUN, proceed)]
}

#[derive(Template)]
#[template(path = "actions/adopt.html")]
struct AdoptForm<'a> {
    table: String,
    inputs: Fields<'a>,
    back: Url,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "actions/adopt_report.html")]
struct ReportView<'a> {
    report: Report,
    table_url: Url,
    run: &'a Run,
    form: &'a Form,
}

/// A job that was restarted after the table had become managed reports only `mirror`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
struct Report {
    reviewed_version: Option<String>,
    fenced: bool,
    writers: Vec<Writer>,
    snapshots: u64,
    snapshots_dropped: u64,
    data_files: u64,
    copies: RepairSummary,
    mirror_copies: Copies,
    notes: Vec<Note>,
    losses: Vec<Finding>,
    refusals: Vec<Finding>,
    mirror: Option<Mirror>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Writer {
    engine: Option<String>,
    user: Option<String>,
    commits: u64,
    last_time: String,
    last_operation: Option<String>,
}

#[derive(Default, Deserialize)]
struct Copies {
    files: u64,
    bytes: u64,
}

#[derive(Deserialize)]
struct Finding {
    code: String,
    details: String,
}

impl Report {
    /// The refusals that no tick on this page ends.
    fn obstacles(&self) -> Vec<&Finding> {
        self.refusals.iter().filter(|refusal| refusal.code != NOT_GIVEN_UP).collect()
    }

    fn drops_snapshots(&self) -> bool {
        self.snapshots_dropped > 0
    }
}

async fn ask(app: App, table: TablePage, form: Form) -> Result<Page> {
    let (form, options) = ADOPT.form(&app, &table, form).await?;
    let given_up = options[GIVE_UP].as_array().into_iter().flatten().filter_map(Value::as_str);
    let form = form.preset_all(GIVE_UP, given_up);
    let content = AdoptForm {
        table: table.entry.identifier.to_string(),
        inputs: Fields::new(&form, FIELDS),
        back: table.url(),
        form: &form,
    };
    page(ADOPT.title, &content, table.trail())
}

async fn start_dry_run(app: App, api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = try_dry_run(&api, &table, &form).await;
    form.answer(outcome, |form| ask(app, table, form)).await
}

async fn try_dry_run(api: &Api, table: &TablePage, form: &Form) -> Result<Redirect> {
    let options = with_ticked_losses(fields::read(form, FIELDS)?, form);
    ADOPT.start(api, table, options, true).await.map_err(|error| fields::blame(form, FIELDS, error))
}

fn with_ticked_losses(mut options: Map<String, Value>, form: &Form) -> Map<String, Value> {
    let mut given_up = options.get(GIVE_UP).and_then(Value::as_array).cloned().unwrap_or_default();
    given_up.extend(form.values(GIVE_UP).into_iter().map(Value::from));
    options.insert(GIVE_UP.to_owned(), Value::Array(given_up));
    options
}

async fn show(app: App, table: TablePage, Named(id): Named, form: Form) -> Result<Page> {
    let run = ADOPT.open(&app, &table, &id, &form).await?;
    let report = run.report::<Report>()?;
    let view = report.map(|report| ReportView { report, table_url: table.url(), run: &run, form: &form });
    ADOPT.show(&table, &run, &form, view)
}

async fn proceed(app: App, api: Api, table: TablePage, id: Named, form: Form) -> Result<Response> {
    let options = with_ticked_losses(ADOPT.reviewed_options(&app, &table, &id.0).await?, &form);
    let outcome = match form.confirm(&table.entry.identifier.name) {
        Ok(()) => ADOPT.start(&api, &table, options, false).await,
        Err(error) => Err(error),
    };
    form.answer(outcome, |form| show(app, table, id, form)).await
}
