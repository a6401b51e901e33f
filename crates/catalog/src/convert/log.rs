//! The conversion log: how a table's last conversion went, for programs and for people.

use std::fmt;
use std::fmt::Display;

use sandur_convert::ProgressReport;
use sandur_convert::rules::{Note, ReasonSummary, RepairSummary};
use sandur_core::clock::format_ms;
use sandur_core::error::{Error, Result};
use sandur_core::text::OneLine;
use sandur_state::Entry;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::record::Record;
use crate::gateway_paths::gateway_path;

/// Where Delta readers find the log as text.
pub(crate) const CONVERSION_LOG: &str = "_delta_log/latest_conversion_log.txt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ConversionStatus)]
pub enum Status {
    /// Nobody has asked for the table yet, or not since an upgrade.
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ConversionLog {
    pub namespace: Vec<String>,
    pub name: String,
    /// Where Delta readers find the table, if the server has a gateway.
    pub gateway_path: Option<String>,
    pub status: Status,
    /// When the last attempt ended.
    pub timestamp: Option<String>,
    /// The version of the source that the last attempt saw.
    pub source_version: Option<String>,
    /// The version of the source that `latest-metadata` shows.
    pub converted_version: Option<String>,
    /// The newest version of an Iceberg table's Delta log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta_version: Option<String>,
    /// The newest metadata file, or Delta commit, of the last conversion that succeeded, unless that may be wrong.
    pub latest_metadata: Option<String>,
    pub invocation_id: Option<Uuid>,
    /// The request, or job, that caused the last attempt.
    pub request_id: Option<String>,
    pub error: Option<ConversionError>,
    pub notes: Vec<Note>,
    pub repairs: RepairSummary,
    pub footers: Footers,
    /// Of the conversion that is running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<ProgressReport>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ConversionError {
    pub code: String,
    pub category: Category,
    pub details: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Category {
    /// The table, or how it is linked, must change.
    User,
    /// Trying again may help.
    System,
}

/// How many data files' Parquet footers have been read. A version is served only when all have.
#[derive(Serialize, ToSchema)]
pub struct Footers {
    pub verified: u64,
    pub total: u64,
}

pub fn code_of(error: &Error) -> &str {
    error.code().unwrap_or(if error.is_transient() { "system-failure" } else { "invalid-table" })
}

impl From<&Error> for ConversionError {
    fn from(error: &Error) -> Self {
        let category = if error.is_transient() { Category::System } else { Category::User };
        Self { code: code_of(error).to_owned(), category, details: error.message().to_owned() }
    }
}

impl Display for ConversionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let category = format!("{:?}", self.category).to_uppercase();
        write!(f, "{} ({category}): {}", self.code, OneLine(&self.details))
    }
}

fn status_of(record: &Record) -> Status {
    if record.options().is_none_or(|options| !options.is_known()) {
        return Status::Pending;
    }
    if record.failure.is_some() { Status::Failed } else { Status::Succeeded }
}

/// Of a table with this stored record, unless it is being converted.
pub(crate) fn recorded_status(record: Option<&str>) -> Result<Status> {
    let Some(record) = record else { return Ok(Status::Pending) };
    Ok(status_of(&serde_json::from_str::<Record>(record).map_err(Error::internal)?))
}

impl ConversionLog {
    pub(crate) fn of(entry: &Entry) -> Result<Self> {
        let record = Record::of(entry)?;
        let status = status_of(&record);
        let latest_metadata = record.last_good().map(|published| published.pointer.location.clone());
        let Record { published, failure, last_attempt, .. } = record;
        let converted_version = published.as_ref().map(|published| published.mark.version.clone());
        let source_version = match &failure {
            Some(failure) => failure.mark.as_ref().map(|mark| mark.version.clone()),
            None => converted_version.clone(),
        };
        let files = published.as_ref().map_or(0, |published| published.files);
        let verified = if latest_metadata.is_some() { files } else { 0 };
        Ok(Self {
            namespace: entry.identifier.namespace.levels().to_vec(),
            name: entry.identifier.name.clone(),
            gateway_path: None,
            status,
            timestamp: last_attempt.as_ref().map(|attempt| format_ms(attempt.time_ms)),
            source_version,
            converted_version,
            delta_version: published.as_ref().and_then(|it| Some(it.delta_version?.to_string())),
            latest_metadata,
            invocation_id: last_attempt.as_ref().map(|attempt| attempt.invocation_id),
            request_id: last_attempt.map(|attempt| attempt.request_id),
            error: failure.map(|failure| (&failure.error).into()),
            repairs: published.as_ref().map(|published| published.repairs.clone()).unwrap_or_default(),
            notes: published.map(|published| published.notes).unwrap_or_default(),
            footers: Footers { verified, total: files },
            progress: None,
        })
    }

    /// With the conversion that is running, if one is.
    pub(super) fn with_progress(self, progress: Option<ProgressReport>) -> Self {
        let Some(report) = progress else { return self };
        let footers = Footers { verified: report.footers_read, total: report.footers_wanted };
        Self { status: Status::Running, footers, progress, ..self }
    }

    pub(crate) fn in_warehouse(warehouse: &str, entry: &Entry) -> Result<Self> {
        Ok(Self { gateway_path: Some(gateway_path(warehouse, &entry.identifier)), ..Self::of(entry)? })
    }
}

impl Display for ConversionLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, value: &dyn Display| writeln!(f, "{label}: {}", OneLine(value));
        line("Table", &format_args!("{}.{}", self.namespace.join("."), self.name))?;
        line("Status", &format!("{:?}", self.status).to_lowercase())?;
        let known = [
            ("Progress", &self.progress.as_ref().map(ToString::to_string)),
            ("Gateway path", &self.gateway_path),
            ("Time", &self.timestamp),
            ("Source version", &self.source_version),
            ("Converted version", &self.converted_version),
            ("Delta version", &self.delta_version),
            ("Latest metadata", &self.latest_metadata),
            ("Invocation id", &self.invocation_id.map(|id| id.to_string())),
            ("Request id", &self.request_id),
            ("Error", &self.error.as_ref().map(ToString::to_string)),
        ];
        for (label, value) in known {
            value.as_ref().map_or(Ok(()), |value| line(label, value))?;
        }
        line("Footers", &format_args!("verified {} of {}", self.footers.verified, self.footers.total))?;
        repair_lines(&self.repairs).iter().try_for_each(|repair| line("Repair", repair))?;
        self.notes.iter().try_for_each(|note| line("Note", note))
    }
}

/// For each kind of repair, how many files need it and what is stored for them; then the same for all.
pub fn repair_lines(repairs: &RepairSummary) -> Vec<String> {
    let cost =
        |files: u64, bytes: u64| format!("{files} file{}, {bytes} bytes", if files == 1 { "" } else { "s" });
    let mut lines = Vec::new();
    for ReasonSummary { reason, kind, files, bytes } in &repairs.by_reason {
        let kind = format!("{kind:?}").to_lowercase();
        lines.push(format!("{reason} ({kind}): {}", cost(*files, *bytes)));
    }
    if repairs.files > 0 || repairs.stored_bytes > 0 {
        lines.push(format!("in all: {}", cost(repairs.files, repairs.stored_bytes)));
    }
    lines
}
