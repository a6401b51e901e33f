//! Lands a request's rows in a table of either format, exactly once.
//!
//! Requests read and convert their bodies side by side, and then queue in their table's [`Lane`].

mod body;
mod budget;
mod cell;
mod claim;
mod columns;
mod convert;
mod create;
mod delta;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod iceberg;
mod infer;
mod lane;
mod options;
mod syntax;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use moka::sync::Cache;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

use self::body::Body;
use self::budget::{Budget, OVER_BUDGET};
use self::claim::Claim;
pub use self::claim::Once;
use self::columns::Prepared;
use self::convert::Report;
use self::delta::DeltaTable;
use self::iceberg::IcebergTable;
use self::lane::{Commit, Lane, Outcome, Post, Sight, before, timed_out};
pub use self::options::{Landed, Layout, Mode, OnBadValue, Options};
pub use self::syntax::{parse_columns, parse_partitioning};
use crate::access::{Call, Level};
use crate::catalog::shortcuts::Format;
use crate::catalog::{Catalog, Slots, Sort};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::names::Identifier;
use crate::state::{Db, Entry, Id, Kind};

/// How much larger than the largest body the rows may become in memory.
const MAX_GROWTH: usize = 4;
/// Rows that need more memory than this wait for one of a few slots.
const SMALL_BYTES: usize = 16 << 20;
/// For each connection. The server has one more, which a store that hangs can't take.
const LARGE_SLOTS: usize = 2;
/// Arrow's strings have 32-bit offsets.
const MAX_BUDGET_BYTES: usize = i32::MAX as usize;
const MAX_LANES: u64 = 1000;
const LANE_IDLE_TIME: Duration = Duration::from_secs(600);
/// How often a request makes its table, or finds it anew, before it gives up on one that keeps vanishing.
const MAX_LOOKUPS: usize = 4;

pub struct RowService {
    catalog: Catalog,
    db: Db,
    pub max_body_bytes: usize,
    lanes: Cache<Id, Arc<Lane>>,
    creations: Cache<(String, Identifier), Arc<Mutex<()>>>,
    large_slots: Slots,
}

/// Who sends rows, where to, and how.
pub struct Target {
    pub call: Call,
    pub warehouse: String,
    pub identifier: Identifier,
    pub options: Options,
    pub deadline: Instant,
}

struct Request {
    target: Arc<Target>,
    body: Body,
    budget: Budget,
}

