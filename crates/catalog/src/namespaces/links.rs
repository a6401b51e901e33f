//! Making and listing shortcuts and mounts.

use futures::{StreamExt, TryStreamExt, stream};
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::{Identifier, NamespaceName, check_new_name};
use sandur_iceberg::folder::{MetadataListing, split_location};
use sandur_state::access::{Call, Level};
use sandur_state::events::{EventType, NewEvent};
use sandur_state::{Area, Entry, FolderLink, Id, Kind, Namespace, Shortcut, Tx, Warehouse};
use sandur_storage::{GenerateIn, Location};

use super::warehouses::DEFAULT_WAREHOUSE;
use super::{Namespaces, ensure_levels, refuse_if_read_only};
use crate::entry_type::EntryType;
use crate::folders::Purpose;
use crate::paging::{Page, PageRequest};
use crate::shortcuts::{Detector, LinkedIceberg, ShortcutOptions, ShortcutSpec};
use crate::versions::{EntryChange, Versions};

const MAX_SHORTCUTS_IN_REQUEST: usize = 10_000;
const CONCURRENT_CHECKS: usize = 16;

/// A shortcut whose grants, folders and content have been checked.
pub(crate) struct CheckedShortcut {
    pub spec: ShortcutSpec,
    pub area: Area,
    pub extra_roots: Vec<Area>,
    /// `None` for a folder of tables.
    pub table: Option<(Identifier, Kind)>,
    pub pinned: Option<Location>,
    linked_by_writer: bool,
}

impl Namespaces {
    /// Makes all of the shortcuts or none, and any namespace that is absent. Also gives the new tables' ids.
    pub(crate) async fn link(
        &self,
        call: &Call,
        warehouse: &str,
        specs: Vec<ShortcutSpec>,
    ) -> Result<(Vec<ShortcutSpec>, Vec<Id>)> {
        ensure!(
            specs.len() <= MAX_SHORTCUTS_IN_REQUEST,
            "A request can't link more than {MAX_SHORTCUTS_IN_REQUEST} shortcuts"
        );
        let warehouse = self.warehouse(call, warehouse).await?;
        let checks = stream::iter(specs).map(|spec| self.check_shortcut(call, &warehouse, spec));
        let checked: Vec<_> = checks.buffered(CONCURRENT_CHECKS).try_collect().await?;
        let mut tx = self.db.begin().await?;
        let mut tables = Vec::new();
        for shortcut in &checked {
            tables.extend(store_shortcut(&self.versions, &mut tx, call, warehouse.id, shortcut).await?);
        }
        let specs = checked.into_iter().map(|shortcut| shortcut.spec).collect();
        Ok((tx.commit_with(call.receipt(), specs).await?, tables))
    }

    pub(crate) async fn check_shortcut(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        spec: ShortcutSpec,
    ) -> Result<CheckedShortcut> {
        if let Some(nearest) = self.require_manage_at(call, warehouse, &spec.namespace).await? {
            refuse_if_read_only(&nearest)?;
        }
        spec.options.check()?;
        let (folder, pinned) = split_location(&spec.location);
        ensure!(pinned.is_none() || spec.name.is_some(), "A shortcut to a metadata file needs a `name`");
        let area = self.folders.reach(call, &folder, Purpose::Link).await?;
        let extra_roots = self.reach_extra_roots(call, &spec.options).await?;
        self.folders.refuse_inside_owned(&folder).await?;
        self.check_generate_in(call, &folder, &spec.options).await?;
        let store = self.connections.store_of([&area]).await?;
        let detector = Detector { store: &store, options: &spec.options };
        let table = match &spec.name {
            Some(name) => {
                let identifier = Identifier::new(spec.namespace.clone(), name.clone())?;
                let kind = if pinned.is_some() {
                    Kind::IcebergFolder
                } else {
                    detector.expect_table(&folder).await?
                };
                self.folders.check_linkable(&folder).await?;
                if kind == Kind::IcebergFolder {
                    self.check_iceberg(&area, &extra_roots, pinned.as_ref(), &spec.options).await?;
                }
                Some((identifier, kind))
            }
            None => detector.expect_tables(&folder).await.map(|()| None)?,
        };
        let linked_by_writer = self.is_writer(call, &area).await?;
        Ok(CheckedShortcut { spec, area, extra_roots, table, pinned, linked_by_writer })
    }

