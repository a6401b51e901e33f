//! What a namespace is, apart from what it holds.

use sandur_core::error::Result;
use sandur_core::names::NamespaceName;
use sandur_state::access::{Call, Level};
use sandur_state::{Id, Namespace, Properties};
use sandur_storage::Location;

use super::Namespaces;

/// A caller who only passes through on the way to a grant gets no properties and no folder.
pub struct NamespaceFacts {
    /// The ids from the warehouse down to the namespace.
    pub lineage: Vec<Id>,
    pub properties: Properties,
    pub folder: Option<FollowedFolder>,
}

pub struct FollowedFolder {
    pub location: Location,
    /// Nothing else may be created in the namespace.
    pub is_read_only: bool,
    /// It was found in the folder that its parent follows.
    pub is_discovered: bool,
}

impl Namespaces {
    pub async fn facts(&self, call: &Call, warehouse: &str, name: &NamespaceName) -> Result<NamespaceFacts> {
        let warehouse = self.warehouse(call, warehouse).await?;
        let Namespace { lineage, properties, link, .. } =
            self.namespace(call, &warehouse, name, None).await?;
        if !call.caller.holds(Level::Read, &lineage) {
            return Ok(NamespaceFacts { lineage, properties: Properties::new(), folder: None });
        }
        let folder = link.map(|link| FollowedFolder {
            location: link.area.folder,
            is_read_only: link.read_only,
            is_discovered: link.discovered,
        });
        Ok(NamespaceFacts { lineage, properties, folder })
    }
}
