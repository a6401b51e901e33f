//! What an import needs of the catalog: a checked way to its sources, and tables that arrive together.

mod arrival;

pub use arrival::Arrival;

use super::Catalog;
use super::convert::from_delta::{self, Converted};
use super::folders::{PATH_PROPERTIES, default_area};
use super::namespaces::refuse_if_read_only;
use super::properties::reconfigures_reader;
use super::shortcuts::ShortcutOptions;
use crate::access::{Call, Level};
use crate::error::{Error, Result};
use crate::names::Identifier;
use crate::state::{Area, Entry, Id, Kind, StoredConnection, Tx, Warehouse};
use crate::storage::{Location, Store};

/// Whether a property that another system set is safe on a table in a new folder.
pub fn is_portable_property(key: &str) -> bool {
    !reconfigures_reader(key) && !PATH_PROPERTIES.contains(&key)
}

/// A Delta table as Iceberg with every footer checked, and a store that also reaches the generated files.
pub async fn translate_in_memory(
    source: Store,
    folder: &Location,
    options: &ShortcutOptions,
) -> Result<(Converted, Store)> {
    let request = from_delta::Request::in_memory(source, folder, options.to_iceberg()?)?;
    let both = request.source.and(&request.output);
    Ok((Box::pin(from_delta::convert(request)).await?, both))
}

/// An entry for a managed table or a view in a new default folder. It gets its namespace as it arrives.
pub fn blank_entry(warehouse: &Warehouse, identifier: Identifier, kind: Kind) -> Result<Entry> {
    let id = Id::generate();
    Ok(Entry::new(id, &[warehouse.id], identifier, kind, default_area(warehouse, id)?))
}

/// `place` is where a table says that it has files.
pub fn outside_connection(connection: &StoredConnection, place: &str) -> Error {
    let (name, url) = (&connection.settings.name, &connection.settings.url);
    let message = format!(
        "The table has files at {place:.1024}, but the import's connection {name} reaches only {url}. Give the \
         import a connection that covers the table"
    );
    Error::refused("outside-connection", message)
}

impl Catalog {
    /// A read-only store for folders under `connection`, none of which a table of ours may own: a grant
    /// on the connection must not open such a table.
    pub async fn reach_source(
        &self,
        call: &Call,
        connection: &StoredConnection,
        folders: Vec<Location>,
    ) -> Result<(Vec<Area>, Store)> {
        call.caller.require(Level::Read, &[connection.id], "the import's connection")?;
        let mut areas = Vec::new();
        for folder in folders {
            if !connection.settings.url.contains(&folder) {
                return Err(outside_connection(connection, folder.as_str()));
            }
            let taken =
                |error: Error| if error.is_transient() { error } else { error.with_code("folder-taken") };
            self.check_linkable(&folder).await.map_err(taken)?;
            areas.push(Area { folder, connection: connection.id });
        }
        let store = self.store_of(&areas).await?.read_only();
        Ok((areas, store))
    }

    /// Whatever has this name, in a namespace that the caller manages or may make.
    pub async fn holder_of(
        &self,
        call: &Call,
        warehouse: &Warehouse,
        identifier: &Identifier,
    ) -> Result<Option<Entry>> {
        match self.require_manage_at(call, warehouse, &identifier.namespace).await? {
            Some(nearest) if nearest.name == identifier.namespace => {
                Ok(self.place_for(call, warehouse, identifier).await?.1)
            }
            nearest => nearest.as_ref().map_or(Ok(()), refuse_if_read_only).map(|()| None),
        }
    }

    /// For writing a copy into a managed table's folders.
    pub async fn store_of_copy(&self, entry: &Entry) -> Result<Store> {
        self.store_of(entry.areas()).await
    }

    /// Deletes a folder that an import wrote to, and that no table refers to.
    pub async fn delete_scratch(&self, area: &Area) -> Result<()> {
        self.delete_folder(area, || Ok(())).await?;
        // On disk a crash leaves half-written files, which no listing shows. The listing has refused any
        // symbolic link on the way here, and this follows none below.
        let Some(folder) = area.folder.local_path() else { return Ok(()) };
        match tokio::fs::remove_dir_all(folder).await {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(Error::unavailable(format!("Cannot delete {}: {error}", area.folder)))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to remove a copy whose files other tables may use.
    pub async fn check_removable(&self, entry: &Entry) -> Result<()> {
        if entry.shortcut.is_none() { self.refuse_purge_if_shared(entry).await } else { Ok(()) }
    }

    /// Drops a table as part of `tx`, and queues the purge of its folders if they are ours.
    pub async fn drop_imported(&self, tx: &mut Tx, call: &Call, entry: &Entry) -> Result<()> {
        call.caller.require(Level::Manage, &entry.lineage, &entry.identifier)?;
        if !tx.hold_entry(entry).await? {
            return Err(arrival::changed_meanwhile(entry));
        }
        self.drop_held(tx, call, entry, entry.shortcut.is_none()).await
    }
}
