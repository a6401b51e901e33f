//! What optimize, vacuum and adopt share: a job that may be a dry run, and its page below the table's.
//!
//! The real run takes its table and its options from the dry run's job, so it is the one that was reviewed.

use askama::Template;
use sandur_catalog::TableAction;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::access::ExpectedEntry;
use sandur_state::{Id, Job, JobStatus};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{guard, id_in, page};
use crate::App;
use crate::console::address::Url;
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::page::{Page, Redirect};
use crate::console::parts::{Badge, Failure};
use crate::console::screens::fields::{self, Field};
use crate::console::screens::table::TablePage;

const DRY_RUN: &str = "dry-run";
/// In a form's address: the job whose options it starts with.
const LIKE: &str = "like";

pub(super) struct JobAction {
    /// That of the job, and the last part of both the form's address and the API's route.
    pub kind: &'static str,
    pub title: &'static str,
    pub action: TableAction,
    pub fields: &'static [Field],
}

/// One job of a [`JobAction`].
pub(super) struct Run {
    job: Job,
    pub is_dry_run: bool,
    /// Whether to offer the real run.
    pub can_proceed: bool,
    /// The table's own name, without its namespace.
    pub name: String,
    pub back: Url,
    /// The form, with this job's options.
    change: Option<Url>,
}

#[derive(Template)]
#[template(path = "actions/run.html")]
struct RunPage<'a> {
    title: &'a str,
    table: String,
    status: Badge,
    is_running: bool,
    is_cancelled: bool,
    failure: Option<Failure>,
    report_html: String,
    options: Vec<(&'static str, String)>,
    job_url: Url,
    run: &'a Run,
    form: &'a Form,
}

pub(super) fn is_dry_run(job: &Job) -> bool {
    job.arguments["options"][DRY_RUN] == true
}

impl JobAction {
    /// The form, and the options that it starts with.
    pub async fn form(&self, app: &App, table: &TablePage, form: Form) -> Result<(Form, Value)> {
        let form = guard::form_for(table, self.action, form)?;
        let options = match table.here.parameter(LIKE) {
            Some(id) => self.job(app, table, &id).await?.arguments["options"].clone(),
            None => Value::Null,
        };
        Ok((fields::preset(form, self.fields, &options), options))
    }

    /// Leads to the new job's page.
    pub async fn start(
        &self,
        api: &Api,
        table: &TablePage,
        mut options: Map<String, Value>,
        is_dry_run: bool,
    ) -> Result<Redirect> {
        options.insert(DRY_RUN.to_owned(), Value::Bool(is_dry_run));
        let job = api.post(&table.api_path().join(self.kind), &Value::Object(options)).await?;
        Ok(Redirect::to(table.url().join(self.kind).name(id_in(&job)?)))
    }

    /// As [`Self::start`], with the options that the form has.
    pub async fn start_from(
        &self,
        api: &Api,
        table: &TablePage,
        form: &Form,
        is_dry_run: bool,
    ) -> Result<Redirect> {
        let started = self.start(api, table, fields::read(form, self.fields)?, is_dry_run).await;
        started.map_err(|error| fields::blame(form, self.fields, error))
    }

    /// Those of a dry run of this table that has succeeded.
    pub async fn reviewed_options(
        &self,
        app: &App,
        table: &TablePage,
        id: &str,
    ) -> Result<Map<String, Value>> {
        let job = self.job(app, table, id).await?;
        if !is_dry_run(&job) || job.status != JobStatus::Succeeded {
            return Err(Error::invalid(format!("Job {id} is not a dry run that has succeeded")));
        }
        Ok(job.arguments["options"].as_object().cloned().unwrap_or_default())
    }

    pub async fn open(&self, app: &App, table: &TablePage, id: &str, form: &Form) -> Result<Run> {
        let job = self.job(app, table, id).await?;
        let has_ended = job.finished_at_ms.is_some();
        let is_offered = has_ended && table.offers(self.action);
        let is_dry_run = is_dry_run(&job);
        let is_final = !is_dry_run && job.status == JobStatus::Succeeded;
        Ok(Run {
            is_dry_run,
            // The form is where its failure shows.
            can_proceed: is_dry_run && (is_offered || form.failure.is_some()),
            name: table.entry.identifier.name.clone(),
            back: table.url().join("upkeep"),
            change: (is_offered && !is_final).then(|| table.url().join(self.kind).with(LIKE, job.id)),
            job,
        })
    }

    async fn job(&self, app: &App, table: &TablePage, id: &str) -> Result<Job> {
        let absent = || Error::new(ErrorKind::NotFound, format!("Job does not exist: {id}"));
        let job = app.jobs.get(&table.call, id.parse::<Id>().map_err(|_| absent())?).await?;
        if job.kind != self.kind {
            return Err(absent());
        }
        if job.arguments["entry"] != table.entry.id.to_string() {
            return Err(ExpectedEntry::name_reused(&table.entry.identifier));
        }
        Ok(job)
    }

    /// `report` is `None` unless the job has succeeded.
    pub fn show(
        &self,
        table: &TablePage,
        run: &Run,
        form: &Form,
        report: Option<impl Template>,
    ) -> Result<Page> {
        let job = &run.job;
        let title = if run.is_dry_run { format!("{}: dry run", self.title) } else { self.title.to_owned() };
        let report_html = report.map(|report| report.render()).transpose().map_err(Error::internal)?;
        let error = job.outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
        let content = RunPage {
            title: &title,
            table: table.entry.identifier.to_string(),
            status: Badge::of_job(job.status),
            is_running: job.finished_at_ms.is_none(),
            is_cancelled: job.status == JobStatus::Cancelled,
            failure: error.map(|error| Failure::new(error.clone(), "")),
            report_html: report_html.unwrap_or_default(),
            options: fields::describe(self.fields, &job.arguments["options"]),
            job_url: Url::job(job.id, &table.here),
            run,
            form,
        };
        Ok(page(&title, &content, table.trail())?.live_if(content.is_running))
    }
}

impl Run {
    /// `None` unless the job has succeeded.
    pub fn report<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        match &self.job.outcome {
            Some(Ok(result)) => T::deserialize(result).map(Some).map_err(Error::internal),
            _ => Ok(None),
        }
    }
}
