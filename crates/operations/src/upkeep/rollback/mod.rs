//! Makes an earlier version of a table current again, by a new commit.
//!
//! The work is a job, though its caller is answered only when it has ended. So it outlives a crash, and a vacuum of the
//! table sees it and gives way. Its commit holds a token, by which a repeat finds that it has been made.

mod delta;
mod iceberg;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sandur_catalog::kinds::format_of;
use sandur_catalog::shortcuts::Format;
use sandur_catalog::{Catalog, EntryType, WriteTarget};
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::Identifier;
use sandur_core::secret::sha256_hex;
use sandur_state::access::{Actor, Call, Level};
use sandur_state::jobs::{Jobs, Progress, Runner, Work};
use sandur_state::{Db, Id};
use sandur_storage::{Location, Store};
use sandur_table::{Version, parse_version};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{cannot, table_of_job};

const CONCURRENT_CHECKS: usize = 32;
const TOKEN_DIGITS: usize = 32;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct RollbackRequest {
    /// The version to go back to, as the table's history gives it.
    #[schema(value_type = String)]
    version: Value,
    /// The rollback is refused unless this is the table's newest version. By default, the one that is when the
    /// request arrives.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    expected_version: Option<Value>,
    /// Takes back files of a linked Delta table that were removed longer ago than its retention.
    #[serde(default)]
    force: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct RolledBack {
    /// False if the table was at that version already.
    pub committed: bool,
    /// The version that now has the rows.
    pub version: String,
    /// The one whose rows they are.
    pub restored_version: String,
    /// The one that was newest before. A rollback to it brings its rows back.
    pub previous_version: String,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Rollbacks {
    catalog: Catalog,
    db: Db,
    jobs: Jobs,
}

#[derive(Serialize, Deserialize)]
struct RollBack {
    warehouse: String,
    entry: Id,
    actor: Actor,
    version: Version,
    expected: Option<Version>,
    force: bool,
    /// The same for a request and its repeats.
    token: String,
    #[serde(skip)]
    connection: Option<Id>,
}

impl Work for RollBack {
    const KIND: &'static str = "rollback";

    fn connection(&self) -> Option<Id> {
        self.connection
    }

    fn subject(&self) -> Option<String> {
        Some(format!("{} {}", self.entry, self.token))
    }
}

/// A version is text, but a Delta version is easily sent as a number.
fn version_in(json: &Value) -> Result<Version> {
    match json {
        Value::String(text) => parse_version(text),
        other => parse_version(&other.to_string()),
    }
}

impl Rollbacks {
    pub fn new(catalog: Catalog, db: Db, jobs: Jobs) -> Self {
        Self { catalog, db, jobs }
    }

    pub fn handle_jobs(&self, runner: &mut Runner) {
        runner.handle(self, run);
    }

    /// The job for [`Self::outcome`]. A repeat of a request whose job is unfinished gets that job.
    pub async fn submit(
        &self,
        call: &Call,
        warehouse: &str,
        table: &Identifier,
        request: RollbackRequest,
    ) -> Result<Id> {
        let catalog = &self.catalog;
        let entry = catalog.namespaces.entry(call, warehouse, table, EntryType::Table, Level::Write).await?;
        let version = version_in(&request.version)?;
        let entry = catalog.writable(call, warehouse, &entry).await?.entry;
        let expected = match &request.expected_version {
            Some(expected) => Some(version_in(expected)?),
            None => catalog.table(call, entry.clone()).await?.newest(),
        };
        let identity = call.receipt().map_or_else(|| Id::generate().to_string(), |receipt| receipt.request());
        let mut token = sha256_hex(identity.as_bytes());
        token.truncate(TOKEN_DIGITS);
        let work = RollBack {
            warehouse: warehouse.to_owned(),
            entry: entry.id,
            actor: Actor::of(call),
            version,
            expected,
            force: request.force,
            token,
            connection: Some(entry.area.connection),
        };
        // The request's receipt is for the rollback's outcome, and not for its job.
        let call = Call { receipt: None, ..call.clone() };
        self.jobs.submit(&call, &work).await
    }

    /// Waits for the job to end.
    pub async fn outcome(&self, call: &Call, job: Id) -> Result<RolledBack> {
        let cause = match self.jobs.wait(call, job).await.map(|job| job.outcome) {
            Ok(Some(Ok(result))) => return serde_json::from_value(result).map_err(Error::internal),
            Ok(Some(Err(refusal))) if !refusal.is_transient() => return Err(refusal),
            // An earlier attempt of the job may have committed.
            Ok(Some(Err(cause))) | Err(cause) => cause,
            Ok(None) => Error::invalid("The job was cancelled"),
        };
        Err(outcome_unknown(job, cause))
    }
}

/// For a request that can't tell what its job did.
pub fn outcome_unknown(job: Id, cause: Error) -> Error {
    cause.with_kind(ErrorKind::CommitStateUnknown).context(format_args!(
        "The rollback (job {job}) may have been made. See the table's history, or send the same Idempotency-Key again"
    ))
}

async fn run(rollbacks: Rollbacks, work: RollBack, progress: Progress) -> Result<RolledBack> {
    let Rollbacks { catalog, db, .. } = rollbacks;
    let call = work.actor.call(&db, progress.job()).await?;
    let entry = table_of_job(&db, work.entry).await?;
    let target = Arc::new(WriteTarget { catalog, call, warehouse: work.warehouse.clone(), entry });
    let run = Run { target, db, work, progress };
    let outcome = match format_of(&run.target.entry) {
        Format::Delta => Box::pin(delta::roll_back(&run)).await,
        Format::Iceberg => Box::pin(iceberg::roll_back(&run)).await,
    };
    outcome.map_err(cannot("roll back"))
}

struct Run {
    target: Arc<WriteTarget>,
    db: Db,
    work: RollBack,
    progress: Progress,
}

impl Run {
    /// The two versions are the same if nothing was committed.
    fn result(&self, previous: Version, version: Version) -> RolledBack {
        RolledBack {
            committed: version != previous,
            version: version.to_string(),
            restored_version: self.work.version.to_string(),
            previous_version: previous.to_string(),
        }
    }

    /// Refuses to undo a commit that the caller hasn't seen.
    fn check_newest(&self, newest: Option<Version>) -> Result<()> {
        if newest == self.work.expected {
            return Ok(());
        }
        let named = |version: Option<Version>| version.map_or_else(|| "none".to_owned(), |it| it.to_string());
        let message = format!(
            "The table's newest version is {}, and not {}, so the rollback would undo other commits too. Pause the \
             table's writers, look at its history, and try again",
            named(newest),
            named(self.work.expected)
        );
        Err(Error::commit_failed(message).with_code("table-changed"))
    }

    async fn check_files(&self, store: &Store, files: BTreeSet<Location>) -> Result<()> {
        let total = Some(files.len() as u64);
        let store = store.clone();
        let check = move |file: Location| check_file(store.clone(), file);
        let mut checks = stream::iter(files).map(check).buffer_unordered(CONCURRENT_CHECKS).boxed();
        let mut done = 0;
        self.progress.report(done, total)?;
        while checks.try_next().await?.is_some() {
            done += 1;
            self.progress.report(done, total)?;
        }
        Ok(())
    }
}

async fn check_file(store: Store, file: Location) -> Result<()> {
    if store.head(&file).await?.is_some() {
        return Ok(());
    }
    let message = format!(
        "The version needs {file}, which does not exist. A vacuum may have deleted it. Restore it from a backup, or \
         pick a newer version"
    );
    Err(Error::refused("file-missing", message))
}