/// A large body takes seconds, which is too long for a turn in `cpu::compute`; the slots limit those.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl RowService {
    pub fn new(catalog: Catalog, db: Db, max_body_bytes: usize) -> Self {
        let lanes = Cache::builder()
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .max_capacity(MAX_LANES)
            .time_to_idle(LANE_IDLE_TIME);
        Self {
            catalog,
            db,
            max_body_bytes,
            lanes: lanes.build(),
            creations: Cache::builder().time_to_idle(LANE_IDLE_TIME).build(),
            large_slots: Slots::new(LARGE_SLOTS, LARGE_SLOTS + 1),
        }
    }

    /// Must be run to its end.
    pub async fn land(&self, target: Target, sent: Bytes) -> Result<Landed> {
        let Options { format, layout, .. } = target.options;
        ensure!(
            format != Some(Format::Delta) || layout != Layout::Folder,
            "layout=folder is for Iceberg tables"
        );
        let target = Arc::new(target);
        let outcome = async {
            if sent.len() <= SMALL_BYTES / MAX_GROWTH {
                match self.land_within(SMALL_BYTES, &target, sent.clone()).await {
                    Err(error) if error.code() == Some(OVER_BUDGET) => {}
                    outcome => return outcome,
                }
            }
            let connection = self.find(&target).await?.map(|entry| entry.area.connection);
            let _slot = before(target.deadline, self.large_slots.take(connection)).await?;
            let bytes = self.max_body_bytes.saturating_mul(MAX_GROWTH).clamp(SMALL_BYTES, MAX_BUDGET_BYTES);
            self.land_within(bytes, &target, sent).await
        };
        outcome.await.map_err(|error| with_advice(error, &target.options))
    }

    async fn land_within(&self, bytes: usize, target: &Arc<Target>, sent: Bytes) -> Result<Landed> {
        let (budget, mut entry) = (Budget::new(bytes), self.find(target).await?);
        // Before the body is worked on, so that only someone who may write can make us do that.
        if entry.is_none() {
            let _turn = self.turn_to_create(target).await?;
            entry = self.find(target).await?;
            if entry.is_none() {
                before(target.deadline, create::site(&self.catalog, target)).await?;
            }
        }
        let body = off_thread(move || Body::read(sent, budget)).await?;
        if body.rows.count() == 0 {
            return Ok(Landed::default());
        }
        let (request, mut created) = (Arc::new(Request { target: target.clone(), body, budget }), false);
        for _ in 0..MAX_LOOKUPS {
            let mut vanished = None;
            if let Some(found) = &entry {
                match self.write(found, &request).await {
                    Err(error) if error.kind() == ErrorKind::NoSuchTable => {
                        vanished = Some((found.id, error))
                    }
                    outcome => return outcome.map(|landed| Landed { created, ..landed }),
                }
            }
            let _turn = self.turn_to_create(target).await?;
            entry = self.find(target).await?;
            match (&entry, vanished) {
                (None, _) => {}
                (Some(found), Some((id, error))) if found.id == id => {
                    if found.shortcut.is_none() || target.options.location.is_none() {
                        let way_out =
                            "Drop the table or, if it is linked, send its `location` to make it anew";
                        return Err(Error::new(error.kind(), format!("{error}. {way_out}")));
                    }
                    created |= create::create(&self.catalog, &request, Some(found.kind)).await?;
                    continue;
                }
                (Some(_), _) => continue,
            }
            created |= create::create(&self.catalog, &request, None).await?;
            entry = self.find(target).await?;
        }
        let message =
            format!("{} is the name of a view, or of a table that keeps vanishing", target.identifier);
        Err(Error::new(ErrorKind::AlreadyExists, message))
    }

    /// Spares a pipeline's first requests from finding each other's half-made table.
    async fn turn_to_create(&self, target: &Target) -> Result<OwnedMutexGuard<()>> {
        let queue =
            self.creations.get_with((target.warehouse.clone(), target.identifier.clone()), Arc::default);
        before(target.deadline, async { Ok(queue.lock_owned().await) }).await
    }

    async fn find(
        &self,
        Target { call, warehouse, identifier, options, .. }: &Target,
    ) -> Result<Option<Entry>> {
        let entry = match self.catalog.entry(call, warehouse, identifier, Sort::Table, Level::Write).await {
            Err(error) if error.kind() == ErrorKind::NoSuchTable => return Ok(None),
            found => found?,
        };
        if let Some(location) = options.location.as_ref().filter(|location| **location != entry.area.folder) {
            let message =
                format!("{identifier} is at {}, not at the `location` {location}", entry.area.folder);
            return Err(Error::invalid(message));
        }
        Ok(Some(entry))
    }

    async fn write(&self, entry: &Entry, request: &Arc<Request>) -> Result<Landed> {
        let Target { call, warehouse, options, deadline, .. } = &*request.target;
        // Posts that share a commit are written as the first one's caller, so each must be allowed by itself.
        before(*deadline, self.catalog.writable(call, warehouse, entry)).await?;
        let lane = self.lanes.get_with(entry.id, || {
            let (catalog, warehouse, entry) = (self.catalog.clone(), warehouse.clone(), entry.clone());
            Arc::new(Lane::new(match entry.kind {
                Kind::Delta => Box::new(DeltaTable::new(catalog, warehouse, entry)),
                _ => Box::new(IcebergTable::new(catalog, self.db.clone(), warehouse, entry)),
            }))
        });
        let mode = if options.mode == Mode::Replace { "replace" } else { "append" };
        let claim =
            options.once.as_ref().map(|once| Claim::new(once, &call.caller.id, mode, &request.body.hash));
        let (mut guess, mut may_share) = (lane.last_shape(), true);
        while Instant::now() < *deadline {
            let (shape, is_guess) = match guess.take() {
                Some(shape) => (shape, true),
                None => match before(*deadline, lane.look(call, claim.as_ref())).await? {
                    Sight::Shape(shape) => (shape, false),
                    Sight::Landed(earlier) => {
                        let (version, warning) = (Some(earlier.version), earlier.warning);
                        return Ok(Landed { already_committed: true, version, warning, ..Landed::default() });
                    }
                },
            };
            let (shared, table) = (request.clone(), shape.clone());
            let prepare = move || table.prepare(&shared.body.rows, &shared.target.options, shared.budget);
            let Prepared { added, batches, report } = match off_thread(prepare).await {
                Err(error) if is_guess && error.code() != Some(OVER_BUDGET) => continue,
                prepared => prepared?,
            };
            let post = Post {
                call: call.clone(),
                mode: options.mode,
                shape: shape.clone(),
                added,
                batches,
                claim: claim.clone(),
                deadline: *deadline,
                may_share,
            };
            match lane.submit(post).await? {
                Outcome::Committed(mut commit) => {
                    if options.partition_by.as_ref().is_some_and(|asked| !shape.is_partitioned_by(asked)) {
                        commit.warnings.push(
                            "The table keeps its own partitioning, which is not `partition-by`".to_owned(),
                        );
                    }
                    if options.format.is_some_and(|asked| (asked == Format::Delta) != shape.is_delta) {
                        commit
                            .warnings
                            .push("The table keeps its own format, which is not `format`".to_owned());
                    }
                    return Ok(answer(request, commit, report));
                }
                Outcome::Stale => {}
                Outcome::GroupFailed => may_share = false,
            }
        }
        Err(timed_out())
    }
}

fn answer(request: &Request, commit: Commit, report: Report) -> Landed {
    let (table, mut warnings) = (request.target.identifier.to_string(), commit.warnings);
    warnings.extend(report.like_seconds.iter().map(|column| {
        format!("The numbers in `{column}` look like seconds, but were read as milliseconds since 1970")
    }));
    for warning in &warnings {
        tracing::warn!(table, warning, "rows were committed with a warning");
    }
    for (column, count) in &report.failures {
        tracing::warn!(table, column, count, "values could not be converted, and are null");
    }
    Landed {
        committed: true,
        version: Some(commit.version),
        rows_written: request.body.rows.count(),
        parse_failures: report.failures.values().sum(),
        parse_failure_examples: report.examples,
        ignored_fields: report.ignored_fields.into_iter().collect(),
        bytes_written: commit.bytes,
        data_files: commit.data_files,
        live_files: commit.live_files,
        checkpointed: commit.checkpointed,
        warning: (!warnings.is_empty()).then(|| warnings.join(". ")),
        ..Landed::default()
    }
}

/// Says what became of the rows, and whether sending them again can help.
fn with_advice(error: Error, options: &Options) -> Error {
    let advice = match error.kind() {
        ErrorKind::CommitStateUnknown if options.once.is_some() => {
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
