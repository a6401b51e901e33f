//! A table as Iceberg and as Delta, side by side, and its problems.

use std::time::Duration;

use askama::Template;
use askama::filters::HtmlSafe;
use sandur_catalog::convert::{Category, ConversionLog, Status};
use sandur_catalog::mirror::Mirror;
use sandur_catalog::shortcuts::{Format, OnFailure};
use sandur_core::error::Result;
use sandur_operations::health::ProblemKind;
use sandur_operations::inspect::TableSummary;

use super::TablePage;
use crate::App;
use crate::console::address::Url;
use crate::console::filters::{self, grouped, size};
use crate::console::form::Form;
use crate::console::icon::Icon;
use crate::console::parts::{Badge, Tone};
use crate::console::screens::problems::Problems;

/// After this, a page shows a conversion's progress in place of its outcome.
const CONVERSION_WAIT: Duration = Duration::from_millis(200);

/// With the conversion that a reader would get now, unless the table has never had one or can't be read.
///
/// Equal versions would not show that a conversion is current, since columns and options change without a new one.
pub(super) async fn checked_summary(app: &App, table: &TablePage) -> Result<TableSummary> {
    let TablePage { call, warehouse, entry, .. } = table;
    let summary = app.inspector.summary(call, warehouse, &entry.identifier, true).await?;
    let (status, attempt) = (summary.conversion.status, summary.conversion.invocation_id);
    if summary.error.is_some() || matches!(status, Status::Pending | Status::Running) {
        return Ok(summary);
    }
    let log = tokio::select! {
        log = Box::pin(app.catalog.conversions.log(call, warehouse, &entry.identifier)) => log?,
        log = Box::pin(log_once_running(app, table)) => log?,
    };
    if log.status == status && log.invocation_id == attempt {
        return Ok(summary);
    }
    app.inspector.summary(call, warehouse, &entry.identifier, true).await
}

async fn log_once_running(app: &App, table: &TablePage) -> Result<ConversionLog> {
    let TablePage { call, warehouse, entry, .. } = table;
    loop {
        tokio::time::sleep(CONVERSION_WAIT).await;
        let log = app.catalog.conversions.log_as_it_stands(call, warehouse, &entry.identifier).await?;
        if log.status == Status::Running {
            return Ok(log);
        }
    }
}

#[derive(Template)]
#[template(path = "table/state.html")]
pub(super) struct FormatStates<'a> {
    /// Iceberg comes first, whichever is the table's own.
    sides: [Side; 2],
    problems: Problems,
    form: &'a Form,
    /// Set if the table has never been converted.
    convert: Option<Url>,
    pub is_converting: bool,
}

impl HtmlSafe for FormatStates<'_> {}

struct Side {
    name: &'static str,
    class: &'static str,
    is_native: bool,
    verdict: Verdict,
    facts: Vec<Fact>,
    mirror: Option<Badge>,
}

struct Verdict {
    label: &'static str,
    tone: &'static str,
    icon: Icon,
    meaning: String,
}

struct Fact {
    label: &'static str,
    value: String,
    is_code: bool,
}

impl<'a> FormatStates<'a> {
    /// `summary` is from [`checked_summary`].
    pub fn new(table: &TablePage, summary: &TableSummary, form: &'a Form) -> Self {
        let sides = match summary.format {
            Format::Iceberg => [Side::native(summary), Side::converted(summary, Format::Delta)],
            Format::Delta => [Side::converted(summary, Format::Iceberg), Side::native(summary)],
        };
        let status = summary.conversion.status;
        let awaits_conversion = status == Status::Pending && summary.error.is_none();
        Self {
            sides,
            problems: Problems::of_table(&table.warehouse, &table.entry.identifier, &summary.problems, form),
            form,
            convert: awaits_conversion.then(|| convert_url(table)),
            is_converting: status == Status::Running,
        }
    }
}

impl Side {
    fn new(format: Format, verdict: Verdict, facts: Vec<Fact>) -> Self {
        let (name, class) = match format {
            Format::Iceberg => ("Iceberg", "iceberg"),
            Format::Delta => ("Delta", "delta"),
        };
        Self { name, class, is_native: true, verdict, facts, mirror: None }
    }

    fn native(summary: &TableSummary) -> Self {
        let mut facts = Vec::new();
        if let Some(current) = &summary.current {
            let label = version_label(summary.format);
            facts.push(match &current.version {
                Some(version) => Fact::code(label, version),
                None => Fact::text(label, "None yet"),
            });
            facts.extend(current.format_version.map(|version| Fact::text("Format version", version)));
        }
        facts.push(Fact::code("Location", &summary.location));
        Self::new(summary.format, Verdict::of_native(summary), facts)
    }

