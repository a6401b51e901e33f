//! Keeps each table's view in the other format current, and says how its last conversion went.

mod adoption;
mod after_commit;
mod ahead;
mod attempt;
mod background;
mod check;
mod delta_view;
mod direction;
mod int96;
mod link_check;
mod log;
mod logs;
mod mode;
mod moves;
mod options;
mod placement;
mod record;
mod refresh;
mod run;
mod waiting;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use check::{Checker, Verdict};
pub use delta_view::DeltaView;
use futures::future::join;
pub use log::{ConversionError, ConversionLog, Status, code_of, repair_lines};
use sandur_convert::output::RecentFiles;
pub use sandur_convert::rules::to_delta::mirror_form;
pub use sandur_convert::rules::{Note, RepairSummary};
use sandur_convert::to_delta;
pub use sandur_convert::to_delta::{DeltaFile, VECTOR_FOLDER};
use sandur_core::clock::now_ms;
use sandur_core::engine::Engine;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_state::access::Call;
use sandur_state::jobs::{Jobs, Runner};
use sandur_state::{Db, Entry, Id, Kind, Pointer};
use sandur_storage::cache::{Cache, CacheSection};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::adoption::MirrorCost;
pub(crate) use self::adoption::Translation;
use self::after_commit::AfterCommits;
pub use self::ahead::conversion_failure;
pub(crate) use self::ahead::{converted_files, served_position};
pub use self::link_check::ShortcutCheck;
pub use self::log::Category;
pub(crate) use self::log::{CONVERSION_LOG, recorded_status};
use self::mode::RefreshMode;
use self::record::{Published, Record};
pub use self::waiting::CONVERSION_RUNNING;
use crate::base_parts::BaseParts;
use crate::capacity::{Slots, StalledWork};
use crate::connections::Connections;
use crate::documents::{Document, Loaded, cached_document};
use crate::entry_type::EntryType;
use crate::folders::Folders;
use crate::locks::Queues;
use crate::namespaces::Namespaces;
use crate::settings::Settings;
use crate::shortcuts::{OnFailure, ShortcutOptions};
use crate::sources::Sources;
use crate::versions::Versions;

/// Translations of one connection's tables that run at once; each holds a table's file list in memory.
const CONCURRENT_CONVERSIONS: usize = 4;
/// Those of them that start from nothing, and so may take long. Tables that are being served get the rest.
const FIRST_CONVERSIONS: usize = 3;
/// Those of them that no client has asked for.
const BACKGROUND_CONVERSIONS: usize = 2;
/// A superseded metadata or state file lists every kept version, so a busy table's would outgrow all its other
/// files. Only this many wait out the grace period.
pub(crate) const KEPT_SUPERSEDED: u16 = 32;
/// Set on a table that is served at its last good version; the value is the code of the failure.
const STALE_PROPERTY: &str = "sandur.conversion-failed";

/// A conversion's metadata file, as it is served after a later conversion has failed.
#[derive(Clone, PartialEq, Eq, Hash)]
struct LastGoodVersion {
    pointer: Pointer,
    failure_code: String,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Conversions {
    db: Db,
    jobs: Jobs,
    connections: Arc<Connections>,
    versions: Arc<Versions>,
    folders: Arc<Folders>,
    namespaces: Arc<Namespaces>,
    sources: Arc<Sources>,
    last_good_documents: CacheSection<LastGoodVersion, Document>,
    recent_files: RecentFiles,
    delta_views: to_delta::Cache,
    /// Conversions of one table queue here, and each leaves the time at which it looked at the source.
    queues: Arc<Queues<Option<Instant>>>,
    after_commits: Arc<AfterCommits>,
    slots: Arc<Slots>,
    first_slots: Arc<Slots>,
    background_slots: Arc<Slots>,
    stalled: Arc<StalledWork>,
    tasks: TaskTracker,
    stop: CancellationToken,
    /// This process, among those that share the database.
    replica: Id,
    wait: Duration,
    repair_bytes: u64,
    converts_on_link: bool,
    expects_delta_readers: bool,
    translation_grace_ms: i64,
    listens_on_loopback: bool,
    started_ms: i64,
}

impl Conversions {
    pub(crate) fn new(db: Db, jobs: Jobs, parts: &BaseParts, cache: &Cache, settings: &Settings) -> Self {
        Self {
            db,
            jobs,
            connections: parts.connections.clone(),
            versions: parts.versions.clone(),
            folders: parts.folders.clone(),
            namespaces: parts.namespaces.clone(),
            sources: parts.sources.clone(),
            last_good_documents: cache.section(),
            recent_files: cache.section(),
            delta_views: to_delta::Cache::new(cache),
            queues: Arc::default(),
            after_commits: Arc::default(),
            slots: Arc::new(Slots::for_each_connection(CONCURRENT_CONVERSIONS)),
            first_slots: Arc::new(Slots::for_each_connection(FIRST_CONVERSIONS)),
            background_slots: Arc::new(Slots::for_each_connection(BACKGROUND_CONVERSIONS)),
            stalled: Arc::new(StalledWork::new()),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            replica: Id::generate(),
            wait: settings.conversion_wait,
            repair_bytes: settings.repair_bytes,
            converts_on_link: settings.converts_on_link,
            expects_delta_readers: settings.expects_delta_readers,
            translation_grace_ms: settings.translation_grace_ms,
            listens_on_loopback: settings.listens_on_loopback,
            started_ms: now_ms(),
        }
    }

