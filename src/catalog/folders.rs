//! Which folders an entry may own or link. Metadata only asks for a folder; the database decides.

use std::collections::HashSet;
use std::time::Duration;

use futures::TryStreamExt;

use super::Catalog;
use super::connections::Purpose;
use super::metadata::{METADATA_PATH, Metadata};
use crate::access::Call;
use crate::error::{Error, Result, ensure};
use crate::iceberg::metadata::TableMetadata;
use crate::state::{Area, Entry, Id, State, Tx, Warehouse};
use crate::storage::{Location, Scheme};

/// In a warehouse or a `translation-location`, the folder that holds each table's generated files.
pub(super) const TRANSLATIONS: &str = "_translations";

/// Properties that send a table's new files somewhere else.
pub(super) const PATH_PROPERTIES: [&str; 4] =
    [METADATA_PATH, "write.data.path", "write.folder-storage.path", "write.object-storage.path"];
const MAX_FOLDER_BYTES: usize = 1024;
pub(super) const MAX_AREAS: usize = 32;
/// How long a claim waits for the purge of a table that had the folder, and in what steps.
const PURGE_WAIT_STEPS: u32 = 200;
const PURGE_WAIT_STEP: Duration = Duration::from_millis(50);

/// Where a table or view goes by default, or a namespace tells engines to put their tables.
pub(super) fn default_area(warehouse: &Warehouse, id: Id) -> Result<Area> {
    Ok(Area { folder: warehouse.area.folder.join(&id.to_string())?, ..warehouse.area.clone() })
}

/// The folders that metadata wants files in: its location first.
fn wanted_folders(metadata: &Metadata) -> Result<Vec<Location>> {
    let custom = PATH_PROPERTIES.iter().filter_map(|&key| {
        Some(Location::parse(metadata.properties().get(key)?).map_err(|error| error.context(key)))
    });
    std::iter::once(Location::parse(metadata.location())).chain(custom).collect()
}

/// Those of an entry's folders that lie in no other of them; these are what it claims.
pub(super) fn outermost(entry: &Entry) -> Vec<&Location> {
    let folders: Vec<_> = entry.areas().map(|area| &area.folder).collect();
    let mut outermost: Vec<_> = folders
        .iter()
        .copied()
        .filter(|&folder| !folders.iter().any(|&other| other != folder && other.contains(folder)))
        .collect();
    outermost.sort();
    outermost.dedup();
    outermost
}

/// Makes the database's claims match `entry`, which had those of `before`.
pub(super) async fn update_claims(tx: &mut Tx, before: Option<&Entry>, entry: &Entry) -> Result<()> {
    let (held, needed) = (before.map(outermost).unwrap_or_default(), outermost(entry));
    for folder in &held {
        if !needed.contains(folder) {
            tx.release_folder(folder, entry.id).await?;
        }
    }
    for folder in &needed {
        if !held.contains(folder) {
            tx.claim_folder(folder, entry.id).await?;
        }
    }
    Ok(())
}

/// Refuses new snapshots, and new statistics of any snapshot, that would be read from outside the table's folders.
pub(super) fn check_new_snapshots(
    entry: &Entry,
    before: Option<&Metadata>,
    metadata: &Metadata,
) -> Result<()> {
    let Some(table) = metadata.as_table() else { return Ok(()) };
    let before = before.and_then(Metadata::as_table);
    let check = |what: &str, snapshot_id: i64, path: &str| {
        let file = Location::parse(path)?;
        ensure!(
            entry.areas().any(|area| area.folder.contains(&file)),
            "{what} {snapshot_id} names {file}, which lies outside the table's location {}",
            entry.area.folder
        );
        Ok(())
    };
    let is_new = |id| before.is_none_or(|before| before.snapshot(id).is_none());
    for snapshot in table.snapshots.iter().rev().take_while(|snapshot| is_new(snapshot.snapshot_id)) {
        for path in snapshot.manifest_list.iter().chain(snapshot.manifests.iter().flatten()) {
            check("Snapshot", snapshot.snapshot_id, path)?;
        }
    }
    let known: HashSet<_> = before.into_iter().flat_map(|before| statistics_files(before)).collect();
    statistics_files(table)
        .filter(|file| !known.contains(file))
        .try_for_each(|(snapshot_id, path)| check("The statistics entry of snapshot", snapshot_id, path))
}

