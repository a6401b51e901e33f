//! How often an import is refreshed.

use askama::Template;
use axum::response::Response;
use sandur_core::error::{Error, Result};
use sandur_operations::import::ImportSpec;
use sandur_state::jobs::Schedule;
use serde_json::json;

use super::Import;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::assets;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::console::screens::fields::{Field, Fields, Input, span};
use crate::routes::{Route, get, post};

const EVERY: Field = Field::new("every-seconds", "Every", Input::IN_HOURS, "");

pub(super) fn routes() -> Vec<Route> {
    vec![get(import_route!("/schedule"), ask), post(import_route!("/schedule"), save)]
}

#[derive(Template)]
#[template(path = "imports/schedule.html")]
struct SchedulePage {
    interval: &'static [Field],
    back: Url,
    form: Form,
}

pub(super) fn describe(schedule: Option<Schedule>) -> String {
    let Some(Schedule { every_seconds }) = schedule else { return "On request".to_owned() };
    let interval = span(every_seconds.into());
    format!("Every {}", interval.strip_prefix("1 ").unwrap_or(&interval))
}

async fn ask(import: Import, form: Form) -> Result<Page> {
    let schedule = import.spec().schedule;
    let every_seconds = schedule.map_or(3600, |schedule| schedule.every_seconds);
    let when = if schedule.is_some() { "schedule" } else { "request" };
    let content = SchedulePage {
        interval: &[EVERY],
        back: import.url(),
        form: EVERY.preset(form.preset("when", when), &json!({"every-seconds": every_seconds})),
    };
    Ok(Page::new("Schedule", &content)?.under(import.trail()).with_asset(assets::IMPORTS_CSS))
}

async fn save(api: Api, import: Import, form: Form) -> Result<Response> {
    let outcome = try_save(&api, &import, &form).await;
    form.answer(outcome, |form| ask(import, form)).await
}

async fn try_save(api: &Api, import: &Import, form: &Form) -> Result<Redirect> {
    let schedule = if form.has("when", "request") { None } else { Some(read_interval(form)?) };
    let spec =
        serde_json::to_value(ImportSpec { schedule, ..import.spec().clone() }).map_err(Error::internal)?;
    api.put(&import.api_path(), &spec).await?;
    let notice = format!("{} is refreshed {}", import.name(), describe(schedule).to_lowercase());
    Ok(Redirect::to(import.url()).notice(notice))
}

fn read_interval(form: &Form) -> Result<Schedule> {
    let refusal = || form.blame(EVERY.key(), Error::invalid("Enter an interval of at least 1 second"));
    Ok(Schedule { every_seconds: EVERY.seconds(form)?.filter(|&seconds| seconds > 0).ok_or_else(refusal)? })
}