    fn converted(summary: &TableSummary, format: Format) -> Self {
        let log = &summary.conversion;
        let mut facts = Vec::new();
        if let Some(source) = &log.converted_version {
            facts.extend(log.delta_version.as_ref().map(|version| Fact::code("Version", version)));
            let label = if format == Format::Delta { "From snapshot" } else { "From version" };
            facts.push(Fact::code(label, source));
            facts.push(Fact::text("Repairs", repairs_in_words(log)));
        }
        let mirror = summary.mirror.as_ref().map(mirror_badge);
        Self { is_native: false, mirror, ..Self::new(format, Verdict::of_conversion(summary), facts) }
    }

    fn is_alert(&self) -> bool {
        self.is_native && self.verdict.tone == "bad"
    }
}

impl Verdict {
    fn new(label: &'static str, tone: &'static str, icon: Icon, meaning: &str) -> Self {
        Self { label, tone, icon, meaning: meaning.to_owned() }
    }

    fn of_native(summary: &TableSummary) -> Self {
        let problems = &summary.problems;
        if let Some(error) = &summary.error {
            let is_listed = problems.iter().any(|problem| problem.code == error.code);
            let meaning =
                if is_listed { "The table's own metadata can't be read." } else { error.details.as_str() };
            return Self::new("Unreadable", "bad", Icon::Alert, meaning);
        }
        if problems.iter().any(|problem| problem.kind == ProblemKind::UnreadableTable) {
            return Self::new(
                "Damaged",
                "bad",
                Icon::Alert,
                "The last check of the table's own metadata failed.",
            );
        }
        // What stops a conversion, such as a missing file, may stop the table's own readers too.
        let tone = if summary.conversion.status == Status::Failed { "neutral" } else { "good" };
        Self::new("Current", tone, Icon::Check, "The table's own format, in which every commit is made.")
    }

    fn of_conversion(summary: &TableSummary) -> Self {
        let log = &summary.conversion;
        match log.status {
            Status::Running => {
                let meaning = format!("Progress: {}.", log.progress.unwrap_or_default());
                Self::new("Converting", "info", Icon::Refresh, &meaning)
            }
            Status::Failed => Self::of_failure(summary),
            _ if summary.error.is_some() => {
                Self::new("Not checked", "warning", Icon::Alert, "It depends on the table's own metadata.")
            }
            Status::Pending => Self::new(
                "Not converted yet",
                "neutral",
                Icon::Clock,
                "The first read in this format converts it.",
            ),
            Status::Succeeded => {
                Self::new("Up to date", "good", Icon::Check, "Readers get the table's newest version.")
            }
        }
    }

    fn of_failure(summary: &TableSummary) -> Self {
        let log = &summary.conversion;
        let allows_old =
            summary.options.as_ref().is_some_and(|options| options.on_failure == OnFailure::LastGood);
        if allows_old && log.latest_metadata.is_some() {
            return Self::new(
                "Out of date",
                "warning",
                Icon::Alert,
                "Readers get the last version that converted.",
            );
        }
        match log.error.as_ref().map(|error| error.category) {
            Some(Category::System) => {
                Self::new("Failed", "bad", Icon::Alert, "Readers get an error. A later read tries again.")
            }
            _ => {
                Self::new("Refused", "bad", Icon::Alert, "Readers get an error until the problem is mended.")
            }
        }
    }
}

impl Fact {
    fn text(label: &'static str, value: impl ToString) -> Self {
        Self { label, value: value.to_string(), is_code: false }
    }

    fn code(label: &'static str, value: impl ToString) -> Self {
        Self { is_code: true, ..Self::text(label, value) }
    }
}

/// Posting here starts a job that converts the table, whose page leads back to this one.
pub(super) fn convert_url(table: &TablePage) -> Url {
    table.url().join("remedies").join("retry-conversion").with("from", table.here.target())
}

/// What the format calls a version.
pub(super) fn version_label(format: Format) -> &'static str {
    match format {
        Format::Iceberg => "Snapshot",
        Format::Delta => "Version",
    }
}

pub(super) fn mirror_badge(mirror: &Mirror) -> Badge {
    match mirror.status {
        Status::Succeeded => Badge::new("Following", Tone::Good),
        Status::Failed => Badge::new("Stopped", Tone::Bad),
        Status::Pending | Status::Running => Badge::new("Starting", Tone::Info),
    }
}

fn repairs_in_words(log: &ConversionLog) -> String {
    let stored = size(log.repairs.stored_bytes.into());
    match log.repairs.files {
        0 => "None needed".to_owned(),
        1 => format!("1 file, {stored} stored"),
        files => format!("{} files, {stored} stored", grouped(files.into())),
    }
}
