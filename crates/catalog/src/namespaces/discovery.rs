//! Keeps a namespace in step with the folder that it follows. Nothing here translates a table.

use std::collections::HashMap;

use sandur_core::error::{Error, ErrorKind, Result};
use sandur_core::names::{Identifier, NamespaceName};
use sandur_state::access::{Call, Level};
use sandur_state::events::{EventType, NewEvent};
use sandur_state::{Area, Entry, FolderLink, Id, Kind, Namespace, Tx, Warehouse};
use sandur_storage::Location;

use super::survey::Survey;
use super::unmounted::{refuse_if_table_unmounted, refuse_if_unmounted};
use super::{Namespaces, ensure_level};
use crate::entry_type::EntryType;
use crate::shortcuts::{Content, Detector, ShortcutOptions, may_name_table};
use crate::versions::EntryChange;

/// What a folder shortcut has put in the database.
#[derive(Default)]
pub(crate) struct Discovered {
    pub(super) tables: Vec<Entry>,
    /// Each with the tables found in it.
    pub(super) namespaces: Vec<(Namespace, Vec<Entry>)>,
}

impl Discovered {
    fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.namespaces.is_empty()
    }

    /// Those that lie directly in the followed one.
    pub(super) fn folders(&self) -> impl Iterator<Item = &Location> {
        let links = self.namespaces.iter().filter_map(|(namespace, _)| namespace.link.as_ref());
        self.tables.iter().map(|table| &table.area.folder).chain(links.map(|link| &link.area.folder))
    }

    pub(super) fn all_tables(self) -> impl Iterator<Item = Entry> {
        self.tables.into_iter().chain(self.namespaces.into_iter().flat_map(|(_, tables)| tables))
    }
}

impl Namespaces {
    /// Adds the tables and namespaces that have appeared in a followed folder, and removes those that have gone.
    /// Fails with `folder-empty`, and removes nothing, if their disk seems not to be mounted.
    #[sandur_core::boxed]
    pub(super) async fn follow_folder(&self, namespace: &Namespace) -> Result<()> {
        let Some(link) = &namespace.link else { return Ok(()) };
        // Read first: whatever another request adds during the survey must not be taken for gone.
        let mut known = self.discovered_in(namespace).await?;
        if !known.is_empty() {
            refuse_if_unmounted(link).await?;
        }
        let Survey { mut found, unexamined } = self.survey(namespace, link, &known).await?;
        let mut is_gone = |folder: &Location, known: Content| match found.get(folder) {
            Some(Ok(content)) if *content != known => true,
            Some(_) => found.remove(folder).is_none(),
            None => !unexamined.contains(folder),
        };
        known.tables.retain(|table| is_gone(&table.area.folder, Content::Table(table.kind)));
        for (child, tables) in std::mem::take(&mut known.namespaces) {
            // A subfolder may be the mount point of another disk.
            if let Some(below) = &child.link
                && is_gone(&below.area.folder, Content::Tables)
                && refuse_if_unmounted(below).await.is_ok()
            {
                known.namespaces.push((child, tables));
            }
        }
        if !known.is_empty() {
            // The disk may have gone during the survey.
            refuse_if_unmounted(link).await?;
            let mut tx = self.db.begin().await?;
            self.forget_discovered(&mut tx, &known).await?;
            tx.commit().await?;
        }
        self.add_found(namespace, link, found).await
    }

    pub(super) async fn add_found(
        &self,
        namespace: &Namespace,
        link: &FolderLink,
        found: HashMap<Location, Result<Content>>,
    ) -> Result<()> {
        let has_new_table = found.values().any(|content| matches!(content, Ok(Content::Table(_))));
        let ours = if has_new_table { self.our_folders_near(&link.area.folder).await? } else { Vec::new() };
        for (folder, content) in found {
            match content {
                Ok(Content::Table(_)) if ours.iter().any(|our| our.overlaps_as_stored(&folder)) => {}
                Ok(Content::Table(kind)) => self.add_table(namespace, link, folder, kind).await?,
                Ok(Content::Tables) => self.add_namespace(namespace, link, folder).await?,
                Ok(Content::Nothing) => {}
                Err(error) => tracing::warn!(%folder, %error, "cannot tell whether a folder is a table"),
            }
        }
        Ok(())
    }

