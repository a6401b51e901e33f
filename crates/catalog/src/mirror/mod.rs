//! Keeps the other format's metadata in a table's own folder, for readers that go straight to storage.
//!
//! A mirror copies what a conversion has published, and never decides anything about the table. Each round
//! compares the folder with that, so one and the same step starts, follows, resumes and repairs it.
//! Where it can't follow, or has ended, its newest version is one on which readers fail.

mod copies;
mod delta_head;
mod delta_log;
mod delta_repairs;
mod end;
mod failure;
mod fence;
mod folder;
mod follow;
mod iceberg_files;
mod iceberg_head;
mod iceberg_manifest;
mod iceberg_metadata;
mod notice;
mod round;

use std::sync::Arc;
use std::time::Instant;

pub(super) use delta_head::version_of as version_of_log_file;
pub(crate) use delta_head::{LogState, log_state};
pub(crate) use delta_repairs::newest_within;
pub use failure::mirror_failure;
pub(crate) use fence::mark_fence;
pub(crate) use iceberg_files::{copy_for_adoption, copy_snapshots};
pub(crate) use iceberg_manifest::{deletes_naming, retarget};
use sandur_core::clock::{SECOND_MS, format_ms, now_ms};
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::Identifier;
use sandur_state::access::{Call, Level};
use sandur_state::events::{EventType, NewEvent};
use sandur_state::jobs::Runner;
use sandur_state::{Area, Db, Entry, Id, StoredMirror};
use sandur_storage::Location;
use sandur_storage::cache::Cache;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base_parts::BaseParts;
use crate::connections::Connections;
use crate::convert::{ConversionError, Conversions, Status};
use crate::entry_type::EntryType;
use crate::folders::{Folders, Purpose};
use crate::locks::Queues;
use crate::namespaces::Namespaces;
use crate::patched_file::Patches;
use crate::shortcuts::{Format, OnFailure, ShortcutOptions, format_beside};
use crate::versions::Versions;

const DEFAULT_POLL_SECONDS: u32 = 10;
const MAX_POLL_SECONDS: u32 = 24 * 3600;

/// What the database remembers of a mirror. Every later release must read this form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Record {
    /// `None` until a round has succeeded.
    kept: Option<MirroredState>,
    checked_ms: Option<i64>,
    /// Set if the last round failed.
    failure: Option<Error>,
    /// Whether the last round left a newest version on which readers fail.
    #[serde(default)]
    readers_fail: bool,
    on_failure: Option<OnFailure>,
}

/// The folder as the last successful round left it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct MirroredState {
    /// Of the newest Delta commit, or of the newest `vN.metadata.json`.
    version: u64,
    source_version: Option<String>,
    /// Identifies the conversion that was copied.
    source: String,
    /// A hash of the folder's listing. While that stays the same, nobody else has been at it.
    listing: String,
    /// A hash of the repaired files of older Delta versions that could not be copied.
    #[serde(default)]
    uncopyable: String,
    /// When the folder was last rid of copies that nothing needs.
    #[serde(default)]
    swept_ms: i64,
    /// The last version of an adopted table's own Delta log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fence: Option<u64>,
}

impl Record {
    fn of(mirror: &StoredMirror) -> Result<Self> {
        serde_json::from_str(&mirror.record).map_err(Error::internal)
    }

    /// A shortcut's `last-good` holds for its mirror too.
    fn on_failure(&self, entry: &Entry) -> Result<OnFailure> {
        Ok(match ShortcutOptions::of(entry)?.on_failure {
            OnFailure::LastGood => OnFailure::LastGood,
            OnFailure::Refuse => self.on_failure.unwrap_or(OnFailure::Refuse),
        })
    }

    fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Mirror {
    /// The format that is kept beside the table's own.
    pub format: Format,
    pub location: Location,
    pub poll_seconds: i64,
    // Optional, since an answer that was stored for an idempotency key may lack it.
    #[schema(value_type = OnFailure)]
    pub on_failure: Option<OnFailure>,
    pub status: Status,
    /// When the folder was last compared with the table.
    pub checked_at: Option<String>,
    /// The newest Delta version in the folder, or the N of its newest `vN.metadata.json`.
    pub version: Option<String>,
    /// The version of the table that the folder shows.
    pub source_version: Option<String>,
    pub error: Option<ConversionError>,
}

impl Mirror {
    fn of(entry: &Entry, stored: &StoredMirror, record: Record) -> Result<Self> {
        Ok(Self {
            format: format_beside(entry.kind),
            on_failure: Some(record.on_failure(entry)?),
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
        })
    }
}

pub(crate) fn check_poll_seconds(poll_seconds: Option<u32>) -> Result<()> {
    ensure!(
        poll_seconds.is_none_or(|seconds| (1..=MAX_POLL_SECONDS).contains(&seconds)),
        "`poll-seconds` must be between 1 and {MAX_POLL_SECONDS}"
    );
    Ok(())
}

/// One that has had no round.
pub(crate) fn new_mirror(entry: Id, area: Area, poll_seconds: Option<i64>) -> Result<StoredMirror> {
    let poll_seconds = poll_seconds.unwrap_or(DEFAULT_POLL_SECONDS.into());
    Ok(StoredMirror { entry, area, poll_seconds, record: Record::default().to_json()? })
}

fn no_mirror(table: &Identifier) -> Error {
    Error::new(ErrorKind::NotFound, format!("{table} has no mirror"))
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Mirrors {
    db: Db,
    connections: Arc<Connections>,
    versions: Arc<Versions>,
    folders: Arc<Folders>,
    namespaces: Arc<Namespaces>,
    conversions: Arc<Conversions>,
    patches: Patches,
    /// The rounds that follow one table's commits queue here, and each leaves the time at which it began.
    queues: Arc<Queues<Option<Instant>>>,
    translation_grace_ms: i64,
}

impl Mirrors {
    pub(crate) fn new(
        db: Db,
        parts: &BaseParts,
        conversions: Arc<Conversions>,
        cache: &Cache,
        translation_grace_ms: i64,
    ) -> Self {
        Self {
            db,
            connections: parts.connections.clone(),
            versions: parts.versions.clone(),
            folders: parts.folders.clone(),
            namespaces: parts.namespaces.clone(),
            conversions,
            patches: cache.section(),
            queues: Arc::default(),
            translation_grace_ms,
        }
    }

    pub(crate) fn handle_jobs(&self, runner: &mut Runner) {
        runner.handle(self, end::end_after_drop);
    }

    pub async fn status(&self, call: &Call, warehouse: &str, table: &Identifier) -> Result<Mirror> {
        let entry = self.namespaces.entry(call, warehouse, table, EntryType::Table, Level::Read).await?;
        let stored = self.db.mirror(entry.id).await?.ok_or_else(|| no_mirror(table))?;
        Mirror::of(&entry, &stored, Record::of(&stored)?)
    }

    /// The version of the table that its mirror's readers get, which may be an old one.
    pub(crate) async fn mirrored_version(&self, entry: &Entry) -> Result<Option<String>> {
        let Some(stored) = self.db.mirror(entry.id).await? else { return Ok(None) };
        let record = Record::of(&stored)?;
        if record.readers_fail {
            return Ok(None);
        }
        Ok(record.kept.and_then(|kept| kept.source_version))
    }

    /// The mirror's folder, unless its last round failed or it has had none.
    pub(crate) async fn readable_folder(&self, entry: &Entry) -> Result<Option<Area>> {
        let Some(stored) = self.db.mirror(entry.id).await? else { return Ok(None) };
        let record = Record::of(&stored)?;
        Ok((record.kept.is_some() && record.failure.is_none()).then_some(stored.area))
    }

    /// Returns once the folder is up to date. A new mirror that is refused is not kept. One that meets a
    /// fault is, since it may have written a part of the log.
    pub async fn start(
        &self,
        call: &Call,
        warehouse: &str,
        table: &Identifier,
        poll_seconds: Option<u32>,
        on_failure: Option<OnFailure>,
    ) -> Result<Mirror> {
        let entry = self.namespaces.entry(call, warehouse, table, EntryType::Table, Level::Manage).await?;
        check_poll_seconds(poll_seconds)?;
        ensure!(
            on_failure != Some(OnFailure::Refuse)
                || ShortcutOptions::of(&entry)?.on_failure == OnFailure::Refuse,
            "{table} is linked with `on-failure: last-good`, which holds for its mirror too. Change that option first"
        );
        let area = self.area_to_mirror(call, &entry).await?;
        self.conversions.wait_until_current(call, &entry).await?;
        let before = self.db.mirror(entry.id).await?;
        let event_type = match &before {
            None => Some(EventType::MirrorStarted),
            Some(_) if poll_seconds.is_some() || on_failure.is_some() => Some(EventType::MirrorUpdated),
            Some(_) => None,
        };
        let poll_seconds = poll_seconds.map(i64::from).or(before.as_ref().map(|before| before.poll_seconds));
        let wanted = new_mirror(entry.id, area, poll_seconds)?;
        let mut tx = self.db.begin().await?;
        let saved = tx.save_mirror(&wanted, now_ms() + wanted.poll_seconds * SECOND_MS).await;
        saved.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::new(
                ErrorKind::InUse,
                format!("Another shortcut to {} has a mirror", wanted.area.folder),
            ),
            _ => error,
        })?;
        if let Some(event_type) = event_type {
            tx.record(NewEvent::of_entry(event_type, &entry).by(call)).await?;
        }
        tx.commit().await?;

        let mut lease = self.wait_for_lease(entry.id).await?.ok_or_else(|| no_mirror(table))?;
        if on_failure.is_some() {
            lease.mirror.record = Record { on_failure, ..Record::of(&lease.mirror)? }.to_json()?;
        }
        let stored = lease.mirror.clone();
        let record = self.run_round(call, lease).await?;
        let Some(failure) = record.failure.clone() else {
            let mirror = Mirror::of(&entry, &stored, record)?;
            return self.db.begin().await?.commit_with(call.receipt(), mirror).await;
        };
        if before.is_none() && !failure.is_transient() {
            self.forget_refused_mirror(call, &entry, &stored.area).await?;
        }
        let code = ConversionError::from(&failure).code;
        Err(failure.context(format_args!("Cannot mirror {table} ({code})")))
    }

    /// Runs a round now, and says how it went. `None` if the table has no mirror.
    pub(crate) async fn catch_up(&self, call: &Call, entry: &Entry) -> Result<Option<Mirror>> {
        let Some(lease) = self.wait_for_lease(entry.id).await? else { return Ok(None) };
        let stored = lease.mirror.clone();
        let record = self.run_round(call, lease).await?;
        Mirror::of(entry, &stored, record).map(Some)
    }

    pub(crate) async fn area_to_mirror(&self, call: &Call, entry: &Entry) -> Result<Area> {
        match entry.shortcut {
            Some(_) => self.folders.reach(call, &entry.area.folder, Purpose::Own).await,
            None => Ok(entry.area.clone()),
        }
    }
}