/// Each with the id of its snapshot.
fn statistics_files(table: &TableMetadata) -> impl Iterator<Item = (i64, &str)> {
    let of_table = table.statistics.iter().map(|it| (it.snapshot_id, it.statistics_path.as_str()));
    of_table.chain(table.partition_statistics.iter().map(|it| (it.snapshot_id, it.statistics_path.as_str())))
}

impl Catalog {
    /// Checks what `metadata` asks for through its location and properties, and gives `entry` those folders,
    /// on top of the ones that its files may already be in.
    pub(super) async fn adopt(
        &self,
        call: &Call,
        entry: &mut Entry,
        parent: Option<&Metadata>,
        metadata: &Metadata,
    ) -> Result<()> {
        super::properties::check(metadata.properties(), parent.map(Metadata::properties))?;
        for (position, folder) in wanted_folders(metadata)?.into_iter().enumerate() {
            let is_location = position == 0;
            let around = entry.areas().find(|area| area.folder.contains(&folder)).map(|area| area.connection);
            let area = match around {
                Some(_) if !is_location || folder == entry.area.folder => continue,
                Some(connection) => Area { folder: checked_length(folder)?, connection },
                None => {
                    let area = self.area_to_own(call, entry.id, &entry.identifier.name, &folder).await?;
                    if self.holds_files(&area).await? {
                        entry.shared_folders.push(folder);
                    }
                    area
                }
            };
            let extra = if is_location { std::mem::replace(&mut entry.area, area) } else { area };
            if !entry.area.folder.contains(&extra.folder) {
                entry.extra_areas.push(extra);
            }
            let location = entry.area.folder.clone();
            entry.extra_areas.retain(|extra| !location.contains(&extra.folder));
        }
        ensure!(
            entry.areas().count() <= MAX_AREAS,
            "A table can't have files in more than {MAX_AREAS} separate folders"
        );
        Ok(())
    }

    /// Checks a folder that a caller chose for the entry `owner`. The claim itself settles races.
    pub(super) async fn area_to_own(
        &self,
        call: &Call,
        owner: Id,
        name: &str,
        folder: &Location,
    ) -> Result<Area> {
        let area = self.reach(call, &checked_length(folder.clone())?, Purpose::Own).await?;
        self.check_ownable(call, owner, name, area).await
    }

    /// An empty folder directly in a namespace's own is as good as a default one, so it needs no grant on
    /// the connection. Trino makes up such a folder for every table. `None` for any other folder.
    pub(super) async fn area_in_namespace(
        &self,
        call: &Call,
        owner: Id,
        name: &str,
        home: Area,
        folder: Location,
    ) -> Result<Option<Area>> {
        if folder.parent().as_ref() != Some(&home.folder) {
            return Ok(None);
        }
        let area = Area { folder: checked_length(folder)?, ..home };
        // Files there could be those of a dropped table, which the caller may never have been allowed to read.
        if self.holds_files(&area).await? {
            return Ok(None);
        }
        self.check_ownable(call, owner, name, area).await.map(Some)
    }

    pub(super) async fn holds_files(&self, area: &Area) -> Result<bool> {
        Ok(self.store_of([area]).await?.list(&area.folder).try_next().await?.is_some())
    }

    pub(super) async fn check_ownable(&self, call: &Call, owner: Id, name: &str, area: Area) -> Result<Area> {
        let folder = &area.folder.clone();
        ensure!(
            !folder.key().contains('#'),
            "{folder} holds a `#`, at which engines would cut its files' paths"
        );
        ensure!(folder.parent().is_some(), "A table can't own all of {folder}; choose a folder in it");
        self.refuse_around_warehouse(folder).await?;
        if self.overlaps_shortcut(folder).await? {
            return Err(taken(format!(
                "{folder} overlaps the folder of a shortcut or mount, which belongs to another system"
            )));
        }
        if folder.scheme() == Scheme::File {
            // Finds a symbolic link on the way before anyone is told to write there.
            self.store_of([&area]).await?.head(&folder.join("metadata")?).await?;
        }
        for _ in 0..PURGE_WAIT_STEPS {
            let mut purging = false;
            for claim in self.db.claims_overlapping(folder).await? {
                let retried_create = claim.owner_name == name && claim.owner_created_by == call.caller.id;
                match claim.owner_state {
                    _ if claim.owner == owner => {}
                    State::Staged if retried_create => self.db.forget_entry(claim.owner).await?,
                    State::Purging => purging = true,
                    _ => {
                        return Err(taken(format!("{folder} overlaps the folder of another table or view")));
                    }
                }
            }
            if !purging {
                return Ok(area);
            }
            tokio::time::sleep(PURGE_WAIT_STEP).await;
        }
        Err(Error::invalid(format!(
            "{folder} overlaps the folder of a dropped table that is still being purged"
        )))
    }

