//! Admits a request, reads its body, and finds or creates its table.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use moka::sync::Cache;
use sandur_catalog::kinds::format_of;
use sandur_catalog::shortcuts::Format;
use sandur_catalog::{Catalog, EntryType, Slots, WriteTarget};
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::memory::pools;
use sandur_core::names::Identifier;
use sandur_state::access::Level;
use sandur_state::{Db, Entry, Id};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::body::Body;
use super::budget::{Budget, OVER_BUDGET};
use super::create;
use super::delta::DeltaTable;
use super::iceberg::IcebergTable;
use super::options::{IcebergLayout, Mode, Options};
use super::queue::AppendQueue;
use super::request::{Request, Target, before, off_thread};
use super::response::PostResponse;
use super::table::AppendTable;

/// How much larger than the largest body the rows may become in memory.
const MAX_GROWTH: usize = 4;
/// The same for a small body, where the cells that are being converted count most.
const SMALL_GROWTH: usize = 8;
/// The memory for rows in the first attempt at a tiny body, and how much more each further attempt gets.
const FIRST_BYTES: usize = 256 << 10;
const STEP: usize = 4;
/// How many forms of the rows are in memory at once: two of unpacked, parsed and converted, and then the encoded.
const COPIES: usize = 3;
/// Rows that need more memory than this wait for one of a few slots.
const SMALL_BYTES: usize = 16 << 20;
/// For each connection. The server has one more in all, so a connection whose store hangs can't hold them all.
const LARGE_SLOTS: usize = 2;
/// Arrow's strings have 32-bit offsets.
const MAX_BUDGET_BYTES: usize = i32::MAX as usize;
const MAX_QUEUES: u64 = 1000;
const MAX_CREATION_LOCKS: u64 = 10_000;
const QUEUE_IDLE_TIME: Duration = Duration::from_secs(600);
/// How often a request makes its table, or finds it anew, before it gives up on one that keeps vanishing.
const MAX_LOOKUPS: usize = 4;

pub struct RowService {
    pub(super) catalog: Catalog,
    db: Db,
    pub max_body_bytes: usize,
    /// The most that one request's rows may take in each of their forms.
    max_rows_bytes: usize,
    /// By format too, since a Delta table keeps its id when it is adopted.
    queues: Cache<(Id, Format), Arc<AppendQueue>>,
    creation_locks: Cache<(String, Identifier), Arc<Mutex<()>>>,
    large_slots: Slots,
}

impl RowService {
    pub fn new(catalog: Catalog, db: Db, max_body_bytes: usize) -> Self {
        let queues = Cache::builder()
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .max_capacity(MAX_QUEUES)
            .time_to_idle(QUEUE_IDLE_TIME);
        let max_rows_bytes = max_body_bytes.saturating_mul(MAX_GROWTH).clamp(SMALL_BYTES, MAX_BUDGET_BYTES);
        let max_rows_bytes = max_rows_bytes.min(pools().parsing.largest() / COPIES);
        Self {
            catalog,
            db,
            max_body_bytes: max_body_bytes.min(max_rows_bytes),
            max_rows_bytes,
            queues: queues.build(),
            creation_locks: Cache::builder()
                .eviction_policy(moka::policy::EvictionPolicy::lru())
                .max_capacity(MAX_CREATION_LOCKS)
                .time_to_idle(QUEUE_IDLE_TIME)
                .build(),
            large_slots: Slots::new(LARGE_SLOTS, LARGE_SLOTS + 1),
        }
    }

    /// Must be run to its end.
    pub async fn post(&self, target: Target, sent: Bytes) -> Result<PostResponse> {
        let target = Arc::new(target);
        let attempt = |bytes: usize| self.post_within(bytes, &target, sent.clone());
        self.in_attempts(&target, sent.len(), attempt).await
    }

    /// Runs `attempt` with more memory for the rows each time that it fails with the code [`OVER_BUDGET`].
    pub(super) async fn in_attempts<T, F: Future<Output = Result<T>>>(
        &self,
        target: &Target,
        body_bytes: usize,
        attempt: impl Fn(usize) -> F,
    ) -> Result<T> {
        let Options { format, layout, .. } = target.options;
        ensure!(
            format != Some(Format::Delta) || layout != IcebergLayout::Folder,
            "layout=folder is for Iceberg tables"
        );
        let outcome = self.with_growing_memory(target, body_bytes, attempt).await;
        outcome.map_err(|error| with_advice(error, &target.options))
    }

