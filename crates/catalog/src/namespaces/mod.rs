//! Names: warehouses, their namespaces, and finding the tables, views and functions in those.

mod discovery;
mod entries;
mod facts;
mod flat;
mod functions;
mod link_changes;
mod links;
mod protection;
mod survey;
mod unmounted;
mod warehouses;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;

use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::NamespaceName;
use sandur_state::access::{Call, Level};
use sandur_state::events::{EventType, NewEvent};
use sandur_state::{Db, Id, Namespace, Properties, Tx, Warehouse};
use sandur_storage::Location;
use serde::{Deserialize, Serialize};

pub use self::facts::{FollowedFolder, NamespaceFacts};
pub(crate) use self::links::CheckedShortcut;
pub(crate) use self::protection::{IS_PROTECTED, is_protected};
pub(crate) use self::unmounted::refuse_if_table_unmounted;
use self::unmounted::{FOLDER_EMPTY, refuse_if_unmounted};
pub use self::warehouses::DEFAULT_WAREHOUSE;
use crate::areas::default_area;
use crate::connections::Connections;
use crate::folders::Folders;
use crate::locks::Queues;
use crate::paging::{Page, PageRequest};
use crate::properties::check_protection;
use crate::versions::Versions;

/// All of a namespace's keys and values together.
const MAX_PROPERTY_BYTES: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct PropertyChanges {
    pub updated: Vec<String>,
    pub removed: Vec<String>,
    pub missing: Vec<String>,
}

fn no_such_namespace(name: &NamespaceName) -> Error {
    Error::new(ErrorKind::NoSuchNamespace, format!("Namespace does not exist: {name}"))
}

fn check_size(properties: &Properties) -> Result<()> {
    let bytes: usize = properties.iter().map(|(key, value)| key.len() + value.len()).sum();
    ensure!(bytes <= MAX_PROPERTY_BYTES, "A namespace's properties can't exceed {MAX_PROPERTY_BYTES} bytes");
    Ok(())
}

pub(crate) fn refuse_if_read_only(namespace: &Namespace) -> Result<()> {
    match &namespace.link {
        Some(link) if link.read_only => Err(Error::invalid(format!(
            "Namespace {} is a read-only mount of {}; use another namespace",
            namespace.name, link.area.folder
        ))),
        _ => Ok(()),
    }
}

/// Makes whichever levels of `name` are absent. Returns the last, and whether it was made.
pub(crate) async fn ensure_levels(
    tx: &mut Tx,
    call: &Call,
    warehouse: Id,
    name: &NamespaceName,
) -> Result<(Namespace, bool)> {
    let mut lineage = vec![warehouse];
    for above in name.parent().iter().flat_map(NamespaceName::prefixes).collect::<Vec<_>>() {
        lineage = ensure_level(tx, call, &lineage, &above).await?.0.lineage;
    }
    let (namespace, is_new) = ensure_level(tx, call, &lineage, name).await?;
    if is_new {
        name.check_new()?;
    }
    Ok((namespace, is_new))
}

