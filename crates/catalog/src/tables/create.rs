//! New tables and views: created, staged for a create transaction, or registered from a metadata file.

use std::sync::Arc;

use sandur_convert::engine_commit::asks_for_delta;
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, ErrorKind, Result, ensure};
use sandur_core::names::Identifier;
use sandur_core::secret::sha256_hex;
use sandur_iceberg::create::NewTable;
use sandur_iceberg::view::NewView;
use sandur_state::access::{Call, Level};
use sandur_state::{Area, Entry, Id, Kind, Namespace, Pointer, Warehouse};
use sandur_storage::Location;

use super::commit::refuse_unless_ours;
use super::delta_create::prepare_if_delta;
use crate::Catalog;
use crate::areas::default_area;
use crate::attempts::{MAX_SWAP_ATTEMPTS, too_contended};
use crate::documents::{Document, Loaded, compute};
use crate::entry_type::EntryType;
use crate::folders::{Claim, Purpose, check_new_snapshots};
use crate::metadata::{MAX_METADATA_BYTES, Metadata, json_of_file};
use crate::namespaces::refuse_if_table_unmounted;
use crate::properties::asks_for_protection;
use crate::versions::{EntryChange, Swap, Version};

/// What to create. An empty `location` asks for the default folder.
pub enum Draft {
    Table(NewTable),
    View(NewView),
}

impl Draft {
    fn entry_type(&self) -> EntryType {
        match self {
            Self::Table(_) => EntryType::Table,
            Self::View(_) => EntryType::View,
        }
    }

    fn into_metadata(mut self, id: Id, default_folder: &Location) -> Result<Metadata> {
        let (Self::Table(NewTable { location, .. }) | Self::View(NewView { location, .. })) = &mut self;
        *location = if location.is_empty() {
            default_folder.to_string()
        } else {
            location.trim_end_matches('/').to_owned()
        };
        Ok(match self {
            Self::Table(table) => Metadata::Table(Arc::new(table.into_metadata(id.uuid(), now_ms())?)),
            Self::View(view) => Metadata::View(Arc::new(view.into_metadata(id.uuid(), now_ms())?)),
        })
    }
}

impl Catalog {
    #[sandur_core::boxed]
    pub async fn create(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        draft: Draft,
    ) -> Result<Entry> {
        let warehouse = self.namespaces.warehouse(call, warehouse).await?;
        let (entry, metadata) = self.draft_entry(call, &warehouse, identifier, draft).await?;
        if let (Kind::Delta, Metadata::Table(table)) = (entry.kind, &metadata) {
            return Box::pin(self.create_delta(call, entry, table.clone())).await;
        }
        let entry_type = metadata.entry_type();
        let swap = [Swap::to_new_file(None, entry, metadata, Some(0)).await?];
        if self.versions.swap(call, &swap, &swap[0].after).await? {
            let [swap] = swap;
            self.make_data_folder(&swap.after).await;
            return Ok(swap.after);
        }
        self.free_place(call, &warehouse, identifier, entry_type).await?;
        Err(entry_type.name_taken(entry_type, identifier))
    }

    /// Claims a folder for a table that a later commit creates, and returns its metadata as JSON.
    pub async fn stage(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        table: NewTable,
    ) -> Result<(Entry, String)> {
        let warehouse = self.namespaces.warehouse(call, warehouse).await?;
        let (entry, metadata) = self.draft_entry(call, &warehouse, identifier, Draft::Table(table)).await?;
        let json = String::from_utf8(metadata.to_json()?.into()).map_err(Error::internal)?;
        let mut tx = self.db.begin().await?;
        if !self.versions.publish(call, EntryChange::Stage(&entry), Some(&mut tx)).await?.into_result()? {
            return Err(EntryType::Table.name_taken(EntryType::Table, identifier));
        }
        let staged = tx.commit_with(call.receipt(), (entry, json)).await?;
        self.make_data_folder(&staged.0).await;
        self.make_engine_folder(call, &staged.0).await;
        Ok(staged)
    }

