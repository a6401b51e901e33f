//! Finding and listing tables and views, and finding the place for a new one.

use std::collections::HashSet;

use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::access::{Call, Level};
use sandur_state::{Entry, EntryName, Id, Namespace, Warehouse};

use super::warehouses::is_bucket_name;
use super::{Namespaces, refuse_if_read_only};
use crate::capacity::count_against;
use crate::entry_type::EntryType;
use crate::paging::{Page, PageRequest};

impl Namespaces {
    /// Of the tables and views among `ids` that the caller sees, in no order. One query.
    pub async fn names_of_entries(&self, call: &Call, ids: &[Id]) -> Result<Vec<EntryName>> {
        let mut found = self.db.entry_names_among(ids).await?;
        found.retain(|entry| call.caller.sees(&entry.lineage));
        Ok(found)
    }

    /// A table or view on which the caller holds `level`. One query, when it is there.
    #[sandur_core::boxed]
    pub async fn entry(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        entry_type: EntryType,
        level: Level,
    ) -> Result<Entry> {
        let stored =
            if is_bucket_name(warehouse) { self.db.entry_named(warehouse, identifier).await? } else { None };
        let found = match stored {
            Some(entry) if call.caller.sees(&entry.lineage) => Some(entry),
            stored => {
                let mark = |error: Error| if stored.is_some() { error.into_denial() } else { error };
                // Boxed, so that it doesn't enlarge the future of every load.
                let warehouse = Box::pin(self.warehouse(call, warehouse)).await.map_err(mark)?;
                match stored {
                    None if entry_type == EntryType::Table => {
                        self.discover_table(call, &warehouse, identifier).await?
                    }
                    stored => stored,
                }
            }
        };
        let found = found.filter(|entry| EntryType::of(entry.kind) == entry_type);
        let entry = call.caller.reveal(found, |entry| &entry.lineage, || entry_type.absent(identifier))?;
        call.caller.require(level, &entry.lineage, identifier)?;
        call.check_expected(identifier, entry.id)?;
        count_against(entry.area.connection, Some(entry.id))?;
        Ok(entry)
    }

    /// Fails unless it exists. Translates nothing.
    pub async fn check_exists(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        entry_type: EntryType,
    ) -> Result<()> {
        self.refuse_if_vanished(&self.entry(call, warehouse, identifier, entry_type, Level::Read).await?)
            .await
    }

    pub async fn list(
        &self,
        call: &Call,
        warehouse: &str,
        name: &NamespaceName,
        entry_type: EntryType,
        page: &PageRequest,
    ) -> Result<Page<Identifier>> {
        let warehouse = self.warehouse(call, warehouse).await?;
        let namespace = self.namespace(call, &warehouse, name, None).await?;
        let hidden = match entry_type {
            EntryType::Table => self.follow_for_listing(&namespace, page).await?,
            EntryType::View => HashSet::new(),
        };
        let (id, sees_all) = (namespace.id, call.caller.holds(Level::Read, &namespace.lineage));
        let fetch = |after: String, limit| async move {
            self.db.entry_names(id, entry_type == EntryType::View, &after, limit).await
        };
        let is_listed =
            |&(id, _): &(Id, String)| !hidden.contains(&id) && (sees_all || call.caller.sees(&[id]));
        let found = page.collect(fetch, |(_, name)| name.clone(), is_listed).await?;
        Ok(found.map(|(_, entry_name)| Identifier { namespace: name.clone(), name: entry_name }))
    }

    /// The namespace in which the caller wants to put `identifier`, and whatever has that name now.
    pub(crate) async fn place_for(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        identifier: &Identifier,
    ) -> Result<(Namespace, Option<Entry>)> {
        let namespace = match self.namespace(call, warehouse, &identifier.namespace, Some(Level::Write)).await
        {
            Err(absent) if absent.kind() == ErrorKind::NoSuchNamespace => {
                // Some callers go on to make the namespace.
                identifier.check_new()?;
                return Err(absent);
            }
            found => found?,
        };
        let holder = match self.db.entry_named(&warehouse.name, identifier).await? {
            None if namespace.link.is_some() => self.discover_table(call, warehouse, identifier).await?,
            holder => holder,
        };
        if holder.is_none() {
            refuse_if_read_only(&namespace)?;
            identifier.check_new()?;
        }
        Ok((namespace, holder))
    }
}
