//! The wizard's step in which tables are ticked. The browser keeps the ticks, and posts them all for a review.

use askama::Template;
use axum::response::Response;
use sandur_core::error::{Error, Result, ensure};
use sandur_operations::import::MAX_PICKED;
use sandur_state::access::Level;
use serde_json::{Value, json};

use super::steps::{Step, Steps};
use super::{Import, listing};
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::{assets, filters};
use crate::extract::parse_json;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    vec![get(import_route!("/pick"), ask), post(import_route!("/pick"), review)]
}

#[derive(Template)]
#[template(path = "imports/pick.html")]
struct PickStep {
    steps: Steps,
    picks_name: String,
    max_picks: usize,
    has_catalog: bool,
    root: String,
    can_register: bool,
    listing_url: Url,
    back: Url,
    form: Form,
}

async fn ask(import: Import, form: Form) -> Result<Page> {
    let content = PickStep {
        steps: Steps::at(Step::Tables),
        picks_name: import.picks_name(),
        max_picks: MAX_PICKED,
        has_catalog: import.has_catalog(),
        root: import.root.to_string(),
        can_register: import.call.caller.holds(Level::Write, &[import.connection_id]),
        listing_url: listing::at_position_of(import.url().join("listing"), &form.action),
        back: import.url(),
        form: form.preset("mode", "copy"),
    };
    let page = Page::new("Pick tables", &content)?.under(import.trail());
    Ok(page
        .with_asset(assets::IMPORTS_CSS)
        .with_asset(assets::TICK_ALL_JS)
        .with_asset(assets::IMPORT_WIZARD_JS))
}

async fn review(api: Api, import: Import, form: Form) -> Result<Response> {
    let outcome = try_review(&api, &import, &form).await;
    form.answer(outcome, |form| ask(import, form)).await
}

async fn try_review(api: &Api, import: &Import, form: &Form) -> Result<Redirect> {
    let picks: Vec<Value> = parse_json(form.optional("picks").unwrap_or("[]").as_bytes())?;
    ensure!(!picks.is_empty(), "Tick at least one table");
    let request = json!({"tables": picks, "mode": form.value("mode")});
    let review = api.post(&import.api_path().join("review"), &request).await?;
    let id = review["review-id"].as_str().ok_or_else(|| Error::internal("The route made no review"))?;
    Ok(Redirect::to(import.url().join("review").with("id", id).with("revision", form.value("revision"))))
}