    /// What [`Self::stage`] returned, in the form of a load.
    pub fn open_staged((entry, json): (Entry, String)) -> Loaded {
        Loaded { entry, document: Document::staged(json.into()), notes: Vec::new() }
    }

    /// Some engines write to local disk without making folders, as they would on an object store.
    async fn make_data_folder(&self, entry: &Entry) {
        if entry.kind != Kind::Managed {
            return;
        }
        let Some(folder) = entry.area.folder.local_path() else { return };
        for inside in ["data", "metadata"] {
            if let Err(error) = tokio::fs::create_dir_all(folder.join(inside)).await {
                tracing::warn!(id = %entry.id, %error, "cannot make a new table's folders");
            }
        }
    }

    async fn free_place(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        identifier: &Identifier,
        entry_type: EntryType,
    ) -> Result<Namespace> {
        match self.namespaces.place_for(call, warehouse, identifier).await? {
            (namespace, None) => Ok(namespace),
            (_, Some(holder)) => {
                let taken = entry_type.name_taken(EntryType::of(holder.kind), identifier);
                // No listing shows such a table, so say what holds the name.
                Err(match refuse_if_table_unmounted(&holder).await {
                    Ok(()) => taken,
                    Err(unmounted) => taken.with_hint(unmounted.message()),
                })
            }
        }
    }

    async fn draft_entry(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        identifier: &Identifier,
        draft: Draft,
    ) -> Result<(Entry, Metadata)> {
        let namespace = self.free_place(call, warehouse, identifier, draft.entry_type()).await?;
        let id = Id::generate();
        let default = default_area(warehouse, id)?;
        let mut metadata = draft.into_metadata(id, &default.folder)?;
        let is_delta = prepare_if_delta(&mut metadata)?;
        let home = default_area(warehouse, namespace.id)?;
        let asked = Location::parse(metadata.location())?;
        let default =
            self.folders.area_in_namespace(call, id, &identifier.name, home, asked).await?.unwrap_or(default);
        let mut entry = self.new_entry(call, id, &namespace, identifier, &metadata, Some(default)).await?;
        if is_delta {
            entry.kind = Kind::Delta;
            self.refuse_existing_log(&entry).await?;
        }
        Ok((entry, metadata))
    }

    /// An entry for `metadata`. Any folder but `default`, which is new and ours, needs a grant on its connection.
    async fn new_entry(
        &self,
        call: &Call,
        id: Id,
        namespace: &Namespace,
        identifier: &Identifier,
        metadata: &Metadata,
        default: Option<Area>,
    ) -> Result<Entry> {
        let folder = Location::parse(metadata.location())?;
        let claim = Claim { owner: id, name: &identifier.name, parent: None, metadata, is_dry_run: false };
        let area = match default.filter(|default| default.folder == folder) {
            Some(default) => default,
            None => self.folders.area_to_claim(call, &claim, &folder).await?,
        };
        let kind = metadata.entry_type().managed_kind();
        let mut entry = Entry::new(id, &namespace.lineage, identifier.clone(), kind, area);
        entry.protected = asks_for_protection(metadata.properties());
        self.folders.adopt(call, &mut entry, None, metadata).await?;
        Ok(entry)
    }

    /// The commit that ends a create transaction. It takes over the folder that its caller staged.
    pub(super) async fn plan_staged_create(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        build: impl FnOnce() -> Result<Option<Metadata>>,
    ) -> Result<Swap> {
        let namespace = match self
            .namespaces
            .place_for(call, &self.namespaces.warehouse(call, warehouse).await?, identifier)
            .await?
        {
            (namespace, None) => namespace,
            (_, Some(holder)) if holder.kind == Kind::View => {
                return Err(EntryType::Table.name_taken(EntryType::View, identifier));
            }
            (_, Some(_)) => return Err(Error::commit_failed("Requirement failed: table already exists")),
        };
        let metadata =
            build()?.ok_or_else(|| Error::invalid("The commit that creates a table has no updates"))?;
        let folder = Location::parse(metadata.location())?;
        let uuid = metadata.as_table().and_then(|table| table.table_uuid);
        let mut staged = self.db.staged_entries(namespace.id, &identifier.name, &call.caller.id).await?;
        staged.retain(|staged| staged.area.folder == folder || Some(staged.id.uuid()) == uuid);
        let before = staged.into_iter().next();
        ensure!(
            !asks_for_delta(metadata.properties())?
                && before.as_ref().is_none_or(|it| it.kind != Kind::Delta),
            "A commit can create a Delta table only if that was staged as one"
        );
        let after = match before.clone() {
            Some(mut after) => {
                self.folders.adopt(call, &mut after, None, &metadata).await?;
                after
            }
            None => self.new_entry(call, Id::generate(), &namespace, identifier, &metadata, None).await?,
        };
        check_new_snapshots(&after, None, &metadata)?;
        Swap::to_new_file(before, after, metadata, Some(0)).await
    }

