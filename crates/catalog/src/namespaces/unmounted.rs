//! A local disk that isn't mounted looks like a folder whose tables were all removed. What was discovered in such a
//! folder is kept with its grants, and left out of listings.

use std::collections::HashSet;
use std::io::ErrorKind;

use sandur_core::error::{Error, Result};
use sandur_state::{Entry, FolderLink, Id, Namespace};
use sandur_storage::Location;

use super::Namespaces;

/// The code of the refusal for a folder that may be a disk that isn't mounted.
pub(super) const FOLDER_EMPTY: &str = "folder-empty";

impl Namespaces {
    /// What a listing leaves out while the namespace's disk is away. A discovered namespace in which someone has
    /// made something is still listed.
    pub(super) async fn hidden_while_unmounted(&self, namespace: &Namespace) -> Result<HashSet<Id>> {
        let discovered = self.discovered_in(namespace).await?;
        let mut hidden: HashSet<_> = discovered.tables.iter().map(|table| table.id).collect();
        for (child, tables) in &discovered.namespaces {
            if self.db.count_in_namespace(child.id).await? <= tables.len() as i64 {
                hidden.insert(child.id);
            }
        }
        Ok(hidden)
    }
}

/// Fails if the followed folder may be on a disk that isn't mounted, or can't be read.
pub(super) async fn refuse_if_unmounted(link: &FolderLink) -> Result<()> {
    let folder = &link.area.folder;
    match (presence(folder).await?, folder.parent()) {
        (Presence::Filled, _) => Ok(()),
        // A mount point stays, so this one was removed, unless the folder above it is away.
        (Presence::Missing, Some(parent)) if link.discovered => refuse_unless_filled(&parent).await,
        _ => Err(folder_empty(folder)),
    }
}

/// As [`refuse_if_unmounted`], for the folder in which a table was discovered. Any other table passes.
pub(crate) async fn refuse_if_table_unmounted(entry: &Entry) -> Result<()> {
    match entry.area.folder.parent() {
        Some(followed) if entry.is_discovered() => refuse_unless_filled(&followed).await,
        _ => Ok(()),
    }
}

async fn refuse_unless_filled(folder: &Location) -> Result<()> {
    match presence(folder).await? {
        Presence::Filled => Ok(()),
        Presence::Missing | Presence::Empty => Err(folder_empty(folder)),
    }
}

enum Presence {
    Missing,
    Empty,
    /// Also any folder in an object store, which answers with an error when it is away.
    Filled,
}

async fn presence(folder: &Location) -> Result<Presence> {
    let Some(path) = folder.local_path() else { return Ok(Presence::Filled) };
    let first_child = match tokio::fs::read_dir(path).await {
        Ok(mut children) => children.next_entry().await,
        Err(error) => Err(error),
    };
    match first_child {
        Ok(Some(_)) => Ok(Presence::Filled),
        Ok(None) => Ok(Presence::Empty),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Presence::Missing)
        }
        Err(error) => {
            Err(Error::unavailable(format!("Storage failed at {folder}: {error}"))
                .with_code("storage-failed"))
        }
    }
}

fn folder_empty(folder: &Location) -> Error {
    let message = format!(
        "{folder} held tables, and is now empty or missing. Mount its disk again. If the tables were removed on \
         purpose, put any file in that folder and list the namespace's tables"
    );
    Error::refused(FOLDER_EMPTY, message)
}
