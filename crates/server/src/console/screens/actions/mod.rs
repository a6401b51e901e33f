//! What people do to a table: upkeep and its schedules, mirrors, options, rollback, adoption, comparison, renaming,
//! dropping and restoring.

/// A route below a table's, as `below_table!("/drop")`.
macro_rules! below_table {
    ($rest:literal) => {
        concat!("/console/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}", $rest)
    };
}

mod adopt;
mod compare;
mod comparison;
mod dropped;
mod guard;
mod mirror;
mod optimize;
mod options;
mod properties;
mod rename_and_drop;
mod rollback;
mod run;
mod samples;
mod schedule_form;
mod schedules;
mod upkeep;
mod vacuum;

use askama::Template;
use sandur_core::error::{Error, Result};
use serde_json::Value;

use crate::console::assets::ACTIONS_CSS;
use crate::console::filters::counted;
use crate::console::page::{Page, Trail};
use crate::routes::Route;

pub(super) fn routes() -> Vec<Route> {
    [
        adopt::routes(),
        compare::routes(),
        comparison::routes(),
        dropped::routes(),
        mirror::routes(),
        optimize::routes(),
        options::routes(),
        properties::routes(),
        rename_and_drop::routes(),
        rollback::routes(),
        schedules::routes(),
        upkeep::routes(),
        vacuum::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn page(title: &str, content: &impl Template, trail: Trail) -> Result<Page> {
    Ok(Page::new(title, content)?.under(trail).with_asset(ACTIONS_CSS))
}

/// That of the job or the schedule with which the API answered.
fn id_in(answer: &Value) -> Result<&str> {
    answer["id"].as_str().ok_or_else(|| Error::internal("The API's answer has no id"))
}