    /// Checks a folder that a linked table will be read from.
    pub(super) async fn check_linkable(&self, folder: &Location) -> Result<()> {
        checked_length(folder.clone())?;
        self.refuse_around_warehouse(folder).await?;
        if self.db.claims_overlapping(folder).await?.is_empty() {
            return Ok(());
        }
        Err(taken(format!(
            "{folder} overlaps a folder that a table of this catalog owns, so it can't be linked"
        )))
    }

    pub(super) async fn refuse_inside_owned(&self, location: &Location) -> Result<()> {
        let claims = self.db.claims_overlapping(location).await?;
        if claims.iter().any(|claim| claim.folder.contains(location)) {
            return Err(taken(format!("{location} lies in a folder that another table or view owns")));
        }
        Ok(())
    }

    /// For a place where tables or generated files will appear.
    pub(super) async fn refuse_inside_extra_root(&self, folder: &Location) -> Result<()> {
        ensure!(
            !self.extra_roots().await?.iter().any(|root| root.folder.contains(folder)),
            "{folder} lies in one of a shortcut's `extra-roots`, which that shortcut's readers can read"
        );
        Ok(())
    }

    /// Also those of followed folders, whose tables the database may not have yet.
    async fn extra_roots(&self) -> Result<Vec<Area>> {
        let mut roots = self.db.extra_roots().await?;
        roots.extend(self.db.folder_links().await?.into_iter().flat_map(|link| link.extra_roots));
        Ok(roots)
    }

    /// Tables and generated files will appear in these places, so no one table may cover them.
    pub(super) async fn refuse_around_warehouse(&self, folder: &Location) -> Result<()> {
        ensure!(
            !folder.key().split('/').any(|segment| segment == TRANSLATIONS),
            "`{TRANSLATIONS}` is kept for generated files"
        );
        for warehouse in self.db.warehouses().await? {
            ensure!(
                !folder.contains(&warehouse.area.folder),
                "{folder} holds a whole warehouse; name one table's folder"
            );
        }
        let connections = self.connections.all().await?;
        let mut translations =
            connections.values().filter_map(|connection| connection.settings.translation_location.as_ref());
        ensure!(
            !translations.any(|inside| folder.contains(inside)),
            "{folder} holds a connection's translation-location"
        );
        Ok(())
    }

    /// Whether a shortcut or mount may read files in `folder`, be it through a table that nobody has asked for yet.
    pub(super) async fn overlaps_shortcut(&self, folder: &Location) -> Result<bool> {
        Ok(!self.db.linked_folders_overlapping(folder).await?.is_empty()
            || self.is_followed(folder).await?
            || self.extra_roots().await?.iter().any(|root| root.folder.overlaps(folder)))
    }

    /// Whether a folder shortcut may show a table at `folder`. A warehouse inside a followed folder is still ours.
    async fn is_followed(&self, folder: &Location) -> Result<bool> {
        let warehouses = self.db.warehouses().await?;
        let home =
            warehouses.iter().map(|warehouse| &warehouse.area.folder).find(|home| home.contains(folder));
        Ok(self.db.folder_links().await?.iter().any(|link| {
            let followed = &link.area.folder;
            followed.overlaps(folder) && !home.is_some_and(|home| followed.contains(home))
        }))
    }
}

/// Reaching for another table's folder is audited as a denial.
fn taken(message: String) -> Error {
    Error::invalid(message).into_denial()
}

fn checked_length(folder: Location) -> Result<Location> {
    ensure!(
        folder.as_str().len() <= MAX_FOLDER_BYTES,
        "A table's location can't be longer than {MAX_FOLDER_BYTES} bytes"
    );
    Ok(folder)
}
