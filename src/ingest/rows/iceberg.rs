//! Lands rows in an Iceberg table, whoever decides its version.
//!
//! A commit sets its claims as table properties, which snapshot expiry leaves alone. A producer has one of its
//! own. Keys would pile up, so the table has only those of the last commit that had any, and they are in the
//! database before the next such commit replaces them. Every key is thus always in one of the two.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Mode;
use super::claim::{Claim, Earlier, KEY_LIFETIME_MS};
use super::columns::Shape;
use super::lane::{Commit, Plan, Table, before};
use crate::access::Call;
use crate::catalog::{Catalog, IcebergBase, Writable};
use crate::clock::now_ms;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::ids::LAST_ADDED;
use crate::iceberg::manifest::DataFile;
use crate::iceberg::metadata::TableMetadata;
use crate::iceberg::produce::{Change, Proposal, SnapshotProducer};
use crate::iceberg::requirement::Requirement;
use crate::iceberg::schema::Schema;
use crate::iceberg::update::Update;
use crate::rows::WriteOptions;
use crate::secret::sha256_hex;
use crate::state::{Db, Entry, Kind, Landing};
use crate::storage::Store;

const LAST_KEYS: &str = "sandur.rows.last-keys";
const PRODUCER_PREFIX: &str = "sandur.rows.producer.";
/// For what follows a commit, which is worth doing even after the deadline.
const AFTERMATH: Duration = Duration::from_secs(10);

/// The value of [`LAST_KEYS`].
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LastKeys {
    snapshot_id: i64,
    /// The fingerprint of each.
    keys: BTreeMap<String, String>,
}

pub(super) struct IcebergTable {
    catalog: Catalog,
    db: Db,
    warehouse: String,
    entry: Entry,
    open: Option<Open>,
    /// The snapshot whose keys this process last put in the database.
    recorded: Option<i64>,
}

struct Open {
    writable: Writable,
    base: IcebergBase,
    /// What the database knows the table's keys by.
    identity: String,
    shape: Arc<Shape>,
}

impl Open {
    fn metadata(&self) -> &TableMetadata {
        self.base.reader.metadata()
    }

    fn last_keys(&self) -> Result<LastKeys> {
        let stored = self.metadata().properties.get(LAST_KEYS).map(|json| serde_json::from_str(json));
        stored.unwrap_or_else(|| Ok(LastKeys::default())).map_err(|_| damaged(LAST_KEYS))
    }

    /// Adds the plan's columns and claims to the commit of its snapshot.
    fn complete(&self, proposal: &mut Proposal, plan: &Plan, keys: &LastKeys) -> Result<()> {
        let table = self.metadata();
        if !plan.added.is_empty() {
            let schema_id =
                table.schemas.iter().map(|schema| schema.schema_id).max().unwrap_or(0).saturating_add(1);
            let mut schema = Schema { schema_id, ..table.current_schema()?.clone() };
            schema.fields.extend(plan.added.iter().cloned());
            for update in &mut proposal.updates {
                if let Update::AddSnapshot { snapshot } = update {
                    snapshot.schema_id = Some(schema_id);
                }
            }
            let last_column_id = Some(schema.highest_field_id());
            let evolve = [
                Update::AddSchema { schema, last_column_id },
                Update::SetCurrentSchema { schema_id: LAST_ADDED },
            ];
            proposal.updates.splice(..0, evolve);
            let last_assigned_field_id = table.last_column_id;
            proposal.requirements.push(Requirement::AssertLastAssignedFieldId { last_assigned_field_id });
        }
        let mut updates = IndexMap::new();
        if !keys.keys.is_empty() {
            updates.insert(LAST_KEYS.to_owned(), serde_json::to_string(keys).map_err(Error::internal)?);
        }
        for claim in &plan.claims {
            if let Claim::Stream { id, sequence } = claim {
                updates.insert(format!("{PRODUCER_PREFIX}{id}"), sequence.to_string());
            }
        }
        proposal.updates.extend((!updates.is_empty()).then_some(Update::SetProperties { updates }));
        Ok(())
    }
}

fn damaged(property: &str) -> Error {
    let message = format!(
        "The table property {property}, which tells resent rows from new ones, is damaged. Restore or remove it"
    );
    Error::refused("damaged-property", message)
}