    /// What a body unpacks to isn't known before it is read, and waiting for more memory while holding some could
    /// deadlock. So an attempt that runs out gives all of it back, and the next one waits for more.
    async fn with_growing_memory<T, F: Future<Output = Result<T>>>(
        &self,
        target: &Target,
        body_bytes: usize,
        attempt: impl Fn(usize) -> F,
    ) -> Result<T> {
        let largest = self.max_rows_bytes;
        let expected = body_bytes.saturating_mul(SMALL_GROWTH).min(SMALL_BYTES).max(2 * body_bytes);
        let mut bytes = FIRST_BYTES;
        while bytes < expected {
            bytes *= STEP;
        }
        loop {
            bytes = bytes.min(largest);
            let _slot = if bytes > SMALL_BYTES {
                let connection = self.find(target).await?.map(|entry| entry.area.connection);
                Some(before(target.deadline, self.large_slots.take(connection)).await?)
            } else {
                None
            };
            match attempt(bytes).await {
                Err(error) if error.code() == Some(OVER_BUDGET) && bytes < largest => bytes *= STEP,
                outcome => return outcome,
            }
        }
    }

    /// Fails with the code [`OVER_BUDGET`] if the rows need more than `bytes` of memory.
    async fn post_within(&self, bytes: usize, target: &Arc<Target>, sent: Bytes) -> Result<PostResponse> {
        let mut entry = self.find(target).await?;
        let mut has_table = true;
        // Checks the right to create the table first, so that only someone who may write can make us read a body.
        if entry.is_none() {
            let _lock = self.lock_creation(target).await?;
            entry = self.find(target).await?;
            if entry.is_none() {
                has_table = before(target.deadline, create::folder_for_new_table(&self.catalog, target))
                    .await?
                    .found()
                    .is_some();
            }
        }
        if let Some(entry) = &entry {
            let table = self.write_target(entry, target);
            match before(target.deadline, self.queue_of(entry).learn_shape(&table)).await {
                Err(error) if error.is_transient() => return Err(error),
                // The append meets any other fault again, and knows what to do about it.
                Ok(()) | Err(_) => {}
            }
        }
        let Some(request) = read_request(bytes, target, sent, has_table).await? else {
            return Ok(PostResponse::default());
        };
        self.append_or_create(entry, &Arc::new(request)).await
    }

    /// Appends to `entry`. If there is no table, or it disappears meanwhile, creates one first.
    async fn append_or_create(
        &self,
        mut entry: Option<Entry>,
        request: &Arc<Request>,
    ) -> Result<PostResponse> {
        let target = &*request.target;
        let mut created = false;
        for _ in 0..MAX_LOOKUPS {
            let mut vanished = None;
            if let Some(found) = &entry {
                match self.append(found, request).await {
                    Err(error) if error.kind() == ErrorKind::NoSuchTable => {
                        vanished = Some((found.id, error))
                    }
                    outcome => return outcome.map(|response| PostResponse { created, ..response }),
                }
            }
            let _lock = self.lock_creation(target).await?;
            entry = self.find(target).await?;
            let Some(found) = &entry else {
                created |= create::create(&self.catalog, request, None).await?;
                entry = self.find(target).await?;
                continue;
            };
            // The name still belongs to the same table, so it is the table's files that are gone.
            if let Some((id, error)) = vanished
                && id == found.id
            {
                if found.shortcut.is_none() || target.options.location.is_none() {
                    let way_out = "Drop the table or, if it is linked, send its `location` to make it anew";
                    return Err(Error::new(error.kind(), format!("{error}. {way_out}")));
                }
                created |= create::create(&self.catalog, request, Some(found)).await?;
            }
        }
        let message =
            format!("{} is the name of a view, or of a table that keeps vanishing", target.identifier);
        Err(Error::new(ErrorKind::AlreadyExists, message))
    }

