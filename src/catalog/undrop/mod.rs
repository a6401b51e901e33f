//! Dropped tables, until they are restored or given up.
//!
//! A dropped table holds neither its name nor its folders. A restore, a purge and a new owner of a folder
//! each remove its record in the transaction that claims the folders, so only one of them happens.

mod files;

use super::folders::update_claims;
use super::purge::Purge;
use super::{Catalog, Page, PageRequest, Sort};
use crate::access::{Call, Level};
use crate::clock::now_ms;
use crate::error::{Error, ErrorKind, Result};
use crate::jobs::Jobs;
use crate::names::{Identifier, NamespaceName};
use crate::state::{DroppedTable, Entry, Id, NewEntry, State, Tx, Warehouse};

const GIVEN_UP_PER_ROUND: i64 = 10_000;

fn absent(id: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::NotFound, format!("Dropped table does not exist: {id}"))
}

/// The table's own grants ended with the drop, so only those above it count.
fn above(dropped: &DroppedTable) -> &[Id] {
    dropped.entry.lineage.split_last().map_or(&[], |(_, above)| above)
}

impl Catalog {
    /// Drops an owned table that `tx` holds, and leaves its purge for later.
    pub(super) async fn drop_restorably(
        &self,
        tx: &mut Tx,
        call: &Call,
        entry: &Entry,
        purge: bool,
    ) -> Result<()> {
        self.remove_entry(tx, entry.id).await?;
        let now = now_ms();
        let dropped = DroppedTable {
            entry: entry.clone(),
            purge_requested: purge,
            dropped_by: call.caller.name.clone(),
            dropped_at_ms: now,
            expires_at_ms: now + self.settings.undrop_ms,
        };
        tx.insert_dropped_table(&dropped).await
    }

    pub async fn dropped_tables(
        &self,
        call: &Call,
        warehouse: &str,
        page: &PageRequest,
    ) -> Result<Page<DroppedTable>> {
        let warehouse = self.warehouse(call, warehouse).await?.id;
        let fetch =
            |after: String, limit| async move { self.db.dropped_tables(warehouse, &after, limit).await };
        page.collect(fetch, |it| it.entry.id.to_string(), |it| call.caller.holds(Level::Read, above(it)))
            .await
    }

    async fn managed_dropped_table(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        id: &str,
    ) -> Result<DroppedTable> {
        let found = self.db.dropped_table(warehouse.id, id.parse().map_err(|_| absent(id))?).await?;
        let dropped = found.ok_or_else(|| absent(id))?;
        if !call.caller.holds(Level::Read, above(&dropped)) {
            return Err(absent(id).into_denial());
        }
        let namespace = &dropped.entry.identifier.namespace;
        call.caller.require(Level::Manage, above(&dropped), format_args!("namespace {namespace}"))?;
        Ok(dropped)
    }

    /// Brings a table back, under its own namespace and name unless others are given.
    pub async fn restore(
        &self,
        call: &Call,
        warehouse: &str,
        id: &str,
        namespace: Option<NamespaceName>,
        name: Option<String>,
    ) -> Result<Entry> {
        let warehouse = self.warehouse(call, warehouse).await?;
        let dropped = self.managed_dropped_table(call, &warehouse, id).await?.entry;
        let former = dropped.identifier.clone();
        let identifier = Identifier::new(namespace.unwrap_or(former.namespace), name.unwrap_or(former.name))?;
        let (namespace, holder) = self.place_for(call, &warehouse, &identifier).await?;
        if let Some(holder) = holder {
            return Err(Sort::Table.name_taken(Sort::of(holder.kind), &identifier));
        }
        let cannot = |error: Error| error.context(format_args!("Cannot restore {}", dropped.identifier));
        // A new id, since the translations under the old one are on their way out.
        let new_id = Id::generate();
        for area in dropped.areas() {
            self.check_ownable(call, new_id, &identifier.name, area.clone()).await.map_err(cannot)?;
        }
        self.check_files(&dropped).await.map_err(|error| match error.kind() {
            ErrorKind::NoSuchFile => cannot(error.with_kind(ErrorKind::Refused)),
            _ => cannot(error),
        })?;

        let lineage = [&namespace.lineage[..], &[new_id]].concat();
        let entry = Entry { id: new_id, identifier, lineage, ..dropped.clone() };
        let mut tx = self.db.begin().await?;
        if !tx.take_dropped_table(dropped.id).await? {
            return Err(absent(id));
        }
        if !tx
            .insert_entry(NewEntry { entry: &entry, state: State::Live, created_by: &call.caller.id })
            .await?
        {
            return Err(Sort::Table.name_taken(Sort::Table, &entry.identifier));
        }
        update_claims(&mut tx, None, &entry).await?;
        tx.inherit_landings(dropped.id, new_id).await?;
        tx.commit_with(call.receipt(), entry).await
    }

    /// Ends the time in which a table can be restored, and starts its purge if one was asked for.
    pub async fn give_up_dropped_table(&self, call: &Call, warehouse: &str, id: &str) -> Result<()> {
        let dropped = self.managed_dropped_table(call, &self.warehouse(call, warehouse).await?, id).await?;
        if self.give_up(call, dropped).await? { Ok(()) } else { Err(absent(id)) }
    }

    pub(super) async fn give_up_expired_tables(&self) -> Result<()> {
        let call = Call::system("undrop");
        for dropped in self.db.expired_dropped_tables(GIVEN_UP_PER_ROUND).await? {
            let id = dropped.entry.id;
            if let Err(error) = self.give_up(&call, dropped).await {
                tracing::warn!(%id, %error, "cannot give up a dropped table yet");
            }
        }
        Ok(())
    }

    /// False if something else came first.
    async fn give_up(&self, call: &Call, dropped: DroppedTable) -> Result<bool> {
        let id = dropped.entry.id;
        let mut tx = self.db.begin().await?;
        if !tx.take_dropped_table(id).await? {
            return Ok(false);
        }
        if dropped.purge_requested {
            let entry = Entry { lineage: vec![id], ..dropped.entry };
            tx.insert_entry(NewEntry { entry: &entry, state: State::Purging, created_by: &call.caller.id })
                .await?;
            update_claims(&mut tx, None, &entry).await?;
            Jobs::add(&mut tx, call, &Purge { entry: id }).await?;
        }
        tx.commit_with(call.receipt(), ()).await?;
        self.jobs.wake();
        Ok(true)
    }
}
