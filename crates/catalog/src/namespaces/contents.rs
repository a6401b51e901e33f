//! A namespace as a person browses it: what it is, and one page each of its namespaces, tables and views.

use sandur_core::error::{Error, Result};
use sandur_core::names::NamespaceName;
use sandur_state::access::{Call, Level};
use sandur_state::{Id, ListedEntry, Namespace, Properties};
use sandur_storage::Location;

use super::Namespaces;
use crate::paging::{Page, PageRequest};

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

pub struct ContentsRequest {
    pub namespaces: PageRequest,
    pub tables: PageRequest,
    pub views: PageRequest,
}

pub struct ChildNamespace {
    pub name: NamespaceName,
    pub follows_folder: bool,
}

pub struct Contents {
    pub namespaces: Page<ChildNamespace>,
    pub tables: Page<ListedEntry>,
    pub views: Page<ListedEntry>,
    /// Why the followed folder couldn't be looked at. The lists then have what was last found in it.
    pub folder_failure: Option<Error>,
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

    /// What the caller sees in a namespace, or without `name` at the top of the warehouse.
    #[sandur_core::boxed]
    pub async fn contents(
        &self,
        call: &Call,
        warehouse: &str,
        name: Option<&NamespaceName>,
        pages: &ContentsRequest,
    ) -> Result<Contents> {
        let warehouse = self.warehouse(call, warehouse).await?;
        let mut container = warehouse.id;
        let mut sees_all = false;
        let mut folder_failure = None;
        if let Some(name) = name {
            let namespace = self.namespace(call, &warehouse, name, None).await?;
            if pages.namespaces.is_first() && pages.tables.is_first() {
                folder_failure = self.follow_folder(&namespace).await.err();
            }
            container = namespace.id;
            sees_all = call.caller.holds(Level::Read, &namespace.lineage);
        }
        Ok(Contents {
            namespaces: self.child_namespaces(call, container, &pages.namespaces).await?,
            tables: self.listed_entries(call, container, false, sees_all, &pages.tables).await?,
            views: self.listed_entries(call, container, true, sees_all, &pages.views).await?,
            folder_failure,
        })
    }

    async fn child_namespaces(
        &self,
        call: &Call,
        container: Id,
        page: &PageRequest,
    ) -> Result<Page<ChildNamespace>> {
        let fetch =
            |after: String, limit| async move { self.db.namespaces_in(container, &after, limit).await };
        let found =
            page.collect(fetch, |child| child.name.path(), |child| call.caller.sees(&child.lineage)).await?;
        Ok(found.map(|child| ChildNamespace { follows_folder: child.link.is_some(), name: child.name }))
    }

    async fn listed_entries(
        &self,
        call: &Call,
        container: Id,
        views: bool,
        sees_all: bool,
        page: &PageRequest,
    ) -> Result<Page<ListedEntry>> {
        let fetch = |after: String, limit| async move {
            self.db.listed_entries(container, views, &after, limit).await
        };
        page.collect(fetch, |entry| entry.name.clone(), |entry| sees_all || call.caller.sees(&[entry.id]))
            .await
    }
}