    /// Takes over a table or view from its metadata file, and owns its folder from then on.
    pub async fn register(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        entry_type: EntryType,
        file: &str,
        overwrite: bool,
    ) -> Result<Entry> {
        let warehouse = self.namespaces.warehouse(call, warehouse).await?;
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let (namespace, before) = self.namespaces.place_for(call, &warehouse, identifier).await?;
            if let Some(holder) = &before {
                if !overwrite || EntryType::of(holder.kind) != entry_type {
                    return Err(entry_type.name_taken(EntryType::of(holder.kind), identifier));
                }
                call.caller.require(Level::Manage, &holder.lineage, identifier)?;
                refuse_unless_ours(holder)?;
                self.refuse_overwrite_if_protected(holder).await?;
            }
            let location = Location::parse(file)?;
            let (pointer, document) = self.read_to_register(call, file, entry_type, before.as_ref()).await?;
            let metadata = document.metadata().await?.clone();
            let after = match before.clone() {
                Some(mut after) => {
                    self.folders.adopt(call, &mut after, None, &metadata).await?;
                    after
                }
                None => self.new_entry(call, Id::generate(), &namespace, identifier, &metadata, None).await?,
            };
            let restored = self.folders.dropped_tables_under(&after).await?;
            // The pointer must lie where the table's own store reaches, so a file elsewhere is copied in.
            let swap = [if after.areas().any(|area| area.folder.contains(&location)) {
                Swap::to(before, after, pointer, Version { document, file: None, expired_files: Vec::new() })
            } else {
                Swap::to_new_file(before, after, metadata, Some(document.json.len())).await?
            }];
            if self.versions.swap(call, &swap, &swap[0].after).await? {
                for dropped in &restored {
                    self.folders.mark_restored(dropped).await;
                }
                let [swap] = swap;
                return Ok(swap.after);
            }
        }
        Err(too_contended())
    }

    pub(crate) async fn read_to_register(
        &self,
        call: &Call,
        file: &str,
        entry_type: EntryType,
        replaced: Option<&Entry>,
    ) -> Result<(Pointer, Arc<Document>)> {
        let location = Location::parse(file)?;
        let area = self.folders.reach(call, &location, Purpose::Link).await?;
        if !replaced.is_some_and(|entry| entry.areas().any(|area| area.folder.contains(&location))) {
            self.folders.refuse_inside_owned(&location).await?;
        }
        let stored =
            self.connections.store_of([&area]).await?.get(&location, MAX_METADATA_BYTES).await.map_err(
                |error| {
                    if error.kind() == ErrorKind::NoSuchFile {
                        error.with_kind(ErrorKind::Invalid)
                    } else {
                        error
                    }
                },
            )?;
        let file = file.to_owned();
        compute(stored.len(), move || {
            let pointer = Pointer { location: file, hash: sha256_hex(&stored) };
            let invalid = |error: Error| error.context(format_args!("Invalid metadata in {location}"));
            let json = json_of_file(stored).map_err(invalid)?;
            let metadata = Metadata::parse(entry_type, &json).map_err(invalid)?;
            let document = Document::stored(&pointer, json, entry_type, Some(metadata));
            Ok((pointer, document))
        })
        .await
    }
}
