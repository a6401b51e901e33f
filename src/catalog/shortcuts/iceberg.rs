//! Shows an Iceberg table that another system writes, as its folder has it at the time of asking.

use super::ShortcutOptions;
use crate::catalog::documents::compute;
use crate::catalog::properties::reconfigures_reader;
use crate::catalog::{Catalog, Document, Loaded};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::folder::{Current, Look};
use crate::iceberg::metadata::TableMetadata;
use crate::iceberg::scan::PathResolver;
use crate::state::{Entry, Pointer};
use crate::storage::{Location, Store};
use crate::translate::Note;

/// An Iceberg folder's current metadata: checked, and made safe to hand to engines.
pub struct LinkedIceberg {
    pub file: Location,
    pub table: TableMetadata,
    pub notes: Vec<Note>,
    pub paths: PathResolver,
}

impl LinkedIceberg {
    /// `store` must reach `folder` and the extra roots, and nothing else.
    pub async fn read(
        look: Look,
        store: Store,
        folder: &Location,
        options: &ShortcutOptions,
    ) -> Result<Self> {
        Self::of(look.read().await?, store, folder, options)
    }

    /// As [`Self::read`], for a version that was found in another way.
    pub fn of(current: Current, store: Store, folder: &Location, options: &ShortcutOptions) -> Result<Self> {
        let Current { file, mut table, doubts } = current;
        let mut notes: Vec<_> =
            doubts.into_iter().map(|doubt| Note::table(doubt.code, doubt.details)).collect();
        let paths = match displacement(&table, folder) {
            None => PathResolver::new(store),
            Some(displaced) if options.moved => {
                let details =
                    format!("{displaced}. Its files are read from there; Iceberg engines can't load it");
                notes.push(Note::table("table-moved", details));
                PathResolver::moved(store, &table.location, folder.clone())
            }
            Some(displaced) => {
                let message =
                    format!("{displaced}. If it was moved or copied there, link it with the option `moved`");
                return Err(Error::refused("table-moved", message));
            }
        };
        for snapshot in &table.snapshots {
            for path in snapshot.manifest_list.iter().chain(snapshot.manifests.iter().flatten()) {
                let in_snapshot =
                    |error: Error| error.context(format_args!("Snapshot {}", snapshot.snapshot_id));
                paths.resolve(path).map_err(in_snapshot)?;
            }
        }
        let unsafe_keys: Vec<_> =
            table.properties.keys().filter(|key| reconfigures_reader(key)).cloned().collect();
        if !unsafe_keys.is_empty() {
            table.properties.retain(|key, _| !reconfigures_reader(key));
            let details =
                format!("Left out, since they would reconfigure readers: {}", unsafe_keys.join(", "));
            notes.push(Note::table("properties-left-out", details));
        }
        table.properties.insert("gc.enabled".to_owned(), "false".to_owned());
        Ok(Self { file, table, notes, paths })
    }
}

/// Says where the table is and where its metadata has it, if those differ.
fn displacement(table: &TableMetadata, folder: &Location) -> Option<String> {
    let is_home = Location::parse(&table.location).is_ok_and(|recorded| recorded == *folder);
    (!is_home).then(|| {
        format!("The table's metadata gives its location as {:?}, but it is in {folder}", table.location)
    })
}

impl Catalog {
    /// One listing, unless the folder's metadata has changed.
    pub(in crate::catalog) async fn open_folder(&self, entry: Entry) -> Result<Loaded> {
        let (folder, store) = (&entry.area.folder, self.store_of(entry.areas()).await?.read_only());
        let opened = async {
            let pinned = entry.shortcut.as_ref().and_then(|shortcut| shortcut.pinned.as_ref());
            let look = Look::at(&store, folder, pinned).await?;
            // Not by folder alone: two shortcuts to one folder may have different options.
            let key = Pointer { location: entry.id.to_string(), hash: look.fingerprint() };
            let read = async {
                let LinkedIceberg { file, table, notes, .. } =
                    LinkedIceberg::read(look, store.clone(), folder, &ShortcutOptions::of(&entry)?).await?;
                compute(usize::MAX, move || Document::linked(file.to_string(), table, notes)).await
            };
            self.documents.get_or(&key, read).await
        };
        match opened.await {
            Ok(document) => Ok(Loaded { notes: document.notes.clone(), entry, document }),
            Err(error) => {
                self.refuse_if_vanished(&entry).await?;
                Err(unreadable(&entry, error))
            }
        }
    }
}

/// A missing file must not pass for a missing table.
pub(in crate::catalog) fn unreadable(entry: &Entry, error: Error) -> Error {
    let kind = if error.is_transient() { error.kind() } else { ErrorKind::Refused };
    let code = error.code().map(|code| format!(" ({code})")).unwrap_or_default();
    error.with_kind(kind).context(format_args!("Cannot read {}{code}", entry.identifier))
}

/// An engine follows the paths in a table's manifests, and those of a moved table lead to where it was.
pub(in crate::catalog) async fn refuse_if_moved(loaded: &Loaded) -> Result<()> {
    let Some(displaced) = displacement(loaded.document.table().await?, &loaded.entry.area.folder) else {
        return Ok(());
    };
    let message = format!(
        "Cannot load {} as Iceberg (table-moved): {displaced}, so an engine would read the old location. Read \
         it as Delta through the gateway, or import a copy",
        loaded.entry.identifier
    );
    Err(Error::refused("table-moved", message))
}
