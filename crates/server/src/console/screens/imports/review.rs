//! The wizard's review: what each table holds or why it is refused. Only a review can be imported.

use askama::Template;
use axum::response::Response;
use sandur_core::error::{Error, Result};
use sandur_operations::import::{Mode, Origin, Refusal, Review, ReviewedTable};
use sandur_state::Id;
use serde_json::json;

use super::steps::{Step, Steps};
use super::{Import, key_of, mode_label, page_of, progress};
use crate::App;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::parts::{Badge, Pager};
use crate::console::screens::names;
use crate::console::{assets, filters};
use crate::routes::{Route, get, post};

const MAX_SHOWN_COLUMNS: usize = 500;
const MAX_SHOWN_NOT_ICEBERG: usize = 20;
/// Each table has this note in a review for `register`. The form says it once.
const STOP_OLD_WRITERS: &str = "stop-old-writers";

pub(super) fn routes() -> Vec<Route> {
    vec![get(import_route!("/review"), show), post(import_route!("/review"), run)]
}

#[derive(Template)]
#[template(path = "imports/review.html")]
struct ReviewStep {
    steps: Steps,
    mode: &'static str,
    is_register: bool,
    has_catalog: bool,
    totals: Totals,
    rows: Vec<Row>,
    pager: Pager,
    refusals: Option<Refusals>,
    /// What was found in a namespace and won't be imported.
    left_behind: Vec<String>,
    picks_name: String,
    /// That of the picks which were reviewed.
    revision: String,
    pick_url: Url,
    form: Form,
}

/// Of the tables that aren't refused.
#[derive(Default)]
struct Totals {
    tables: usize,
    files: u64,
    size: u64,
    rows: u64,
    is_upper_bound: bool,
}

struct Refusals {
    number: usize,
    /// The keys of what is refused and of the other tables, as JSON, so that the page can untick the former.
    refused: String,
    accepted: String,
}

/// A table, or a view.
struct Row {
    name: String,
    source: String,
    key: String,
    refusal: Option<Refusal>,
    figures: Option<Figures>,
}

struct Figures {
    format: Badge,
    snapshot: Option<String>,
    files: u64,
    size: u64,
    rows: u64,
    is_upper_bound: bool,
    column_count: usize,
    /// The name and type of the first ones.
    columns: Vec<(String, String)>,
    has_more_columns: bool,
    notes: Vec<String>,
}

fn review_id(form: &Form) -> Result<Id> {
    form.action.parameter("id").ok_or_else(|| Error::invalid("The address names no review"))?.parse()
}

async fn show(app: App, import: Import, form: Form) -> Result<Page> {
    let id = review_id(&form)?;
    let review = app.imports.show_review(&import.call, &import.warehouse, import.name(), id).await?;
    let is_register = review.mode == Mode::Register;
    let left_behind = left_behind(&import, &review);
    let totals = Totals::of(&review.tables);
    let mut entries = review.tables;
    if is_register {
        entries.extend(review.views.into_iter().map(|view| ReviewedTable {
            name: view.name,
            source: view.source,
            contents: None,
            refusal: view.refusal,
        }));
    }
    entries.sort_by_key(|entry| entry.refusal.is_none());
    let refusals = Refusals::of(&entries)?;
    let (shown, pager) = page_of(entries, &form.action)?;
    let content = ReviewStep {
        steps: Steps::at(Step::Review),
        mode: mode_label(review.mode),
        is_register,
        has_catalog: import.has_catalog(),
        totals,
        rows: shown.into_iter().map(|entry| Row::of(&import, entry)).collect::<Result<_>>()?,
        pager,
        refusals,
        left_behind,
        picks_name: import.picks_name(),
        revision: form.action.parameter("revision").unwrap_or_default(),
        pick_url: import.url().join("pick"),
        form,
    };
    let page = Page::new("Review", &content)?.under(import.trail());
    Ok(page.with_asset(assets::IMPORTS_CSS).with_asset(assets::IMPORT_WIZARD_JS))
}