    /// Refuses what storing the shortcut would refuse now.
    pub(crate) async fn check_name_is_free(
        &self,
        warehouse: &Warehouse,
        shortcut: &CheckedShortcut,
    ) -> Result<()> {
        let name = &shortcut.spec.namespace;
        let namespace = self.db.namespace(warehouse.id, name).await?;
        if namespace.is_none() {
            name.check_new()?;
        }
        let Some((identifier, _)) = &shortcut.table else {
            return namespace.iter().try_for_each(refuse_if_following);
        };
        check_new_name(&identifier.name)?;
        match self.db.entry_named(&warehouse.name, identifier).await? {
            Some(_) => Err(EntryType::Table.name_taken(EntryType::Table, identifier)),
            None => Ok(()),
        }
    }

    pub(super) async fn reach_extra_roots(
        &self,
        call: &Call,
        options: &ShortcutOptions,
    ) -> Result<Vec<Area>> {
        let mut extra_roots = Vec::new();
        for root in &options.extra_roots {
            extra_roots.push(self.folders.reach(call, root, Purpose::Link).await?);
            self.folders.check_linkable(root).await?;
        }
        Ok(extra_roots)
    }

    /// Only a caller who may write in `folder` can have generated files put there.
    pub async fn check_generate_in(
        &self,
        call: &Call,
        folder: &Location,
        options: &ShortcutOptions,
    ) -> Result<()> {
        if options.generate_in != Some(GenerateIn::Table) {
            return Ok(());
        }
        let reached = self.folders.reach(call, folder, Purpose::Own).await;
        reached
            .map(drop)
            .map_err(|error| error.context("`generate-in: table` needs a connection that can write"))
    }

    /// Refuses an Iceberg folder that wouldn't load.
    pub(super) async fn check_iceberg(
        &self,
        area: &Area,
        extra_roots: &[Area],
        pinned: Option<&Location>,
        options: &ShortcutOptions,
    ) -> Result<()> {
        let store = self.connections.store_of([area]).await?;
        let store = store.and(&self.connections.store_of(extra_roots).await?);
        let look = MetadataListing::at(&store, &area.folder, pinned).await?;
        LinkedIceberg::read(look, store, &area.folder, options).await.map(drop)
    }

    /// Whether the caller holds `write` on the area's connection, and on the tables that have files there.
    pub(crate) async fn is_writer(&self, call: &Call, area: &Area) -> Result<bool> {
        Ok(call.caller.holds(Level::Write, &[area.connection])
            && self.folders.may_reach_files(call, &area.folder, Level::Write).await?)
    }

    /// The shortcuts that were made by a request or a mount; not the tables found in those folders.
    pub async fn list_shortcuts(
        &self,
        call: &Call,
        warehouse: &str,
        page: &PageRequest,
    ) -> Result<Page<ShortcutSpec>> {
        let warehouse = self.warehouse(call, warehouse).await?;
        let mut specs = Vec::new();
        for entry in self.db.shortcut_entries(warehouse.id).await? {
            if call.caller.holds(Level::Read, &entry.lineage) && !entry.is_discovered() {
                specs.push(ShortcutSpec::of(&entry)?);
            }
        }
        for Namespace { name, lineage, link, .. } in self.db.linked_namespaces(warehouse.id).await? {
            if let Some(link) =
                link.filter(|link| call.caller.holds(Level::Read, &lineage) && !link.discovered)
            {
                let options = ShortcutOptions::from_stored(&link.options)?;
                specs.push(ShortcutSpec { namespace: name, name: None, location: link.area.folder, options });
            }
        }
        let key = |spec: &ShortcutSpec| {
            format!("{}\u{1}{}", spec.namespace.path(), spec.name.as_deref().unwrap_or_default())
        };
        specs.sort_by_cached_key(key);
        Ok(page.of(specs, key))
    }

