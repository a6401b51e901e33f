//! A place for a new table whose folder decides its version, and naming that table once it is written.

use crate::access::Call;
use crate::catalog::Catalog;
use crate::catalog::connections::Purpose;
use crate::catalog::folders::{default_area, update_claims};
use crate::catalog::namespaces::{ensure_levels, refuse_if_read_only};
use crate::catalog::shortcuts::{Detector, ShortcutOptions};
use crate::error::{ErrorKind, Result};
use crate::names::Identifier;
use crate::state::{Area, Entry, Id, Kind, NewEntry, Shortcut, State};
use crate::storage::{Location, Store};

/// A folder in which the caller may make a table that the folder itself decides the version of.
pub struct Site {
    pub store: Store,
    /// The kind of the table that is there already.
    pub found: Option<Kind>,
    /// Whether there are any files.
    pub is_occupied: bool,
    area: Area,
    id: Id,
    warehouse: Id,
    is_owned: bool,
}

impl Site {
    pub fn folder(&self) -> &Location {
        &self.area.folder
    }
}

impl Catalog {
    /// Checks that the caller may make `identifier`, at `location` or else in the warehouse. Writes nothing.
    pub async fn site(
        &self,
        call: &Call,
        warehouse: &str,
        identifier: &Identifier,
        location: Option<&Location>,
        may_make_namespace: bool,
    ) -> Result<Site> {
        let warehouse = self.warehouse(call, warehouse).await?;
        match self.place_for(call, &warehouse, identifier).await {
            Err(absent) if may_make_namespace && absent.kind() == ErrorKind::NoSuchNamespace => {
                match self.require_manage_at(call, &warehouse, &identifier.namespace).await {
                    Ok(nearest) => nearest.iter().try_for_each(refuse_if_read_only)?,
                    Err(error) => return Err(if error.is_transient() { error } else { absent }),
                }
            }
            place => drop(place?),
        }
        let id = Id::generate();
        let area = match location {
            Some(folder) => self.reach(call, folder, Purpose::Own).await?,
            None => default_area(&warehouse, id)?,
        };
        let (store, mut found, mut is_occupied) = (self.store_of([&area]).await?, None, false);
        if let Some(folder) = location {
            self.check_linkable(folder).await?;
            is_occupied = self.holds_files(&area).await?;
        }
        if is_occupied {
            found = Detector { store: &store, options: &ShortcutOptions::default() }
                .table_at(&area.folder)
                .await?;
        }
        Ok(Site {
            store,
            found,
            is_occupied,
            area,
            id,
            warehouse: warehouse.id,
            is_owned: location.is_none(),
        })
    }

    /// Names the table that is now at `site`: as owned in the warehouse, and elsewhere as a shortcut. False
    /// if the name has been taken.
    pub async fn enter(&self, call: &Call, identifier: &Identifier, site: &Site, kind: Kind) -> Result<bool> {
        let options = ShortcutOptions::default().to_stored()?;
        let mut tx = self.db.begin().await?;
        let (namespace, _) = ensure_levels(&mut tx, site.warehouse, &identifier.namespace).await?;
        let entry = Entry {
            shortcut: (!site.is_owned).then_some(Shortcut {
                linked_by_writer: true,
                options,
                discovered: false,
                pinned: None,
                remote: None,
            }),
            ..Entry::new(site.id, &namespace.lineage, identifier.clone(), kind, site.area.clone())
        };
        let new = NewEntry { entry: &entry, state: State::Live, created_by: &call.caller.id };
        if !tx.insert_entry(new).await? {
            drop(tx);
            if site.is_owned {
                self.delete_folder(&site.area, || Ok(())).await?;
            }
            return Ok(false);
        }
        if site.is_owned {
            update_claims(&mut tx, None, &entry).await?;
        }
        tx.commit().await.map(|()| true)
    }
}