    /// Follows each folder that the caller sees in the warehouse or namespace `root`. A failure is only logged.
    pub(crate) async fn follow_folders_below(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        root: Id,
    ) -> Result<()> {
        // Shortcuts first, since following them is what finds the namespaces inside.
        for discovered in [false, true] {
            for namespace in self.db.linked_namespaces(warehouse.id).await? {
                let due = namespace.link.as_ref().is_some_and(|link| link.discovered == discovered);
                if due
                    && namespace.lineage.contains(&root)
                    && call.caller.sees(&namespace.lineage)
                    && let Err(error) = self.follow_folder(&namespace).await
                {
                    tracing::warn!(namespace = %namespace.name, %error, "cannot look at a followed folder");
                }
            }
        }
        Ok(())
    }

    /// Looks in the followed folder for a table that the database doesn't have.
    #[sandur_core::boxed]
    pub(super) async fn discover_table(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        identifier: &Identifier,
    ) -> Result<Option<Entry>> {
        let Some(namespace) = self.find_namespace(call, warehouse, &identifier.namespace).await? else {
            return Ok(None);
        };
        let Some((link, folder, Content::Table(kind))) =
            self.look_in(call, &namespace, &identifier.name, false).await?
        else {
            return Ok(None);
        };
        if !self.our_folders_near(&folder).await?.is_empty() {
            return Ok(None);
        }
        self.add_table(&namespace, link, folder, kind).await?;
        self.db.entry_named(&warehouse.name, identifier).await
    }

    /// Looks in the parent's followed folder for a namespace that the database doesn't have.
    pub(super) async fn discover_namespace(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        name: &NamespaceName,
    ) -> Result<Option<Namespace>> {
        let Some(parent) = name.parent() else { return Ok(None) };
        let Some(parent) = self.db.namespace(warehouse.id, &parent).await? else { return Ok(None) };
        let Some((link, folder, Content::Tables)) =
            self.look_in(call, &parent, name.last_level(), true).await?
        else {
            return Ok(None);
        };
        self.add_namespace(&parent, link, folder).await?;
        self.db.namespace(warehouse.id, name).await
    }

