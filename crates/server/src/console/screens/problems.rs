//! What is wrong, each problem with its remedy as a button, and the routes that those buttons post to.

use std::fmt::Display;

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_core::error::{Error, Result};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_operations::health::{Problem, ProblemKind, RemedyAction, Report};
use serde_json::json;

use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::json_view::label;
use crate::console::page::Redirect;
use crate::console::parts::Link;
use crate::extract::{InWarehouse, Named};
use crate::routes::{Route, post};

pub(super) fn routes() -> Vec<Route> {
    const CONVERT: &str =
        "/console/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/remedies/retry-conversion";
    const MIRROR: &str =
        "/console/warehouses/{warehouse}/namespaces/{namespace}/tables/{table}/remedies/retry-mirror";
    const REFRESH: &str = "/console/warehouses/{warehouse}/imports/{name}/remedies/refresh-import";
    vec![post(CONVERT, retry_conversion), post(MIRROR, retry_mirror), post(REFRESH, refresh_import)]
}

/// A card, or nothing at all if there is no problem.
#[derive(Template)]
#[template(path = "parts/problems.html")]
pub(super) struct Problems {
    rows: Vec<Row>,
    /// Where those are that were left out.
    rest: Option<Url>,
    /// The page that shows them.
    here: Url,
    token: String,
}

impl HtmlSafe for Problems {}

struct Row {
    title: &'static str,
    class: &'static str,
    /// `None` on the object's own page.
    object: Option<Link>,
    warehouse: Option<String>,
    code: String,
    details: String,
    remedy: String,
    button: Option<Button>,
}

struct Button {
    label: &'static str,
    url: Url,
    /// Otherwise it is a link to the page on which the change is made.
    is_posted: bool,
}

impl Problems {
    pub fn of_table(warehouse: &str, table: &Identifier, problems: &[Problem], form: &Form) -> Problems {
        let page = Url::warehouse(warehouse).table(table);
        let rows = problems.iter().map(|problem| Row::new(problem, &page, &form.action)).collect();
        Self { rows, ..Self::none(form) }
    }

    /// `error` says why the folder that this page shows can't be read.
    pub fn of_folder(error: Option<&Error>, form: &Form) -> Self {
        let problem = error.map(|error| Problem::of(ProblemKind::UnreadableFolder, error));
        let rows = problem.iter().map(|problem| Row::new(problem, &form.action, &form.action)).collect();
        Self { rows, ..Self::none(form) }
    }

    /// The server and the connections come first, since they may be the cause of the others.
    pub fn of_report(report: &Report, form: &Form) -> Result<Self> {
        let mut all = Self::none(form);
        all.rows.extend(report.server.iter().map(|problem| Row::new(problem, &Url::home(), &form.action)));
        for connection in &report.connections {
            let page = Url::at("connections").name(&connection.name);
            all.add(&connection.name, page, None, &connection.problems);
        }
        for folder in &report.folders {
            let name = NamespaceName::try_from(folder.namespace.clone())?;
            let page = Url::warehouse(&folder.warehouse).namespace(&name);
            all.add(name, page, Some(&folder.warehouse), &folder.problems);
        }
        for table in &report.tables {
            let namespace = NamespaceName::try_from(table.namespace.clone())?;
            let name = Identifier { namespace, name: table.name.clone() };
            let page = Url::warehouse(&table.warehouse).table(&name);
            all.add(name, page, Some(&table.warehouse), &table.problems);
        }
        for import in &report.imports {
            let page = Url::warehouse(&import.warehouse).join("imports").name(&import.name);
            all.add(&import.name, page, Some(&import.warehouse), &import.problems);
        }
        for schedule in &report.schedules {
            let page = Url::warehouse(&schedule.warehouse).join("schedules").name(&schedule.id);
            all.add(&schedule.id, page, Some(&schedule.warehouse), &schedule.problems);
        }
        for job in &report.jobs {
            all.add(
                format!("{} job", label(&job.kind)),
                Url::job(&job.id, &form.action),
                None,
                &job.problems,
            );
        }
        Ok(all)
    }

