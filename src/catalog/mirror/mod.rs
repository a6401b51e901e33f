//! Keeps the other format's metadata in a table's own folder, for readers that go straight to storage.
//!
//! A mirror copies what a conversion has published, and never decides anything about the table. Each round
//! compares the folder with that, so one and the same step starts, follows, resumes and repairs it.

mod delta_log;
mod folder;
mod follow;
mod iceberg_files;
mod iceberg_metadata;
mod round;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(super) use follow::Followers;

use super::connections::Purpose;
use super::convert::{ConversionError, Status};
use super::shortcuts::Format;
use super::{Catalog, Sort};
use crate::access::{Call, Level};
use crate::clock::{SECOND_MS, format_ms, now_ms};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::names::Identifier;
use crate::state::{Entry, Kind, StoredMirror};
use crate::storage::Location;

const DEFAULT_POLL_SECONDS: u32 = 10;
const MAX_POLL_SECONDS: u32 = 24 * 3600;

/// What the database remembers of a mirror. Every later release must read this form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Record {
    /// `None` until a round has succeeded.
    kept: Option<Kept>,
    checked_ms: Option<i64>,
    /// Set if the last round failed.
    failure: Option<Error>,
}

/// The folder as the last successful round left it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Kept {
    /// Of the newest Delta commit, or of the newest `vN.metadata.json`.
    version: u64,
    source_version: Option<String>,
    /// Identifies the conversion that was copied.
    source: String,
    /// A hash of the folder's listing. While that stays the same, nobody else has been at it.
    listing: String,
}

impl Record {
    fn of(mirror: &StoredMirror) -> Result<Self> {
        serde_json::from_str(&mirror.record).map_err(Error::internal)
    }

    fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Mirror {
    /// The format that is kept beside the table's own.
    format: Format,
    location: Location,
    poll_seconds: i64,
    status: Status,
    /// When the folder was last compared with the table.
    checked_at: Option<String>,
    /// The newest Delta version in the folder, or the N of its newest `vN.metadata.json`.
    version: Option<String>,
    /// The version of the table that the folder shows.
    source_version: Option<String>,
    error: Option<ConversionError>,
}

impl Mirror {
    fn of(entry: &Entry, stored: &StoredMirror, record: Record) -> Self {
        Self {
            format: if entry.kind == Kind::Delta { Format::Iceberg } else { Format::Delta },
            location: stored.area.folder.clone(),
            poll_seconds: stored.poll_seconds,
            status: match (&record.failure, &record.kept) {
                (Some(_), _) => Status::Failed,
                (None, Some(_)) => Status::Succeeded,
                (None, None) => Status::Pending,
            },
            checked_at: record.checked_ms.map(format_ms),
            version: record.kept.as_ref().map(|kept| kept.version.to_string()),
            source_version: record.kept.and_then(|kept| kept.source_version),
            error: record.failure.as_ref().map(Into::into),
        }
    }
}

fn no_mirror(table: &Identifier) -> Error {
    Error::new(ErrorKind::NotFound, format!("{table} has no mirror"))
}

impl Catalog {
    pub async fn mirror(&self, call: &Call, warehouse: &str, table: &Identifier) -> Result<Mirror> {
        let entry = self.entry(call, warehouse, table, Sort::Table, Level::Read).await?;
        let stored = self.db.mirror(entry.id).await?.ok_or_else(|| no_mirror(table))?;
        Ok(Mirror::of(&entry, &stored, Record::of(&stored)?))
    }

    /// The version of the table that its mirror shows, which may be an old one.
    pub(super) async fn mirrored_version(&self, entry: &Entry) -> Result<Option<String>> {
        let Some(stored) = self.db.mirror(entry.id).await? else { return Ok(None) };
        Ok(Record::of(&stored)?.kept.and_then(|kept| kept.source_version))
    }

    /// Returns once the folder is up to date. A new mirror that is refused is not kept. One that meets a
    /// fault is, since it may have written a part of the log.
    pub async fn start_mirror(
        &self,
        call: &Call,
        warehouse: &str,
        table: &Identifier,
        poll_seconds: Option<u32>,
    ) -> Result<Mirror> {
        let entry = self.entry(call, warehouse, table, Sort::Table, Level::Manage).await?;
        ensure!(
            poll_seconds.is_none_or(|seconds| (1..=MAX_POLL_SECONDS).contains(&seconds)),
            "`poll-seconds` must be between 1 and {MAX_POLL_SECONDS}"
        );
        let area = match entry.shortcut {
            Some(_) => self.reach(call, &entry.area.folder, Purpose::Own).await?,
            None => entry.area.clone(),
        };
        let before = self.db.mirror(entry.id).await?;
        let poll_seconds = poll_seconds.map(i64::from).or(before.as_ref().map(|before| before.poll_seconds));
        let poll_seconds = poll_seconds.unwrap_or(DEFAULT_POLL_SECONDS.into());
        let wanted =
            StoredMirror { entry: entry.id, area, poll_seconds, record: Record::default().to_json()? };
        let saved = self.db.save_mirror(&wanted, now_ms() + poll_seconds * SECOND_MS).await;
        saved.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::new(
                ErrorKind::InUse,
                format!("Another shortcut to {} has a mirror", wanted.area.folder),
            ),
            _ => error,
        })?;

        let lease = self.wait_for_lease(entry.id).await?.ok_or_else(|| no_mirror(table))?;
        let (stored, record) = (lease.mirror.clone(), self.run_round(call, lease).await?);
        let mut tx = self.db.begin().await?;
        let Some(failure) = record.failure.clone() else {
            return tx.commit_with(call.receipt(), Mirror::of(&entry, &stored, record)).await;
        };
        if before.is_none() && !failure.is_transient() {
            tx.delete_mirror(entry.id).await?;
        }
        tx.commit().await?;
        let code = ConversionError::from(&failure).code;
        Err(failure.context(format_args!("Cannot mirror {table} ({code})")))
    }

    /// Takes the mirror's files out of the folder, where they would go stale unnoticed. They stay if
    /// another writer has built on them.
    pub async fn stop_mirror(&self, call: &Call, warehouse: &str, table: &Identifier) -> Result<()> {
        let entry = self.entry(call, warehouse, table, Sort::Table, Level::Manage).await?;
        let lease = self.wait_for_lease(entry.id).await?.ok_or_else(|| no_mirror(table))?;
        let remove = async {
            if entry.shortcut.is_some() {
                self.reach(call, &entry.area.folder, Purpose::Own).await.map(drop).or_else(|error| {
                    // Where nobody may write any more, stopping must still be possible.
                    if error.is_denial() || error.is_transient() { Err(error) } else { Ok(()) }
                })?;
            }
            match self.clear_folder(entry.clone(), &lease.mirror).await {
                Err(error) if !error.is_transient() => {
                    tracing::warn!(%table, %error, "the mirror is stopped, and its files are left");
                }
                cleared => cleared?,
            }
            let mut tx = self.db.begin().await?;
            tx.delete_mirror(entry.id).await?;
            Ok(tx)
        };
        // The deletion holds the lease's row, and a commit that was given up would hide its outcome.
        let removed = match lease.hold_during(&self.db, remove).await {
            Ok(tx) => tx.commit_with(call.receipt(), ()).await,
            Err(error) => Err(error),
        };
        self.db.release_mirror(entry.id, lease.holder, &lease.mirror.record).await.ok();
        removed
    }
}