/// As [`Tx::ensure_namespace`], with the event.
async fn ensure_level(
    tx: &mut Tx,
    call: &Call,
    above: &[Id],
    name: &NamespaceName,
) -> Result<(Namespace, bool)> {
    let (namespace, is_new) = tx.ensure_namespace(above, name).await?;
    if is_new {
        tx.record(NewEvent::of_namespace(EventType::NamespaceCreated, &namespace).by(call)).await?;
    }
    Ok((namespace, is_new))
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Namespaces {
    db: Db,
    connections: Arc<Connections>,
    versions: Arc<Versions>,
    folders: Arc<Folders>,
    /// Held while a look that outlasted its listing goes on. By namespace and folder.
    late_looks: Arc<Queues<(), (Id, Location)>>,
}

impl Namespaces {
    pub(crate) fn new(
        db: Db,
        connections: Arc<Connections>,
        versions: Arc<Versions>,
        folders: Arc<Folders>,
    ) -> Self {
        Self { db, connections, versions, folders, late_looks: Arc::default() }
    }

    /// Fails unless the caller holds `level` on the namespace.
    pub async fn require(
        &self,
        call: &Call,
        warehouse: &str,
        name: &NamespaceName,
        level: Level,
    ) -> Result<()> {
        let warehouse = self.warehouse(call, warehouse).await?;
        self.namespace(call, &warehouse, name, Some(level)).await.map(drop)
    }

    /// A namespace that the caller sees and, if `level` is given, holds that grant on.
    pub(crate) async fn namespace(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        name: &NamespaceName,
        level: Option<Level>,
    ) -> Result<Namespace> {
        let found = self.find_namespace(call, warehouse, name).await?;
        let namespace =
            call.caller.reveal(found, |namespace| &namespace.lineage, || no_such_namespace(name))?;
        if let Some(level) = level {
            call.caller.require(level, &namespace.lineage, format_args!("namespace {name}"))?;
        }
        Ok(namespace)
    }

    /// Whether or not the caller sees it.
    #[sandur_core::boxed]
    async fn find_namespace(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        name: &NamespaceName,
    ) -> Result<Option<Namespace>> {
        match self.db.namespace(warehouse.id, name).await? {
            Some(namespace) => Ok(Some(namespace)),
            None => self.discover_namespace(call, warehouse, name).await,
        }
    }

    /// A caller who only passes through a namespace on the way to a grant doesn't see its properties.
    pub async fn namespace_properties(
        &self,
        call: &Call,
        warehouse: &str,
        name: &NamespaceName,
    ) -> Result<Properties> {
        let warehouse = self.warehouse(call, warehouse).await?;
        let Namespace { id, lineage, mut properties, .. } =
            self.namespace(call, &warehouse, name, None).await?;
        if !call.caller.holds(Level::Read, &lineage) {
            return Ok(Properties::new());
        }
        // Trino can't create a table in a namespace that has none.
        properties.entry("location".to_owned()).or_insert(default_area(&warehouse, id)?.folder.to_string());
        Ok(properties)
    }

    pub async fn list_namespaces(
        &self,
        call: &Call,
        warehouse: &str,
        parent: Option<&NamespaceName>,
        page: &PageRequest,
    ) -> Result<Page<NamespaceName>> {
        let warehouse = self.warehouse(call, warehouse).await?;
        let (container, hidden) = match parent {
            Some(parent) => {
                let parent = self.namespace(call, &warehouse, parent, None).await?;
                (parent.id, self.follow_for_listing(&parent, page).await?)
            }
            None => (warehouse.id, HashSet::new()),
        };
        let fetch =
            |after: String, limit| async move { self.db.namespaces_in(container, &after, limit).await };
        let is_listed = |child: &Namespace| !hidden.contains(&child.id) && call.caller.sees(&child.lineage);
        let found = page.collect(fetch, |child| child.name.path(), is_listed).await?;
        Ok(found.map(|child| child.name))
    }

    /// If the namespace follows a folder, a listing's first page looks at that folder again.
    /// Returns the tables and namespaces that the page must leave out.
    async fn follow_for_listing(&self, namespace: &Namespace, page: &PageRequest) -> Result<HashSet<Id>> {
        let looked = match &namespace.link {
            Some(_) if page.is_first() => self.follow_folder(namespace).await,
            Some(link) => refuse_if_unmounted(link).await,
            None => Ok(()),
        };
        match looked {
            Ok(()) => Ok(HashSet::new()),
            Err(error) if error.code() == Some(FOLDER_EMPTY) => self.hidden_while_unmounted(namespace).await,
            Err(error) => Err(error),
        }
    }

    /// Checks that the caller may put something at `name`, by the nearest level of it that exists.
    pub(crate) async fn require_manage_at(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        name: &NamespaceName,
    ) -> Result<Option<Namespace>> {
        let mut nearest = None;
        for prefix in name.prefixes().rev().collect::<Vec<_>>() {
            nearest = self.find_namespace(call, warehouse, &prefix).await?;
            if nearest.is_some() {
                break;
            }
        }
        let lineage =
            nearest.as_ref().map_or(std::slice::from_ref(&warehouse.id), |nearest| &nearest.lineage);
        call.caller.require(Level::Manage, lineage, format_args!("namespace {name} or anything above it"))?;
        Ok(nearest)
    }

    /// Absent parents are made too.
    pub async fn create_namespace(
        &self,
        call: &Call,
        warehouse: &str,
        name: &NamespaceName,
        properties: Properties,
    ) -> Result<Properties> {
        check_size(&properties)?;
        check_protection(&properties)?;
        let warehouse = self.warehouse(call, warehouse).await?;
        if let Some(above) =
            self.require_manage_at(call, &warehouse, name).await?.filter(|nearest| nearest.name != *name)
        {
            refuse_if_read_only(&above)?;
        }
        let mut tx = self.db.begin().await?;
        let (namespace, made) = ensure_levels(&mut tx, call, warehouse.id, name).await?;
        if !made {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("Namespace already exists: {name}")));
        }
        let namespace = Namespace { properties, ..namespace };
        tx.update_namespace(&namespace).await?;
        tx.commit_with(call.receipt(), namespace.properties).await
    }

    pub async fn update_namespace(
        &self,
        call: &Call,
        warehouse: &str,
        name: &NamespaceName,
        updates: Properties,
        mut removals: Vec<String>,
    ) -> Result<PropertyChanges> {
        if let Some(key) = removals.iter().find(|key| updates.contains_key(*key)) {
            return Err(Error::new(
                ErrorKind::Unprocessable,
                format!("Cannot remove and update the same key: {key}"),
            ));
        }
        check_protection(&updates)?;
        let found =
            self.namespace(call, &self.warehouse(call, warehouse).await?, name, Some(Level::Manage)).await?;
        let mut tx = self.db.begin().await?;
        let mut namespace = tx.lock_namespace(found.id).await?.ok_or_else(|| no_such_namespace(name))?;
        removals.sort_unstable();
        removals.dedup();
        let (removed, missing): (Vec<_>, _) =
            removals.into_iter().partition(|key| namespace.properties.contains_key(key));
        namespace.properties.retain(|key, _| removed.binary_search(key).is_err());
        let updated = updates.keys().cloned().collect();
        namespace.properties.extend(updates);
        check_size(&namespace.properties)?;
        tx.update_namespace(&namespace).await?;
        tx.record(NewEvent::of_namespace(EventType::NamespaceUpdated, &namespace).by(call)).await?;
        tx.commit_with(call.receipt(), PropertyChanges { updated, removed, missing }).await
    }

    /// Drops an empty namespace. What a folder shortcut shows doesn't count, and its files aren't touched.
    pub async fn drop_namespace(&self, call: &Call, warehouse: &str, name: &NamespaceName) -> Result<()> {
        let namespace =
            self.namespace(call, &self.warehouse(call, warehouse).await?, name, Some(Level::Manage)).await?;
        ensure!(
            !namespace.link.as_ref().is_some_and(|link| link.discovered),
            "Namespace {name} shows a folder inside its parent's shortcut; drop the parent, or remove the folder"
        );
        let discovered = self.discovered_in(&namespace).await?;
        self.refuse_removal_if_protected(&namespace, &discovered).await?;
        let mut tx = self.db.begin().await?;
        self.forget_discovered(&mut tx, &discovered).await?;
        if !tx.delete_namespace(&namespace).await? {
            return Err(no_such_namespace(name));
        }
        tx.record(NewEvent::of_namespace(EventType::NamespaceDropped, &namespace).by(call)).await?;
        tx.commit_with(call.receipt(), ()).await
    }
}
