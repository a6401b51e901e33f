//! Deleting the files of a dropped table, inside the folders that the database says it owned.

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::error::{Result, ensure};
use crate::jobs::{Progress, Work};
use crate::state::{Area, Entry, Id};
use crate::storage::{Location, failed};

#[derive(Serialize, Deserialize)]
pub(super) struct Purge {
    pub entry: Id,
}

impl Work for Purge {
    const KIND: &'static str = "purge";
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Purged {
    files_deleted: u64,
}

pub(super) async fn run(catalog: Catalog, purge: Purge, progress: Progress) -> Result<Purged> {
    let mut files_deleted = 0;
    let (areas, shared) = catalog.db.purging_areas(purge.entry).await?.unwrap_or_default();
    for area in areas {
        if shared.iter().any(|folder| folder.overlaps(&area.folder)) {
            tracing::warn!(folder = %area.folder, "not purged, since it held files before the table did");
            continue;
        }
        if catalog.is_used_by_others(&area.folder).await? {
            tracing::warn!(folder = %area.folder, "not purged, since it has been put to use since the drop");
            continue;
        }
        let count = || {
            files_deleted += 1;
            progress.report(files_deleted, None)
        };
        catalog.delete_folder(&area, count).await?;
    }
    catalog.db.forget_entry(purge.entry).await?;
    Ok(Purged { files_deleted })
}

impl Catalog {
    /// While a purge waits its folder is free, so a shortcut or a warehouse may have come to lie there.
    async fn is_used_by_others(&self, folder: &Location) -> Result<bool> {
        match self.refuse_around_warehouse(folder).await {
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(true),
            Ok(()) => self.overlaps_shortcut(folder).await,
        }
    }

    /// `gc.enabled=false` says that the table shares its files with another.
    pub(super) async fn refuse_purge_if_shared(&self, entry: &Entry) -> Result<()> {
        // Only a table with a pointer has that setting as its own; any other is merely shown with it.
        if entry.pointer.is_none() {
            return Ok(());
        }
        let loaded = match self.open_pointer(entry.clone()).await {
            Ok(loaded) => loaded,
            Err(error) if error.is_transient() => return Err(error),
            // A table whose metadata is lost must still be removable.
            Err(_) => return Ok(()),
        };
        ensure!(
            !loaded.document.metadata().await?.property_is("gc.enabled", "false"),
            "Cannot purge {}: it has gc.enabled=false, so other tables may use its files. Drop it without purge",
            entry.identifier
        );
        Ok(())
    }

    /// Deletes every file in an area, calling `deleted` after each; an error from that stops it.
    pub(super) async fn delete_folder(
        &self,
        area: &Area,
        mut deleted: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let (client, path) = self.store_of([area]).await?.writing_client(&area.folder)?;
        let mut deletions =
            client.delete_stream(client.list(Some(&path)).map_ok(|file| file.location).boxed());
        while let Some(deletion) = deletions.next().await {
            match deletion {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => deleted()?,
                Err(error) => return Err(failed(&area.folder)(error)),
            }
        }
        if let Some(folder) = area.folder.local_path().map(ToOwned::to_owned) {
            tokio::task::spawn_blocking(move || remove_empty_folders(&folder)).await?;
        }
        Ok(())
    }
}

/// Follows no link, and leaves whatever isn't empty.
fn remove_empty_folders(folder: &std::path::Path) {
    for child in folder.read_dir().into_iter().flatten().flatten() {
        if child.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_empty_folders(&child.path());
        }
    }
    let _ = std::fs::remove_dir(folder);
}