impl IcebergTable {
    pub fn new(catalog: Catalog, db: Db, warehouse: String, entry: Entry) -> Self {
        Self { catalog, db, warehouse, entry, open: None, recorded: None }
    }

    fn open(&self) -> Result<&Open> {
        self.open.as_ref().ok_or_else(|| Error::internal("The table has not been loaded"))
    }

    async fn record(&mut self, LastKeys { snapshot_id, keys }: LastKeys) -> Result<()> {
        if keys.is_empty() || self.recorded == Some(snapshot_id) {
            return Ok(());
        }
        let landings: Vec<_> =
            keys.into_iter().map(|(key, fingerprint)| Landing { key, fingerprint, snapshot_id }).collect();
        let recorded =
            self.db.record_landings(&self.open()?.identity, &landings, now_ms() + KEY_LIFETIME_MS).await;
        // Whatever became of it, the table is unchanged.
        recorded.map_err(|error| error.with_kind(ErrorKind::Unavailable))?;
        self.recorded = Some(snapshot_id);
        Ok(())
    }

    /// Whether the table shows the snapshot now.
    async fn has_snapshot(&self, plan: &Plan, snapshot_id: i64) -> Result<bool> {
        let reload = self.catalog.writable(&plan.call, &self.warehouse, &self.entry);
        let reload = async { self.catalog.iceberg_base(&plan.call, &reload.await?).await };
        let base = before(Instant::now() + AFTERMATH, reload).await?;
        Ok(base.reader.metadata().snapshot(snapshot_id).is_some())
    }
}

#[async_trait]
impl Table for IcebergTable {
    async fn refresh(&mut self, call: &Call) -> Result<Arc<Shape>> {
        let writable = self.catalog.writable(call, &self.warehouse, &self.entry).await?;
        let base = self.catalog.iceberg_base(call, &writable).await.map_err(|error| match error.code() {
            Some("not-an-iceberg-table") => error.with_kind(ErrorKind::NoSuchTable),
            _ => error,
        })?;
        let (table, folder) = (base.reader.metadata(), &writable.entry.area.folder);
        let identity = match writable.entry.kind {
            Kind::Managed => writable.entry.id.to_string(),
            _ => sha256_hex(format!("{} {folder}", table.table_uuid.unwrap_or_default()).as_bytes()),
        };
        let shape = Shape {
            fields: table.current_schema()?.fields.clone(),
            spec: table.default_spec()?.clone(),
            last_id: table.last_column_id,
            ..Shape::default()
        };
        let is_same = |open: &Open| {
            *open.shape == shape
                && open.identity == identity
                && open.metadata().table_uuid == table.table_uuid
        };
        let shape = self.open.take().filter(is_same).map_or_else(|| Arc::new(shape), |open| open.shape);
        Ok(self.open.insert(Open { writable, base, identity, shape }).shape.clone())
    }

    async fn earlier(&self, claim: &Claim) -> Result<Option<Earlier>> {
        let open = self.open()?;
        let earlier = match claim {
            Claim::Key { id, fingerprint } => {
                let LastKeys { snapshot_id, mut keys } = open.last_keys()?;
                let found = match keys.remove(id) {
                    Some(recorded) => Some((recorded, snapshot_id)),
                    None => {
                        self.db.landing(&open.identity, id).await?.map(|it| (it.fingerprint, it.snapshot_id))
                    }
                };
                found
                    .map(|(recorded, version)| Earlier::of_key(fingerprint, &recorded, version))
                    .transpose()?
            }
            Claim::Stream { id, sequence } => {
                let (table, property) = (open.metadata(), format!("{PRODUCER_PREFIX}{id}"));
                let recorded = table.properties.get(&property).map(|text| text.parse()).transpose();
                let version = table.current_snapshot_id.unwrap_or(-1).to_string();
                recorded
                    .map_err(|_| damaged(&property))?
                    .and_then(|recorded| Earlier::of_stream(*sequence, recorded, version))
            }
        };
        if earlier.is_some() {
            // The original may have been cut off between its commit and this.
            self.catalog.announce(&open.writable, &open.base, 0).await?;
        }
        Ok(earlier)
    }

