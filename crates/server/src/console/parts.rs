//! Parts of pages that are chosen in Rust. Each displays as its HTML: `{{ badge }}`. The others are macros in `ui.html`.

use std::fmt::Display;

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_catalog::PageRequest;
use sandur_catalog::convert::CONVERSION_RUNNING;
use sandur_catalog::shortcuts::Format;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::{JobStatus, Kind};

use super::address::Url;
use super::filters;
use super::icon::Icon;

#[derive(Clone)]
pub(crate) struct Link {
    pub label: String,
    pub url: Url,
    pub is_current: bool,
}

impl Link {
    pub fn new(label: impl Display, url: Url) -> Self {
        Self { label: label.to_string(), url, is_current: false }
    }

    pub fn current_if(self, is_current: bool) -> Self {
        Self { is_current, ..self }
    }

    /// Makes the link current that leads to `here`, or else to the nearest page above it.
    pub fn mark_nearest<'a>(links: impl Iterator<Item = &'a mut Link>, here: &Url) {
        let above = links.filter_map(|link| Some((here.depth_within(&link.url)?, link)));
        if let Some((_, link)) = above.max_by_key(|(depth, _)| *depth) {
            link.is_current = true;
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Neutral,
    Info,
    Good,
    Warning,
    Bad,
}

#[derive(Clone, Template)]
#[template(source = r#"<span class="badge {{ class }}">{{ label }}</span>"#, ext = "html")]
pub(crate) struct Badge {
    label: String,
    class: &'static str,
}

impl HtmlSafe for Badge {}

impl Badge {
    pub fn new(label: impl Display, tone: Tone) -> Self {
        let class = match tone {
            Tone::Neutral => "neutral",
            Tone::Info => "info",
            Tone::Good => "good",
            Tone::Warning => "warning",
            Tone::Bad => "bad",
        };
        Self { label: label.to_string(), class }
    }

    pub fn of_format(format: Format) -> Self {
        match format {
            Format::Delta => Self { label: "Delta".to_owned(), class: "delta" },
            Format::Iceberg => Self { label: "Iceberg".to_owned(), class: "iceberg" },
        }
    }

    /// Whose the table is.
    pub fn of_kind(kind: Kind, is_linked: bool) -> Self {
        let label = match kind {
            Kind::View => "View",
            Kind::Remote => "Remote",
            Kind::Delta | Kind::IcebergFolder if is_linked => "Linked",
            Kind::Managed | Kind::Delta | Kind::IcebergFolder => "Managed",
        };
        Self::new(label, Tone::Neutral)
    }

    pub fn of_job(status: JobStatus) -> Self {
        match status {
            JobStatus::Queued => Self::new("Queued", Tone::Neutral),
            JobStatus::Running => Self::new("Running", Tone::Info),
            JobStatus::Succeeded => Self::new("Succeeded", Tone::Good),
            JobStatus::Failed => Self::new("Failed", Tone::Bad),
            JobStatus::Cancelled => Self::new("Cancelled", Tone::Warning),
        }
    }
}

/// An error, with its code and the id under which the log has its request.
#[derive(Template)]
#[template(path = "parts/failure.html")]
pub(crate) struct Failure {
    error: Error,
    request_id: String,
    is_at_field: bool,
}

impl HtmlSafe for Failure {}

impl Failure {
    /// `request_id` may be empty, for an error that was stored.
    pub fn new(error: Error, request_id: &str) -> Self {
        Self { error, request_id: request_id.to_owned(), is_at_field: false }
    }

    /// For an error that a field shows too. This then only points there, unless the server or a grant is the cause.
    pub fn at_field_if(self, is_blamed: bool) -> Self {
        let is_about_input = !self.error.is_transient()
            && !matches!(self.error.kind(), ErrorKind::Internal | ErrorKind::Forbidden);
        Self { is_at_field: is_blamed && is_about_input, ..self }
    }

    pub fn message(&self) -> &str {
        self.error.message()
    }

    /// Nothing has failed then, and the page tries again by itself.
    pub fn is_waiting(&self) -> bool {
        self.error.code() == Some(CONVERSION_RUNNING)
    }

    pub fn title(&self) -> &'static str {
        use ErrorKind::*;
        match self.error.kind() {
            _ if self.is_waiting() => "Still converting",
            Unauthenticated => "Not signed in",
            Forbidden => "Not allowed",
            NoSuchWarehouse | NoSuchNamespace | NoSuchTable | NoSuchView | NoSuchFunction | NotFound => {
                "Not found"
            }
            TooManyRequests | Unavailable => "Not available just now",
            CommitStateUnknown => "The outcome is unknown",
            Internal => "Something went wrong",
            _ => "That didn't work",
        }
    }

    /// The error's own, or else its kind.
    fn code(&self) -> String {
        let kind = serde_json::to_value(self.error.kind()).unwrap_or_default();
        self.error.code().or(kind.as_str()).unwrap_or_default().to_owned()
    }
}

/// The links to a list's first page and its next. A page's token is in one parameter of the query.
#[derive(Template)]
#[template(path = "parts/pager.html")]
pub(crate) struct Pager {
    here: Url,
    parameter: &'static str,
    next_token: Option<String>,
}

impl HtmlSafe for Pager {}

impl Pager {
    pub fn new(here: &Url, parameter: &'static str) -> Self {
        Self { here: here.clone(), parameter, next_token: None }
    }

    /// `None` on the first page.
    pub fn token(&self) -> Option<String> {
        self.here.parameter(self.parameter).filter(|token| !token.is_empty())
    }

    /// For the 100 items of this page.
    pub fn request(&self) -> Result<PageRequest> {
        PageRequest::always_paged(self.token().as_deref(), None)
    }

    pub fn with_next(self, next_token: Option<String>) -> Self {
        Self { next_token, ..self }
    }

    /// `None` on the first page.
    pub fn first_url(&self) -> Option<Url> {
        self.token().map(|_| self.here.without(self.parameter))
    }

    fn next_url(&self) -> Option<Url> {
        self.next_token.as_ref().map(|token| self.here.with(self.parameter, token))
    }

    fn has_links(&self) -> bool {
        self.next_token.is_some() || self.token().is_some()
    }
}
