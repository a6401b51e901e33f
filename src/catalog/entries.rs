//! What tables and views have in common: finding, listing, renaming and dropping them.

use super::namespaces::refuse_if_read_only;
use super::purge::Purge;
use super::warehouses::is_bucket_name;
use super::{Catalog, Page, PageRequest};
use crate::access::{Call, Level};
use crate::clock::now_ms;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::jobs::Jobs;
use crate::names::{Identifier, NamespaceName};
use crate::state::{Entry, Garbage, Id, Kind, Namespace, Tx, Warehouse};

/// How often a change is tried again when other replicas keep getting in first.
pub(super) const MAX_SWAP_ATTEMPTS: u32 = 100;

/// Tables and views share a name space, but each has routes and errors of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Table,
    View,
}

impl Sort {
    pub(super) fn of(kind: Kind) -> Self {
        if kind == Kind::View { Self::View } else { Self::Table }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Table => "Table",
            Self::View => "View",
        }
    }

    pub(super) fn absent(self, identifier: &Identifier) -> Error {
        let kind = if self == Self::View { ErrorKind::NoSuchView } else { ErrorKind::NoSuchTable };
        Error::new(kind, format!("{} does not exist: {identifier}", self.title()))
    }

    /// For making one of this sort where one of sort `holder` has the name. Java clients match this wording.
    pub(super) fn name_taken(self, holder: Self, identifier: &Identifier) -> Error {
        let which = if holder == self { "" } else { " with same name" };
        Error::new(
            ErrorKind::AlreadyExists,
            format!("{}{which} already exists: {identifier}", holder.title()),
        )
    }
}

pub(super) fn too_contended() -> Error {
    Error::unavailable(format!(
        "Other writers got in first {MAX_SWAP_ATTEMPTS} times; nothing was changed. Try again"
    ))
}

impl Catalog {
    /// A table or view on which the caller holds `level`. One query, when it is there.
    pub async fn entry(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        sort: Sort,
        level: Level,
    ) -> Result<Entry> {
        let (key, query) =
            ((warehouse.to_owned(), identifier.clone()), self.db.entry_named(warehouse, identifier));
        let stored = if is_bucket_name(warehouse) { self.lookups.read(key, query).await? } else { None };
        let found = match stored {
            Some(entry) if call.caller.sees(&entry.lineage) => Some(entry),
            stored => {
                let mark = |error: Error| if stored.is_some() { error.into_denial() } else { error };
                let warehouse = self.warehouse(call, warehouse).await.map_err(mark)?;
                match stored {
                    None if sort == Sort::Table => self.discover_table(call, &warehouse, identifier).await?,
                    stored => stored,
                }
            }
        };
        let found = found.filter(|entry| Sort::of(entry.kind) == sort);
        let entry = call.caller.reveal(found, |entry| &entry.lineage, || sort.absent(identifier))?;
        call.caller.require(level, &entry.lineage, identifier)?;
        super::capacity::count_against(entry.area.connection)?;
        Ok(entry)
    }

    /// The entry as it is now, whatever its name has become.
    pub(super) async fn reread(&self, entry: &Entry) -> Result<Entry> {
        self.db.entry(entry.id).await?.ok_or_else(|| Sort::of(entry.kind).absent(&entry.identifier))
    }

    /// Fails unless it exists. Translates nothing.
    pub async fn check_exists(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        sort: Sort,
    ) -> Result<()> {
        self.refuse_if_vanished(&self.entry(call, warehouse, identifier, sort, Level::Read).await?).await
    }

    pub async fn list(
        &self,
        call: &Call,
        warehouse: &str,
        name: &NamespaceName,
        sort: Sort,
        page: &PageRequest,
    ) -> Result<Page<Identifier>> {
        let warehouse = self.warehouse(call, warehouse).await?;
        let namespace = match sort {
            Sort::Table => self.namespace_to_list(call, &warehouse, name, page).await?,
            Sort::View => self.namespace(call, &warehouse, name, None).await?,
        };
        let (id, sees_all) = (namespace.id, call.caller.holds(Level::Read, &namespace.lineage));
        let fetch = |after: String, limit| async move {
            self.db.entry_names(id, sort == Sort::View, &after, limit).await
        };
        let found = page
            .collect(fetch, |(_, name)| name.clone(), |&(id, _)| sees_all || call.caller.sees(&[id]))
            .await?;
        Ok(found.map(|(_, entry_name)| Identifier { namespace: name.clone(), name: entry_name }))
    }

    /// The namespace in which the caller wants to put `identifier`, and whatever has that name now.
    pub(super) async fn place_for(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        identifier: &Identifier,
    ) -> Result<(Namespace, Option<Entry>)> {
        let namespace = self.namespace(call, warehouse, &identifier.namespace, Some(Level::Write)).await?;
        let holder = match self.db.entry_named(&warehouse.name, identifier).await? {
            None if namespace.link.is_some() => self.discover_table(call, warehouse, identifier).await?,
            holder => holder,
        };
        if holder.is_none() {
            refuse_if_read_only(&namespace)?;
        }
        Ok((namespace, holder))
    }