    /// Makes `name` a read-only view of a folder of tables, moving a mount of that name if there is one.
    pub(crate) async fn mount(&self, call: &Call, name: &NamespaceName, area: Area) -> Result<()> {
        let warehouse = self.warehouse(call, DEFAULT_WAREHOUSE).await?;
        let existing = self.db.namespace(warehouse.id, name).await?;
        if let Some(link) = existing.as_ref().and_then(|namespace| namespace.link.as_ref()) {
            ensure!(
                link.read_only,
                "Namespace {name} is a shortcut to {}; drop it, or mount under another name",
                link.area.folder
            );
            if link.area == area {
                return Ok(());
            }
        }
        self.folders.refuse_second_spelling(&area.folder, &area.folder).await?;
        self.folders.refuse_inside_owned(&area.folder).await?;
        let store = self.connections.store_of([&area]).await?;
        let options = ShortcutOptions::default();
        Detector { store: &store, options: &options }.expect_tables(&area.folder).await?;
        let outdated = match &existing {
            Some(namespace) => self.discovered_in(namespace).await?,
            None => Default::default(),
        };
        if let Some(mounted) = &existing
            && mounted.link.is_some()
        {
            self.refuse_removal_if_protected(mounted, &outdated).await?;
        }
        let link = FolderLink {
            linked_by_writer: false,
            made_by: None,
            area,
            extra_roots: Vec::new(),
            options: options.to_stored()?,
            read_only: true,
            discovered: false,
            tables: Default::default(),
            roots_added: Default::default(),
        };
        let mut tx = self.db.begin().await?;
        self.forget_discovered(&mut tx, &outdated).await?;
        let (namespace, _) = ensure_levels(&mut tx, call, warehouse.id, name).await?;
        let event_type =
            if namespace.link.is_some() { EventType::ShortcutUpdated } else { EventType::ShortcutCreated };
        let event = NewEvent::of_namespace(event_type, &namespace).by(call);
        tx.update_namespace(&Namespace { link: Some(link), ..namespace }).await?;
        tx.record(event).await?;
        tx.commit().await
    }
}

fn refuse_if_following(namespace: &Namespace) -> Result<()> {
    let Some(link) = &namespace.link else { return Ok(()) };
    let message = format!("Namespace {} already follows {}", namespace.name, link.area.folder);
    Err(Error::new(ErrorKind::AlreadyExists, message))
}

/// Gives the id of the new table, if the shortcut is to one.
async fn store_shortcut(
    versions: &Versions,
    tx: &mut Tx,
    call: &Call,
    warehouse: Id,
    shortcut: &CheckedShortcut,
) -> Result<Option<Id>> {
    let (namespace, _) = ensure_levels(tx, call, warehouse, &shortcut.spec.namespace).await?;
    let area = shortcut.area.clone();
    let extra_roots = shortcut.extra_roots.clone();
    let options = shortcut.spec.options.to_stored()?;
    let linked_by_writer = shortcut.linked_by_writer;
    if let Some((identifier, kind)) = &shortcut.table {
        let entry = Entry {
            extra_areas: extra_roots,
            shortcut: Some(Shortcut {
                options,
                discovered: false,
                linked_by_writer,
                pinned: shortcut.pinned.clone(),
                remote: None,
                roots_added: Default::default(),
            }),
            ..Entry::new(Id::generate(), &namespace.lineage, identifier.clone(), *kind, area)
        };
        let inserted = versions.publish(call, EntryChange::Create(&entry), Some(tx)).await?.into_result()?;
        return if inserted {
            Ok(Some(entry.id))
        } else {
            Err(EntryType::Table.name_taken(EntryType::Table, identifier))
        };
    }
    let namespace = tx.lock_namespace(namespace.id).await?.unwrap_or(namespace);
    refuse_if_following(&namespace)?;
    let made_by = if call.caller.is_admin { None } else { Some(call.caller.id.clone()) };
    let link = Some(FolderLink {
        made_by,
        area,
        extra_roots,
        options,
        read_only: false,
        discovered: false,
        linked_by_writer,
        tables: Default::default(),
        roots_added: Default::default(),
    });
    let event = NewEvent::of_namespace(EventType::ShortcutCreated, &namespace).by(call);
    tx.update_namespace(&Namespace { link, ..namespace }).await?;
    tx.record(event).await?;
    Ok(None)
}