    async fn look_in<'a>(
        &self,
        call: &Call,
        namespace: &'a Namespace,
        name: &str,
        nested: bool,
    ) -> Result<Option<(&'a FolderLink, Location, Content)>> {
        let Some(link) = &namespace.link else { return Ok(None) };
        if !call.caller.holds(Level::Read, &namespace.lineage) || !may_name_table(name) {
            return Ok(None);
        }
        let Ok(folder) = link.area.folder.join(name) else { return Ok(None) };
        if folder.listed_in(&link.area.folder).ok().as_ref() != Some(&folder) {
            return Ok(None);
        }
        let store = self.connections.store_of([&link.area]).await?;
        let options = ShortcutOptions::at(link, &folder)?;
        let content = Detector { store: &store, options: &options }
            .content_of(&folder, nested && !link.discovered)
            .await?;
        Ok(Some((link, folder, content)))
    }

    /// The overlapping folders of owned tables, and of dropped ones that can be restored. They keep their own
    /// grants, so a followed folder doesn't show them.
    async fn our_folders_near(&self, folder: &Location) -> Result<Vec<Location>> {
        let tables = self.db.tables_overlapping(folder).await?;
        Ok(tables.into_iter().filter(|table| table.shortcut.is_none()).map(|table| table.folder).collect())
    }

    /// Those of `tables` that a namespace which followed `folder` would show.
    pub(crate) async fn shown_when_followed(
        &self,
        folder: &Location,
        tables: Vec<Location>,
    ) -> Result<Vec<Location>> {
        let ours = self.our_folders_near(folder).await?;
        let mut shown = Vec::new();
        for table in tables {
            if ours.iter().any(|our| our.overlaps_as_stored(&table)) {
                continue;
            }
            match self.folders.check_linkable(&table).await {
                Ok(()) => shown.push(table),
                Err(error) if error.kind() == ErrorKind::Invalid => {}
                Err(error) => return Err(error),
            }
        }
        Ok(shown)
    }

    /// Does nothing if the name is taken, or the folder is one that can't be linked.
    async fn add_table(
        &self,
        namespace: &Namespace,
        link: &FolderLink,
        folder: Location,
        kind: Kind,
    ) -> Result<()> {
        match self.folders.check_linkable(&folder).await {
            Err(error) if error.kind() == ErrorKind::Invalid => return Ok(()),
            checked => checked?,
        }
        let identifier = Identifier::new(namespace.name.clone(), folder.name().to_owned())?;
        let mut tx = self.db.begin().await?;
        let Some(current) = lock_link(&mut tx, namespace, link).await? else { return Ok(()) };
        if ShortcutOptions::at(&current, &folder)?.source_format
            != ShortcutOptions::at(link, &folder)?.source_format
        {
            return Err(Error::unavailable(format!(
                "The options of {identifier} were changed meanwhile; try again"
            )));
        }
        let area = Area { folder: folder.clone(), connection: link.area.connection };
        let entry = Entry {
            extra_areas: current.extra_roots_at(&folder).to_vec(),
            shortcut: Some(current.shortcut_at(&folder)),
            ..Entry::new(Id::generate(), &namespace.lineage, identifier, kind, area)
        };
        let call = Call::system("discovery");
        if self.versions.publish(&call, EntryChange::Create(&entry), Some(&mut tx)).await?.into_result()? {
            tx.commit().await?;
        }
        Ok(())
    }

    async fn add_namespace(&self, parent: &Namespace, link: &FolderLink, folder: Location) -> Result<()> {
        let Ok(name) = parent.name.child(folder.name()) else { return Ok(()) };
        let mut tx = self.db.begin().await?;
        let Some(current) = lock_link(&mut tx, parent, link).await? else { return Ok(()) };
        let call = Call::system("discovery");
        let (namespace, _) = ensure_level(&mut tx, &call, &parent.lineage, &name).await?;
        if namespace.link.is_none() {
            let event = NewEvent::of_namespace(EventType::ShortcutCreated, &namespace).by(&call);
            tx.update_namespace(&Namespace { link: Some(current.below(folder)), ..namespace }).await?;
            tx.record(event).await?;
        }
        tx.commit().await
    }

    pub(super) async fn discovered_in(&self, namespace: &Namespace) -> Result<Discovered> {
        let mut discovered = Discovered::default();
        if namespace.link.is_some() {
            discovered.tables = self.discovered_tables(namespace.id).await?;
            for child in self.db.namespaces_in(namespace.id, "", i64::MAX).await? {
                if child.link.as_ref().is_some_and(|link| link.discovered) {
                    let tables = self.discovered_tables(child.id).await?;
                    discovered.namespaces.push((child, tables));
                }
            }
        }
        Ok(discovered)
    }

    async fn discovered_tables(&self, namespace: Id) -> Result<Vec<Entry>> {
        Ok(self.db.linked_entries(namespace).await?.into_iter().filter(Entry::is_discovered).collect())
    }

    /// A discovered namespace in which someone has made something stays, as an ordinary one.
    pub(super) async fn forget_discovered(&self, tx: &mut Tx, discovered: &Discovered) -> Result<()> {
        for table in &discovered.tables {
            self.forget_table(table, Some(&mut *tx)).await?;
        }
        for (namespace, tables) in &discovered.namespaces {
            for table in tables {
                self.forget_table(table, Some(&mut *tx)).await?;
            }
            // Another request may have found the folder gone too.
            if tx.lock_namespace(namespace.id).await?.is_none_or(|locked| locked.link.is_none()) {
                continue;
            }
            let is_deleted = tx.unlink_namespace(namespace.id).await?;
            let event_type =
                if is_deleted { EventType::NamespaceDropped } else { EventType::ShortcutDropped };
            tx.record(NewEvent::of_namespace(event_type, namespace).by(&Call::system("discovery"))).await?;
        }
        Ok(())
    }

    async fn forget_table(&self, table: &Entry, tx: Option<&mut Tx>) -> Result<()> {
        let call = Call::system("discovery");
        let outcome = self.versions.publish(&call, EntryChange::Forget(table), tx).await?;
        outcome.into_result().map(drop)
    }

    /// A discovered table whose folder no longer holds it doesn't exist. It keeps its grants if its disk seems to be gone.
    pub(crate) async fn refuse_if_vanished(&self, entry: &Entry) -> Result<()> {
        if !entry.is_discovered() {
            return Ok(());
        }
        let store = self.connections.store_of([&entry.area]).await?;
        let options = ShortcutOptions::of(entry)?;
        let found = Detector { store: &store, options: &options }.table_at(&entry.area.folder).await;
        if !found.is_ok_and(|kind| kind != Some(entry.kind)) {
            return Ok(());
        }
        let absent = EntryType::Table.absent(&entry.identifier);
        if let Err(unmounted) = refuse_if_table_unmounted(entry).await {
            return Err(absent.with_hint(unmounted.message()));
        }
        self.forget_table(entry, None).await?;
        Err(absent)
    }
}

/// The namespace's link as it is now, if it still follows the folder of `seen`. A change of its options waits for
/// `tx`, and so misses nothing that is added there.
async fn lock_link(tx: &mut Tx, namespace: &Namespace, seen: &FolderLink) -> Result<Option<FolderLink>> {
    let link = tx.lock_namespace(namespace.id).await?.and_then(|namespace| namespace.link);
    Ok(link.filter(|link| link.area == seen.area))
}