    pub async fn rename(
        &self,
        call: &Call,
        warehouse: &str,
        sort: Sort,
        from: &Identifier,
        to: &Identifier,
    ) -> Result<()> {
        let warehouse = self.warehouse(call, warehouse).await?;
        let _turn = self
            .commit_queues
            .turn(self.entry(call, &warehouse.name, from, sort, Level::Manage).await?.id)
            .await;
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let entry = self.entry(call, &warehouse.name, from, sort, Level::Manage).await?;
            refuse_if_discovered(&entry)?;
            let (namespace, holder) = self.place_for(call, &warehouse, to).await?;
            if let Some(holder) = holder {
                let message =
                    format!("Cannot rename {from} to {to}. {} already exists", Sort::of(holder.kind).title());
                return Err(Error::new(ErrorKind::AlreadyExists, message));
            }
            let lineage = [&namespace.lineage[..], &[entry.id]].concat();
            let renamed = Entry { identifier: to.clone(), lineage, revision: entry.revision + 1, ..entry };
            let mut tx = self.db.begin().await?;
            match tx.swap_entry(&renamed).await {
                Ok(true) => return tx.commit_with(call.receipt(), ()).await,
                Err(error) if error.is_transient() => return Err(error),
                // The entry or the new name changed meanwhile; the next round says how.
                _ => {}
            }
        }
        Err(too_contended())
    }

    /// Returns the entry as it last was. `purge` deletes owned folders in the background, and never a linked one.
    pub async fn drop_entry(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        sort: Sort,
        purge: bool,
    ) -> Result<Entry> {
        let may_restore = sort == Sort::Table && self.settings.undrop_ms > 0;
        self.drop_named(call, warehouse, identifier, sort, purge, may_restore).await
    }

    async fn drop_named(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        sort: Sort,
        purge: bool,
        may_restore: bool,
    ) -> Result<Entry> {
        let _turn = self
            .commit_queues
            .turn(self.entry(call, warehouse, identifier, sort, Level::Manage).await?.id)
            .await;
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let entry = self.entry(call, warehouse, identifier, sort, Level::Manage).await?;
            refuse_if_discovered(&entry)?;
            let purge = purge && entry.shortcut.is_none();
            if purge {
                self.refuse_purge_if_shared(&entry).await?;
            }
            let mut tx = self.db.begin().await?;
            if !tx.hold_entry(&entry).await? {
                continue;
            }
            if may_restore && entry.shortcut.is_none() {
                self.drop_restorably(&mut tx, call, &entry, purge).await?;
            } else {
                self.drop_held(&mut tx, call, &entry, purge).await?;
            }
            return tx.commit_with(call.receipt(), entry).await.inspect(|_| self.jobs.wake());
        }
        Err(too_contended())
    }

    /// Drops an entry that `tx` holds, for good. Wake the jobs once that has committed.
    pub(super) async fn drop_held(&self, tx: &mut Tx, call: &Call, entry: &Entry, purge: bool) -> Result<()> {
        if purge {
            self.discard_conversion(tx, entry.id).await?;
            tx.mark_purging(entry.id).await?;
            Jobs::add(tx, call, &Purge { entry: entry.id }).await?;
        } else {
            self.remove_entry(tx, entry.id).await?;
        }
        Ok(())
    }

    /// Lets go of a managed table, for another catalog to register. Returns it as it last was.
    pub async fn unregister(&self, call: &Call, warehouse: &str, identifier: &Identifier) -> Result<Entry> {
        let entry = self.entry(call, warehouse, identifier, Sort::Table, Level::Manage).await?;
        ensure!(
            entry.shortcut.is_none(),
            "{identifier} is a shortcut, so there is nothing to hand over; drop it instead"
        );
        ensure!(
            entry.kind == Kind::Managed,
            "{identifier} keeps its current version in its folder, so there is nothing to hand over; drop it instead"
        );
        self.open_pointer(entry).await?;
        // Restoring it would give it two owners.
        self.drop_named(call, warehouse, identifier, Sort::Table, false, false).await
    }

    /// Forgets an entry. Of its files, only those that we generated go.
    pub(super) async fn remove_entry(&self, tx: &mut Tx, id: Id) -> Result<()> {
        self.discard_conversion(tx, id).await?;
        tx.delete_entry(id).await
    }

    async fn discard_conversion(&self, tx: &mut Tx, id: Id) -> Result<()> {
        match tx.delete_conversion(id).await? {
            Some(output) => {
                let due = now_ms() + self.settings.translation_grace_ms;
                tx.discard(output.connection, &Garbage::Folder(output.folder), due).await
            }
            None => Ok(()),
        }
    }
}

fn refuse_if_discovered(entry: &Entry) -> Result<()> {
    ensure!(
        !entry.is_discovered(),
        "{} is shown because its namespace follows a folder, so it can't be dropped or renamed by itself. \
         Drop the namespace to unlink the folder, or move {}",
        entry.identifier,
        entry.area.folder
    );
    Ok(())
}
