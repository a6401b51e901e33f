//! Any job: its progress while it runs, and then its result or its error.

use askama::Template;
use axum::response::Response;
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::access::Call;
use sandur_state::{Id, Job};

use super::home::{JobSubjects, Sentence};
use crate::App;
use crate::console::address::{ApiPath, Url};
use crate::console::api::Api;
use crate::console::filters;
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::json_view::{JsonView, label};
use crate::console::page::{Page, Redirect, Trail};
use crate::console::parts::{Badge, Failure};
use crate::extract::Named;
use crate::routes::{Route, get, post};

pub(super) fn routes() -> Vec<Route> {
    vec![get("/console/jobs/{id}", show), post("/console/jobs/{id}", cancel)]
}

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    title: String,
    subject: Sentence,
    status: Badge,
    is_finished: bool,
    /// From when it was queued until it finished, or until now.
    elapsed_ms: i64,
    result: Option<JsonView>,
    failure: Option<Failure>,
    /// A job that converts tables succeeds whether or not they do.
    has_failed_conversions: bool,
    back: Option<Url>,
    job: Job,
    form: Form,
}

async fn show(app: App, call: Call, Named(id): Named, form: Form) -> Result<Page> {
    let absent = |_| Error::new(ErrorKind::NotFound, format!("Job does not exist: {id}"));
    let id = id.parse::<Id>().map_err(absent)?;
    let mut job = app.jobs.get(&call, id).await?;
    let has_failed_conversions = job.kind == "convert"
        && matches!(&job.outcome, Some(Ok(counts)) if counts["failed"].as_u64().is_some_and(|failed| failed > 0));
    let subject = JobSubjects::read(&app, &call, &[&job]).await?.of(&job);
    let (result, failure) = match job.outcome.take() {
        Some(Ok(result)) if !result.is_null() => (Some(JsonView::new(&result)), None),
        Some(Err(error)) => (None, Some(Failure::new(error, ""))),
        _ => (None, None),
    };
    let content = JobPage {
        title: format!("{} job", label(&job.kind)),
        subject,
        status: Badge::of_job(job.status),
        is_finished: job.finished_at_ms.is_some(),
        elapsed_ms: (job.finished_at_ms.unwrap_or_else(now_ms) - job.created_at_ms).max(0),
        result,
        failure,
        has_failed_conversions,
        back: form.action.parameter("from").and_then(|from| Url::parse(&from)),
        job,
        form,
    };
    let trail = Trail::start("Jobs", Url::at("jobs"));
    Ok(Page::new(&content.title, &content)?.under(trail).live_if(!content.is_finished))
}

async fn cancel(app: App, call: Call, api: Api, id: Named, form: Form) -> Result<Response> {
    let cancelled = api.delete(&ApiPath::admin("jobs").name(&id.0)).await;
    let outcome = cancelled.map(|_| Redirect::to(form.action.clone()));
    form.answer(outcome, |form| show(app, call, id, form)).await
}
