//! Commits to an Iceberg table in the way that its owner does: through our pointer, a folder or a remote catalog.

use std::sync::Arc;

use async_trait::async_trait;
use sandur_core::cpu::foreground;
use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::secret::sha256_hex;
use sandur_core::trace::in_current;
use sandur_iceberg::metadata::TableMetadata;
use sandur_iceberg::produce::Proposal;
use sandur_iceberg::properties::EMPTY_AFTER_COMMIT;
use sandur_iceberg::scan::TableReader;
use sandur_state::access::Call;
use sandur_state::{Entry, Kind};
use sandur_table::commit::{Attempt, Committer};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::hadoop::HadoopVersion;
use super::target::{Writable, WriteTarget};
use crate::Catalog;
use crate::tables::{Change, Edit, Lookup};
use crate::versions::Turn;

pub struct IcebergCommitter {
    target: Arc<WriteTarget>,
    is_for_engine: bool,
    /// Whom the table's history names.
    actor: String,
}

/// The current version of an Iceberg table, as its owner has it.
pub struct IcebergBase {
    pub table: Writable,
    pub reader: TableReader,
    owner: Owner,
}

/// Who decides a table's current version.
enum Owner {
    /// While `lock` is held, no other commit to the table starts in this process.
    Pointer {
        lock: Option<Turn>,
    },
    Folder(HadoopVersion),
    RemoteCatalog,
}

impl IcebergBase {
    pub fn metadata(&self) -> &TableMetadata {
        self.reader.metadata()
    }

    /// What the database's records of this table's writes are keyed by. Two links to one table share it.
    pub fn identity(&self) -> String {
        let entry = &self.table.entry;
        if let Owner::Pointer { .. } = self.owner {
            return entry.id.to_string();
        }
        let uuid = self.metadata().table_uuid.unwrap_or_default();
        sha256_hex(format!("{uuid} {}", entry.area.folder).as_bytes())
    }

    /// Shows readers who go by a folder's `version-hint.text` this version and the `commits` made on top of it.
    /// Other kinds of table have no hint.
    pub async fn move_version_hint(&self, commits: u64) -> Result<()> {
        match &self.owner {
            Owner::Folder(version) => version.move_hint(&self.table, commits).await,
            Owner::Pointer { .. } | Owner::RemoteCatalog => Ok(()),
        }
    }
}

impl Catalog {
    /// Waits until the commits to a managed table that are under way in this process have ended.
    pub async fn wait_for_commits(&self, table: &Entry) {
        drop(self.versions.turn_when_idle(table.id).await);
    }
}

impl IcebergCommitter {
    pub fn new(target: Arc<WriteTarget>) -> Self {
        Self { actor: target.call.caller.name.clone(), target, is_for_engine: false }
    }

    /// For a commit that has the rows of several callers, who are all named in `actor`.
    pub fn on_behalf_of(self, actor: String) -> Self {
        Self { actor, ..self }
    }

    /// For an engine's commit that has lost a race already. It waits for no other engine, and holds the table's
    /// turn from its first try.
    pub(crate) fn for_engine(target: Arc<WriteTarget>) -> Self {
        Self { is_for_engine: true, ..Self::new(target) }
    }

    /// Checks that the caller may write, and reads the current version.
    pub async fn load(&self) -> Result<IcebergBase> {
        self.read(self.target.writable().await?).await
    }

    async fn read(&self, table: Writable) -> Result<IcebergBase> {
        let owner = match table.entry.kind {
            Kind::IcebergFolder => {
                let (version, reader) = HadoopVersion::read(&table).await?;
                return Ok(IcebergBase { table, reader, owner: Owner::Folder(version) });
            }
            Kind::Remote => Owner::RemoteCatalog,
            Kind::Managed => Owner::Pointer { lock: None },
            Kind::Delta | Kind::View => {
                return Err(Error::internal("Only an Iceberg table takes an Iceberg commit"));
            }
        };
        let reader = self.reader_of(table.entry.clone()).await?;
        Ok(IcebergBase { table, reader, owner })
    }

    async fn read_locked(&self, table: Writable) -> Result<IcebergBase> {
        if table.entry.kind != Kind::Managed {
            return self.read(table).await;
        }
        let catalog = &self.target.catalog;
        let lock = catalog.versions.turn_when_idle(table.entry.id).await;
        // The commits that were waited for have moved the pointer.
        let entry = catalog.versions.reread(&table.entry).await?;
        let reader = self.reader_of(entry).await?;
        Ok(IcebergBase { table, reader, owner: Owner::Pointer { lock: Some(lock) } })
    }

    async fn reader_of(&self, entry: Entry) -> Result<TableReader> {
        let WriteTarget { catalog, call, .. } = &*self.target;
        let loaded = catalog.open(call, entry).await?;
        catalog.sources.table_reader(&loaded).await
    }
}