fn left_behind(import: &Import, review: &Review) -> Vec<String> {
    let mut remarks = Vec::new();
    let views = review.views.iter().filter(|view| view.refusal.is_none()).count();
    if views > 0 && review.mode != Mode::Register {
        let subject = if views == 1 { "1 view stays".to_owned() } else { format!("{views} views stay") };
        remarks.push(format!("{subject} behind. Only registering takes views."));
    }
    if !review.not_iceberg.is_empty() {
        let first = review.not_iceberg.iter().take(MAX_SHOWN_NOT_ICEBERG);
        let mut names: Vec<_> = first.map(|source| import.label_of(source)).collect();
        if review.not_iceberg.len() > MAX_SHOWN_NOT_ICEBERG {
            names.push(format!("and {} more", review.not_iceberg.len() - MAX_SHOWN_NOT_ICEBERG));
        }
        remarks.push(format!("These are not Iceberg tables, and stay behind: {}.", names.join(", ")));
    }
    remarks
}

impl Totals {
    fn of(tables: &[ReviewedTable]) -> Self {
        let mut totals = Self::default();
        for contents in tables.iter().filter_map(|table| table.contents.as_ref()) {
            totals.tables += 1;
            totals.files = totals.files.saturating_add(contents.data_files);
            totals.size = totals.size.saturating_add(contents.bytes);
            totals.rows = totals.rows.saturating_add(contents.rows);
            totals.is_upper_bound |= contents.rows_are_upper_bound;
        }
        totals
    }
}

impl Refusals {
    fn of(entries: &[ReviewedTable]) -> Result<Option<Self>> {
        let refused = entries.iter().filter(|entry| entry.refusal.is_some());
        let refused: Vec<&Origin> = refused.map(|entry| &entry.source).collect();
        if refused.is_empty() {
            return Ok(None);
        }
        let accepted = entries.iter().filter(|entry| entry.contents.is_some());
        let accepted: Vec<&Origin> = accepted.map(|entry| &entry.source).collect();
        Ok(Some(Self { number: refused.len(), refused: key_of(&refused)?, accepted: key_of(&accepted)? }))
    }
}

impl Row {
    fn of(import: &Import, table: ReviewedTable) -> Result<Self> {
        let figures = table.contents.map(|contents| {
            let columns = contents.columns.iter().take(MAX_SHOWN_COLUMNS).map(|column| {
                let nulls = if column.required { " not null" } else { "" };
                (column.name.clone(), format!("{}{nulls}", column.r#type))
            });
            let notes = contents.notes.iter().filter(|note| note.code != STOP_OLD_WRITERS);
            let notes = notes.map(|note| match &note.column {
                Some(column) => format!("{column}: {}", note.details),
                None => note.details.clone(),
            });
            Figures {
                format: Badge::of_format(contents.format),
                snapshot: contents.snapshot_id.clone(),
                files: contents.data_files,
                size: contents.bytes,
                rows: contents.rows,
                is_upper_bound: contents.rows_are_upper_bound,
                column_count: contents.columns.len(),
                columns: columns.collect(),
                has_more_columns: contents.columns.len() > MAX_SHOWN_COLUMNS,
                notes: notes.collect(),
            }
        });
        Ok(Self {
            source: import.label_of(&table.source),
            key: key_of(&table.source)?,
            name: table.name,
            refusal: table.refusal,
            figures,
        })
    }
}

async fn run(app: App, api: Api, import: Import, form: Form) -> Result<Response> {
    let outcome = try_run(&api, &import, &form).await;
    form.answer(outcome, |form| show(app, import, form)).await
}

async fn try_run(api: &Api, import: &Import, form: &Form) -> Result<Redirect> {
    let namespace = names::namespace_in(form, "namespace")?;
    let request = json!({"review-id": review_id(form)?, "namespace": namespace});
    let job = api.post(&import.api_path().join("run"), &request).await?;
    let revision = form.action.parameter("revision").unwrap_or_default();
    Ok(Redirect::to(progress::url_of_started(import, &job)?.with("revision", revision)))
}
