//! What a namespace holds, for people. A page costs the same however much there is.

use std::collections::HashSet;

use sandur_core::clock::now_ms;
use sandur_core::error::Result;
use sandur_core::names::NamespaceName;
use sandur_state::access::{Call, Level};
use sandur_state::{BrowsedEntry, Id, Kind, Namespace, Properties};
use serde::Serialize;
use utoipa::ToSchema;

use crate::Catalog;
use crate::convert::{Status, recorded_status};
use crate::kinds::format_of_kind;
use crate::objects::level_on;
use crate::paging::PageRequest;
use crate::search::SearchResultKind;
use crate::shortcuts::{Format, ShortcutOptions, ShortcutSpec};

/// Starts a page's key if that is the name of a table or view. No namespace holds it.
const BEFORE_NAME: char = '\n';

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct NamespaceListing {
    /// The caller's. Null for one who only has grants further down, and gets no `properties` or `shortcut`.
    pub level: Option<Level>,
    #[schema(value_type = Object)]
    pub properties: Properties,
    /// Set if the namespace follows a folder.
    pub shortcut: Option<ShortcutSpec>,
    /// Whether it is a mount, in which nothing can be made.
    pub read_only: bool,
    /// The namespaces in order, and then the tables and views in order.
    pub items: Vec<NamespaceItem>,
    pub next_page_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct NamespaceItem {
    pub kind: SearchResultKind,
    /// Of a namespace, its last level.
    pub name: String,
    pub format: Option<Format>,
    /// Of a table: `managed`, `delta`, `iceberg-folder` or `remote`.
    #[schema(value_type = Option<String>)]
    pub table_kind: Option<Kind>,
    /// Whether it is a linked table, or a namespace that follows a folder.
    pub linked: bool,
    /// Of a table: how its last conversion went.
    pub conversion: Option<Status>,
}

enum Child {
    Namespace(Box<Namespace>),
    Entry(BrowsedEntry),
}

impl Child {
    fn key(&self) -> String {
        match self {
            Self::Namespace(namespace) => namespace.name.path(),
            Self::Entry(entry) => format!("{BEFORE_NAME}{}", entry.name),
        }
    }

    fn into_item(self, converting: &HashSet<Id>) -> Result<NamespaceItem> {
        let entry = match self {
            Self::Entry(entry) => entry,
            Self::Namespace(namespace) => {
                return Ok(NamespaceItem {
                    kind: SearchResultKind::Namespace,
                    name: namespace.name.last_level().to_owned(),
                    format: None,
                    table_kind: None,
                    linked: namespace.link.is_some(),
                    conversion: None,
                });
            }
        };
        let mut item = NamespaceItem {
            kind: SearchResultKind::View,
            name: entry.name,
            format: Some(format_of_kind(entry.kind)),
            table_kind: None,
            linked: entry.is_linked,
            conversion: None,
        };
        if entry.kind != Kind::View {
            let recorded = recorded_status(entry.conversion_record.as_deref())?;
            item.kind = SearchResultKind::Table;
            item.table_kind = Some(entry.kind);
            item.conversion = Some(if converting.contains(&entry.id) { Status::Running } else { recorded });
        }
        Ok(item)
    }
}

impl Catalog {
    /// Converts nothing.
    #[sandur_core::boxed]
    pub async fn browse(
        &self,
        call: &Call,
        warehouse: &str,
        name: &NamespaceName,
        page: &PageRequest,
    ) -> Result<NamespaceListing> {
        let namespace = self.namespaces.visible(call, warehouse, name).await?;
        if page.is_first() {
            self.namespaces.follow_folder_if_small(&namespace).await?;
        }
        let level = level_on(call, &namespace.lineage);
        let sees_all = level.is_some();
        let id = namespace.id;
        let fetch = |after: String, limit: i64| self.children(id, sees_all, after, limit);
        let is_seen = |child: &Child| match child {
            Child::Namespace(namespace) => call.caller.sees(&namespace.lineage),
            Child::Entry(entry) => sees_all || call.caller.sees(&[entry.id]),
        };
        let children = page.collect(fetch, Child::key, is_seen).await?;
        let converting: HashSet<Id> =
            self.db.live_runs(now_ms()).await?.iter().map(|run| run.entry).collect();
        let items = children.items.into_iter().map(|child| child.into_item(&converting));
        let mut listing = NamespaceListing {
            level,
            properties: namespace.properties,
            shortcut: None,
            read_only: false,
            items: items.collect::<Result<_>>()?,
            next_page_token: children.next_token,
        };
        if sees_all && let Some(link) = namespace.link {
            let options = ShortcutOptions::from_stored(&link.options)?;
            listing.read_only = link.read_only;
            listing.shortcut = Some(ShortcutSpec {
                namespace: namespace.name,
                name: None,
                location: link.area.folder,
                options,
            });
        }
        Ok(listing)
    }

    async fn children(&self, namespace: Id, sees_all: bool, after: String, limit: i64) -> Result<Vec<Child>> {
        let mut children = Vec::new();
        let after_name = after.strip_prefix(BEFORE_NAME);
        if after_name.is_none() {
            let namespaces = self.db.namespaces_in(namespace, &after, limit).await?;
            children.extend(namespaces.into_iter().map(Box::new).map(Child::Namespace));
        }
        let room = limit - children.len() as i64;
        if room > 0 {
            let entries =
                self.db.browse_entries(namespace, !sees_all, after_name.unwrap_or_default(), room).await?;
            children.extend(entries.into_iter().map(Child::Entry));
        }
        Ok(children)
    }
}
