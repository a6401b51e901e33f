//! What Sandur needs when it is itself the writer of a table, of any kind.

mod site;

use std::sync::{Arc, Mutex, PoisonError};

use tokio::time::{Instant, timeout_at};

pub use site::Site;

use super::namespaces::refuse_if_read_only;
use super::overlap::Turn;
use super::shortcuts::ShortcutOptions;
use super::{Catalog, Change, Edit};
use crate::access::{Call, Level};
use crate::clock::now_ms;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::folder::{self, Look};
use crate::iceberg::manifest::ReadBudget;
use crate::iceberg::produce::Proposal;
use crate::iceberg::scan::{PathResolver, TableReader};
use crate::state::{Entry, Kind};
use crate::storage::{Location, Store};

/// A table that the caller may write to, as the database has it now.
pub struct Writable {
    pub entry: Entry,
    /// Writes to the table's folder, and reads its other areas.
    pub store: Store,
    warehouse: String,
}

/// The current version of an Iceberg table, as its owner has it.
pub struct IcebergBase {
    pub reader: TableReader,
    /// The metadata file of a table in a folder, and its number.
    hadoop: Option<(Location, u64)>,
    /// Goes to the first commit on this base.
    turn: Mutex<Option<Turn>>,
}

impl Catalog {
    /// Reads `entry` again, and refuses it if the caller or its connection may not write.
    pub async fn writable(&self, call: &Call, warehouse: &str, entry: &Entry) -> Result<Writable> {
        let entry = self.reread(entry).await?;
        let name = &entry.identifier;
        call.caller.require(Level::Write, &entry.lineage, name)?;
        let read_only =
            |cause: String| Err(Error::refused("read-only", format!("{name} is read-only: {cause}")));
        let connection = self.connections.get(entry.area.connection).await?;
        if connection.settings.read_only {
            return read_only(format!("so is its connection, {}", connection.settings.name));
        }
        if entry.shortcut.as_ref().is_some_and(|link| link.pinned.is_some())
            || ShortcutOptions::of(&entry)?.moved
        {
            return read_only("it is linked at one metadata file, or as `moved`".to_owned());
        }
        if entry.is_discovered() {
            let warehouse = self.warehouse(call, warehouse).await?;
            self.db
                .namespace(warehouse.id, &name.namespace)
                .await?
                .iter()
                .try_for_each(refuse_if_read_only)?;
        }
        // Otherwise `read` on a connection would be enough: link its table in one's own namespace, and write.
        if entry.shortcut.as_ref().is_some_and(|link| !link.linked_by_writer) {
            call.caller.require(
                Level::Write,
                &[entry.area.connection],
                format_args!("the connection of {name}"),
            )?;
        }
        let others = self.store_of(&entry.extra_areas).await?.read_only();
        let store = others.and(&self.store_of([&entry.area]).await?);
        Ok(Writable { entry, store, warehouse: warehouse.to_owned() })
    }

    pub async fn iceberg_base(&self, call: &Call, table: &Writable) -> Result<IcebergBase> {
        if table.entry.kind != Kind::IcebergFolder {
            let loaded = self.open(call, table.entry.clone()).await?;
            return Ok(IcebergBase {
                reader: self.table_reader(&loaded).await?,
                hadoop: None,
                turn: Mutex::default(),
            });
        }
        // Not as it loads, since what is changed for readers must not be committed.
        let at = &table.entry.area.folder;
        let current = Look::at(&table.store, at, None).await?.read().await?;
        let version = current.hadoop_version()?;
        if !Location::parse(&current.table.location).is_ok_and(|recorded| recorded == *at) {
            let message = format!("The table in {at} was moved there from {:?}", current.table.location);
            return Err(Error::refused("table-moved", message));
        }
        let paths = PathResolver::new(table.store.clone());
        let reader = TableReader::new(Arc::new(current.table), paths, ReadBudget::default());
        Ok(IcebergBase { reader, hadoop: Some((current.file, version)), turn: Mutex::default() })
    }

    /// As [`Self::iceberg_base`] for a managed table, whose other commits in this process wait until the base is
    /// committed on or dropped. For a writer that is too slow to win a race.
    pub async fn reserved_base(&self, call: &Call, table: &Writable) -> Result<IcebergBase> {
        let turn = Mutex::new(Some(self.quiet_turn(table.entry.id).await));
        let loaded = self.open(call, self.reread(&table.entry).await?).await?;
        Ok(IcebergBase { reader: self.table_reader(&loaded).await?, hadoop: None, turn })
    }

    /// Commits the way the table's owner does; false if another writer came first. Every error but
    /// [`ErrorKind::CommitStateUnknown`] means that nothing was committed. Then call [`Self::announce`].
    pub async fn commit_proposal(
        &self,
        call: &Call,
        table: &Writable,
        base: &IcebergBase,
        Proposal { requirements, updates }: Proposal,
        deadline: Instant,
    ) -> Result<bool> {
        if let Some((file, version)) = &base.hadoop {
            let parent = Some((base.reader.metadata(), file.as_str()));
            let next = crate::iceberg::commit::apply(parent, &requirements, &updates, now_ms())?;
            let (Some(next), Some(version)) = (next, version.checked_add(1)) else {
                return Err(Error::invalid("The table can have no next version"));
            };
            return folder::commit(&table.store, &table.entry.area.folder, version, &next, deadline).await;
        }
        let (catalog, warehouse, entry) = (self.clone(), table.warehouse.clone(), table.entry.clone());
        let call = Call { receipt: None, ..call.clone() };
        let turn =
            base.turn.lock().unwrap_or_else(PoisonError::into_inner).take().map(|turn| (entry.id, turn));
        // In a task of its own, so that a timeout doesn't cut it off halfway.
        let commit = tokio::spawn(async move {
            if entry.kind == Kind::Remote {
                return catalog.commit_remotely(&entry, &requirements, &updates).await;
            }
            let change = Change { identifier: entry.identifier, edit: Edit::Table { requirements, updates } };
            catalog.commit_holding(&call, &warehouse, &[change], turn).await.map(drop)
        });
        match timeout_at(deadline, commit).await {
            Ok(Ok(Ok(()))) => Ok(true),
            Ok(Ok(Err(error))) if error.kind() == ErrorKind::CommitFailed => Ok(false),
            Ok(Ok(Err(error))) => Err(error),
            _ => Err(Error::new(
                ErrorKind::CommitStateUnknown,
                "The catalog did not confirm the commit in time",
            )),
        }
    }

    /// Shows readers who go by a folder's version hint all that was committed on top of `base`.
    pub async fn announce(&self, table: &Writable, base: &IcebergBase, commits: u64) -> Result<()> {
        let Some((_, version)) = &base.hadoop else { return Ok(()) };
        folder::move_hint(&table.store, &table.entry.area.folder, version.saturating_add(commits)).await
    }
}