#[async_trait]
impl Committer for IcebergCommitter {
    type Base = IcebergBase;
    type Change = Proposal;

    async fn wait_for_others(&self) -> Result<()> {
        let WriteTarget { catalog, entry, .. } = &*self.target;
        if self.is_for_engine || entry.kind != Kind::Managed {
            return Ok(());
        }
        catalog.wait_for_loser(entry).await
    }

    async fn refresh<'b>(&self, base: &'b mut Option<IcebergBase>) -> Result<&'b mut IcebergBase> {
        if self.is_for_engine {
            return self.refresh_and_lock(base).await;
        }
        *base = None;
        let current = self.load().await?;
        Ok(base.insert(current))
    }

    async fn refresh_and_lock<'b>(&self, base: &'b mut Option<IcebergBase>) -> Result<&'b mut IcebergBase> {
        *base = None;
        let current = self.read_locked(self.target.writable().await?).await?;
        Ok(base.insert(current))
    }

    fn unlock(&self, base: &mut IcebergBase) {
        if let Owner::Pointer { lock } = &mut base.owner {
            *lock = None;
        }
    }

    async fn try_commit(
        &self,
        base: &mut IcebergBase,
        mut proposal: Proposal,
        deadline: Instant,
    ) -> Result<Attempt> {
        let target = self.target.clone();
        target.catalog.actors.sign_snapshots(&self.actor, &mut proposal.updates);
        let entry = base.table.entry.clone();
        let written = match &mut base.owner {
            Owner::Pointer { lock } => {
                let task =
                    foreground().spawn(in_current(commit_to_pointer(target, entry, proposal, lock.take())));
                outcome_of(task, deadline).await
            }
            Owner::RemoteCatalog => {
                let sources = target.catalog.sources.clone();
                let task = foreground().spawn(in_current(commit_to_remote(target, entry.clone(), proposal)));
                let written = outcome_of(task, deadline).await;
                if matches!(written, Ok(true)) {
                    sources.record_remote_commit(entry).await;
                }
                written
            }
            Owner::Folder(version) => {
                let sightings = &target.catalog.sources.sightings;
                let written =
                    version.commit(&base.table, base.reader.metadata(), proposal, sightings, deadline).await;
                // Also after an error, since the commit may have been made.
                target.catalog.wake_mirror(&entry);
                written
            }
        };
        Attempt::from_write(written)
    }

    /// A proxy in front of another catalog may repeat a request. In a folder, our own file may have been emptied
    /// by the time that we read it back.
    fn may_conflict_with_itself(&self, base: &IcebergBase) -> bool {
        match base.owner {
            Owner::Pointer { .. } => false,
            Owner::Folder(_) => base.metadata().is_enabled(EMPTY_AFTER_COMMIT),
            Owner::RemoteCatalog => true,
        }
    }

    async fn has_snapshot(&self, snapshot_id: i64) -> Result<bool> {
        Ok(self.load().await?.metadata().snapshot(snapshot_id).is_some())
    }
}

async fn commit_to_pointer(
    target: Arc<WriteTarget>,
    entry: Entry,
    proposal: Proposal,
    lock: Option<Turn>,
) -> Result<()> {
    let WriteTarget { catalog, call, warehouse, .. } = &*target;
    // A request's receipt stands for its whole effect, and not for this commit.
    let call = Call { receipt: None, ..call.clone() };
    let edit = Edit::Table { requirements: proposal.requirements, updates: proposal.updates };
    let change = Change { identifier: entry.identifier.clone(), edit };
    let lock = lock.map(|lock| (entry.id, lock));
    catalog.commit_holding(&call, warehouse, Lookup::ById(&entry), &[change], lock).await.map(drop)
}

async fn commit_to_remote(target: Arc<WriteTarget>, entry: Entry, proposal: Proposal) -> Result<()> {
    let outcome =
        target.catalog.sources.commit_remotely(&entry, &proposal.requirements, &proposal.updates).await;
    // Also after an error, since the commit may have been made.
    target.catalog.wake_mirror(&entry);
    outcome
}

/// A catalog's commit runs in a task of its own, so that the deadline doesn't cut it off halfway. False if one
/// of its requirements failed.
async fn outcome_of(task: JoinHandle<Result<()>>, deadline: Instant) -> Result<bool> {
    let Ok(Ok(outcome)) = timeout_at(deadline, task).await else {
        return Err(Error::new(
            ErrorKind::CommitStateUnknown,
            "The catalog did not confirm the commit in time",
        ));
    };
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::CommitFailed => Ok(false),
        Err(error) => Err(error),
    }
}