    fn files_for(&self, plan: &Plan) -> Result<(Store, WriteOptions)> {
        let open = self.open()?;
        if open.metadata().properties.contains_key("encryption.key-id") {
            return Err(Error::refused(
                "encrypted-table",
                "The table is encrypted. Write to it with an engine that has its keys",
            ));
        }
        let mut options = WriteOptions::for_table(open.metadata(), &open.writable.entry.area.folder)?;
        options.fields.extend(plan.added.iter().cloned());
        Ok((open.writable.store.clone(), options))
    }

    async fn commit(&mut self, plan: &Plan, files: &[DataFile]) -> Result<Option<Commit>> {
        let key = |claim: &Claim| match claim {
            Claim::Key { id, fingerprint } => Some((id.clone(), fingerprint.clone())),
            Claim::Stream { .. } => None,
        };
        let keys: BTreeMap<_, _> = plan.claims.iter().filter_map(key).collect();
        if !keys.is_empty() {
            let replaced = self.open()?.last_keys()?;
            before(plan.deadline, self.record(replaced)).await?;
        }
        let open = self.open()?;
        let Open { writable, base, .. } = open;
        let change = if plan.mode == Mode::Replace { Change::Overwrite } else { Change::Append };
        let (store, folder) = (writable.store.clone(), &writable.entry.area.folder);
        let mut producer = SnapshotProducer::new(store, open.metadata(), folder, change, files.to_vec())?;
        producer.summary.insert("engine-name".to_owned(), "Sandur".to_owned());
        let keys = LastKeys { snapshot_id: producer.snapshot_id(), keys };
        let mut live_files = None;
        let attempt = async {
            let mut proposal = before(plan.deadline, producer.propose(&base.reader)).await?;
            live_files = proposal.updates.iter().find_map(|update| match update {
                Update::AddSnapshot { snapshot } => snapshot.summary.get("total-data-files")?.parse().ok(),
                _ => None,
            });
            open.complete(&mut proposal, plan, &keys)?;
            self.catalog.commit_proposal(&plan.call, writable, base, proposal, plan.deadline).await
        };
        match attempt.await {
            Ok(true) => {}
            // An answer can be lost after the commit was made.
            Err(doubt) if doubt.kind() == ErrorKind::CommitStateUnknown => {
                if !self.has_snapshot(plan, keys.snapshot_id).await.unwrap_or(false) {
                    return Err(doubt);
                }
            }
            // A proxy in front of another catalog may repeat a commit, which then conflicts with itself.
            Ok(false) if writable.entry.kind == Kind::Remote => {
                let landed = self.has_snapshot(plan, keys.snapshot_id).await;
                if !landed.map_err(|error| error.with_kind(ErrorKind::CommitStateUnknown))? {
                    producer.abandon().await;
                    return Ok(None);
                }
            }
            failed => {
                producer.abandon().await;
                return failed.map(|_| None);
            }
        }
        producer.committed().await;

        let mut commit = Commit { version: keys.snapshot_id.to_string(), live_files, ..Commit::default() };
        let deadline = Instant::now() + AFTERMATH;
        if let Err(error) = before(deadline, self.catalog.announce(writable, base, 1)).await {
            commit.warnings.push(format!("The rows are committed, but version-hint.text is behind: {error}"));
        }
        if let Err(error) = before(deadline, self.record(keys)).await {
            tracing::warn!(%error, "cannot record idempotency keys yet; the table has them until the next commit does");
        }
        Ok(Some(commit))
    }

    /// With Iceberg Java's defaults.
    fn pause(&self, losses: u32, elapsed: Duration) -> Option<Duration> {
        let properties = &self.open.as_ref()?.metadata().properties;
        let setting = |name: &str, default: u64| {
            properties
                .get(&format!("commit.retry.{name}"))
                .and_then(|text| text.parse().ok())
                .unwrap_or(default)
        };
        let may_retry = u64::from(losses) <= setting("num-retries", 4)
            && elapsed < Duration::from_millis(setting("total-timeout-ms", 1_800_000));
        let doubled = setting("min-wait-ms", 100).saturating_mul(2_u64.saturating_pow(losses - 1));
        let wait = doubled.min(setting("max-wait-ms", 60_000)).min(u32::MAX.into());
        may_retry.then(|| Duration::from_millis(wait + rand::random_range(0..=wait / 10)))
    }
}
