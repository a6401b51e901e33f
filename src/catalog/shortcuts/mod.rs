//! Shortcuts: tables, and folders of tables, that another system writes. Their files are never touched.

mod detect;
mod discovery;
mod iceberg;
mod options;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use detect::{Content, Detector};
pub use iceberg::LinkedIceberg;
pub(super) use iceberg::{refuse_if_moved, unreadable};
pub use options::{Format, OnFailure, ShortcutOptions};

use super::connections::Purpose;
use super::namespaces::{ensure_levels, refuse_if_read_only};
use super::{Catalog, DEFAULT_WAREHOUSE, Page, PageRequest, Sort};
use crate::access::{Call, Level};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::iceberg::folder::{Look, split_location};
use crate::names::{Identifier, NamespaceName};
use crate::state::{Area, Entry, FolderLink, Id, Kind, Namespace, NewEntry, Shortcut, State, Tx, Warehouse};
use crate::storage::Location;

const MAX_SHORTCUTS_IN_REQUEST: usize = 10_000;
const CONCURRENT_CHECKS: usize = 16;

/// A shortcut as a user describes it: one table or, without `name`, a folder of tables.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ShortcutSpec {
    #[schema(value_type = Vec<String>)]
    pub namespace: NamespaceName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A folder, or the one Iceberg metadata file to show.
    #[schema(value_type = String)]
    pub location: Location,
    #[serde(default)]
    pub options: ShortcutOptions,
}

/// A shortcut whose grants, folders and content have been checked.
struct Checked {
    spec: ShortcutSpec,
    area: Area,
    extra_roots: Vec<Area>,
    /// `None` for a folder of tables.
    table: Option<(Identifier, Kind)>,
    pinned: Option<Location>,
}

impl Catalog {
    /// Makes all of the shortcuts or none, and any namespace that is absent.
    pub async fn link(
        &self,
        call: &Call,
        warehouse: &str,
        specs: Vec<ShortcutSpec>,
    ) -> Result<Vec<ShortcutSpec>> {
        ensure!(
            specs.len() <= MAX_SHORTCUTS_IN_REQUEST,
            "A request can't link more than {MAX_SHORTCUTS_IN_REQUEST} shortcuts"
        );
        let warehouse = self.warehouse(call, warehouse).await?;
        let checks = stream::iter(specs).map(|spec| self.check_shortcut(call, &warehouse, spec));
        let checked: Vec<_> = checks.buffered(CONCURRENT_CHECKS).try_collect().await?;
        let mut tx = self.db.begin().await?;
        for shortcut in &checked {
            store_shortcut(&mut tx, call, warehouse.id, shortcut).await?;
        }
        tx.commit_with(call.receipt(), checked.into_iter().map(|shortcut| shortcut.spec).collect()).await
    }

    async fn check_shortcut(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        spec: ShortcutSpec,
    ) -> Result<Checked> {
        if let Some(nearest) = self.require_manage_at(call, warehouse, &spec.namespace).await? {
            refuse_if_read_only(&nearest)?;
        }
        spec.options.check()?;
        let (folder, pinned) = split_location(&spec.location);
        ensure!(pinned.is_none() || spec.name.is_some(), "A shortcut to a metadata file needs a `name`");
        let area = self.reach(call, &folder, Purpose::Link).await?;
        let mut extra_roots = Vec::new();
        for root in &spec.options.extra_roots {
            extra_roots.push(self.reach(call, root, Purpose::Link).await?);
            self.check_linkable(root).await?;
        }
        self.refuse_inside_owned(&folder).await?;
        let store = self.store_of([&area]).await?;
        let detector = Detector { store: &store, options: &spec.options };
        let table = match &spec.name {
            Some(name) => {
                let identifier = Identifier::new(spec.namespace.clone(), name.clone())?;
                let kind = if pinned.is_some() {
                    Kind::IcebergFolder
                } else {
                    detector.expect_table(&folder).await?
                };
                self.check_linkable(&folder).await?;
                if kind == Kind::IcebergFolder {
                    let store = store.and(&self.store_of(&extra_roots).await?);
                    let look = Look::at(&store, &folder, pinned.as_ref()).await?;
                    LinkedIceberg::read(look, store, &folder, &spec.options).await?;
                }
                Some((identifier, kind))
            }
            None => detector.expect_tables(&folder).await.map(|()| None)?,
        };
        Ok(Checked { spec, area, extra_roots, table, pinned })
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
                let options = ShortcutOptions::of(&entry)?;
                let Identifier { namespace, name } = entry.identifier;
                specs.push(ShortcutSpec {
                    namespace,
                    name: Some(name),
                    location: entry
                        .shortcut
                        .and_then(|shortcut| shortcut.pinned)
                        .unwrap_or(entry.area.folder),
                    options,
                });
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
    pub(super) async fn mount(&self, call: &Call, name: &NamespaceName, area: Area) -> Result<()> {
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
        self.refuse_inside_owned(&area.folder).await?;
        let (store, options) = (self.store_of([&area]).await?, ShortcutOptions::default());
        Detector { store: &store, options: &options }.expect_tables(&area.folder).await?;
        let outdated = match &existing {
            Some(namespace) => self.discovered_in(namespace).await?,
            None => Default::default(),
        };
        let link = FolderLink {
            linked_by_writer: false,
            area,
            extra_roots: Vec::new(),
            options: options.to_stored()?,
            read_only: true,
            discovered: false,
        };
        let mut tx = self.db.begin().await?;
        self.forget_discovered(&mut tx, &outdated).await?;
        let (namespace, _) = ensure_levels(&mut tx, warehouse.id, name).await?;
        tx.update_namespace(&Namespace { link: Some(link), ..namespace }).await?;
        tx.commit().await
    }
}

async fn store_shortcut(tx: &mut Tx, call: &Call, warehouse: Id, shortcut: &Checked) -> Result<()> {
    let (namespace, _) = ensure_levels(tx, warehouse, &shortcut.spec.namespace).await?;
    let (area, extra_roots, options) =
        (shortcut.area.clone(), shortcut.extra_roots.clone(), shortcut.spec.options.to_stored()?);
    let linked_by_writer = call.caller.holds(Level::Write, &[area.connection]);
    if let Some((identifier, kind)) = &shortcut.table {
        let entry = Entry {
            extra_areas: extra_roots,
            shortcut: Some(Shortcut {
                options,
                discovered: false,
                linked_by_writer,
                pinned: shortcut.pinned.clone(),
                remote: None,
            }),
            ..Entry::new(Id::generate(), &namespace.lineage, identifier.clone(), *kind, area)
        };
        let inserted = tx
            .insert_entry(NewEntry { entry: &entry, state: State::Live, created_by: &call.caller.id })
            .await?;
        return if inserted { Ok(()) } else { Err(Sort::Table.name_taken(Sort::Table, identifier)) };
    }
    let namespace = tx.lock_namespace(namespace.id).await?.unwrap_or(namespace);
    if let Some(link) = &namespace.link {
        let message = format!("Namespace {} already follows {}", namespace.name, link.area.folder);
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    let link = Some(FolderLink {
        area,
        extra_roots,
        options,
        read_only: false,
        discovered: false,
        linked_by_writer,
    });
    tx.update_namespace(&Namespace { link, ..namespace }).await
}
