//! Finding whatever a grant can be on.

use super::{Catalog, Sort};
use crate::access::{Call, Level};
use crate::error::Result;
use crate::state::{Object, ObjectName};

impl Catalog {
    /// An object that the caller sees.
    pub async fn object(&self, call: &Call, name: ObjectName) -> Result<Object> {
        let lineage = match &name {
            ObjectName::Connection(name) => vec![self.connection(call, name).await?.id],
            ObjectName::Warehouse(name) => vec![self.warehouse(call, name).await?.id],
            ObjectName::Namespace(warehouse, name) => {
                self.namespace(call, &self.warehouse(call, warehouse).await?, name, None).await?.lineage
            }
            ObjectName::Table(warehouse, name) => {
                self.entry(call, warehouse, name, Sort::Table, Level::Read).await?.lineage
            }
            ObjectName::View(warehouse, name) => {
                self.entry(call, warehouse, name, Sort::View, Level::Read).await?.lineage
            }
        };
        Ok(Object { name, lineage })
    }
}