    /// Keeps concurrent first requests from finding each other's half-made table.
    async fn lock_creation(&self, target: &Target) -> Result<OwnedMutexGuard<()>> {
        let lock =
            self.creation_locks.get_with((target.warehouse.clone(), target.identifier.clone()), Arc::default);
        before(target.deadline, async { Ok(lock.lock_owned().await) }).await
    }

    pub(super) async fn find(&self, target: &Target) -> Result<Option<Entry>> {
        let Target { call, warehouse, identifier, options, .. } = target;
        let entry = match self
            .catalog
            .namespaces
            .entry(call, warehouse, identifier, EntryType::Table, Level::Write)
            .await
        {
            // A table that the caller expects is not made anew.
            Err(error) if error.kind() == ErrorKind::NoSuchTable && call.expected.is_none() => {
                return Ok(None);
            }
            found => found?,
        };
        if let Some(location) = options.location.as_ref().filter(|location| **location != entry.area.folder) {
            let message =
                format!("{identifier} is at {}, not at the `location` {location}", entry.area.folder);
            return Err(Error::invalid(message));
        }
        Ok(Some(entry))
    }

    async fn append(&self, entry: &Entry, request: &Arc<Request>) -> Result<PostResponse> {
        let table = self.write_target(entry, &request.target);
        // Posts that share a commit are written as the first one's caller, so each must be allowed by itself.
        before(request.target.deadline, table.writable()).await?;
        self.queue_of(entry).append(&table, request).await
    }

    pub(super) fn write_target(&self, entry: &Entry, target: &Target) -> Arc<WriteTarget> {
        Arc::new(WriteTarget {
            catalog: self.catalog.clone(),
            call: target.call.clone(),
            warehouse: target.warehouse.clone(),
            entry: entry.clone(),
        })
    }

    fn queue_of(&self, entry: &Entry) -> Arc<AppendQueue> {
        self.queues
            .get_with((entry.id, format_of(entry)), || Arc::new(AppendQueue::new(self.append_table(entry))))
    }

    pub(super) fn append_table(&self, entry: &Entry) -> Box<dyn AppendTable> {
        match format_of(entry) {
            Format::Delta => Box::new(DeltaTable::default()),
            Format::Iceberg => Box::new(IcebergTable::new(self.db.clone())),
        }
    }
}

/// Reads the body within `bytes` of memory. `None` if it has no rows, and so would change nothing.
pub(super) async fn read_request(
    bytes: usize,
    target: &Arc<Target>,
    sent: Bytes,
    has_table: bool,
) -> Result<Option<Request>> {
    let budget = Budget::new(bytes);
    let memory = before(target.deadline, async { Ok(pools().parsing.reserve(bytes * COPIES).await) }).await?;
    let shared = target.clone();
    let body = off_thread(move || Body::read(sent, &shared.options, budget)).await?;
    if body.rows.count() == 0 && (target.options.mode == Mode::Append || !has_table) {
        return Ok(None);
    }
    // An empty body often comes from a script whose earlier step failed, so it must not empty the table.
    ensure!(!body.rows.is_blank(), "The body is empty. To remove all rows with mode=replace, send []");
    Ok(Some(Request { target: target.clone(), body, budget, memory: memory.into() }))
}

/// Says what became of the rows, and whether sending them again can help.
fn with_advice(error: Error, options: &Options) -> Error {
    let advice = match error.kind() {
        ErrorKind::CommitStateUnknown if options.idempotency.is_some() => {
            "The rows may have landed, and a retry is safe"
        }
        ErrorKind::CommitStateUnknown => {
            "The rows may have landed, so a retry could land them twice; with an Idempotency-Key it never does"
        }
        kind if error.is_transient() || kind == ErrorKind::CommitFailed => {
            "No rows were written, and a retry may help"
        }
        ErrorKind::Refused => {
            let advice = format!(
                "No rows were written, and a retry won't help ({})",
                error.code().unwrap_or("refused")
            );
            return error.context(advice);
        }
        ErrorKind::Invalid | ErrorKind::TooLarge => "No rows were written, and a retry won't help",
        _ => return error,
    };
    error.context(advice)
}