    /// Keeps the first `limit`. If there are more, here or on a later page of the report, links to the whole list.
    pub fn first(mut self, limit: usize, has_next_page: bool) -> Self {
        if has_next_page || self.rows.len() > limit {
            self.rest = Some(Url::at("problems"));
        }
        self.rows.truncate(limit);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn none(form: &Form) -> Self {
        Self { rows: Vec::new(), rest: None, here: form.action.clone(), token: form.token.clone() }
    }

    fn add(&mut self, name: impl Display, page: Url, warehouse: Option<&String>, problems: &[Problem]) {
        for problem in problems {
            let row = Row::new(problem, &page, &self.here);
            let object = Some(Link::new(&name, page.clone()));
            self.rows.push(Row { object, warehouse: warehouse.cloned(), ..row });
        }
    }
}

impl Row {
    /// `page` is that of the object which has the problem.
    fn new(problem: &Problem, page: &Url, here: &Url) -> Self {
        let (title, class) = match problem.kind {
            ProblemKind::UnreadableTable => ("Unreadable table", "bad"),
            ProblemKind::FailedConversion => ("Conversion failed", "bad"),
            ProblemKind::StoppedMirror => ("Mirror stopped", "bad"),
            ProblemKind::NeedsOptimize => ("Many small files", "warning"),
            ProblemKind::UnreadableFolder => ("Unreadable folder", "bad"),
            ProblemKind::FailedSchedule => ("Schedule failed", "warning"),
            ProblemKind::FailedImport => ("Import failed", "bad"),
            ProblemKind::InterruptedJob => ("Job given up", "warning"),
            ProblemKind::UnreachableConnection => ("Unreachable connection", "bad"),
            ProblemKind::ExpiringCertificate => ("Certificate about to expire", "warning"),
        };
        Self {
            title,
            class,
            object: None,
            warehouse: None,
            code: problem.code.clone(),
            details: as_sentence(&problem.details),
            remedy: as_sentence(remedy_of(problem)),
            button: problem.action.map(|action| Button::new(action, page, here)),
        }
    }
}

/// The general remedy of a failed conversion spells out a request, for which there is a button here.
fn remedy_of(problem: &Problem) -> &str {
    if problem.remedy == Problem::new(ProblemKind::FailedConversion, "", "").remedy {
        return "Remove the cause, and convert the table again";
    }
    &problem.remedy
}

fn as_sentence(text: &str) -> String {
    if text.ends_with(['.', '?']) { text.to_owned() } else { format!("{text}.") }
}

impl Button {
    fn new(action: RemedyAction, page: &Url, here: &Url) -> Self {
        let link = |label: &'static str, url: Url| Self { label, url, is_posted: false };
        let posted = |label: &'static str, remedy: &'static str| Self {
            label,
            url: page.join("remedies").join(remedy).with("from", here.target()),
            is_posted: true,
        };
        match action {
            RemedyAction::RetryConversion => posted("Convert again", "retry-conversion"),
            RemedyAction::RetryMirror => posted("Retry mirror", "retry-mirror"),
            RemedyAction::RefreshImport => posted("Refresh again", "refresh-import"),
            RemedyAction::ChangeOptions => link("Change options", page.join("options")),
            RemedyAction::SetProperties => link("Set properties", page.join("options")),
            RemedyAction::Optimize => link("Optimize table", page.join("optimize")),
            RemedyAction::EditSchedule => link("Open schedule", page.clone()),
            RemedyAction::EditImport => link("Open import", page.clone()),
            RemedyAction::EditConnection => link("Open connection", page.clone()),
        }
    }
}

/// The page on which a remedy's button was.
fn origin(here: &Url) -> Url {
    here.parameter("from").and_then(|from| Url::parse(&from)).unwrap_or_else(Url::home)
}

async fn retry_conversion(
    api: Api,
    InWarehouse(warehouse): InWarehouse,
    table: Identifier,
    here: Url,
) -> Result<Redirect> {
    let body = json!({"namespace": table.namespace, "table": table.name});
    api.start_job(&ApiPath::warehouse(&warehouse).join("conversions"), &body, &origin(&here)).await
}

async fn retry_mirror(
    api: Api,
    InWarehouse(warehouse): InWarehouse,
    table: Identifier,
    here: Url,
) -> Result<Redirect> {
    let path = ApiPath::warehouse(&warehouse).table(&table).join("mirror");
    // The PUT would start a mirror anew that was ended after the button was shown.
    api.get(&path).await?;
    api.put(&path, &json!({})).await?;
    Ok(Redirect::to(origin(&here)).notice(format!("The mirror of {table} is up to date")))
}

async fn refresh_import(
    api: Api,
    InWarehouse(warehouse): InWarehouse,
    Named(name): Named,
    here: Url,
) -> Result<Redirect> {
    let path = ApiPath::warehouse(&warehouse).join("imports").name(&name).join("refresh");
    api.start_job(&path, &json!({}), &origin(&here)).await
}
