//! Uploading a file's rows into a table.
//!
//! `upload.js` sends the file as the body, with the form's fields in the query: first for a preview, and then to the
//! address that the preview gives. The body goes on to the API as it arrives.

mod options;
mod preview;

use askama::Template;
use axum::body::Body;
use http::HeaderMap;
use sandur_catalog::PageRequest;
use sandur_core::error::{Error, Result};
use sandur_core::names::Identifier;
use sandur_state::access::{Call, Level};
use serde::Deserialize;

use self::options::OPTIONS;
use self::preview::{Loss, Preview, RowsCheck};
use super::destination::{Destination, NAMESPACE_FIELD, typed_or_given};
use super::fields::{self, Fields, Section, fields_of, plain_text, with_values};
use super::names;
use crate::App;
use crate::body::discard;
use crate::console::address::{ApiPath, Url};
use crate::console::api::{Api, SHOWN_ID};
use crate::console::form::Form;
use crate::console::page::{Page, Redirect};
use crate::console::{assets, filters};
use crate::extract::InWarehouse;
use crate::routes::{Route, get, post};

/// The fields that are in no section, and the parameter of the form's own address.
const MAIN_FIELDS: [&str; 5] = ["table", NAMESPACE_FIELD, "name", "format", "mode"];

pub(super) fn routes() -> Vec<Route> {
    vec![
        get("/console/warehouses/{warehouse}/upload", ask),
        post("/console/warehouses/{warehouse}/upload/check", check_rows).streaming(),
        post("/console/warehouses/{warehouse}/upload/rows", write_rows).streaming(),
    ]
}

#[derive(Template)]
#[template(path = "upload/form.html")]
struct UploadForm {
    form: Form,
    check_url: Url,
    max_bytes: usize,
    /// Some to suggest.
    namespaces: Vec<String>,
    sections: &'static [Section],
    back: Url,
}

/// What a form asks of the API.
struct Upload {
    warehouse: String,
    table: Identifier,
    replaces: bool,
    parameters: Vec<(String, String)>,
}

/// The API's answer to a post.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Written {
    #[serde(default)]
    already_committed: bool,
    rows_written: u64,
    warning: Option<String>,
}

impl Upload {
    fn read(warehouse: String, form: &Form) -> Result<Self> {
        let (Some(namespace), Some(name)) =
            (names::namespace_in(form, NAMESPACE_FIELD)?, typed_or_given(form, "name", "table"))
        else {
            return Err(Error::invalid("Name the namespace and the table"));
        };
        let options = fields::read(form, &fields_of(OPTIONS))?;
        let mut parameters: Vec<_> =
            options.iter().map(|(key, value)| (key.clone(), plain_text(value))).collect();
        // The defaults are left out. Asking for Iceberg would bring a warning for each existing Delta table.
        for (key, value) in [("format", "delta"), ("mode", "replace")] {
            if form.has(key, value) {
                parameters.push((key.to_owned(), value.to_owned()));
            }
        }
        let table = Identifier::new(namespace, name.to_owned())?;
        Ok(Self { warehouse, table, replaces: form.has("mode", "replace"), parameters })
    }

    fn api_path(&self, route: &'static str) -> ApiPath {
        let path = ApiPath::warehouse(&self.warehouse).table(&self.table).join(route);
        self.parameters.iter().fold(path, |path, (key, value)| path.with(key, value))
    }

    fn table_url(&self) -> Url {
        Url::warehouse(&self.warehouse).table(&self.table)
    }
}

async fn ask(app: App, call: Call, InWarehouse(warehouse): InWarehouse, form: Form) -> Result<Page> {
    let namespaces = &app.catalog.namespaces;
    let found = namespaces.warehouse(&call, &warehouse).await?;
    call.caller.require_within(Level::Write, found.id, format!("warehouse {warehouse}"))?;
    let first_page = PageRequest::always_paged(None, None)?;
    let listed = namespaces.list_namespaces(&call, &warehouse, None, &first_page).await?.items;
    let check_url = Url::warehouse(&warehouse).join("upload/check");
    let destination = Destination::new(warehouse, &form.action)?;
    let table = form.value("table").to_owned();
    let content = UploadForm {
        check_url: with_values(check_url, &form, &["table"], &[]),
        form: destination
            .preset(form)
            .preset("name", table)
            .preset("format", "iceberg")
            .preset("mode", "append"),
        max_bytes: app.rows.max_body_bytes,
        namespaces: listed.iter().map(names::namespace_text).collect(),
        sections: OPTIONS,
        back: destination.back(),
    };
    let page = Page::new("Upload", &content)?.under(destination.trail());
    Ok(page.with_asset(assets::ADD_DATA_CSS).with_asset(assets::UPLOAD_JS))
}

/// A browser that is still sending would not hear the refusal.
async fn refuse<T>(error: Error, body: Body) -> Result<T> {
    discard(&HeaderMap::new(), body).await;
    Err(error)
}

async fn check_rows(
    app: App,
    call: Call,
    api: Api,
    InWarehouse(warehouse): InWarehouse,
    mut form: Form,
    body: Body,
) -> Result<Page> {
    let upload = match Upload::read(warehouse, &form) {
        Ok(upload) => upload,
        Err(error) => return refuse(error, body).await,
    };
    let check: RowsCheck = api.upload(&upload.api_path("rows/check"), body).await?;
    let write_url = Url::warehouse(&upload.warehouse).join("upload/rows");
    form.action = with_values(write_url, &form, &MAIN_FIELDS, OPTIONS);
    let mut loss = None;
    if upload.replaces && check.has_table() {
        let summary = app.inspector.summary(&call, &upload.warehouse, &upload.table, true).await?;
        form.action = form.action.with(SHOWN_ID, &summary.id);
        loss = Some(Loss::of(summary));
    } else {
        // If someone makes the table meanwhile, nobody has agreed to lose its rows.
        form.action = form.action.without("mode");
    }
    Page::new("Preview", &Preview::new(&upload, check, loss, form))
}

async fn write_rows(
    api: Api,
    InWarehouse(warehouse): InWarehouse,
    form: Form,
    body: Body,
) -> Result<Redirect> {
    let upload = match confirmed_upload(&api, warehouse, &form) {
        Ok(upload) => upload,
        Err(error) => return refuse(error, body).await,
    };
    let written: Written = api.upload(&upload.api_path("rows"), body).await?;
    let rows = preview::row_count(written.rows_written);
    let table = &upload.table;
    let mut notice = if written.already_committed {
        format!("The file's rows were in {table} already, from an earlier try")
    } else if upload.replaces {
        format!("Replaced the rows of {table} with {rows}")
    } else {
        format!("Added {rows} to {table}")
    };
    if let Some(warning) = written.warning {
        notice = format!("{notice}. {warning}");
    }
    Ok(Redirect::to(upload.table_url()).notice(notice))
}

fn confirmed_upload(api: &Api, warehouse: String, form: &Form) -> Result<Upload> {
    let upload = Upload::read(warehouse, form)?;
    if upload.replaces {
        form.confirm(&upload.table.name)?;
        api.expect_shown(&upload.table)?;
    }
    Ok(upload)
}
