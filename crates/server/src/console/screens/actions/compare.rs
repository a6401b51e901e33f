//! Starting a comparison of a table with another, or with another version of itself.

use askama::Template;
use axum::response::Response;
use sandur_core::error::{ErrorKind, Result};
use serde_json::{Value, json};

use super::{comparison, guard, id_in, page};
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::console::screens::fields::{self, Field, Fields, Input};
use crate::console::screens::names;
use crate::console::screens::table::TablePage;
use crate::routes::{Route, get, post};

const FIELDS: &[Field] = &[
    Field::new(
        "key",
        "Key columns",
        Input::List,
        "Those that identify a row, with commas between them. With a key, you see which rows differ.",
    ),
    Field::new(
        "columns",
        "Compare only these columns",
        Input::List,
        "They must include the key. Blank compares all.",
    ),
];

pub(super) fn routes() -> Vec<Route> {
    const COMPARE: &str = below_table!("/compare");
    vec![get(COMPARE, ask), post(COMPARE, start)]
}

#[derive(Template)]
#[template(path = "actions/compare.html")]
struct CompareForm<'a> {
    table: String,
    inputs: Fields<'a>,
    back: Url,
    form: &'a Form,
}

async fn ask(table: TablePage, form: Form) -> Result<Page> {
    let form = form.tie(table.entry.id);
    let content = CompareForm {
        table: table.entry.identifier.to_string(),
        inputs: Fields::new(&form, FIELDS),
        back: table.url(),
        form: &form,
    };
    page("Compare", &content, table.trail())
}

async fn start(api: Api, table: TablePage, form: Form) -> Result<Response> {
    guard::check_same_table(&form, &table)?;
    let outcome = try_start(&api, &table, &form).await;
    form.answer(outcome, |form| ask(table, form)).await
}

async fn try_start(api: &Api, table: &TablePage, form: &Form) -> Result<Redirect> {
    let this = &table.entry.identifier;
    let other = names::table_in(form, "other", Some(&this.namespace))?;
    let mut request = fields::read(form, FIELDS)?;
    for (side, name, version) in [("source", this, "version"), ("target", &other, "other-version")] {
        let pin = json!({"namespace": name.namespace, "name": name.name, "version": form.optional(version)});
        request.insert(side.to_owned(), pin);
    }
    let path = ApiPath::warehouse(&table.warehouse).join("comparisons");
    let job = api.post(&path, &Value::Object(request)).await.map_err(|error| match error.kind() {
        ErrorKind::NoSuchTable | ErrorKind::NoSuchNamespace => form.blame("other", error),
        _ => fields::blame(form, FIELDS, error),
    })?;
    Ok(Redirect::to(comparison::list_url(&table.warehouse).name(id_in(&job)?)))
}
