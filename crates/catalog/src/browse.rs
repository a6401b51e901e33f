//! What a namespace holds, for people. A page costs the same however much there is.

use sandur_core::error::{Error, Result};
use sandur_core::names::NamespaceName;
use sandur_state::access::{Call, Level};
use sandur_state::{BrowsedEntry, Id, Kind, Namespace, Properties};
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use crate::Catalog;
use crate::convert::{ConversionError, Status, recorded_status};
use crate::kinds::format_of_kind;
use crate::objects::level_on;
use crate::paging::{Page, PageRequest};
use crate::search::SearchResultKind;
use crate::shortcuts::{Format, ShortcutOptions, ShortcutSpec};

/// Starts a page's key if that is the name of a table or view. No namespace holds it.
const BEFORE_NAME: char = '\n';

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct NamespaceListing {
    /// The caller's. Null for one who only has grants further down, and gets no `properties`, `shortcut` or `problem`.
    pub level: Option<Level>,
    #[schema(value_type = Object)]
    pub properties: Properties,
    /// Set if the namespace follows a folder.
    pub shortcut: Option<ShortcutSpec>,
    /// Whether it is a mount, in which nothing can be made.
    pub read_only: bool,
    /// Why its folder can't be read. `items` then has what was last found there.
    #[serde(serialize_with = "serialize_problem")]
    #[schema(value_type = Option<ConversionError>)]
    pub problem: Option<Error>,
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
    /// Of a table: why the background check could not read its log or metadata, however the conversion went.
    #[serde(serialize_with = "serialize_problem")]
    #[schema(value_type = Option<ConversionError>)]
    pub problem: Option<Error>,
}

fn serialize_problem<S: Serializer>(
    problem: &Option<Error>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    problem.as_ref().map(ConversionError::from).serialize(serializer)
}

impl NamespaceItem {
    fn of_namespace(namespace: &Namespace) -> Self {
        Self {
            kind: SearchResultKind::Namespace,
            name: namespace.name.last_level().to_owned(),
            format: None,
            table_kind: None,
            linked: namespace.link.is_some(),
            conversion: None,
            problem: None,
        }
    }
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

    fn into_item(self) -> Result<NamespaceItem> {
        let entry = match self {
            Self::Entry(entry) => entry,
            Self::Namespace(namespace) => return Ok(NamespaceItem::of_namespace(&namespace)),
        };
        let mut item = NamespaceItem {
            kind: SearchResultKind::View,
            name: entry.name,
            format: Some(format_of_kind(entry.kind)),
            table_kind: None,
            linked: entry.is_linked,
            conversion: None,
            problem: entry.source_problem,
        };
        if entry.kind != Kind::View {
            let recorded = recorded_status(entry.conversion_record.as_deref())?;
            item.kind = SearchResultKind::Table;
            item.table_kind = Some(entry.kind);
            item.conversion = Some(if entry.is_converting { Status::Running } else { recorded });
        }
        Ok(item)
    }
}

impl Catalog {
    /// The namespaces at a warehouse's top that the caller sees.
    pub async fn browse_warehouse(
        &self,
        call: &Call,
        warehouse: &str,
        page: &PageRequest,
    ) -> Result<Page<NamespaceItem>> {
        let id = self.namespaces.warehouse(call, warehouse).await?.id;
        let fetch = |after: String, limit| async move { self.db.namespaces_in(id, &after, limit).await };
        let found = page.collect(fetch, |it| it.name.path(), |it| call.caller.sees(&it.lineage)).await?;
        Ok(found.map(|namespace| NamespaceItem::of_namespace(&namespace)))
    }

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
        let problem = if page.is_first() {
            self.namespaces.follow_folder_if_small(&namespace).await?
        } else {
            self.namespaces.known_folder_problem(&namespace).await?
        };
        let level = level_on(call, &namespace.lineage);
        let sees_all = level.is_some();
        let id = namespace.id;
        let fetch = |after: String, limit: i64| self.children(id, sees_all, after, limit);
        let is_seen = |child: &Child| match child {
            Child::Namespace(namespace) => call.caller.sees(&namespace.lineage),
            Child::Entry(entry) => sees_all || call.caller.sees(&[entry.id]),
        };
        let children = page.collect(fetch, Child::key, is_seen).await?;
        let items = children.items.into_iter().map(Child::into_item);
        let mut listing = NamespaceListing {
            level,
            properties: namespace.properties,
            shortcut: None,
            read_only: false,
            problem: problem.filter(|_| sees_all),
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
