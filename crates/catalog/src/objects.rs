//! Finding whatever a grant can be on.

use sandur_core::error::Result;
use sandur_state::access::{Call, Level};
use sandur_state::{Grant, Id, Object, ObjectName};

use crate::Catalog;
use crate::entry_type::EntryType;
use crate::paging::{Page, PageRequest};

/// The highest level that the caller holds on the object with this lineage.
pub fn level_on(call: &Call, lineage: &[Id]) -> Option<Level> {
    [Level::Manage, Level::Write, Level::Read].into_iter().find(|&level| call.caller.holds(level, lineage))
}

impl Catalog {
    /// The grants on an object that the caller manages, and those that it inherits from what they manage above it.
    pub async fn grants_on(
        &self,
        call: &Call,
        name: ObjectName,
        role: Option<&str>,
        page: &PageRequest,
    ) -> Result<Page<Grant>> {
        let object = self.object(call, name).await?;
        call.caller.require(Level::Manage, &object.lineage, &object.name)?;
        let mut grants = Vec::new();
        for id in object.lineage {
            grants.extend(self.db.grants_on(id).await?);
        }
        grants.retain(|grant| call.caller.holds(Level::Manage, &grant.object.lineage));
        grants.retain(|grant| role.is_none_or(|role| grant.role == role));
        grants.sort_by_key(|grant| grant.id);
        Ok(page.of(grants, |grant| grant.id.to_string()))
    }

    /// An object that the caller sees.
    pub async fn object(&self, call: &Call, name: ObjectName) -> Result<Object> {
        let lineage = match &name {
            ObjectName::Connection(name) => vec![self.connections.named(call, name).await?.id],
            ObjectName::Warehouse(name) => vec![self.namespaces.warehouse(call, name).await?.id],
            ObjectName::Namespace(warehouse, name) => {
                self.namespaces
                    .namespace(call, &self.namespaces.warehouse(call, warehouse).await?, name, None)
                    .await?
                    .lineage
            }
            ObjectName::Table(warehouse, name) => {
                self.namespaces.entry(call, warehouse, name, EntryType::Table, Level::Read).await?.lineage
            }
            ObjectName::View(warehouse, name) => {
                self.namespaces.entry(call, warehouse, name, EntryType::View, Level::Read).await?.lineage
            }
        };
        Ok(Object { name, lineage })
    }
}