    pub(crate) fn handle_jobs(&self, runner: &mut Runner) {
        runner.handle(self, background::convert_ahead);
    }

    /// After `stop`, gives up the conversions that don't end at once, and returns when none is left.
    pub async fn stop_at(self: Arc<Self>, stop: CancellationToken) {
        stop.cancelled().await;
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// A Delta table as Iceberg, as of no earlier than this call.
    pub(crate) async fn open_as_iceberg(&self, call: &Call, entry: Entry) -> Result<Loaded> {
        let refresh = self.refresh(call, entry.clone(), RefreshMode::Load);
        let (refreshed, _) = join(refresh, self.cache_published(&entry)).await;
        self.open_or_repair(call, refreshed?).await
    }

    /// Reads the metadata that another replica has published while the log is looked at, and not after that. A
    /// failure shows again if the file turns out to be needed.
    async fn cache_published(&self, entry: &Entry) -> Result<()> {
        if let Record { published: Some(published), failure: None, .. } = Record::of(entry)? {
            self.versions.document(&published.pointer, EntryType::Table, entry.generated_area()).await?;
        }
        Ok(())
    }

    async fn open_or_repair(&self, call: &Call, entry: Entry) -> Result<Loaded> {
        match self.open_published(call, entry.clone()).await {
            Err(error) if error.kind() == ErrorKind::NoSuchFile => {
                self.open_published(call, self.refresh(call, entry, RefreshMode::Repair).await?).await
            }
            opened => opened,
        }
    }

    /// The same with the version that it shows, for a commit, which the last good version won't do for.
    pub(crate) async fn open_to_commit(&self, call: &Call, entry: Entry) -> Result<(Loaded, String)> {
        let loaded = self.for_client(&entry, Box::pin(self.open_as_iceberg(call, entry.clone()))).await?;
        let record = Record::of(&loaded.entry)?;
        if let Some(failure) = &record.failure {
            return Err(refusal(&entry, &failure.error));
        }
        let version = self.servable(&loaded.entry, &record).await?.mark.version.clone();
        Ok((loaded, version))
    }

    async fn open_published(&self, call: &Call, mut entry: Entry) -> Result<Loaded> {
        if matches!(call.engine, Engine::DuckDb | Engine::Any) {
            entry = self.without_int96(call, entry).await?;
        }
        // It was adopted while this call waited.
        if entry.kind != Kind::Delta {
            return self.versions.open_pointer(entry).await;
        }
        let record = Record::of(&entry)?;
        let pointer = &self.servable(&entry, &record).await?.pointer;
        let mut document = self.versions.document(pointer, EntryType::Table, entry.generated_area()).await?;
        if let Some(failure) = &record.failure {
            let code = log::code_of(&failure.error).to_owned();
            let variant = format!("{} {code}", pointer.hash);
            let key = LastGoodVersion { pointer: pointer.clone(), failure_code: code.clone() };
            let mark = move |table: &mut sandur_iceberg::metadata::TableMetadata| {
                table.properties.insert(STALE_PROPERTY.to_owned(), code);
            };
            document =
                cached_document(&self.last_good_documents, &key, document.edited(&variant, mark)).await?;
        }
        Ok(Loaded { entry, document, notes: Vec::new() })
    }

    /// The version to serve after a refresh: the current one or, if the user chose so, the last good one.
    async fn servable<'a>(&self, entry: &Entry, record: &'a Record) -> Result<&'a Published> {
        let Some(failure) = &record.failure else {
            return record.published.as_ref().ok_or_else(|| Error::internal("A conversion left no outcome"));
        };
        self.namespaces.refuse_if_vanished(entry).await?;
        let table = &entry.identifier;
        let error = &failure.error;
        match record.last_good() {
            Some(last_good) if ShortcutOptions::of(entry)?.on_failure == OnFailure::LastGood => {
                tracing::warn!(%table, version = last_good.mark.version, %error, "serving the last good version");
                Ok(last_good)
            }
            _ => Err(refusal(entry, error)),
        }
    }
}

fn refusal(entry: &Entry, error: &Error) -> Error {
    let kind = if error.is_transient() { ErrorKind::Unavailable } else { ErrorKind::Refused };
    error.clone().with_kind(kind).context(format_args!(
        "Cannot convert {} ({})",
        entry.identifier,
        log::code_of(error)
    ))
}
