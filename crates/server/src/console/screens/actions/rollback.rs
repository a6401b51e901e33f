//! Rolling a table back: the commits that will be undone, and the confirmation.

use askama::Template;
use axum::response::{IntoResponse, Response};
use http::Method;
use sandur_catalog::kinds::format_of;
use sandur_catalog::shortcuts::Format;
use sandur_catalog::{PageRequest, TableAction};
use sandur_core::error::{Error, Result};
use sandur_operations::inspect::HistoryEntry;
use sandur_operations::upkeep::rollback::RolledBack;
use serde_json::json;

use super::{counted, guard, page};
use crate::App;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::screens::table::TablePage;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    const ROLLBACK: &str = below_table!("/rollback");
    vec![get(ROLLBACK, show), post(ROLLBACK, roll_back)]
}

#[derive(Template)]
#[template(path = "actions/rollback.html")]
struct Confirmation {
    table: String,
    version: String,
    /// `None` if the version is older than all the commits that were read.
    target: Option<Commit>,
    /// Newest first.
    undone: Vec<Commit>,
    how_many: String,
    can_force: bool,
    back: Url,
    form: Form,
}

struct Commit {
    version: String,
    time: String,
    operation: String,
    actor: String,
    added: String,
    removed: String,
    rows: String,
}

impl From<HistoryEntry> for Commit {
    fn from(entry: HistoryEntry) -> Self {
        let unknown = || "—".to_owned();
        let number = |count: Option<u64>| count.map_or_else(unknown, |count| filters::grouped(count.into()));
        let mut rows = number(entry.size.as_ref().and_then(|size| size.rows));
        if entry.size.is_some_and(|size| size.rows.is_some() && size.rows_are_upper_bound) {
            rows.insert_str(0, "up to ");
        }
        Self {
            version: entry.version,
            time: entry.time,
            operation: entry.operation.unwrap_or_else(unknown),
            actor: entry.actor.unwrap_or_else(unknown),
            added: number(entry.effect.as_ref().and_then(|effect| effect.rows_added)),
            removed: number(entry.effect.as_ref().and_then(|effect| effect.rows_removed)),
            rows,
        }
    }
}

/// The version is picked in the table's history.
async fn show(app: App, table: TablePage, form: Form) -> Result<Response> {
    if table.here.parameter("version").is_none() {
        return Ok(Redirect::to(table.url().join("history")).into_response());
    }
    ask(app, table, form).await.map(IntoResponse::into_response)
}

async fn ask(app: App, table: TablePage, form: Form) -> Result<Page> {
    let form = guard::form_for(&table, TableAction::RollBack, form)?;
    let TablePage { call, warehouse, entry, here, .. } = &table;
    let version = here.parameter("version").unwrap_or_default();
    let request = PageRequest::always_paged(None, None)?;
    let history = Box::pin(app.inspector.history(call, warehouse, &entry.identifier, &request, true)).await?;
    let mut commits: Vec<Commit> = history.items.into_iter().map(Commit::from).collect();
    let name = entry.identifier.to_string();

    let target = match commits.iter().position(|commit| commit.version == version) {
        Some(position) => commits.split_off(position).into_iter().next(),
        None if history.next_token.is_some() => None,
        None => {
            let message = format!("The history of {name} has no version {version:.40}. It may have expired");
            return Err(Error::refused("version-unavailable", message));
        }
    };
    let listed = counted(commits.len() as u64, "commit");
    let content = Confirmation {
        table: name,
        version,
        how_many: if target.is_some() { listed } else { format!("at least {listed}") },
        target,
        undone: commits,
        can_force: entry.shortcut.is_some() && format_of(entry) == Format::Delta,
        back: table.url().join("history"),
        form,
    };
    page("Roll back", &content, table.trail())
}

async fn roll_back(app: App, api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = try_roll_back(&api, &table, &form).await;
    form.answer(outcome, |form| ask(app, table, form)).await
}

async fn try_roll_back(api: &Api, table: &TablePage, form: &Form) -> Result<Redirect> {
    let body = json!({
        "version": table.here.parameter("version").unwrap_or_default(),
        "expected-version": form.required("expected-version")?,
        "force": form.is_checked("force"),
    });
    let done: RolledBack = api.call(Method::POST, &table.api_path().join("rollback"), Some(&body)).await?;
    let RolledBack { committed, restored_version, previous_version, .. } = done;
    let notice = if committed {
        format!(
            "Rolled back to version {restored_version}. To undo that, roll back to version {previous_version}"
        )
    } else {
        format!("The table has the rows of version {restored_version} already. Nothing was changed")
    };
    Ok(Redirect::to(table.url().join("history")).notice(notice))
}
