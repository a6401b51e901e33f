//! How often an import is refreshed.

use askama::Template;
use axum::response::Response;
use sandur_core::error::{Error, Result};
use sandur_operations::import::ImportSpec;
use sandur_state::jobs::Schedule;

use super::Import;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::assets;
use crate::console::filters::grouped;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::routes::{Route, get, post};

const SECOND: (&str, u32) = ("second", 1);
/// Each with its length in seconds, the longest first.
const UNITS: [(&str, u32); 4] = [("day", 86_400), ("hour", 3600), ("minute", 60), SECOND];

pub(super) fn routes() -> Vec<Route> {
    vec![get(import_route!("/schedule"), ask), post(import_route!("/schedule"), save)]
}

#[derive(Template)]
#[template(path = "imports/schedule.html")]
struct SchedulePage {
    units: Vec<(String, String)>,
    back: Url,
    form: Form,
}

/// In the longest unit that gives a whole number.
fn in_units(Schedule { every_seconds }: Schedule) -> (u32, &'static str) {
    let (unit, length) =
        UNITS.into_iter().find(|&(_, length)| every_seconds.is_multiple_of(length)).unwrap_or(SECOND);
    (every_seconds / length, unit)
}

pub(super) fn describe(schedule: Option<Schedule>) -> String {
    match schedule.map(in_units) {
        None => "On request".to_owned(),
        Some((1, unit)) => format!("Every {unit}"),
        Some((number, unit)) => format!("Every {} {unit}s", grouped(number.into())),
    }
}

async fn ask(import: Import, form: Form) -> Result<Page> {
    let schedule = import.spec().schedule;
    let (number, unit) = schedule.map_or((1, "hour"), in_units);
    let when = if schedule.is_some() { "schedule" } else { "request" };
    let content = SchedulePage {
        units: UNITS.iter().rev().map(|&(unit, _)| (unit.to_owned(), format!("{unit}s"))).collect(),
        back: import.url(),
        form: form.preset("when", when).preset("every", number).preset("unit", unit),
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
    let length = UNITS.into_iter().find(|&(unit, _)| form.has("unit", unit)).map(|(_, length)| length);
    let seconds =
        form.integer::<u32>("every")?.zip(length).and_then(|(number, length)| number.checked_mul(length));
    let refusal = || form.blame("every", Error::invalid("Enter an interval from 1 second to 49,710 days"));
    Ok(Schedule { every_seconds: seconds.filter(|&seconds| seconds > 0).ok_or_else(refusal)? })
}
